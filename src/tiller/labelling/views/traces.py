"""A clip's observations as traces, on axes that stay the same from one question to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiller.feedback.records import Clip, Item
from tiller.labelling.queue import QuestionQueue

MOST_TRACES = 400
QUESTIONS_SURVEYED = 200


def traces_of(clip: Clip) -> NDArray[Any]:
    """`[observations, steps + 1]`."""
    return clip.as_vectors().observations.T[:MOST_TRACES]


class TraceScale:
    """It starts from the clips that are waiting, and widens only for one that would not fit."""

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
    """Outwards, to numbers that read well on an axis."""
    low, high = ranges.T
    unit = 10 ** np.floor(np.log10(np.where(high > low, high - low, 1)))
    low, high = np.floor(low / unit) * unit, np.ceil(high / unit) * unit
    return np.stack([low - unit * (low == high), high + unit * (low == high)], 1)
