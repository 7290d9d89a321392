"""How unlike the others an observation or a clip is."""

import numpy as np
import torch

from tiller.agents.envs.spaces import Array

MOST_COLUMNS, REFERENCES, NEIGHBOUR, ROWS_AT_ONCE = 256, 512, 5, 8192


def state_entropy(observations: Array) -> Array:
    """log of the distance to the k-th nearest neighbour, whose mean estimates entropy (Liu and Abbeel, 2021).

    It is centred, so that it says nothing for or against ending an episode.
    """
    points = torch.from_numpy(standardised(observations))
    references = points[:: max(len(points) // REFERENCES, 1)]
    neighbour = min(NEIGHBOUR, len(references))
    distances = [torch.cdist(part, references).kthvalue(neighbour, 1).values for part in points.split(ROWS_AT_ONCE)]
    novelty = torch.cat(distances).log1p().double().numpy()
    return np.asarray(novelty - novelty.mean())


def farthest_points(points: Array, count: int, random: np.random.Generator) -> list[int]:
    """Up to `count` rows, each as far as can be from those before it, so that rare ones come early."""
    chosen: list[int] = []
    points, nearest = standardised(points), np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        chosen.append(int(nearest.argmax() if chosen else random.integers(len(points))))
        nearest = np.minimum(nearest, np.square(points - points[chosen[-1]]).sum(1))
        nearest[chosen[-1]] = -1
    return chosen


def standardised(values: Array) -> Array:
    """Of an image, only an even sample of the pixels that change."""
    varied = np.flatnonzero(values.min(0) < values.max(0))
    kept = values[:, varied[:: len(varied) // MOST_COLUMNS + 1]].astype(float)
    return np.asarray((kept - kept.mean(0)) / kept.std(0), np.float32)
