"""Fitting an environment's reward to judgements, in `fit` and in each round of a loop."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

from tiller.agents.demonstrations import AgentTask
from tiller.agents.envs.transitions import steps_of
from tiller.agents.imitation.guided_cost import GuidedCostLearning
from tiller.agents.imitation.max_causal_entropy import MaxCausalEntropy
from tiller.agents.reward import capacity
from tiller.agents.reward.costs import cost_names, fit_costs, without_costs
from tiller.agents.reward.endings import settle_ending
from tiller.agents.reward.features import NetworkFeatures
from tiller.agents.reward.network import RewardNetwork
from tiller.feedback.records import OVERALL, Clip, Judgement
from tiller.reward.dataset import FeedbackDataset
from tiller.reward.head import Scores
from tiller.reward.linear import HeadScores, LinearProblem, Precisions
from tiller.settings.rewards import Fit

Judgements = Sequence[Judgement[Clip]]


class Capacity(NamedTuple):
    """How much a reward model may fit: a number of updates for a network, or a prior for a linear reward."""

    updates: int = 0
    """With 0, the reward is linear."""
    precision: Precisions | None = None
    """The precision of a linear reward's prior. Unless it is given, cross-validation finds it."""


@dataclass
class EnvFit:
    """One fit of a reward network. Making it fits a copy of `start`, which is then its `network`.

    `sampled` turns demonstrations into comparisons, where exact inverse RL cannot take them. With no `chosen` capacity,
    cross-validation finds one.
    """

    settings: Fit
    task: AgentTask
    start: RewardNetwork
    judgements: Judgements
    sampled: GuidedCostLearning | None = None
    chosen: Capacity | None = None
    log: capacity.Log | None = None
    labellers: dict[str, dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        settings, given = self.settings, self.sampled.as_choices(self.judgements) if self.sampled else self.judgements
        network = self.network = deepcopy(self.start)
        costs = [name for name in cost_names(given) if network.head.names == [name] or name not in network.head.names]
        judgements = _about(without_costs(given, costs), network.head.names)
        dataset = self._dataset = FeedbackDataset(
            as_sums(judgements), network.head.names, settings.ensemble, settings.seed
        )
        if settings.init is None:
            self._adapt()
        is_exact = not self.sampled and any(each.kind == "demonstration" for each in judgements)
        self.imitation = (
            MaxCausalEntropy(self.task.model, network, settings.gamma) if is_exact and self.task.model else None
        )
        self.chosen = self._fit_a_network() if isinstance(network.features, NetworkFeatures) else self._fit_a_table()
        network.fitted_range.adapt(network.own_scores(steps_of(dataset.items)).objectives)
        self.offset = settle_ending(network, judgements, settings.ending, self.imitation is not None, self.task)
        if costs:
            network.costs = fit_costs(network.observations, network.actions, given, costs, settings.seed)

    def scores(self, clips: Sequence[Clip]) -> Scores:
        return self.network.clip_scores(clips)

    def repeated_on(self, judgements: Judgements) -> "EnvFit":
        """Fit afresh to other judgements, with the same prior or for the same number of epochs."""
        assert self.chosen
        updates = math.ceil(self.chosen.updates * len(judgements) / len(self.judgements))
        return replace(self, judgements=judgements, chosen=self.chosen._replace(updates=updates), log=None)

    def for_a_fold(self, judgements: Judgements) -> "EnvFit":
        """Fit afresh to one fold.

        A capacity that was a close call is chosen again, so that it owes nothing to the test.
        """
        if self.chosen and self.chosen.updates >= capacity.CLEARLY_A_NETWORK:
            return self.repeated_on(judgements)
        return replace(self, judgements=judgements, chosen=None, log=None)

    def _adapt(self) -> None:
        """Fix the scales of a new network's inputs and outputs."""
        network, dataset, steps = self.network, self._dataset, steps_of(self._dataset.items)
        network.context.adapt(network.gate_inputs(steps))
        if isinstance(network.features, NetworkFeatures):
            network.features.adapt(steps, median(each.length for each in dataset.items))
        if rated := [each.items[0].length for each in dataset.judgements if each.kind == "rating"]:
            network.head.units.centre.copy_(dataset.units.centre[:-1] * len(rated) / sum(rated))
            network.head.units.std.copy_(dataset.units.std[:-1] * len(rated) / sum(rated))

    def _fit_a_table(self) -> Capacity:
        dataset = self._dataset
        problem = LinearProblem(dataset, dataset.everything, self._scorer, self.network.head, self.settings.seed)
        self.labellers = problem.weigh_labellers() if self.settings.weigh_labellers else {}
        fitted = problem.fit(self.chosen and self.chosen.precision)
        self.network.head = fitted.head
        return Capacity(0, fitted.precision)

    def _fit_a_network(self) -> Capacity:
        network, dataset, settings, chosen = self.network, self._dataset, self.settings, self.chosen
        linear, rate = capacity.LinearReward(network, dataset, settings.seed), settings.lr or capacity.RATE
        # A linear reward is enough to tell who agrees with the rest.
        self.labellers = linear.problem.weigh_labellers() if settings.weigh_labellers else {}
        if chosen is None:
            most = capacity.updates_in(settings.epochs or capacity.MOST_EPOCHS, dataset, network)
            most = most if settings.epochs else max(most, capacity.CLEARLY_A_NETWORK)
            chosen = Capacity(min(capacity.usual_updates(len(dataset.everything)), most))
            if (unseen := linear.problem.unseen) is not None and not self.sampled:
                may_be_linear = not (network.observations.has_images or settings.init or settings.epochs)
                precision, loss = linear.problem.validated() if may_be_linear else (None, math.inf)
                updates = capacity.best_updates(network, dataset, unseen, loss, most, rate, settings.seed)
                chosen = Capacity(updates, precision)
        if chosen.updates:
            capacity.train_network(network, dataset, chosen.updates, rate, settings.seed, self.log)
        else:
            linear.adopt(linear.problem.fit(chosen.precision))
        return chosen

    def _scorer(self, items: Sequence[int]) -> HeadScores:
        clips = [self._dataset.items[item] for item in items]
        steps, lengths = steps_of(clips), [clip.length for clip in clips]
        score = self.network.clip_scorer(steps, lengths)
        if self.imitation is None:
            return score
        imitate = self.imitation.of(steps, lengths)
        return lambda head: replace(score(head), imitation=lambda scale: imitate(head, scale))


def as_sums(judgements: Judgements) -> list[Judgement[Clip]]:
    """Scale each rating on a scale by its clip's length.

    Such a rating says how good a clip was, whatever its length, but a clip's score is a sum over its steps.
    """
    longest = max((each.items[0].length for each in judgements if "scale" in each.value), default=1)

    def summed(judgement: Judgement[Clip]) -> Judgement[Clip]:
        share = judgement.items[0].length / longest
        return replace(
            judgement, value={"ratings": {name: share * value for name, value in judgement.value["ratings"].items()}}
        )

    return [summed(each) if each.kind == "rating" and "scale" in each.value else each for each in judgements]


def needs_samples(start: RewardNetwork, task: AgentTask, judgements: Judgements) -> bool:
    """Whether there are demonstrations that exact inverse RL cannot take."""
    if not any(each.kind == "demonstration" for each in judgements):
        return False
    return isinstance(start.features, NetworkFeatures) or task.model is None


def _about(judgements: Judgements, names: Sequence[str]) -> Judgements:
    """Leave out ratings of none of the objectives `names`, such as those of a cost that is constant in this fold."""
    known = {*names, OVERALL}
    return [each for each in judgements if each.kind != "rating" or known & set(each.value["ratings"])] or judgements
