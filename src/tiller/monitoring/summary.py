"""A result as rows of words, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

EXAMPLES_PRINTED = 3
SHOWN_ELSEWHERE = "after", "conditions", "verdict", "next_step"
NO_EVIDENCE = "Nothing has yet measured whether it does what you want."
MARKS = {"good": "+", "bad": "-", "undecided": "?"}


def show(value: Any) -> str:
    """Return any figure as short text: a float to four digits, a list or a mapping with commas, and None as a dash."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(show, value))
    if isinstance(value, Mapping):
        shown = _with_intervals(value).items()
        return ", ".join(f"{name.replace('_', ' ')} {show(inner)}" for name, inner in shown if inner is not None)
    return "–" if value is None else str(value)


def _with_intervals(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Each figure and its interval as one text."""
    joined = dict(figures)
    for name, value in figures.items():
        interval = "interval" if name == "mean" and "interval" in figures else f"{name}_interval"
        if isinstance(value, float) and figures.get(interval):
            low, high = joined.pop(interval)
            joined[name] = f"{show(value)} ({show(low)} to {show(high)})"
    return joined


def as_rows(result: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Return a result as (name, value) rows, with `before` and `after` side by side.

    Lists of records, such as samples, are left out. `prefix` goes before each name of a nested result.
    """
    rows: list[tuple[str, str]] = []
    for key, value in _with_intervals(result).items():
        name = prefix + key.replace("_", " ")
        if key == "before" and "after" in result and not prefix:
            rows.append(("held out" if "held_out_prompts" in result else "", "before → after"))
            rows += [(part.replace("_", " "), f"{show(value[part])} → {show(result['after'][part])}") for part in value]
        elif (
            (key in SHOWN_ELSEWHERE and not prefix)
            or value in (None, [], {})
            or (not prefix and (key, value) in result.get("after", {}).items())
            or (isinstance(value, list) and isinstance(value[0], Mapping))
        ):
            continue
        elif key == "best_of_n" and not prefix:
            rows += _best_of_n(value)
        elif key == "kinds" and not prefix:
            if len(value) > 1 or "accuracy" not in result:  # or else the figures at the top are this kind's
                rows += as_rows(value, prefix)
        elif isinstance(value, Mapping) and (key == "learning_curve" or _needs_rows(value)):
            rows += as_rows(value, f"{name}: ")
        else:
            rows.append((name, show(value)))
    return rows


def _best_of_n(curves: Mapping[str, Sequence[float]]) -> list[tuple[str, str]]:
    """A row for each n but the first, against which the gains are measured."""
    gains = {name.removesuffix("_gain"): curve for name, curve in curves.items() if name != "n"}
    return [
        (f"best of {n}", ", ".join(f"{name} {own[at]:+z.2f}" for name, own in gains.items()) + " (standard deviations)")
        for at, n in enumerate(curves["n"])
        if at
    ]


def _needs_rows(figures: Mapping[str, Any]) -> bool:
    """Whether they are too many for one line."""
    return not {"spearman", "limit"}.isdisjoint(figures) or any(isinstance(each, Mapping) for each in figures.values())


def as_text(result: Mapping[str, Any]) -> str:
    """Return a result as a command prints it: examples, figures, the verdict, findings and the next step."""
    examples = [
        f"prompt  {(each['prompt'] if isinstance(each['prompt'], str) else each['prompt'][-1]['content'])!r}\n"
        f"before  {each['before']!r}\nafter   {each['after']!r}"
        for each in result.get("examples", [])[:EXAMPLES_PRINTED]
    ]
    findings = [_item("!", f"{each['code']}: {each['message']}") for each in result.get("findings", [])]
    verdict = [f"Verdict: {result['verdict']}"] if "verdict" in result else []
    verdict += _evidence_lines(result.get("evidence", []))
    verdict += [NO_EVIDENCE] * (result.get("evidence") == [] and result["verdict"] == "unproven")
    ending = [f"Next: {result['next_step']}"] if result.get("next_step") else []
    return "\n\n".join(filter(None, [*examples, aligned(as_rows(result)), "\n".join(verdict), *findings, *ending]))


def _evidence_lines(evidence: Sequence[Mapping[str, Any]]) -> list[str]:
    """What decided comes first. Of repeated tests that decided nothing, the latest is enough: the report has all."""
    deciding, undecided = [], {}
    for each in evidence:
        seed = each["source"].rpartition(", ")[0]
        line = _item(MARKS[each["says"]], f"{seed}: " * bool(seed) + each["message"])
        if each["says"] == "undecided":
            undecided[seed, each["measure"], each["by"]] = line
        else:
            deciding.append(line)
    return [*deciding, *undecided.values()]


def _item(mark: str, words: str) -> str:
    return fill(f"{mark} {words}", 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Join rows into lines, with each column padded to its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
