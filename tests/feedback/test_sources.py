"""What a store remembers beside the verdicts: sources, terms, metadata and images; and stores of format 1."""

import json
import os
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tiny
from pages import stored
from reading import saved

import tiller
from tiller import TillerError
from tiller.feedback.store.connection import Store

HEADER = "prompt,response_a,response_b,winner,labeller,lang\n"
WEEK = "q1,long one,b,A,ann,en\nq2,a,long one,B,ann,fr\n"
ALL = WEEK + "q3,a,long one,A,bo,en\nq1,long one,b,A,bo,en\nq4,a,b,tie,bo,en\n"


def test_undoing_one_file_leaves_what_another_holds():
    tiller.import_feedback(saved(HEADER + WEEK, "week.csv"), saved(HEADER + ALL, "all.csv"), store="s.db")
    for _ in range(2):
        result = tiller.undo("s.db", source="week.csv")
        assert (result.undone, result.held_by_other_sources, result.in_store) == (0, 2, 5)
        assert {Path(each.origin.source).name for each in stored("s.db")} == {"all.csv"}
        tiller.import_feedback("week.csv", store="s.db")
    assert tiller.undo("s.db", source="all.csv").in_store == 2 and tiller.undo("s.db", source="week.csv").in_store == 0


@pytest.mark.parametrize("source", ["out.jsonl", "a.csv"])
def test_undo_finds_a_lossless_export_by_its_own_name_or_its_origin(source):
    tiller.export(tiller.import_feedback(saved(HEADER + ALL), store="first.db").store, out="out.jsonl")
    tiller.import_feedback("out.jsonl", store="s.db")
    assert tiller.undo("s.db", source=source).undone == 5


def test_importing_again_updates_the_terms_or_says_that_it_did_not(cli):
    text = "response,rating\na,4\n"
    tiller.import_feedback(saved(text), store="s.db")
    result = tiller.import_feedback("a.csv", store="s.db", scale=[1, 5], licence="CC0", given_by="model")
    assert (result.imported, result.updated) == (0, {"scale": 1, "licence": 1, "given_by": 1})
    _, _, error = cli("import", saved(text, "other.csv"), "--store", "s.db", "--scale", 0, 10)
    assert "Did not update --scale" in error and "Did not update --given-by" in error
    (held,) = stored("s.db")
    assert (held.value["scale"], held.origin.licence, held.origin.given_by) == ([1, 5], "CC0", "model")
    with closing(sqlite3.connect("s.db")) as db, pytest.raises(sqlite3.IntegrityError, match="append-only"):
        db.execute("UPDATE judgements SET value = json_set(value, '$.ratings.overall', 5)")


def test_a_scale_fills_in_for_a_lossless_export_or_is_said_to_change_nothing(cli):
    tiller.export(tiller.import_feedback(saved("response,rating\na,4\n"), store="a.db").store, out="a.jsonl")
    tiller.export(tiller.import_feedback("a.jsonl", store="b.db", scale=[1, 5]).store, out="b.jsonl")
    _, _, error = cli("import", "b.jsonl", "--store", "c.db", "--scale", 0, 10)
    assert "--scale does not change" in error and stored("c.db")[0].value["scale"] == [1, 5]


def test_what_a_second_import_leaves_in_doubt_is_said(cli):
    for name, user in ("a.csv", "u1"), ("b.csv", "u2"):
        _, _, error = cli("import", saved(f"response,feedback,user_id\na,up,{user}\n", name), "--store", "s.db")
    assert "1 votes name no labeller" in error and "--labeller" in error
    _, _, error = cli("import", "a.csv", "--store", "s.db", "--columns", "labeller=user_id")
    assert "also holds 1 judgements" in error


def test_every_spelling_of_a_name_is_one_labeller():
    names = ["Zo\u00eb", "Zoe\u0308", "Bo  Li", "bo li", "Bo\u00a0Li"]
    tiller.import_feedback(
        [{"text": f"{at}", "label": 1, "labeller": name} for at, name in enumerate(names)], store="s.db"
    )
    assert tiller.show("s.db").labellers == {"Bo Li": 3, "Zoë": 2}
    assert tiller.erase("s.db", labeller="BO LI").erased == 3 and tiller.erase("s.db", labeller=names[1]).in_store == 0


