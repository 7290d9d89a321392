"""The rewards that say what a user wants of an agent, and by which it is measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tiller.agents.envs.hooks import TASK_REWARD
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Experience, Transitions, steps_of
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.policy import Acting
from tiller.agents.reward.functions import RewardFunction, UserRewardFunction
from tiller.agents.reward.learned import model_of
from tiller.feedback.questions import Behaviour, RewardOf, StepRewards
from tiller.feedback.records import Clip
from tiller.monitoring.measurements import Subject
from tiller.teachers.simulated import task_rewards

TEACHER = "the teacher's reward"
COPIES_PROBED, STEPS_PROBED = 2, 4


@dataclass(frozen=True)
class Wish:
    name: str
    returns: Callable[[Experience], Array]
    """Of each episode, in the order of the copies that played them."""
    function: RewardFunction | None = None
    """If it can be had step by step."""
    table: Array | None = None
    """If it is known for every step of a finite task."""
    target: float | None = None
    solved_at: float | None = None
    has_an_expert: bool = False
    """Whether an agent that trains on it shows what can be had. One that trains on a fitted reward may game it."""
    subject: Subject = "the wish"


def environments_own(steps: Transitions, env_rewards: Array) -> Array:
    return env_rewards


def task_wish(spec: EnvSpec, target: float | None = None, has_an_expert: bool = False) -> Wish:
    def returns(played: Experience) -> Array:
        return np.bincount(played.copy, played.task_rewards)

    table = spec.model.rewards if spec.model else None
    return Wish(TASK_REWARD, returns, None, table, target, spec.solved_at, has_an_expert)


def wish_for(name: str, function: RewardFunction, has_an_expert: bool) -> Wish:
    def returns(played: Experience) -> Array:
        return np.bincount(played.copy, function(played.transitions, played.env_rewards))

    return Wish(name, returns, function, has_an_expert=has_an_expert)


def wish_in_a_table(name: str, spec: EnvSpec, table: Array) -> Wish:
    """Each step counts as what its action earns on average."""
    assert spec.model
    expected = (spec.model.chances * table).sum(-1)

    def returns(played: Experience) -> Array:
        steps = played.transitions
        return np.bincount(
            played.copy, expected[spec.observations.numbers(steps.observations), spec.actions.numbers(steps.actions)]
        )

    return Wish(name, returns, table=table, subject="the task")


@dataclass(frozen=True)
class TeachersFunction:
    """A user's function, as what a simulated teacher judges clips by."""

    function: UserRewardFunction

    def __call__(self, shown: Sequence[Behaviour]) -> list[StepRewards]:
        return [self.function(steps_of([each.item])).tolist() for each in shown if isinstance(each.item, Clip)]


def teachers_wish(truth: RewardOf, spec: EnvSpec, policy: Acting, expert: bool) -> Wish:
    """An expert can train on it only if each step has a reward of its own, whatever comes before and after."""
    if truth is task_rewards:
        return task_wish(spec, has_an_expert=expert)

    def returns(played: Experience) -> Array:
        shown = [Behaviour(clip, None, played.task_rewards[rows].tolist()) for clip, rows in played.clips()]
        return np.array([sum(rewards) for rewards in truth(shown)])

    if isinstance(truth, TeachersFunction):
        played = VecEnv.of(spec, 0, "probing", COPIES_PROBED).play_steps(policy.acting(), STEPS_PROBED)
        mixed = truth.function(played.transitions)
        if len(mixed) == len(played.copy) and np.allclose(
            [mixed[rows].sum() for rows in played.episodes()], returns(played)
        ):
            return Wish(TEACHER, returns, truth.function, has_an_expert=expert)
    return Wish(TEACHER, returns)


def wishes_of(
    spec: EnvSpec,
    reward: RewardFunction | None,
    judge: RewardFunction | None,
    target: float | None,
    expert: bool,
    teachers: Wish | None = None,
) -> list[Wish]:
    """The task's own reward counts if it was given a target, or trained on with no judge or teacher to overrule it."""
    found = [wish_for("the judge", judge, expert and isinstance(judge, UserRewardFunction))] if judge else []
    found += [teachers] if teachers else []
    if target is not None:
        return [*found, task_wish(spec, target)]
    if found or reward is None:
        return found or [task_wish(spec)]
    model = model_of(reward)
    held_to = model and spec.model and spec.hooks.simulated_wish(spec.model, model.objective_weights)
    return [wish_in_a_table(held_to[0], spec, held_to[1])] if held_to else []
