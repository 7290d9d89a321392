"""The loss of mixed feedback under one model's scores."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from tiller.maths.likelihoods import with_slips
from tiller.reward.dataset import FeedbackBatch, FeedbackDataset
from tiller.reward.head import RewardHead, Scores
from tiller.reward.kinds import KINDS, Judged

STEEPEST = 6.0
"""Log-odds for one standard deviation of the ratings. Unbounded, a huge scale would evade the prior."""
FIRST_SLIP = 0.06
"""A network soon learns slips by heart, so this start matters. Much higher, it ignores answers that would mend it."""


class Likelihood(nn.Module):
    """The loss of any mix of feedback under one reward, with the few parameters that each kind needs.

    Ratings fix the reward's units, so beside them every other kind learns a scale and an offset of its own.

    Without ratings the reward is in log-odds, and all kinds read it as it is.
    """

    def __init__(self, dataset: FeedbackDataset[Any], head: RewardHead, slips: bool = False) -> None:
        """With `slips`, the chance that a preference is the opposite of what was meant is learned too."""
        super().__init__()
        self.slip_odds = nn.Parameter(torch.full((head.members, 1), 2 * FIRST_SLIP).logit()) if slips else None
        self._calibrated = dataset.sets_its_own_scale
        self._centre, self._std = dataset.units.centre[:-1], dataset.units.std[:-1]
        self._typical = (float(self._centre.sum()), float(self._std.norm())) if head.keeps_units else (0.0, 1.0)
        self.log_scale = nn.Parameter(torch.zeros(len(KINDS), head.members, 1))
        self.offset = nn.Parameter(torch.zeros(len(KINDS), head.members, 1))
        self.praise = nn.Parameter(torch.zeros(head.members, 1, len(self._centre)))
        self.log_threshold = nn.Parameter(torch.zeros(head.members, 1))

    def forward(self, scores: Scores, batch: FeedbackBatch, mirrored: bool = False) -> Tensor:
        """The negative log-likelihood of each judgement, `[members, judgements]`. `scores` are of `batch.items`.

        `mirrored` gives the loss if everything were as good as the model holds it bad.
        """
        losses = scores.total.new_zeros(len(scores.total), len(batch.numbers))
        sign = -1.0 if mirrored else 1.0
        standard = sign * (scores.objectives - self._centre) / self._std
        for group in batch.groups:
            scale, offset = self._calibration(group.kind)
            if group.kind == "demonstration" and scores.imitation and group.items.shape[1] == 1:
                losses[:, group.places] = -scores.imitation(sign * scale)[:, group.items[:, 0]]
                continue
            total = sign * (scale * scores.total + offset)
            praise = self.praise[:, :, None] * (self._calibrated and group.kind == "critique")
            objectives = torch.cat([standard[:, group.items] + sign * praise, total[:, group.items, None]], -1)
            judged = Judged(total[:, group.items], objectives, _positive(self.log_threshold), group.targets)
            own = KINDS[group.kind].loss(judged)
            if self.slip_odds is not None and group.kind == "preference":
                own = with_slips(own, self.slip_odds.sigmoid() / 2)
            losses[:, group.places] = own
        return losses

    def _calibration(self, kind: str) -> tuple[Tensor, Tensor]:
        if not self._calibrated:
            return torch.ones_like(self.log_threshold), torch.zeros_like(self.log_threshold)
        row, (centre, size) = list(KINDS).index(kind), self._typical
        scale = STEEPEST * (self.log_scale[row] - math.log(STEEPEST - 1)).sigmoid() / size
        return scale, self.offset[row] - scale * centre


def _positive(logarithm: Tensor) -> Tensor:
    return logarithm.clamp(-12, 12).exp()  # a line search may try far-off values
