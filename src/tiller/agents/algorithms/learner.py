"""Training an agent to a budget of steps or episodes, or until it is good enough."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tiller.agents.algorithms.evaluator import EpisodeEvaluator
from tiller.agents.algorithms.limits import Limits
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.statistics import EpisodeStatistics
from tiller.agents.envs.transitions import Transitions
from tiller.agents.networks.storage import Policy
from tiller.agents.reward.functions import RewardFunction
from tiller.training.learner import Update
from tiller.training.seeds import random_numbers

STEPS_LOOKED_AT = 256
JUDGINGS, EPISODES_JUDGED = 30, 5
TARGET_EPISODES = 20
MOST_STEPS_BETWEEN_CHECKS = 4096


@dataclass(frozen=True)
class RewardMonitor:
    """Logs what the guard and the diagnosis need: signs that the reward is out of its range, and the judge's return."""

    policy: Policy
    reward_function: RewardFunction | None
    judge: RewardFunction | None
    evaluator: EpisodeEvaluator | None

    def measure(self, step: int, taken: Transitions | None, before: float, after: float) -> dict[str, float]:
        """Return the metrics of an update that took the steps `taken`.

        `before` and `after` are the shares of the budget that had been spent when it began and when it ended.
        """
        metrics = {}
        if self.reward_function and taken:
            rows = np.linspace(0, len(taken) - 1, min(len(taken), STEPS_LOOKED_AT)).astype(int)
            metrics = self.reward_function.metrics(taken.at(rows))
        early = is_power_of_two(step + 1)  # these come thickly at first, when learning is quickest
        if self.judge and self.evaluator and (early or int(after * JUDGINGS) > int(before * JUDGINGS)):
            self.evaluator.skip_to(step)
            # Actions are drawn, as they were for the reward that this is compared with.
            drawn = random_numbers(0, "judging", step)
            metrics["judge"] = self.evaluator.measure(self.policy, self.judge, drawn)["learned_return"]
        return metrics


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


class AgentAlgorithm(Protocol):
    """An RL algorithm that collects its own experience. `AgentLearner` gives it a budget and watches it."""

    @property
    def longest_update(self) -> int:
        """The most environment steps that one update takes."""

    @property
    def statistics(self) -> EpisodeStatistics:
        """The count of its steps and episodes so far, and their returns."""

    @property
    def taken(self) -> Transitions | None:
        """The transitions of the latest update, or None if it has kept none."""

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update:
        """Collect some experience, and learn from it.

        Args:
            step: The number of this update, from 0. With the seed, it must decide every random choice.
            steps_left: The environment steps that are left of the budget, which may be infinite.
            episodes_left: The episodes that are left of the budget, which may be infinite.
        """

    def state_dict(self) -> Mapping[str, Any]:
        """Return all that a checkpoint needs to go on exactly: weights, optimisers and the episodes under way."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned."""


class AgentLearner:
    """The `Learner` of an agent. It runs an algorithm until the budget is spent or the `target` return is reached.

    `total` and `Update.done` count episodes if those are limited, and otherwise environment steps.
    """

    def __init__(
        self,
        algorithm: AgentAlgorithm,
        policy: Policy,
        spec: EnvSpec,
        steps: int | None,
        episodes: int | None,
        target: float | None,
        monitor: RewardMonitor,
        seed: int,
        limits: Limits,
    ) -> None:
        self._algorithm, self._policy, self._spec = algorithm, policy, spec
        self._steps, self._episodes, self._target = steps or math.inf, episodes or math.inf, target
        self._checked_at, self._monitor, self._limits = 0, monitor, limits
        self._evaluator = None if target is None else EpisodeEvaluator(spec, seed, "target", TARGET_EPISODES)
        self.total: int = episodes or steps or 0

    @property
    def _done(self) -> int:
        return (
            self._algorithm.statistics.episodes if math.isfinite(self._episodes) else self._algorithm.statistics.steps
        )

    def update(self, step: int) -> Update:
        statistics, before = self._algorithm.statistics, self._done
        update = self._algorithm.update(step, self._steps - statistics.steps, self._episodes - statistics.episodes)
        began, metrics, samples = time.perf_counter(), dict(update.metrics), []
        last = math.isfinite(self._episodes) and statistics.steps >= self._steps
        unchecked_by_next_time = statistics.steps + self._algorithm.longest_update - self._checked_at
        if self._evaluator and unchecked_by_next_time > MOST_STEPS_BETWEEN_CHECKS:
            self._checked_at = statistics.steps
            self._evaluator.skip_to(step)
            metrics["greedy_return"] = self._evaluator.measure(self._policy)["return"]
            last |= self._target is not None and metrics["greedy_return"] >= self._target
        if is_power_of_two(step + 1) and (actions := self._spec.hooks.snapshot(self._policy.acting())):
            samples.append({"episodes": statistics.episodes, "policy": actions})
        metrics |= self._monitor.measure(step, self._algorithm.taken, before / self.total, self._done / self.total)
        metrics |= self._limits.update_prices(metrics, (self._done - before) / self.total)
        return replace(
            update, metrics=metrics, samples=samples, last=last, done=self._done, untimed=time.perf_counter() - began
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "method": self._algorithm.state_dict(),
            "checked_at": self._checked_at,
            "prices": self._limits.log_prices,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._algorithm.load_state_dict(state["method"])
        self._checked_at = state["checked_at"]
        self._limits.log_prices.update(state.get("prices", {}))


def share_left(statistics: EpisodeStatistics, steps_left: float, episodes_left: float) -> float:
    """Return the share that is left of the budget of steps or of episodes, whichever is nearer its end."""
    counts = (steps_left, statistics.steps), (episodes_left, statistics.episodes)
    return min(1 - done / (done + left) for left, done in counts)
