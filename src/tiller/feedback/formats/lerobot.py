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
from tiller.feedback.records import Clip, Video

INFO = Path("meta", "info.json")


def is_lerobot(source: str) -> bool:
    return (source / INFO).is_file()


def from_lerobot(folder: Path) -> Iterator[Clip]:
    """An observation is all of a step's `observation.*` columns that hold numbers, in the order of their names.

    An episode's last action has no known outcome, and is left out. Recording stops when the task is done or given
    up, so an episode counts as ended only if its last step has a true `next.success` or `next.terminated`.
    """
    from pyarrow import ArrowException, parquet

    try:
        info = json.loads((folder / INFO).read_text(encoding="utf-8"))
        kinds = {name: each["dtype"] for name, each in info["features"].items()}
        seen = sorted(name for name, kind in kinds.items() if name.startswith("observation.") and _is_numeric(kind))
        if not seen or "action" not in kinds:
            raise TillerError(f"{folder} needs the features action and observation.state, and has {', '.join(kinds)}")
        flags = [name for name in ("next.success", "next.terminated") if name in kinds]
        cameras = sorted(name for name, kind in kinds.items() if kind == "video")
        places = {row["episode_index"]: row for row in _listed(folder)}
        for path in sorted(folder.glob("data/**/*.parquet")):
            table = parquet.read_table(path, columns=["episode_index", "frame_index", "action", *seen, *flags])
            table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
            numbers, starts = np.unique(table["episode_index"].to_numpy(), return_index=True)
            for number, start, stop in zip(numbers.tolist(), starts, [*starts[1:], len(table)], strict=True):
                steps = table[start:stop]
                ended = any(_numbers(steps[name])[-1].any() for name in flags)
                observations = np.concatenate([_numbers(steps[name]) for name in seen], 1)
                clip = episode(f"{folder}, episode {number}", observations, _numbers(steps["action"])[:-1], ended)
                videos = (_video(folder, info, name, number, places.get(number, {}), clip.length) for name in cameras)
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
    folder: Path, info: Mapping[str, Any], camera: str, number: int, place: Mapping[str, Any], steps: int
) -> Video:
    own = {name.rpartition("/")[2]: value for name, value in place.items() if name.startswith(f"videos/{camera}/")}
    older = {"episode_index": number, "episode_chunk": number // info.get("chunks_size", 1000)}
    start = own.get("from_timestamp", 0.0)
    return Video(
        str(folder / info["video_path"].format(video_key=camera, **older, **own)), start, start + steps / info["fps"]
    )
