from hypothesis import given
from hypothesis import strategies as st

from tiller.feedback.records import Reply
from tiller.feedback.splits import hold_out


@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=2), min_size=1, max_size=80), st.integers(0, 9))
def test_no_family_is_on_both_sides(families, seed):
    training, test = hold_out(families, 0.2, seed)
    assert training and not {f for at in training for f in families[at]} & {f for at in test for f in families[at]}


def test_the_share_is_met_by_whole_prompts():
    training, test = hold_out([[Reply(f"prompt {at // 5}", str(at)).family] for at in range(100)], 0.2, 0)
    assert (len(training), len(test), len({at // 5 for at in test})) == (80, 20, 4)


def test_replies_without_a_prompt_are_families_of_their_own():
    assert Reply("", "a").family != Reply("", "b").family
