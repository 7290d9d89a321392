"""Simulated teachers, the choice of questions, and agreement."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiller.feedback.agreement import agreement
from tiller.feedback.questions import Behaviour
from tiller.feedback.records import Origin, Reply, preference
from tiller.maths.statistics import krippendorff_alpha
from tiller.online.selection import choose
from tiller.teachers.simulated import TEACHERS

REWARDS = np.random.default_rng(0).normal(size=(2000, 2, 10))


def verdicts(name, rewards=REWARDS):
    return np.array(TEACHERS[name].compare(rewards, np.random.default_rng(1)), float)


@pytest.mark.parametrize("name", TEACHERS)
def test_a_teacher_ignores_the_rewards_sign_and_scale_and_calls_a_tie_a_tie(name):
    np.testing.assert_array_equal(verdicts(name), verdicts(name, 1000 * REWARDS - 50_000))
    equal = verdicts(name, REWARDS[:, [0, 0]])
    assert set(equal[~np.isnan(equal)]) == {0.5}


def test_each_teacher_has_its_habit():
    returns = REWARDS.sum(2)
    gaps, right = np.abs(np.diff(returns)[:, 0]), returns[:, 0] > returns[:, 1]
    assert (verdicts("oracle") == right).all()
    assert (verdicts("mistaken") != right).mean() == pytest.approx(0.1, abs=0.02)
    wrong = verdicts("noisy") != right
    assert wrong.any() and gaps[wrong].mean() < gaps.mean() / 3
    assert verdicts("myopic", [([1, 0], [0, 0.95])]) == [0]
    skipped, tied = np.isnan(verdicts("skipping")), verdicts("tie-prone") == 0.5
    assert returns[skipped].max() < returns[~skipped].max(1).min() and gaps[tied].max() < gaps[~tied].min()


def test_questions_go_where_members_disagree_and_spread_over_prompts():
    groups = [[Behaviour(Reply(prompt, text)) for text in ("a", "b", "disputed")] for prompt in "pqr"]

    def ensemble(items):
        return np.array([[sign * (item.text == "disputed") for item in items] for sign in (1, -1)])

    chosen = choose(groups, "preference", 3, ensemble, np.random.default_rng(0))
    assert all("disputed" in [each.item.text for each in pair] for pair in chosen)
    assert sorted(each.item.prompt for pair in chosen for each in pair) == list("ppqqrr")
    assert choose([[groups[0][0]] * 4], "preference", 3, None, np.random.default_rng(0)) == []


def test_alpha_matches_a_count_by_hand():
    # 2 of 6 ordered pairs differ within units, and 18 of 30 overall.
    assert krippendorff_alpha(["aa", "bb", "ab", "a"]) == pytest.approx(1 - (2 / 6) / (18 / 30))
    assert krippendorff_alpha([[1, 2], [4, 4]], interval=True) == pytest.approx(1 - (2 / 4) / (54 / 12))
    assert krippendorff_alpha(["aa", "aa"]) is None


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 0.5, 1]), st.booleans()), min_size=2))
def test_agreement_does_not_depend_on_which_side_was_shown_first(votes):
    def judged(flipping):
        for at, (question, wins, flipped) in enumerate(votes):
            one, other = Reply(str(question), "x"), Reply(str(question), "y")
            vote = preference(other, one, 1 - wins) if flipping and flipped else preference(one, other, wins)
            yield replace(vote, origin=Origin(str(at % 3)))

    assert agreement(judged(True)) == agreement(judged(False))
