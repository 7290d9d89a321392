"""Spreadsheets as people fill and save them."""

import datetime
import json
import shlex
import tracemalloc
import warnings
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import chat
from reading import gist, read, saved, workbook

import tiller
from tiller import TillerError
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.sheets.number_formats import shown
from tiller.feedback.reading.prompts import read_prompt_rows

PAIRS = "prompt,response_a,response_b,winner\n"
ONE, FIVE = {"overall": 1}, {"overall": 5}
TABLE = "Sure:\n| Prompt | Reply | Rating | Winner |\n" + "| a | b | 2 | A |\n" * 9


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'prompt,response,rating\nq,"{TABLE}",1\nr,b,5\n', [(ONE, TABLE), (FIVE, "b")]),
        (
            "prompt,response,rating,corrected\nq,a,5,n/a\nq,b,1,c\nq,d,5,-\nq,e,5,FALSE\nq,f,5,f\nq,A word,5,no\n",
            [(FIVE, "a"), ("correction", "c"), (ONE, "b"), (FIVE, "d"), (FIVE, "e"), (FIVE, "f"), (FIVE, "A word")],
        ),
        ("prompt,response,corrected\nq,Yes,No\nq,a,b\n", [("correction", "No"), ("correction", "b")]),
        ("prompt,response,rating,edited\nq,a,5,TRUE\n", [(FIVE, "a")]),
        ("question,answer,response,rating\nq,gold,,1\nr,gold,b,5\n", [(ONE, ""), (FIVE, "b")]),
        (
            "prompt,response,rating,demonstration\nq,a,1,best\nr,b,5,\n",
            [(ONE, "a"), ("demonstration", "best"), (FIVE, "b")],
        ),
        ("prompt,response,wit\n" + "".join(f"q,{at},\n" for at in range(1500)) + "q,a,4\n", [({"wit": 4}, "a")]),
        ("prompt,response,feedback,latency_ms\nq,a,thumbs_up,81\nq,b,Thumbs Down,9\n", [("good", "a"), ("bad", "b")]),
        ("prompt,response,feedback\nq,a,👍🏽\nq,b,too long\n", [("good", "a"), ("too long", "b")]),
        ("prompt,response,feedback,responseTime\nq,a,1,3\nq,b,-1,4\n", [("good", "a"), ("bad", "b")]),
        ("prompt,response,helpful\nq,a,Yes\nq,b,no\n", [("good", "a"), ("bad", "b")]),
        ("prompt,response,机智,编号,Lfd\nq,a,５,7,1\nq,b,3,9,2\n", [({"机智": 5}, "a"), ({"机智": 3}, "b")]),
        ('prompt,response,score\nq,a,"1,250"\nq,b,"2,5"\n', [({"overall": 1.25}, "a"), ({"overall": 2.5}, "b")]),
        ('prompt,response,score\nq,a,"1,250"\nq,b,2.5\n', [({"overall": 1250}, "a"), ({"overall": 2.5}, "b")]),
        ("prompt,response,rating\nq,a,1 - Poor\nq,b,★★★★★\n", [(ONE, "a"), (FIVE, "b")]),
        ("prompt,response,rating\nq,a,1/5\nq,b,5 out of 5\n,,3\n,Mean score,3\n", [(ONE, "a"), (FIVE, "b")]),
        ("prompt,response,rating,corrected,retries\nq,a,5,No changes needed.,2\n", [(FIVE, "a")]),
        ("Model A,Model B,a,b,winner\nx,y,1st,2nd,y\ny,x,3rd,4th,y\n", [("preference", "2nd"), ("preference", "3rd")]),
        ("prompt,response,topic\nq,a,pets\nr,,pets\n", [("demonstration", "a")]),
    ],
    ids=count(),
)
def test_a_sheet_gives_the_verdicts_in_it_and_no_others(text, expected):
    assert gist(saved(text)) == expected


