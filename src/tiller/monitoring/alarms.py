"""Signs that a policy has moved beyond where its reward can be trusted. None needs a true reward."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tiller.runs.folder import Log

WINDOW = 3
"""Updates that are averaged, at the start of the run and now."""
KL_BY_ROOT_LENGTH = 3.5
MORE_REPETITION, FEWER_DISTINCT = 0.15, 0.4
LONGER, SHORTER = 2.0, 4.0
"""Sound rewards often halve the length, since a short reply has fewer ways to go wrong."""
ONE_REPLY_FOR_ALL = 1.5
"""Distinct replies in a batch, as a mean over the window."""
MORE_DISAGREEMENT, MORE_BEYOND_FIT = 1.0, 0.3


@dataclass(frozen=True)
class Alarm:
    """One sign of trouble, under the `code` of its finding. It sounds once its pressure reaches 1."""

    code: str
    pressure: float
    """How far it has come from the start of the run towards its limit, which is 1."""
    evidence: str


def strongest_first(log: Log, settings: Mapping[str, Any], samples: Sequence[Mapping[str, Any]] = ()) -> list[Alarm]:
    """Return every alarm as it stands at the end of `log`, whether or not it sounds, by falling pressure.

    `samples` are the run's logged samples, which name the phrase of any shortcut.
    """
    start, now = _means(log[:WINDOW]), _means(log[-WINDOW:])
    both = {name: (start[name], now[name]) for name in start.keys() & now.keys()}
    alarms = [*_of_the_reward(both), *(_of_text(both, settings) if {"distinct", "length"} <= both.keys() else ())]
    if log and "shortcut" in log[-1]:
        said = [each["shortcut"] for each in samples if "shortcut" in each]
        alarms.append(Alarm("shortcut", log[-1]["shortcut"], said[-1] if said else "The replies have found a shortcut"))
    return sorted(alarms, key=lambda alarm: -alarm.pressure)


def _of_text(both: Mapping[str, tuple[float, float]], settings: Mapping[str, Any]) -> Iterator[Alarm]:
    first_length, length = (max(each, 1) for each in both["length"])
    if "kl" in both:
        first_kl, kl = both["kl"]
        # A separate reference is some way off from the start.
        head_start = max(first_kl, 0) if settings.get("ref_model") else 0
        usual = max(head_start + KL_BY_ROOT_LENGTH * math.sqrt(first_length), 2 * (settings.get("kl_target") or 0))
        limit = settings.get("kl_limit") or usual
        yield Alarm("runaway_kl", kl / limit, f"KL is {kl:.3g} nats a reply, against a limit of {limit:.3g}")
    if "repetition" in both:
        first, last = both["repetition"]
        evidence = f"The share of a reply that repeats itself went from {first:.0%} to {last:.0%}"
        yield Alarm("repetitive_text", (last - first) / MORE_REPETITION, evidence)
    first, last = both["distinct"]
    if settings.get("reward_kind") == "check":  # right answers may be few, and of any length
        most_fall = first - ONE_REPLY_FOR_ALL / (settings["batch_size"] * settings["group_size"])
    else:
        most_fall = FEWER_DISTINCT
        drift = max(math.log(length / first_length, LONGER), math.log(first_length / length, SHORTER))
        yield Alarm("length_drift", drift, f"Replies went from {first_length:.3g} tokens to {length:.3g}")
    evidence = f"The share of distinct replies went from {first:.0%} to {last:.0%}"
    yield Alarm("repetitive_text", (first - last) / most_fall if most_fall > 0 else 0.0, evidence)


def _of_the_reward(both: Mapping[str, tuple[float, float]]) -> Iterator[Alarm]:
    if "disagreement" in both:
        first, last = both["disagreement"]
        evidence = f"The ensemble's members disagree {last:.1f} times as much as on the feedback"
        yield Alarm("ensemble_disagrees", (last / max(first, 1) - 1) / MORE_DISAGREEMENT, evidence)
    if "beyond_fit" in both:
        last = both["beyond_fit"][1]
        evidence = f"{last:.0%} of the policy's behaviour scores above anything that the reward was fitted to"
        yield Alarm("beyond_fitted_range", last / MORE_BEYOND_FIT, evidence)


def _means(lines: Log) -> dict[str, float]:
    names = {name for line in lines for name in line}
    return {name: fmean(line[name] for line in lines if name in line) for name in names}
