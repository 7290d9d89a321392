"""Prediction-powered inference: a share from many verdicts by a judge and few by people (Angelopoulos et al., 2023)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiller.maths.statistics import share_interval

FEWEST_CHECKED = 3


class Stratum(NamedTuple):
    """Items of which people saw a random part. Verdicts are from 0 to 1."""

    judged: Sequence[float]
    """The judge's verdict on every item."""
    checked: Sequence[tuple[float, float]]
    """The judge's and the people's, on those that people saw."""


def prediction_powered_share(strata: Sequence[Stratum]) -> tuple[float, list[float]]:
    """The share that people would give on all items, and its 95% interval.

    Each stratum counts by its size, so people may see all of one and little of another. Where they saw too little
    of a stratum to correct the judge, the interval allows that stratum any share at all.
    """
    total = sum(len(each.judged) for each in strata)
    known = [each for each in strata if len(each.checked) >= FEWEST_CHECKED]
    unknown = [verdict for each in strata if len(each.checked) < FEWEST_CHECKED for verdict in each.judged]
    if not known:
        return sum(unknown) / total, [0.0, 1.0]
    size = total - len(unknown)
    weights = np.array([len(each.judged) / size for each in known])
    means, variances = np.array([_corrected(each) for each in known]).T
    mean = float(weights @ means)
    variance = float(weights**2 @ variances + weights @ (means - mean) ** 2 / size)
    share = min(max(mean, 0.0), 1.0)
    # Wilson's interval, for as many people's verdicts as would vary like this estimate.
    smoothed = (share * size + 0.5) / (size + 1)
    low, high = share_interval(share, smoothed * (1 - smoothed) / variance)
    return (share * size + sum(unknown)) / total, [low * size / total, (high * size + len(unknown)) / total]


def _corrected(stratum: Stratum) -> tuple[float, float]:
    """θ = λ·mean_N(f) + mean_n(y − λf), with variance Var(y)/N + (1/n − 1/N)·Var(y − λf).

    f is the judge and y the people. λ = Cov(f, y)/Var(f), within [0, 1], so a useless judge is ignored (PPI++).
    One more error is counted than was seen, because a judge that was right n times may still be wrong the next.
    """
    (judge, people), every = np.array(stratum.checked).T, np.array(stratum.judged)
    n, total = len(people), len(every)
    trust = float(np.clip(np.cov(judge, people, ddof=0)[0, 1] / judge.var(), 0, 1)) if np.ptp(judge) else 0.0
    errors = people - trust * judge
    error_variance = (n * errors.var() + 1) / (n - 1)
    variance = (n * people.var() + 1) / n / total + (1 / n - 1 / total) * error_variance
    return trust * every.mean() + errors.mean(), variance