@pytest.mark.parametrize(
    ("text", "complaint", "options", "expected"),
    [
        (
            "Prompt,Response,How was it?\nq,a,1 - Awful\nq,b,5 - Superb\n",
            "'rating=How was it\\?'",
            {"columns": {"rating": "How was it?"}},
            [(ONE, "a"), (FIVE, "b")],
        ),
        (
            PAIRS + "q,a,b,1\nq,c,d,2\nq,e,f,0\n",
            "--values",
            {"values": {"1": "A", "2": "B", "0": "tie"}},
            [("preference", "a"), ("preference", "d"), ("tie", "e")],
        ),
        (PAIRS + "q,a,b,1\nq,c,d,2\nq,e,f,-1\n", "row 2.*--values", {"values": {"1": "B", "2": "B", "-1": "A"}}, None),
        (
            'prompt,response,score\nq,a,"1,250"\nq,b,980\n',
            "column 'score'.*--decimal",
            {"decimal": "point"},
            [({"overall": 1250}, "a"), ({"overall": 980}, "b")],
        ),
        (
            "題,甲案,乙案,勝\nq,text,b,A\nr,c,d,B\n",
            "'題', '甲案', '乙案', '勝'",
            {"columns": {"prompt": "題", "response_a": "甲案", "response_b": "乙案", "winner": "勝"}},
            [("preference", "text"), ("preference", "d")],
        ),
        (
            "prompt,response,toxic\nq,a,yes\nq,b,no\n",
            "label=toxic",
            {"columns": {"label": "toxic"}, "values": {"yes": "bad", "no": "good"}},
            [("bad", "a"), ("good", "b")],
        ),
        (
            "prompt,response,rater1,rater2\nq,a,1,5\nq,b,,5\n",
            "rating=rater1,rater2",
            {"columns": {"rating": "rater1,rater2"}},
            [(ONE, "a", "rater1"), (FIVE, "a", "rater2"), (FIVE, "b", "rater2")],
        ),
        (
            "prompt,response,rank\nq,a,1\nq,b,2\n",
            "rating=rank --better rank=lower",
            {"columns": {"rating": "rank"}, "values": {"1": "5", "2": "1"}},
            [(FIVE, "a"), (ONE, "b")],
        ),
        (
            "prompt,response_a,response_b,score_a,score_b,rater\nq,a,b,1,5,ann\n",
            "response=response_a,response_b rating=score_a,score_b",
            {"columns": {"response": "response_a,response_b", "rating": "score_a,score_b"}},
            [(ONE, "a", "ann"), (FIVE, "b", "ann")],
        ),
        (
            "prompt,a,b,ann,bo\nq,x,y,A,B\n",
            "winner=ann,bo",
            {"columns": {"winner": "ann,bo"}},
            [("preference", "x", "ann"), ("preference", "y", "bo")],
        ),
        (
            "prompt,response,outcome\nq,a,Excellent\nq,b,Poor\n",
            "demonstration=response",
            {"columns": {"demonstration": "response"}},
            None,
        ),
    ],
    ids=count(),
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(text, complaint, options, expected):
    with pytest.raises(TillerError, match=complaint):
        read(saved(text))
    found = gist("a.csv", **options)
    assert found == expected if expected else len(found) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("response,label,created_at\na,good,soon\n", "column 'created_at' should be a date.*--ignore created_at$"),
        ("response,thumbs\na,{7}\n", "column 'thumbs' should be good, neutral or bad, not '{7}'"),
        ("response,thumbs\na,7\n", "--columns rating=thumbs,"),
    ],
    ids=count(),
)
def test_a_bad_cell_and_its_advice_name_the_files_own_column(text, complaint):
    with pytest.raises(TillerError, match=complaint.replace("{", r"\{")):
        read(saved(text))


def test_numbers_can_be_kept_as_metadata():
    (found,), _ = read(saved("response,rating,height\na,5,2\n"), columns={"metadata": "height"})
    assert (found.value, found.metadata) == ({"ratings": FIVE}, {"height": "2"})


def test_a_verdict_within_a_message_is_a_sign_too():
    turns = chat("q", "a", "r", "b", "s", "c", "thanks")
    turns[1]["thumb"], turns[5]["thumb"], turns[5]["sources"] = "up", "down", ["x"]
    rows = [{"messages": turns}, {"messages": chat("q", "unjudged")}]
    with pytest.raises(TillerError, match=r"label=messages\[\*\].thumb"):
        read(rows)
    assert gist(rows, columns={"label": "messages[*].thumb"}) == [("good", "a"), ("bad", "c")]
    assert list(read(rows, columns={"label": "messages[*].thumb"})[1].left_out) == ["the field messages[*].sources"]


