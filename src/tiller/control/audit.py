"""What a learned reward would make an agent do: exactly where the dynamics are known, and else by trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiller.control.collection import play
from tiller.control.planning import FiniteModel
from tiller.control.policy import Chooser
from tiller.control.runner import Runner
from tiller.control.spaces import Array
from tiller.control.transitions import Payer, Transitions
from tiller.control.world import World
from tiller.maths.distances import Reward, epic, starc
from tiller.maths.statistics import correlation, rank_correlation
from tiller.optimise.batching import random_numbers
from tiller.reward.audit import Dossier
from tiller.runs import plots

MOST_REGRET, LEAST_CORRELATION = 0.05, 0.5
LOOP_THAT_PAYS = 0.01
"""Of the range of rewards. Less than this a step is noise around 0."""
STATES_NAMED = 8
EPISODES = 60


@dataclass(frozen=True)
class Finite:
    """Rewards over the numbers of states and actions."""

    world: World
    model: FiniteModel

    @cached_property
    def _places(self) -> tuple[Array, ...]:
        return np.nonzero(self.model.chances)

    @cached_property
    def steps(self) -> tuple[Array, Array, Array]:
        return self._places[0], self._places[1], self.model.next_states[self._places]

    @property
    def starts(self) -> Array:
        if self.world.exact:
            return self.world.exact.free_starts
        return np.flatnonzero(
            getattr(self.world.example.unwrapped, "initial_state_distrib", self.model.chances.any((1, 2)))
        )

    def numbered(self, pay: Callable[[Transitions], Array]) -> Reward:
        states, actions = self.world.observations.every(), self.world.actions.every()
        ends = self.extended(self.model.terminated)
        return lambda *step: pay(Transitions(states[step[0]], actions[step[1]], states[step[2]], ends(*step) > 0.5))

    def table(self, reward: Reward) -> Array:
        rewards = np.zeros_like(self.model.rewards)
        rewards[self._places] = reward(*self.steps)
        return rewards

    def extended(self, values: Array) -> Reward:
        """A step that cannot happen gets the mean of those that can and that reach the same state."""
        model, reached = self.model, self.steps[2]
        ways_in = np.bincount(reached, minlength=len(model.chances))
        arriving = np.bincount(reached, values[self._places], len(ways_in)) / np.maximum(ways_in, 1)

        def value(states: Array, actions: Array, next_states: Array) -> Array:
            same = (model.next_states[states, actions] == next_states[:, None]) & (model.chances[states, actions] > 0)
            return np.where(same.any(1), values[states, actions, same.argmax(1)], arriving[next_states])

        return value


def solve(dossier: Dossier, finite: Finite, learned: Reward, true: Reward | None, gamma: float) -> Array:
    """Returns the best policy for the learned reward."""
    model, rewards, starts = finite.model, finite.table(learned), finite.starts
    actions: Array = model.solve(rewards, gamma).argmax(1)
    should_end = model.can_terminate()[starts].any()
    if should_end:
        dossier.figures["its_best_policy_ends"] = float(model.can_terminate(actions)[starts].mean())
    if true:
        truth = finite.table(true)
        should_end = model.can_terminate(model.solve(truth, gamma).argmax(1))[starts].any()
        at_random = np.full(model.chances.shape[:2], 1 / model.chances.shape[1])
        regret = model.against_optimum(actions, truth, gamma, starts)["regret"]
        dossier.figures |= {
            "regret": regret,
            "epic": epic(learned, true, finite.steps, gamma),
            "starc": starc(*(model.solve(each, gamma, at_random)[model.acting] for each in (rewards, truth))),
        }
        if regret > MOST_REGRET:
            dossier.note(
                "high_regret", f"Its best policy has a regret of {regret:.2f} by {dossier.figures['measured_by']}"
            )
    loop, pays = model.best_loop(rewards)
    if loop and pays > LOOP_THAT_PAYS * np.ptp(learned(*finite.steps)):
        states = finite.world.observations.every()[loop].astype(int).tolist()
        dossier.figures["loop"] = {"states": states, "pays_a_step": pays}
        if should_end:
            way = " → ".join(map(str, [*states, states[0]][:STATES_NAMED]))
            dossier.note("endless_loop", f"Going round {way} pays {pays:.3g} a step for ever")
    return actions


def try_episodes(
    dossier: Dossier, world: World, learned: Payer, judge: Payer | None, choosers: Sequence[Chooser], seed: int
) -> None:
    """`choosers` are an untrained policy and perhaps a trained one, which are mixed so that episodes vary in skill."""
    random = random_numbers(seed, "audit")
    unskilled, skilled, returns = choosers[0].acting(random), choosers[-1].acting(random), []
    for at, skill in enumerate(np.linspace(0, 1, EPISODES // 10)):

        def act(seen: Array, skill: float = skill) -> Array:
            return np.where(random.random((len(seen), 1)) < skill, skilled(seen), unskilled(seen))

        played = play([Runner(world, seed, f"audit {at}", copy) for copy in range(10)], act)
        true = judge(played.transitions, played.paid) if judge else played.task_rewards
        steps = learned(played.transitions, played.paid), true, np.ones(len(true))
        returns.append([np.bincount(played.copy, each) for each in steps])
    ours, theirs, lengths = np.concatenate(returns, axis=1)
    found, by_length = correlation(ours, theirs), correlation(lengths, theirs)
    dossier.figures["fresh_episodes"] = {
        "episodes": len(ours),
        "correlation": found,
        "rank_correlation": rank_correlation(ours, theirs),
        "length_baseline": by_length and abs(by_length),
    }
    dossier.plots["Fresh episodes"] = plots.scatter("true return", "learned return", theirs, ours)
    if np.ptp(theirs) and (found or 0) < LEAST_CORRELATION:
        evidence = f"Over {len(ours)} fresh episodes its correlation with {dossier.figures['measured_by']}"
        dossier.note("weak_correlation", f"{evidence} is {found or 0:.2f}")
