"""Fitting a head to features that stay fixed, with the strength of its prior chosen by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tiller.feedback.splits import clusters
from tiller.optimise.batching import seeded
from tiller.reward.evidence import Batch, Evidence, Likelihood
from tiller.reward.head import Head, Scores

FOLDS = 5
PRECISIONS = [4.0**power for power in range(8, -2, -1)]
"""Of the Gaussian prior on each weight, strongest first."""
UNVALIDATED_PRECISION = 64.0
"""For data too small to fold."""

Scorer = Callable[[Head, Sequence[int]], Scores]


@dataclass(frozen=True)
class LinearFit:
    head: Head
    likelihood: Likelihood
    precision: float


def fit_linear(
    start: Head, score: Scorer, evidence: Evidence, numbers: Sequence[int], seed: int, precision: float | None = None
) -> LinearFit:
    """The most probable head under a prior centred on `start`."""
    batch = evidence.batch(numbers)
    precision = precision or _cross_validate(start, score, evidence, batch, seed)
    head, likelihood = start.with_members(start.members), Likelihood()
    _solve(head, likelihood, start, score, batch, torch.ones(head.members, len(numbers)), precision)
    return LinearFit(head, likelihood, precision)


def _cross_validate(start: Head, score: Scorer, evidence: Evidence, batch: Batch, seed: int) -> float:
    """Each fold is a member of one head, so that all are solved at once."""
    cluster_of = torch.tensor(clusters(evidence.families(batch.numbers.tolist())))
    if cluster_of.bincount().max() > len(cluster_of) / 2:  # nearly all are linked: the folds must share items
        cluster_of = torch.arange(len(cluster_of))
    if cluster_of.max() < 2 * FOLDS:
        return UNVALIDATED_PRECISION
    fold_of = torch.randperm(int(cluster_of.max()) + 1, generator=seeded(seed, "folds"))[cluster_of] % FOLDS
    unseen = fold_of == torch.arange(FOLDS)[:, None]
    head, centre, likelihood = start.with_members(FOLDS), start.with_members(FOLDS), Likelihood()
    losses: dict[float, float] = {}
    for precision in PRECISIONS:
        _solve(head, likelihood, centre, score, batch, (~unseen).float(), precision)
        with torch.no_grad():
            losses[precision] = float(likelihood(score(head, batch.items), batch)[unseen].mean())
        if losses[precision] > 1.01 * min(losses.values()):
            break
    return min(losses, key=losses.__getitem__)


def _solve(
    head: Head, likelihood: Likelihood, centre: Head, score: Scorer, batch: Batch, weights: Tensor, precision: float
) -> None:
    """Minimise Σ_j w_j·loss_j + (precision/2)·‖W − W_centre‖², for every member."""
    free = [*head.parameters(), *likelihood.parameters()]
    optimiser = torch.optim.LBFGS(free, max_iter=100, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        shifts = head.weight - centre.weight.detach(), head.gate_weight - centre.gate_weight.detach()
        prior = precision / 2 * sum(shift.square().sum() for shift in shifts)
        loss: Tensor = ((weights * likelihood(score(head, batch.items), batch)).sum() + prior) / weights.shape[1]
        loss.backward()
        return loss

    optimiser.step(objective)
    optimiser.zero_grad()
