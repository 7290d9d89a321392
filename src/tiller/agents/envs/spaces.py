"""Any supported Gymnasium space as a flat vector of numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from tiller.errors import TillerError, brief
from tiller.feedback.files.rows import Row
from tiller.feedback.records import Clip, Judgement

SMALLEST_IMAGE = 16
Array = NDArray[Any]
Space = spaces.Space[Any]


def is_image(leaf: spaces.Space[Any]) -> bool:
    """A Box of bytes or with channels, whose two longest axes are a picture's."""
    shape = leaf.shape or ()
    has_pixels = len(shape) > 2 or (len(shape) == 2 and leaf.dtype == np.uint8)
    return isinstance(leaf, spaces.Box) and has_pixels and sorted(shape)[-2] >= SMALLEST_IMAGE


class ImageLayout:
    """Where an image lies in a flat vector, and which of its axes are which.

    Height and width are the two longest axes. Every other axis, such as colour or a stack of frames, is channels.
    """

    def __init__(self, leaf: Any, columns: slice) -> None:
        self.shape, self.columns = leaf.shape, columns
        longest = sorted(np.argsort(leaf.shape, kind="stable")[-2:].tolist())
        self.axes = [*(axis for axis in range(len(leaf.shape)) if axis not in longest), *longest]
        """The order that puts the channels first."""
        self.sides = [leaf.shape[axis] for axis in longest]
        self.channels = math.prod(leaf.shape) // math.prod(self.sides)
        low, high = float(leaf.low.min()), float(leaf.high.max())
        self.low, self.span = (low, high - low) if 0 < high - low < math.inf else (0.0, 1.0)


