"""Random judgements, written in each format and read back: no verdict changes its side, its owner or its text."""

import csv
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import ANONYMOUS, VOTES
from pyarrow import parquet
from reading import read

import tiller
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.messages import Message, as_messages, with_request
from tiller.feedback.records import Clip, Judgement, Origin, Reply, preference, winners_and_losers
from tiller.feedback.store.connection import Store

TRAPS = [
    "",
    "A",
    "N/A",
    "-",
    "=1+1",
    "'x",
    " a ",
    "007",
    "true",
    "a,b;c\t|",
    'say "x"\r\ny',
    "[1, 2]",
    '{"actions": []}',
    "[{'role': 'user', 'content': 'x'}]",
]
TEXT = st.sampled_from(TRAPS) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
PROMPT = TEXT.map("Q: {}".format)
NAME = st.sampled_from(["ann", "Zoë B", "17", "@cy"])
VOTE = st.tuples(PROMPT, TEXT, TEXT, st.integers(0, 1), NAME).filter(lambda vote: vote[1] != vote[2])


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])


WRITERS = {
    "jsonl": lambda path, rows: path.write_text("\n".join(map(json.dumps, rows))),
    "json": lambda path, rows: path.write_text(json.dumps(rows)),
    "parquet": lambda path, rows: parquet.write_table(pyarrow.Table.from_pylist(rows), path),
    "csv": write_csv,
}


@pytest.mark.parametrize("layout", VOTES)
@settings(max_examples=20)
@given(st.lists(VOTE, min_size=1, max_size=4), st.data())
def test_votes_in_each_tools_layout(layout, votes, data):
    suffix = data.draw(
        st.sampled_from([name for name in WRITERS if name != "csv" or layout in ("sides", "trl", "shp", "pku")])
    )
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[suffix](path := Path(folder, f"a.{suffix}"), [VOTES[layout](*vote) for vote in votes])
        found, _ = read(path)
    back = [
        (as_messages(won.prompt)[-1].content, won.text, lost.text, each.origin.labeller)
        for each in found
        for won, lost in winners_and_losers(each)
    ]
    assert back == [(p, (a, b)[side], (b, a)[side], "" if layout in ANONYMOUS else who) for p, a, b, side, who in votes]


CALL = {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"b": 1, "a": 2}'}}]}
DETAILS = st.sampled_from(["", "", json.dumps(CALL), json.dumps({"reasoning_content": "so", "weight": 0})])
CHAT = st.builds(
    lambda a, b, details: (Message("user", a), Message("assistant", b, details), Message("user", a)),
    TEXT,
    TEXT,
    DETAILS,
)
TOOLS = {"tools": [{"type": "function", "function": {"name": "f"}}]}
ANY_PROMPT = TEXT | CHAT | CHAT.map(lambda turns: with_request(turns, TOOLS))
FIELDS = st.dictionaries(
    st.sampled_from(["lang", "score", "kind", "wit", "=x", "answer"]),
    st.sampled_from(["en", "good", 3, 0.5, True, ["x"]]),
    max_size=2,
)
VALUES = {
    "preference": st.sampled_from(
        [{"first_wins": wins} for wins in (0, 1, 0.5, None)] + [{"first_wins": 1, "strength": 2}]
    ),
    "rating": st.sampled_from([{"ratings": {"overall": -1.25}}, {"ratings": {"tact": 2, "time": 3}, "scale": [1, 5]}]),
    "label": st.sampled_from([{"label": label} for label in ("good", "neutral", "bad")]),
    "critique": TEXT.map(lambda text: {"text": text}),
}
COUNTS = {"preference": 2, "ranking": 3, "rating": 1, "label": 1, "critique": 1, "correction": 2, "demonstration": 1}


@st.composite
def judgements(draw):
    kind, prompt = draw(st.sampled_from(list(COUNTS))), draw(ANY_PROMPT)
    replies = st.builds(Reply, st.just(prompt) | st.just(prompt) | ANY_PROMPT, TEXT, DETAILS)
    clips = st.integers(0, 9).map(lambda at: Clip(np.full((2, 2), at / 4), np.ones((1, 1))))
    items = draw(st.lists(draw(st.sampled_from([replies] * 4 + [clips])), min_size=COUNTS[kind], max_size=COUNTS[kind]))
    origin = Origin(draw(NAME), draw(st.sampled_from(["person", "model"])), "2026-01-02T03:04:05+00:00", "", "CC0")
    return Judgement(kind, tuple(items), draw(VALUES.get(kind, st.just({}))), origin, metadata=draw(FIELDS))


def whole(found):
    return [as_lossless(replace(each, origin=replace(each.origin, source=""))) for each in found]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@settings(max_examples=60)
@given(st.lists(judgements(), min_size=1, max_size=5))
@pytest.mark.slow
def test_every_kind_comes_back_from_an_export(name, given):
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "s.db"), create=True) as store:
            store.add([given])
        assert whole(read(tiller.export(store.path, out=Path(folder, name)).file)[0]) == whole(given)


@given(st.lists(st.tuples(VOTE, FIELDS), min_size=1, max_size=4))
def test_a_trl_export_holds_the_same_votes_and_no_new_ones(votes):
    given = [
        replace(preference(Reply(p, a), Reply(p, b), 1 - side), origin=Origin(who), metadata=fields)
        for (p, a, b, side, who), fields in votes
    ]
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "s.db"), create=True) as store:
            store.add([given])
        file = tiller.export(store.path, out=Path(folder, "out.jsonl"), format="trl").file
        assert [each.metadata for each in read(file)[0]] == [each.metadata for each in given]
        result = tiller.import_feedback(file, store=store.path)
    assert (result.imported, result.duplicates) == (0, len(given))
