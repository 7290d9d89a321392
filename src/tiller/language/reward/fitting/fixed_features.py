"""One pass of the frozen backbone over the feedback, which serves every fold and every trial of the head."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor

from tiller.feedback.records import Judgement, Reply
from tiller.language.reward.backbones import surface
from tiller.language.reward.backbones.base import Backbone
from tiller.language.reward.backbones.choice import are_answers
from tiller.language.reward.features import FeatureReader
from tiller.language.reward.fitting.padding import padded_copies
from tiller.language.reward.fitting.relevance import misplaced_copies
from tiller.language.reward.readout import Projection, Readout, ReplyFeatures
from tiller.reward.dataset import distinct_items
from tiller.reward.head import Standardiser
from tiller.reward.linear import PRECISIONS, FeatureGroup
from tiller.settings.rewards import Fit

COMPONENTS, GATE_COMPONENTS = 1024, 32
ROWS_THAT_SET_THE_BASIS = 4096
TOTAL_VARIANCE = 512
"""Of the pooled states, whatever their number, so that one range of priors suits every backbone."""
SURFACE_PRECISIONS = 2.0**16, 2.0**10, 2.0**7, 2.0**4, 2.0**1


class FixedFeatures:
    """The standardised features of all the replies that a fit needs, from one pass of the backbone.

    Those are the judged replies, padded and misplaced copies of some, and `unseen` ones that are only to be scored.
    The scales are those of an `earlier` readout, or else are set here. They depend on the texts, and never on what a
    teacher said of them.
    """

    def __init__(
        self,
        backbone: Backbone,
        judgements: Sequence[Judgement[Reply]],
        names: Sequence[str],
        settings: Fit,
        earlier: Readout | None = None,
        unseen: Sequence[Reply] = (),
        cached: bool = True,
    ) -> None:
        items = distinct_items(judgements)
        self.copies = padded_copies(items) if settings.penalise_padding else {}
        self.is_new = earlier is None
        copies = [copy for own in self.copies.values() for copy in own]
        can_tell = settings.penalise_off_topic and backbone.kind == "pooled" and are_answers(items)
        self.misplaced = misplaced_copies(items) if can_tell else []
        whole = [*items, *unseen, *self.misplaced]
        self._rows = {item.key: row for row, item in reversed(list(enumerate([*whole, *copies])))}
        with torch.no_grad():
            real = FeatureReader(backbone, whole, gated=len(names) > 1).read(label="reading", cached=cached)
            # On their own, the copies of a reply share all of it, and not only its prompt.
            padded = FeatureReader(backbone, copies, gated=False).read(label="trying filler on", cached=cached)
        if earlier is None:
            pairs = [[self._rows[item.key] for item in each.items[:2]] for each in judgements if len(each.items) > 1]
            pairs = pairs if len(pairs) > len(judgements) / 2 else []
            judged = real.at(slice(len(items)))
            misplaced = real.features[len(items) + len(unseen) :]
            earlier = _scaled_readout(
                backbone, names, settings.ensemble, judged, torch.cat([padded.features, misplaced]), pairs
            )
        self._start = earlier
        originals = [self._rows[reply.key] for reply, own in self.copies.items() for _ in own]
        parts = real, ReplyFeatures(padded.features, real.context[originals], padded.log_length)
        standard = [vars(earlier.standardised(part)).values() for part in parts]
        self._standard = ReplyFeatures(*map(torch.cat, zip(*standard, strict=True)))
        self.groups = _groups(self._standard.features[: len(items)]) if isinstance(earlier.features, Projection) else []

    def of(self, replies: Sequence[Reply]) -> ReplyFeatures:
        """Look up the standardised features of these replies."""
        return self._standard.at([self._rows[reply.key] for reply in replies])

    def new_readout(self) -> Readout:
        shared = {id(part): part for part in (self._start.features, self._start.context)}
        return deepcopy(self._start, shared)


def _scaled_readout(
    backbone: Backbone, names: Sequence[str], members: int, real: ReplyFeatures, copies: Tensor, pairs: list[list[int]]
) -> Readout:
    features, context = Standardiser(backbone.width), Standardiser(real.context.shape[1])
    features.adapt(real.features)
    context.adapt(real.context)
    if pairs:  # what a prompt adds to both of its replies teaches nothing
        first, second = torch.tensor(pairs[:: 1 + len(pairs) // ROWS_THAT_SET_THE_BASIS]).T
        gaps = real.features[first] - real.features[second]
        features.std = (gaps.square().mean(0) / 2).sqrt().clamp(min=0.01 * features.std)
    measures = len(surface.NAMES) if backbone.kind == "pooled" else 0
    # A model may have dead features. Magnified, they would explode as soon as tuning stirred them.
    of_states = features.std[: backbone.width - measures]
    of_states.clamp_(min=0.3 * float(of_states.median()))
    if measures:
        features.std[-measures:].clamp_(min=surface.LEAST_STD)
        sample = torch.cat([real.features[:: 1 + len(real.features) // ROWS_THAT_SET_THE_BASIS], copies])
        axes = _principal_axes(features(sample)[:, :-measures], COMPONENTS)
        features = _projecting(features, torch.block_diag(axes, torch.eye(measures)))
        if len(names) > 1:
            prompts = context(real.context[:: 1 + len(real.context) // ROWS_THAT_SET_THE_BASIS])
            context = _projecting(context, _principal_axes(prompts, GATE_COMPONENTS))
    readout = Readout(names, features, context, members)
    readout.log_length.adapt(real.log_length)
    return readout


def _principal_axes(standard: Tensor, count: int) -> Tensor:
    """Fitting is much quicker in them. The best head lies in the rows' span, so with an axis a row nothing is lost."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        axes = torch.svd_lowrank(standard, min(count, *standard.shape))[2]
    scaled: Tensor = axes * (TOTAL_VARIANCE / standard.shape[1]) ** 0.5
    return scaled


def _projecting(scales: Standardiser, basis: Tensor) -> Projection:
    projection = Projection(basis)
    projection.centre, projection.std = scales.centre, scales.std
    return projection


def _groups(standard: Tensor) -> list[FeatureGroup]:
    """Length comes first, so the rest must earn their say by what they add to it.

    The other surface measures are the easiest for a policy to game, and need the clearest evidence.
    """
    variances, at = standard.var(0, correction=0), standard.shape[1] - len(surface.NAMES)
    length, states, others = slice(at, at + 1), slice(at), slice(at + 1, None)
    return [
        FeatureGroup(length, variances[length], SURFACE_PRECISIONS, standard_errors=1),
        FeatureGroup(states, variances[states], PRECISIONS, standard_errors=1),
        FeatureGroup(others, variances[others], SURFACE_PRECISIONS, standard_errors=2),
    ]
