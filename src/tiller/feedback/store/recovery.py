"""Finding damage in a store, and copying what can still be read to a new file."""

import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tiller.console import notice, progress
from tiller.errors import TillerError, first_line
from tiller.feedback.store.encoding import item_from
from tiller.feedback.store.schema import APPLICATION_ID, drop_what_dangles
from tiller.runs.databases import is_damage
from tiller.runs.files import drafted

MOST_MISSES = 200_000
"""Rows in a row that cannot be read, after which the rest of a table is given up."""
GAP_BELIEVED = 500
"""A damaged row may claim any number, so this many are tried in turn before a gap is jumped."""
NOTHING_LEFT = "None of its judgements can be read; go back to a copy or an export of it"
IF_LOST = {
    "undos": "judgements that were undone or withdrawn may stand again, so undo those again",
    "retractions": "answers that labellers took back may be counted",
    "answers": "some questions will be asked again",
    "links": "some labellers' links and revocations are gone, so make them again with --links",
}
"""What follows from the loss of a table's rows, where that does not show in the count of judgements."""
JSON_COLUMNS = {"judgements": ("items", "value", "metadata"), "questions": ("items", "context")}


def damage_in(db: sqlite3.Connection) -> str:
    """SQLite's words for the first fault that it finds, if any."""
    try:
        found = str(db.execute("PRAGMA integrity_check(1)").fetchall()[0][0])
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        return first_line(error)
    return "" if found == "ok" else found.splitlines()[-1]


def recovered_copy_of(path: Path) -> Path:
    """Return where `recover` puts what it can read of a damaged store."""
    return path.with_name(f"{path.stem}.recovered{path.suffix}")


def recover(db: sqlite3.Connection, path: Path) -> str:
    """Copy what can be read of a damaged store, and return what to tell the user.

    An earlier copy is left alone, since it may have gained answers.
    """
    copy = recovered_copy_of(path.resolve())
    if copy.exists():
        return f"What could be read of it is in {copy}; use that, or move it away to recover afresh"
    db.execute("PRAGMA writable_schema = ON")  # or a file that was cut short is not read at all
    try:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            return "It is not a Tiller store"
        schema = db.execute("SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'").fetchall()
    except sqlite3.Error:
        return NOTHING_LEFT
    notice(f"{path} is damaged. Recovering what can be read.")
    try:
        with drafted(copy, new=True) as draft:
            with closing(sqlite3.connect(draft, isolation_level=None)) as new:
                kept, spoilt = _copy(db, new, schema)
            if not kept:
                raise EOFError
            draft.chmod(path.stat().st_mode | 0o200)
    except EOFError:
        return NOTHING_LEFT
    except (OSError, TillerError, sqlite3.Error) as error:
        return f"Recovering it failed ({first_line(error)}); copy it to a folder that you can write to, and open that"
    made = ""
    with suppress(sqlite3.Error, IndexError):
        made = f", of at least {db.execute('SELECT seq FROM sqlite_sequence').fetchall()[0][0]:,} ever added"
    return (
        f"{kept:,} judgements could be read{made}. They are in {copy}: check it with tiller show, and use it from now "
        "on. Importing the original files into it again brings back any of theirs that were lost"
    ) + "".join(f". Its record of {table} is damaged too: {IF_LOST[table]}" for table in IF_LOST if table in spoilt)


def _copy(old: sqlite3.Connection, new: sqlite3.Connection, schema: list[tuple[str, str, str]]) -> tuple[int, set[str]]:
    """In the store's own format. Returns how many judgements it holds, and the tables that may have lost rows."""
    version, spoilt = old.execute("PRAGMA user_version").fetchone()[0], set()
    new.execute("BEGIN")
    with progress("recovering", None) as show:
        for table, statement in ((name, sql) for kind, name, sql in schema if kind == "table"):
            new.execute(statement)
            columns = [name for (name,) in new.execute("SELECT name FROM pragma_table_info(?)", [table])]
            insert = f'INSERT OR IGNORE INTO "{table}" VALUES ({", ".join("?" * len(columns))})'
            for count, row in enumerate(_readable_rows(old, table)):
                with suppress(sqlite3.IntegrityError):
                    if _is_whole(table, dict(zip(columns, row, strict=True))):
                        new.execute(insert, row)
                if count % 1000 == 0:
                    show(count, table)
            if _is_spoilt(old, table):
                spoilt.add(table)
    for table in JSON_COLUMNS:
        new.execute(f"""DELETE FROM {table} WHERE EXISTS
            (SELECT 1 FROM json_each({table}.items) WHERE value NOT IN (SELECT key FROM items))""")
    drop_what_dangles(new)
    for statement in (sql for kind, _, sql in schema if kind != "table"):
        new.execute(statement)
    new.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    new.execute(f"PRAGMA user_version = {int(version)}")
    new.execute("COMMIT")
    new.execute("PRAGMA journal_mode = WAL")
    return int(new.execute("SELECT count(*) FROM judgements").fetchone()[0]), spoilt


def _is_spoilt(db: sqlite3.Connection, table: str) -> bool:
    with suppress(sqlite3.Error):
        return db.execute(f'PRAGMA integrity_check("{table}")').fetchall() != [("ok",)]
    return True


def _readable_rows(db: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    """Each row is sought afresh from the table's root, so that a bad page costs only its own rows."""
    query = f'SELECT rowid, * FROM "{table}" WHERE rowid >= ? ORDER BY rowid LIMIT 1'
    wanted, misses = 1, 0
    while misses < MOST_MISSES:
        found = None
        with suppress(sqlite3.Error, MemoryError):
            if not (rows := db.execute(query, [wanted]).fetchall()):
                return
            found, *row = rows[0]
        if found is not None and (found == wanted or (wanted < found < 2**62 and misses >= GAP_BELIEVED)):
            yield row
            wanted, misses = found + 1, 0
        else:
            wanted, misses = wanted + 1, misses + 1


def _is_whole(table: str, row: dict[str, Any]) -> bool:
    try:
        for name in row.keys() & JSON_COLUMNS.get(table, ()):
            json.loads(row[name])
        if table == "items" and "observations" in row:
            item_from(row["content"], row["observations"], row["actions"])
        elif table == "items":  # format 1
            json.loads(row["content"])
    except (ValueError, TypeError, KeyError, zlib.error):
        return False
    return True
