"""Fitting a head to features that stay fixed, with the strength of its prior chosen by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tiller.console import track
from tiller.feedback.splits import clusters
from tiller.optimise.batching import seeded
from tiller.reward.evidence import Batch, Evidence
from tiller.reward.head import Head, Scores
from tiller.reward.likelihood import Likelihood
from tiller.reward.reliability import has_several_labellers, weigh_labellers

FOLDS = 5
PRECISIONS = [2.0**power for power in (16, 14, 12, 10, 8, 6, 4, 1, -3, -8)]
"""Of the Gaussian prior on each weight, strongest first."""
UNVALIDATED_PRECISION = 16.0
"""For data too small to fold."""
WIDEST_PRIOR_DRAW = 0.25
RELIABILITY_ROUNDS = 2
ITERATIONS, FINAL_ITERATIONS = 40, 200
"""Validation needs fewer, because each precision starts from the one before."""

Scorer = Callable[[Head], Scores]


@dataclass(frozen=True)
class LinearFit:
    head: Head
    likelihood: Likelihood
    precision: float
    explained: float
    """Nats of the feedback that cross-validation showed the head to predict, in all."""


class LinearProblem:
    """`scorer` takes the numbers of some items, and returns what scores them under any head."""

    def __init__(
        self,
        evidence: Evidence[Any],
        numbers: Sequence[int],
        scorer: Callable[[Sequence[int]], Scorer],
        start: Head,
        seed: int,
        gate_only: bool = False,
    ) -> None:
        self._evidence, self._start, self._seed, self._gate_only = evidence, start, seed, gate_only
        self._batch: Batch = evidence.batch(numbers)
        self._score = scorer(self._batch.items)
        cluster_of = torch.tensor(clusters(evidence.families(numbers)))
        if cluster_of.bincount().max() > len(cluster_of) / 2:  # nearly all are linked: the folds must share items
            cluster_of = torch.arange(len(cluster_of))
        fold_of = torch.randperm(int(cluster_of.max()) + 1, generator=seeded(seed, "folds"))[cluster_of] % FOLDS
        self._unseen = fold_of == torch.arange(FOLDS)[:, None] if cluster_of.max() >= 2 * FOLDS - 1 else None

    def fit(self, precision: float | None = None) -> LinearFit:
        """The most probable head under a prior centred on the start."""
        precision, explained = (precision, 0.0) if precision else self._cross_validate()[:2]
        head, centre = self._start.copy(), self._start.copy()
        if head.members > 1 and not self._gate_only:
            # Each member has a prior of its own, so that they differ where there is no data (Pearce et al., 2020).
            draws = torch.randn(head.weight.shape, generator=seeded(self._seed, "prior"))
            centre.weight.data += min(precision**-0.5, WIDEST_PRIOR_DRAW) * (draws - draws.mean(0))
            head = centre.copy()
        likelihood = Likelihood(self._evidence, head)
        self._solve(head, likelihood, centre, self._evidence.weights(self._batch), precision, FINAL_ITERATIONS)
        return LinearFit(head, likelihood, precision, explained)

    def weigh_labellers(self) -> dict[str, dict[str, float]]:
        """Set the evidence's trust from how each labeller agrees with folds that never saw their judgement."""
        found: dict[str, dict[str, float]] = {}
        if has_several_labellers(self._evidence) and self._unseen is not None:
            for _ in range(RELIABILITY_ROUNDS):
                found = weigh_labellers(self._evidence, self._batch.numbers.tolist(), self._cross_validate()[2])
        return found

    def _cross_validate(self) -> tuple[float, float, Tensor]:
        """The best precision, what it explains, and each judgement's log-odds of being right and not reversed.

        Each fold is a member of one head, so that all are solved at once.
        """
        batch, unseen, trust = self._batch, self._unseen, self._evidence.trust[self._batch.numbers]
        if unseen is None:
            return UNVALIDATED_PRECISION, 0.0, torch.zeros(len(trust))
        head, centre = self._start.copy(FOLDS), self._start.copy(FOLDS)
        likelihood = Likelihood(self._evidence, head)
        tried: dict[float, tuple[float, Tensor]] = {}
        for precision in track(PRECISIONS, "validating"):
            self._solve(head, likelihood, centre, ~unseen * trust, precision, ITERATIONS)
            with torch.no_grad():
                scores = self._score(head)
                losses, mirrored = ((likelihood(scores, batch, flag) * unseen).sum(0) for flag in (False, True))
            tried[precision] = float((losses * trust).sum()), mirrored - losses
            if tried[precision][0] > 1.02 * min(loss for loss, _ in tried.values()):
                break
        best = min(tried, key=lambda precision: tried[precision][0])
        return best, tried[PRECISIONS[0]][0] - tried[best][0], tried[best][1]

    def _solve(
        self, head: Head, likelihood: Likelihood, centre: Head, weights: Tensor, precision: float, iterations: int
    ) -> None:
        """Minimise Σ_j w_j·loss_j + (precision/2)·‖W − W_centre‖², for every member."""
        free = [head.gate_weight, head.gate_bias] if self._gate_only else list(head.parameters())
        free += likelihood.parameters()
        # Under a strong prior the weights are tiny beside the rest, and L-BFGS is quicker if all are of one size.
        shrink = (1 + precision / weights.shape[1]) ** -0.5
        sizes = [
            torch.full_like(each, shrink if each is head.weight or each is head.gate_weight else 1.0) for each in free
        ]
        unit = parameters_to_vector(sizes)

        def objective(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            vector_to_parameters(torch.tensor(values).float() * unit, free)
            shifts = head.weight - centre.weight.detach(), head.gate_weight - centre.gate_weight.detach()
            prior = precision * sum(shift.square().sum() for shift in shifts)
            # A faint prior keeps the other parameters finite where the data is all one way.
            others = parameters_to_vector([head.gate_bias, *likelihood.parameters(), 0.1 * head.bias])
            prior = prior + 0.1 * others.square().sum()
            loss = ((weights * likelihood(self._score(head), self._batch)).sum() + prior / 2) / weights.shape[1]
            gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, free)])
            return loss.item(), (gradient * unit).double().numpy()

        start = (parameters_to_vector(free) / unit).detach().double().numpy()
        found = minimize(
            objective, start, jac=True, method="L-BFGS-B", options={"maxiter": iterations, "ftol": 1e-7, "gtol": 1e-7}
        )
        for parameter, values in zip(
            free, (torch.tensor(found.x).float() * unit).split([each.numel() for each in free]), strict=True
        ):
            parameter.data = values.view_as(parameter).clone()
