"""When the online loop asks, and for how many labels."""

import math
from typing import NamedTuple

ASKING_SHARE = 0.7
"""The last round of questions comes this far into training, so that the policy has time to learn from it."""


class Schedule(NamedTuple):
    """The rounds are spaced evenly. Once a loop is extended, they are spaced from where it then stood."""

    labels: int
    rounds: int
    rounds_before: int = 0
    labels_before: int = 0
    done_before: int = 0

    def labels_by(self, round_: int) -> int:
        """The very first round is twice the size of the others, because it has nothing to build on."""
        if round_ <= self.rounds_before:
            return self.labels_before
        extra = 0 if self.rounds_before else 1
        parts, whole = (each - self.rounds_before + extra for each in (round_, self.rounds))
        return self.labels_before + math.ceil((self.labels - self.labels_before) * parts / whole)

    def round_due(self, done: int, total: int) -> int:
        """`done` and `total` are of the policy's budget."""
        share, first = (done - self.done_before) / (total - self.done_before), self.rounds_before + 1
        return min(self.rounds, first + int(share / ASKING_SHARE * (self.rounds - first)))

    def extended(self, labels: int, finished_round: int, done: int) -> "Schedule":
        """The new rounds are about as large as the old."""
        asked = self.labels_by(min(finished_round, self.rounds))
        more = max(1, round((labels - asked) * self.rounds / self.labels))
        return Schedule(labels, finished_round + more, finished_round, asked, done)