class FlatSpace:
    """A Gymnasium space whose values are held as flat vectors, as transitions and clips hold them.

    A vector has the numbers of each leaf of the space in order, and a Dict's leaves by sorted key. A Box's numbers are
    called quantities. Every other number is a category: one choice among several options, held as its integer.

    Attributes:
        size: The length of a vector.
        width: Its length once each category is one-hot.
        low: The lower bound of each number, `[size]`. `high` is the upper one.
        is_category: Which numbers are categories, `[size]`.
        choices: How many options each category has.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = leaves = list(_leaves(space))
        sizes = [math.prod(leaf.shape or ()) for leaf in leaves]
        self.columns = [slice(start, end) for start, end in pairwise([0, *accumulate(sizes)])]
        self.images = [ImageLayout(leaf, own) for leaf, own in zip(leaves, self.columns, strict=True) if is_image(leaf)]
        self.has_images = bool(self.images)
        self.dtype: Any = np.float64
        """Of a vector. With images it is as small as will hold them."""
        if self.has_images:
            self.dtype = np.uint8 if all(leaf.dtype == np.uint8 for leaf in leaves) else np.float32
        self._boxes = _as_boxes(space, self.dtype)
        self._flatten = spaces.flatten.dispatch(type(self._boxes))  # it runs at every step, so it is looked up once
        self.low, self.high = (np.concatenate(side).astype(float) for side in zip(*map(bounds, leaves), strict=True))
        self.is_category = np.repeat([not isinstance(leaf, spaces.Box) for leaf in leaves], sizes)
        self.is_whole = np.repeat([not np.issubdtype(leaf.dtype, np.floating) for leaf in leaves], sizes)
        self.size = len(self.low)
        self.choices: list[int] = (self.high - self.low + 1)[self.is_category].astype(int).tolist()
        self.width = int((~self.is_category).sum()) + sum(self.choices)

    def flatten(self, value: Any) -> Array:
        """Turn one value of the space into its vector, `[size]`."""
        return cast(Array, self._flatten(self._boxes, value))

    def restore(self, vector: Array) -> Any:
        """Turn one vector, which must be within bounds, into a value of the space."""
        return _in_own_types(self.space, spaces.unflatten(self._boxes, vector))

    def shaped(self, vectors: Array | Tensor) -> Any:
        """A batch of vectors in the space's own nest and shapes, as a vector environment would give it."""
        return _nested(self.space, iter(self._split(vectors)))

    def restore_batch(self, vectors: Array, as_arrays: bool = False) -> Any:
        """Turn `[batch, size]` into a vector environment's batch. Unless `as_arrays`, a Discrete's part is a list."""
        parts = []
        for part, leaf in zip(self._split(vectors), self.leaves, strict=True):
            typed = part.astype(leaf.dtype)
            parts.append(typed.tolist() if isinstance(leaf, spaces.Discrete) and not as_arrays else typed)
        return _nested(self.space, iter(parts))

    @cached_property
    def without_images(self) -> "tuple[FlatSpace, Array]":
        return self.only([at for at, leaf in enumerate(self.leaves) if not is_image(leaf)])

    def only(self, kept: Sequence[int]) -> "tuple[FlatSpace, Array]":
        """The space of some of the leaves, and their columns. With none, it is a Box of no numbers."""
        rest = spaces.Tuple([self.leaves[at] for at in kept] or [spaces.Box(0, 1, (0,))])
        return FlatSpace(rest), np.r_[0:0, *(self.columns[at] for at in kept)]

    def batch(self, value: Any, what: str) -> Array | None:
        """The vectors of a list of values, or of a vector environment's batch. None if it is a single value."""
        nested = self.space.shape is None
        try:
            if nested and isinstance(value, dict | tuple):
                parts = [np.asarray(part) for part in _parts(self.space, value)]
                if any(part.ndim <= len(leaf.shape or ()) for part, leaf in zip(parts, self.leaves, strict=True)):
                    return None
                value = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
            elif not (nested and isinstance(value[0], dict | tuple)) and np.ndim(value) <= len(
                (self.size,) if nested else self.space.shape or ()
            ):
                return None
        except (TypeError, KeyError, IndexError, ValueError):
            return None  # `vectors` will say what is wrong with it
        return self.vectors(value, what)

    @staticmethod
    def flags(mask: Any) -> Array:
        """Flatten an action mask, which may have a part for each choice, into one array of booleans."""
        parts = mask if isinstance(mask, tuple | list) else [mask]
        return np.concatenate([np.ravel(part) for part in parts]).astype(bool)

    def allowed(self, flags: Array) -> Array | None:
        """The options that may be taken, or None unless there is one flag for each option of each choice.

        A choice whose options are all forbidden is left free.
        """
        if len(flags) != sum(self.choices):
            return None
        return np.concatenate([own | ~own.any() for own in np.split(flags, np.cumsum(self.choices)[:-1])])

    def _split(self, vectors: Array | Tensor) -> list[Any]:
        if len(self.leaves) == 1:
            return [vectors.reshape(-1, *self.leaves[0].shape or ())]
        columns = zip(self.leaves, self.columns, strict=True)
        return [vectors[:, own].reshape(-1, *leaf.shape or ()) for leaf, own in columns]

    def vectors(self, values: Any, what: str) -> Array:
        """`[values, size]` for a batch from a user, each in the space's own form or already flat."""
        try:
            try:
                flat = np.array([self.flatten(value) for value in values], dtype=float)
            except (TypeError, KeyError, IndexError, ValueError):
                flat = np.array(values, dtype=float)
            flat = flat.reshape(len(values), self.size)
        except (TypeError, ValueError):
            raise TillerError(f"{what} {brief(values)} should be values of {brief(self.space, 200)}") from None
        return self.checked(flat, what).astype(self.dtype)

    def checked(self, flat: Array, what: str) -> Array:
        """Return `[values, size]` vectors as they are, or raise an error that calls the first invalid one `what`."""
        if flat.shape[1] != self.size:
            raise TillerError(f"{what} has {flat.shape[1]} numbers, and {brief(self.space, 200)} has {self.size}")
        outside = self.is_whole & ((flat < self.low) | (flat > self.high) | (flat != flat.round()))
        if len(wrong := flat[(outside | ~np.isfinite(flat)).any(1)]):
            raise TillerError(f"{what} {brief(wrong[0].tolist())} is not a value of {brief(self.space, 200)}")
        return flat

    def encode(self, vectors: Array) -> Array:
        """A network's input, `[values, width]`: the quantities, then each category one-hot."""
        if not self.choices:
            return vectors.copy()
        quantities = vectors[:, ~self.is_category]
        encoded = np.zeros((len(vectors), self.width))
        encoded[:, : quantities.shape[1]] = quantities
        starts = quantities.shape[1] + np.cumsum([0, *self.choices[:-1]])
        np.put_along_axis(encoded, starts + (vectors - self.low)[:, self.is_category].astype(int), 1, axis=1)
        return encoded

    @cached_property
    def count(self) -> float:
        """How many values there are, which may be infinite."""
        return math.prod((self.high - self.low + 1).tolist()) if self.is_whole.all() else math.inf

    def number(self, value: Any) -> int:
        """In a finite space, a value's place among `every()`."""
        return int(sum(map(mul, self.flatten(value).tolist(), self.strides)) - self._first)

    def numbers(self, vectors: Array) -> Array:
        """In a finite space, the place of each of some vectors among `every()`, `[values]`."""
        found: Array = ((vectors - self.low) @ self.strides).astype(int)
        return found

    def every(self) -> Array:
        """In a finite space, all of its vectors in a fixed order, `[count, size]`."""
        shape = (self.high - self.low + 1).astype(int)
        found: Array = np.stack(np.unravel_index(np.arange(int(self.count)), shape), 1) + self.low
        return found

    @cached_property
    def strides(self) -> list[int]:
        shape = (self.high - self.low + 1).astype(int).tolist()
        return [math.prod(shape[at + 1 :]) for at in range(self.size)]

    @cached_property
    def _first(self) -> int:
        return int(self.low @ self.strides)


