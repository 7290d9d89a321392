"""Playing a policy in several copies of an environment at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from tiller.control.runner import Runner
from tiller.control.spaces import Array
from tiller.control.stand_ins import Step
from tiller.control.transitions import Transitions
from tiller.errors import RewardError, brief
from tiller.feedback.records import Clip, content_key

FEWEST_BATCHED = 3


@dataclass(frozen=True)
class Experience:
    """Steps in the order that they were taken, each with the copy that took it and its time in that copy."""

    transitions: Transitions
    paid: Array
    truncated: Array
    shaping: Sequence[Mapping[str, float]]
    copy: Array
    time: Array

    @property
    def task_rewards(self) -> Array:
        return np.array([paid - sum(parts.values()) for paid, parts in zip(self.paid, self.shaping, strict=True)])


def play(runners: Sequence[Runner], choose: Callable[[Array], Array], steps: int | None = None) -> Experience:
    """Take `steps` steps in every copy, through as many episodes as that is. With None, finish one episode in each."""
    world, live = runners[0].world, list(range(len(runners)))
    if world.stand_in and len(runners) >= FEWEST_BATCHED and all(type(each) is Runner for each in runners):
        return _play_batched(runners, world.stand_in, choose, steps)
    flatten, restore = world.observations.flatten, world.actions.restore
    seen, done, outcomes = [], [], []
    following = [flatten(runner.observation) for runner in runners]
    for time in count() if steps is None else range(steps):
        seen.append(_checked([following[copy] for copy in live], runners[0]))
        done.append(choose(seen[-1]))
        for copy, action in zip(live.copy(), done[-1], strict=True):
            runner = runners[copy]
            reward, terminated, truncated, shaping = runner.step(restore(action))
            following[copy] = flatten(runner.observation)
            outcomes.append((following[copy], terminated, reward, truncated, shaping, copy, time))
            if terminated or truncated:
                runner.reset()
                following[copy] = flatten(runner.observation)
                if steps is None:
                    live.remove(copy)
        if not live:
            break
    reached, ended, paid, cut, parts, copies, times = zip(*outcomes, strict=True)
    taken = Transitions(np.concatenate(seen), np.concatenate(done), _checked(reached, runners[0]), np.array(ended))
    return Experience(taken, np.array(paid), np.array(cut), parts, np.array(copies), np.array(times))


def _play_batched(
    runners: Sequence[Runner], advance: Step, choose: Callable[[Array], Array], steps: int | None
) -> Experience:
    world, live = runners[0].world, np.arange(len(runners))
    states = np.array([vars(runner.env.unwrapped)["state"] for runner in runners])
    seen = np.array([runner.observation for runner in runners], float)
    ages, log = np.array([runner.time for runner in runners]), []
    for time in count() if steps is None else range(steps):
        actions = choose(seen)
        states, reached, paid, ended = advance(world.example.unwrapped, states, actions)
        ages += 1
        cut = ages >= world.step_limit
        log.append((seen, actions, reached, ended, paid, cut, live, np.full(len(live), time)))
        seen = reached.astype(float)
        if (over := ended | cut).any():
            for row in np.flatnonzero(over):
                (runner := runners[int(live[row])]).reset()
                states[row], seen[row], ages[row] = vars(runner.env.unwrapped)["state"], runner.observation, 0
            if steps is None:
                live, states, seen, ages = (each[~over] for each in (live, states, seen, ages))
                if not len(live):
                    break
    before, done, after, ended, paid, cut, copies, times = map(np.concatenate, zip(*log, strict=True))
    for copy, state, observation, age in zip(live.tolist(), states, seen, ages, strict=True):
        own = done[copies == copy]
        runners[copy].catch_up(own[len(own) - (age - runners[copy].time) :], state, observation)
    taken = Transitions(before, done, _checked(after, runners[0]), ended)
    return Experience(taken, paid, cut, [{}] * len(paid), copies, times)


def as_clips(played: Experience, length: int | None = None) -> list[tuple[Clip, Array]]:
    """Each episode whole, or cut into clips of `length` steps or what is left, with the rows that each came from."""
    steps, clips = played.transitions, []
    order = np.argsort(played.copy, kind="stable")
    ends = (steps.terminated | played.truncated)[order] | (np.diff(played.copy[order], append=-1) != 0)
    for episode in np.split(order, np.flatnonzero(ends)[:-1] + 1):
        name = content_key([steps.observations[episode].tolist(), steps.actions[episode].tolist()])
        for rows in np.split(episode, range(length, len(episode), length)) if length else [episode]:
            observations = np.concatenate([steps.observations[rows], steps.next_observations[rows[-1:]]])
            clips.append((Clip(observations, steps.actions[rows], bool(steps.terminated[rows[-1]]), name), rows))
    return clips


def _checked(observations: Sequence[Any] | Array, runner: Runner) -> Array:
    coding = runner.world.observations
    if isinstance(observations, np.ndarray) or all(len(each) == coding.size for each in observations):
        vectors = np.array(observations, dtype=float)
        bad = ~np.isfinite(vectors)
        if coding.choices:
            bad |= coding.is_category & ((vectors < coding.low) | (vectors > coding.high))
        if not bad.any():
            return vectors
        observations = vectors[bad.any(1)].tolist()
    raise RewardError(
        f"{runner.world.name} gave the observation {brief(observations[0])}, outside {brief(coding.space)}"
    )
