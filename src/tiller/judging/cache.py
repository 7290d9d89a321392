"""A judging model's answers, each on disk as it comes. A request is kept only as a digest."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tiller.errors import RewardError
from tiller.judging.instructions import is_a_bare_choice
from tiller.runs.databases import connect, is_damage, why_not_writable, wipe_free_space
from tiller.runs.files import cache_folder

FORMAT = 1
FILE = "judge-answers.sqlite"


class AnswerCache:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, key: str) -> str | None:
        found = self._db.execute("SELECT text FROM answers WHERE key = ?", [key]).fetchall()
        return found[0][0] if found else None

    def put(self, key: str, text: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", [key, text])


def beside(store: Path) -> Path:
    """Return where the answers to a store's questions are saved."""
    return Path(f"{store.resolve()}.{FILE}")


@contextmanager
def open_cache(path: Path | None) -> Iterator[AnswerCache]:
    """Open the saved answers at `path`, or with none, those in the user's cache folder."""
    path = path or cache_folder() / FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    with _opened(path) as db:
        yield AnswerCache(db)


def forget_words(path: Path) -> None:
    """Delete every answer but the bare choices. Any other may quote what it is about, and nothing says what that is."""
    if path.is_file() and not why_not_writable(path):
        with _opened(path) as db:
            db.create_function("is_bare", 1, is_a_bare_choice)
            db.execute("DELETE FROM answers WHERE NOT is_bare(text)")
            wipe_free_space(db, path)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    if cause := why_not_writable(path):
        raise RewardError(f"cannot keep the judging model's answers in {path}: {cause}")
    try:
        with closing(connect(path)) as db:
            if (version := db.execute("PRAGMA user_version").fetchall()[0][0]) > FORMAT:
                raise RewardError(f"{path} was written by a later Tiller; upgrade Tiller")
            db.execute("PRAGMA synchronous = NORMAL")
            if not version:
                db.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, text TEXT NOT NULL)")
                db.execute(f"PRAGMA user_version = {FORMAT}")
            yield db
    except sqlite3.Error as error:
        advice = "; delete it, and its answers are asked for again" * is_damage(error)
        raise RewardError(f"cannot keep the judging model's answers in {path}: {error}{advice}") from None
