"""Playing a policy in several copies of an environment at once, through Gymnasium's vector API."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tiller.agents.envs.seeded import SeededEnv, StepResult
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act, Experience, Transitions
from tiller.errors import RewardError, brief
from tiller.stopping import live_as_long_as

SLOW_STEP_SECONDS, STEPS_TIMED = 1e-3, 12
"""A quicker step costs little more than the message that would ask another process for it."""


class _Flattened(gym.Wrapper[Array, Any, Any, Any]):
    """Gives flat observations. A vector environment steps every copy, so one that is `paused` stands still.

    An error goes into the info, because raising it would end this copy's process, and its state with it.
    """

    def __init__(self, make: Callable[[], SeededEnv], copy: int, parent: int) -> None:
        if os.getpid() != parent:
            live_as_long_as(parent)
        self._seeded = make()
        super().__init__(self._seeded)
        self._spec, self._copy, self.paused = self._seeded.env_spec, copy, False
        space = self._spec.observations
        self.observation_space = spaces.Box(0, 1, (space.size,), space.dtype)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        try:
            if not (options or {}).get("only_look"):
                self._seeded.reset()
            return self._observe({})
        except RewardError as error:
            return self._failed(error)

    def step(self, action: Any) -> StepResult:
        try:
            _, reward, terminated, truncated, shaping = (
                (None, 0.0, False, False, {}) if self.paused else self._seeded.step(action)
            )
            info: dict[str, Any] = {"shaping": shaping} if shaping else {}
            if self._spec.costs:
                info["costs"] = np.array(self._seeded.costs)
            if (terminated or truncated) and self._seeded.success is not None:
                info["success"] = float(self._seeded.success)
            vector, info = self._observe(info)
        except RewardError as error:
            (vector, info), reward, terminated, truncated = self._failed(error), 0.0, False, False
        return vector, reward, terminated, truncated, info

    def skip_to(self, episode: int) -> None:
        self._seeded.episode = episode - 1

    def own_state(self) -> dict[str, Any]:
        return self._seeded.state_dict()

    def load_own_state(self, states: Sequence[Mapping[str, Any]]) -> bool:
        return self._seeded.load_state_dict(states[self._copy])

    def _observe(self, info: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
        vector = self._spec.observations.flatten(self._seeded.observation)
        if len(vector) != self._spec.observations.size:
            raise _outside_its_space(self._spec, vector)
        return vector, info if self._seeded.mask is None else {**info, "mask": self._seeded.mask}

    def _failed(self, error: RewardError) -> tuple[Array, dict[str, Any]]:
        return np.zeros(self._spec.observations.size, self._spec.observations.dtype), {"error": str(error)}


class VecEnv:
    """Several copies of an environment, in which a policy plays side by side. Make one with `VecEnv.of`.

    Episodes are reset here and not by Gymnasium, so that no reset can pass for a transition.
    """

    def __init__(self, spec: EnvSpec, makers: Sequence[Callable[[], SeededEnv]], parallel: bool = False) -> None:
        self._spec, self.copies = spec, len(makers)
        wrapped = [partial(_Flattened, make, copy, os.getpid()) for copy, make in enumerate(makers)]
        kind: Any = partial(AsyncVectorEnv, context="fork") if parallel else SyncVectorEnv
        self._envs = kind(wrapped, copy=False, autoreset_mode=AutoresetMode.DISABLED)
        if parallel:
            Finalize(self, _end_workers, [self._envs], exitpriority=0)
        self._masks: Array | None = None
        self._reset({})

    @classmethod
    def of(cls, spec: EnvSpec, seed: int, purpose: str, copies: int, parallel: bool = False) -> "VecEnv":
        """Make `copies` of a `SeededEnv`. In `parallel` each has a process of its own, which changes only the speed."""
        return cls(spec, [partial(SeededEnv, spec, seed, purpose, copy) for copy in range(copies)], parallel)

    def play_steps(self, act: Act, steps: int) -> Experience:
        """Take this many steps in every copy, through as many episodes as that is."""
        everyone = np.arange(self.copies)
        return self._joined([self._step(act, everyone, time) for time in range(steps)])

    def play_episodes(self, act: Act, most: int | None = None) -> Experience:
        """Finish one episode in each copy, or in the first `most` of them."""
        playing, log, unpaused = np.arange(self.copies)[:most], list[Experience](), self.copies
        while len(playing):
            if len(playing) < unpaused:
                self._envs.set_attr("paused", [copy not in playing for copy in range(self.copies)])
                unpaused = len(playing)
            log.append(self._step(act, playing, time=len(log)))
            playing = playing[~log[-1].ended]
        self._envs.set_attr("paused", False)
        return self._joined(log)

    def restart(self, copies: Array) -> None:
        """Begin a new episode in each copy that is flagged."""
        if copies.any():
            self._reset({"reset_mask": copies})

    def skip_to(self, episode: int) -> None:
        self._envs.call("skip_to", episode)
        self._reset({})

    def state_dict(self) -> list[dict[str, Any]]:
        return list(self._envs.call("own_state"))

    def load_state_dict(self, states: Sequence[Mapping[str, Any]]) -> list[bool]:
        """Replay each copy's saved episode, and return for each whether that reached the saved observation."""
        restored = list(self._envs.call("load_own_state", states))
        self._reset({"only_look": True})
        return restored

    def _step(self, act: Act, playing: Array, time: int) -> Experience:
        """One step of the copies that are `playing`."""
        rows = slice(None) if len(playing) == self.copies else playing  # a slice is much the quicker
        before, actions = self._observations[rows].copy(), np.zeros((self.copies, self._spec.actions.size))
        masks = None if self._masks is None else self._masks[rows].copy()
        actions[rows] = act(before, masks)
        observations, rewards, terminated, truncated, info = self._envs.step(self._spec.actions.restore_batch(actions))
        self._take_in(observations, info, slice(None))
        transitions = Transitions(before, actions[rows], observations[rows].copy(), terminated[rows])
        shaping = {name: values[rows] for name, values in info.get("shaping", {}).items() if not name.startswith("_")}
        success = (
            np.where(info["_success"], info["success"], np.nan) if "success" in info else np.full(self.copies, np.nan)
        )
        times = np.full(len(playing), time)
        costs = info["costs"][rows] if "costs" in info else np.zeros((len(playing), 0))
        step = Experience(
            transitions, rewards[rows], truncated[rows], shaping, playing, times, masks, success[rows], costs
        )
        self.restart(terminated | truncated)
        return step

    def _reset(self, options: dict[str, Any]) -> None:
        rows = options.get("reset_mask", slice(None))
        observations, info = self._envs.reset(options=options)
        self._take_in(observations, info, rows)

    def _take_in(self, observations: Array, info: Mapping[str, Any], rows: Array | slice) -> None:
        """Check and keep what the copies see now. `info` is about the copies in `rows`."""
        if "error" in info:
            raise RewardError(info["error"][info["_error"]][0])
        space, wrong = self._spec.observations, ~np.isfinite(observations)
        if space.choices:
            wrong |= space.is_category & ((observations < space.low) | (observations > space.high))
        if wrong.any():
            raise _outside_its_space(self._spec, observations[wrong.any(1)][0])
        self._observations = observations
        if "mask" in info and self._masks is None:
            self._masks = np.ones_like(info["mask"])
        if self._masks is not None:
            self._masks[rows] = (info["mask"] | ~info["_mask"][:, None])[rows] if "mask" in info else True

    def _joined(self, log: Sequence[Experience]) -> Experience:
        columns = zip(*(vars(step.transitions).values() for step in log), strict=True)
        masks = None
        if self._masks is not None:
            free = np.ones_like(self._masks)
            masks = np.concatenate([free[step.copy] if step.masks is None else step.masks for step in log])
        return Experience(
            Transitions(*map(np.concatenate, columns)),
            env_rewards=np.concatenate([step.env_rewards for step in log]),
            truncated=np.concatenate([step.truncated for step in log]),
            shaping={name: np.concatenate([step.shaping[name] for step in log]) for name in log[0].shaping},
            copy=np.concatenate([step.copy for step in log]),
            time=np.concatenate([step.time for step in log]),
            masks=masks,
            success=np.concatenate([step.success for step in log]),
            costs=np.concatenate([step.costs for step in log]),
        )


