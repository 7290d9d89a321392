"""How unlike the others an observation or a clip is, and the bonus that an agent gets for it."""

from dataclasses import dataclass

import numpy as np
import torch

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Transitions
from tiller.agents.reward.learned import LearnedRewardFunction

MOST_COLUMNS, REFERENCES, NEIGHBOUR, ROWS_AT_ONCE = 256, 512, 5, 8192
OPTIMISM = 0.5


def state_entropy(observations: Array) -> Array:
    """Return each observation's novelty: the log of the distance to its k-th nearest neighbour in the batch.

    The mean of that estimates the entropy of the states (Liu and Abbeel, 2021). It is centred, so that it says nothing
    for or against ending an episode.
    """
    points = torch.from_numpy(_standardised(observations))
    references = points[:: max(len(points) // REFERENCES, 1)]
    neighbour = min(NEIGHBOUR, len(references))
    distances = [torch.cdist(part, references).kthvalue(neighbour, 1).values for part in points.split(ROWS_AT_ONCE)]
    novelty = torch.cat(distances).log1p().double().numpy()
    return np.asarray(novelty - novelty.mean())


def farthest_points(points: Array, count: int, random: np.random.Generator) -> list[int]:
    """Up to `count` rows, each as far as can be from those before it, so that rare ones come early."""
    chosen: list[int] = []
    points, nearest = _standardised(points), np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        chosen.append(int(nearest.argmax() if chosen else random.integers(len(points))))
        nearest = np.minimum(nearest, np.square(points - points[chosen[-1]]).sum(1))
        nearest[chosen[-1]] = -1
    return chosen


def _standardised(values: Array) -> Array:
    """Standardise the columns that vary. Of an image, keep only an even sample of those."""
    varied = np.flatnonzero(values.min(0) < values.max(0))
    kept = values[:, varied[:: len(varied) // MOST_COLUMNS + 1]].astype(float)
    return np.asarray((kept - kept.mean(0)) / kept.std(0), np.float32)


@dataclass
class ExploringReward:
    """The reward of an agent in a loop, which sends it to look for behaviour that is worth a question.

    Until an answer says that anything is better than anything else, it is state entropy (Lee et al., 2021). Then it is
    the learned reward, with a bonus where the ensemble disagrees (Liang et al., 2022). The bonus falls to 0 as the
    `labels` run out, since there is no use in finding what can no longer be asked about.
    """

    learned: LearnedRewardFunction
    labels: int

    @property
    def revision(self) -> int | None:
        return self.learned.revision if self.learned.model.answers_fitted is not None else None

    def __call__(self, steps: Transitions, env_rewards: Array) -> Array:
        if (fitted := self.learned.model.answers_fitted) is None:
            return (
                self.learned.env_weight * env_rewards
                if self.learned.env_weight
                else state_entropy(steps.next_observations)
            )
        return self.learned(steps, env_rewards, OPTIMISM * max(1 - fitted / self.labels, 0))

    def metrics(self, steps: Transitions) -> dict[str, float]:
        return self.learned.metrics(steps)
