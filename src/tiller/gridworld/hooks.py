"""All that a grid can tell the rest of Tiller: its dynamics, its teacher, its optimum and its pictures."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from tiller.agents.envs.hooks import TASK_REWARD, EnvHooks, Objectives
from tiller.agents.envs.planning import FiniteModel
from tiller.agents.envs.simulation import Simulation
from tiller.agents.envs.spaces import Array, FlatSpace
from tiller.agents.envs.transitions import Act, Transitions
from tiller.feedback.records import OVERALL
from tiller.gridworld.grid import Grid
from tiller.gridworld.pictures import heat_maps, policy_stages
from tiller.gridworld.solver import MOST_STATES, RATED, ExactGrid
from tiller.gridworld.steering import rules_of
from tiller.gridworld.teacher import GridSimulation
from tiller.gridworld.trail import legend_of, with_trail

GRID_GAMMA = 0.95
MOST_STATES_PICTURED = 2500
TEACHERS_REWARD = "the simulated teacher's reward"


class GridHooks(EnvHooks):
    """The `EnvHooks` of a grid. One that is too large to solve exactly tells only what needs no solving."""

    clip_steps = 3
    step_limit_option = "max_steps"

    def __init__(self, grid: Grid) -> None:
        self._grid, self._states = grid, FlatSpace(grid.observation_space)
        self.step_limit = grid.max_steps

    @cached_property
    def exact(self) -> ExactGrid | None:
        return ExactGrid(self._grid) if self._states.count <= MOST_STATES else None

    def options_for(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        options = settings.get("env_option") or {}
        asked = {name: settings[name] for name in ("shaping", "random_starts") if settings.get(name)}
        if asked and callable(settings["env"]):
            return super().options_for(settings)
        if asked or "shaping" in options:  # potential shaping must discount as the learner does
            return {"gamma": settings.get("gamma") or GRID_GAMMA, **options, **asked}
        return {}

    def fingerprint(self) -> Mapping[str, Any]:
        layout = vars(self._grid.rules.layout)
        return {name: sorted(part) if isinstance(part, frozenset) else part for name, part in layout.items()}

    def shaping(self, info: Mapping[str, Any]) -> dict[str, float]:
        terms: dict[str, float] = info["shaping"]
        return terms

    def steering(self) -> Mapping[str, Any]:
        return {"grid": rules_of(self._grid)}

    def annotate(self, frame: Image, observations: Sequence[Any]) -> Image:
        return with_trail(frame, self._grid, observations)

    def legend(self) -> Mapping[str, Sequence[int]]:
        return legend_of(self._grid)

    def finite_model(self) -> FiniteModel | None:
        return self.exact.model if self.exact else None

    def starts(self) -> Array | None:
        return self.exact.free_starts if self.exact else None

    def true_rewards(self, model: FiniteModel, objectives: Objectives) -> tuple[str, Array] | None:
        """Return the simulated teacher's reward, unless there are objectives that it does not rate."""
        if self.exact is None or not set(objectives) <= {*RATED, OVERALL}:
            return None
        return TEACHERS_REWARD, self.exact.rated_rewards(np.array([objectives.get(name, 1.0) for name in RATED]))

    built_in_teacher_rewards = true_rewards

    def state_features(self) -> dict[str, Array] | None:
        if self.exact is None:
            return None
        progress, safety, efficiency = self.exact.ratings().T
        return {"distance": -progress, "obstacle": safety < 0, "goal": efficiency > 0}

    def simulation(self, step_limit: int, gamma: float, seed: int) -> Simulation | None:
        return GridSimulation(self.exact, self.clip_steps, step_limit, gamma, seed) if self.exact else None

    def evaluate_exactly(self, act: Act, objectives: Objectives | None, gamma: float | None) -> dict[str, Any]:
        if (exact := self.exact) is None:
            return {}
        truth = self.true_rewards(exact.model, objectives) if objectives else None
        measure, rewards = truth or (TASK_REWARD, exact.model.rewards)
        verdict = exact.verdict(self._actions(act), rewards, min(gamma or GRID_GAMMA, 0.999))
        return {**verdict, "measured_by": measure}

    def snapshot(self, act: Act) -> list[int] | None:
        return list(self._actions(act).tolist()) if self._states.count <= MOST_STATES_PICTURED else None

    def draw_policies(self, snapshots: Mapping[str, Sequence[int]]) -> Figure | None:
        if self._states.count > MOST_STATES_PICTURED or self.exact is None:
            return None
        return policy_stages(self.exact, {title: np.array(actions, int) for title, actions in snapshots.items()})

    def draw_reward(
        self, learned: Callable[[Transitions], Mapping[str, Array]], is_simulated: bool, in_own_units: bool
    ) -> Figure | None:
        """Draw a heat map of each objective, in which a cell shows the mean over the steps that reach it."""
        if (exact := self.exact) is None:
            return None
        steps, places = exact.model.transitions(self._states, FlatSpace(self._grid.action_space))
        reached = exact.model.next_states[places]
        ways_in = np.bincount(reached, minlength=len(exact.model.chances))
        by_state = {
            name: np.bincount(reached, values, len(ways_in)) / np.where(ways_in, ways_in, np.nan)
            for name, values in learned(steps).items()
        }
        true = {}
        if is_simulated or set(by_state) <= set(RATED):
            ratings = exact.ratings()
            true = {**dict(zip(RATED, ratings.T, strict=True)), OVERALL: ratings.sum(1)}
        return heat_maps(exact, by_state, true, in_own_units)

    def _actions(self, act: Act) -> Array:
        return act(self._states.every())[:, 0].astype(int)
