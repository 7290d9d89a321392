"""Adding whole files to a store, all or nothing.

They are first copied to temporary tables on disk, so that memory stays flat and other writers wait only for the end.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tiller.feedback.records import Judgement
from tiller.feedback.store.encoding import COLUMNS, item_row, judgement_row, now

TEMPORARY = "new_items", "new_judgements", "numbered", "firsts", "repeats"
UPDATES = {
    "scale": (
        "json_extract(new.value, '$.scale') IS NOT NULL "
        "AND json_extract(new.value, '$.scale') IS NOT json_extract(old.value, '$.scale')",
        "value = json_set(old.value, '$.scale', json_extract(new.value, '$.scale'))",
        "1",
    ),
    "licence": ("new.licence NOT IN ('', old.licence)", "licence = new.licence", "1"),
    # "person" is also what a file that says nothing gets, so it never replaces another giver.
    "given_by": ("new.given_by != old.given_by", "given_by = new.given_by", "new.given_by != 'person'"),
}
"""For each term: when a copy differs in it, how it is then updated, and when that is allowed."""
SAME_FILE = "new.source = old.source AND new.imported_from = old.imported_from"
COPIES = "repeats JOIN new_judgements AS new ON new.rowid = repeats.place"


@dataclass(frozen=True)
class Added:
    """How many judgements an import added, and what it did about those that were in the store already."""

    imported: int
    duplicates: int
    updated: dict[str, int]
    """By term, the duplicates that took another from the file that first brought them."""
    not_updated: dict[str, int]
    with_other_metadata: int
    unnamed: int
    """The duplicates of another file's votes that name no labeller."""


def stage(db: sqlite3.Connection, batches: Iterable[Iterable[Judgement[Any]]], files: Sequence[str]) -> int:
    """Copy judgements to temporary tables, and return their number.

    The same vote twice in one batch is two votes, and the same batch twice is one batch.
    """
    db.execute("CREATE TEMP TABLE new_items (key, length, content, observations, actions)")
    db.execute(f"CREATE TEMP TABLE new_judgements (batch, vote, {COLUMNS}, imported_from)")
    counts = [_copy(db, at, iter(batch), files[at] if files else "") for at, batch in enumerate(batches)]
    db.execute("""CREATE TEMP TABLE numbered AS SELECT rowid AS place,
        vote || '-' || row_number() OVER (PARTITION BY vote, batch ORDER BY rowid) AS identity FROM new_judgements""")
    db.execute("CREATE TEMP TABLE firsts (place INTEGER PRIMARY KEY, identity)")
    db.execute("INSERT INTO firsts SELECT min(place), identity FROM numbered GROUP BY identity ORDER BY 1")
    return sum(counts)


def insert_staged(db: sqlite3.Connection, total: int) -> Added:
    db.execute("INSERT OR IGNORE INTO items SELECT * FROM new_items")
    imported = db.execute(f"""INSERT INTO judgements (identity, {COLUMNS}, imported_from)
        SELECT identity, {COLUMNS}, imported_from
        FROM firsts CROSS JOIN new_judgements ON new_judgements.rowid = place
        WHERE NOT EXISTS (SELECT 1 FROM standing WHERE identity = firsts.identity) ORDER BY place""").rowcount
    return Added(imported, total - imported, *(_merge_duplicates(db) if imported < total else ({}, {}, 0, 0)))


def _copy(db: sqlite3.Connection, batch: int, judgements: Iterator[Judgement[Any]], file: str) -> int:
    count, began = 0, now()
    while chunk := list(islice(judgements, 200)):
        items = {item.key: item for each in chunk for item in each.items}
        db.executemany("INSERT INTO new_items VALUES (?, ?, ?, ?, ?)", map(item_row, items.values()))
        rows = [(batch, *judgement_row(each, began), "" if file == each.origin.source else file) for each in chunk]
        db.executemany(f"INSERT INTO new_judgements VALUES ({', '.join('?' * len(rows[0]))})", rows)
        count += len(chunk)
    return count


def _merge_duplicates(db: sqlite3.Connection) -> tuple[dict[str, int], dict[str, int], int, int]:
    """A duplicate adds its file to the judgement's sources, and any metadata that was lacking."""
    db.execute("CREATE TEMP TABLE repeats AS SELECT place, id FROM numbered JOIN standing USING (identity)")
    pairs = f"{COPIES} JOIN judgements AS old ON old.id = repeats.id"
    db.execute(f"""INSERT OR IGNORE INTO other_sources
        SELECT old.id, new.source, new.imported_from FROM {pairs} WHERE NOT ({SAME_FILE})""")

    def update(change: str, condition: str) -> int:
        query = f"UPDATE judgements AS old SET {change} FROM {COPIES} WHERE old.id = repeats.id AND {condition}"
        return db.execute(query).rowcount

    update("metadata = json_patch(new.metadata, old.metadata)", "new.metadata NOT IN ('{}', old.metadata)")
    updated, not_updated = {}, {}
    for term, (differs, change, allowed) in UPDATES.items():
        if count := update(change, f"{differs} AND {SAME_FILE} AND {allowed}"):
            updated[term] = count
        if count := db.execute(f"SELECT count(DISTINCT old.id) FROM {pairs} WHERE {differs}").fetchone()[0]:
            not_updated[term] = count
    conflicts = (
        "new.metadata != '{}' AND json_patch(old.metadata, new.metadata) != json_patch(old.metadata, old.metadata)"
    )
    unnamed = f"new.labeller = '' AND new.imported_from = '' AND NOT ({SAME_FILE})"
    counts = [db.execute(f"SELECT count(*) FROM {pairs} WHERE {each}").fetchone()[0] for each in (conflicts, unnamed)]
    return updated, not_updated, counts[0], counts[1]
