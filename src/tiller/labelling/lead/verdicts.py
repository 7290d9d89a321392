"""What an answer said, whatever the order in which its sides were shown."""

from collections.abc import Mapping, Sequence
from typing import Any

TIE = "tie"


def verdict_of(kind: str, keys: Sequence[str], value: Mapping[str, Any]) -> Any:
    """The key of the best item, a tie, a label or ratings. None for what cannot be set beside another's answer."""
    match kind:
        case "preference":
            return {1: keys[0], 0: keys[1], 0.5: TIE}.get(value["first_wins"])
        case "ranking":
            return keys[0]
    return value.get("label") or value.get("ratings")


def agree(first: Any, second: Any) -> bool:
    """Ratings agree if they are within a point of each other."""
    if isinstance(first, Mapping):
        return all(abs(first[name] - second[name]) <= 1 for name in first.keys() & second.keys())
    return bool(first == second)
