"""A judging model's answers, each on disk as it comes. A request is kept only as a digest."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tiller.errors import RewardError
from tiller.runs.files import cache_folder

FORMAT = 1
FILE = "judge-answers.sqlite"


class AnswerCache:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, key: str) -> str | None:
        return next((text for (text,) in self._db.execute("SELECT text FROM answers WHERE key = ?", [key])), None)

    def put(self, key: str, text: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", [key, text])


@contextmanager
def open_cache(path: Path | None) -> Iterator[AnswerCache]:
    """With no `path`, the one in the user's cache folder."""
    path = path or cache_folder() / FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=120, isolation_level=None)) as db:
            if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise RewardError(f"{path} was written by a later Tiller; upgrade Tiller")
            db.execute("PRAGMA synchronous = OFF")  # a killed process still loses nothing
            db.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, text TEXT NOT NULL)")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            yield AnswerCache(db)
    except sqlite3.Error as error:
        raise RewardError(f"cannot keep the judge's answers in {path}: {error}") from None
