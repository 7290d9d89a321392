"""Exact answers for a finite environment whose dynamics are known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.envs.transitions import Transitions

TOLERANCE, MOST_SWEEPS = 1e-10, 5000
FAR_SIGHTED = 0.99
Outcome = tuple[float, int, float, bool]
"""One result of an action: its probability, the next state, the reward, and whether the task terminates."""


@dataclass(frozen=True)
class FiniteModel:
    """The dynamics and rewards of a finite environment, as arrays of `[states, actions, outcomes]`.

    An outcome is one of the things that may follow an action. States and actions have the numbers that their
    `FlatSpace` gives them.
    """

    chances: Array
    next_states: Array
    rewards: Array
    terminated: Array
    acting: Array
    """The states in which an agent can find itself with a move to make."""

    @classmethod
    def tabulate(cls, states: int, actions: int, table: Mapping[int, Sequence[Iterable[Outcome]]]) -> "FiniteModel":
        """Build a model from the outcomes of each action, `table[state][action]`. Terminal states may be left out."""
        listed = {state: [list(outcomes) for outcomes in row] for state, row in table.items()}
        block = np.zeros((states, actions, max(len(each) for row in listed.values() for each in row), 4))
        for state, row in listed.items():
            for action, outcomes in enumerate(row):
                block[state, action, : len(outcomes)] = outcomes
        chances, next_states, rewards, terminated = np.moveaxis(block, -1, 0)
        return cls(chances, next_states.astype(int), rewards, terminated.astype(bool), np.array(list(table)))

    def transitions(self, observations: FlatSpace, actions: FlatSpace) -> tuple[Transitions, tuple[Array, ...]]:
        """Return every transition that can happen, and its index (state, action, outcome) in the arrays."""
        places, states = np.nonzero(self.chances), observations.every()
        steps = states[places[0]], actions.every()[places[1]], states[self.next_states[places]], self.terminated[places]
        return Transitions(*steps), places

    def action_values(self, values: Array, rewards: Array, gamma: float) -> Array:
        """Q(s, a) = Σ_s′ P(s′ | s, a)·(r + γ·V(s′)), with V = 0 after termination."""
        found: Array = (self.chances * (rewards + gamma * values[self.next_states] * ~self.terminated)).sum(-1)
        return found

    def solve(self, rewards: Array, gamma: float, policy: Array | None = None) -> Array:
        """Find the action values by value iteration.

        Args:
            rewards: `[states, actions, outcomes]`.
            gamma: The discount.
            policy: Probabilities, `[states, actions]`, to evaluate by V ← Σ_a π·Q. With None, V ← max_a Q gives Q*.

        Returns:
            Q, `[states, actions]`.
        """
        values = np.zeros(len(self.chances))
        for _ in range(MOST_SWEEPS):
            action_values = self.action_values(values, rewards, gamma)
            values, before = action_values.max(1) if policy is None else (policy * action_values).sum(1), values
            if np.abs(values - before).max() <= TOLERANCE * np.abs(values).max():
                break
        return action_values

    def against_optimum(self, actions: Array, rewards: Array, gamma: float, starts: Array) -> dict[str, float]:
        """Compare the policy that takes `actions`, `[states]`, with the optimal one and with random play.

        Returns:
            The mean discounted return over `starts` of "policy", "optimal" and "random", and the "regret", which is
            (optimal − policy) / (optimal − random).
        """
        count = self.chances.shape[1]
        policies = {"policy": np.eye(count)[actions], "random": np.full((len(actions), count), 1 / count)}
        returns = {"optimal": float(self.solve(rewards, gamma).max(1)[starts].mean())}
        for name, policy in policies.items():
            returns[name] = float((policy * self.solve(rewards, gamma, policy)).sum(1)[starts].mean())
        room = returns["optimal"] - returns["random"]
        return {**returns, "regret": round((returns["optimal"] - returns["policy"]) / room, 8) + 0.0 if room else 0.0}

    def can_terminate(self, actions: Array | None = None) -> Array:
        """For each state, whether some chain of outcomes ends the task, under these actions or under any."""
        possible = self.chances > 0
        if actions is not None:
            possible = possible & np.eye(possible.shape[1], dtype=bool)[actions][..., None]
        able: Any = np.zeros(len(possible), bool)
        while ((wider := (possible & (self.terminated | able[self.next_states])).any((1, 2))) != able).any():
            able = wider
        return np.asarray(able)

    def best_loop(self, rewards: Array) -> tuple[list[int], float]:
        """The states of the best-rewarded cycle that never terminates, and its mean reward a step.

        It follows a far-sighted agent to whom ending is worth nothing. Under slip it takes the likeliest outcomes.
        """
        actions = self.solve(rewards * ~self.terminated, FAR_SIGHTED).argmax(1)
        chosen = np.arange(len(actions)), actions
        likeliest = *chosen, self.chances[chosen].argmax(1)
        step_reward = (self.chances * rewards * ~self.terminated)[chosen].sum(1)
        following = dict(
            zip(
                self.acting.tolist(),
                np.where(self.terminated[likeliest], -1, self.next_states[likeliest])[self.acting].tolist(),
                strict=True,
            )
        )
        loops: list[list[int]] = []
        for state in self.acting.tolist():
            path = []
            while state in following:
                path.append(state)
                state = following.pop(state)
            loops += [path[path.index(state) :]] if state in path else []
        return max(
            ((loop, float(step_reward[loop].mean())) for loop in loops), key=lambda found: found[1], default=([], 0.0)
        )
