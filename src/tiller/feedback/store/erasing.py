"""Erasing a labeller from a store and its backups: their judgements, their words, and what Tiller made of those."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from tiller.errors import TillerError
from tiller.feedback.records import MODEL_LABELLING, labeller_key
from tiller.feedback.store.connection import Store, with_names
from tiller.feedback.store.migration import backups_of
from tiller.feedback.store.schema import drop_what_dangles
from tiller.runs.databases import connect, wipe_free_space

WRITTEN = "correction", "demonstration"
"""The first item of these is the labeller's own work."""
AMONG = "IN (SELECT value FROM json_each(?))"
JudgedByOthers = Literal["erase", "keep"] | None


class JudgementRow(NamedTuple):
    """A judgement, without its items' contents."""

    number: int
    kind: str
    keys: list[str]
    labeller: str
    given_by: str
    source: str
    is_an_answer: bool
    """To a question, whose items are therefore not the labeller's."""
    is_a_verdict: bool
    """It stands, and is no "can't tell"."""


@dataclass(frozen=True)
class Erased:
    """What erasing a labeller removes: how many of their `judgements`, and what goes with those."""

    judgements: int
    of_others: int
    """Judgements by others, which were about what is erased."""
    shared: int
    """Items that came with the labeller, and stay because others judged them too."""
    texts: set[str]
    """Each prompt, turn and reply that is gone."""
    was_known: bool


@contextmanager
def erasing(store: Store, labeller: str, judged_by_others: JudgedByOthers) -> Iterator[Erased]:
    """Erase a labeller from the very bytes of a store and its backups, when the `with` block ends.

    After an error or a kill, erasing again finishes the job.

    Args:
        judged_by_others: Whether to "erase" or "keep" a text of theirs that other people judged. With None, such a text
            is an error.

    Yields:
        What is about to go, so that other files can be cleaned of it first.
    """
    with ExitStack() as stack:
        files = {path: stack.enter_context(closing(with_names(connect(path)))) for path in backups_of(store.path)}
        files[store.path] = store.db
        with ExitStack() as transactions:
            found = []
            for db in files.values():
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE")
                found.append(_erase(transactions.enter_context(db), labeller, judged_by_others))
            texts = {text for each in found for text in each.texts}
            yield replace(found[-1], texts=texts, was_known=any(each.was_known for each in found))
        for path, db in files.items():
            wipe_free_space(db, path)


def mentions_of(store: Store, labeller: str) -> int:
    """Count the judgements and questions whose metadata still holds a labeller's name."""
    query = """SELECT count(DISTINCT holder.id) FROM {} AS holder, json_tree(holder.{})
        WHERE type = 'text' AND atom = ? COLLATE any_case"""
    places = ("judgements", "metadata"), ("questions", "context, '$.metadata'")
    return sum(store.one(query.format(*place), labeller) for place in places) if labeller.strip() else 0


def _erase(db: sqlite3.Connection, labeller: str, judged_by_others: JudgedByOthers) -> Erased:
    own: list[JudgementRow] = []
    others: list[JudgementRow] = []
    for each in _records(db):
        (own if labeller_key(each.labeller) == labeller_key(labeller) else others).append(each)
    written = _written_by(own)
    by_people = [each for each in others if each.given_by == "person" and each.is_a_verdict]
    in_the_way = [each for each in by_people if not written.isdisjoint(each.keys)]
    if in_the_way and judged_by_others is None:
        names = ", ".join(sorted({each.labeller or "an unnamed labeller" for each in in_the_way}))
        raise TillerError(
            f"Judgements by {names} ({len(in_the_way):,}) are about what {labeller} wrote, and need that text. "
            "Nothing is erased yet. Add --judged-by-others erase to remove them too, or keep to leave that text"
        )
    gone = written - _keys(in_the_way) if judged_by_others == "keep" else set(written)
    while derived := _written_by(each for each in others if not gone.isdisjoint(each.keys)) - gone:
        gone |= derived  # a correction of their text holds most of it

    # A judging model saw only what Tiller put before it, so its answers are no reason to keep a thing.
    imported = _keys(each for each in own if each.given_by == "person" and not each.is_an_answer)
    keeping = [each for each in others if each.source != MODEL_LABELLING and gone.isdisjoint(each.keys)]
    kept = _keys(each for each in keeping if each.is_a_verdict or not each.is_an_answer)
    gone |= (imported - kept) | _sharing_a_prompt(db, imported - kept, but_not_with=kept)
    dependent = [each.number for each in others if not gone.isdisjoint(each.keys)]

    changes = db.total_changes
    db.execute(f"DELETE FROM judgements WHERE id {AMONG}", [_listed([*(each.number for each in own), *dependent])])
    db.execute(
        f"DELETE FROM questions WHERE EXISTS (SELECT 1 FROM json_each(items) WHERE value {AMONG})", [_listed(gone)]
    )
    has_links = db.execute("PRAGMA user_version").fetchone()[0] > 2
    for table in ("answers", "holds", "links") if has_links else ("answers",):
        db.execute(f"DELETE FROM {table} WHERE labeller = ? COLLATE any_case", [labeller])
    was_known = db.total_changes > changes
    drop_what_dangles(db)
    unused = """FROM items WHERE key NOT IN (SELECT each.value FROM
        (SELECT items FROM judgements UNION ALL SELECT items FROM questions), json_each(items) AS each)"""
    texts = {text for (content,) in db.execute(f"SELECT content {unused}") for text in _texts(json.loads(content))}
    db.execute(f"DELETE {unused}")
    db.execute("DELETE FROM films WHERE item NOT IN (SELECT key FROM items)")
    for (content,) in db.execute("SELECT content FROM items") if texts else ():
        texts.difference_update(_texts(json.loads(content)))
    return Erased(len(own), len(dependent), len((imported | written) - gone), texts, was_known)


def _records(db: sqlite3.Connection) -> Iterator[JudgementRow]:
    query = """SELECT id, kind, items, labeller, given_by, source,
        id IN (SELECT judgement FROM answers WHERE judgement IS NOT NULL),
        id NOT IN (SELECT judgement FROM undos) AND json_type(value, '$.first_wins') IS NOT 'null' FROM judgements"""
    return (JudgementRow(number, kind, json.loads(keys), *rest) for number, kind, keys, *rest in db.execute(query))


def _written_by(records: Iterable[JudgementRow]) -> set[str]:
    return {each.keys[0] for each in records if each.kind in WRITTEN}


def _keys(records: Iterable[JudgementRow]) -> set[str]:
    return {key for each in records for key in each.keys}


def _sharing_a_prompt(db: sqlite3.Connection, keys: set[str], but_not_with: set[str]) -> set[str]:
    """A prompt from a user's log is that user's text, and a model may have been asked for more replies to it."""
    prompts = f"SELECT json_extract(content, '$.prompt') FROM items WHERE key {AMONG}"
    query = f"""SELECT key FROM items WHERE json_extract(content, '$.prompt') IN
        ({prompts} EXCEPT {prompts} EXCEPT SELECT '')"""
    return {key for (key,) in db.execute(query, [_listed(keys), _listed(but_not_with)])}


def _texts(content: Any) -> Iterator[str]:
    """Yield the texts of an item as the store holds it. A clip has none."""
    if isinstance(content, str) and content.strip():
        yield content
    elif isinstance(content, list):
        yield from (text for part in content for text in _texts(part))
    elif isinstance(content, dict):
        yield from _texts([content.get(name) for name in ("prompt", "reply", "content", "text")])


def _listed(values: Iterable[object]) -> str:
    return json.dumps(list(values))
