"""Choosing how large a reward model the feedback can support, and fitting a network.

A few noisy labels support only a weight on each input, which is logistic regression. More support a network that is
trained for longer and longer. Cross-validation tries these in turn, and stops when one predicts worse than the last.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tiller.agents.envs.transitions import steps_of
from tiller.agents.reward.features import NetworkFeatures
from tiller.agents.reward.network import RewardNetwork
from tiller.console import progress
from tiller.feedback.records import Clip
from tiller.reward.dataset import FeedbackDataset
from tiller.reward.fitting import FeedbackObjective
from tiller.reward.head import RewardHead, Scores, Standardiser
from tiller.reward.likelihood import Likelihood
from tiller.reward.linear import HeadScores, LinearFit, LinearProblem
from tiller.training.optimiser import Optimiser
from tiller.training.supervised import SupervisedLoop

RATE, WEIGHT_DECAY = 1e-2, 0.01
UPDATES = 50, 200, 800, 3200
CLEARLY_A_NETWORK, MOST_EPOCHS = 800, 40
"""Updates that are tried only after a clear gain. More are tried only on data that is large enough to need them."""
FEWEST_UPDATES, UPDATES_A_JUDGEMENT, MOST_UPDATES = 80, 0.7, 600
STEPS_A_BATCH, IMAGES_A_BATCH, FEWEST_IN_A_BATCH, MOST_IN_A_BATCH = 1200, 160, 12, 128
UPDATES_A_LOG = 25
CLEAR_GAIN = 0.05
"""The share of the loss that longer training must save, for yet longer training to be tried."""
CONFIDENCES = 1.0, 0.5, 0.25
"""A network that orders clips well is not passed over for being too sure. The size of a reward changes no policy."""
Log = Callable[[int, Mapping[str, float]], None]


def usual_updates(judgements: int) -> int:
    """The number of updates to fit for, where there is too little time or data for cross-validation."""
    return min(FEWEST_UPDATES + int(UPDATES_A_JUDGEMENT * judgements), MOST_UPDATES)


def updates_in(epochs: float, dataset: FeedbackDataset[Clip], network: RewardNetwork) -> int:
    return math.ceil(epochs * math.ceil(len(dataset.everything) / _batch_size(dataset, network)))


def train_network(
    network: RewardNetwork, dataset: FeedbackDataset[Clip], updates: int, rate: float, seed: int, log: Log | None = None
) -> Likelihood:
    """Fit `network` in place by gradient descent, and return the likelihood, whose own scales are fitted with it."""
    assert isinstance(network.features, NetworkFeatures)
    likelihood = Likelihood(dataset, network.head, slips=True)
    bias, size = network.head.bias, _batch_size(dataset, network)
    objective = FeedbackObjective(dataset, likelihood, lambda items: _scores(network, dataset, items))
    weights = [each for each in (*network.parameters(), *likelihood.parameters()) if each is not bias]
    groups = (weights, rate), ([bias], rate * float(network.features.gain))  # every step of a clip adds the bias
    optimiser = Optimiser(*groups, max_grad_norm=1.0, weight_decay=WEIGHT_DECAY)
    epochs = updates / math.ceil(len(dataset.everything) / size)
    loop = SupervisedLoop(objective, {at: at for at in dataset.everything}, optimiser, size, epochs, seed)
    with progress("fit", loop.steps) as show:
        for step in range(loop.steps):
            metrics = loop.update(step).metrics
            if (step + 1) % UPDATES_A_LOG == 0:
                show(step + 1, f"loss {metrics['loss']:.3g}")
                if log:
                    log(step + 1, metrics)
    return likelihood


def best_updates(
    network: RewardNetwork,
    dataset: FeedbackDataset[Clip],
    unseen: Tensor,
    to_beat: float,
    most: int,
    rate: float,
    seed: int,
) -> int:
    """Find by cross-validation how many updates to fit for, up to `most`. Return 0 if no loss is under `to_beat`.

    `unseen`, `[folds, judgements]`, flags what each fold holds out. Each fold is a member of one network, so that all
    are trained at once. Members share the encoders of images, so with those, only the first fold is used.
    """
    unseen = unseen[:1] if network.observations.has_images else unseen
    best, losses = 0, [math.inf]
    for updates in dict.fromkeys(min(each, most) for each in UPDATES):
        trial = network.with_members(len(unseen))
        likelihood = train_network(trial, dataset.weighted(~unseen), updates, rate, seed)
        losses.append(float(sum(_validation_losses(trial, dataset, likelihood, unseen), torch.zeros(())).min()))
        if losses[-1] < min(to_beat, *losses[:-1]):
            best = updates
        if losses[-1] > (1 - CLEAR_GAIN) * losses[-2]:
            break
    return best


class LinearReward:
    """A weight on each of a network's inputs, and none on its layers. A clip is read as the mean of its steps."""

    def __init__(self, network: RewardNetwork, dataset: FeedbackDataset[Clip], seed: int) -> None:
        features, head = network.features, network.head
        assert isinstance(features, NetworkFeatures)
        steps = (steps_of([clip]) for clip in dataset.items)
        means = [
            (features.prepare(each).inputs.mean(0), network.context(network.gate_inputs(each)).mean(0))
            for each in steps
        ]
        inputs, context = (torch.stack(each) for each in zip(*means, strict=True))
        lengths = torch.tensor([float(clip.length) for clip in dataset.items])
        (scale := Standardiser(inputs.shape[1])).adapt(inputs * lengths[:, None])
        self._network, self._std = network, scale.std

        def scorer(items: Sequence[int]) -> HeadScores:
            own, gated_by, steps = inputs[items] / scale.std, context[items], lengths[items]

            def score(head: RewardHead) -> Scores:
                mean: Scores = head(own, gated_by)
                return Scores(mean.objectives * steps[:, None], mean.weights, mean.total * steps)

            return score

        start = RewardHead(head.names, inputs.shape[1], context.shape[1], head.members, keeps_units=True)
        start.units.load_state_dict(head.units.state_dict())
        self.problem = LinearProblem(dataset, dataset.everything, scorer, start, seed)

    def adopt(self, fitted: LinearFit) -> None:
        """Write a linear fit into the network's head, so that it is saved and scored like any other network."""
        features, head = self._network.features, self._network.head
        assert isinstance(features, NetworkFeatures)
        weight = torch.zeros_like(head.weight)
        weight[:, features.direct] = fitted.head.weight / (features.gain * self._std[:, None])
        head.load_state_dict({**fitted.head.state_dict(), "weight": weight})