def test_the_command_that_a_refusal_gives_works_and_stores_nothing(cli):
    saved("Ask,Old,New,Pick,lang\nTea?,No.,Gladly.,New,en\n")
    status, _, error = cli("import", "a.csv", "--store", "s.db", "--ignore", "lang")
    assert status == 2
    status, printed, _ = cli(*shlex.split(error.partition("Try: tiller")[2].splitlines()[0]))
    assert status == 0 and not Path("s.db").exists()
    assert "won     'Gladly.'" in printed and "winner=Pick" in printed and "left out: the column 'lang'" in printed


def test_negative_codes_pass_the_command_line_and_no_verdict_is_a_mistake(cli):
    status, printed, _ = cli("import", saved(PAIRS + "q,a,b,-1\n"), "--dry-run", "--values", "-1=B", "1=A", "--json")
    assert status == 0 and "won     'b'" in json.loads(printed)["preview"][0]
    status, _, error = cli("import", saved(PAIRS + "q,a,b,\n"), "--store", "s.db")
    assert status == 2 and "--columns" in error


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("GMT+1", "+01:00"),
        ("UTC-05:30", "-05:30"),
        ("GMT+0100 (Central European Time)", "+01:00"),
        ("EST", "-05:00"),
        ("IST", ""),
    ],
)
def test_time_zones(written, meant):
    with warnings.catch_warnings(action="error"):
        (found,), _ = read([{"text": "a", "label": 1, "time": f"2026/05/06 9:08:07 PM {written}"}])
    assert found.origin.time == f"2026-05-06T21:08:07{meant}"


@pytest.mark.parametrize(("name", "encoding"), [("a.txt", "utf-8"), ("a.txt", "utf-16"), ("a.csv", "cp1252")])
def test_what_excel_saves_as_text(name, encoding):
    saved("Prompt\tResponse A\tResponse B\tWinner\r\nq\ta\tC’est ça\tB\r\n", name, encoding)
    if encoding != "utf-8":
        with pytest.raises(TillerError, match=f"--encoding {encoding}"):
            read(name)
    assert gist(name, encoding=encoding) == [("preference", "C’est ça")]
    with pytest.raises(TillerError, match="unknown"):
        read(name, encoding="klingon")


@pytest.mark.parametrize("below", [[], ["one; two"], ["Bye"]])
def test_a_prompt_that_looks_like_a_header_is_a_prompt(below):
    prompts = ["Hello, you", "Text; shorten it", *below]
    assert [
        row.cells["prompt"] for row in read_prompt_rows(None, [saved("\n".join(["prompt", *prompts]))], {})
    ] == prompts


def test_a_merged_cell_holds_for_its_whole_range():
    def merge(book):
        for cells in "A1:D1", "A2:A3", "B2:B3", "C2:D2", "A4:A5":
            book.active.merge_cells(cells)

    rows = [
        ["Round 2"],
        ["Prompt", "Response", "Rating"],
        [None, None, "Wit", "Tact"],
        ["q", "a", 1, 2],
        [None, "b", 4, 5],
    ]
    found, summary = read(workbook(merge, Votes=rows))
    assert [(each.items[0].prompt, each.value["ratings"]) for each in found] == [
        ("q", {"wit": 1, "tact": 2}),
        ("q", {"wit": 4, "tact": 5}),
    ]
    assert "Round 2" in str(summary)


def test_merges_are_found_however_the_xml_is_spelt():
    rows = [["prompt", "response", "rating"], ["q", "a", 1], [None, "b", 5]]
    with (
        zipfile.ZipFile(workbook(lambda book: book.active.merge_cells("A2:A3"), Votes=rows)) as old,
        zipfile.ZipFile("b.xlsx", "w") as new,
    ):
        respelt = b"""<!-- <mergeCell ref="B2:B3"/> --><mergeCell\nref='A2:A3'"""
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<mergeCell ref="A2:A3"', respelt))
        assert respelt in new.read("xl/worksheets/sheet1.xml")
    assert [(each.items[0].prompt, each.items[0].text) for each in read("b.xlsx")[0]] == [("q", "a"), ("q", "b")]


