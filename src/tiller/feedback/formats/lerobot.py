"""LeRobot's data sets, in the layouts of versions 2 and 3: steps in Parquet files, and a video for each camera."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiller.errors import TillerError, first_line
from tiller.feedback.formats.episodes import episode
from tiller.feedback.parsing.clips import with_outcomes
from tiller.feedback.records import Clip, Video

INFO = Path("meta", "info.json")
ENDED, DONE = ("next.success", "next.terminated"), "next.done"
WITHIN_THE_LAST_FRAME = 0.49
"""An ending has no frame of its own, and the one after the last may be another episode's."""


def is_lerobot(source: str) -> bool:
    return (source / INFO).is_file()


def from_lerobot(folder: Path) -> Iterator[Clip]:
    """An observation is all of a step's `observation.*` columns that hold numbers, in the order of their names.

    An episode counts as ended if its last step has a true `next.success` or `next.terminated`. `next.done` is true at
    a time limit too, so that counts only in an episode which is shorter than the longest.
    """
    from pyarrow import ArrowException, parquet

    try:
        info = json.loads((folder / INFO).read_text(encoding="utf-8"))
        kinds = {name: each["dtype"] for name, each in info["features"].items()}
        seen = sorted(name for name, kind in kinds.items() if name.startswith("observation.") and _is_numeric(kind))
        if not seen or "action" not in kinds:
            raise TillerError(f"{folder} needs the features action and observation.state, and has {', '.join(kinds)}")
        flags = [name for name in (*ENDED, DONE) if name in kinds]
        cameras = sorted(name for name, kind in kinds.items() if kind == "video")
        places, paths = {row["episode_index"]: row for row in _listed(folder)}, sorted(folder.glob("data/**/*.parquet"))
        columns = ["episode_index", "frame_index", "action", *seen, *flags]
        for path in paths:
            if lacking := set(columns) - set(parquet.read_schema(path).names):
                raise TillerError(f"{path} has no column {min(lacking)!r}, which {INFO} lists or LeRobot needs")
        longest = max((np.max(parquet.read_table(each, columns=["frame_index"])[0]) + 1 for each in paths), default=0)
        for path in paths:
            table = parquet.read_table(path, columns=columns)
            table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
            numbers, starts = np.unique(table["episode_index"].to_numpy(), return_index=True)
            for number, start, stop in zip(numbers.tolist(), starts, [*starts[1:], len(table)], strict=True):
                steps = table[start:stop]
                ended = any(_numbers(steps[name])[-1].any() for name in flags if name != DONE or len(steps) < longest)
                observations = np.concatenate([_numbers(steps[name]) for name in seen], 1)
                own = with_outcomes(list(observations), list(_numbers(steps["action"])), ended)
                if own[1]:
                    clip = episode(f"{folder}, episode {number}", np.array(own[0]), np.array(own[1]), ended)
                    frames = len(steps) - 1 + WITHIN_THE_LAST_FRAME * ended
                    videos = (_video(folder, info, name, number, places.get(number, {}), frames) for name in cameras)
                    yield replace(clip, videos=tuple(videos))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArrowException) as error:
        raise TillerError(f"cannot read {folder} as a LeRobot data set: {first_line(error)}") from None


def _is_numeric(kind: str) -> bool:
    return kind.startswith(("float", "int", "uint", "bool"))


def _numbers(column: Any) -> NDArray[np.float64]:
    return np.array(column.to_pylist(), float).reshape(len(column), -1)


def _listed(folder: Path) -> Iterator[dict[str, Any]]:
    """In version 3, many episodes share a video, and these rows say where each one is."""
    from pyarrow import parquet

    for path in sorted(folder.glob("meta/episodes/**/*.parquet")):
        names = [name for name in parquet.read_schema(path).names if name.startswith(("episode_index", "videos/"))]
        yield from parquet.read_table(path, columns=names).to_pylist()


def _video(
    folder: Path, info: Mapping[str, Any], camera: str, number: int, place: Mapping[str, Any], frames: float
) -> Video:
    own = {name.rpartition("/")[2]: value for name, value in place.items() if name.startswith(f"videos/{camera}/")}
    older = {"episode_index": number, "episode_chunk": number // info.get("chunks_size", 1000)}
    start = own.get("from_timestamp", 0.0)
    return Video(
        str(folder / info["video_path"].format(video_key=camera, **older, **own)), start, start + frames / info["fps"]
    )
