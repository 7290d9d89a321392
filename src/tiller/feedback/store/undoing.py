"""Undoing judgements, which keeps them on record."""

import json
import sqlite3
from collections.abc import Sequence

from tiller.feedback.store.connection import Store
from tiller.feedback.store.encoding import now

NAMED = "(SELECT value FROM json_each(:sources))"
FROM_THE_SOURCE = f"(source IN {NAMED} OR imported_from IN {NAMED})"


def undo(store: Store, labeller: str | None, sources: Sequence[str] | None, last: int | None) -> tuple[int, int]:
    """Set aside the standing judgements that match, or the `last` of them, by adding a record for each.

    Returns how many those are, and how many more stand because another source holds them too. The questions that
    they answered open again: to everyone, or if a `labeller` is named, to everyone else.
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
        if labeller is None:
            retract = "INSERT OR IGNORE INTO retractions SELECT receipt, :now FROM answers WHERE judgement IN matching"
            db.execute(retract, given)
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
