"""Opening a store, adding to it and reading it."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Item, Judgement, Origin, labeller_key
from tiller.feedback.store.adding import TEMPORARY, Added, insert_staged, stage
from tiller.feedback.store.encoding import COLUMNS, item_from, item_row, judgement_row, now
from tiller.feedback.store.migration import back_up, migrate
from tiller.feedback.store.schema import APPLICATION_ID, FORMAT, SCHEMA

SECONDS_TO_WAIT_FOR_A_WRITER = 120


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def connect(path: Path | str) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise TillerError(f"cannot open the store {path}: {error}") from None
    db.create_collation("any_case", _compare_names)
    return db


def _compare_names(first: str, second: str) -> int:
    first, second = labeller_key(first), labeller_key(second)
    return (first > second) - (first < second)


class Store:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, create: bool = False) -> None:
        if not path.exists() and not create:
            raise TillerError(f"there is no store {path}; make one with: tiller import FILE --store {path}")
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self.db = connect(path)
        try:
            if create and self._is_blank():
                self._create()
            if self.one("PRAGMA application_id") != APPLICATION_ID:
                raise TillerError(f"{path} is not a Tiller store")
            if (version := self.one("PRAGMA user_version")) > FORMAT:
                raise TillerError(f"{path} has format {version}, and this Tiller reads up to {FORMAT}; upgrade Tiller")
            self.db.execute("PRAGMA synchronous = FULL")
            self.db.execute("PRAGMA cache_size = -24000")
            self.db.execute("PRAGMA temp_store = FILE")
            if version < FORMAT:
                self._upgrade()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.db.close()
        if isinstance(error, sqlite3.Error):
            raise TillerError(f"cannot use {self.path} as a store: {error}") from None

    def add(self, batches: Iterable[Iterable[Judgement[Any]]], files: Sequence[str] = ()) -> Added:
        """Add all or nothing. A batch is the judgements of one of the `files`, which may name an earlier source."""
        try:
            with self.transaction("DEFERRED"):
                total = stage(self.db, batches, files)
            with self.transaction("IMMEDIATE"):
                return insert_staged(self.db, total)
        finally:
            for table in TEMPORARY:
                self.db.execute(f"DROP TABLE IF EXISTS temp.{table}")

    def append(self, judgement: Judgement[Any]) -> int | None:
        """Within a transaction, add one more vote, even if it repeats an earlier one. Returns its number."""
        self.keep(judgement.items)
        vote, *columns = judgement_row(judgement, now())
        earlier = self.one("SELECT count(*) FROM standing WHERE identity BETWEEN ? AND ?", f"{vote}-", f"{vote}.")
        query = f"INSERT INTO judgements (identity, {COLUMNS}) VALUES (?{', ?' * len(columns)})"
        return self.db.execute(query, [f"{vote}-{earlier + 1}", *columns]).lastrowid

    def keep(self, items: Iterable[Item]) -> None:
        self.db.executemany("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?)", map(item_row, items))

    def item(self, key: str) -> Item:
        query = "SELECT content, observations, actions FROM items WHERE key = ?"
        return item_from(*self.db.execute(query, [key]).fetchall()[0])

    def judgements(self, numbers: Sequence[int] | None = None) -> Iterator[Judgement[Any]]:
        """Those that stand, or those of them with these `numbers`, oldest first, as they were when reading began."""
        item = lru_cache(256)(self.item)
        among = "" if numbers is None else f"WHERE id IN ({', '.join(str(int(number)) for number in numbers)})"
        for number, kind, keys, value, *origin, metadata in self.db.execute(
            f"SELECT id, {COLUMNS} FROM standing {among} ORDER BY id"
        ):
            items, where = tuple(map(item, json.loads(keys))), f"{self.path}, judgement {number}"
            yield Judgement(kind, items, json.loads(value), Origin(*origin), where, json.loads(metadata))

    def judgements_by(self, labeller: str, after: int) -> Iterator[Judgement[Any]]:
        """Those that stand, and whose numbers are above `after`."""
        found = self.db.execute("SELECT id FROM standing WHERE id > ? AND labeller = ?", [after, labeller])
        return self.judgements([number for (number,) in found])

    def latest(self) -> int:
        """The number of the newest judgement."""
        return int(self.one("SELECT coalesce(max(id), 0) FROM judgements"))

    def snapshot(self) -> AbstractContextManager[None]:
        """All reads within this block see the same store, whatever writers do."""
        return self.transaction("DEFERRED")

    def objectives(self) -> list[str]:
        query = """SELECT DISTINCT each.key FROM standing, json_each(standing.value, '$.ratings') AS each
            WHERE kind = 'rating'"""
        return [name for (name,) in self.db.execute(query)]

    def count(self) -> int:
        return int(self.one("SELECT count(*) FROM standing"))

    def fields(self) -> list[str]:
        """The names in the metadata."""
        return [
            name for (name,) in self.db.execute("SELECT DISTINCT each.key FROM standing, json_each(metadata) AS each")
        ]

    def labellers(self) -> list[str]:
        """With those who only skipped, or only have a link."""
        query = " UNION ".join(f"SELECT labeller FROM {table}" for table in ("judgements", "answers", "links"))
        return [name for (name,) in self.db.execute(query)]

    def sources(self) -> dict[str, int]:
        """How many of the standing judgements each file holds."""
        query = """SELECT coalesce(nullif(imported_from, ''), source) AS file, count(*) FROM (
            SELECT source, imported_from FROM standing UNION ALL
            SELECT source, imported_from FROM other_sources WHERE judgement NOT IN (SELECT judgement FROM undos)
        ) GROUP BY file ORDER BY count(*) DESC"""
        return dict(self.db.execute(query))

    def _upgrade(self) -> None:
        """A store that cannot be written to is read from a migrated copy, which SQLite deletes when it is closed."""
        if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            with closing(self.db) as old:
                self.db = connect("")
                old.backup(self.db)
            with self.transaction("IMMEDIATE"):
                migrate(self.db)
            self.db.execute("PRAGMA query_only = ON")
            return
        with self.transaction("IMMEDIATE"):
            if (version := self.one("PRAGMA user_version")) < FORMAT:  # another process may have done it meanwhile
                backup = back_up(self.path, version)
                notice(f"Bringing {self.path} up to format {FORMAT}. A copy of it as it was is {backup}.")
                migrate(self.db)

    def _is_blank(self) -> bool:
        return not self.one("SELECT count(*) FROM sqlite_master")

    def _create(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_A_WRITER
        while True:  # SQLite does not wait for the lock that this switch needs
            try:
                self.db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with self.transaction("IMMEDIATE"):
            for statement in SCHEMA if self._is_blank() else ():
                self.db.execute(statement)

    @contextmanager
    def transaction(self, mode: str) -> Iterator[None]:
        self.db.execute(f"BEGIN {mode}")
        with self.db:
            yield

    def one(self, query: str, *arguments: str) -> Any:
        return self.db.execute(query, arguments).fetchall()[0][0]
