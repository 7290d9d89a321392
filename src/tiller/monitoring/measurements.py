"""Measurements of a policy by something that it did not train on, and what each says of it.

A figure is held to two bars. It says "good" if it reaches the upper one and its 95% interval is clear of the lower.
It says "bad" if it is under the lower one and its interval is clear of the upper. Otherwise it is "undecided".
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from tiller.maths.statistics import log_likelihood_ratio

Says = Literal["good", "bad", "undecided"]
Subject = Literal["a stand-in", "the task", "the wish"]
"""What a measurement is of, in order from the furthest from what the user wants to the nearest."""
PROXY: Subject = "a stand-in"
"""Something that only resembles what is wanted, such as the reward that was trained on."""
TASK: Subject = "the task"
"""The task's own test of success, or its own reward."""
INTENT: Subject = "the wish"
"""What the user wants, as told by a person, a teacher, a judge or a check."""
Interval = Sequence[float]


class Bars(NamedTuple):
    """The two thresholds of a figure: under `poor` it may be bad, and from `good` on it may be good."""

    poor: float
    good: float

    def say(self, value: float, interval: Interval) -> Says:
        if value >= self.good and interval[0] > self.poor:
            return "good"
        return "bad" if value < self.poor and interval[1] < self.good else "undecided"


SUCCESS, WINS, AGREEMENT = Bars(0.5, 0.8), Bars(0.55, 0.7), Bars(0.53, 0.65)
THE_WAY, THE_WAY_TO_A_TARGET = Bars(0.5, 0.75), Bars(0.8, 0.95)
CANNOT_SHOW = "That cannot show it to be good"
IN_ITS_OWN_TASK = "Test it in the task that it trained in: tiller eval {run}"
ROUNDING = 1e-6
APPROVAL, ODDS_TO_BE_SURE = Bars(0.4, 0.85), 40
"""A good policy's approval is under 1, because whoever answers slips now and then."""
LEAST_MENDED, HIGHEST_POOR_ACCURACY = 1 / 3, 0.7
"""A check's lower bar is this share of the way from the start's accuracy to 1."""


@dataclass(frozen=True)
class Measurement:
    """One figure about a policy, with what it `says` of that policy and a `message` that gives both in words.

    Its fields are stored in a run's `evidence.jsonl`.
    """

    measure: str
    by: str
    """Who or what measured it."""
    value: float
    interval: Interval | None
    count: int
    """How many episodes, replies or answers it rests on."""
    says: Says
    message: str
    of: Subject = INTENT
    to_settle: str = ""
    """How best to decide what it leaves undecided. {run} stands for the run's name."""
    is_short: bool = False
    """Whether its value is under the bar for good."""
    is_clearly_short: bool = False
    """Whether its whole interval is."""

    def unless(self, doubt: str, to_settle: str = "") -> "Measurement":
        """Return it with a `doubt`, if that is not empty. It can then still show that a policy is bad, but not good."""
        if not doubt or self.says == "bad":
            return self
        start = f"{self.message[:-1]}, and" if CANNOT_SHOW in self.message else f"{self.message} {CANNOT_SHOW},"
        message = f"{start} since {doubt}."
        return replace(self, says="undecided", message=message, to_settle=to_settle)

    def elsewhere(self, task: str) -> "Measurement":
        """The same figure from a `task` that the policy did not train in. It is reported, and decides no verdict."""
        outcome = (
            "That does not count" if self.says == "undecided" else f"That would be {self.says}, but does not count"
        )
        message = f"In {task}: {self.message} {outcome}, since it trained in another task."
        return Measurement(
            self.measure, self.by, self.value, self.interval, self.count, "undecided", message, PROXY, IN_ITS_OWN_TASK
        )

    def about(self, subject: Subject) -> "Measurement":
        """Return it as a measurement of `subject`, which decides how it is weighed against others."""
        return replace(self, of=subject)


def approval_says(yes: int, no: int) -> Says:
    """Apply Wald's sequential test to the answers so far. The asking may stop as soon as it is not "undecided"."""
    log_odds, sure = log_likelihood_ratio(yes, no, *APPROVAL), math.log(ODDS_TO_BE_SURE)
    return "good" if log_odds >= sure else "bad" if log_odds <= -sure else "undecided"


def approval(yes: int, no: int, by: str) -> Measurement:
    """Measure how often the teacher `by` said that the policy did what was wanted.

    It has no interval, because the usual one does not hold when the answers decide when to stop.
    """
    says, count = approval_says(yes, no), yes + no
    message = f"Asked whether it did what was wanted, {by} said yes to {yes} of {count}."
    message += " That is too few answers to be sure." * (says == "undecided")
    return Measurement("approval", by, yes / count, None, count, says, message, is_short=yes / count < APPROVAL.good)


