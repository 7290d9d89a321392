"""Fitting a text reward's head to fixed features."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from tiller.feedback.records import OVERALL, Judgement, Reply, labeller_key, objectives_in
from tiller.language.reward.fitting.fixed_features import FixedFeatures
from tiller.language.reward.fitting.padding import fit_penalty
from tiller.language.reward.fitting.relevance import FEWEST_PROMPTS, fit_off_topic
from tiller.language.reward.readout import OffTopicPenalty, ReplyFeatures, scores_under
from tiller.reward.dataset import FeedbackDataset
from tiller.reward.head import RewardHead, Scores
from tiller.reward.likelihood import Likelihood
from tiller.reward.linear import HeadScores, LinearFit, LinearProblem, Precisions
from tiller.settings.rewards import Fit


class HeadFit:
    """One fit of a readout to some judgements. Its `features` may cover more replies than those are about."""

    def __init__(self, features: FixedFeatures, judgements: Sequence[Judgement[Reply]], settings: Fit) -> None:
        self.features, self.settings, self.readout = features, settings, features.new_readout()
        self.dataset = FeedbackDataset(judgements, self.readout.head.names, settings.ensemble, settings.seed)
        if features.is_new:
            self.readout.head.units.centre.copy_(self.dataset.units.centre[:-1])
            self.readout.head.units.std.copy_(self.dataset.units.std[:-1])
        self._start = self.readout.head
        self.labellers: dict[str, dict[str, float]] = {}
        self.off_topic: OffTopicPenalty | None = None
        """Another fit's, to take as it is. It depends on the texts alone."""

    def weigh_labellers(self) -> None:
        if self.settings.weigh_labellers:
            self.labellers = self._problem(self._start, self.dataset.everything).weigh_labellers()

    def trust_as(self, other: "HeadFit") -> None:
        """Take another fit's weights for the labellers."""
        self.labellers = other.labellers
        weights = {labeller_key(name): each["weight"] for name, each in other.labellers.items()}
        names = (labeller_key(each.origin.labeller) or "unnamed" for each in self.dataset.judgements)
        self.dataset.trust = torch.tensor([weights.get(name, 1.0) for name in names])

    def solve(self, numbers: Sequence[int], precision: Precisions | None = None) -> LinearFit:
        """The head for some of the judgements. Unless its prior's `precision` is given, cross-validation finds it."""
        return self._problem(self._start, numbers).fit(precision)

    def fit(self, precision: Precisions | None = None) -> LinearFit:
        """Make `readout` a whole reward on all the judgements."""
        solved = self.solve(self.dataset.everything, precision)
        self.readout.head, self._precision = solved.head, solved.precision
        self.finish(self.dataset.everything)
        return solved

    def repeated_on(self, judgements: Sequence[Judgement[Reply]]) -> "HeadFit":
        """A finished fit to other judgements, with this one's prior and its trust in each labeller."""
        other = HeadFit(self.features, judgements, self.settings)
        other.off_topic = self.readout.off_topic
        other.trust_as(self)
        other.fit(self._precision)
        return other

    @torch.no_grad()
    def scores(self, replies: Sequence[Reply]) -> Scores:
        return self.readout.normalised_scores(self.features.of(replies))

    def finish(self, numbers: Sequence[int]) -> None:
        """What follows the objectives: the length penalty, the gate, the other penalties and the scale."""
        dataset, readout = self.dataset, self.readout
        items = [dataset.items[item] for item in dataset.items_in(numbers)]
        standard = self.features.of(items)
        if self.settings.debias_length:
            readout.take_out_verbosity(standard)
        of_the_whole = [at for at in numbers if _judges_the_whole(dataset.judgements[at])]
        if readout.is_gated and of_the_whole:
            head = readout.head.copy()
            head.gate_weight.data.zero_()
            readout.head = self._problem(head, of_the_whole, gate_only=True).fit().head
        self._penalise_padding(items)
        self._penalise_off_topic(items)
        readout.normalise(standard)

    @torch.no_grad()
    def loss(self, likelihood: Likelihood, standard: ReplyFeatures, numbers: Sequence[int]) -> float:
        """Return the mean loss of the judgements with these `numbers`, at the scale of the scores that suits them best.

        The scores are normalised in the end, so mere overconfidence is no fault.
        """
        batch, scores = self.dataset.batch(numbers), self.readout.raw_scores(standard)
        scales = [1.0] if self.dataset.sets_its_own_scale else torch.logspace(-1, 1, 41).tolist()
        losses = (likelihood(replace(scores, total=scale * scores.total), batch) for scale in scales)
        return min(float((loss * self.dataset.trust[batch.numbers]).mean()) for loss in losses)

    def _penalise_padding(self, items: Sequence[Reply]) -> None:
        pairs = [(item, copy) for item in items for copy in self.features.copies.get(item, ())]
        if not pairs:
            return
        readings = [self.features.of(replies) for replies in (items, *zip(*pairs, strict=True))]
        with torch.no_grad():
            real, before, after = (self.readout.raw_scores(reading).total.mean(0) for reading in readings)
        of_real, of_originals, of_copies = (reading.features for reading in readings)
        unit = float(real.std(correction=0)) or 1.0
        fit_penalty(self.readout.padding, of_real, of_originals, of_copies, after - before, unit)

    def _penalise_off_topic(self, items: Sequence[Reply]) -> None:
        """From this fit's own prompts and replies alone, so that a test on others is fair."""
        number = {family: at for at, family in enumerate(dict.fromkeys(item.family for item in items))}
        texts = {item.text for item in items}
        copies = [each for each in self.features.misplaced if each.family in number and each.text in texts]
        if self.off_topic is not None:
            self.readout.off_topic = self.off_topic
        elif len({each.family for each in copies}) >= FEWEST_PROMPTS:
            real, every = self.features.of(items), [*items, *copies]
            with torch.no_grad():
                unit = float(self.readout.raw_scores(real).total.mean(0).std(correction=0)) or 1.0
            prompts, is_misplaced = (
                torch.tensor([number[each.family] for each in every]),
                torch.arange(len(every)) >= len(items),
            )
            fit_off_topic(self.readout.off_topic, self.features.of(every).features, is_misplaced, prompts, unit)

    def _problem(self, start: RewardHead, numbers: Sequence[int], gate_only: bool = False) -> LinearProblem:
        def scorer(items: Sequence[int]) -> HeadScores:
            standard = self.features.of([self.dataset.items[item] for item in items])
            return lambda head: scores_under(head, standard)

        groups = () if gate_only else self.features.groups
        return LinearProblem(
            self.dataset, numbers, scorer, start, self.settings.seed, gate_only, groups, discount_clusters=True
        )


def takes_length_out(judgements: Sequence[Judgement[Reply]], names: Sequence[str]) -> bool:
    """The default of `--debias-length`.

    It is true only where Tiller must make up the total itself, from several objectives that each favour length.
    """
    return len(names) > 1 and not any(map(_judges_the_whole, judgements))


def _judges_the_whole(judgement: Judgement[Reply]) -> bool:
    """Whether it is about the reply overall, and not only about some named objectives."""
    return OVERALL in objectives_in(judgement)
