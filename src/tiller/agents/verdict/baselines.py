"""The policies that an agent is compared with: those that take no learning, and the best that can be had."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tiller.agents.algorithms.defaults import choose_algorithm, defaults_for
from tiller.agents.algorithms.factory import make_learner
from tiller.agents.envs.planning import FAR_SIGHTED, FiniteModel
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act
from tiller.agents.imitation.starting_point import starting_point
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.reward.functions import RewardFunction
from tiller.console import progress
from tiller.settings.agents import Train
from tiller.training.seeds import derive_seed, random_numbers

MOST_ACTIONS_REPEATED = 6
FIRST_LOOK = 0.25
"""When an expert is first measured, as a share of the steps that the agent had."""


def trivial_baselines(spec: EnvSpec, seed: int) -> dict[str, Act]:
    """Return the policies that take no learning, by name, with random play first.

    Random play is often so bad that doing nothing beats it by far. So one action, repeated, is tried too.
    """
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        untrained = ActorCritic(spec.observations, spec.actions)
    found = {"random play": untrained.acting(random_numbers(seed, "random play"))}
    if not spec.actions.choices:
        return found | {"doing nothing": untrained.acting()}
    if spec.actions.count > MOST_ACTIONS_REPEATED:
        return found
    return found | {f"repeating action {at}": _always(at, spec) for at in range(int(spec.actions.count))}


def _always(number: int, spec: EnvSpec) -> Act:
    every = spec.actions.every()

    def act(observations: Array, masks: Array | None = None) -> Array:
        if masks is None or masks.shape[1] != len(every):
            return np.repeat(every[number : number + 1], len(observations), 0)
        return np.asarray(every[np.where(masks[:, number], number, masks.argmax(1))])

    return act


def optimal_policy(spec: EnvSpec, model: FiniteModel, rewards: Array) -> Act:
    """Return the policy that is optimal for `rewards`, `[states, actions, outcomes]`."""
    best, every = model.solve(rewards, FAR_SIGHTED).argmax(1), spec.actions.every()
    return lambda observations, masks=None: every[best[spec.observations.numbers(observations)]]


def expert_stages(
    spec: EnvSpec, reward: RewardFunction | None, recorded: Mapping[str, Any], steps: int
) -> Iterator[tuple[Act, bool, bool]]:
    """Train an expert on `reward` itself, with the default settings, and pause each time that its steps have doubled.

    Yields:
        Its greedy policy, whether it has had the `steps` of the agent under test, and whether its own budget is spent.
    """
    settings = Train(env=spec.name, seed=derive_seed(recorded.get("seed", 0), "expert"))
    algo = "q-learning" if recorded.get("algo") == "q-learning" else choose_algorithm(settings, spec)
    settings = replace(settings, algo=algo, **defaults_for(algo, spec, labels=0))  # type: ignore[arg-type]
    policy = starting_point(settings, spec, None, ())
    learner = make_learner(settings, spec, policy, reward)
    steps = min(steps, learner.total)
    update, done, next_look = 0, 0, FIRST_LOOK * steps
    with progress("training an expert", learner.total) as show:
        while done < learner.total:
            update, done = update + 1, learner.update(update).done or 0
            show(done, "")
            if done >= min(next_look, learner.total):
                next_look = max(2 * next_look, done + 1)
                yield policy.acting(), done >= steps, done >= learner.total