def require_clips(judgements: Iterable[Judgement[Clip]], observations: FlatSpace, actions: FlatSpace) -> None:
    """Raise an error that names the first judgement whose clips do not fit these spaces."""
    for judgement in judgements:
        with Row(judgement.where, {}).blamed():
            for clip in judgement.items:
                observations.checked(clip.observations, "the observation")
                actions.checked(clip.actions, "the action")


def _leaves(space: Space) -> Iterator[Space]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = [space[key] for key in sorted(space.spaces)] if isinstance(space, spaces.Dict) else space.spaces
        for part in parts:
            yield from _leaves(part)
    else:
        yield space


def _parts(space: Space, value: Any) -> Iterator[Any]:
    """What `value` holds for each leaf."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys: Any = sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
        for key in keys:
            yield from _parts(space[key], value[key])
    else:
        yield value


def bounds(space: Space) -> tuple[Array, Array]:
    if isinstance(space, spaces.Box):
        return space.low.ravel() + 0, space.high.ravel() + 0
    if isinstance(space, spaces.Discrete):
        return np.ravel(space.start), np.ravel(space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel(), (space.start + space.nvec - 1).ravel()
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int).ravel(), np.ones(space.shape, int).ravel()
    raise TillerError(
        f"{type(space).__name__} spaces are not supported; wrap the environment so that it uses "
        "Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Tuple or a Dict"
    )


def _as_boxes(space: Space, dtype: Any) -> Space:
    """The same nest with a Box for every leaf. Gymnasium flattens a category one-hot, but clips store its number."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _as_boxes(part, dtype)) for key, part in sorted(space.spaces.items())])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_as_boxes(part, dtype) for part in space.spaces])
    return spaces.Box(0, 1, space.shape or (), dtype)  # flattening takes no notice of bounds


def _in_own_types(space: Space, value: Any) -> Any:
    if space.shape is not None:
        return int(value) if isinstance(space, spaces.Discrete) else value.astype(space.dtype)
    if isinstance(space, spaces.Dict):
        return {key: _in_own_types(space[key], part) for key, part in value.items()}
    return tuple(map(_in_own_types, vars(space)["spaces"], value))


def _nested(space: Space, leaves: Iterator[Any]) -> Any:
    if space.shape is not None:
        return next(leaves)
    if isinstance(space, spaces.Dict):
        return {key: _nested(space[key], leaves) for key in sorted(space.spaces)}
    return tuple(_nested(part, leaves) for part in vars(space)["spaces"])
