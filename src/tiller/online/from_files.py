"""Questions about the replies or clips in files. Any answers that the files hold are not shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.sources import source_name
from tiller.feedback.questions import ITEMS_SHOWN, Behaviour, Question
from tiller.feedback.reading.inputs import Demonstrate, stream
from tiller.feedback.reading.selection import select
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import Item, Reply, from_where_they_part
from tiller.online.questions import as_question, kinds_of
from tiller.settings.people import Label


def questions_in(
    given: Sequence[Any], settings: Label, demonstrate: Demonstrate, keeps_columns: bool = True
) -> list[Question]:
    """Make questions of the kinds that the settings ask for, from the items in some sources.

    The items of a row that has several are compared with each other. Rows with one are grouped by their prompt.

    Args:
        given: The files, stores or rows.
        settings: The options of `tiller label`.
        demonstrate: Plays episodes, for a source that is a trained agent's run.
        keeps_columns: Whether the rows' other columns pass to the answers as metadata.
    """
    groups: dict[Any, dict[str, Item]] = {}
    rows: dict[tuple[str, ...], str] = {}
    columns: dict[str, Mapping[str, Any]] = {}
    twins = copies = 0
    for source in given:
        summary = ReadSummary(source_name(source))
        for each in select(stream(source, settings, summary, demonstrate, purpose="items"), settings.where):
            first, keys = each.items[0], sorted(item.key for item in each.items)
            twins += len(keys) - len(set(keys))
            copies += rows.setdefault(tuple(keys), each.where) != each.where
            prompts = [item.prompt if isinstance(item, Reply) else None for item in from_where_they_part(each).items]
            # The page shows one prompt, so replies to others cannot share a question.
            for item, prompt in zip(each.items, prompts, strict=True):
                name = (prompt, *keys) if len(prompts) > 1 and len(set(prompts)) == 1 else (prompt, type(first))
                groups.setdefault(name, {})[item.key] = item
                if keeps_columns:
                    columns[item.key] = _in_common([columns.get(item.key, each.metadata), each.metadata])
        summary.require_no_faults()
    questions, alone = {}, 0
    for group in groups.values():
        for kind in kinds_of(settings):
            sets = list(_sets([group[key] for key in sorted(group)], ITEMS_SHOWN.get(kind, 1)))
            alone += not sets
            for shown in sets:
                question = as_question(kind, list(map(Behaviour, shown)), settings, {})
                if metadata := _in_common([columns.get(item.key, {}) for item in shown]):
                    question = replace(question, context={**question.context, "metadata": metadata})
                questions[kind, *(item.key for item in shown)] = question
    if not questions:
        raise TillerError("no prompt has two different replies to compare; try --kind label, rating or critique")
    for count, what in (
        (twins, "Replies that equal another in their row, and are shown once"),
        (copies, "Rows that repeat an earlier one, and are asked about once"),
        (alone, "Comparisons left out, because their prompt has only one distinct reply"),
    ):
        if count:
            notice(f"{what}: {count:,}.")
    return list(questions.values())


def _in_common(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in rows[0].items() if all(row.get(name) == value for row in rows)}


def _sets(items: list[Item], size: int) -> Iterator[list[Item]]:
    """Split items into sets of `size` that cover them all. The last set may borrow from the one before."""
    if len(items) >= min(size, 2):
        yield from (items[max(0, min(start, len(items) - size)) :][:size] for start in range(0, len(items), size))
