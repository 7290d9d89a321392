"""95% confidence intervals, and measures of agreement."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Z = statistics.NormalDist().inv_cdf(0.975)


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """mean ± t·s/√n (Student). One value has no interval."""
    from scipy.special import stdtrit  # slow to import, and `tiller show` has no use for it

    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / len(values) ** 0.5
    return [statistics.fmean(values) - half, statistics.fmean(values) + half]


def share_interval(share: float, count: float) -> list[float]:
    """(p + z²/2n ± z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n) (Wilson), which stays within [0, 1]."""
    half = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5
    return [(share + Z**2 / (2 * count) + side * half) / (1 + Z**2 / count) for side in (-1, 1)]


def gain_in_a_share_interval(leads: Sequence[float]) -> list[float]:
    """For paired differences from −1 to 1. One of each end is added (Bonett and Price), so it is never a point."""
    interval = mean_interval([*leads, -1, 1])
    assert interval
    return [max(interval[0], -1), min(interval[1], 1)]


def correlation(first: ArrayLike, second: ArrayLike) -> float | None:
    """Pearson's r. There is none if either side is constant."""
    both = np.array([first, second], float)
    return float(np.corrcoef(both)[0, 1]) if np.ptp(both, axis=1).all() else None


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float | None:
    """Spearman's ρ, the correlation of the ranks."""
    from scipy.stats import rankdata  # a second to import

    return correlation(rankdata(first), rankdata(second))


def partial_correlation(xy: float, xz: float, yz: float) -> float | None:
    """(r_xy − r_xz·r_yz) / √((1 − r_xz²)(1 − r_yz²)): the correlation of x and y, with z held fixed."""
    left = (1 - xz**2) * (1 - yz**2)
    return (xy - xz * yz) / left**0.5 if left > 1e-12 else None


def krippendorff_alpha(units: Sequence[Sequence[Any]], interval: bool = False) -> float | None:
    """α = 1 − (disagreement within units) / (disagreement between all values): 1 is full agreement, 0 is chance.

    Two values differ by 0 or 1, or on an `interval` scale, by their squared difference.
    """

    def differences(values: Sequence[Any]) -> float:
        """Summed over ordered pairs, and divided by one less than the number of values."""
        if interval:
            mean = sum(values) / len(values)
            return float(2 * len(values) * sum((value - mean) ** 2 for value in values) / (len(values) - 1))
        return (len(values) ** 2 - sum(count**2 for count in Counter(values).values())) / (len(values) - 1)

    paired = [unit for unit in units if len(unit) > 1]
    expected = differences([value for unit in paired for value in unit]) if paired else 0
    within = sum(times * differences(unit) for unit, times in Counter(map(tuple, paired)).items())
    return 1 - within / expected if expected else None


def difference_interval(first: Sequence[float], second: Sequence[float]) -> list[float] | None:
    """mean(first) − mean(second) ± t·√(s₁²/n₁ + s₂²/n₂), with Welch's degrees of freedom."""
    from scipy.special import stdtrit

    if min(len(first), len(second)) < 2:
        return None
    parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in (first, second)]
    variance, difference = sum(each for each, _ in parts), statistics.fmean(first) - statistics.fmean(second)
    freedom = variance**2 / sum(each**2 / count for each, count in parts) if variance else 1
    half = float(stdtrit(freedom, 0.975)) * variance**0.5
    return [difference - half, difference + half]


def calibration(chances: ArrayLike, outcomes: ArrayLike, bins: int = 5) -> tuple[float, list[list[float]]]:
    """Σ_b (n_b/n)·|mean outcome − mean chance|, and each bin's two means. The bins divide ½ to 1 equally."""
    both = np.array([chances, outcomes], float)
    place = np.minimum((2 * both[0] - 1) * bins, bins - 1).astype(int)
    filled, counts = np.unique(place, return_counts=True)
    means = np.array([both[:, place == at].mean(1) for at in filled])
    return float(counts @ np.abs(means[:, 0] - means[:, 1]) / counts.sum()), means.tolist()


def best_of(count: int, rewards: ArrayLike, values: ArrayLike) -> float:
    """The expected value of the best-rewarded of `count` drawn from these: Σ_i C(i − 1, n − 1)/C(N, n)·value_(i)."""
    ranked = np.asarray(values)[np.argsort(np.asarray(rewards), kind="stable")]
    return float(ranked @ [math.comb(below, count - 1) / math.comb(len(ranked), count) for below in range(len(ranked))])


def pass_at(k: int, right: int, drawn: int) -> float:
    """1 − C(n − c, k)/C(n, k): the chance of a right reply among k of n, c being right (Chen et al., 2021)."""
    return 1 - math.comb(drawn - right, k) / math.comb(drawn, k)


def log_likelihood_ratio(yes: int, no: int, low: float, high: float) -> float:
    """Of these answers, if the chance of a yes is `high` against if it is `low` (Wald, 1945).

    If the chance is at most `low`, the ratio will ever reach 1/α with a probability of at most α (Ville). So it may be
    looked at after every answer.
    """
    return yes * math.log(high / low) + no * math.log((1 - high) / (1 - low))
