"""What a learned reward would make an agent do: exactly where the dynamics are known, and else by trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiller.agents.envs.planning import FiniteModel
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Transitions
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.policy import Acting
from tiller.agents.reward.functions import RewardFunction
from tiller.maths.distances import StepReward, epic, starc
from tiller.maths.statistics import correlation, rank_correlation
from tiller.monitoring import plots
from tiller.reward.evaluation.audit import AuditReport
from tiller.training.seeds import random_numbers

MOST_REGRET, LEAST_CORRELATION = 0.05, 0.5
LEAST_LOOP_REWARD = 0.01
"""As a share of the range of rewards. Less than this a step is noise around 0."""
STATES_NAMED = 8
EPISODES = 60


@dataclass(frozen=True)
class FiniteRewards:
    """Converts a finite task's rewards between tables and functions of (state, action, next state) numbers."""

    spec: EnvSpec
    model: FiniteModel

    @cached_property
    def _places(self) -> tuple[Array, ...]:
        return np.nonzero(self.model.chances)

    @cached_property
    def steps(self) -> tuple[Array, Array, Array]:
        return self._places[0], self._places[1], self.model.next_states[self._places]

    @property
    def starts(self) -> Array:
        if (starts := self.spec.hooks.starts()) is not None:
            return starts
        return np.flatnonzero(
            getattr(self.spec.example.unwrapped, "initial_state_distrib", self.model.chances.any((1, 2)))
        )

    def numbered(self, reward_function: Callable[[Transitions], Array]) -> StepReward:
        states, actions = self.spec.observations.every(), self.spec.actions.every()
        ends = self.extended(self.model.terminated)
        return lambda *step: reward_function(
            Transitions(states[step[0]], actions[step[1]], states[step[2]], ends(*step) > 0.5)
        )

    def table(self, reward: StepReward) -> Array:
        rewards = np.zeros_like(self.model.rewards)
        rewards[self._places] = reward(*self.steps)
        return rewards

    def extended(self, values: Array) -> StepReward:
        """Turn a table of `[states, actions, outcomes]` into a function that takes any step, as EPIC needs.

        A step that cannot happen gets the mean of those that can and that reach the same state.
        """
        model, reached = self.model, self.steps[2]
        ways_in = np.bincount(reached, minlength=len(model.chances))
        arriving = np.bincount(reached, values[self._places], len(ways_in)) / np.maximum(ways_in, 1)

        def value(states: Array, actions: Array, next_states: Array) -> Array:
            same = (model.next_states[states, actions] == next_states[:, None]) & (model.chances[states, actions] > 0)
            return np.where(same.any(1), values[states, actions, same.argmax(1)], arriving[next_states])

        return value


def solve(
    report: AuditReport, finite: FiniteRewards, learned: StepReward, true: StepReward | None, gamma: float
) -> Array:
    """Find the optimal policy for the learned reward, and add its regret and any endless cycle to the report.

    Returns:
        That policy's action in each state, `[states]`.
    """
    model, rewards, starts = finite.model, finite.table(learned), finite.starts
    actions: Array = model.solve(rewards, gamma).argmax(1)
    should_end = model.can_terminate()[starts].any()
    if should_end:
        report.figures["its_best_policy_ends"] = float(model.can_terminate(actions)[starts].mean())
    if true:
        truth = finite.table(true)
        should_end = model.can_terminate(model.solve(truth, gamma).argmax(1))[starts].any()
        at_random = np.full(model.chances.shape[:2], 1 / model.chances.shape[1])
        regret = model.against_optimum(actions, truth, gamma, starts)["regret"]
        report.figures |= {
            "regret": regret,
            "epic": epic(learned, true, finite.steps, gamma),
            "starc": starc(*(model.solve(each, gamma, at_random)[model.acting] for each in (rewards, truth))),
        }
        if regret > MOST_REGRET:
            report.note(
                "high_regret", f"Its best policy has a regret of {regret:.2f} by {report.figures['measured_by']}"
            )
    loop, step_reward = model.best_loop(rewards)
    if loop and step_reward > LEAST_LOOP_REWARD * np.ptp(learned(*finite.steps)):
        states = finite.spec.observations.every()[loop].astype(int).tolist()
        report.figures["loop"] = {"states": states, "pays_a_step": step_reward}
        if should_end:
            way = " → ".join(map(str, [*states, states[0]][:STATES_NAMED]))
            report.note("endless_loop", f"Going round {way} earns {step_reward:.3g} a step for ever")
    return actions


def try_episodes(
    report: AuditReport,
    spec: EnvSpec,
    learned: RewardFunction,
    judge: RewardFunction | None,
    policies: Sequence[Acting],
    seed: int,
) -> None:
    """Add to the report how well the learned return follows the true one, or the judge's, over fresh episodes.

    `policies` are an untrained policy and perhaps a trained one, which are mixed so that the episodes vary in skill.
    """
    random = random_numbers(seed, "audit")
    unskilled, skilled, returns = policies[0].acting(random), policies[-1].acting(random), []
    for at, skill in enumerate(np.linspace(0, 1, EPISODES // 10)):

        def act(seen: Array, masks: Array | None = None, skill: float = skill) -> Array:
            return np.where(random.random((len(seen), 1)) < skill, skilled(seen, masks), unskilled(seen, masks))

        played = VecEnv.of(spec, seed, f"audit {at}", 10).play_episodes(act)
        true = judge(played.transitions, played.env_rewards) if judge else played.task_rewards
        steps = learned(played.transitions, played.env_rewards), true, np.ones(len(true))
        returns.append([np.bincount(played.copy, each) for each in steps])
    ours, theirs, lengths = np.concatenate(returns, axis=1)
    found, by_length = correlation(ours, theirs), correlation(lengths, theirs)
    report.figures["fresh_episodes"] = {
        "episodes": len(ours),
        "correlation": found,
        "rank_correlation": rank_correlation(ours, theirs),
        "length_baseline": by_length and abs(by_length),
    }
    report.plots["Fresh episodes"] = plots.scatter("true return", "learned return", theirs, ours)
    if np.ptp(theirs) and (found or 0) < LEAST_CORRELATION:
        evidence = f"Over {len(ours)} fresh episodes its correlation with {report.figures['measured_by']}"
        report.note("weak_correlation", f"{evidence} is {found or 0:.2f}")
