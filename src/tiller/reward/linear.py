"""Fitting a head to features that stay fixed, with the strength of its prior chosen by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tiller.console import track
from tiller.feedback.splits import independent_clusters
from tiller.maths.lbfgs import minimise
from tiller.reward.dataset import FeedbackBatch, FeedbackDataset
from tiller.reward.head import RewardHead, Scores
from tiller.reward.likelihood import Likelihood
from tiller.reward.reliability import has_several_labellers, weigh_labellers
from tiller.training.seeds import seeded

FOLDS = 5
PRECISIONS = [2.0**power for power in (16, 14, 12, 10, 8, 6, 4, 1, -3, -8)]
"""Of the Gaussian prior on each weight, strongest first."""
UNVALIDATED_PRECISION = 16.0
"""For data too small to fold."""
WIDEST_PRIOR_DRAW = 0.25
RELIABILITY_ROUNDS = 2
ITERATIONS, FINAL_ITERATIONS = 40, 200
"""Validation needs fewer, because each precision starts from the one before."""

HeadScores = Callable[[RewardHead], Scores]
Precisions = tuple[float, ...]
"""One for each group of features."""


@dataclass(frozen=True)
class FeatureGroup:
    """Neighbouring features that share a prior, so that cross-validation gives the group as much say as it earns."""

    columns: slice
    variances: Tensor
    candidates: Sequence[float]
    standard_errors: float = 0
    """By how many a weaker prior must validate better. A stronger one stays if that could be luck (Breiman, 1984)."""


@dataclass(frozen=True)
class LinearFit:
    """A fitted head, with its likelihood's parameters and the precisions of the prior that it was fitted under."""

    head: RewardHead
    likelihood: Likelihood
    precision: Precisions
    explained: float
    """Nats of the feedback that cross-validation showed the head to predict, in all."""


class _Validated(NamedTuple):
    precision: Precisions
    explained: float
    loss: float
    support: Tensor
    """Each judgement's log-odds of being right and not reversed."""


