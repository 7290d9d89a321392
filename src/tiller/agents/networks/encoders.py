"""Networks that turn observations into features: one for images, and the user's own."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import FlatSpace, ImageLayout
from tiller.errors import TillerError, brief, first_line

CHANNELS, GRID, COARSE_GRID = 16, 16, 4
CONTRAST, SHARPNESS = 8.0, 6.0
"""With these, a new encoder's positions already follow a small object."""


class ImageEncoder(nn.Module):
    """Two convolutions, and for each channel, where it is strongest (a spatial softmax; Levine et al., 2016).

    Positions are what control mostly needs, and they take far less data to learn than a dense layer over the picture.
    A coarse grid of the channels' means holds the rest. A stride brings an image of any size to about 16 by 16.
    """

    places: Tensor

    def __init__(self, layout: ImageLayout, coarse_gain: float = 1.0) -> None:
        super().__init__()
        self._layout, self._coarse_gain = layout, coarse_gain
        stride = [max(side // GRID, 1) for side in layout.sides]
        rows, columns = (side // step for side, step in zip(layout.sides, stride, strict=True))
        self.first = nn.Conv2d(layout.channels, CHANNELS, tuple(stride), tuple(stride))  # type: ignore[arg-type]
        self.second = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self._cell = rows // COARSE_GRID, columns // COARSE_GRID
        places = torch.cartesian_prod(torch.linspace(-2, 2, rows), torch.linspace(-2, 2, columns))
        self.register_buffer("places", places, persistent=False)
        self.width = CHANNELS * (2 + (rows // self._cell[0]) * (columns // self._cell[1]))

    def forward(self, vectors: Tensor) -> Tensor:
        layout = self._layout
        pixels = vectors[:, layout.columns].reshape(-1, *layout.shape).permute(0, *(axis + 1 for axis in layout.axes))
        pixels = pixels.reshape(-1, layout.channels, *layout.sides).float()
        patches = self.first(pixels - layout.low if layout.low else pixels)
        # What stands out from the rest of the picture counts, whatever the background's colour.
        patches = (patches - patches.mean((2, 3), keepdim=True)) * (CONTRAST / layout.span)
        maps = self.second(patches.relu()).relu()
        positions = (SHARPNESS * maps.flatten(2)).softmax(-1) @ self.places
        coarse = nn.functional.avg_pool2d(maps, self._cell).flatten(1) * (self._coarse_gain / COARSE_GRID)
        return torch.cat([positions.flatten(1), coarse], 1)


class UsersEncoder(nn.Module):
    """The user's own module. It takes batches of floats in the space's shapes, and gives `[batch, features]`."""

    def __init__(self, module: nn.Module, space: FlatSpace) -> None:
        super().__init__()
        # Dropout would make the actions that are learned from differ from those that were taken.
        self.module, self._space = deepcopy(module).cpu().eval(), space
        example = torch.from_numpy(np.zeros(space.size).clip(space.low, space.high)).expand(2, -1)
        try:
            with torch.no_grad():
                features: Any = self(example)
        except Exception as error:
            raise TillerError(
                f"the network failed on a batch of {brief(space.space, 200)}: {first_line(error)}"
            ) from error
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
            raise TillerError(f"the network should give one tensor of [batch, features], not {brief(features)}")
        self.width = features.shape[1]

    def forward(self, vectors: Tensor) -> Any:
        return self.module(self._space.shaped(vectors.float()))
