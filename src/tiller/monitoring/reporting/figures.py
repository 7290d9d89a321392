"""A result as figures that a student can read, each named and explained by `glossary.toml`."""

import tomllib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from tiller.monitoring.summary import show


class Figure(NamedTuple):
    name: str
    value: str
    unit: str
    rests_on: str
    meaning: str


Groups = dict[str, list[Figure]]
"""By heading. The first has none."""


def figures_of(result: Mapping[str, Any], types: Sequence[str], **counts: int) -> Groups:
    """Name and explain each figure of a result, and group them by heading.

    Args:
        result: A command's result.
        types: Tables of `glossary.toml`. The first that has a key explains it.
        counts: Any counts that the glossary mentions and the result lacks, such as `seeds`.
    """
    groups: Groups = {"": []}
    kinds = result.get("kinds", {})
    compared = next(
        (
            {"compared": kinds[kind]["held_out"]}
            for kind in kinds
            if kinds[kind].get("accuracy") == result.get("accuracy", -1)
        ),
        {},
    )
    if len(kinds) == 1 and compared:  # the figures at the top are this kind's
        result = {key: value for key, value in result.items() if key != "kinds"}
    for heading, figure in _walk(result, _entries(*types), "", ChainMap(dict(result), counts, compared)):
        groups.setdefault(heading[:1].upper() + heading[1:], []).append(figure)
    return {heading: own for heading, own in groups.items() if own}


def _walk(
    figures: Mapping[str, Any],
    entries: Mapping[str, Any],
    heading: str,
    known: ChainMap[str, Any],
    after: Mapping[str, Any] | None = None,
) -> Iterator[tuple[str, Figure]]:
    """Yield each figure under its heading. With `after`, each is shown beside what it became."""
    for key, value in figures.items():
        is_named_by_the_user = "*" in entries and isinstance(value, Mapping)
        entry, rest = (entries["*"], key) if is_named_by_the_user else _entry(key, entries)
        if value in (None, [], {}) or (key.endswith("_interval") and not is_named_by_the_user) or "elsewhere" in entry:
            continue
        if isinstance(entry, Mapping):
            own, later = f"{heading} {entry['heading'].replace('{}', rest)}".strip(), figures.get("after")
            yield from _walk(
                value,
                _entries(entry["is"]),
                own,
                known.new_child(dict(value)),
                later if key == "before" and not is_named_by_the_user else None,
            )
            continue
        name, unit, rests_on, meaning = (each.replace("{}", rest) for each in entry)
        text = in_words(value, unit, figures.get(f"{key}_interval"))
        text += f" → {in_words(after.get(key), unit)}" if after else ""
        try:
            rests_on = rests_on.format_map(
                {name: in_words(count) for name, count in known.items() if isinstance(count, int)}
            )
        except KeyError:
            rests_on = ""
        yield heading, Figure(name, text, unit.strip("%"), rests_on, meaning)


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


def _entry(key: str, entries: Mapping[str, Any]) -> tuple[Any, str]:
    """Find a key's entry, and return it with the rest of the key if the entry is for its beginning."""
    start = key if key in entries else next((own for own in entries if own[-1] in "@_" and key.startswith(own)), None)
    return (entries[start], key.removeprefix(start)) if start else ([key.replace("_", " "), "", "", ""], "")


def _entries(*types: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for own in (_glossary()[name] for name in reversed(types)):
        found |= _entries(*own.get("like", ())) | {key: entry for key, entry in own.items() if key != "like"}
    return found


@cache
def _glossary() -> dict[str, dict[str, Any]]:
    return tomllib.loads((files(__package__) / "glossary.toml").read_text(encoding="utf-8"))
