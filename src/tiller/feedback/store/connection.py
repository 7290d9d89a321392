"""Opening a store, adding to it and reading it."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, Self

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Item, Judgement, Origin, labeller_key
from tiller.feedback.store.adding import TEMPORARY, Added, insert_staged, stage
from tiller.feedback.store.encoding import COLUMNS, item_from, item_row, judgement_row, now
from tiller.feedback.store.migration import back_up, migrate
from tiller.feedback.store.recovery import damage_in, recover
from tiller.feedback.store.schema import APPLICATION_ID, FORMAT, SCHEMA
from tiller.runs.databases import connect, is_damage, is_database, private_copy, why_not_writable


def with_names(db: sqlite3.Connection) -> sqlite3.Connection:
    """Give a connection the collation `any_case`, under which every way of typing a labeller's name is the same."""
    db.create_collation("any_case", _compare_names)
    return db


def _compare_names(first: str, second: str) -> int:
    first, second = labeller_key(first), labeller_key(second)
    return (first > second) - (first < second)


class Store:
    """An open feedback store: one SQLite connection, for one thread at a time.

    Use it in a `with` block, which closes it and turns SQLite's errors into messages. Opening an older store upgrades
    it. A judgement "stands" unless it has been undone.
    """

    def __init__(self, path: Path, create: bool = False, check: bool = True) -> None:
        """Open the store at `path`, or with `create`, make it if need be.

        The `check` for damage reads the whole file, so a command's further connections do without it.
        """
        if not path.exists() and not create:
            raise TillerError(f"there is no store {path}; make one with: tiller import FILE --store {path}")
        if (
            path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".json", ".xlsx")
            and path.exists()
            and not is_database(path)
        ):
            raise TillerError(f"cannot use {path} as a store; put it in one with: tiller import {path} --store FILE.db")
        self.path, self._why_read_only = path, why_not_writable(path)
        if create and self._why_read_only:
            raise TillerError(f"cannot write to the store {path}: {self._why_read_only}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.db = with_names(private_copy(path) if self._why_read_only else connect(path))
        except sqlite3.Error as error:
            raise TillerError(f"cannot use {path} as a store: {error}") from None
        try:
            self._prepare(create, check)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if is_damage(error):
                self._give_up(str(error).partition(" with text")[0])
        finally:
            self.db.close()
        if isinstance(error, sqlite3.Error):
            if self._why_read_only and getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY:
                raise TillerError(f"cannot write to the store {self.path}: {self._why_read_only}") from None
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
        """Store any of these items that are new."""
        self.db.executemany("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?)", map(item_row, items))

    def item(self, key: str) -> Item:
        query = "SELECT content, observations, actions FROM items WHERE key = ?"
        if not (rows := self.db.execute(query, [key]).fetchall()):
            self._give_up("a reply or clip is missing")
        try:
            return item_from(*rows[0])
        except (ValueError, KeyError, zlib.error):
            self._give_up("a reply or clip cannot be read")

    def judgements(self, numbers: Sequence[int] | None = None) -> Iterator[Judgement[Any]]:
        """Yield the standing judgements, or those with these `numbers`, oldest first, as of when reading began."""
        item = lru_cache(256)(self.item)
        among = "" if numbers is None else f"WHERE id IN ({', '.join(str(int(number)) for number in numbers)})"
        for number, kind, keys, value, *origin, metadata in self.db.execute(
            f"SELECT id, {COLUMNS} FROM standing {among} ORDER BY id"
        ):
            items, where = tuple(map(item, json.loads(keys))), f"{self.path}, judgement {number}"
            yield Judgement(kind, items, json.loads(value), Origin(*origin), where, json.loads(metadata))

    def judgements_by(self, labeller: str, after: int) -> Iterator[Judgement[Any]]:
        """Yield a labeller's standing judgements whose numbers are above `after`."""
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
        """List the labellers' names, with those who only skipped or only have a link."""
        query = " UNION ".join(f"SELECT labeller FROM {table}" for table in ("judgements", "answers", "links"))
        return [name for (name,) in self.db.execute(query)]

    def sources(self) -> dict[str, int]:
        """How many of the standing judgements each file holds."""
        query = """SELECT coalesce(nullif(imported_from, ''), source) AS file, count(*) FROM (
            SELECT source, imported_from FROM standing UNION ALL
            SELECT source, imported_from FROM other_sources WHERE judgement NOT IN (SELECT judgement FROM undos)
        ) GROUP BY file ORDER BY count(*) DESC"""
        return dict(self.db.execute(query))

    def _prepare(self, create: bool, check: bool) -> None:
        self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute("PRAGMA cache_size = -24000")
        self.db.execute("PRAGMA temp_store = FILE")
        if create and self._is_blank():
            with self.transaction("IMMEDIATE"):
                for statement in SCHEMA if self._is_blank() else ():
                    self.db.execute(statement)
        if self.one("PRAGMA application_id") != APPLICATION_ID:
            hint = f". If it is a copy of one, copy the file {self.path.suffix}-wal too" * self._is_blank()
            raise TillerError(f"{self.path} is not a Tiller store{hint}")
        if (version := self.one("PRAGMA user_version")) > FORMAT:
            raise TillerError(f"{self.path} has format {version}, and this Tiller reads up to {FORMAT}; upgrade Tiller")
        if check and (damage := damage_in(self.db)):
            self._give_up(damage)
        if version < FORMAT:
            self._upgrade()
        if self._why_read_only:
            self.db.execute("PRAGMA query_only = ON")

    def _give_up(self, damage: str) -> NoReturn:
        raise TillerError(f"{self.path} is damaged ({damage}). {recover(self.db, self.path)}") from None

    def _upgrade(self) -> None:
        with self.transaction("IMMEDIATE"):
            if (version := self.one("PRAGMA user_version")) < FORMAT:  # another process may have done it meanwhile
                if not self._why_read_only:
                    backup = back_up(self.path, version)
                    notice(f"Bringing {self.path} up to format {FORMAT}. A copy of it as it was is {backup}.")
                migrate(self.db)

    def _is_blank(self) -> bool:
        return not self.one("SELECT count(*) FROM sqlite_master")

    @contextmanager
    def transaction(self, mode: str) -> Iterator[None]:
        self.db.execute(f"BEGIN {mode}")
        with self.db:
            yield

    def one(self, query: str, *arguments: str) -> Any:
        """Return the first value of a query's first row."""
        return self.db.execute(query, arguments).fetchall()[0][0]