def _batch_size(dataset: FeedbackDataset[Clip], network: RewardNetwork) -> int:
    steps_each = sum(item.length for each in dataset.judgements for item in each.items) / len(dataset.judgements)
    steps_a_batch = IMAGES_A_BATCH if network.observations.has_images else STEPS_A_BATCH
    return int(min(max(steps_a_batch / steps_each, FEWEST_IN_A_BATCH), MOST_IN_A_BATCH))


def _scores(network: RewardNetwork, dataset: FeedbackDataset[Clip], items: Sequence[int]) -> Scores:
    clips = [dataset.items[item] for item in items]
    return network.clip_scorer(steps_of(clips), [clip.length for clip in clips])(network.head)


@torch.no_grad()
def _validation_losses(
    network: RewardNetwork, dataset: FeedbackDataset[Clip], likelihood: Likelihood, unseen: Tensor
) -> Iterator[Tensor]:
    """Yield, for each batch of held-out judgements, the loss at each of the `CONFIDENCES`."""
    for numbers in unseen.any(0).nonzero()[:, 0].split(_batch_size(dataset, network)):
        batch = dataset.batch(numbers.tolist())
        scores, weights = _scores(network, dataset, batch.items), unseen[:, numbers] * dataset.trust[numbers]
        each = (likelihood(replace(scores, total=scale * scores.total), batch) for scale in CONFIDENCES)
        yield torch.stack([(weights * losses).sum() for losses in each])
