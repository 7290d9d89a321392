"""Would more labels help? Fit to a quarter and to a half of the prompts, and see what each doubling brought."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tiller.feedback.records import OVERALL, Judgement
from tiller.feedback.splits import independent_clusters
from tiller.reward.evaluation.assessment import WITH_LENGTH, Judgements, Predictions, headline, value_of
from tiller.reward.evaluation.held_out import Ratings

SHARES = 0.25, 0.5
FEWEST_CLUSTERS = 20
GAIN_WORTH_A_DOUBLING = 0.02


def smaller_sets(judgements: Sequence[Judgement[Any]], seed: int) -> list[list[Judgement[Any]]]:
    """Return a subset of whole prompts for each of `SHARES`, each within the next, or none if there are too few."""
    clusters = np.array(independent_clusters([each.families for each in judgements]))
    if (count := clusters.max() + 1) < FEWEST_CLUSTERS:
        return []
    places = np.random.default_rng(seed).permutation(count)[clusters] / count
    return [[each for each, place in zip(judgements, places, strict=True) if place < share] for share in SHARES]


def learning_curve(
    tested: Judgements, sizes: Sequence[Sequence[int]], by_size: Sequence[Predictions]
) -> dict[str, Any]:
    """`by_size` predicts the `tested` judgements from more and more data; `sizes` is how much each fold had."""
    if not (found := headline(tested, list(by_size[0]))):
        return {}
    test, name = found
    measured = [test.measure(value_of(_fair(each, name))) for each in by_size]
    if np.isnan([each[0] for each in measured]).any():
        return {}
    gain, (low, high) = test.difference(measured[-1], measured[-2])
    measure = "spearman" if isinstance(test, Ratings) else "accuracy"
    verdict = "likely" if low > 0 else "unlikely" if high < GAIN_WORTH_A_DOUBLING else "cannot tell"
    curve = {
        "judgements": [round(fmean(size)) for size in sizes],
        measure: [float(each[0]) for each in measured],
        "length_baseline": float(np.nan_to_num(test.by_length()[0][0])),
        "last_doubling": gain,
        "last_doubling_interval": [low, high],
    }
    return {"learning_curve": curve, "more_labels_would_help": verdict}


def _fair(predicted: Predictions, name: str) -> Mapping[str, float]:
    return predicted.get(WITH_LENGTH, predicted[name]) if name == OVERALL else predicted[name]
