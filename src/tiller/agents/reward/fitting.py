"""Fitting a reward network to judgements of clips."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import steps_of
from tiller.agents.imitation.guided_cost import GuidedCostLearning
from tiller.agents.imitation.max_causal_entropy import MaxCausalEntropy
from tiller.agents.reward.endings import settle_ending
from tiller.agents.reward.features import NetworkFeatures
from tiller.agents.reward.network import RewardNetwork
from tiller.console import progress
from tiller.feedback.records import Clip, Judgement
from tiller.reward.dataset import FeedbackDataset
from tiller.reward.fitting import FeedbackObjective, validation_split
from tiller.reward.head import Head, Scores
from tiller.reward.likelihood import Likelihood
from tiller.reward.linear import LinearProblem, Precisions, Scorer
from tiller.settings.rewards import Fit
from tiller.training.optimiser import Optimiser
from tiller.training.supervised import EarlyStopping, SupervisedLoop, measure

RATE, WEIGHT_DECAY = 1e-2, 0.01
UPDATES, UPDATES_A_CHECK, PATIENCE = 1500, 25, 12
STEPS_A_BATCH, IMAGES_A_BATCH, FEWEST_IN_A_BATCH, MOST_IN_A_BATCH = 1200, 160, 12, 128


@dataclass
class EnvFit:
    network: RewardNetwork
    dataset: FeedbackDataset[Clip]
    seed: int
    imitation: MaxCausalEntropy | None = None
    log: Callable[[int, Mapping[str, float]], None] = lambda step, metrics: None
    updates: int | None = None
    """A network trains for this long on all the data, and not until a validation share says stop."""
    precision: Precisions | None = None
    """Of a linear model's prior. Unless it is given, cross-validation finds it."""
    labellers: dict[str, dict[str, float]] = field(default_factory=dict)

    def adapt(self) -> None:
        """Fix the scales of a new network's inputs and outputs."""
        network, dataset, steps = self.network, self.dataset, steps_of(self.dataset.items)
        network.context.adapt(network.gate_inputs(steps))
        if isinstance(network.features, NetworkFeatures):
            network.features.adapt(steps, len(steps) / len(dataset.items))
        if rated := [each.items[0].length for each in dataset.judgements if each.kind == "rating"]:
            network.head.units.centre.copy_(dataset.units.centre[:-1] * len(rated) / sum(rated))
            network.head.units.std.copy_(dataset.units.std[:-1] * len(rated) / sum(rated))

    def fit(self, weigh_labellers: bool, lr: float | None = None, epochs: float | None = None) -> None:
        if not isinstance(self.network.features, NetworkFeatures):
            problem = self._linear_problem(self.network.head, self._scorer)
            self.labellers = problem.weigh_labellers() if weigh_labellers else {}
            fitted = problem.fit(self.precision)
            self.network.head, self.precision = fitted.head, fitted.precision
            return
        if weigh_labellers:
            # A head on the first member's features, before any training, is enough to tell who agrees with the rest.
            self.labellers = self._linear_problem(self.network.head.copy(1), self._fixed_scorer).weigh_labellers()
        self._train(lr or RATE, epochs)

    def _linear_problem(self, start: Head, scorer: Callable[[Sequence[int]], Scorer]) -> LinearProblem:
        return LinearProblem(self.dataset, self.dataset.everything, scorer, start, self.seed)

    def _scorer(self, items: Sequence[int]) -> Scorer:
        clips = [self.dataset.items[item] for item in items]
        steps, lengths = steps_of(clips), [clip.length for clip in clips]
        score = self.network.clip_scorer(steps, lengths)
        if self.imitation is None:
            return score
        imitate = self.imitation.of(steps, lengths)
        return lambda head: replace(score(head), imitation=lambda scale: imitate(head, scale))

    def _fixed_scorer(self, items: Sequence[int]) -> Scorer:
        clips, features = [self.dataset.items[item] for item in items], self.network.features
        lengths = [clip.length for clip in clips]
        with torch.no_grad():
            hidden = torch.cat(
                [features(features.prepare(steps_of(clips[at : at + 64])))[0] for at in range(0, len(clips), 64)]
            )
        context = hidden.new_zeros(len(hidden), self.network.context.outputs)

        def score(head: Head) -> Scores:
            scores: Scores = head(hidden, context)
            return scores.summed(lengths)

        return score

    def _train(self, rate: float, epochs: float | None) -> None:
        network, dataset = self.network, self.dataset
        training, validation = (dataset.everything, []) if self.updates else validation_split(dataset, self.seed)
        likelihood = Likelihood(dataset, network.head)
        objective = FeedbackObjective(dataset, likelihood, lambda items: self._scorer(items)(network.head))
        weights = [*network.parameters(), *likelihood.parameters()]
        optimiser = Optimiser((weights, rate), max_grad_norm=1.0, weight_decay=WEIGHT_DECAY)
        steps_each = sum(item.length for each in dataset.judgements for item in each.items) / len(dataset.judgements)
        steps_a_batch = IMAGES_A_BATCH if network.observations.has_images else STEPS_A_BATCH
        size = int(min(max(steps_a_batch / steps_each, FEWEST_IN_A_BATCH), MOST_IN_A_BATCH))
        epochs = epochs or max((self.updates or UPDATES) / math.ceil(len(training) / size), 2)
        stopping = EarlyStopping(lambda: measure(objective, validation)["loss"], UPDATES_A_CHECK, PATIENCE)
        examples = {at: at for at in training}
        loop = SupervisedLoop(objective, examples, optimiser, size, epochs, self.seed, stopping if validation else None)
        with progress("fit", loop.steps) as show:
            for step in range(loop.steps):
                update = loop.update(step)
                if (step + 1) % UPDATES_A_CHECK == 0:
                    self.log(step + 1, update.metrics)
                    show(step + 1, f"loss {update.metrics['loss']:.3g}")
                if update.last:
                    break
        if stopping.best_weights:
            optimiser.set_weights(stopping.best_weights)


