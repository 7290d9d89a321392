"""Prediction-powered inference (Angelopoulos et al., 2023).

It estimates a share, such as a win rate, from many answers by a judging model and a few by people.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiller.maths.statistics import share_interval

FEWEST_CHECKED = 3


class Stratum(NamedTuple):
    """Items of which people saw a random part. Each answer is a number from 0 to 1."""

    judged: Sequence[float]
    """The judging model's answer on every item."""
    checked: Sequence[tuple[float, float]]
    """The judging model's answer and the people's, on each item that people saw."""


def prediction_powered_share(strata: Sequence[Stratum]) -> tuple[float, list[float]]:
    """Estimate the mean answer that people would give if they saw every item.

    θ = Σ_s (N_s/N)·θ_s, where stratum s has N_s of the N items, and θ_s is as in `_corrected`.

    Each stratum counts by its size, so people may see all of one and little of another. Where they saw too little of a
    stratum to correct the judging model, the interval allows that stratum any share at all.

    Args:
        strata: The items, divided so that within each part people's were chosen at random.

    Returns:
        The share, and the two ends of its 95% interval.
    """
    total = sum(len(each.judged) for each in strata)
    known = [each for each in strata if len(each.checked) >= FEWEST_CHECKED]
    unknown = [answer for each in strata if len(each.checked) < FEWEST_CHECKED for answer in each.judged]
    if not known:
        return sum(unknown) / total, [0.0, 1.0]
    size = total - len(unknown)
    weights = np.array([len(each.judged) / size for each in known])
    means, variances = np.array([_corrected(each) for each in known]).T
    mean = float(weights @ means)
    variance = float(weights**2 @ variances + weights @ (means - mean) ** 2 / size)
    share = min(max(mean, 0.0), 1.0)
    # Wilson's interval, for as many people's answers as would vary like this estimate.
    smoothed = (share * size + 0.5) / (size + 1)
    low, high = share_interval(share, smoothed * (1 - smoothed) / variance)
    return (share * size + sum(unknown)) / total, [low * size / total, (high * size + len(unknown)) / total]


def _corrected(stratum: Stratum) -> tuple[float, float]:
    """Return one stratum's share, with the judging model's bias taken out, and the variance of that estimate.

    θ = λ·mean_N(f) + mean_n(y − λf), with variance Var(y)/N + (1/n − 1/N)·Var(y − λf).

    f is the judging model's answer and y the people's, who saw n of the N items. λ = Cov(f, y)/Var(f), within [0, 1],
    so a useless model is ignored (PPI++). One more error is counted than was seen, because a model that was right n
    times may still be wrong the next.
    """
    (model, people), every = np.array(stratum.checked).T, np.array(stratum.judged)
    n, total = len(people), len(every)
    trust = float(np.clip(np.cov(model, people, ddof=0)[0, 1] / model.var(), 0, 1)) if np.ptp(model) else 0.0
    errors = people - trust * model
    error_variance = (n * errors.var() + 1) / (n - 1)
    variance = (n * people.var() + 1) / n / total + (1 / n - 1 / total) * error_variance
    return trust * every.mean() + errors.mean(), variance