class LinearProblem:
    """The fit of a `RewardHead` to features that stay fixed, by L-BFGS under a Gaussian prior.

    Args:
        dataset: The feedback.
        numbers: Which of its judgements to fit to.
        scorer: Takes the numbers of some items, and returns a function that scores them under any head.
        start: The head that the prior is centred on.
        seed: Sets the folds, and each member's own prior.
        gate_only: Whether to fit only the gate, and leave the objectives as they are.
        groups: The features that have priors of their own. By default all share one.
        discount_clusters: Whether n judgements about one prompt count as √n would, since they partly repeat one
            another.
    """

    def __init__(
        self,
        dataset: FeedbackDataset[Any],
        numbers: Sequence[int],
        scorer: Callable[[Sequence[int]], HeadScores],
        start: RewardHead,
        seed: int,
        gate_only: bool = False,
        groups: Sequence[FeatureGroup] = (),
        discount_clusters: bool = False,
    ) -> None:
        self._groups = groups or [FeatureGroup(slice(None), torch.ones(start.weight.shape[1]), PRECISIONS)]
        self._dataset, self._start, self._seed, self._gate_only = dataset, start, seed, gate_only
        self._batch: FeedbackBatch = dataset.batch(numbers)
        self._score = scorer(self._batch.items)
        self._cluster_of = cluster_of = torch.tensor(independent_clusters(dataset.families(numbers)))
        share = cluster_of.bincount()[cluster_of] ** (-0.5 if discount_clusters else 0.0)
        self._share = share / share.mean()
        fold_of = torch.randperm(int(cluster_of.max()) + 1, generator=seeded(seed, "folds"))[cluster_of] % FOLDS
        self.unseen = fold_of == torch.arange(FOLDS)[:, None] if cluster_of.max() >= 2 * FOLDS - 1 else None
        """`[folds, judgements]`: those that each fold validates on. None if there are too few."""

    def fit(self, precision: Precisions | None = None) -> LinearFit:
        """The most probable head under a prior centred on the start."""
        precision, explained = (precision, 0.0) if precision else self._cross_validate()[:2]
        head, centre = self._start.copy(), self._start.copy()
        if head.members > 1 and not self._gate_only:
            # Each member has a prior of its own, so that they differ where there is no data (Pearce et al., 2020).
            draws = torch.randn(head.weight.shape, generator=seeded(self._seed, "prior"))
            centre.weight.data += self._by_feature(precision).rsqrt().clamp(max=WIDEST_PRIOR_DRAW) * (
                draws - draws.mean(0)
            )
            head = centre.copy()
        likelihood = Likelihood(self._dataset, head)
        weights = self._share * self._dataset.weights(self._batch)
        self._solve(head, likelihood, centre, weights, precision, FINAL_ITERATIONS)
        return LinearFit(head, likelihood, precision, explained)

    def validated(self) -> tuple[Precisions, float]:
        """The best precisions, and their loss over all folds."""
        found = self._cross_validate()
        return found.precision, found.loss

    def weigh_labellers(self) -> dict[str, dict[str, float]]:
        """Set the dataset's trust from how each labeller agrees with folds that never saw their judgement.

        Returns:
            Each labeller's figures, or nothing if there is only one labeller or too little data.
        """
        found: dict[str, dict[str, float]] = {}
        if has_several_labellers(self._dataset) and self.unseen is not None:
            precision = None
            for _ in range(RELIABILITY_ROUNDS):
                precision, _, _, support = self._cross_validate(precision)
                found = weigh_labellers(self._dataset, self._batch.numbers.tolist(), support)
        return found

    def _cross_validate(self, only: Precisions | None = None) -> _Validated:
        """Each fold is a member of one head, so that all are solved at once.

        The groups are let in one after another, unless there is `only` one choice.
        """
        batch, unseen, trust = self._batch, self.unseen, self._share * self._dataset.trust[self._batch.numbers]
        if unseen is None:
            return _Validated((UNVALIDATED_PRECISION,) * len(self._groups), 0.0, 0.0, torch.zeros(len(trust)))
        head, centre = self._start.copy(FOLDS), self._start.copy(FOLDS)
        likelihood = Likelihood(self._dataset, head)
        losses: dict[Precisions, Tensor] = {}
        support: dict[Precisions, Tensor] = {}

        def validate(precision: Precisions) -> float:
            if precision not in losses:
                self._solve(head, likelihood, centre, ~unseen * trust, precision, ITERATIONS)
                with torch.no_grad():
                    scores = self._score(head)
                    loss, mirrored = ((likelihood(scores, batch, flag) * unseen).sum(0) for flag in (False, True))
                losses[precision], support[precision] = loss * trust, mirrored - loss
            return float(losses[precision].sum())

        if only:
            return _Validated(only, 0.0, validate(only), support[only])
        best = strongest = tuple(group.candidates[0] for group in self._groups)
        for at, group in enumerate(self._groups):
            tried: list[Precisions] = []
            for candidate in track(group.candidates, "validating"):
                tried.append((*best[:at], candidate, *best[at + 1 :]))
                if validate(tried[-1]) > 1.02 * min(map(validate, tried)):
                    break
            lowest = losses[min(tried, key=validate)]
            best = next(each for each in tried if self._is_within(group.standard_errors, losses[each] - lowest))
        return _Validated(best, validate(strongest) - validate(best), validate(best), support[best])

    def _is_within(self, standard_errors: float, excess: Tensor) -> bool:
        by_cluster = self._cluster_of.bincount(excess)
        return bool(by_cluster.sum() <= standard_errors * by_cluster.std() * len(by_cluster) ** 0.5)

    def _by_feature(self, by_group: Sequence[float | Tensor]) -> Tensor:
        """Spread one value for each group over its features, as `[features, 1]`."""
        values = torch.empty(self._start.weight.shape[1])
        for group, value in zip(self._groups, by_group, strict=True):
            values[group.columns] = value
        return values[:, None]

    def _solve(
        self,
        head: RewardHead,
        likelihood: Likelihood,
        centre: RewardHead,
        weights: Tensor,
        precision: Precisions,
        iterations: int,
    ) -> None:
        """Minimise Σ_j w_j·loss_j + Σ_f (precision_f/2)·‖W_f − W_centre,f‖², for every member."""
        free = [head.gate_weight, head.gate_bias] if self._gate_only else list(head.parameters())
        free += likelihood.parameters()
        of_features = self._by_feature(precision)
        of_gate = float(of_features.median())  # that of the backbone's features, which the gate reads too
        # L-BFGS is quicker if the loss curves alike in all directions, so each weight is measured in its own unit.
        variances = self._by_feature([group.variances for group in self._groups])
        curvatures = {
            head.weight: variances + of_features / weights.shape[1],
            head.gate_weight: torch.tensor(1 + of_gate / weights.shape[1]),
        }
        unit = torch.cat([curvatures.get(each, torch.ones(())).rsqrt().expand_as(each).flatten() for each in free])

        def objective(values: Tensor) -> tuple[Tensor, Tensor]:
            vector_to_parameters(values * unit, free)
            prior = (of_features * (head.weight - centre.weight.detach()).square()).sum()
            prior = prior + of_gate * (head.gate_weight - centre.gate_weight.detach()).square().sum()
            # A faint prior keeps the other parameters finite where the data is all one way.
            others = parameters_to_vector([head.gate_bias, *likelihood.parameters(), 0.1 * head.bias])
            prior = prior + 0.1 * others.square().sum()
            loss = ((weights * likelihood(self._score(head), self._batch)).sum() + prior / 2) / weights.shape[1]
            gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, free)])
            return loss, gradient * unit

        found = minimise(objective, parameters_to_vector(free).detach() / unit, iterations) * unit
        for parameter, values in zip(free, found.split([each.numel() for each in free]), strict=True):
            parameter.data = values.view_as(parameter).clone()
