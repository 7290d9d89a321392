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
    """Draw the resamples of a cluster bootstrap.

    Each resample draws as many clusters as there are, with replacement. w_{r,i} is the number of times that resample r
    drew the cluster of observation i. The seed is fixed, so the same data always gives the same interval.

    Args:
        clusters: `[observations]`. The cluster of each, such as its prompt.

    Returns:
        `[resamples, observations]`. The weights w. Row 0 is all ones, which is the data itself.
    """
    numbers = np.unique(clusters, return_inverse=True)[1]
    count, resamples = numbers.max() + 1, min(max(MOST_WEIGHTS // len(numbers), FEWEST_RESAMPLES), MOST_RESAMPLES)
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
    return np.vstack([np.ones(count), drawn])[:, numbers]


def pairwise_accuracy(margins: Floats, weights: Floats) -> Floats:
    """The share of comparisons in which the winner has the higher reward.

    Σ_i w_i·(sign(m_i) + 1)/2 / Σ_i w_i, so two equal rewards count as half right.

    Args:
        margins: `[pairs]`. m, the winner's reward less the loser's.
        weights: `[resamples, pairs]`, from `cluster_weights`.

    Returns:
        `[resamples]`. The accuracy in each.
    """
    return _ratio(weights @ ((np.sign(margins) + 1) / 2), weights.sum(1))


def area_under_roc(scores: Floats, levels: Floats, weights: Floats) -> Floats:
    """The area under the ROC curve (AUC), for two or more ordered labels.

    P(s_i > s_j) + ½·P(s_i = s_j), over all pairs in which item i has a better label than item j.

    Args:
        scores: `[items]`. The reward s of each.
        levels: `[items]`. Its label as a number, where higher is better.
        weights: `[resamples, items]`, from `cluster_weights`.

    Returns:
        `[resamples]`. The area in each, or NaN for a resample whose labels are all the same.
    """
    wins, pairs = np.zeros(len(weights)), np.zeros(len(weights))
    for low, high in combinations((np.flatnonzero(levels == level) for level in np.unique(levels)), 2):
        low = low[np.argsort(scores[low])]
        up_to = np.pad(weights[:, low].cumsum(1), [(0, 0), (1, 0)])
        below, at_most = (up_to[:, np.searchsorted(scores[low], scores[high], side)] for side in ("left", "right"))
        wins += (weights[:, high] * (below + at_most) / 2).sum(1)
        pairs += weights[:, high].sum(1) * up_to[:, -1]
    return _ratio(wins, pairs)


def spearman(first: Floats, second: Floats, weights: Floats) -> Floats:
    """Spearman's rank correlation in each resample.

    ρ = Cov(x, y) / √(Var(x)·Var(y)), where x and y are ranks. They stay the ranks within the whole data.

    Args:
        first: `[items]`.
        second: `[items]`.
        weights: `[resamples, items]`, from `cluster_weights`.

    Returns:
        `[resamples]`. ρ in each, or NaN where either side is constant.
    """
    from scipy.stats import rankdata  # a second to import

    x, y = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    count = weights.sum(1)

    def covariance(a: Floats, b: Floats) -> Floats:
        return np.asarray(count * (weights @ (a * b)) - (weights @ a) * (weights @ b))

    return _ratio(covariance(x, y), np.sqrt((covariance(x, x) * covariance(y, y)).clip(min=0)))


def at_equal_length(wins: Floats, longer_by: Floats, weights: Floats) -> Floats:
    """The length-controlled win rate: how often a model would win if both replies were equally long.

    σ(θ), where P(win) = σ(θ + φ·tanh(difference in length / its root mean square)) (after Dubois et al., 2024).

    It is fitted by Newton's method. A slight penalty keeps it finite where length explains every win.

    Args:
        wins: `[pairs]`. 1 where the model won, 0 where it lost, and ½ for a tie.
        longer_by: `[pairs]`. The length of its reply less that of the other.
        weights: `[resamples, pairs]`, from `cluster_weights`.

    Returns:
        `[resamples]`. σ(θ) in each.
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
    """A 95% interval for a share p that was measured on resamples.

    It is Wilson's interval for n = p·(1 − p) / Var(p) observations, which is how many independent ones would vary as
    the resamples do (Korn and Graubard, 1998). Few clusters shrink n by (z/t)². With no variance to go by, each cluster
    counts as one observation.

    Args:
        values: `[resamples]`. The share in each, with that of the data itself first.
        clusters: The number of independent clusters.
        most: The largest n to allow, usually the number of observations.

    Returns:
        The interval's low and high ends.
    """
    share, variance = float(values[0]), float(np.nanvar(values))
    effective = min(share * (1 - share) / variance if variance > 1e-12 else clusters, most)
    return share_interval(share, effective * (_t(np.inf) / _t(clusters)) ** 2)


def interval_of_a_difference(values: Floats, clusters: int) -> list[float]:
    """A 95% interval for a quantity with no bounds, such as the difference of two accuracies.

    value ± t·(the standard deviation of the resamples), with Student's t for one less than the number of clusters.

    Args:
        values: `[resamples]`. The quantity in each, with that of the data itself first.
        clusters: The number of independent clusters.

    Returns:
        The interval's low and high ends.
    """
    half = _t(clusters) * float(np.nanstd(values))
    return [float(values[0]) - half, float(values[0]) + half]


def interval_of_a_correlation(values: Floats, clusters: int) -> list[float]:
    """A 95% interval for a correlation r that was measured on resamples.

    It is `interval_of_a_difference` on Fisher's scale, z = artanh r, so that it stays within ±1.

    Args:
        values: `[resamples]`. The correlation in each, with that of the data itself first.
        clusters: The number of independent clusters.

    Returns:
        The interval's low and high ends.
    """
    return [math.tanh(z) for z in interval_of_a_difference(np.arctanh(values.clip(-0.9999, 0.9999)), clusters)]


def _t(clusters: float) -> float:
    """The 97.5% quantile of Student's t, with one degree of freedom less than there are clusters."""
    return float(stdtrit(max(clusters - 1, 1), 0.975))


def _ratio(above: Floats, below: Floats) -> Floats:
    """above / below, and NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)
