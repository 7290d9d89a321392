"""Whatever a file holds, reading it gives a result or a TillerError."""

import gzip
import io
import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import VOTES
from openpyxl import Workbook
from pyarrow import parquet

import tiller
from tiller import TillerError
from tiller.agents.envs.spec import EnvSpec
from tiller.feedback.files.options import MAX_NESTING
from tiller.feedback.mapping.names import KNOWN

many = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)))
NAMES = st.sampled_from(sorted({*KNOWN, "role", "content", "from", "value", "observations", "actions", "result"}))
WORDS = st.sampled_from(["a", "B", "tie", "good", "user", "assistant", "1,5", "[1, 2]", "(", "03/04/2026", "", "nan"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
CHAT = [{"role": "user", "content": "Hi"}]
CLIP = {"observations": [[0], [1]], "actions": [0]}
ROWS = [
    {"prompt": CHAT, "chosen": "x", "rejected": "y", "time": "2026-01-02", "strength": 1, "labeller": "one"},
    {"prompt": "p", "response_a": "x", "response_b": "y", "winner": "a"},
    {"prompt": "p", "ranking": ["x", "y", "z"]},
    {"response": "x", "rating": 3, "label": "good", "critique": "dull", "corrected": "y"},
    {"observation": [0, 1], "action": 0, "next_observation": [1, 1], "terminated": False, "rating": 1},
    {"chosen": CLIP, "rejected": CLIP | {"actions": [1]}},
    {"conversations": [{"from": "human", "value": "Hi"}], "chosen": {"from": "gpt", "value": "x"}, "rejected": "y"},
    {"input": {"messages": CHAT}, "preferred_output": "x", "non_preferred_output": "y"},
    {"data": {"a": "x", "b": "y"}, "annotations": [{"result": [{"type": "pairwise", "value": {"selected": "left"}}]}]},
    *(write("p", "x", "y", 1, "ann") for write in VOTES.values()),
    {
        "tools": [{"name": "f"}],
        "messages": [
            *CHAT,
            {"role": "assistant", "content": [{"text": "x"}], "tool_calls": [{"name": "f"}], "weight": 1},
        ],
    },
    {"tiller_sheet": 2, "kind": "rating", "response": "x", "rating:wit": 1, "tiller_json": [], "tiller_scale": [1, 5]},
    {"tiller_feedback": 1, "kind": "label", "items": [{"prompt": "", "reply": "x"}], "value": {"label": "good"}},
]


def read(name, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        tiller.import_feedback(Path(folder, name), store=Path(folder, "f.db"))
        return tiller.export(Path(folder, "f.db"), out=Path(folder, "out.jsonl")).rows


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def sample_files():
    rows, book = tiny.pairs(3), Workbook()
    for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(cells)
    table = "\n".join(";".join(cells) for cells in book.active.values).encode()
    return {
        "f.csv": table,
        "f.csv.gz": gzip.compress(table, mtime=0),
        "f.json": json.dumps(rows, indent=1).encode(),
        "f.xlsx": written(book.save),
        "f.parquet": written(lambda file: parquet.write_table(pyarrow.Table.from_pylist(rows), file)),
        "f.npz": written(lambda file: np.savez(file, obs=np.ones((9, 2)), acts=np.ones(6), indices=[2, 4])),
    }


FILES = sample_files()


def spoilt(value, data):
    """With one part, at any depth, replaced."""
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 3)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[key] = spoilt(value[key], data)
        return copy
    return data.draw(VALUES)


@many
@given(st.sampled_from(ROWS), st.dictionaries(NAMES, VALUES, max_size=1), st.data())
def test_a_spoilt_row(row, more, data):
    with suppress(TillerError):
        assert read("f.jsonl", json.dumps(spoilt(row | more, data)).encode()) > 0


@many
@given(st.sampled_from(sorted(FILES)), st.randoms(use_true_random=False), st.binary(max_size=3))
def test_spoilt_bytes(name, random, noise):
    at, content = random.randrange(len(FILES[name])), FILES[name]
    with suppress(TillerError):
        assert read(name, content[:at] + noise + content[at + random.choice([len(noise), 0, 9999]) :]) > 0


@pytest.mark.parametrize("name", ["f.npz", "f.xlsx"])
@pytest.mark.parametrize(("offset", "value"), [(8, 1), (10, 99)], ids=["encrypted", "unknown compression"])
def test_an_archive_that_cannot_be_unpacked_is_named(name, offset, value):
    content = bytearray(FILES[name])
    for entry in re.finditer(b"PK\x01\x02", FILES[name]):
        content[entry.start() + offset] = value
    with pytest.raises(TillerError, match=f"cannot read .*{name}"):
        read(name, bytes(content))


@pytest.mark.parametrize("name", FILES)
def test_the_unspoilt_files_are_read(name):
    assert read(name, FILES[name]) == 3


@many
@given(st.lists(st.text("..SGX#C12 sg\t", max_size=4), max_size=4))
def test_any_map(lines):
    with suppress(TillerError):
        assert EnvSpec("tiller/GridWorld-v0", {"map": "\n".join(lines) + "\n"}).hooks.exact.states


@pytest.mark.parametrize("depth", [MAX_NESTING, 900, 100_000])
def test_nesting_past_the_limit_is_refused(depth):
    with pytest.raises(TillerError, match="line 1"):
        read("f.jsonl", b'{"chosen": "x", "rejected": "y", "notes": ' + b"[" * depth + b"]" * depth + b"}")
