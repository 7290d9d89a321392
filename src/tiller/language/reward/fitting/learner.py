"""From feedback to a text reward model: read once, fit the head, tune if that helps, and test on unseen prompts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tiller.console import notice, track
from tiller.feedback.records import Judgement, Reply
from tiller.language.reward.backbones.base import Backbone, token_count
from tiller.language.reward.backbones.choice import keep_the_ranking, usual_speed
from tiller.language.reward.backbones.timing import announce
from tiller.language.reward.fitting.fixed_features import FixedFeatures
from tiller.language.reward.fitting.head import HeadFit
from tiller.language.reward.fitting.tuning import Tuning, operations_to_tune
from tiller.language.reward.model import TextRewardModel
from tiller.language.reward.readout import Readout
from tiller.reward.aggregation import Aggregation
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.assessment import assess, predictions
from tiller.reward.evaluation.learning_curve import SHARES, learning_curve, smaller_sets
from tiller.reward.head import Scores
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit

Judgements = Sequence[Judgement[Reply]]
NATS_WORTH_TUNING_ON, NATS_WORTH_LOSING_THE_PROMPT_FOR = 100, 3
SECONDS_FOR_A_TRY, SECONDS_FOR_TUNING = 60, 600
"""What `auto` may spend on tuning when the labels hold little signal, and when they hold much."""


@dataclass
class Predicted:
    """Held-out scores, gathered from one model or from one a fold."""

    values: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    gates: list[torch.Tensor] = field(default_factory=list)
    trained_on: list[int] = field(default_factory=list)

    def add(self, items: Sequence[Reply], fit: HeadFit, scores: Scores) -> None:
        for name, values in predictions(items, fit.dataset.names, scores).items():
            self.values[name].update(values)
        self.gates.append(scores.weights.mean(0))
        self.trained_on.append(len(fit.dataset.judgements))


@dataclass
class TextRewardLearner:
    """The model learns from `training`. It is tested by `folds` of that, or if there are none, on `held_out`.

    `reopen` gives the backbone again as it began. `earlier` is the readout of a model to go on from.
    """

    backbone: Backbone
    reopen: Callable[[], Backbone]
    earlier: Readout | None
    names: Sequence[str]
    training: Judgements
    held_out: Judgements
    folds: Sequence[tuple[Judgements, Judgements]]
    settings: Fit
    tuned: bool = False

    def prepare(self, has_a_time_limit: bool) -> None:
        """Settle whether the backbone may be tuned, and put it in place at a precision to suit."""
        backbone, settings, items = self.backbone, self.settings, distinct_items(self.training)
        self._operations = operations_to_tune(
            backbone, token_count(backbone.encode(items)), len(self.training), settings
        )
        self._seconds = self._operations * (1 + len(self.folds)) / usual_speed(backbone.compute)
        too_slow = settings.backbone == "auto" and has_a_time_limit and self._seconds > SECONDS_FOR_TUNING
        self.may_tune = settings.backbone != "frozen" and not too_slow
        if too_slow:
            notice("Tuning the backbone would take long here, so it stays frozen; --backbone tuned does it anyway.")
        backbone.place()
        if settings.precision == "auto":
            keep_the_ranking(backbone, items)
        # A classifier keeps float32 weights, since transformers would otherwise open it in bfloat16.
        if backbone.kind == "pooled" and not self.may_tune:
            backbone.freeze()

    def fit(self, run: Run) -> HeadFit:
        self._features = self._read()
        fit, is_auto = self._head_fit(self.training), self.settings.backbone == "auto"
        tuning = Tuning(self.backbone, fit) if self.may_tune else None
        if tuning and (not is_auto or self._is_worthwhile(tuning)):
            self.tuned = tuning.run(run, must_beat_the_head=is_auto)
            if self.tuned:
                return fit
            notice("Tuning the backbone did not beat the head alone, so the backbone stays as it was.")
        elif is_auto:
            fit = self._without_prompts_if_better(fit)
        likelihood = fit.fit().likelihood
        if not run.read_log("metrics"):
            loss = fit.loss(likelihood, fit.features.of(fit.dataset.items), fit.dataset.everything)
            run.log(0, {"seconds": 0.0, "loss": loss})
        return fit

    def test(self, finished: HeadFit) -> dict[str, Any]:
        """Each fold repeats the fit with no sight of its verdicts. The learning curve is that of the head alone."""
        splits = self.folds or [(self.training, self.held_out)]
        if not (tested := [each for _, own in splits for each in own]):
            return {"kinds": {}, "gate": {}}
        if self.tuned and self.folds:
            announce("Tuning it again for each fold", self._operations * len(self.folds), self.backbone.compute)
        tuned, frozen, smaller = Predicted(), Predicted(), [Predicted() for _ in SHARES]
        for training, own in track(splits, "testing"):
            items, fit = distinct_items(own), finished
            if self.folds or self.tuned:
                fit = self._head_fit(training)
                fit.fit()
            frozen.add(items, fit, fit.scores(items))
            for predicted, part in zip(smaller, smaller_sets(training, self.settings.seed), strict=False):
                on_less = fit.repeated_on(part)
                predicted.add(items, on_less, on_less.scores(items))
            if self.tuned:
                backbone, fit = self._tuned_on(training) if self.folds else (self.backbone, finished)
                tuned.add(items, fit, TextRewardModel(backbone, fit.readout, Aggregation()).scores(items))

        shipped, curve = tuned if self.tuned else frozen, [*smaller, frozen]
        figures = assess(tested, shipped.values)
        if all(len(each.trained_on) == len(splits) for each in curve):
            figures |= learning_curve(tested, [each.trained_on for each in curve], [each.values for each in curve])
        if self.tuned and "learning_curve" in figures:
            figures["learning_curve"]["of"] = "the head alone"
        gate = dict(zip(self.names, torch.cat(shipped.gates).mean(0).tolist(), strict=True))
        return {**figures, "gate": gate if len(self.names) > 1 else {}}

    def _read(self) -> FixedFeatures:
        unseen = distinct_items(self.held_out)
        return FixedFeatures(self.backbone, self.training, self.names, self.settings, self.earlier, unseen)

    def _head_fit(self, judgements: Judgements) -> HeadFit:
        fit = HeadFit(self._features, judgements, self.settings)
        fit.weigh_labellers()
        return fit

    def _is_worthwhile(self, tuning: Tuning) -> bool:
        """With little signal, validation could not tell a real gain from luck, so only a quick try is worth making."""
        if tuning.validation and (tuning.probe.explained >= NATS_WORTH_TUNING_ON or self._seconds <= SECONDS_FOR_A_TRY):
            return True
        notice("These labels are too few or too noisy to tune the backbone on; --backbone tuned tries anyway.")
        return False

    def _tuned_on(self, judgements: Judgements) -> tuple[Backbone, HeadFit]:
        backbone, fit = self.reopen(), self._head_fit(judgements)
        backbone.compute = self.backbone.compute
        backbone.place()
        Tuning(backbone, fit).run(None, must_beat_the_head=False)
        return backbone, fit

    def _without_prompts_if_better(self, fit: HeadFit) -> HeadFit:
        """A long prompt can drown the reply in a classifier's one vector. If so, go on with the replies alone."""
        backbone, everything = self.backbone, fit.dataset.everything
        has_prompts = any(item.prompt for item in fit.dataset.items)
        if backbone.kind == "pooled" or self.earlier or len(self.names) > 1 or not has_prompts:
            return fit
        join, backbone.join = backbone.join, "reply alone"
        rival = HeadFit(self._read(), self.training, self.settings)
        rival.trust_as(fit)
        if rival.solve(everything).explained <= fit.solve(everything).explained + NATS_WORTH_LOSING_THE_PROMPT_FOR:
            backbone.join = join
            return fit
        notice("The replies alone validate better, so this model ignores the prompt; --backbone frozen keeps it.")
        self._features = rival.features
        return rival