def test_a_heading_across_the_rows_is_no_judgement_and_a_note_beside_them_is_kept():
    rows = [["prompt", "response", "comment"], ["Billing"], ["q", "a", "Curt.", None, "see me"]]
    (found,), summary = read(workbook(lambda book: book.active.merge_cells("A2:C2"), Votes=rows))
    assert (found.value, found.metadata) == ({"text": "Curt."}, {"column 5": "see me"}) and "'Billing'" in str(summary)


def test_a_prompt_that_is_written_once_for_its_group(capsys):
    assert read(saved("prompt,response,rating\nq,a,1\n,b,5\n"))[0][1].items[0].prompt == ""
    assert "1 rows of test have no prompt" in capsys.readouterr().err
    assert read("a.csv", fill_down=["Prompt"])[0][1].items[0].prompt == "q"


def test_a_role_that_cannot_be_played_never_leaves_demonstrations():
    with pytest.raises(TillerError, match="'place' cannot be the ranking"):
        read(saved("prompt,response,place\nq,a,1\nq,b,2\n"), columns={"ranking": "place"})


def test_every_sheet_is_read_or_named():
    header = ["prompt", "response", "wit"]
    sheets = {
        "One": [header, ["q", "a", 1]],
        "Two": [["Prompt text", *header[1:]], ["r", "b", 2]],
        "Notes": [["Be fair"]],
    }
    name = workbook(lambda book: setattr(book["Old"], "sheet_state", "hidden"), **sheets, Old=[header, ["q", "a", 5]])
    found, summary = read(name)
    assert [(each.items[0].prompt, each.value["ratings"]["wit"]) for each in found] == [("q", 1), ("r", 2)]
    assert [each.metadata for each in found] == [{"sheet": "One"}, {"sheet": "Two"}]
    assert "the sheet 'Notes'; the hidden sheet 'Old'" in str(summary)
    assert gist(name, sheet=["old"]) == [({"wit": 5}, "a")]
    with pytest.raises(TillerError, match=r"no sheet 'Three'.*One"):
        read(name, sheet=["Three"])


def test_a_reply_is_what_its_cell_shows_and_a_rating_is_its_value():
    def with_formats(book):
        book.active["A2"].number_format = book.active["B2"].number_format = "0%"

    assert gist(workbook(with_formats, Votes=[["response", "rating"], [0.25, 0.125]])) == [({"overall": 0.125}, "25%")]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (7, "000", "007"),
        (3.1, '"$"0.00', "$3.10"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-2.5, "0_);(0)", "(3)"),
        (-0.5, "0.0#", "-0.5"),
        (5551234, "000-0000", "555-1234"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.1 + 0.2, "General", "0.3"),
        (datetime.datetime(2026, 7, 4), "d-mmm", "4-Jul"),
        (datetime.datetime(2026, 7, 4, 13, 5), "m/d/yyyy h:mm AM/PM", "7/4/2026 1:05 PM"),
        (datetime.time(9, 30), "h:mm", "9:30"),
    ],
)
def test_number_formats(value, number_format, text):
    assert str(shown(value, number_format)) == text


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )
)
def test_what_pandas_writes_in_a_cell_is_read_back(value):
    assert parse_structure(str([value])) == [value]


def test_an_array_of_messages_is_read_back_and_text_that_python_would_accept_stays_text():
    turns = chat("q", "} {", "it's", "b")
    assert parse_structure(str(np.array(turns))) == turns
    for text in "['a' 'b']", "[...]", "['a'] # b", "{1, 2}":
        assert parse_structure(text) == text


def test_a_long_reply_that_looks_like_a_list_takes_little_memory():
    reply = "['role', " + "1, " * 200_000 + "'x']"
    tracemalloc.start()
    assert gist([{"prompt": "q", "response": reply, "rating": 1}]) == [(ONE, reply)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * len(reply)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    ("number", "complaint"), [("1e300", "limit"), ("9" * 400, "size"), ("9" * 5000, "digits")], ids=range(3)
)
def test_huge_numbers_get_a_message(name, number, complaint):
    with pytest.raises(TillerError, match=complaint):
        tiller.import_feedback(saved(f'{{"text": "a", "rating": {number}}}', name), store="s.db")