def _end_workers(envs: AsyncVectorEnv) -> None:
    """Kill the worker processes. Gymnasium would wait for them, and one may be stuck in a step."""
    envs.closed = True
    for process, pipe in zip(envs.processes, envs.parent_pipes, strict=True):
        process.kill()
        process.join()
        if pipe is not None:
            pipe.close()


def can_fork() -> bool:
    """Whether this system can fork. A process that is spawned instead would run the user's script again."""
    return "fork" in multiprocessing.get_all_start_methods()


def gains_from_processes(spec: EnvSpec, act: Act) -> bool:
    """Whether a step is slow enough to repay a process for each copy.

    OpenGL does not survive a fork, so with images the user must ask for that.
    """
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2 or spec.observations.has_images:
        return False
    env, seconds = SeededEnv(spec, 0, "timing"), []
    with suppress(RewardError):  # training will meet it too, and say how to go on
        env.reset()
        for _ in range(STEPS_TIMED):
            action, began = env.choose(act), time.perf_counter()
            _, _, terminated, truncated, _ = env.step(action)
            seconds.append(time.perf_counter() - began)
            if terminated or truncated:
                env.reset()
    env.close()
    return bool(seconds) and median(seconds) > SLOW_STEP_SECONDS


def _outside_its_space(spec: EnvSpec, observation: Array) -> RewardError:
    space = spec.observations.space
    return RewardError(f"{spec.name} gave the observation {brief(observation.tolist())}, outside {brief(space)}")
