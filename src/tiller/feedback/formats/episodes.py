"""Episodes and clips in other tools' layouts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiller.errors import TillerError, first_line
from tiller.feedback.files.options import ARCHIVE_FAULTS, require_small_archive
from tiller.feedback.parsing.clips import as_whole_episode
from tiller.feedback.records import Clip, Judgement, preference

MINARI = "minari:"
PAIRED = "obs_1", "obs_2", "action_1", "action_2", "label"


def is_minari(source: str) -> bool:
    return source.startswith(MINARI) or Path(source, "data", "metadata.json").is_file()


def from_npz(path: Path) -> Iterator[Judgement[Clip]]:
    try:
        require_small_archive(path, str(path))
        with np.load(path, allow_pickle=False) as file:
            are_pairs = "obs_1" in file.files
            needed = PAIRED if are_pairs else ("obs", "acts", "indices")
            if missing := set(needed) - set(file.files):
                raise TillerError(
                    f"{path} has no array {min(missing)!r}; episodes need obs, acts and indices, "
                    f"and pairs of clips need {', '.join(PAIRED)}"
                )
            arrays = {name: file[name] for name in (*needed, "terminal") if name in file.files}
            return _pairs(path, arrays) if are_pairs else demonstrations(_joined_episodes(path, arrays), str(path))
    except (*ARCHIVE_FAULTS, TokenError, MemoryError) as error:  # a header can claim any size
        raise TillerError(f"cannot read {path}: {first_line(error)}") from None


def demonstrations(clips: Iterable[Clip], source: str) -> Iterator[Judgement[Clip]]:
    for number, clip in enumerate(clips, 1):
        yield Judgement("demonstration", (clip,), {}, where=f"{source}, episode {number}")


def _joined_episodes(path: Path, arrays: Mapping[str, NDArray[Any]]) -> list[Clip]:
    """imitation's layout: `indices` split `acts`, and `obs` has one more row for each episode."""
    observations, actions, indices = arrays["obs"], arrays["acts"], arrays["indices"].astype(int).ravel()
    ended = arrays.get("terminal", np.zeros(len(indices) + 1)).ravel()
    if len(observations) != len(actions) + len(indices) + 1 or len(ended) != len(indices) + 1:
        raise TillerError(f"{path} should have one more row of obs than of acts, and one terminal, for each episode")
    seen = np.split(observations, indices + np.arange(1, len(indices) + 1))
    every = zip(seen, np.split(actions, indices), ended, strict=True)
    return [episode(f"{path}, episode {number}", *parts) for number, parts in enumerate(every, 1)]


def _pairs(path: Path, arrays: Mapping[str, NDArray[Any]]) -> Iterator[Judgement[Clip]]:
    """Preference Transformer's layout (Kim et al., 2023). A label is 0 if the first won, 1 if the second, or ½."""
    labels = arrays["label"].ravel()
    if any(arrays[name].ndim < 2 or len(arrays[name]) != len(labels) for name in PAIRED[:-1]):
        raise TillerError(f"{path} should have a clip in each of {', '.join(PAIRED[:-1])} for each label")
    for at, label in enumerate(labels.tolist()):
        where = f"{path}, pair {at + 1}"
        if label not in (0, 0.5, 1):
            raise TillerError(f"{where}: a label is 0 if the first clip won, 1 if the second, or 0.5, not {label!r}")
        sides = ((arrays[f"obs_{side}"][at], arrays[f"action_{side}"][at]) for side in (1, 2))
        # With as many actions as observations, the last has no known outcome.
        first, second = (episode(where, seen, done[:-1] if len(done) == len(seen) else done) for seen, done in sides)
        yield replace(preference(first, second, 1.0 - label), where=where)


def from_minari(source: str) -> Iterator[Clip]:
    """A data set's folder, or `minari:ID` for one that is already on this computer."""
    try:
        import minari
    except ImportError:
        raise TillerError('reading Minari data sets needs: pip install "minari[hdf5]"') from None
    try:
        local = source.startswith(MINARI)
        data = minari.load_dataset(source.removeprefix(MINARI)) if local else minari.MinariDataset(Path(source, "data"))
        for each in data.iterate_episodes():
            yield episode(f"{source}, episode {each.id}", each.observations, each.actions, each.terminations[-1])
    except (OSError, ValueError, ImportError) as error:
        raise TillerError(f"cannot read {source}: {first_line(error)}") from None


def episode(where: str, observations: Any, actions: Any, terminated: Any = False) -> Clip:
    try:
        seen, done = (steps if _is_numeric_array(steps) else _flat(steps) for steps in (observations, actions))
    except ValueError:
        raise TillerError(f"{where} is empty, or holds something other than numbers") from None
    if len(seen) != len(done) + 1 or not (np.isfinite(seen).all() and np.isfinite(done).all()):
        raise TillerError(f"{where} should hold finite numbers, with one more observation than actions")
    return as_whole_episode(Clip(seen, done, bool(terminated)))


def _is_numeric_array(steps: Any) -> bool:
    """Say whether it can keep its shape and type, so that a pixel takes one byte."""
    return isinstance(steps, np.ndarray) and steps.dtype.kind in "biuf" and steps.ndim > 1 and steps.size > 0


def _flat(steps: Any) -> NDArray[np.float64]:
    if isinstance(steps, Mapping):
        steps = tuple(steps[key] for key in sorted(steps))
    if isinstance(steps, tuple):
        return np.concatenate([_flat(part) for part in steps], 1)
    return np.asarray(steps, dtype=float).reshape(len(steps), -1)
