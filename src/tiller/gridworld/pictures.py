"""A grid's policy as arrows, and its objectives as heat maps."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tiller.agents.envs.spaces import Array
from tiller.gridworld.grid import COLOURS
from tiller.gridworld.layout import MOVES
from tiller.gridworld.rules import State
from tiller.gridworld.solver import ExactGrid


def policy_stages(exact: ExactGrid, stages: Mapping[str, Array]) -> Figure:
    """Each stage's greedy action in every cell, and its path from the usual start."""
    start, across = exact.grid.usual_start(), min(len(stages), 2)
    figure, panels = _panels(exact, -(-len(stages) // across), across)
    shown = {number: state for number, state in exact.states.items() if state[1:] == start[1:]}
    for axes, (title, actions) in zip(panels, stages.items(), strict=False):
        axes.imshow(_backdrop(exact, start))
        rows, columns = np.array([state.cell for state in shown.values()]).T
        down, right = 0.5 * np.array(MOVES)[actions[list(shown)]].T
        width = 0.05 / max(exact.rules.layout.rows, exact.rules.layout.columns)
        axes.quiver(
            columns, rows, right, down, angles="xy", scale_units="xy", scale=1, pivot="mid", width=width, color="0.3"
        )
        path = np.array([state.cell for state in exact.path(actions, start)])
        axes.plot(
            *path.T[::-1], color=np.divide(COLOURS["agent"], 255), linewidth=4, alpha=0.6, marker="o", markevery=[0]
        )
        axes.set_title(title, fontsize="large")
    for axes in panels[len(stages) :]:
        axes.set_visible(False)
    return figure


def heat_maps(exact: ExactGrid, learned: Mapping[str, Array], true: Mapping[str, Array], same_units: bool) -> Figure:
    """The value of arriving in each cell, given by state, with the true one beside it."""
    start, layout = exact.grid.usual_start(), exact.rules.layout
    known = any(name in true for name in learned)
    figure, panels = _panels(exact, len(learned), 1 + known)
    cells = layout.open_cells()
    numbers = [exact.number(start._replace(cell=cell)) for cell in cells]
    for row, name in enumerate(learned):
        sides = {"learned": learned[name][numbers], **({"true": true[name][numbers]} if name in true else {})}
        low, high = (np.nanmin(list(sides.values())), np.nanmax(list(sides.values()))) if same_units else (None, None)
        for column, (side, values) in enumerate(sides.items()):
            axes, image = panels[row * (1 + known) + column], np.full((layout.rows, layout.columns), np.nan)
            image[tuple(np.array(cells).T)] = values
            figure.colorbar(axes.imshow(image, vmin=low, vmax=high), ax=axes, shrink=0.8).ax.tick_params(
                labelsize="large"
            )
            axes.set_title(f"{name}, {side}", fontsize="large", parse_math=False)
        if known and name not in true:
            panels[2 * row + 1].set_visible(False)
    return figure


def _panels(exact: ExactGrid, down: int, across: int) -> tuple[Figure, list[Axes]]:
    """Narrow enough to be read on a phone."""
    layout = exact.rules.layout
    height = 2.2 * min(max(layout.rows / layout.columns, 0.4), 1.5)
    figure = Figure(figsize=(2.5 * across, height * down), layout="constrained")
    return figure, list(figure.subplots(down, across, squeeze=False, subplot_kw={"xticks": [], "yticks": []}).flat)


def _backdrop(exact: ExactGrid, state: State) -> Array:
    rows, columns = range(exact.rules.layout.rows), range(exact.rules.layout.columns)
    return np.array(
        [[COLOURS[exact.grid.kind_of((row, column), state)] for column in columns] for row in rows], np.uint8
    )
