"""What a row of an environment's data says: a transition or a clip, as flat vectors."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tiller.errors import brief, first_line
from tiller.feedback.arrays import unpacked_from_text
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.parsing.cells import is_gap, word
from tiller.feedback.records import Clip, T, Video

OBSERVATION = "observation", "obs", "state", "observation.state"
ACTION = "action", "act"
NEXT = tuple(f"next_{name}" for name in OBSERVATION)
TERMINATED, TRUNCATED = ("terminated", "terminal", "done"), ("truncated", "next.done")
EPISODE = "episode", "episode_id", "episode_index", "episode_idx", "trajectory", "trajectory_id"
CLIP_COLUMNS = {*OBSERVATION, *ACTION, *NEXT, *TERMINATED, *TRUNCATED, *EPISODE, "clip", "observations", "actions"}
VIDEO = "video"
PART = re.compile(rf"({'|'.join(map(re.escape, (*OBSERVATION, *ACTION, *NEXT)))})_?\[?(\d+)\]?")
Vector = NDArray[np.float64]
V = TypeVar("V")


def gather_parts(row: Row) -> Row:
    """Columns such as obs_0 and obs_1 become one column, obs."""
    if not (parts := _parts_among(tuple(row.cells))):
        return row
    cells = {name: value for name, value in row.cells.items() if name not in parts}
    for name, whole in parts.items():
        if not is_gap(row.cells[name]):
            if not isinstance(cells.setdefault(whole, []), list) or whole in row.cells:
                raise row.error(f"has both the column {whole!r} and its part {name!r}")
            cells[whole].append(row.cells[name])
    if gaps := [name for name, whole in parts.items() if is_gap(row.cells[name]) and whole in cells.keys() - row.cells]:
        raise row.error(f"column {gaps[0]!r} has no number, though the rest of {parts[gaps[0]]!r} has")
    return row.with_cells(cells)


@lru_cache(256)
def _parts_among(names: tuple[str, ...]) -> dict[str, str]:
    matches = {name: match for name in names if (match := PART.fullmatch(spelling(name)))}
    return {name: match[1] for name, match in sorted(matches.items(), key=lambda entry: int(entry[1][2]))}


def is_step(row: Row) -> bool:
    return row.find(*OBSERVATION) is not None and not row.find("prompt", "completion", "response", "text", "messages")


def is_clip(value: Any) -> bool:
    return isinstance(value, Mapping) and "actions" in value


def read_clip(row: Row) -> Clip:
    """The one clip that a row is about: a transition, its own `observations` and `actions`, or a `clip` column."""
    if row.find("clip") or row.find("actions"):
        return clip_from(row, row.structure("clip") if row.find("clip") else row.cells)
    names = row.filled(*OBSERVATION), row.filled(*ACTION), row.filled(*NEXT)
    if None in names:
        raise row.missing("'observation', 'action' and 'next_observation'")
    before, action, after = (vector(row, str(name)) for name in names)
    return _clip(row, [before, after], [action], flag(row, *TERMINATED), "")


def clip_from(row: Row, content: Any) -> Clip:
    if not is_clip(content) or "observations" not in content:
        raise row.error(f"a clip needs 'observations' and 'actions', unlike {brief(content)}")
    inner = Row(row.where, content)
    steps = [inner.structure(name) for name in ("observations", "actions")]
    images = _images(row, steps[0]) if isinstance(steps[0], Mapping) and "zlib_base64" in steps[0] else None
    if images is not None:
        steps[0] = [0] * len(images)
    if not all(isinstance(each, list | tuple | np.ndarray) for each in steps):
        raise row.error("a clip's 'observations' and 'actions' should be lists, an entry a step")
    observations, actions = ([vector(Row(row.where, {"clip": value}), "clip") for value in each] for each in steps)
    episode = inner.text(name) if (name := inner.filled(*EPISODE)) else ""
    clip = _clip(row, observations, actions, flag(inner, *TERMINATED), episode)
    return replace(clip, observations=clip.observations if images is None else images, videos=_videos(inner))


def located(item: T, folder: Path) -> T:
    """Resolve the paths of a clip's videos from the `folder` of the file that names them."""
    if not (isinstance(item, Clip) and item.videos):
        return item
    return replace(item, videos=tuple(replace(each, path=str(folder / each.path)) for each in item.videos))


def _videos(row: Row) -> tuple[Video, ...]:
    """A path, or {"path", "start", "end"} in seconds, or a list with one of those for each camera."""

    def video(given: Any) -> Video:
        own = Row(row.where, given if isinstance(given, Mapping) else {"path": given})
        start, end = (own.number(name) if own.filled(name) else None for name in ("start", "end"))
        if not isinstance(own.cells.get("path"), str) or not 0 <= (start or 0) < (math.inf if end is None else end):
            raise row.error(f"a video is a path, or a path with a start and a later end, unlike {brief(given)}")
        return Video(own.cells["path"].strip(), start or 0.0, end)

    given = row.structure(VIDEO) if row.filled(VIDEO) else []
    return tuple(map(video, given if isinstance(given, list) else [given]))


