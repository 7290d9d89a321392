"""Which observations are images, and how their axes lie."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

SMALLEST_IMAGE = 16


def is_image(leaf: spaces.Space[Any]) -> bool:
    """A Box of bytes or with channels, whose two longest axes are a picture's."""
    shape = leaf.shape or ()
    has_pixels = len(shape) > 2 or (len(shape) == 2 and leaf.dtype == np.uint8)
    return isinstance(leaf, spaces.Box) and has_pixels and sorted(shape)[-2] >= SMALLEST_IMAGE


class ImageLayout:
    """Height and width are the two longest axes. Every other axis, such as colour or a stack of frames, is channels."""

    def __init__(self, leaf: Any, columns: slice) -> None:
        self.shape, self.columns = leaf.shape, columns
        longest = sorted(np.argsort(leaf.shape, kind="stable")[-2:].tolist())
        self.axes = [*(axis for axis in range(len(leaf.shape)) if axis not in longest), *longest]
        """The order that puts the channels first."""
        self.sides = [leaf.shape[axis] for axis in longest]
        self.channels = math.prod(leaf.shape) // math.prod(self.sides)
        low, high = float(leaf.low.min()), float(leaf.high.max())
        self.low, self.span = (low, high - low) if 0 < high - low < math.inf else (0.0, 1.0)
