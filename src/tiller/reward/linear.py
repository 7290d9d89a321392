"""Fitting a head to features that stay fixed, with the strength of its prior chosen by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tiller.console import track
from tiller.feedback.splits import clusters
from tiller.optimise.batching import seeded
from tiller.reward.evidence import Batch, Evidence
from tiller.reward.head import Head, Scores
from tiller.reward.likelihood import Likelihood
from tiller.reward.reliability import has_several_labellers, weigh_labellers

FOLDS = 5
PRECISIONS = [4.0**power for power in range(8, -6, -1)]
"""Of the Gaussian prior on each weight, strongest first."""
UNVALIDATED_PRECISION = 16.0
"""For data too small to fold."""
WIDEST_PRIOR_DRAW = 0.25
RELIABILITY_ROUNDS = 2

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
        self._solve(head, likelihood, centre, self._evidence.weights(self._batch), precision)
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
            self._solve(head, likelihood, centre, ~unseen * trust, precision)
            with torch.no_grad():
                scores = self._score(head)
                losses, mirrored = ((likelihood(scores, batch, flag) * unseen).sum(0) for flag in (False, True))
            tried[precision] = float((losses * trust).sum()), mirrored - losses
            if tried[precision][0] > 1.02 * min(loss for loss, _ in tried.values()):
                break
        best = min(tried, key=lambda precision: tried[precision][0])
        return best, tried[PRECISIONS[0]][0] - tried[best][0], tried[best][1]

    def _solve(self, head: Head, likelihood: Likelihood, centre: Head, weights: Tensor, precision: float) -> None:
        """Minimise Σ_j w_j·loss_j + (precision/2)·‖W − W_centre‖², for every member."""
        free = [head.gate_weight, head.gate_bias] if self._gate_only else list(head.parameters())
        optimiser = torch.optim.LBFGS(
            [*free, *likelihood.parameters()],
            max_iter=80,
            history_size=10,
            line_search_fn="strong_wolfe",
            tolerance_change=1e-7,
        )

        def objective() -> Tensor:
            optimiser.zero_grad()
            shifts = head.weight - centre.weight.detach(), head.gate_weight - centre.gate_weight.detach()
            prior = precision * sum(shift.square().sum() for shift in shifts)
            # A faint prior keeps the other parameters finite where the data is all one way.
            prior = prior + 0.1 * sum(each.square().sum() for each in (head.gate_bias, *likelihood.parameters()))
            prior = prior + 1e-3 * head.bias.square().sum()
            loss: Tensor = ((weights * likelihood(self._score(head), self._batch)).sum() + prior / 2) / weights.shape[1]
            loss.backward()
            return loss

        optimiser.step(objective)
        head.zero_grad()
        likelihood.zero_grad()
