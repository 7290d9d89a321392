"""The tables of a store. `migration.py` brings older ones up to date."""

import sqlite3

FORMAT = 3
APPLICATION_ID = 0x54494C52  # "TILR"
ITEMS = """CREATE TABLE items (
    key TEXT NOT NULL UNIQUE, length INTEGER NOT NULL, content TEXT NOT NULL, observations BLOB, actions BLOB
)"""
OTHER_SOURCES = """CREATE TABLE other_sources (
    judgement INTEGER NOT NULL, source TEXT NOT NULL, imported_from TEXT NOT NULL,
    UNIQUE (judgement, source, imported_from)
)"""
"""The files that held a judgement which was already there."""
VERDICTS_NEVER_CHANGE = """CREATE TRIGGER judgements_never_change BEFORE UPDATE ON judgements
    WHEN (new.id, new.identity, new.kind, new.items, json_remove(new.value, '$.scale'), new.labeller, new.time)
    IS NOT (old.id, old.identity, old.kind, old.items, json_remove(old.value, '$.scale'), old.labeller, old.time)
    BEGIN SELECT raise(ABORT, 'append-only'); END"""
"""Only the terms of a judgement can be corrected: its scale, licence, giver, source and metadata."""


def never_changes(table: str) -> str:
    return f"CREATE TRIGGER {table}_never_change BEFORE UPDATE ON {table} BEGIN SELECT raise(ABORT, 'append-only'); END"


def _logs_a_change(event: str, table: str, questions: str) -> str:
    return f"""CREATE TRIGGER {table}_log_{event.lower()} AFTER {event} ON {table}
        BEGIN INSERT INTO changes (question) SELECT {questions}; END"""


LABELLING = (
    "ALTER TABLE answers ADD COLUMN skipped INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE answers ADD COLUMN time REAL",
    "ALTER TABLE answers ADD COLUMN correct INTEGER",  # for a question whose answer is known
    "CREATE INDEX by_judgement ON answers (judgement)",
    "CREATE TABLE task_questions (task TEXT NOT NULL, question INTEGER NOT NULL, UNIQUE (task, question))",
    "CREATE TABLE goals (topic TEXT NOT NULL, task TEXT NOT NULL, start INTEGER NOT NULL)",  # until they are reached
    "CREATE TABLE environment (name TEXT NOT NULL)",
    """CREATE TABLE holds (
        ticket TEXT PRIMARY KEY, question INTEGER NOT NULL, labeller TEXT NOT NULL, tab TEXT NOT NULL,
        until REAL NOT NULL, is_extra INTEGER NOT NULL
    )""",
    "CREATE TABLE links (key TEXT PRIMARY KEY, labeller TEXT NOT NULL, digest TEXT UNIQUE, revoked INTEGER NOT NULL)",
    "CREATE TABLE changes (id INTEGER PRIMARY KEY, question INTEGER NOT NULL)",
    _logs_a_change("INSERT", "questions", "new.id"),
    _logs_a_change("DELETE", "questions", "old.id"),
    *(_logs_a_change("INSERT", table, "new.question") for table in ("answers", "task_questions")),
    *(_logs_a_change("DELETE", table, "old.question") for table in ("answers", "task_questions")),
    _logs_a_change("INSERT", "undos", "question FROM answers WHERE judgement = new.judgement"),
    _logs_a_change("INSERT", "retractions", "question FROM answers WHERE receipt = new.receipt"),
)
"""Who holds and has answered what."""
QUESTIONS_NEVER_CHANGE = """CREATE TRIGGER questions_never_change BEFORE UPDATE OF id, key, topic, kind, items, secret
    ON questions BEGIN SELECT raise(ABORT, 'append-only'); END"""
"""But for their context, which holds the wording of the objectives."""

SCHEMA = (
    ITEMS,
    """CREATE TABLE judgements (
        id INTEGER PRIMARY KEY AUTOINCREMENT, identity TEXT NOT NULL,
        kind TEXT NOT NULL, items TEXT NOT NULL, value TEXT NOT NULL,
        labeller TEXT NOT NULL COLLATE NOCASE, given_by TEXT NOT NULL,
        time TEXT NOT NULL, source TEXT NOT NULL, licence TEXT NOT NULL,
        metadata TEXT NOT NULL DEFAULT '{}', imported_from TEXT NOT NULL DEFAULT ''
    )""",
    OTHER_SOURCES,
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
    *LABELLING,
    *map(never_changes, ("items", "undos", "answers", "retractions")),
    QUESTIONS_NEVER_CHANGE,
    VERDICTS_NEVER_CHANGE,
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


def drop_what_dangles(db: sqlite3.Connection) -> None:
    """Delete the rows about a judgement, question or answer that is gone, in a store of any format."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    for table, column, existing in (
        *((table, "judgement", "id FROM judgements") for table in ("undos", "other_sources", "answers")),
        *((table, "question", "id FROM questions") for table in ("answers", "holds", "task_questions")),
        ("retractions", "receipt", "receipt FROM answers"),
    ):
        if table in tables:
            db.execute(f"DELETE FROM {table} WHERE {column} IS NOT NULL AND {column} NOT IN (SELECT {existing})")
