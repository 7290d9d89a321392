"""Spaces as JSON, for the files of a policy or a reward model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tiller.agents.envs.recorded import RecordedSpace
from tiller.agents.envs.spaces import FlatSpace, Space, bounds


def spaces_as_card(observations: FlatSpace, actions: FlatSpace, exact: bool = False) -> dict[str, Any]:
    """Describe both spaces as the entries of a model's JSON file. `spaces_in` reads them back."""
    recorded = {"spaces_are_recorded": True} if isinstance(observations, RecordedSpace) else {}
    return {"observations": describe(observations.space, exact), "actions": describe(actions.space, exact), **recorded}


def spaces_in(card: Mapping[str, Any]) -> tuple[FlatSpace, FlatSpace]:
    kind = RecordedSpace if card.get("spaces_are_recorded") else FlatSpace
    return kind(rebuild(card["observations"])), kind(rebuild(card["actions"]))


def describe(space: Space, exact: bool = False) -> dict[str, Any]:
    """Describe a space in plain JSON values. Unless `exact`, a Discrete space's type of integer is left out."""
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part, exact) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        keys = sorted(space.spaces)
        return {"type": "Dict", "keys": keys, "parts": [describe(space[key], exact) for key in keys]}
    kinds = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
    # Bounds are text because JSON has no infinity.
    low, high = ((side[:1] if (side == side[0]).all() else side).astype(str).tolist() for side in bounds(space))
    kind = next(kind.__name__ for kind in kinds if isinstance(space, kind))
    dtype = "int64" if kind == "Discrete" and not exact else str(space.dtype)
    return {"type": kind, "shape": list(space.shape or ()), "dtype": dtype, "low": low, "high": high}


def rebuild(description: dict[str, Any]) -> Space:
    """Make the space that `describe` described."""
    kind, parts = description["type"], map(rebuild, description.get("parts", []))
    if kind == "Tuple":
        return spaces.Tuple(parts)
    if kind == "Dict":
        return spaces.Dict(list(zip(description["keys"], parts, strict=True)))
    shape, dtype = description["shape"], np.dtype(description["dtype"])
    parsed = int if dtype.kind == "b" else dtype  # the text "0" is true
    low, high = (np.resize(np.array(description[side]).astype(parsed), shape).astype(dtype) for side in ("low", "high"))
    if kind == "Box":
        return spaces.Box(low, high, dtype=dtype.type)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype=dtype.type, start=low)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape)
    own_type: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype.type}  # Gymnasium 1.1 has no other
    return spaces.Discrete(int(high - low + 1), start=int(low), **own_type)
