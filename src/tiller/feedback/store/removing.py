"""Undoing judgements, which keeps them on record, and erasing a labeller, which does not."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tiller.errors import TillerError
from tiller.feedback.store.connection import Store, connect
from tiller.feedback.store.encoding import now
from tiller.feedback.store.migration import backups_of

NAMED = "(SELECT value FROM json_each(:sources))"
FROM_THE_SOURCE = f"(source IN {NAMED} OR imported_from IN {NAMED})"


def undo(store: Store, labeller: str | None, sources: Sequence[str] | None, last: int | None) -> tuple[int, int]:
    """Set aside the standing judgements that match, or the `last` of them, by adding a record for each.

    Returns how many those are, and how many more stand because another source holds them too.
    """
    db = store.db
    given = {"now": now(), "labeller": labeller, "sources": json.dumps(sources), "last": last or -1}
    with store.transaction("IMMEDIATE"):
        db.execute(
            f"""CREATE TEMP TABLE matching AS SELECT id FROM standing
            WHERE (:labeller IS NULL OR labeller = :labeller COLLATE any_case)
            AND (:sources = 'null' OR {FROM_THE_SOURCE}
                OR id IN (SELECT judgement FROM other_sources WHERE {FROM_THE_SOURCE}))
            ORDER BY id DESC LIMIT :last""",
            given,
        )
        kept = _leave_to_other_sources(db, given["sources"]) if sources else 0
        undone = db.execute("INSERT INTO undos SELECT id, :now FROM matching", given).rowcount
        db.execute("DROP TABLE matching")
    return undone, kept


def _leave_to_other_sources(db: sqlite3.Connection, sources: object) -> int:
    given = {"sources": sources}
    db.execute(f"DELETE FROM other_sources WHERE judgement IN matching AND {FROM_THE_SOURCE}", given)
    db.execute(
        f"""UPDATE judgements SET (source, imported_from) =
        (SELECT source, imported_from FROM other_sources WHERE judgement = judgements.id ORDER BY rowid LIMIT 1)
        WHERE id IN matching AND {FROM_THE_SOURCE} AND id IN (SELECT judgement FROM other_sources)""",
        given,
    )
    db.execute("""DELETE FROM other_sources WHERE (judgement, source, imported_from)
        IN (SELECT id, source, imported_from FROM judgements WHERE id IN matching)""")
    held_elsewhere = f"SELECT id FROM judgements WHERE id IN matching AND NOT {FROM_THE_SOURCE}"
    return db.execute(f"DELETE FROM matching WHERE id IN ({held_elsewhere})", given).rowcount


def erase(store: Store, labeller: str) -> int:
    """Remove a labeller's judgements, and the items that nothing else refers to, from the store and its backups."""
    for backup in backups_of(store.path):
        with closing(connect(backup)) as db:
            _erase(db, labeller, backup)
    return _erase(store.db, labeller, store.path)


def _erase(db: sqlite3.Connection, labeller: str, path: Path) -> int:
    """From the file's very bytes."""
    db.execute("PRAGMA secure_delete = ON")
    db.execute("BEGIN IMMEDIATE")
    with db:
        written = """SELECT json_extract(items, '$[0]') FROM judgements
            WHERE kind IN ('correction', 'demonstration') AND labeller = ? COLLATE any_case"""
        own = json.dumps([key for (key,) in db.execute(written, [labeller])])
        erased = db.execute("DELETE FROM judgements WHERE labeller = ? COLLATE any_case", [labeller]).rowcount
        db.execute(
            """DELETE FROM questions WHERE id IN (SELECT questions.id FROM questions, json_each(items) AS shown
            WHERE shown.value IN (SELECT value FROM json_each(?)
            EXCEPT SELECT each.value FROM judgements, json_each(items) AS each))""",
            [own],
        )
        db.execute("DELETE FROM undos WHERE judgement NOT IN (SELECT id FROM judgements)")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > 1:
            db.execute("DELETE FROM other_sources WHERE judgement NOT IN (SELECT id FROM judgements)")
        if version > 2:
            for table in "holds", "links":
                db.execute(f"DELETE FROM {table} WHERE labeller = ? COLLATE any_case", [labeller])
            for table in "holds", "task_questions":
                db.execute(f"DELETE FROM {table} WHERE question NOT IN (SELECT id FROM questions)")
        db.execute("DELETE FROM answers WHERE labeller = ? COLLATE any_case", [labeller])
        db.execute("DELETE FROM answers WHERE judgement IS NULL AND question NOT IN (SELECT id FROM questions)")
        db.execute("DELETE FROM retractions WHERE receipt NOT IN (SELECT receipt FROM answers)")
        db.execute("""DELETE FROM items WHERE key NOT IN (SELECT each.value FROM
            (SELECT items FROM judgements UNION ALL SELECT items FROM questions), json_each(items) AS each)""")
        db.execute("DELETE FROM films WHERE item NOT IN (SELECT key FROM items)")
    db.execute("VACUUM")
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise TillerError(
            f"{labeller} is erased, but a reader keeps old pages of {path} alive; close it, and erase again"
        )
    return erased