def as_sums(judgements: Sequence[Judgement[Clip]]) -> list[Judgement[Clip]]:
    """A rating on a scale says how good a clip was, whatever its length, and a clip's score is a sum over its steps."""
    longest = max((each.items[0].length for each in judgements if "scale" in each.value), default=1)

    def summed(judgement: Judgement[Clip]) -> Judgement[Clip]:
        share = judgement.items[0].length / longest
        return replace(
            judgement, value={"ratings": {name: share * value for name, value in judgement.value["ratings"].items()}}
        )

    return [summed(each) if each.kind == "rating" and "scale" in each.value else each for each in judgements]


def needs_samples(start: RewardNetwork, spec: EnvSpec, judgements: Sequence[Judgement[Clip]]) -> bool:
    """Whether there are demonstrations that exact inverse RL cannot take."""
    if not any(each.kind == "demonstration" for each in judgements):
        return False
    return isinstance(start.features, NetworkFeatures) or spec.model is None


def fit_network(
    settings: Fit,
    spec: EnvSpec,
    start: RewardNetwork,
    judgements: Sequence[Judgement[Clip]],
    sampled: GuidedCostLearning | None,
    **options: Any,
) -> tuple[EnvFit, str]:
    """A fitted copy of `start`, and how its offset was chosen. `options` are those of `EnvFit`."""
    network, judgements = deepcopy(start), sampled.as_choices(judgements) if sampled else judgements
    dataset = FeedbackDataset(as_sums(judgements), network.head.names, settings.ensemble, settings.seed)
    fitting = EnvFit(network, dataset, settings.seed, **options)
    if settings.init is None:
        fitting.adapt()
    if not sampled and any(each.kind == "demonstration" for each in judgements) and spec.model:
        fitting.imitation = MaxCausalEntropy(spec.model, network, settings.gamma)
    fitting.fit(settings.weigh_labellers, settings.lr, settings.epochs)
    network.fitted_range.adapt(network.scores(steps_of(dataset.items)).objectives)
    return fitting, settle_ending(network, judgements, settings.ending, fitting.imitation is not None, spec)
