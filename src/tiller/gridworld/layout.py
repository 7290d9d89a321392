"""Where things are on a grid, from a text map or from settings."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from tiller.errors import TillerError, brief

Cell = tuple[int, int]
MOVES = (0, 1), (0, -1), (1, 0), (-1, 0)
"""Right, left, down, up."""
LEGEND = ". free, # wall, X obstacle, S start, G goal, C checkpoint, 1 to 9 subgoals in order"
MOST_CELLS, MOST_CHECKPOINTS = 250_000, 8


@dataclass(frozen=True)
class Layout:
    """The size of a grid, and the cells of each kind.

    With no `starts`, any free cell is one. Any of the `goals` ends the task, unless each episode draws one of them.
    """

    rows: int
    columns: int
    walls: frozenset[Cell]
    obstacles: frozenset[Cell]
    starts: tuple[Cell, ...]
    goals: tuple[Cell, ...]
    subgoals: tuple[Cell, ...]
    checkpoints: tuple[Cell, ...]

    def __post_init__(self) -> None:
        require_size(self.rows, self.columns)
        for name in "walls", "obstacles", "starts", "goals", "subgoals", "checkpoints":
            for cell in getattr(self, name):
                if not self.holds(cell):
                    raise TillerError(f"{cell} in {name} is outside the {self.rows}×{self.columns} grid")
                if name != "walls" and cell in self.walls:
                    raise TillerError(f"{cell} in {name} is a wall")
        if not self.goals:
            raise TillerError("the grid has no goal; mark one with G")
        if len(self.checkpoints) > MOST_CHECKPOINTS:
            raise TillerError(f"the grid has {len(self.checkpoints)} checkpoints, over the limit of {MOST_CHECKPOINTS}")

    def holds(self, cell: Cell) -> bool:
        return 0 <= cell[0] < self.rows and 0 <= cell[1] < self.columns

    def open_cells(self) -> list[Cell]:
        return [cell for cell in product(range(self.rows), range(self.columns)) if cell not in self.walls]

    def after(self, cell: Cell, action: int) -> Cell:
        target = cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]
        return target if self.holds(target) and target not in self.walls else cell

    def distances(self, targets: Iterable[Cell], avoiding: frozenset[Cell] = frozenset()) -> dict[Cell, int]:
        """The fewest steps to the nearest target, from each cell that has a way there."""
        steps = dict.fromkeys(targets, 0)
        queue = deque(steps)
        while queue:
            cell = queue.popleft()
            for action in range(len(MOVES)):
                if (beside := self.after(cell, action)) not in steps and beside not in avoiding:
                    steps[beside] = steps[cell] + 1
                    queue.append(beside)
        return steps


def require_size(rows: int, columns: int) -> None:
    if min(rows, columns) < 1 or rows * columns > MOST_CELLS:
        raise TillerError(f"a grid has from 1 to {MOST_CELLS:,} cells, not {rows}×{columns}")


def as_cells(value: Any, name: str) -> tuple[Cell, ...]:
    """Read one (row, column), or a list of them. Errors call it `name`."""
    try:
        cells = [value] if len(value) == 2 and all(hasattr(part, "__index__") for part in value) else value
        return tuple((row.__index__(), column.__index__()) for row, column in cells)
    except (TypeError, ValueError, AttributeError):
        raise TillerError(f"{name} should be a (row, column) or a list of them, not {brief(value)}") from None


def read_map(source: str | Path) -> Layout:
    """Read a layout from a file's path, or from the map's own text."""
    name = "the map"
    if isinstance(source, Path) or source.lower().endswith((".txt", ".map")):
        name, path = str(source), Path(source)
        try:
            if path.stat().st_size > 8 * MOST_CELLS:
                raise TillerError(f"{name} is over the limit of {MOST_CELLS:,} cells")
            source = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise TillerError(f"cannot read the map {name} as UTF-8 text: {error}") from None
    lines = [(number, re.sub(r"[\s,;]", "", line).upper()) for number, line in enumerate(source.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line]
    while len(lines) > 1 and len(set(re.findall(r"[ABD-FH-RT-WYZ]", lines[0][1]))) > 1:  # words: a title
        del lines[0]
    if not lines:
        raise TillerError(f"{name} is empty")
    marked: dict[str, list[Cell]] = {mark: [] for mark in ".#XSGC123456789"}
    for row, (number, line) in enumerate(lines):
        for column, mark in enumerate(line):
            if mark not in marked:
                raise TillerError(f"{name}, line {number}: {mark!r} is not a cell; use {LEGEND}")
            marked[mark].append((row, column))
        if len(line) != len(lines[0][1]):
            raise TillerError(
                f"{name}, line {number}: the map is ragged; this row has {len(line)} cells and the first has "
                f"{len(lines[0][1])}. Write . for a free cell"
            )
    if repeated := [digit for digit in "123456789" if len(marked[digit]) > 1]:
        raise TillerError(f"{name} has subgoal {repeated[0]} twice; give each its own number")
    subgoals = tuple(cell for digit in "123456789" for cell in marked[digit])
    walls, obstacles, starts, goals, checkpoints = (tuple(marked[mark]) for mark in "#XSGC")
    size = len(lines), len(lines[0][1])
    return Layout(*size, frozenset(walls), frozenset(obstacles), starts, goals, subgoals, checkpoints)
