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
    policy: Policy
    reward_function: RewardFunction | None
    judge: RewardFunction | None
    evaluator: EpisodeEvaluator | None

    def measure(self, step: int, taken: Transitions | None, before: float, after: float) -> dict[str, float]:
        """`taken` are an update's steps, and `before` and `after` the shares of the budget that were spent by then."""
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
    @property
    def longest_update(self) -> int:
        """The most environment steps that one update takes."""

    @property
    def statistics(self) -> EpisodeStatistics: ...

    @property
    def taken(self) -> Transitions | None:
        """The steps of the latest update."""

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update: ...

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class AgentLearner:
    """Progress counts episodes if they are limited, and else environment steps."""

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
        metrics |= self._limits.follow(metrics, (self._done - before) / self.total)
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
    """Of whichever budget is nearer its end."""
    counts = (steps_left, statistics.steps), (episodes_left, statistics.episodes)
    return min(1 - done / (done + left) for left, done in counts)
