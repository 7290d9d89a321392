"""What an answer said, whatever the order in which its sides were shown."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any

TIE = "tie"


def verdict_of(kind: str, keys: Sequence[str], value: Mapping[str, Any]) -> Any:
    """The key of the better item, a tie, all the keys in order, a label or ratings.

    None for what cannot be set beside another's answer.
    """
    match kind:
        case "preference":
            return {1: keys[0], 0: keys[1], 0.5: TIE}.get(value["first_wins"])
        case "ranking":
            return list(keys)
    return value.get("label") or value.get("ratings")


def agreement_of(first: Any, second: Any) -> float:
    """From 0 to 1. Ratings agree if they are within a point, and rankings by the share of pairs ordered alike."""
    if isinstance(first, Mapping):
        return all(abs(first[name] - second[name]) <= 1 for name in first.keys() & second.keys())
    if isinstance(first, list):
        return fmean(second.index(better) < second.index(worse) for better, worse in combinations(first, 2))
    return float(first == second)


def in_words(verdict: Any, letters: Mapping[str, str]) -> str:
    """`letters` name the items by their keys."""
    if isinstance(verdict, Mapping):
        return ", ".join(f"{name} {value}" for name, value in verdict.items())
    if isinstance(verdict, list):
        return " > ".join(map(letters.__getitem__, verdict))
    return f"{letters[verdict]} is best" if verdict in letters else "a tie" if verdict == TIE else str(verdict)
