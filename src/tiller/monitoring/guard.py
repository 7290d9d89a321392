"""Watches a policy as it trains, and keeps the last model that gave no cause for alarm."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tiller.console import notice
from tiller.monitoring.alarms import WINDOW, Alarm, strongest_first
from tiller.monitoring.findings import finding
from tiller.runs.files import atomic, remove
from tiller.runs.folder import Run

FIRST_COPY, GROWTH_WORTH_A_COPY = 8, 1.25
PRESSURE_WORTH_A_COPY, RISE_WORTH_A_COPY = 0.6, 0.08
SHORTCUT_TAKING_HOLD = 0.7
"""A shortcut does harm before it can be told from a good habit, so no model is trusted while one nears its limit."""


class Guard:
    """Checks the alarms after each update, and keeps a copy of the last model that set none off.

    A large model takes long to write, so it is copied only as a limit nears, and as the run grows by a quarter. An
    update's figures describe the weights before it, so a copy is only a candidate until the next update passes. All of
    this follows from the log, and a checkpoint need not hold it.

    Args:
        run: The run that is training. Its `guard` setting says whether an alarm stops it.
        save_model: Writes the present policy into a folder.
    """

    def __init__(self, run: Run, save_model: Callable[[Path], None]) -> None:
        self._run, self._save_model = run, save_model
        self._log: list[Mapping[str, float]] = []
        self._levels: list[Alarm] = []
        self._warned: set[str] = set()
        self._has_said_lapsed = False
        self._trusted = self._candidate = 0
        self._pressure_at_copy = 0.0

    def catch_up(self) -> None:
        """Go through the metrics that a resumed run has logged already."""
        for line in self._run.read_metrics():
            self._observe(line)
        self._trusted, self._candidate = (
            step if self._run.kept_model(step).is_dir() else 0 for step in (self._trusted, self._candidate)
        )

    @property
    def alarms(self) -> list[Alarm]:
        return [each for each in self._levels if each.pressure >= 1] if len(self._log) >= WINDOW else []

    @property
    def stops(self) -> bool:
        """Whether training should stop now."""
        return bool(self.alarms) and self._run.settings["guard"] == "stop"

    def watch(self, step: int, metrics: Mapping[str, float], samples: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Take in one update, warn of any new alarm, and return the metrics to log beside the update's own."""
        held, was_alarmed = {self._trusted, self._candidate}, bool(self.alarms)
        self._observe({"step": step, **metrics}, samples)
        if self._candidate == step:
            with atomic(self._run.kept_model(step)) as draft:
                self._save_model(draft)
        self._discard(held - {self._trusted, self._candidate})
        for alarm in self.alarms:
            if alarm.code not in self._warned:
                self._warned.add(alarm.code)
                notice(f"Warning at update {step}: {finding(alarm.code, alarm.evidence)['message']}")
        if was_alarmed and not self.alarms and not self._has_said_lapsed:
            self._has_said_lapsed = True
            notice(f"At update {step} the guard's warning no longer holds. The result lists any that stand at the end.")
        if not self._levels:
            return {}
        return {"pressure": max(self._levels[0].pressure, 0.0), **({"trusted": self._trusted} if self.alarms else {})}

    def conclude(self) -> dict[str, Any]:
        """Return the guard's figures for the result. With no alarm there are none, and the copies are deleted."""
        if not self.alarms:
            self._discard({self._trusted, self._candidate})
            return {}
        return {
            "stopped_by_guard": self.stops,
            "trusted": f"{self._run.path}@{self._trusted}" if self._trusted else "only the model that it began with",
        }

    def _observe(self, line: Mapping[str, float], samples: Sequence[Mapping[str, Any]] = ()) -> None:
        self._log = [*self._log[:WINDOW], *self._log[WINDOW:][1 - WINDOW :], line]
        before = self._levels[0].pressure if self._levels else 0.0
        self._levels = strongest_first(self._log, self._run.settings, samples)
        candidate, self._candidate = self._candidate, 0
        if self.alarms or not self._levels or line.get("shortcut", 0) >= SHORTCUT_TAKING_HOLD:
            self._pressure_at_copy = 0.0
            return
        self._trusted = candidate or self._trusted
        step, pressure = int(line["step"]), self._levels[0].pressure
        soon = pressure + max(pressure - before, 0) * WINDOW
        nearer = soon >= PRESSURE_WORTH_A_COPY and pressure >= self._pressure_at_copy + RISE_WORTH_A_COPY
        if nearer or step >= max(FIRST_COPY, GROWTH_WORTH_A_COPY * self._trusted):
            self._candidate, self._pressure_at_copy = step, pressure

    def _discard(self, steps: set[int]) -> None:
        keep_every = self._run.settings.get("keep_every")
        for step in steps:
            if step and not (keep_every and step % keep_every == 0):
                remove(self._run.kept_model(step))