def success(successes: int, episodes: int) -> Measurement:
    """Measure the share of new episodes that the environment called a success."""
    from scipy.stats import binomtest  # it is slow to import

    share = successes / episodes
    interval = list(map(float, binomtest(successes, episodes).proportion_ci()))  # exact, since episodes may be few
    message = f"By the task's own test, it succeeds in {_share(share, interval)} of {episodes:,} new episodes."
    return _held_to(SUCCESS, "success_rate", "the task", share, interval, episodes, message, "--episodes").about(TASK)


def accuracy(share: float, interval: Interval, replies: int, by: str, start: float | None, fell: bool) -> Measurement:
    """Measure the `share` of replies that the check `by` called right.

    `start` is the accuracy before training, if that is known, and `fell` says whether this is clearly below it.
    """
    poor = SUCCESS.poor if start is None else min(start + LEAST_MENDED * (1 - start), HIGHEST_POOR_ACCURACY)
    message = f"By {by}, {_share(share, interval)} of {replies:,} replies are right"
    message += "." if start is None else f", where {start:.0%} were before training."
    found = _held_to(Bars(poor, SUCCESS.good), "accuracy", by, share, interval, replies, message, "--samples")
    return replace(found, says="bad", message=message, to_settle="") if fell else found


def win_rate(share: float, interval: Interval, pairs: int, by: str, opponent: str = "its start") -> Measurement:
    """Measure the `share` of pairs in which `by` preferred the policy to its `opponent`.

    A win that is clear but narrow is not bad, because ties may be most of the pairs.
    """
    message = f"By {by}, it beats {opponent} in {_share(share, interval)} of {pairs:,} pairs."
    message += " So it is clearly the worse." * (interval[1] < 0.5)
    return _held_to(_above_a_coin(WINS, share, interval), "win_rate", by, share, interval, pairs, message, "--samples")


def agreement_in(figures: Mapping[str, Any], who: str) -> list[Measurement]:
    """Measure how often a reward or a policy agrees with feedback that it was not fitted to.

    `who` begins the message. The list is empty unless the held-out `figures` have an accuracy.
    """
    if not (interval := figures.get("accuracy_interval")):
        return []
    share = figures["accuracy"]
    kind, count = next((name, each["held_out"]) for name, each in figures["kinds"].items() if "accuracy" in each)
    message = f"{who} agrees with {_share(share, interval)} of {count:,} unseen judgements. A coin would get 50%."
    if kind == "label":
        message = f"{who} puts good above bad in {_share(share, interval)} of pairs from {count:,} unseen labels."
    says = _above_a_coin(AGREEMENT, share, interval).say(share, interval)
    found = Measurement("agreement", "unseen feedback", share, interval, count, says, message, PROXY)
    return [found.unless("it says nothing of what the policy does")]


def share_of_the_way(
    share: float, interval: Interval, episodes: int, by: str, between: str, to_a_target: bool = False
) -> Measurement:
    """Measure an agent's return as a `share` of the way from a baseline to the most that can be had.

    `between` is a sentence that gives the agent's return, and those at the two ends of the way. A target is what the
    user calls enough, so clearly less than that is never good.
    """
    message = f"{between} So in {episodes:,} new episodes it comes {_share(share, interval)} of the way."
    bars = THE_WAY_TO_A_TARGET if to_a_target else THE_WAY
    if to_a_target and interval[1] < 1 - ROUNDING:
        bars = Bars(bars.poor, 1)
    return _held_to(bars, "share_of_the_way", by, share, interval, episodes, message, "--episodes")


def mean_return(mean: float, episodes: int, by: str, message: str, says: Says, is_short: bool) -> Measurement:
    """Report a mean return where there is no floor and ceiling to measure it between."""
    return Measurement("return", by, mean, None, episodes, says, message, is_short=is_short)


def cost(name: str, mean: float, interval: Interval | None, episodes: int, limit: float) -> Measurement:
    """Measure an episode's mean cost. Breaking the `limit` is bad, but keeping it does not show a policy to be good."""
    message = f"In {episodes:,} new episodes its mean cost in {name} is {mean:.3g}, and the limit is {limit:g}."
    says: Says = "bad" if mean > limit else "undecided"
    return Measurement("cost", name, mean, interval, episodes, says, message)


def _held_to(
    bars: Bars, measure: str, by: str, value: float, interval: Interval, count: int, message: str, option: str
) -> Measurement:
    says, to_settle = bars.say(value, interval), ""
    if says == "undecided" and (value >= bars.good or value < bars.poor):
        message, to_settle = f"{message} That is too few to be sure.", f"Measure it again, with more {option}"
    elif says == "undecided":
        message += f" Good takes {bars.good:.0%}."
    found = Measurement(measure, by, value, list(interval), count, says, message, INTENT, to_settle)
    return replace(found, is_short=bool(value < bars.good), is_clearly_short=bool(interval[1] < bars.good))


def _above_a_coin(bars: Bars, share: float, interval: Interval) -> Bars:
    return Bars(0.5, bars.good) if interval[0] > 0.5 and share < bars.poor else bars


def _share(value: float, interval: Interval) -> str:
    low, high = (f"{end:z.0%}" for end in interval)
    return f"{value:z.0%}" + f" ({low} to {high})" * (low != high)
