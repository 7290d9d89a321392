"""What a store holds, in figures.

To be quick on a large store, this reads no text, and takes together the judgements that differ only in their items.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tiller.feedback.agreement import Votes, first_side_picks
from tiller.feedback.reading.selection import as_words, select
from tiller.feedback.records import UNSURE, Judgement, Origin, as_meant, labeller_key, verdict_of, winners_and_losers
from tiller.feedback.store.connection import Store
from tiller.maths.statistics import correlation, share_interval

MOST_LISTED, LONGEST_LISTED = 20, 80
AS_MEANT = f"""iif(given_by = 'model' AND kind = 'preference' AND json_extract(metadata, '$.{UNSURE}') IS 1,
    json_set(value, '$.first_wins', NULL), value)"""
"""See `as_meant`."""
QUERY = f"""SELECT id,
    json_array(kind, json({AS_MEANT}), json_array_length(items), labeller, given_by, source, licence),
    items, metadata FROM standing ORDER BY id"""


class Alike(NamedTuple):
    """Judgements that differ only in their items."""

    judgement: Judgement[Any]
    """Its items are their places: 0, 1 and so on."""
    keys: list[list[str]]
    """Those of the items, for each of the judgements."""


def overview(store: Store, where: Mapping[str, str] | None, rows: int) -> tuple[dict[str, Any], list[Judgement[Any]]]:
    """Summarise the judgements that match `where`, for `tiller show`.

    Returns:
        The figures, and the first `rows` judgements in full.
    """
    with store.snapshot():
        numbers, groups, metadata = _read(store, where)
        lengths = dict(store.db.execute("SELECT key, length FROM items"))
        sources = _count(groups, lambda each: each.origin.source) if where else store.sources()
        first = list(map(as_meant, store.judgements(numbers[:rows])))
    spellings = _count(groups, lambda each: each.origin.labeller)
    usual = {labeller_key(name): name or "unnamed" for name in reversed(spellings)}
    kinds, verdicts = _count(groups, lambda each: each.kind), _count(groups, verdict_of)
    verdicts.pop("", None)
    votes = _repeated(groups)
    figures = {
        "judgements": len(numbers),
        "kinds": kinds,
        "verdicts": verdicts,
        "labellers": _count(groups, lambda each: usual[labeller_key(each.origin.labeller)]),
        "given_by": _count(groups, lambda each: each.origin.given_by),
        "sources": sources,
        "fields": _fields(metadata),
        "ratings": _ratings(groups, lengths),
        "agreement": votes.agreement(),
        **votes.judge_agreement(),
        "ties": verdicts.get("tie", 0) / kinds["preference"] if "preference" in kinds else None,
    }
    compared = _comparisons(groups)
    picks = first_side_picks(chain.from_iterable([each] * len(keys) for each, keys in compared))
    figures |= _share("first_side_wins", list(chain.from_iterable(picks.values())))
    return figures | _share("longer_wins", _longer_wins(compared, lengths)), first


def _read(store: Store, where: Mapping[str, str] | None) -> tuple[list[int], list[Alike], list[dict[str, Any]]]:
    numbers, terms, *as_text = list(zip(*store.db.execute(QUERY), strict=True)) or [()] * 4
    keys, metadata = map(_parsed, as_text)
    groups = {}
    distinct = list(set(terms))
    for text, (kind, value, count, labeller, given_by, *more) in zip(distinct, _parsed(distinct), strict=True):
        places: Any = tuple(range(count))
        groups[text] = Alike(Judgement(kind, places, value, Origin(labeller, given_by, "", *more)), [])
    chosen: Sequence[int] = range(len(numbers))
    if where:
        times = [time for (time,) in store.db.execute("SELECT time FROM standing ORDER BY id")]
        every = (
            replace(each, origin=replace(each.origin, time=times[at]), where=str(at), metadata=metadata[at])
            for at, each in enumerate(groups[text].judgement for text in terms)
        )
        chosen = [int(each.where) for each in select(every, where)]
    for at in chosen:
        groups[terms[at]].keys.append(keys[at])
    return (
        [numbers[at] for at in chosen],
        [groups[text] for text in sorted(groups) if groups[text].keys],
        [metadata[at] for at in chosen],
    )


def _parsed(texts: Iterable[str]) -> Any:
    return json.loads(f"[{','.join(texts)}]")


def _count(groups: Sequence[Alike], name: Callable[[Judgement[Any]], str]) -> dict[str, int]:
    counts = Counter[str]()
    for each, keys in groups:
        counts[name(each)] += len(keys)
    return dict(counts.most_common())


def _fields(metadata: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    given: dict[str, list[Any]] = defaultdict(list)
    for name, value in chain.from_iterable(each.items() for each in metadata):
        given[name].append(value)
    figures = {}
    for name, values in given.items():
        counts = Counter(values if set(map(type, values)) in ({str}, {int}) else map(as_words, values))
        commonest = {_shortened(str(value)): count for value, count in counts.most_common(MOST_LISTED)}
        figures[name] = {"distinct": len(counts), "counts": commonest}
    return figures


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LISTED else f"{text[: LONGEST_LISTED - 1]}…"


def _ratings(groups: Sequence[Alike], lengths: Mapping[str, int]) -> dict[str, Any]:
    rated: dict[str, tuple[list[float], list[int]]] = defaultdict(lambda: ([], []))
    for each, keys in groups:
        for name, value in each.value["ratings"].items() if each.kind == "rating" else ():
            rated[name][0].extend([value] * len(keys))
            rated[name][1].extend([lengths[own[0]] for own in keys])
    figures = {}
    for name, columns in rated.items():
        values, sizes = np.array(columns, float)
        figures[name] = {
            "count": len(values),
            "mean": float(values.mean()),
            "lowest": float(values.min()),
            "highest": float(values.max()),
            "correlation_with_length": correlation(values, np.log1p(sizes)),
        }
    return figures


def _repeated(groups: Sequence[Alike]) -> Votes:
    judged = Counter(chain.from_iterable(own for _, keys in groups for own in keys))
    return Votes((each, own) for each, keys in groups for own in keys if judged[own[0]] > 1)


def _comparisons(groups: Sequence[Alike]) -> list[Alike]:
    """Those with a winner. Where people gave any, a model's are left out, since its biases are not theirs."""
    decided = [
        each
        for each in groups
        if each.judgement.value.get("first_wins") in (0, 1) or winners_and_losers(each.judgement)
    ]
    return [each for each in decided if each.judgement.origin.given_by != "model"] or decided


def _longer_wins(groups: Sequence[Alike], lengths: Mapping[str, int]) -> list[bool]:
    leads = [
        lengths[own[won]] - lengths[own[lost]]
        for each, keys in groups
        for won, lost in winners_and_losers(each)
        for own in keys
    ]
    return [lead > 0 for lead in leads if lead]


def _share(name: str, outcomes: Sequence[float]) -> dict[str, Any]:
    share = sum(outcomes) / len(outcomes) if outcomes else None
    return {name: share, f"{name}_interval": None if share is None else share_interval(share, len(outcomes))}
