"""Held-out measures equal the textbook's, and their 95% intervals cover the truth about that often."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm, spearmanr

from tiller.feedback.records import Reply
from tiller.maths import resampling
from tiller.maths.prediction_powered import Stratum, prediction_powered_share
from tiller.maths.resampling import at_equal_length
from tiller.maths.statistics import share_interval
from tiller.reward.evaluation.held_out import Comparisons, Labels, Ratings

TRIALS = 300


def test_measures_by_hand():
    once, twice = [1, 1, 1, 1], [2, 0, 1, 1]
    weights = np.array([once, twice], float)
    assert resampling.pairwise_accuracy(np.array([3.0, -1, 0, 2]), weights).tolist() == [2.5 / 4, 3.5 / 4]
    assert resampling.area_under_roc(np.array([0.0, 2, 1, 2]), np.array([0.0, 0, 1, 1]), weights).tolist() == [0.625, 1]
    first, second = np.array([1.0, 2, 2, 9]), np.array([4.0, 1, 3, 8])
    assert resampling.spearman(first, second, weights)[0] == pytest.approx(spearmanr(first, second).statistic)


def rankings_of_nine(rng):
    """Scores correlate with worth at 0.6, so a pair is right with chance 1/2 + arcsin(0.6)/π (Sheppard)."""
    worth = np.sort(rng.normal(size=(32, 9)))[:, ::-1]
    scores = (0.6 * worth + 0.8 * rng.normal(size=worth.shape)).ravel()
    pairs = [pair for prompt in range(32) for pair in combinations(range(9 * prompt, 9 * prompt + 9), 2)]
    return Comparisons([first // 9 for first, _ in pairs], pairs), scores, 0.5 + np.arcsin(0.6) / np.pi


def unbalanced_labels(rng):
    levels = (np.arange(150) >= 8).astype(float)
    return Labels(list(range(150)), list(range(150)), levels), levels + rng.normal(size=150), norm.cdf(2**-0.5)


def ratings_that_go_by_prompt(rng):
    given, noise = (0.8 * rng.normal(size=40).repeat(6) + 0.6 * rng.normal(size=240) for _ in "ab")
    test = Ratings([at // 6 for at in range(240)], list(range(240)), given)
    return test, 0.6 * given + 0.8 * noise, 6 / np.pi * np.arcsin(0.3)


@pytest.mark.parametrize("draw", [rankings_of_nine, unbalanced_labels, ratings_that_go_by_prompt])
def test_an_interval_covers_the_truth(draw, monkeypatch):
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 200)
    rng, covered = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        test, scores, truth = draw(rng)
        low, high = test.interval(test.measure(scores.__getitem__))
        covered += low <= truth <= high
    assert 0.91 <= covered / TRIALS <= 0.995


def test_a_gain_over_length_is_paired():
    """A reward that is length itself gains exactly nothing, however unsure its own accuracy is."""
    pairs = [(Reply(str(at), "a" * (1 + at % 3)), Reply(str(at), "bb")) for at in range(30)]
    test = Comparisons(list(range(30)), pairs)
    measured = test.measure(lambda reply: reply.length)
    assert test.difference(measured, test.by_length()[0]) == (0, [0, 0]) and np.ptp(test.interval(measured)) > 0.2
    assert [winner.text for winner, _ in test.of_equal_length().pairs] == ["aa"] * 10


@pytest.mark.parametrize(("truth", "misses", "flatters"), [(0.5, 0.05, 0.25), (0.85, 0.0, 0.1), (0.3, 0.5, 0.5)])
def test_a_prediction_powered_interval_covers_the_truth_however_biased_the_judge(truth, misses, flatters):
    random, found = np.random.default_rng(0), []
    for _ in range(500):
        people = random.random(1000) < truth
        judge = (random.random(1000) < np.where(people, 1 - misses, flatters)).astype(float)
        low, high = prediction_powered_share([Stratum(judge, list(zip(judge[:100], people[:100], strict=True)))])[1]
        found.append([low <= truth <= high, (high - low) / np.ptp(share_interval(people[:100].mean(), 100))])
    covered, width = np.mean(found, 0)
    assert covered >= 0.92
    assert width < (0.85 if misses < 0.5 else 1.05)  # a useless judge costs next to nothing


def test_controlling_for_length_takes_out_a_liking_for_it():
    random = np.random.default_rng(0)
    longer_by = random.normal(30, 40, 4000)
    for better_by, expected in (0, 0.5), (1, 0.731):
        chances = 1 / (1 + np.exp(-better_by - 3 * np.tanh(longer_by / 50)))
        wins = (random.random(4000) < chances).astype(float)
        assert wins.mean() > expected + 0.05
        assert at_equal_length(wins, longer_by, np.ones((1, 4000))) == pytest.approx([expected], abs=0.03)
