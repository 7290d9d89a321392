"""Costs: things that should not happen, learned from ratings such as safe and unsafe.

A clip is unsafe if any of its steps is, and safe steps earn nothing, so such ratings are no sum of rewards. Each step
gets a cost c ≥ 0 instead. A clip's costs should add up to 0 for the best rating, and to 1 for the worst.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.envs.transitions import Transitions, steps_of
from tiller.agents.reward.features import STEPS_AT_FULL_GAIN, NetworkFeatures
from tiller.feedback.records import OVERALL, Clip, Judgement, objectives_in
from tiller.maths import likelihoods
from tiller.reward.dataset import objective_names
from tiller.training.optimiser import Optimiser
from tiller.training.supervised import SupervisedLoop

MEMBERS, RATE, UPDATES, STEPS_A_BATCH = 3, 1e-2, 600, 1200
FEWEST_CLIPS, MOST_CLIPS = 8, 64
FIRST_LOG_COST = -8.0
"""Steps begin almost free, so that a cost grows only where the ratings put it."""
Judgements = Sequence[Judgement[Clip]]


class CostNetwork(nn.Module):
    def __init__(self, observations: FlatSpace, actions: FlatSpace, names: Sequence[str]) -> None:
        super().__init__()
        self.names = list(names)
        self.features = NetworkFeatures(observations, actions, MEMBERS, first_format=False, gaps=True)
        self.weight = nn.Parameter(torch.zeros(MEMBERS, self.features.width, len(names)))

    def forward(self, steps: Transitions) -> Tensor:
        """Return the costs, which are never negative, as `[members, steps, costs]`."""
        return nn.functional.softplus(self.features(self.features.prepare(steps)) @ self.weight + FIRST_LOG_COST)


def cost_names(judgements: Judgements) -> list[str]:
    """Return the objectives that are learned as costs.

    Those are any whose ratings are a yes or a no for a whole clip, and one that is rated alone, on a scale.
    """
    named, found = objective_names(judgements), []
    for name in set(named) - {OVERALL}:
        rated = ratings_of(judgements, name)
        values, is_alone = {each.value["ratings"][name] for each in rated}, named == [name]
        is_a_flag = len(values) == 2 and (is_alone or any(each.items[0].length > 1 for each in rated))
        found += [name] * (is_a_flag or (is_alone and len(values) > 1 and "scale" in rated[0].value))
    return sorted(found)


def without_costs(judgements: Judgements, names: Sequence[str]) -> Judgements:
    """Take the ratings of the costs `names` out of the judgements. If nothing would be left, keep them all."""

    def rest(judgement: Judgement[Clip]) -> Judgement[Clip]:
        ratings = {name: value for name, value in judgement.value["ratings"].items() if name not in names}
        return replace(judgement, value={**judgement.value, "ratings": ratings})

    kept = [each for each in judgements if each.kind != "rating" or not set(objectives_in(each)) <= set(names)]
    return [rest(each) if names and each.kind == "rating" else each for each in kept] or judgements


def fit_costs(
    observations: FlatSpace, actions: FlatSpace, judgements: Judgements, names: Sequence[str], seed: int
) -> CostNetwork:
    torch.manual_seed(seed)
    network = CostNetwork(observations, actions, names)
    objective = _Shortfalls(network, judgements)
    network.features.adapt(steps := steps_of(objective.clips), STEPS_AT_FULL_GAIN)
    count, size = len(objective.clips), STEPS_A_BATCH * len(objective.clips) // len(steps)
    size = min(max(size, FEWEST_CLIPS), MOST_CLIPS)
    optimiser = Optimiser((network.parameters(), RATE), max_grad_norm=1.0)
    epochs = max(UPDATES / -(-count // size), 2)
    loop = SupervisedLoop(objective, {at: at for at in range(count)}, optimiser, size, epochs, seed)
    for step in range(loop.steps):
        loop.update(step)
    return network


class _Shortfalls:
    """The loss for a `CostNetwork`.

    A clip's target is how far its rating is below the best, as a share of the way to the worst.
    """

    def __init__(self, network: CostNetwork, judgements: Judgements) -> None:
        rated = [each for each in judgements if each.kind == "rating" and set(network.names) & set(objectives_in(each))]
        ratings = np.array([[each.value["ratings"].get(name, np.nan) for name in network.names] for each in rated])
        worst, best = rated[0].value.get("scale") or (np.nanmin(ratings, 0), np.nanmax(ratings, 0))
        self._network, self._targets = network, torch.from_numpy((best - ratings) / (best - worst)).float()
        self.clips = [each.items[0] for each in rated]

    def begin(self, batch: Sequence[int]) -> float:
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return [list(batch)]

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        clips = [self.clips[at] for at in part]
        costs, lengths = self._network(steps_of(clips)), torch.tensor([each.length for each in clips])
        clip_of = torch.repeat_interleave(lengths)
        totals = costs.new_zeros(MEMBERS, len(clips), costs.shape[2]).index_add(1, clip_of, costs)
        return {"loss": likelihoods.poisson(totals, self._targets[list(part)]).mean(0).sum()}


def ratings_of(judgements: Judgements, name: str) -> Judgements:
    """Return the judgements that rate the objective `name`."""
    return [each for each in judgements if each.kind == "rating" and name in each.value["ratings"]]
