"""Bringing an older store up to date, after copying it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from tiller.feedback.records import Clip, Reply
from tiller.feedback.store.encoding import item_row, question_key, vote_key
from tiller.feedback.store.schema import (
    ITEMS,
    LABELLING,
    OTHER_SOURCES,
    QUESTIONS_NEVER_CHANGE,
    VERDICTS_NEVER_CHANGE,
    never_changes,
)
from tiller.runs.databases import connect
from tiller.runs.files import drafted


def backups_of(path: Path) -> list[Path]:
    """Find a store's backups, which lie beside it, or beside a link to it, where earlier releases put them."""
    store = path.resolve()
    folders = {store.parent, path.parent.resolve(), Path.cwd()}
    found = (each for folder in folders for each in folder.glob("*.format-*.backup"))
    return sorted(each for each in found if each.with_name(each.name.rpartition(".format-")[0]).resolve() == store)


def back_up(path: Path, version: int) -> Path:
    """Copy a store and return the copy's path. The caller holds the write lock, so it is the store that is migrated."""
    path = path.resolve()
    names = (path.with_name(f"{path.name}.format-{version}{f'-{at}' * (at > 1)}.backup") for at in count(1))
    backup = next(name for name in names if not name.exists())
    with closing(connect(path)) as old, drafted(backup) as draft:
        with closing(sqlite3.connect(draft)) as copy:
            old.backup(copy)
        draft.chmod(path.stat().st_mode)
    return backup


def migrate(db: sqlite3.Connection) -> None:
    """Upgrade a store within the caller's transaction. Items keep their keys, and judgements their numbers."""
    for step in (_to_format_2, _to_format_3)[db.execute("PRAGMA user_version").fetchone()[0] - 1 :]:
        step(db)


def _to_format_2(db: sqlite3.Connection) -> None:
    db.execute("DROP TRIGGER items_never_change")
    db.execute("ALTER TABLE items RENAME TO old_items")
    db.execute(ITEMS)
    db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", _new_items(db))
    db.execute("DROP TABLE old_items")

    db.execute("DROP TRIGGER judgements_never_change")
    db.execute("ALTER TABLE judgements ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}'")
    db.execute("ALTER TABLE judgements ADD COLUMN imported_from TEXT NOT NULL DEFAULT ''")
    db.create_function("vote_key", 4, lambda kind, keys, *rest: vote_key(kind, json.loads(keys), *rest))
    db.execute("""UPDATE judgements SET identity = renumbered.identity FROM (
            SELECT id, vote || '-' || row_number() OVER (PARTITION BY vote ORDER BY undone, id) AS identity FROM (
                SELECT id, vote_key(kind, items, value, labeller) AS vote, id IN (SELECT judgement FROM undos) AS undone
                FROM judgements)
        ) AS renumbered WHERE renumbered.id = judgements.id""")
    for statement in OTHER_SOURCES, VERDICTS_NEVER_CHANGE, never_changes("items"), "PRAGMA user_version = 2":
        db.execute(statement)


def _to_format_3(db: sqlite3.Connection) -> None:
    """Skips are marked, so that their questions open again. A simulated teacher's skip has used its question up."""
    for statement in "DROP TRIGGER answers_never_change", "DROP TRIGGER questions_never_change", *LABELLING:
        db.execute(statement)
    db.execute("""UPDATE answers SET
        time = (SELECT CAST(strftime('%s', time) AS REAL) FROM judgements WHERE id = judgement),
        skipped = receipt NOT LIKE 'simulated %' AND NOT EXISTS
            (SELECT 1 FROM judgements WHERE id = judgement AND json_type(value, '$.first_wins') IS NOT 'null')""")
    # Of a question that was posted again in other words, the copy with the most answers gets the new key.
    rated = db.execute("""SELECT id, topic, items, context FROM questions WHERE kind = 'rating'
        ORDER BY (SELECT count(*) FROM standing_answers WHERE question = questions.id) DESC, id""")
    for number, topic, keys, context in rated.fetchall():
        key = question_key(topic, "rating", json.loads(keys), json.loads(context))
        db.execute("UPDATE OR IGNORE questions SET key = ? WHERE id = ?", [key, number])
    for statement in never_changes("answers"), QUESTIONS_NEVER_CHANGE, "PRAGMA user_version = 3":
        db.execute(statement)


def _new_items(db: sqlite3.Connection) -> Iterator[tuple[Any, ...]]:
    for key, text in db.execute("SELECT key, content FROM old_items"):
        content = json.loads(text)
        if "reply" in content:
            yield key, Reply.from_json(content).length, text, None, None
        else:
            observations, actions = (np.array(content[name], float) for name in ("observations", "actions"))
            yield key, *item_row(Clip(observations, actions, content["terminated"], content["episode"]))[1:]
