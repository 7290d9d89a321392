"""A result as figures that a student can read, each named and explained by `glossary.toml`."""

import tomllib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from tiller.monitoring.summary import show

SHOWN_ELSEWHERE = {"run", "report", "findings", "examples", "conditions", "disputed", "gif", "after"}
SHOWN_ELSEWHERE |= {"by_kind", "by_tool", "faults"}
DRAWN = {"judgements", "accuracy", "spearman", "length_baseline", "of"}
"""Of a learning curve."""
HEADINGS = {
    "before": "Before → after",
    "tricks": "A good reply, changed by",
    "claims": "A claim of success",
    "best": "The best model",
    "best_of_n": "The best of n replies",
    "with_length": "With length put back",
    "loop": "A cycle that earns reward for ever",
    "judge_agreement": "The judging model beside people",
    "usage": "Use of a judging model",
    "kinds": "",
}


class Figure(NamedTuple):
    name: str
    value: str
    unit: str
    rests_on: str
    meaning: str


Groups = dict[str, list[Figure]]
"""By heading. The first has none."""


def figures_of(result: Mapping[str, Any], about: Sequence[str], **counts: int) -> Groups:
    """`about` says what the result is of, such as "eval" and "agents". `counts` are those that it does not hold."""
    groups: Groups = {"": []}
    tested = [each["held_out"] for each in result.get("kinds", {}).values() if "accuracy" in each]
    known = ChainMap[str, Any](dict(result), counts, {"held_out": tested[0]} if tested else {})
    for path, figure in _walk(result, (), about, known):
        words = (HEADINGS.get(key, key.replace("_", " ")) for key in path)
        heading = ": ".join(filter(None, words))
        groups.setdefault(heading[:1].upper() + heading[1:], []).append(figure)
    return {heading: own for heading, own in groups.items() if own}


def _walk(
    figures: Mapping[str, Any], path: tuple[str, ...], about: Sequence[str], known: ChainMap[str, Any]
) -> Iterator[tuple[tuple[str, ...], Figure]]:
    for key, value in figures.items():
        is_drawn = path[-1:] == ("learning_curve",) and key in DRAWN
        repeats_the_top = key == "kinds" and len(value) == 1 and "accuracy" in figures
        if (
            key in SHOWN_ELSEWHERE
            or key.endswith("_interval")
            or value in (None, [], {})
            or is_drawn
            or repeats_the_top
        ):
            continue
        entry = _entry(key, [*reversed(path), *about])
        if isinstance(value, Mapping) and (entry is None or any(isinstance(each, Mapping) for each in value.values())):
            yield from _walk(value, (*path, key), about, known.new_child(dict(value)))
            continue
        name, unit, rests_on, meaning = entry or (key.replace("_", " "), "", "", "")
        text = in_words(value, unit, figures.get(f"{key}_interval"))
        if path == ("before",):
            text += f" → {in_words(known['after'].get(key), unit)}"
        try:
            rests_on = rests_on.format_map({name: show(count) for name, count in known.items()})
        except KeyError:
            rests_on = ""
        yield path, Figure(name, text, unit.strip("%"), rests_on, meaning)


def in_words(value: Any, unit: str = "", interval: Sequence[float] | None = None) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {in_words(each, unit)}" for name, each in value.items())
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if interval and interval[0] != interval[1]:
        return f"{in_words(value, unit)} ({' to '.join(in_words(end, unit) for end in interval)})"
    if unit == "%" and isinstance(value, int | float):
        return f"{value:.0%}" if value in (0, 1) else f"{value:.1%}"
    return f"{value:,}" if isinstance(value, int) else show(value)


def _entry(key: str, within: Sequence[str]) -> Sequence[str] | None:
    if key.startswith("pass@"):
        return key, "%", "{replies} replies", f"The chance that at least one of {key[5:]} replies is right."
    return next(filter(None, map(_glossary().get, [*(f"{outer}.{key}" for outer in within), key])), None)


@cache
def _glossary() -> dict[str, list[str]]:
    return tomllib.loads((files(__package__) / "glossary.toml").read_text(encoding="utf-8"))
