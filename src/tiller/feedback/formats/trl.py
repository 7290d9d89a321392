"""Judgements as rows in TRL's schemas."""

from collections.abc import Iterator
from typing import Any

from tiller.feedback.mapping.metadata import as_other_columns
from tiller.feedback.messages import as_columns, plain
from tiller.feedback.records import Judgement, Reply, from_where_they_part, preference, winners_and_losers


def as_trl(judgement: Judgement[Any], schema: str) -> Iterator[dict[str, Any]]:
    """The rows that a judgement gives in one of TRL's three schemas: "pairs", "labels" or "examples".

    For the last, it must be one that is `worth_imitating`.
    """
    item, label = judgement.items[0], judgement.value.get("label")
    if not isinstance(item, Reply):
        return
    others = _terms(judgement) | as_other_columns(judgement.metadata)
    if schema == "pairs":
        for pair in winners_and_losers(judgement):
            winner, loser = from_where_they_part(preference(*pair)).items
            if winner.prompt == loser.prompt:
                yield {
                    **as_columns(winner.prompt),
                    "chosen": completion(winner),
                    "rejected": completion(loser),
                    **others,
                }
    elif schema == "labels" and label in ("good", "bad"):
        yield {**as_columns(item.prompt), "completion": completion(item), "label": label == "good", **others}
    elif schema == "examples":
        yield {**as_columns(item.prompt), "completion": completion(item), **others}


def completion(reply: Reply) -> Any:
    """Return a reply as TRL's "completion" column holds it: a text after a plain prompt, or else a list of messages."""
    return reply.text if reply.is_plain else plain(reply.turns)


def _terms(judgement: Judgement[Any]) -> dict[str, Any]:
    """With these, a vote that is imported again is known for the same one."""
    origin = judgement.origin
    given_by = "" if origin.given_by == "person" else origin.given_by
    terms = {"labeller": origin.labeller, "given_by": given_by, "strength": judgement.value.get("strength")}
    return {name: value for name, value in terms.items() if value}
