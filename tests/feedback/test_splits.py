from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tiller.feedback.records import Reply
from tiller.feedback.splits import clusters, folds, hold_out


@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=2), min_size=1, max_size=80), st.integers(0, 9))
def test_no_family_is_on_both_sides(families, seed):
    training, test = hold_out(families, 0.2, seed)
    assert training and not {f for at in training for f in families[at]} & {f for at in test for f in families[at]}


@given(st.lists(st.lists(st.integers(0, 200), min_size=1, max_size=2), min_size=1, max_size=60), st.integers(0, 9))
def test_folds_hold_each_example_once_and_share_no_family(families, seed):
    parts = folds(families, min(5, max(clusters(families)) + 1), seed)
    tested, largest = sorted(at for part in parts for at in part), max(Counter(clusters(families)).values())
    if largest <= len(families) / 2:
        assert all(parts) and tested == list(range(len(families)))
    else:  # only a comparison can span two parts
        assert len(set(tested)) == len(tested) and {at for at, own in enumerate(families) if len(own) == 1} <= {*tested}
    held = [{family for at in part for family in families[at]} for part in parts]
    assert sum(map(len, held)) == len(set().union(*held))


def test_the_share_is_met_by_whole_prompts():
    training, test = hold_out([[Reply(f"prompt {at // 5}", str(at)).family] for at in range(100)], 0.2, 0)
    assert (len(training), len(test), len({at // 5 for at in test})) == (80, 20, 4)


def test_replies_without_a_prompt_are_families_of_their_own():
    assert Reply("", "a").family != Reply("", "b").family
