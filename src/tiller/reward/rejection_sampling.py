"""The replies that a reward likes, as rows for `sft`."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import spelling
from tiller.feedback.formats.trl import completion
from tiller.feedback.mapping.names import KNOWN, METADATA_PREFIX
from tiller.feedback.messages import as_columns
from tiller.feedback.records import Judgement, Reply

REFERENCES = "answer", "solution"
"""Beside a completion, these are not taken for the reply."""


def kept_rows(
    judgements: Sequence[Judgement[Reply]],
    scores: Mapping[str, float],
    best_only: bool,
    least: float | None,
    applies_to_all: bool,
) -> list[dict[str, Any]]:
    """Choose replies by their scores, and return each once as a row with its other columns.

    Args:
        judgements: The rows that were scored.
        scores: The score of each reply, by its key.
        best_only: Whether to keep only the best reply to each prompt.
        least: The lowest score to keep, if any.
        applies_to_all: Whether a reply with no score is one that a judging model failed on. It may have been the best,
            so with `best_only` its prompt is left out.
    """
    rows: dict[str, dict[str, Any]] = {}
    groups: dict[Hashable, dict[str, None]] = defaultdict(dict)
    undecided: set[Hashable] = set()
    for each in judgements:
        for item in each.items:
            if item.key in scores:
                own = {**as_columns(item.prompt), "completion": completion(item), "score": scores[item.key]}
                rows[item.key] = own | _other_columns(each) | rows.get(item.key, {})
                groups[item.prompt or each.where][item.key] = None
            elif applies_to_all:
                undecided.add(item.prompt or each.where)
    keys = list(rows)
    if best_only:
        if not (groups := {name: group for name, group in groups.items() if name not in undecided}):
            raise TillerError(
                "every prompt has a reply that the judging model could not score, so none has a known best"
            )
        if undecided:
            notice(f"Left out {len(undecided):,} prompts, each with a reply that the judging model could not score.")
        if all(len(group) == 1 for group in groups.values()):
            notice("No prompt has several replies with a score, so --keep best keeps each one that has.")
        keys = [max(group, key=scores.__getitem__) for group in groups.values()]
    if not (kept := [rows[key] for key in keys if least is None or scores[key] >= least]):
        raise TillerError(f"no reply scores {least} or more; the highest score is {max(scores.values()):.4g}")
    return kept


def _other_columns(judgement: Judgement[Reply]) -> dict[str, Any]:
    """A label stays, so that `sft` still leaves out what a person called bad."""
    feedback = {name: judgement.value[name] for name in ("label", "ratings") if name in judgement.value}
    labeller = {"labeller": judgement.origin.labeller} if judgement.origin.labeller else {}
    others = {
        METADATA_PREFIX + name if spelling(name) in KNOWN and spelling(name) not in REFERENCES else name: value
        for name, value in judgement.metadata.items()
    }
    return feedback | labeller | others
