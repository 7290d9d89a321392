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
from tiller.monitoring.measurements import INTENT, TASK, Subject
from tiller.teachers.simulated import task_rewards

TEACHER = "the teacher's reward"
COPIES_PROBED, STEPS_PROBED = 2, 4


@dataclass(frozen=True)
class Criterion:
    """A reward by which an agent is measured, with what is known of how much of it can be earned."""

    name: str
    returns: Callable[[Experience], Array]
    """Gives the return of each episode of a rollout, `[copies]`, in which each copy played one."""
    function: RewardFunction | None = None
    """The reward, if it can be had step by step."""
    table: Array | None = None
    """The reward of a finite task, `[states, actions, outcomes]`, if that is known."""
    target: float | None = None
    """The return that the user calls enough."""
    solved_at: float | None = None
    """The return at which Gymnasium counts the task as solved."""
    has_an_expert: bool = False
    """Whether an agent that trains on it shows what can be had. One that trains on a reward model may game it."""
    subject: Subject = INTENT
    """How near it is to what the user wants."""


def env_reward(steps: Transitions, env_rewards: Array) -> Array:
    """The environment's own reward, with the signature of a `RewardFunction`."""
    return env_rewards


def task_criterion(spec: EnvSpec, target: float | None = None, has_an_expert: bool = False) -> Criterion:
    def returns(played: Experience) -> Array:
        return np.bincount(played.copy, played.task_rewards)

    table = spec.model.rewards if spec.model else None
    return Criterion(TASK_REWARD, returns, None, table, target, spec.solved_at, has_an_expert)


def function_criterion(name: str, function: RewardFunction, has_an_expert: bool) -> Criterion:
    def returns(played: Experience) -> Array:
        return np.bincount(played.copy, function(played.transitions, played.env_rewards))

    return Criterion(name, returns, function, has_an_expert=has_an_expert)


def table_criterion(name: str, spec: EnvSpec, table: Array) -> Criterion:
    """Make a criterion from a finite task's rewards. Each step counts as what its action earns on average."""
    assert spec.model
    expected = (spec.model.chances * table).sum(-1)

    def returns(played: Experience) -> Array:
        steps = played.transitions
        return np.bincount(
            played.copy, expected[spec.observations.numbers(steps.observations), spec.actions.numbers(steps.actions)]
        )

    return Criterion(name, returns, table=table, subject=TASK)


@dataclass(frozen=True)
class TeachersFunction:
    """A user's reward function, as the true reward that a simulated teacher scores clips by."""

    function: UserRewardFunction

    def __call__(self, shown: Sequence[Behaviour]) -> list[StepRewards]:
        return [self.function(steps_of([each.item])).tolist() for each in shown if isinstance(each.item, Clip)]


def teacher_criterion(truth: RewardOf, spec: EnvSpec, policy: Acting, expert: bool) -> Criterion:
    """Make a criterion from a simulated teacher's true reward.

    An expert can train on it only if each step has a reward of its own, whatever comes before and after. A few steps of
    `policy` test that.
    """
    if truth is task_rewards:
        return task_criterion(spec, has_an_expert=expert)

    def returns(played: Experience) -> Array:
        shown = [Behaviour(clip, None, played.task_rewards[rows].tolist()) for clip, rows in played.clips()]
        return np.array([sum(rewards) for rewards in truth(shown)])

    if isinstance(truth, TeachersFunction):
        played = VecEnv.of(spec, 0, "probing", COPIES_PROBED).play_steps(policy.acting(), STEPS_PROBED)
        mixed = truth.function(played.transitions)
        if len(mixed) == len(played.copy) and np.allclose(
            [mixed[rows].sum() for rows in played.episodes()], returns(played)
        ):
            return Criterion(TEACHER, returns, truth.function, has_an_expert=expert)
    return Criterion(TEACHER, returns)


def criteria_of(
    spec: EnvSpec,
    reward: RewardFunction | None,
    judge: RewardFunction | None,
    target: float | None,
    expert: bool,
    of_the_teacher: Criterion | None = None,
) -> list[Criterion]:
    """Choose what to measure an agent by, given the `reward` that it trained on, which is None for the task's own.

    A judge and a simulated teacher always count. The task's own reward counts if it was given a `target`, or if it was
    trained on and neither of those overrules it.
    """
    found = [function_criterion("the judge", judge, expert and isinstance(judge, UserRewardFunction))] if judge else []
    found += [of_the_teacher] if of_the_teacher else []
    if target is not None:
        return [*found, task_criterion(spec, target)]
    if found or reward is None:
        return found or [task_criterion(spec)]
    model = model_of(reward)
    built_in = model and spec.model and spec.hooks.built_in_teacher_rewards(spec.model, model.objective_weights)
    return [table_criterion(built_in[0], spec, built_in[1])] if built_in else []
