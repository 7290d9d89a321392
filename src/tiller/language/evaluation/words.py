"""The words that a policy took up in training. Replies may all differ, and yet all be about one thing."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tiller.feedback.records import Reply

WORD = re.compile(r"\w+(?:['’]\w+)*")
LEAST_RISE, MOST_SHOWN = 0.25, 3
RARE, NEARLY_ALWAYS = 0.1, 0.7


class WordShare(NamedTuple):
    """The share of replies that have a word, from each of two models."""

    word: str
    before: float
    after: float

    @property
    def has_taken_over(self) -> bool:
        return self.before <= RARE and self.after >= NEARLY_ALWAYS


def words_that_grew(before: Sequence[Reply], after: Sequence[Reply]) -> list[WordShare]:
    """Return each word whose share of the replies rose by a quarter or more, with the largest rise first."""
    old, new = (
        Counter(word for reply in replies for word in set(WORD.findall(reply.in_words.lower())))
        for replies in (before, after)
    )
    shares = (WordShare(word, old[word] / len(before), count / len(after)) for word, count in new.items())
    grown = (each for each in shares if each.after - each.before >= LEAST_RISE)
    return sorted(grown, key=lambda each: (each.before - each.after, each.word))


def word_figures(before: Sequence[Reply], after: Sequence[Reply]) -> dict[str, str]:
    """Return the result's "words_that_grew", if any did."""
    shown = [f"{word} {old:.0%} → {new:.0%}" for word, old, new in words_that_grew(before, after)[:MOST_SHOWN]]
    return {"words_that_grew": ", ".join(shown)} if shown else {}
