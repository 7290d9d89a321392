"""Figures as images that a page holds inline."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from tiller.runs.files import atomic

Log = Sequence[Mapping[str, Any]]
Floats = NDArray[np.float64]
MOST_POINTS = 600


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def save_picture(figure: Figure, path: Path) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=100)


def moving_average(values: Floats) -> Floats:
    """Over the latest tenth of the run's length, or as much of that as there is yet."""
    window = max(1, round(len(values) / 10))
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    averages: Floats = (sums[ends] - sums[starts]) / (ends - starts)
    return averages


def series(log: Log, x: str, y: str) -> tuple[Floats, Floats]:
    points = [(line[x], line[y]) for line in log if all(isinstance(line.get(key), int | float) for key in (x, y))]
    array = np.array(points, dtype=float).reshape(-1, 2)
    array = array[np.isfinite(array).all(1)]
    return array[:, 0], array[:, 1]


def curve(groups: Mapping[str, Sequence[Log]], x: str, y: str) -> str | None:
    """A line for each group: one run's values under their moving average, or several seeds' mean within their range."""
    figure, axes = _canvas(x)
    for at, (name, logs) in enumerate(groups.items()):
        runs = [points for log in logs if len((points := series(log, x, y))[0])]
        if not runs:
            continue
        colour, (xs, ys) = f"C{at}", min(runs, key=lambda points: points[0][-1])
        shown = slice(None, None, max(1, len(xs) // MOST_POINTS))
        smooth = np.array([np.interp(xs[shown], run_xs, moving_average(run_ys)) for run_xs, run_ys in runs])
        if len(runs) == 1:
            axes.plot(xs[shown], ys[shown], color=colour, alpha=0.25, linewidth=1)
        else:
            axes.fill_between(xs[shown], smooth.min(0), smooth.max(0), color=colour, alpha=0.2, linewidth=0)
        axes.plot(xs[shown], smooth.mean(0), color=colour, label=name, marker="o" if len(xs) < 8 else "")
    if x == "episodes":  # a table learns most in its first few
        axes.set_xscale("symlog")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _finish(figure, axes, len(groups) > 1)


def reward_against_kl(groups: Mapping[str, Sequence[Log]]) -> str | None:
    figure, axes = _canvas("KL (nats a reply)")
    for at, (name, logs) in enumerate(groups.items()):
        kl, reward = series(logs[0], "kl", "reward")
        if len(kl):
            axes.scatter(kl, reward, color=f"C{at}", alpha=0.25, s=12, linewidths=0)
            axes.plot(moving_average(kl), moving_average(reward), color=f"C{at}", label=name)
    return _finish(figure, axes, len(groups) > 1)


def _canvas(x: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, 2.7))
    figure.subplots_adjust(0.16, 0.17, 0.96, 0.94)
    axes = figure.subplots()
    axes.set_xlabel(x.replace("_", " "))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return figure, axes


def _finish(figure: Figure, axes: Axes, legend: bool) -> str | None:
    if not axes.lines:
        return None
    if legend:
        for text in axes.legend(fontsize="small", frameon=False).get_texts():
            text.set_parse_math(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return data_address(image.getvalue(), "svg+xml")
