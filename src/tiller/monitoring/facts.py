"""What is known of a run, for the rules that look for its faults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiller.monitoring.evidence import Verdict
from tiller.monitoring.measurements import Measurement
from tiller.monitoring.plots import Floats, series
from tiller.runs.folder import TEXT_COMMANDS, Log, Run

FEWEST_POINTS = 8
STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Curve:
    """The values of one metric, in the order of the updates. It is false if they are too few to show a trend."""

    values: Floats

    def __bool__(self) -> bool:
        return len(self.values) >= FEWEST_POINTS

    @property
    def head(self) -> Floats:
        """The first values. They are few, because a quick learner is done within a few updates."""
        return self.values[: max(3, len(self.values) // 30)]

    @property
    def tail(self) -> Floats:
        return self.values[-max(3, len(self.values) // 6) :]

    @cached_property
    def noise(self) -> float:
        """The standard deviation of a value, from the differences between neighbours, which a trend hardly moves."""
        return float(np.std(np.diff(self.values)) / 2**0.5)

    @property
    def gain(self) -> float:
        return float(self.tail.mean() - self.head.mean())

    @property
    def margin(self) -> float:
        """How much of a gain noise could explain."""
        return float(STANDARD_ERRORS * self.noise * (1 / len(self.head) + 1 / len(self.tail)) ** 0.5)

    def slopes_up(self, standard_errors: float) -> bool:
        steps = np.arange(len(self.values)) - (len(self.values) - 1) / 2
        return self.gain > 0 and float(steps @ self.values / np.linalg.norm(steps)) > standard_errors * self.noise

    @property
    def rises(self) -> bool:
        """Whether it rises from head to tail, as in quick learning, or by its slope, as in slow learning."""
        return self.gain > self.margin or self.slopes_up(STANDARD_ERRORS + 0.5)

    @property
    def second_half(self) -> "Curve":
        return Curve(self.values[len(self.values) // 2 :])

    @property
    def has_levelled_off(self) -> bool:
        return bool(self.second_half) and self.rises and not self.second_half.rises

    def smooth(self, share: float) -> Floats:
        window = max(3, int(share * len(self.values)))
        return np.convolve(self.values, np.ones(window) / window, "valid")

    def __str__(self) -> str:
        return f"went from {self.head.mean():.3g} to {self.tail.mean():.3g}"


def curve_of(log: Log, name: str) -> Curve:
    return Curve(series(log, "step", name)[1])


def is_of_a_loop(log: Log) -> bool:
    """Whether these are the metrics of a policy whose reward model was refitted as it trained."""
    return any("labels" in line for line in log)


def progress_of(log: Log) -> Curve:
    """Return the curve that shows whether a policy improves.

    That is its reward, but in a loop the reward is refitted as it goes, so there it is the judge's score.
    """
    return curve_of(log, "judge" if is_of_a_loop(log) else "reward")


@dataclass(frozen=True)
class Facts:
    """What the rules may know of a policy's run. `facts[name]` is the curve of that metric."""

    log: Log
    result: Mapping[str, Any]
    measurements: Sequence[Measurement]
    verdict: Verdict
    is_text: bool
    algo: str | None
    is_under_a_check: bool
    has_few_choices: bool
    was_trained_before: bool
    wants_the_task_reward: bool
    """Whether it was trained on, or a simulated teacher went by it. Otherwise an agent may rightly give it up."""
    rate: float | None
    usual_rate: float | None
    steps: int | None
    usual_steps: int | None
    best: Mapping[str, Any] | None

    @classmethod
    def of(
        cls, run: Run, log: Log, result: Mapping[str, Any], measurements: Sequence[Measurement], verdict: Verdict
    ) -> "Facts":
        """Gather the facts of a run from its metrics `log`. Updates from before a change of reward are left out."""
        settings, usual = run.settings, run.config.get("usual", {})
        log = log[run.config.get("updates_before_a_change", 0) :]
        is_text = run.command in TEXT_COMMANDS
        is_taught_by_it = any("judge" in line for line in log) and not settings.get("judge")
        return cls(
            log,
            result,
            measurements,
            verdict,
            is_text,
            algo=settings.get("algo"),
            is_under_a_check=settings.get("reward_kind") == "check",
            has_few_choices=bool(settings.get("few_choices")),
            was_trained_before=bool(settings.get("init")),
            wants_the_task_reward=run.command == "train" and (is_taught_by_it or not settings.get("reward")),
            rate=settings.get("lr"),
            usual_rate=usual.get("lr"),
            steps=result.get("steps"),
            usual_steps=usual.get("steps"),
            best=run.best() if result else None,
        )

    def __getitem__(self, name: str) -> Curve:
        return curve_of(self.log, name)

    @cached_property
    def is_in_a_loop(self) -> bool:
        return is_of_a_loop(self.log)

    @cached_property
    def progress(self) -> Curve:
        return progress_of(self.log)

    @property
    def falls_short(self) -> bool:
        """Whether something that could have called it good has measured it, and did not."""
        return self.verdict == "bad" or any(each.is_short for each in self.measurements)

    @property
    def struggles(self) -> bool:
        """Whether it falls short or does not improve. An unusual setting is no fault in a run that learns well."""
        return self.falls_short or (bool(self.progress) and not self.progress.rises)
