"""From feedback to a text reward model: read once, fit the head, tune if that helps, and test on unseen prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tiller.console import notice
from tiller.feedback.records import Judgement, Reply
from tiller.language.reward.backbones.base import Backbone, token_count
from tiller.language.reward.backbones.choice import choose_precision, usual_speed
from tiller.language.reward.backbones.timing import announce
from tiller.language.reward.fitting.fixed_features import FixedFeatures
from tiller.language.reward.fitting.head import HeadFit
from tiller.language.reward.fitting.tuning import BackboneTuning, operations_to_tune
from tiller.language.reward.model import TextRewardModel
from tiller.language.reward.readout import Readout
from tiller.reward.aggregation import Aggregation
from tiller.reward.dataset import distinct_items
from tiller.reward.head import Scores
from tiller.reward.plan import FitPlan
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit

Judgements = Sequence[Judgement[Reply]]
NATS_WORTH_TUNING_ON, NATS_WORTH_LOSING_THE_PROMPT_FOR = 100, 3
SECONDS_FOR_A_TRY, SECONDS_FOR_TUNING = 60, 600
"""What `auto` may spend on tuning when the labels hold little signal, and when they hold much."""


@dataclass
class TextRewardLearner:
    """Fits and tests one text reward: call `prepare`, then `fit`, then `test`.

    `reopen` gives the backbone again as it began. `earlier` is the readout of a model to go on from.
    """

    backbone: Backbone
    reopen: Callable[[], Backbone]
    earlier: Readout | None
    names: Sequence[str]
    plan: FitPlan[Reply]
    settings: Fit
    tuned: bool = False

    def prepare(self, has_a_time_limit: bool) -> None:
        """Settle whether the backbone may be tuned, and put it in place at a precision to suit."""
        backbone, settings, items = self.backbone, self.settings, distinct_items(self.plan.training)
        self._operations = operations_to_tune(
            backbone, token_count(backbone.encode(items)), len(self.plan.training), settings
        )
        self._seconds = self._operations * (1 + len(self.plan.folds)) / usual_speed(backbone.compute)
        too_slow = settings.backbone == "auto" and has_a_time_limit and self._seconds > SECONDS_FOR_TUNING
        self.may_tune = settings.backbone != "frozen" and not too_slow
        if too_slow:
            notice("Tuning the backbone would take long here, so it stays frozen; --backbone tuned does it anyway.")
        backbone.place()
        if settings.precision == "auto":
            choose_precision(backbone, items)
        # A classifier keeps float32 weights, since transformers would otherwise open it in bfloat16.
        if backbone.kind == "pooled" and not self.may_tune:
            backbone.freeze()

    def fit(self, run: Run) -> HeadFit:
        self._features = self._read()
        fit, is_auto = self._head_fit(self.plan.training), self.settings.backbone == "auto"
        tuning = BackboneTuning(self.backbone, fit) if self.may_tune else None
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
        """Return the held-out figures. Each fold repeats the fit without its own judgements.

        The learning curve is always that of a head on the frozen backbone.
        """
        folds = self.plan.folds
        if self.tuned and folds:
            announce("Tuning it again for each fold", self._operations * len(folds), self.backbone.compute)

        def head_alone(training: Judgements) -> HeadFit:
            if not (folds or self.tuned):
                return finished
            (fit := self._head_fit(training)).fit()
            return fit

        def tuned(training: Judgements) -> Callable[[Sequence[Reply]], Scores]:
            backbone, fit = self._tuned_on(training) if folds else (self.backbone, finished)
            return TextRewardModel(backbone, fit.readout, Aggregation()).scores

        figures = self.plan.test(self.names, head_alone, tuned if self.tuned else None)
        if self.tuned and "learning_curve" in figures:
            figures["learning_curve"]["of"] = "the head alone"
        return figures

    def _read(self) -> FixedFeatures:
        unseen = distinct_items(self.plan.held_out)
        return FixedFeatures(self.backbone, self.plan.training, self.names, self.settings, self.earlier, unseen)

    def _head_fit(self, judgements: Judgements) -> HeadFit:
        fit = HeadFit(self._features, judgements, self.settings)
        fit.weigh_labellers()
        return fit

    def _is_worthwhile(self, tuning: BackboneTuning) -> bool:
        """With little signal, validation could not tell a real gain from luck, so only a quick try is worth making."""
        if tuning.validation and (tuning.probe.explained >= NATS_WORTH_TUNING_ON or self._seconds <= SECONDS_FOR_A_TRY):
            return True
        notice("These labels are too few or too noisy to tune the backbone on; --backbone tuned tries anyway.")
        return False

    def _tuned_on(self, judgements: Judgements) -> tuple[Backbone, HeadFit]:
        backbone, fit = self.reopen(), self._head_fit(judgements)
        backbone.compute = self.backbone.compute
        backbone.place()
        BackboneTuning(backbone, fit).run(None, must_beat_the_head=False)
        return backbone, fit

    def _without_prompts_if_better(self, fit: HeadFit) -> HeadFit:
        """A long prompt can drown the reply in a classifier's one vector. If so, go on with the replies alone."""
        backbone, everything = self.backbone, fit.dataset.everything
        has_prompts = any(item.prompt for item in fit.dataset.items)
        if backbone.kind == "pooled" or self.earlier or len(self.names) > 1 or not has_prompts:
            return fit
        join, backbone.join = backbone.join, "reply alone"
        replies_alone = HeadFit(self._read(), self.plan.training, self.settings)
        replies_alone.trust_as(fit)
        if (
            replies_alone.solve(everything).explained
            <= fit.solve(everything).explained + NATS_WORTH_LOSING_THE_PROMPT_FOR
        ):
            backbone.join = join
            return fit
        notice("The replies alone validate better, so this model ignores the prompt; --backbone frozen keeps it.")
        self._features = replies_alone.features
        return replies_alone
