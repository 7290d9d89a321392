"""An item as the routes send it, with a clip's observations as traces on axes that stay the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiller.feedback.messages import as_fields, plain, request_of
from tiller.feedback.questions import Film
from tiller.feedback.records import Clip, Item, Reply
from tiller.labelling.queue import QuestionQueue

MOST_TRACES = 400
QUESTIONS_SURVEYED = 200


def traces_of(clip: Clip) -> NDArray[Any]:
    """Return the first `MOST_TRACES` numbers of a clip's observations over time, as `[numbers, steps + 1]`."""
    return clip.as_vectors().observations.T[:MOST_TRACES]


class TraceScale:
    """The axes of the traces. They start from the clips that are waiting, and widen only for one that would not fit."""

    def __init__(self, queue: QuestionQueue) -> None:
        self._queue = queue
        self._ranges: dict[int, NDArray[np.float64]] = {}

    def ranges(self, shown: Sequence[Item]) -> list[list[float]]:
        """The lowest and the highest value of each trace's axis."""
        if not self._ranges:
            for question in map(self._queue.question, self._queue.numbers()[-QUESTIONS_SURVEYED:]):
                self._widen(question.items if question else ())
        ranges: list[list[float]] = self._widen(shown).tolist()
        return ranges

    def _widen(self, items: Sequence[Item]) -> NDArray[np.float64]:
        ranges = np.empty((0, 2))
        for traces in (traces_of(item).astype(float) for item in items if isinstance(item, Clip)):
            seen = np.hstack([traces, self._ranges.get(len(traces), traces)])
            ranges = self._ranges[len(traces)] = np.stack([seen.min(1), seen.max(1)], 1)
        return _rounded(ranges)


def _rounded(ranges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round ranges outwards, to numbers that read well on an axis."""
    low, high = ranges.T
    unit = 10 ** np.floor(np.log10(np.where(high > low, high - low, 1)))
    low, high = np.floor(low / unit) * unit, np.ceil(high / unit) * unit
    return np.stack([low - unit * (low == high), high + unit * (low == high)], 1)


def prompt_of(item: Item) -> dict[str, Any]:
    if not isinstance(item, Reply):
        return {"prompt": None}
    tools = request_of(item.prompt).get("tools")
    return {"prompt": plain(item.prompt), **({"tools": tools} if tools else {})}


def view_of(item: Item, film: Film | None) -> dict[str, Any]:
    if isinstance(item, Reply):
        return {
            "text": item.text,
            **as_fields(item.details),
            **({"earlier": plain(item.earlier)} if item.earlier else {}),
        }
    seen = {"film": film.layout} if film else {"traces": traces_of(item).tolist(), "size": item.observations[0].size}
    return {**seen, "steps": item.length, "ended": bool(item.terminated)}
