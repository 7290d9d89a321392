"""95% confidence intervals."""

import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

Z = statistics.NormalDist().inv_cdf(0.975)


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """mean ± t·s/√n (Student). One value has no interval."""
    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / len(values) ** 0.5
    return [statistics.fmean(values) - half, statistics.fmean(values) + half]


def share_interval(share: float, count: int) -> list[float]:
    """(p + z²/2n ± z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n) (Wilson), which stays within [0, 1]."""
    half = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5
    return [(share + Z**2 / (2 * count) + side * half) / (1 + Z**2 / count) for side in (-1, 1)]
