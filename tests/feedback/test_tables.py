import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from tiller import TillerError
from tiller.feedback.files.options import MAX_LINE, FileOptions
from tiller.feedback.files.sources import read_rows
from tiller.feedback.parsing.text import COLUMNS, read_pair

ROWS = [{"prompt": "Café, or tea?", "chosen": 'say "tea"\nplease', "rejected": "no; never"}] * 2
BODY = '"Café, or tea?"{0}"say ""tea""\nplease"{0}"no; never"\r\n'
SAVED = {
    "a.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "a.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"data": ROWS}),
    "lines.json": "\n".join(map(json.dumps, ROWS)),
    "a.csv": "prompt,chosen,rejected\n" + BODY.format(",") * 2,
    "A.CSV": "\ufeffMy labels\n\n Prompt ;CHOSEN;Rejected\n" + (BODY.format(";") + ";;\n") * 2,
    "array.jsonl": json.dumps(ROWS, indent=1),
    "totals.csv": "prompt,chosen,rejected\n" + BODY.format(",") * 2 + "Total,2,\n\n",
    "a.tsv": "prompt\tchosen\trejected\n" + BODY.format("\t") * 2,
}


def cells(source):
    return [dict(row.cells) for row in read_rows(source, FileOptions(COLUMNS))]


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_read_alike(name):
    Path(name).write_bytes(SAVED[name].encode())
    Path(f"{name}.gz").write_bytes(gzip.compress(SAVED[name].encode()))
    assert cells(name) == cells(f"{name}.gz") == ROWS


def test_parquet_and_data_frames():
    table = pyarrow.Table.from_pylist(ROWS)
    parquet.write_table(table, "a.parquet")
    assert cells("a.parquet") == cells(table.to_pandas()) == ROWS


def test_a_hub_name_goes_to_datasets(monkeypatch):
    monkeypatch.setattr("datasets.load_dataset", lambda name, config, split: [{"text": f"{name} {config} {split}"}])
    assert cells("org/set") == [{"text": "org/set None train"}]
    assert cells("openai/gsm8k:main") == [{"text": "openai/gsm8k main train"}]
    assert cells("org/set:test[:10%]") == [{"text": "org/set None test[:10%]"}]
    assert cells("set:main:test[5:9]") == [{"text": "set main test[5:9]"}]


def test_numbered_classes_are_read_by_name():
    import datasets

    data = datasets.Dataset.from_dict({"label": [0, 1, -1]})
    data = data.cast_column("label", datasets.ClassLabel(names=["positive", "negative"]))
    data.to_parquet("a.parquet")
    assert cells(data) == cells("a.parquet") == [{"label": "positive"}, {"label": "negative"}, {"label": None}]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv(texts, separator):
    rows, content = [{"prompt": "x", "text": text} for text in texts], io.StringIO()
    csv.writer(content, delimiter=separator).writerows([["prompt", "text"], *(row.values() for row in rows)])
    Path("a.csv").write_bytes(content.getvalue().encode())
    assert cells("a.csv") == rows


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.jsonl", b'{"chosen": "a", "rejected": "b"}\n\n{"chosen": ', "line 3"),
        ("a.jsonl", b'{"chosen": "a"}', "line 1: needs 'chosen' and 'rejected'"),
        ("a.jsonl", b'{"chosen": "a", "rejected": true}', "column 'rejected'"),
        pytest.param("a.jsonl", b"[" * 100_000, "line 1", id="brackets"),
        ("a.json", b'[\n{"chosen": "a", "rejected": "b"},\n\n{"chosen" "a"}\n]', "line 4: not valid JSON"),
        ("a.jsonl", b'[\n{"chosen": "a", "rejected": "b"},', "line 2: not valid JSON"),
        ("a.json", b'[{"chosen": "a",}]', "line 1: not valid JSON.*character 17"),
        pytest.param("a.jsonl", b"[\n" * 100_000, "line 1: is nested", id="lines of brackets"),
        ("a.csv", b"chosen,rejected\na,b\nc,d,e\n", "row 3: has more cells"),
        ("a.csv", b"chosen,Chosen\na,b\n", "same name"),
        ("a.csv", "chosen,rejected\né,b\n".encode("cp1252"), "--encoding"),
        ("a.csv", b"chosen,rejected\n", "no rows"),
        ("a.csv.gz", b"plain", "cannot read"),
        ("a.parquet", b"plain", "cannot read"),
        ("a.doc", b"plain", "ending in"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(name, content, complaint):
    Path(name).write_bytes(content)
    with pytest.raises(TillerError, match=f"{name}.*{complaint}|{complaint}.*{name}"):
        [read_pair(row) for row in read_rows(name, FileOptions(COLUMNS))]


def test_a_line_past_the_limit_is_refused():
    Path("a.jsonl.gz").write_bytes(gzip.compress(b"a" * (MAX_LINE + 2), 1))
    with pytest.raises(TillerError, match="limit"):
        cells("a.jsonl.gz")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_bad_line_costs_only_itself(name):
    lines = [
        "notes",
        '{"text": "a"}',
        '{"text":',
        '{"text": "b"}',
        "",
        '{"text": "c"},',
        '{"text": "d"}',
        '{"text": "e',
    ]
    Path(name).write_text("\n".join(lines))
    found = {row.where.rpartition(" ")[2]: row.cells.get("text") for row in read_rows(name, FileOptions(COLUMNS))}
    assert found == {"1": None, "2": "a", "3": None, "4": "b", "6": None, "7": "d", "8": None}


@given(st.lists(st.tuples(st.lists(st.text(), max_size=9), st.integers(0, 2)), min_size=2))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_each_value_is_read_with_the_line_on_which_it_starts(values):
    text, expected = "", []
    for content, blank_lines in values:
        text += "\n" * blank_lines
        expected.append((f"a.jsonl, line {len(text.splitlines()) + 1}", {"text": content}))
        text += json.dumps({"text": content}) + "\n"
    Path("a.jsonl").write_text(text)
    assert [(row.where, row.cells) for row in read_rows("a.jsonl", FileOptions(COLUMNS))] == expected


@pytest.mark.parametrize("row", [{"id": 1, "data": ["Hi", "Hello"]}, [{"role": "user", "content": "Hi"}]])
def test_a_lone_line_is_one_row(row):
    Path("a.jsonl").write_text(json.dumps(row))
    assert cells("a.jsonl") == [row if isinstance(row, dict) else {"messages": row}]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_needs_no_option_to_be_read_as_utf_16(name):
    Path(name).write_text(SAVED[name], encoding="utf-16")
    assert cells(name) == ROWS


def test_only_a_json_file_may_have_a_line_past_the_limit():
    Path("a.json").write_text(json.dumps([{"text": "a" * (MAX_LINE // 2)}] * 3))
    assert len(cells("a.json")) == 3
