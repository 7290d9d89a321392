"""What a reward learns from and how it is tested, for text and for agents alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

import torch

from tiller.console import notice, track
from tiller.errors import TillerError
from tiller.feedback.records import Judgement, T
from tiller.feedback.splits import HELD_OUT, can_be_folded, folds, split
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.assessment import assess, predictions
from tiller.reward.evaluation.learning_curve import SHARES, learning_curve, smaller_sets
from tiller.reward.head import Scores
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit

FOLDS = 5
MOST_FOLDED = 20_000
"""Judgements. Beyond these, a held-out share is test enough."""
Judgements = Sequence[Judgement[T]]


class Fitted(Protocol[T]):
    """A fitted reward, as far as `FitPlan.test` needs one."""

    def scores(self, items: Sequence[T], /) -> Scores:
        """Score items that it may not have been fitted to."""

    def repeated_on(self, judgements: Judgements[T], /) -> "Fitted[T]":
        """Return a new fit to these judgements, which reuses this one's choices, such as the strength of its prior."""


@dataclass(frozen=True)
class FitPlan(Generic[T]):
    """Which judgements a reward model learns from, and which it is tested on.

    The model learns from `training`. It is tested by `folds` of that, or if there are none, on `held_out`.
    """

    training: Judgements[T]
    held_out: Judgements[T]
    folds: Sequence[tuple[Judgements[T], Judgements[T]]]
    """For each, what a fit learns from, and what it is tested on."""
    seed: int

    @property
    def counts(self) -> dict[str, int | None]:
        tested = sum(len(own) for _, own in self.folds) or len(self.held_out)
        return {"trained_on": len(self.training), "held_out": tested, "folds": len(self.folds) or None}

    def test(
        self,
        names: Sequence[str],
        fit: Callable[[Judgements[T]], Fitted[T]],
        tuned: Callable[[Judgements[T]], Callable[[Sequence[T]], Scores]] | None = None,
        with_curve: bool = True,
    ) -> dict[str, Any]:
        """Measure how well the way of fitting predicts judgements that it has not seen.

        Args:
            names: The model's objectives.
            fit: Fits a reward to some judgements. It is called for each fold, without that fold's own.
            tuned: Does the same with a tuned backbone, and returns a function that scores. If given, it is tested in
                place of `fit`, which then gives only the learning curve.
            with_curve: Whether to fit to smaller sets too, for a learning curve.

        Returns:
            The held-out figures of the result.
        """
        splits = self.folds or [(self.training, self.held_out)]
        if not (tested := [each for _, own in splits for each in own]):
            return {"kinds": {}, "gate": {}}
        *smaller, whole, shipped = (_Predicted(names) for _ in range(len(SHARES) + 2))
        for training, own in track(splits, "testing"):
            items, fitted = distinct_items(own), fit(training)
            whole.add(items, fitted.scores(items), len(training))
            for predicted, part in zip(smaller, smaller_sets(training, self.seed) * with_curve, strict=False):
                predicted.add(items, fitted.repeated_on(part).scores(items), len(part))
            if tuned:
                shipped.add(items, tuned(training)(items), len(training))

        shipped, curve = shipped if tuned else whole, [*smaller, whole]
        figures = assess(tested, shipped.values)
        if all(len(each.trained_on) == len(splits) for each in curve):
            figures |= learning_curve(tested, [each.trained_on for each in curve], [each.values for each in curve])
        gate = dict(zip(names, torch.cat(shipped.gates).mean(0).tolist(), strict=True))
        return {**figures, "gate": gate if len(names) > 1 else {}}


def plan_fit(
    settings: Fit,
    run: Run,
    judgements: Judgements[T],
    test: Judgements[T],
    may_fold: bool,
    prepared: Callable[[Judgements[T]], Judgements[T]] = list,
) -> tuple[FitPlan[T], Fit]:
    """Divide feedback into folds, or into a part to train on and a part to hold out.

    Args:
        settings: The user's `--folds`, `--held-out` and seed.
        run: Records the choices that are made here.
        judgements: The feedback of `--data`.
        test: The feedback of `--eval-data`, which may be empty.
        may_fold: Whether fitting is quick enough to repeat for each fold.
        prepared: Applied to each part alone, so that none leaks into another.

    Returns:
        The plan, and the settings with those choices filled in.
    """
    families = [each.families for each in judgements]
    may_fold &= settings.eval_data is None and settings.held_out is None and len(judgements) <= MOST_FOLDED
    settings = run.decide(settings, folds=FOLDS if may_fold and can_be_folded(families, FOLDS) else 0)
    settings = run.decide(settings, held_out=None if settings.folds else HELD_OUT)
    if not settings.folds:
        sides = split(judgements, test, settings.held_out or 0, settings.seed)
        return FitPlan(prepared(sides[0]), prepared(sides[1]), [], settings.seed), settings
    numbered = folds(families, settings.folds, settings.seed)
    if spanning := sorted(set(range(len(judgements))).difference(*numbered)):
        notice(f"{len(spanning):,} judgements compare things from two folds, so they are learned from but not tested.")
    *parts, rest = (prepared([judgements[at] for at in part]) for part in (*numbered, spanning))
    training, folded = [each for part in (*parts, rest) for each in part], []
    for own in parts:
        unseen = {family for each in own for family in each.families}
        folded.append(([each for each in training if unseen.isdisjoint(each.families)], own))
    return FitPlan(training, [], [(others, own) for others, own in folded if others and own], settings.seed), settings


def require_one_test(settings: Fit) -> None:
    """Raise an error if `--folds` is 1, or is given together with another way to test."""
    if settings.folds == 1:
        raise TillerError("--folds needs at least 2, one to learn from and one to test on; 0 turns them off")
    if settings.folds and (settings.eval_data is not None or settings.held_out):
        raise TillerError("--folds tests on all of --data, so leave out --eval-data and --held-out")


@dataclass
class _Predicted:
    """Held-out scores, gathered from one model or from one a fold."""

    names: Sequence[str]
    values: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    gates: list[torch.Tensor] = field(default_factory=list)
    trained_on: list[int] = field(default_factory=list)

    def add(self, items: Sequence[T], scores: Scores, trained_on: int) -> None:
        for name, values in predictions(items, self.names, scores).items():
            self.values[name].update(values)
        self.gates.append(scores.weights.mean(0))
        self.trained_on.append(trained_on)
