from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from tiller.agents.envs.planning import FiniteModel
from tiller.maths.distances import epic, starc
from tiller.maths.statistics import best_of, calibration, difference_interval

STATES, ACTIONS, GAMMA = 6, 3, 0.9
EVERY_STEP = tuple(np.indices((STATES, ACTIONS, STATES)).reshape(3, -1))


def distances(first, second, random):
    chances = random.dirichlet(np.ones(STATES), (STATES, ACTIONS))
    model = FiniteModel(chances, EVERY_STEP[2].reshape(first.shape), first, chances < 0, np.arange(STATES))
    values = (model.solve(each, GAMMA, np.full((STATES, ACTIONS), 1 / ACTIONS)) for each in (first, second))
    return epic(lambda *step: first[step], lambda *step: second[step], EVERY_STEP, GAMMA), starc(*values)


@given(st.integers(0, 999), st.floats(0.01, 100))
def test_distances_ignore_scale_and_shaping_and_nothing_else(seed, scale):
    random = np.random.default_rng(seed)
    (reward, other), potential = random.normal(size=(2, STATES, ACTIONS, STATES)), random.normal(size=STATES)
    shaping = np.broadcast_to(GAMMA * potential - potential[:, None, None], reward.shape)
    assert distances(reward, scale * reward + shaping, random) == pytest.approx((0, 0), abs=1e-5)
    assert distances(reward, shaping - scale * reward, random) == pytest.approx((1, 2), abs=1e-5)
    assert distances(reward, other, random)[0] == pytest.approx(0.5**0.5, abs=0.2)
    assert distances(reward, shaping + 1, random) == (None, None)


@given(st.permutations(range(6)), st.integers(1, 6))
def test_best_of_n_is_the_mean_over_every_subset(rewards, count):
    values = np.array([3, -1, 4, 1, -5, 9])
    picked = [values[max(subset, key=rewards.__getitem__)] for subset in combinations(range(6), count)]
    assert best_of(count, rewards, values) == pytest.approx(np.mean(picked))


def test_calibration_error_weighs_each_bin_by_its_share():
    error, means = calibration([0.55, 0.55, 0.9, 1.0, 0.95, 0.95], [1, 0, 1, 1, 1, 0])
    assert error == pytest.approx(2 / 6 * 0.05 + 4 / 6 * 0.2) and np.allclose(means, [[0.55, 0.5], [0.95, 0.75]])


@given(st.integers(0, 999))
def test_two_samples_are_compared_as_the_textbook_does(seed):
    random = np.random.default_rng(seed)
    first, second = random.normal(1, 1, 4).tolist(), random.normal(0, 0.3, 7).tolist()
    expected = ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference_interval(first, second) == pytest.approx(list(expected))
