"""From flat observations to a network's input."""

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import FlatSpace

INPUT_LIMIT = 10.0


class RunningMeanStd(nn.Module):
    """The mean and standard deviation of all values seen so far (Chan et al., 1979). It changes only in `update`."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, shape in ("count", ()), ("mean", (width,)), ("variance", (width,)):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("std", torch.ones(width, dtype=torch.float64), persistent=False)
        self.register_load_state_dict_post_hook(lambda module, _: module.refresh_std())  # type: ignore[no-untyped-call]

    def update(self, values: Tensor) -> None:
        self.count += len(values)
        share, shift = len(values) / self.count, values.mean(0) - self.mean
        variance = (values - values.mean(0)).square().mean(0)
        self.variance += share * (variance - self.variance) + share * (1 - share) * shift.square()
        self.mean += share * shift
        self.refresh_std()

    def refresh_std(self) -> None:
        """1 for a value that has not varied. There is no fixed ε, which would tie learning to the units."""
        std = self.variance.sqrt()
        self.std = std.where(std > 1e-9 * self.mean.abs(), 1.0)


class FlattenExtractor(nn.Module):
    """The quantities, standardised by those seen so far, and then each category one-hot."""

    quantities: Tensor
    categories: Tensor
    offsets: Tensor

    def __init__(self, space: FlatSpace) -> None:
        super().__init__()
        self.width, self._one_hot_width = space.width, sum(space.choices)
        self.statistics = RunningMeanStd(int((~space.is_category).sum()))
        starts = np.cumsum([0, *space.choices])[:-1]
        layout = {
            "quantities": np.flatnonzero(~space.is_category),
            "categories": np.flatnonzero(space.is_category),
            "offsets": starts - space.low[space.is_category].astype(int),
        }
        for name, values in layout.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def adapt(self, flat: Tensor) -> None:
        self.statistics.update(flat[:, self.quantities].double())

    def forward(self, flat: Tensor) -> Tensor:
        if not self._one_hot_width:
            return self._standardised(flat)
        hot = flat[:, self.categories].long() + self.offsets
        one_hot = torch.zeros(flat.shape[0], self._one_hot_width, device=flat.device).scatter(1, hot, 1.0)
        return torch.cat([self._standardised(flat[:, self.quantities]), one_hot], 1)

    def _standardised(self, quantities: Tensor) -> Tensor:
        statistics = self.statistics
        return ((quantities - statistics.mean) / statistics.std).clamp(-INPUT_LIMIT, INPUT_LIMIT).float()
