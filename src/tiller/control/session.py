"""Training an agent to a budget of steps or episodes, or until it is good enough."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tiller.control.actor import ControlActor
from tiller.control.evaluation import Examiner
from tiller.control.policy import Chooser
from tiller.control.transitions import Tally, Transitions
from tiller.control.watching import Watch
from tiller.control.world import World
from tiller.optimise.policy_loop import PolicyLoop
from tiller.runs.training import Update

TARGET_EPISODES = 20
MOST_STEPS_BETWEEN_CHECKS = 4096
MOST_STATES_PICTURED = 2500


class Method(Protocol):
    @property
    def tally(self) -> Tally: ...

    @property
    def taken(self) -> Transitions | None:
        """The steps of the latest update."""

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update: ...

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


@dataclass
class PolicyGradient:
    """The shared policy loop, with a learning rate that falls to 0 as the budget runs out."""

    actor: ControlActor
    loop: PolicyLoop

    @property
    def tally(self) -> Tally:
        return self.actor.tally

    @property
    def taken(self) -> Transitions | None:
        return self.actor.taken

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update:
        counts = (steps_left, self.tally.steps), (episodes_left, self.tally.episodes)
        self.loop.rate_scale = min(1 - done / (done + left) for left, done in counts)
        self.actor.episodes_left = None if math.isinf(episodes_left) else int(episodes_left)
        return self.loop.update(step)

    def state_dict(self) -> dict[str, Any]:
        return {"actor": self.actor.state_dict(), "loop": self.loop.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.actor.load_state_dict(state["actor"])
        self.loop.load_state_dict(state["loop"])


class Session:
    """Progress counts episodes if they are limited, and else environment steps."""

    def __init__(
        self,
        method: Method,
        chooser: Chooser,
        world: World,
        steps: int | None,
        episodes: int | None,
        target: float | None,
        longest_update: int,
        watch: Watch,
        seed: int,
    ) -> None:
        self._method, self._chooser, self._world = method, chooser, world
        self._steps, self._episodes, self._target = steps or math.inf, episodes or math.inf, target
        self._longest_update, self._checked_at, self._watch = longest_update, 0, watch
        self._examiner = None if target is None else Examiner(world, seed, "target", TARGET_EPISODES)
        self.total: int = episodes or steps or 0

    @property
    def _done(self) -> int:
        return self._method.tally.episodes if math.isfinite(self._episodes) else self._method.tally.steps

    def update(self, step: int) -> Update:
        tally, before = self._method.tally, self._done
        update = self._method.update(step, self._steps - tally.steps, self._episodes - tally.episodes)
        began, metrics, samples = time.perf_counter(), dict(update.metrics), []
        last = math.isfinite(self._episodes) and tally.steps >= self._steps
        if self._examiner and tally.steps + self._longest_update - self._checked_at > MOST_STEPS_BETWEEN_CHECKS:
            self._checked_at = tally.steps
            self._examiner.skip_to(step)
            metrics["greedy_return"] = self._examiner.measure(self._chooser)["return"]
            last |= self._target is not None and metrics["greedy_return"] >= self._target
        states = self._world.observations
        if self._world.grid and states.count <= MOST_STATES_PICTURED and step & (step + 1) == 0:  # updates 1, 2, 4, …
            actions = self._chooser.acting()(states.every())[:, 0].astype(int).tolist()
            samples.append({"episodes": tally.episodes, "policy": actions})
        metrics |= self._watch.measure(step, self._method.taken, before / self.total, self._done / self.total)
        return replace(
            update, metrics=metrics, samples=samples, last=last, done=self._done, untimed=time.perf_counter() - began
        )

    def state_dict(self) -> dict[str, Any]:
        return {"method": self._method.state_dict(), "checked_at": self._checked_at}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._method.load_state_dict(state["method"])
        self._checked_at = state["checked_at"]