def _images(row: Row, content: Mapping[str, Any]) -> NDArray[Any]:
    try:
        return np.atleast_1d(unpacked_from_text(content))
    except (ValueError, TypeError, KeyError, zlib.error) as error:
        raise row.error(f"the clip's images cannot be unpacked: {first_line(error)}") from None


def episodes(rows: Iterable[Row]) -> Iterator[tuple[Row, Clip]]:
    """Rows of one step each, in order, as whole episodes, each with its first row.

    An episode ends where its number changes, a flag says so, or a row does not start where the last one led.
    """
    first, observations, actions, number, led_to = Row("", {}), [], [], None, None  # type: ignore[var-annotated]

    def finish(terminated: bool) -> Iterator[tuple[Row, Clip]]:
        seen = observations if led_to is None else [*observations, led_to]
        steps = with_outcomes(seen, actions, terminated)
        if steps[1]:
            clip = _clip(first, *steps, terminated, "")
            yield first, as_whole_episode(replace(clip, videos=_videos(first)))
        observations.clear()
        actions.clear()

    for row in rows:
        if not (name := row.filled(*OBSERVATION)):
            raise row.missing("an 'observation'")
        observation, own = vector(row, name), word(row.cells.get(row.find(*EPISODE) or ""))
        if observations and (own != number or (led_to is not None and not _is_the_same(led_to, observation))):
            yield from finish(False)
        first, number = first if observations else row, own
        observations.append(observation)
        led_to = vector(row, name) if (name := row.filled(*NEXT)) else None
        if name := row.filled(*ACTION):
            actions.append(vector(row, name))
        if not name or flag(row, *TERMINATED) or flag(row, *TRUNCATED):
            yield from finish(flag(row, *TERMINATED))
    yield from finish(False)


def with_outcomes(observations: Sequence[V], actions: Sequence[V], terminated: bool) -> tuple[list[V], list[V]]:
    """Return one more observation than actions, though a log may not say what its last action led to.

    That action is dropped, unless it ended the episode. It then matters most, so the last observation is repeated.
    """
    if len(observations) > len(actions):
        return list(observations), list(actions)
    if terminated:
        return [*observations, *observations[-1:]], list(actions)
    return list(observations), list(actions[:-1])


def _is_the_same(first: Vector, second: Vector) -> bool:
    """Say whether two vectors are equal but for rounding."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6)


def as_whole_episode(clip: Clip) -> Clip:
    """Mark a clip as a whole episode, so that the clips which are cut from it are known to belong together."""
    return replace(clip, episode=clip.key)


def vector(row: Row, name: str) -> Vector:
    """A number, a nest of them, or text such as "(2, 3)" or "[0.5 1.0]". A mapping is read by sorted key."""

    def numbers(value: Any, depth: int) -> list[float]:
        if depth > 16:
            raise row.bad_cell(name, "is nested too deeply")
        if isinstance(value, Mapping):
            value = [value[key] for key in sorted(value)]
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, list | tuple):
            return [number for part in value for number in numbers(part, depth + 1)]
        if isinstance(value, str) and not depth and len(parts := re.findall(r"[^\s,;()\[\]]+", value)) > 0:
            bare_decimal = re.fullmatch(r"\s*-?\d+,\d+\s*", value) and name in ACTION
            return [Row(row.where, {name: part}).number(name) for part in ([value] if bare_decimal else parts)]
        return [Row(row.where, {name: value}).number(name)]

    return np.array(numbers(row.structure(name), 0))


def flag(row: Row, *names: str) -> bool:
    name = row.filled(*names)
    if name and word(row.cells[name]) not in ("true", "yes", "1", "false", "no", "0"):
        raise row.bad_cell(name, f"should be true or false, not {brief(row.cells[name])}")
    return bool(name and word(row.cells[name]) in ("true", "yes", "1"))


def _clip(row: Row, observations: list[Vector], actions: list[Vector], terminated: bool, episode: str) -> Clip:
    if not actions or len(observations) != len(actions) + 1:
        raise row.error(f"a clip needs one more observation than actions, not {len(observations)} and {len(actions)}")
    if any(len({len(each) for each in vectors}) > 1 for vectors in (observations, actions)):
        raise row.error("the observations, and the actions, should each have the same number of values")
    return Clip(np.array(observations), np.array(actions), terminated, episode)
