"""Charts as images that a page holds inline.

Each function returns a `data:` URL, or None if there is nothing to draw.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike, NDArray

from tiller.runs.files import atomic
from tiller.runs.folder import Log

Floats = NDArray[np.float64]
MOST_POINTS = 600


def data_address(content: bytes, kind: str) -> str:
    """Return the `data:` URL of an image, whose `kind` is a MIME subtype such as "png"."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def save_picture(figure: Figure, path: Path) -> None:
    """Write a figure as a PNG file, whole or not at all."""
    with atomic(path) as draft:
        figure.savefig(draft, format="png", dpi=100)


def as_picture(figure: Figure) -> str:
    """Return a figure as the `data:` URL of a PNG image."""
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return data_address(image.getvalue(), "png")


def moving_average(values: Floats) -> Floats:
    """Average each value with those before it, over a tenth of the run's length or as much of that as there is yet."""
    window = max(1, round(len(values) / 10))
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    averages: Floats = (sums[ends] - sums[starts]) / (ends - starts)
    return averages


def series(log: Log, x: str, y: str) -> tuple[Floats, Floats]:
    """Return the values of the metrics `x` and `y`, from the lines that have both."""
    array = np.array([(line[x], line[y]) for line in log if x in line and y in line], dtype=float).reshape(-1, 2)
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
    judged = any("judge" in line for logs in groups.values() for line in logs[0])
    for metric, own_axes in {"reward": axes, **({"judge": axes.twinx()} if judged else {})}.items():
        own_axes.set_ylabel(metric if judged else "")
        for at, (name, logs) in enumerate(groups.items()):
            kl, values = series(logs[0], "kl", metric)
            colour = f"C{at + (metric == 'judge' and len(groups) == 1)}"
            if len(kl):
                own_axes.scatter(kl, values, color=colour, alpha=0.25, s=12, linewidths=0)
                style = "--" if metric == "judge" else "-"
                own_axes.plot(moving_average(kl), moving_average(values), style, color=colour, label=name)
    figure.subplots_adjust(right=0.84 if judged else 0.96)
    return _finish(figure, axes, len(groups) > 1)


def lines(x: str, y: str, points: Mapping[str, tuple[ArrayLike, ArrayLike]], doubling: bool = False) -> str | None:
    """Draw a line through the points `(xs, ys)` of each name, on axes that are labelled `x` and `y`.

    A name that starts with an underscore is a faint guide. With `doubling`, the x axis is logarithmic in base 2.
    """
    figure, axes = _canvas(x)
    axes.set_ylabel(y)
    for name, (xs, ys) in points.items():
        style: dict[str, Any] = {"color": "grey", "linestyle": ":"} if name.startswith("_") else {"marker": "o"}
        axes.plot(xs, ys, label=name, markersize=4, **style)
    if doubling:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _finish(figure, axes, legend=True)


def intervals(x: str, rows: Mapping[str, tuple[float, Sequence[float] | None]]) -> str:
    """A dot for each name, on its interval if it has one."""
    figure, axes = _canvas(x)
    for at, (value, interval) in enumerate(rows.values()):
        axes.plot(interval or [], [at] * len(interval or []), color=f"C{at}")
        axes.plot(value, at, "o", color=f"C{at}")
    axes.set_yticks(range(len(rows)), [name[-24:] for name in rows], parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    figure.tight_layout()
    return _finish(figure, axes, legend=False) or ""


def scatter(x: str, y: str, xs: ArrayLike, ys: ArrayLike) -> str | None:
    """Draw the points `(xs, ys)` on axes that are labelled `x` and `y`."""
    figure, axes = _canvas(x)
    axes.set_ylabel(y)
    axes.plot(xs, ys, "o", markersize=4, alpha=0.6)
    return _finish(figure, axes, legend=False)


def _canvas(x: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, 2.7))
    figure.subplots_adjust(0.18, 0.17, 0.96, 0.94)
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
