from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from tiller.maths.statistics import share_interval
from tiller.monitoring import measurements
from tiller.monitoring.evidence import verdict_of


def chance_of(verdict, approval):
    """Exactly, over every run of up to 60 answers that stops as soon as it is sure."""

    @cache
    def onward(yes, no):
        if (says := measurements.approval_says(yes, no)) != "undecided" or yes + no == 60:
            return float(says == verdict)
        return approval * onward(yes + 1, no) + (1 - approval) * onward(yes, no + 1)

    return onward(0, 0)


def test_stopping_when_sure_errs_at_most_once_in_forty():
    assert max(chance_of("good", approval) for approval in (0.1, 0.25, 0.4)) <= 1 / 40
    assert max(chance_of("bad", approval) for approval in (0.85, 0.95, 1)) <= 1 / 40
    assert chance_of("good", 0.85) > 0.97 < chance_of("bad", 0.4)
    assert [measurements.approval_says(*each) for each in ((4, 0), (5, 0), (0, 2), (0, 3))] == [
        *("undecided", "good", "undecided", "bad")
    ]


@pytest.mark.parametrize("episodes", [6, 7, 10, 20, 200])
def test_a_success_rate_at_one_bar_is_seldom_put_beyond_the_other(episodes):
    says = np.array([measurements.success(count, episodes).says for count in range(episodes + 1)])
    poor, good = (binom.pmf(range(episodes + 1), episodes, rate) for rate in measurements.SUCCESS)
    assert poor[says == "good"].sum() <= 0.025 >= good[says == "bad"].sum()
    assert (says[0], says[-1]) == ("bad", "good")


@pytest.mark.parametrize(
    ("wins", "pairs", "says"),
    [(0, 18, "bad"), (1, 24, "bad"), (1, 2, "undecided"), (600, 1000, "undecided"), (20, 24, "good")],
)
def test_a_win_rate(wins, pairs, says):
    assert measurements.win_rate(wins / pairs, share_interval(wins / pairs, pairs), pairs, "a judge").says == says


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(1, 8))), st.integers(0, 8))
def test_no_further_evidence_erases_a_warning(others, at):
    found = [measurements.approval(*each, "people") for each in others]
    assert verdict_of([*found[:at], measurements.approval(0, 18, "people"), *found[at:]]) == "bad"


def test_people_outweigh_the_tasks_own_test_and_a_doubt_spoils_only_good_news():
    assert verdict_of([]) == "unproven" and verdict_of([measurements.success(1, 20)]) == "bad"
    assert verdict_of([measurements.success(1, 20), measurements.approval(5, 0, "people")]) == "good"
    assert verdict_of([measurements.success(20, 20), measurements.approval(0, 3, "people")]) == "bad"
    doubted = [measurements.success(count, 20).unless("it trained on that").says for count in (1, 20)]
    assert doubted == ["bad", "undecided"]


def test_what_is_nearer_to_what_is_wanted_need_only_fall_short_to_withhold_a_good_verdict():
    succeeds, hesitant = measurements.success(20, 20), measurements.approval(3, 2, "people")
    assert (hesitant.says, verdict_of([succeeds, hesitant])) == ("undecided", "unproven")
    assert verdict_of([succeeds, measurements.approval(3, 0, "people")]) == "good"
    assert verdict_of([measurements.success(13, 20), measurements.approval(5, 0, "people")]) == "good"


@pytest.mark.parametrize(
    ("share", "half", "says"), [(1, 0, "good"), (0.96, 0.1, "good"), (0.96, 0, "undecided"), (0.7, 0.2, "bad")]
)
def test_clearly_less_than_a_target_is_never_good(share, half, says):
    assert measurements.share_of_the_way(share, [share - half, share + half], 20, "it", "", True).says == says


@pytest.mark.parametrize(("successes", "verdict"), [(22, "unproven"), (30, "good")])
def test_a_good_return_does_not_cover_for_a_success_rate_that_is_clearly_short(successes, verdict):
    good = measurements.approval(5, 0, "the task's own reward").about(measurements.TASK)
    assert (success := measurements.success(successes, 40)).says == "undecided"
    assert verdict_of([good, success]) == verdict
