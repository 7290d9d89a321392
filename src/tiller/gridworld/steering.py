"""A person at the controls of a grid."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from tiller.feedback.records import Clip
from tiller.gridworld.grid import Grid
from tiller.gridworld.trail import legend_of, with_trail
from tiller.labelling.answers import Steered
from tiller.monitoring.plots import data_address


def rules_of(grid: Grid) -> dict[str, Any]:
    """Plain values that make the same dynamics again, so that a question needs no map file."""
    rules, layout = grid.rules, grid.rules.layout
    cells = {name: sorted(getattr(layout, name)) for name in ("walls", "obstacles")}
    cells |= {"goal": list(layout.goals)}
    cells |= {"subgoals": list(layout.subgoals), "checkpoints": list(layout.checkpoints)}
    moves = {"moving_goal": rules.moving_goal, "fixed_length": not rules.ends, "slip": grid.slip}
    return {"size": [layout.rows, layout.columns], **cells, **moves, "max_steps": grid.max_steps}


def steer(rules: Mapping[str, Any], start: Clip, actions: Sequence[int]) -> Steered:
    """Replay a person's moves on the labelling page.

    Args:
        rules: The grid, as `rules_of` gave it.
        start: The clip whose first observation the moves begin from.
        actions: All the moves so far. Any after the end of the episode are dropped.

    Returns:
        The clip that they make, the picture after them with its legend, and whether the episode is over.
    """
    options: dict[str, Any] = {**rules, "map": None, "random_starts": True, "start": (), "render_mode": "rgb_array"}
    grid = Grid(**options)
    grid.reset(seed=int(start.key[:8], 16))
    seen = [start.observations[0]]
    grid.state, terminated, truncated = grid.rules.state_of(seen[0]), False, False
    for action in actions:
        observation, _, terminated, truncated, _ = grid.step(action)
        seen.append(observation)
        if terminated or truncated:
            break
    taken = np.array(actions[: len(seen) - 1], float).reshape(-1, 1)
    with_trail(Image.fromarray(grid.render()), grid, seen).save(picture := io.BytesIO(), "PNG")
    clip = Clip(np.array(seen, float), taken, terminated, start.episode)
    return Steered(clip, data_address(picture.getvalue(), "png"), legend_of(grid), terminated or truncated)
