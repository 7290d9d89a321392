"""A grid as a plain Gymnasium environment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tiller.errors import TillerError, brief
from tiller.gridworld.layout import MOVES, Cell, Layout, as_cells, read_map
from tiller.gridworld.rules import Rewards, Rules, State
from tiller.gridworld.shaping import PARTS, GridStep

STANDARD_MAP = """
......
......
..SX..
.X....
...X..
.....G
"""
GOALS_WITH_STARTS_KEPT = 128
COLOURS = {
    "free": (245, 246, 248),
    "wall": (52, 60, 72),
    "obstacle": (226, 96, 84),
    "checkpoint": (176, 150, 222),
    "subgoal": (240, 196, 80),
    "goal": (76, 175, 110),
    "agent": (40, 110, 210),
}


class Grid(gym.Env[NDArray[Any], Any]):
    """An agent that walks on a grid to a goal. docs/grids.md describes the options."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012 (Gymnasium reads it off the class)

    def __init__(
        self,
        map: str | Path | None = None,
        size: int | Sequence[int] | None = None,
        *,
        walls: Any = None,
        obstacles: Any = None,
        start: Any = None,
        goal: Any = None,
        subgoals: Any = None,
        checkpoints: Any = None,
        start_range: Any = None,
        goal_range: Any = None,
        random_starts: bool = False,
        moving_goal: bool = False,
        fixed_length: bool = False,
        slip: float = 0.0,
        max_steps: int | None = None,
        step_reward: float = -1.0,
        obstacle_reward: float = -5.0,
        subgoal_reward: float = 5.0,
        goal_reward: float = 10.0,
        shaping: str | Sequence[str] = (),
        gamma: float = 0.95,
        render_mode: str | None = None,
    ) -> None:
        given = {"walls": walls, "obstacles": obstacles, "starts": start, "goals": goal}
        layout = _lay_out(map, size, given | {"subgoals": subgoals, "checkpoints": checkpoints})
        if goal_range is not None:
            layout, moving_goal = replace(layout, goals=_free_within(layout, goal_range, "goal_range")), True
        if start_range is not None:
            layout = replace(layout, starts=_free_within(layout, start_range, "start_range"))
        self.rules = Rules(
            layout, moving_goal, Rewards(step_reward, obstacle_reward, subgoal_reward, goal_reward), not fixed_length
        )
        self._starts = lru_cache(GOALS_WITH_STARTS_KEPT)(self._starts_for)
        self._stated_starts = () if random_starts else layout.starts
        self._require_a_way(checked=() if start_range is not None else self._stated_starts)

        self._shaping = dict.fromkeys([shaping] if isinstance(shaping, str) else shaping)
        self._shaping |= {"checkpoints": None} if layout.checkpoints else {}
        if unknown := self._shaping.keys() - PARTS.keys():
            raise TillerError(f"there is no shaping called {min(unknown)!r}; use {', '.join(PARTS)}")
        if not 0 <= slip <= 1:
            raise TillerError(f"slip is a chance, from 0 to 1, not {slip}")
        self.slip, self._gamma, self.render_mode = slip, gamma, render_mode
        self.max_steps = max_steps or max(100, 2 * layout.rows * layout.columns * (1 + len(layout.subgoals)))
        self.observation_space = gym.spaces.MultiDiscrete(self.rules.observation_sizes())
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._outcomes: dict[tuple[State, int], tuple[State, float, bool, NDArray[Any]]] = {}
        self._extras: dict[tuple[State, State, bool], dict[str, float]] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        """Begin an episode. `options` may name the "start" cell."""
        super().reset(seed=seed)
        goal = self._draw(self.rules.goal_choices)
        start = (
            as_cells(options["start"], "start")[0] if options and "start" in options else self._draw(self._starts(goal))
        )
        if not self.rules.layout.holds(start) or start in self.rules.layout.walls:
            raise TillerError(f"cannot start at {start}, which is a wall or outside the grid")
        self.state, self._steps, self._visited = self.rules.beginning(start, goal), 0, {start}
        return np.array(self.rules.observe(self.state)), {}

    def step(self, action: int) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        """Move one cell. With chance `slip`, the action is replaced by one of the four at random."""
        if action not in range(len(MOVES)):
            raise TillerError(f"the grid's actions are 0 to 3, not {brief(action)}")
        if self.slip and self.np_random.random() < self.slip:
            action = self._draw(range(len(MOVES)))
        state, move = self.state, (self.state, int(action))
        if (outcome := self._outcomes.get(move)) is None:
            moved = self.rules.move(*move)
            outcome = self._outcomes[move] = *moved, np.array(self.rules.observe(moved[0]))
        self.state, reward, terminated, observation = outcome
        extras = self._shape(state, self.state) if self._shaping else {}
        self._steps += 1
        truncated = self._steps >= self.max_steps and not terminated
        info = {"task_reward": reward, "shaping": extras}
        return observation.copy(), reward + sum(extras.values()), terminated, truncated, info

    def render(self) -> Any:
        layout = self.rules.layout
        kinds = [
            [self.kind_of((row, column), self.state) for column in range(layout.columns)] for row in range(layout.rows)
        ]
        row, column = self.state.cell
        if self.render_mode == "ansi":
            kinds[row][column] = "agent"
            marks = dict(zip(COLOURS, ".#XC?GA", strict=True))
            return "".join("".join(marks[kind] for kind in line) + "\n" for line in kinds)
        if self.render_mode != "rgb_array":
            return None
        side = max(4, 384 // max(layout.rows, layout.columns))
        image = np.array([[COLOURS[kind] for kind in line] for line in kinds], np.uint8).repeat(side, 0).repeat(side, 1)
        image[::side] = image[:, ::side] = 205
        offsets = np.arange(side) - side / 2
        disc = np.hypot(offsets[:, None], offsets) < 0.36 * side
        image[row * side : (row + 1) * side, column * side : (column + 1) * side][disc] = COLOURS["agent"]
        return image

    def kind_of(self, cell: Cell, state: State) -> str:
        layout = self.rules.layout
        uncollected = [
            place for place, collected in zip(layout.checkpoints, state.collected, strict=True) if not collected
        ]
        places = {"wall": layout.walls, "subgoal": layout.subgoals[state.stage :], "goal": self.rules.goals(state)}
        places |= {"obstacle": layout.obstacles, "checkpoint": uncollected}
        return next((kind for kind, cells in places.items() if cell in cells), "free")

    def free_starts(self, goal: Cell | None) -> list[Cell]:
        """Cells with nothing on them, from which the task can be finished."""
        layout = self.rules.layout
        taken = {
            *layout.obstacles,
            *layout.subgoals,
            *layout.checkpoints,
            *self.rules.goals(self.rules.beginning((0, 0), goal)),
        }
        return self._able([cell for cell in layout.open_cells() if cell not in taken], goal)

    def usual_start(self) -> State:
        goal = self.rules.goal_choices[-1]
        return self.rules.beginning((self._able(self.rules.layout.starts, goal) or self._starts(goal))[0], goal)

    def _starts_for(self, goal: Cell | None) -> list[Cell]:
        return self._able(self._stated_starts, goal) if self._stated_starts else self.free_starts(goal)

    def _able(self, cells: Sequence[Cell], goal: Cell | None) -> list[Cell]:
        return [cell for cell in cells if self.rules.can_finish(cell, goal)]

    def _require_a_way(self, checked: Sequence[Cell]) -> None:
        rules = self.rules
        if rules.moving_goal and len(self._stated_starts) == 1:  # a goal is never drawn under the agent
            rules.goal_choices = (
                tuple(goal for goal in rules.goal_choices if goal != self._stated_starts[0]) or rules.goal_choices
            )
        taken = {*rules.layout.obstacles, *rules.layout.subgoals, *rules.layout.checkpoints}
        free = [cell for cell in rules.layout.open_cells() if cell not in taken]
        starts = self._stated_starts or free
        for goal in rules.goal_choices:
            stuck = [
                cell
                for cell in checked
                if not (rules.can_finish(cell, goal) or rules.at_goal(rules.beginning(cell, goal)))
            ]
            ends = () if self._stated_starts else rules.goals(rules.beginning((0, 0), goal))
            if stuck or not any(rules.can_finish(cell, goal) and cell not in ends for cell in starts):
                stops = " then ".join(map(str, (*rules.layout.subgoals, goal or rules.layout.goals[0])))
                origin = f"the start {stuck[0]}" if stuck else "any other start"
                raise TillerError(f"the goal cannot be reached: there is no way from {origin} to {stops}")

    def _shape(self, state: State, reached: State) -> dict[str, float]:
        step = state, reached, reached.cell not in self._visited
        self._visited.add(reached.cell)
        if step not in self._extras:
            self._extras[step] = {name: PARTS[name](GridStep(self.rules, *step, self._gamma)) for name in self._shaping}
        return self._extras[step].copy()

    def _draw(self, choices: Sequence[Any]) -> Any:
        return choices[int(self.np_random.random() * len(choices))] if len(choices) > 1 else choices[0]


def _lay_out(text: str | Path | None, size: int | Sequence[int] | None, given: dict[str, Any]) -> Layout:
    """Make the layout.

    Cells that are `given` replace the map's. A bare size has a start and a goal in opposite corners.
    """
    cells: dict[str, Any] = {name: as_cells(value, name) for name, value in given.items() if value is not None}
    cells |= {name: frozenset(cells[name]) for name in ("walls", "obstacles") if name in cells}
    if size is None:
        return replace(read_map(STANDARD_MAP if text is None else text), **cells)
    if text is not None:
        raise TillerError("a map has its own size; give a map or a size")
    ((rows, columns),) = as_cells((size, size) if isinstance(size, int) else size, "size")
    empty = {"walls": frozenset(), "obstacles": frozenset(), "subgoals": (), "checkpoints": ()}
    return Layout(rows, columns, **{**empty, "starts": ((0, 0),), "goals": ((rows - 1, columns - 1),), **cells})


def _free_within(layout: Layout, corners: Any, name: str) -> tuple[Cell, ...]:
    ends = as_cells(corners, name)
    if len(ends) != 2 or not all(map(layout.holds, ends)):
        raise TillerError(
            f"{name} should be two corners within the grid, such as [[0, 0], [2, 3]], not {brief(corners)}"
        )
    cells = product(*(range(min(side), max(side) + 1) for side in zip(*ends, strict=True)))
    taken = {*layout.walls, *layout.obstacles, *layout.subgoals}
    if not (free := tuple((row, column) for row, column in cells if (row, column) not in taken)):
        raise TillerError(f"{name} {brief(corners)} holds no free cell")
    return free
