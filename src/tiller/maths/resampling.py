"""Measures of a reward against feedback, with 95% intervals that resample whole clusters.

The judgements about one prompt rise and fall together, so a hundred of them about ten prompts say little more than
ten. Each measure takes `weights`, `[resamples, observations]`, and gives one value a resample, or NaN if it has none.
"""

import math
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, stdtrit

from tiller.maths.statistics import share_interval

Floats = NDArray[np.float64]
MOST_RESAMPLES, FEWEST_RESAMPLES, MOST_WEIGHTS = 1000, 50, 5_000_000
NEWTON_STEPS, PENALTY = 25, 0.01


def cluster_weights(clusters: ArrayLike) -> Floats:
    """How often each observation comes up when clusters are drawn with replacement. Row 0 is the data itself."""
    numbers = np.unique(clusters, return_inverse=True)[1]
    count, resamples = numbers.max() + 1, min(max(MOST_WEIGHTS // len(numbers), FEWEST_RESAMPLES), MOST_RESAMPLES)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    return np.vstack([np.ones(count), drawn])[:, numbers]


def pairwise_accuracy(margins: Floats, weights: Floats) -> Floats:
    """The share of winners that lead their losers. A margin of 0 counts as half."""
    return _ratio(weights @ ((np.sign(margins) + 1) / 2), weights.sum(1))


def area_under_roc(scores: Floats, levels: Floats, weights: Floats) -> Floats:
    """Of all pairs with different levels, the share whose scores agree."""
    wins, pairs = np.zeros(len(weights)), np.zeros(len(weights))
    for low, high in combinations((np.flatnonzero(levels == level) for level in np.unique(levels)), 2):
        low = low[np.argsort(scores[low])]
        up_to = np.pad(weights[:, low].cumsum(1), [(0, 0), (1, 0)])
        below, at_most = (up_to[:, np.searchsorted(scores[low], scores[high], side)] for side in ("left", "right"))
        wins += (weights[:, high] * (below + at_most) / 2).sum(1)
        pairs += weights[:, high].sum(1) * up_to[:, -1]
    return _ratio(wins, pairs)


def spearman(first: Floats, second: Floats, weights: Floats) -> Floats:
    """The correlation of the ranks, which stay those of the whole data."""
    from scipy.stats import rankdata  # a second to import

    x, y = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    count = weights.sum(1)

    def covariance(a: Floats, b: Floats) -> Floats:
        return np.asarray(count * (weights @ (a * b)) - (weights @ a) * (weights @ b))

    return _ratio(covariance(x, y), np.sqrt((covariance(x, x) * covariance(y, y)).clip(min=0)))


def at_equal_length(wins: Floats, longer_by: Floats, weights: Floats) -> Floats:
    """σ(θ), where P(win) = σ(θ + φ·tanh(difference in length / its root mean square)) (after Dubois et al., 2024).

    It is fitted by Newton's method. A slight penalty keeps it finite where length explains every win.
    """
    scale = np.sqrt(np.square(longer_by).mean()) or 1.0
    features = np.stack([np.ones(len(wins)), np.tanh(longer_by / scale)], 1)
    fitted = np.zeros((len(weights), 2))
    for _ in range(NEWTON_STEPS):
        chances = expit(fitted @ features.T)
        gradient = (weights * (chances - wins)) @ features + PENALTY * fitted
        curvature = np.einsum("rn,ni,nj->rij", weights * chances * (1 - chances), features, features)
        fitted -= np.linalg.solve(curvature + PENALTY * np.eye(2), gradient[..., None])[..., 0].clip(-2, 2)
    return np.asarray(expit(fitted[:, 0]))


def interval_of_a_share(values: Floats, clusters: int, most: int) -> list[float]:
    """Wilson's, for as many independent observations as would vary like the resamples (Korn and Graubard, 1998).

    They are never taken for more than `most`. With no variance to go by, each cluster counts as one.
    """
    share, variance = float(values[0]), float(np.nanvar(values))
    effective = min(share * (1 - share) / variance if variance > 1e-12 else clusters, most)
    return share_interval(share, effective * (_t(np.inf) / _t(clusters)) ** 2)


def interval_of_a_difference(values: Floats, clusters: int) -> list[float]:
    """The value ± t × the resamples' standard deviation."""
    half = _t(clusters) * float(np.nanstd(values))
    return [float(values[0]) - half, float(values[0]) + half]


def interval_of_a_correlation(values: Floats, clusters: int) -> list[float]:
    """The same on Fisher's scale, z = artanh r, so that it stays within ±1."""
    return [math.tanh(z) for z in interval_of_a_difference(np.arctanh(values.clip(-0.9999, 0.9999)), clusters)]


def _t(clusters: float) -> float:
    return float(stdtrit(max(clusters - 1, 1), 0.975))


def _ratio(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, np.nan)