def test_show_counts_and_measures(cli):
    tiller.import_feedback(saved(HEADER + ALL), store="s.db")
    shown = tiller.show("s.db", rows=1)
    assert (shown.kinds, shown.verdicts, shown.labellers) == (
        {"preference": 5},
        {"A": 3, "B": 1, "tie": 1},
        {"bo": 3, "ann": 2},
    )
    assert (shown.ties, shown.first_side_wins, shown.longer_wins) == (0.2, 0.75, 0.75)
    assert shown.fields["lang"]["counts"] == {"en": 4, "fr": 1} and shown.agreement["preference"]["ceiling"] == 1
    assert len(shown.rows) == 1 and "won       'long one'" in str(shown)
    status, printed, _ = cli(
        "show", "s.db", "--where", "lang=EN", "labeller=bo", "verdict=A", "verdict=B", "source=a.csv", "--json"
    )
    assert status == 0 and json.loads(printed)["judgements"] == 2
    for where, complaint in ({"lang": "de"}, r"one of \['en', 'fr'\]"), ({"tongue": "en"}, "no field 'tongue'.*lang"):
        with pytest.raises(TillerError, match=complaint):
            tiller.show("s.db", where=where)


def test_show_measures_the_habits_of_people_apart_from_a_models():
    tiller.import_feedback(saved(HEADER + "q4,long one,b,B,llm,en\n" * 4, "m.csv"), store="s.db", given_by="model")
    assert tiller.show("s.db").longer_wins == 0
    tiller.import_feedback(saved(HEADER + ALL), store="s.db")
    people, model = tiller.show("s.db"), tiller.show("s.db", where={"given_by": "model"})
    assert (people.longer_wins, people.first_side_wins, model.longer_wins) == (0.75, 0.75, 0)


def test_metadata_comes_back_in_exports_scores_and_audits(reward_run):
    rows = [row | {"lang": ("en", "fr")[at % 3 == 0], "score": at} for at, row in enumerate(tiny.pairs(30, seed=3))]
    for row in rows[::3]:
        row["chosen"], row["rejected"] = row["rejected"], row["chosen"]
    tiller.import_feedback(rows, store="s.db")
    tiller.export("s.db", out="fr.jsonl", format="trl", where={"lang": "fr"})
    assert [row["lang"] for row in tiny.log(".", "fr")] == ["fr"] * 10
    tiller.score(reward_run, data="s.db", out="scores.jsonl", where={"score": 4})
    assert [(row["lang"], row["metadata.score"]) for row in tiny.log(".", "scores")] == [("en", 4)] * 2
    groups = tiller.audit(reward_run, data="s.db", by="lang", out="audit.html")["by"]["lang"]
    assert groups["en"]["accuracy"] > 0.8 and groups["fr"]["accuracy"] < 0.2


def test_images_keep_their_shape_and_type_and_take_little_room():
    frames = np.zeros((41, 64, 64, 3), np.uint8)
    frames[np.arange(41), np.arange(41)] = 255
    np.savez_compressed("a.npz", obs=frames, acts=np.arange(40), indices=[])
    tiller.export(tiller.import_feedback("a.npz", store="s.db").store, out="out.jsonl")
    tiller.import_feedback("out.jsonl", store="again.db")
    with Store(Path("empty.db"), create=True):
        pass
    for name in "s.db", "again.db":
        seen, size = stored(name)[0].items[0].observations, Path(name).stat().st_size - Path("empty.db").stat().st_size
        assert seen.dtype == np.uint8 and np.array_equal(seen, frames) and size < frames.nbytes / 20


@pytest.fixture
def old_store():
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "format-1.zip") as archive:
        archive.extract("export.jsonl")
        archive.extract("grid-reward/feedback.db")
        return Path(archive.extract("feedback.db"))


def rows_of(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone(), db.execute("SELECT * FROM judgements").fetchall()


def test_a_store_of_format_1_is_copied_and_then_migrated_whole(old_store):
    before = rows_of(old_store)
    tiller.export(old_store, out="again.jsonl")
    assert rows_of("feedback.db.format-1.backup") == before and rows_of(old_store)[0] == (3,)
    assert [row | {"tiller_feedback": 1} for row in tiny.log(".", "again")] == tiny.log(".", "export")
    swapped = [
        {"prompt": row["prompt"], "a": row["rejected"], "b": row["chosen"], "winner": "B"} for row in tiny.pairs(30)
    ]
    assert tiller.import_feedback(swapped, store=old_store, labeller="Tiny").imported == 0
    assert tiller.erase(old_store, labeller="tiny").erased == 33
    assert not any(b"lovely" in file.read_bytes() for file in Path().glob("feedback.db*"))


def test_clips_of_format_1_keep_their_keys(old_store):
    with closing(sqlite3.connect("grid-reward/feedback.db")) as db:
        before = {key: json.loads(content) for key, content in db.execute("SELECT * FROM items")}
    assert {item.key: item.as_json() for each in stored("grid-reward/feedback.db") for item in each.items} == before


def test_a_migration_that_fails_or_is_not_allowed_changes_nothing(old_store, monkeypatch):
    before = rows_of(old_store)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        assert tiller.show(old_store).judgements == 32
    monkeypatch.setattr("tiller.feedback.store.migration.OTHER_SOURCES", "not SQL")
    with pytest.raises(TillerError, match="cannot use"):
        tiller.show(old_store)
    assert rows_of(old_store) == before
