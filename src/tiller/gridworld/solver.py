"""A grid as a finite model, with its simulated teacher's ratings and the exact figures of a policy."""

from typing import Any

import numpy as np

from tiller.agents.envs.planning import FiniteModel, Outcome
from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.gridworld.grid import Grid
from tiller.gridworld.layout import MOVES
from tiller.gridworld.rules import State

MOST_STATES = 300_000
RATED = "progress", "safety", "efficiency"


class ExactGrid:
    """Every state of a grid, numbered, with the `model` of its dynamics."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.rules, self.observations = grid, grid.rules, FlatSpace(grid.observation_space)
        self.states = {self.number(state): state for state in self.rules.states()}
        self._reached: dict[int, State] = {}
        table = {number: self._outcomes(state) for number, state in self.states.items()}
        self.model = FiniteModel.tabulate(int(self.observations.count), len(MOVES), table)
        beginnings = [
            self.rules.beginning(cell, goal) for goal in self.rules.goal_choices for cell in grid.free_starts(goal)
        ]
        self.free_starts = np.array([self.number(state) for state in beginnings or [grid.usual_start()]])

    def number(self, state: State) -> int:
        return self.observations.number(self.rules.observe(state))

    def ratings(self) -> Array:
        """Return the simulated teacher's ratings for arriving in each state, `[states, objectives]`."""
        rules, table = self.rules, np.zeros((int(self.observations.count), len(RATED)))
        for number, state in (self.states | self._reached).items():
            safety = -5.0 if state.cell in rules.layout.obstacles else 0.0
            table[number] = -rules.distance_left(state), safety, 10.0 if rules.at_goal(state) else -1.0
        return table

    def rated_rewards(self, weights: Array | None = None) -> Array:
        """Return the weighted sum of the ratings as rewards, `[states, actions, outcomes]`.

        By default each weighs 1.
        """
        by_state: Array = self.ratings() @ (np.ones(len(RATED)) if weights is None else weights)
        rewards: Array = by_state[self.model.next_states]
        return rewards

    def path(self, actions: Array, start: State) -> list[State]:
        """Where a policy goes if it never slips, until it finishes or comes round again."""
        states, seen = [start], set()
        while states[-1] not in seen and not self.rules.is_done(states[-1]):
            seen.add(states[-1])
            states.append(self.rules.move(states[-1], int(actions[self.number(states[-1])]))[0])
        return states

    def verdict(self, actions: Array, rewards: Array, gamma: float) -> dict[str, Any]:
        """Compare the policy `actions`, `[states]`, with the optimum for `rewards`, over every free start."""
        found = self.model.against_optimum(actions, rewards, gamma, self.free_starts)
        figures: dict[str, Any] = {
            "regret": found.pop("regret"),
            "discounted_return": found,
            "free_starts": len(self.free_starts),
        }
        if self.rules.ends:
            figures["reach_the_goal"] = int(self.model.can_terminate(actions)[self.free_starts].sum())
        layout = self.rules.layout
        if len(self.states) == len(layout.open_cells()) - len(layout.goals) and not self.rules.moving_goal:
            safest = layout.distances(layout.goals, avoiding=layout.obstacles)
            paths = [self.path(actions, self.states[start]) for start in self.free_starts]
            figures["by_a_shortest_safe_path"] = sum(
                self.rules.is_done(path[-1])
                and len(path) - 1 == safest.get(path[0].cell)
                and not layout.obstacles & {state.cell for state in path}
                for path in paths
            )
        return figures

    def _outcomes(self, state: State) -> list[list[Outcome]]:
        results = []
        for action in range(len(MOVES)):
            reached, reward, done = self.rules.move(state, action)
            self._reached[number := self.number(reached)] = reached
            results.append((number, reward, done))
        slipped = [(self.grid.slip / len(MOVES), *result) for result in results if self.grid.slip]
        return [[(1 - self.grid.slip, *result), *slipped] for result in results]
