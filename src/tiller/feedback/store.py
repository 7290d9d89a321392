"""The feedback store: one SQLite file that only grows, unless a labeller is erased."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from tiller.errors import TillerError
from tiller.feedback.records import Clip, Item, Judgement, Message, Origin, Reply, content_key

FORMAT = 1
APPLICATION_ID = 0x54494C52  # "TILR"
SECONDS_TO_WAIT_FOR_A_WRITER = 120
SCHEMA = (
    "CREATE TABLE items (key TEXT NOT NULL UNIQUE, content TEXT NOT NULL)",
    """CREATE TABLE judgements (
        id INTEGER PRIMARY KEY AUTOINCREMENT, identity TEXT NOT NULL,
        kind TEXT NOT NULL, items TEXT NOT NULL, value TEXT NOT NULL,
        labeller TEXT NOT NULL COLLATE NOCASE, given_by TEXT NOT NULL,
        time TEXT NOT NULL, source TEXT NOT NULL, licence TEXT NOT NULL
    )""",
    "CREATE INDEX by_identity ON judgements (identity)",
    "CREATE TABLE undos (judgement INTEGER PRIMARY KEY, time TEXT NOT NULL)",
    "CREATE VIEW standing AS SELECT * FROM judgements WHERE id NOT IN (SELECT judgement FROM undos)",
    """CREATE TABLE questions (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, topic TEXT NOT NULL,
        kind TEXT NOT NULL, items TEXT NOT NULL, context TEXT NOT NULL, secret TEXT NOT NULL
    )""",
    "CREATE TABLE films (item TEXT PRIMARY KEY, layout TEXT NOT NULL, sheet BLOB NOT NULL)",
    """CREATE TABLE answers (
        receipt TEXT PRIMARY KEY, question INTEGER NOT NULL, labeller TEXT NOT NULL COLLATE NOCASE, judgement INTEGER
    )""",
    "CREATE INDEX by_question ON answers (question)",
    "CREATE TABLE retractions (receipt TEXT PRIMARY KEY, time TEXT NOT NULL)",
    """CREATE VIEW standing_answers AS SELECT * FROM answers WHERE receipt NOT IN (SELECT receipt FROM retractions)
        AND NOT EXISTS (SELECT 1 FROM undos WHERE undos.judgement = answers.judgement)""",
    *(
        f"CREATE TRIGGER {table}_never_change BEFORE UPDATE ON {table} BEGIN SELECT raise(ABORT, 'append-only'); END"
        for table in ("items", "judgements", "undos", "questions", "answers", "retractions")
    ),
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
COLUMNS = "kind, items, value, labeller, given_by, time, source, licence"
_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_with_floats = lru_cache(1024)(json.JSONDecoder(parse_int=float).decode)


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


class Store:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, create: bool = False) -> None:
        if not path.exists() and not create:
            raise TillerError(f"there is no store {path}; make one with: tiller import FILE --store {path}")
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.db = sqlite3.connect(path, SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise TillerError(f"cannot open the store {path}: {error}") from None
        self.db.create_collation("any_case", _any_case)
        try:
            if create and self._is_blank():
                self._create()
            if self.one("PRAGMA application_id") != APPLICATION_ID:
                raise TillerError(f"{path} is not a Tiller store")
            if (version := self.one("PRAGMA user_version")) > FORMAT:
                raise TillerError(f"{path} has format {version}, and this Tiller reads up to {FORMAT}; upgrade Tiller")
            self.db.execute("PRAGMA synchronous = FULL")
            self.db.execute("PRAGMA cache_size = -32000")
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.db.close()
        if isinstance(error, sqlite3.Error):
            raise TillerError(f"cannot use {self.path} as a store: {error}") from None

    def add(self, batches: Iterable[Iterable[Judgement[Any]]]) -> tuple[int, int]:
        """Add all or nothing, and count the new judgements and the duplicates. A batch is one file's.

        The same words twice in one batch are two votes, and the same batch twice is one. Batches are first copied to
        temporary tables on disk, so that memory stays flat and other writers wait only for the last step.
        """
        db, total = self.db, 0
        db.execute("PRAGMA temp_store = FILE")
        db.execute("CREATE TEMP TABLE new_items (key, content)")
        db.execute(f"CREATE TEMP TABLE new_judgements (batch, said, {COLUMNS})")
        try:
            with self.transaction("DEFERRED"):
                for number, batch in enumerate(batches):
                    total += self._stage(number, iter(batch))
            db.execute("""CREATE TEMP TABLE numbered AS SELECT min(place) AS place, identity FROM (
                SELECT rowid AS place,
                said || '-' || row_number() OVER (PARTITION BY said, batch ORDER BY rowid) AS identity
                FROM new_judgements) GROUP BY identity""")
            with self.transaction("IMMEDIATE"):
                db.execute(
                    "DELETE FROM numbered WHERE EXISTS (SELECT 1 FROM standing WHERE identity = numbered.identity)"
                )
                db.execute("INSERT OR IGNORE INTO items SELECT key, content FROM new_items")
                added = db.execute(f"""INSERT INTO judgements (identity, {COLUMNS}) SELECT identity, {COLUMNS}
                    FROM numbered JOIN new_judgements ON new_judgements.rowid = place ORDER BY place""").rowcount
        finally:
            for table in "new_items", "new_judgements", "numbered":
                db.execute(f"DROP TABLE IF EXISTS temp.{table}")
        return added, total - added

    def append(self, judgement: Judgement[Any]) -> int | None:
        """Within a transaction, add one more vote, even if it repeats an earlier one. Returns its number."""
        self.keep(judgement.items)
        said, *columns = _as_row(judgement, now())
        earlier = self.one("SELECT count(*) FROM standing WHERE identity BETWEEN ? AND ?", f"{said}-", f"{said}.")
        query = f"INSERT INTO judgements (identity, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self.db.execute(query, [f"{said}-{earlier + 1}", *columns]).lastrowid

    def keep(self, items: Iterable[Item], table: str = "items") -> None:
        contents = ((item.key, _as_json(item.as_json())) for item in items)
        self.db.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", contents)

    def item(self, key: str) -> Item:
        return _item(json.loads(self.one("SELECT content FROM items WHERE key = ?", key)))

    def judgements(self) -> Iterator[Judgement[Any]]:
        """Those that stand, oldest first, as they were when reading began."""
        item = lru_cache(1024)(self.item)
        for number, kind, keys, value, *origin in self.db.execute(f"SELECT id, {COLUMNS} FROM standing ORDER BY id"):
            items = tuple(map(item, json.loads(keys)))
            yield Judgement(kind, items, json.loads(value), Origin(*origin), f"{self.path}, judgement {number}")

    def snapshot(self) -> AbstractContextManager[None]:
        """All reads within this block see the same store, whatever writers do."""
        return self.transaction("DEFERRED")

    def objectives(self) -> list[str]:
        query = """SELECT DISTINCT each.key FROM standing, json_each(standing.value, '$.ratings') AS each
            WHERE kind = 'rating'"""
        return [name for (name,) in self.db.execute(query)]

    def count(self) -> int:
        return int(self.one("SELECT count(*) FROM standing"))

    def distinct(self, column: str) -> list[str]:
        assert column in ("labeller", "source")
        return [value for (value,) in self.db.execute(f"SELECT DISTINCT {column} FROM judgements")]

    def undo(self, labeller: str | None, sources: Sequence[str] | None, last: int | None) -> int:
        """Set aside the standing judgements that match, or the `last` of them, by adding a record for each."""
        with self.transaction("IMMEDIATE"):
            return self.db.execute(
                """INSERT INTO undos SELECT id, :now FROM standing
                WHERE (:labeller IS NULL OR labeller = :labeller COLLATE any_case)
                AND (:sources = 'null' OR source IN (SELECT value FROM json_each(:sources)))
                ORDER BY id DESC LIMIT :last""",
                {"now": now(), "labeller": labeller, "sources": json.dumps(sources), "last": last or -1},
            ).rowcount

    def erase(self, labeller: str) -> int:
        """Remove a labeller's judgements, and the items that nothing else refers to, from the file's very bytes."""
        db = self.db
        db.execute("PRAGMA secure_delete = ON")
        with self.transaction("IMMEDIATE"):
            written = """SELECT json_extract(items, '$[0]') FROM judgements
                WHERE kind IN ('correction', 'demonstration') AND labeller = ? COLLATE any_case"""
            own = _as_json([key for (key,) in db.execute(written, [labeller])])
            erased = db.execute("DELETE FROM judgements WHERE labeller = ? COLLATE any_case", [labeller]).rowcount
            db.execute(
                """DELETE FROM questions WHERE id IN (SELECT questions.id FROM questions, json_each(items) AS shown
                WHERE shown.value IN (SELECT value FROM json_each(?)
                EXCEPT SELECT each.value FROM judgements, json_each(items) AS each))""",
                [own],
            )
            db.execute("DELETE FROM undos WHERE judgement NOT IN (SELECT id FROM judgements)")
            db.execute("DELETE FROM answers WHERE labeller = ? COLLATE any_case", [labeller])
            db.execute("DELETE FROM answers WHERE judgement IS NULL AND question NOT IN (SELECT id FROM questions)")
            db.execute("DELETE FROM retractions WHERE receipt NOT IN (SELECT receipt FROM answers)")
            db.execute("""DELETE FROM items WHERE key NOT IN (SELECT each.value FROM
                (SELECT items FROM judgements UNION ALL SELECT items FROM questions), json_each(items) AS each)""")
            db.execute("DELETE FROM films WHERE item NOT IN (SELECT key FROM items)")
        db.execute("VACUUM")
        if self.one("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise TillerError(
                f"{labeller} is erased, but a reader keeps old pages of {self.path} alive; close it, and erase again"
            )
        return erased

    def _stage(self, batch: int, judgements: Iterator[Judgement[Any]]) -> int:
        count, began = 0, now()
        while chunk := list(islice(judgements, 200)):
            self.keep({item.key: item for each in chunk for item in each.items}.values(), "new_items")
            rows = [(batch, *_as_row(each, began)) for each in chunk]
            self.db.executemany("INSERT INTO new_judgements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            count += len(chunk)
        return count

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


def _any_case(first: str, second: str) -> int:
    """SQLite's NOCASE knows ASCII alone."""
    return (first.lower() > second.lower()) - (first.lower() < second.lower())


def _as_row(judgement: Judgement[Any], time_now: str) -> tuple[str, ...]:
    """What it says, and its `COLUMNS`. The first has numbers as floats, and no time or scale, so that a copy
    in another format is known for the same judgement."""
    keys, value, origin = [item.key for item in judgement.items], json.dumps(judgement.value), judgement.origin
    verdict = {name: part for name, part in _with_floats(value).items() if name != "scale"}
    said = content_key([judgement.kind, keys, verdict, origin.labeller.lower()])
    terms = origin.labeller, origin.given_by, origin.time or time_now, origin.source, origin.licence
    return said, judgement.kind, _as_json(keys), value, *terms


def _item(content: dict[str, Any]) -> Item:
    if "reply" not in content:
        steps = (np.array(content[name], float) for name in ("observations", "actions"))
        return Clip(next(steps), next(steps), content["terminated"], content["episode"])
    prompt = content["prompt"]
    return Reply(prompt if isinstance(prompt, str) else tuple(Message(**turn) for turn in prompt), content["reply"])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
