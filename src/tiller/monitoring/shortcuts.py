"""A shortcut is one phrase, or sheer length, that decides what the reward prefers, and that the policy takes up."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tiller.monitoring.alarms import WINDOW

ScoredReplies = Sequence[tuple[str, float]]
"""The replies to one prompt, with their rewards."""
LENGTH, MOST_WORDS = "", 3
DECISIVE_PHRASE, DECISIVE_LENGTH = 0.45, 0.25
"""Shares of the rewards' variance within groups. One of many good words, such as "fantastic", can reach a third."""
LEAST_RISE, STANDARD_ERRORS = 0.1, 3
"""The rise is in the share of replies with the phrase, or a share of the first length."""


class Shortcuts:
    """Watches a language policy for a shortcut, by comparing its last few batches with its first few."""

    def __init__(self) -> None:
        self._first: list[Sequence[ScoredReplies]] = []
        self._last: list[Sequence[ScoredReplies]] = []
        self._suspect, self._decided = LENGTH, 0.0
        """Once every reply has a phrase it decides nothing, so the most that it decided is remembered."""

    def watch(self, replies: Sequence[str], rewards: Sequence[float | None], group_size: int) -> float:
        """Take in a batch, and return how near the likeliest shortcut is to its limit, which is 1.

        The replies to each prompt come together, `group_size` at a time. A reward of None leaves its reply out.
        """
        size, scored = max(group_size, 2), list(zip(replies, rewards, strict=True))  # lone replies are paired up
        groups = [
            group
            for at in range(0, len(scored), size)
            if (group := [(text, reward) for text, reward in scored[at : at + size] if reward is not None])
        ]
        if len(self._first) < WINDOW:
            self._first.append(groups)
            return 0.0
        self._last = [*self._last[1 - WINDOW :], groups]
        if len(self._last) < WINDOW:
            return 0.0
        decided = variance_explained([group for batch in self._last for group in batch])
        suspects = [*decided.most_common(1), (LENGTH, decided[LENGTH]), (self._suspect, self._decided)]
        pressure, self._decided, self._suspect = max(
            (min(share / (DECISIVE_LENGTH if name == LENGTH else DECISIVE_PHRASE), self._rise(name)), share, name)
            for name, share in suspects
        )
        return max(pressure, 0.0)

    def describe(self) -> str:
        """Say in a sentence what the likeliest shortcut is, and what shows it."""
        first, last = (self._by_group(self._suspect, batches).mean() for batches in (self._first, self._last))
        pay = f"explained up to {self._decided:.0%} of the differences in their rewards"
        if self._suspect == LENGTH:
            return f"Replies went from {first:.1f} words to {last:.1f}, and length {pay}"
        return f"Replies that say “{self._suspect}” went from {first:.0%} to {last:.0%}, and saying it {pay}"

    def _rise(self, name: str) -> float:
        """Return how much a phrase or the length has risen, as a multiple of the least that counts.

        Replies to one prompt are alike, so the groups are the samples.
        """
        first, last = self._by_group(name, self._first), self._by_group(name, self._last)
        if min(len(first), len(last)) < 2:
            return 0.0
        error = math.sqrt(first.var(ddof=1) / len(first) + last.var(ddof=1) / len(last))
        return float(last.mean() - first.mean()) / max(LEAST_RISE * max(first.mean(), 1), STANDARD_ERRORS * error)

    @staticmethod
    def _by_group(name: str, batches: Sequence[Sequence[ScoredReplies]]) -> np.ndarray:
        groups = (group for batch in batches for group in batch)
        return np.array([np.mean([_amount(name, text) for text, _ in group]) for group in groups])

    def state_dict(self) -> dict[str, Any]:
        return {"first": self._first, "last": self._last, "suspect": [self._suspect, self._decided]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._first, self._last, (self._suspect, self._decided) = state["first"], state["last"], state["suspect"]


def variance_explained(groups: Sequence[ScoredReplies]) -> Counter[str]:
    """R² of the rewards within groups, on each phrase and on the length. It is 0 for what lowers the reward."""
    with_reward, with_itself, total = defaultdict[str, float](float), defaultdict[str, float](float), 0.0
    for group in groups:
        advantages = _centred([reward - group[0][1] for _, reward in group])  # equal rewards leave no rounding error
        lengths = _centred([_amount(LENGTH, text) for text, _ in group])
        total += advantages @ advantages
        with_reward[LENGTH] += lengths @ advantages
        with_itself[LENGTH] += lengths @ lengths
        counts = Counter[str]()
        for (text, _), advantage in zip(group, advantages.tolist(), strict=True):
            for phrase in _phrases(text):
                counts[phrase] += 1
                with_reward[phrase] += advantage
        for phrase, count in counts.items():
            with_itself[phrase] += count * (1 - count / len(group))
    paid = (name for name, product in with_reward.items() if product > 0 and with_itself[name] and total)
    return Counter({name: float(with_reward[name] ** 2 / (with_itself[name] * total)) for name in paid})


def _centred(values: Sequence[float]) -> np.ndarray:
    mean = fmean(values)
    return np.array([value - mean for value in values])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _phrases(text: str) -> dict[str, None]:
    """In a fixed order, the longest first, so that ties fall the same way in every process."""
    words, sizes = _words(text), range(MOST_WORDS, 0, -1)
    return dict.fromkeys(" ".join(words[at : at + size]) for size in sizes for at in range(len(words) - size + 1))


def _amount(name: str, text: str) -> float:
    words = _words(text)
    return len(words) if name == LENGTH else float(f" {name} " in f" {' '.join(words)} ")
