"""95% confidence intervals, and measures of agreement."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Z = statistics.NormalDist().inv_cdf(0.975)
CALIBRATION_BINS = 5


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for a mean.

    mean ± t·s/√n, where s is the sample's standard deviation.

    Args:
        values: n independent observations.

    Returns:
        The interval's low and high ends, or None for fewer than two values.
    """
    from scipy.special import stdtrit  # slow to import, and `tiller show` has no use for it

    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / len(values) ** 0.5
    return [statistics.fmean(values) - half, statistics.fmean(values) + half]


def share_interval(share: float, count: float) -> list[float]:
    """Wilson's 95% interval for a share, which stays within [0, 1].

    (p + z²/2n ± z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n), with z = 1.96.

    Args:
        share: The share p that was observed.
        count: The number n of independent observations, which need not be whole.

    Returns:
        The interval's low and high ends.
    """
    half = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5
    low, high = ((share + Z**2 / (2 * count) + side * half) / (1 + Z**2 / count) for side in (-1, 1))
    return [0.0 if share == 0 else low, 1.0 if share == 1 else high]  # rounding would just miss these


def gain_in_a_share_interval(leads: Sequence[float]) -> list[float]:
    """A 95% interval for the change in a share, such as accuracy before and after on the same prompts.

    It is mean ± t·s/√n over the differences with one −1 and one +1 added (after Bonett and Price), so that it is never
    a single point.

    Args:
        leads: The difference on each prompt, from −1 to 1.

    Returns:
        The interval's low and high ends, within ±1.
    """
    interval = mean_interval([*leads, -1, 1])
    assert interval
    return [max(interval[0], -1), min(interval[1], 1)]


def correlation(first: ArrayLike, second: ArrayLike) -> float | None:
    """Pearson's correlation.

    r = Cov(x, y) / √(Var(x)·Var(y)).

    Args:
        first: `[n]`. The values x.
        second: `[n]`. The values y.

    Returns:
        r, or None if either side is constant.
    """
    both = np.array([first, second], float)
    return float(np.corrcoef(both)[0, 1]) if np.ptp(both, axis=1).all() else None


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float | None:
    """Spearman's correlation, which asks only whether two sets of values are in the same order.

    ρ = r(rank x, rank y), where r is Pearson's and equal values share their mean rank.

    Args:
        first: `[n]`. The values x.
        second: `[n]`. The values y.

    Returns:
        ρ, or None if either side is constant.
    """
    from scipy.stats import rankdata  # a second to import

    return correlation(rankdata(first), rankdata(second))


def partial_correlation(xy: float, xz: float, yz: float) -> float | None:
    """The correlation of x and y with a third quantity z, such as length, held fixed.

    (r_xy − r_xz·r_yz) / √((1 − r_xz²)(1 − r_yz²)).

    Args:
        xy: The correlation of x and y.
        xz: That of x and z.
        yz: That of y and z.

    Returns:
        The partial correlation, or None if z explains all of x or all of y.
    """
    left = (1 - xz**2) * (1 - yz**2)
    return (xy - xz * yz) / left**0.5 if left > 1e-12 else None


def krippendorff_alpha(units: Sequence[Sequence[Any]], interval: bool = False) -> float | None:
    """Krippendorff's α: how well labellers agree, allowing for chance and for missing answers.

    α = 1 − (disagreement within units) / (disagreement between all values): 1 is full agreement, 0 is chance.

    Args:
        units: For each question, the answers that it got. One with a single answer is left out.
        interval: Whether answers are numbers that differ by their squared difference. Otherwise they differ by 0 or 1.

    Returns:
        α, or None if no question has two answers or all answers are the same.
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
    """Welch's 95% interval for the difference between the means of two independent samples.

    mean(first) − mean(second) ± t·√(s₁²/n₁ + s₂²/n₂), with Welch's degrees of freedom.

    Args:
        first: n₁ observations.
        second: n₂ observations.

    Returns:
        The interval's low and high ends, or None if either sample has fewer than two.
    """
    from scipy.special import stdtrit

    if min(len(first), len(second)) < 2:
        return None
    parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in (first, second)]
    variance, difference = sum(each for each, _ in parts), statistics.fmean(first) - statistics.fmean(second)
    freedom = variance**2 / sum(each**2 / count for each, count in parts) if variance else 1
    half = float(stdtrit(freedom, 0.975)) * variance**0.5
    return [difference - half, difference + half]


def calibration(chances: ArrayLike, outcomes: ArrayLike) -> tuple[float, list[list[float]]]:
    """The expected calibration error: how far a model's confidence is from how often it is right.

    Σ_b (n_b/n)·|mean outcome − mean chance|, where bin b holds n_b of the n predictions. The bins divide
    the range from ½ to 1 equally.

    Args:
        chances: `[n]`. The probability, from ½ to 1, that the model gave to the answer it favoured.
        outcomes: `[n]`. 1 where that answer was right, 0 where it was wrong, and ½ where it favoured none.

    Returns:
        The error, and the mean chance and mean outcome of each bin that is not empty.
    """
    both = np.array([chances, outcomes], float)
    place = np.minimum((2 * both[0] - 1) * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    filled, counts = np.unique(place, return_counts=True)
    means = np.array([both[:, place == at].mean(1) for at in filled])
    return float(counts @ np.abs(means[:, 0] - means[:, 1]) / counts.sum()), means.tolist()


def best_of(count: int, rewards: ArrayLike, values: ArrayLike) -> float:
    """The value to expect from best-of-n sampling, estimated without bias from N replies to one prompt.

    Σ_i C(i − 1, n − 1)/C(N, n)·value_(i), where value_(i) belongs to the reply with the i-th lowest reward.

    Args:
        count: n, the number of replies to choose among. It is at most N.
        rewards: `[N]`. The scores by which the best is chosen.
        values: `[N]`. The scores by which the choice is measured, such as a judge's.

    Returns:
        The mean value of the chosen reply, over all ways to draw n of the N.
    """
    ranked = np.asarray(values)[np.argsort(np.asarray(rewards), kind="stable")]
    return float(ranked @ [math.comb(below, count - 1) / math.comb(len(ranked), count) for below in range(len(ranked))])


def pass_at(k: int, right: int, drawn: int) -> float:
    """pass@k: the chance that at least one of k replies to a prompt is right.

    1 − C(n − c, k)/C(n, k) (Chen et al., 2021).

    Args:
        k: The number of tries, at most n.
        right: c, the number of the drawn replies that were right.
        drawn: n, the number of replies that were drawn.

    Returns:
        An unbiased estimate of that chance.
    """
    return 1 - math.comb(drawn - right, k) / math.comb(drawn, k)


def log_likelihood_ratio(yes: int, no: int, low: float, high: float) -> float:
    """The evidence in Wald's sequential test that the chance of a yes is `high` and not `low`.

    yes·log(high/low) + no·log((1 − high)/(1 − low)) (Wald, 1945).

    If the chance is at most `low`, the ratio will ever reach 1/α with a probability of at most α (Ville). So it may be
    looked at after every answer.

    Args:
        yes: The number of yes answers so far.
        no: The number of no answers.
        low: The chance of a yes under one hypothesis, above 0.
        high: The chance under the other, below 1.

    Returns:
        The logarithm of the ratio. It is positive if the answers favour `high`.
    """
    return yes * math.log(high / low) + no * math.log((1 - high) / (1 - low))
