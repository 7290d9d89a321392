"""The path so far, drawn over a picture of the grid, and the key to that picture."""

from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from tiller.gridworld.grid import COLOURS, Grid

TRAIL, DONE = (20, 50, 110), (150, 150, 150)


def with_trail(picture: Image.Image, grid: Grid, observations: Sequence[Any]) -> Image.Image:
    """Draw the path through these observations on `picture`, from a ring at the first.

    Subgoals get their numbers, since they count only in that order. Those that are done are grey.
    """
    side, pen = picture.width / grid.rules.layout.columns, ImageDraw.Draw(picture)
    points = [((seen[1] + 0.5) * side, (seen[0] + 0.5) * side) for seen in observations]
    (x, y), radius, width = points[0], side / 5, max(1, round(side / 12))
    pen.line(points, TRAIL, width, joint="curve")
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), "white", TRAIL, width)
    font, stage = ImageFont.load_default(max(8, side / 2.2)), grid.rules.state_of(observations[-1]).stage
    for number, (row, column) in enumerate(grid.rules.layout.subgoals, 1):
        middle = (column + 0.5) * side, (row + 0.5) * side
        ink, ground = ("black", COLOURS["subgoal"]) if number > stage else (DONE, (255, 255, 255))
        pen.text(middle, str(number), ink, font, "mm", stroke_width=width // 2, stroke_fill=ground)
    return picture


def legend_of(grid: Grid) -> dict[str, Sequence[int]]:
    """The colour of each thing that this grid has."""
    layout = grid.rules.layout
    things = {"obstacle": layout.obstacles, "wall": layout.walls}
    things |= {"subgoal": frozenset(layout.subgoals), "checkpoint": frozenset(layout.checkpoints)}
    names = ["agent", "goal", *(name for name, cells in things.items() if cells)]
    words = {"subgoal": "subgoal, in order"}
    done = {"subgoal, done": DONE} if layout.subgoals else {}
    return {**{words.get(name, name): COLOURS[name] for name in names}, **done, "path, from the ring": TRAIL}
