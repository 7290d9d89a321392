import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tiller.language.trainers.curriculum import Curriculum

SOLVED, HOPELESS, MIXED = [1.0, 1.0], [0.0, 0.0], [0.0, 1.0]


def draw(curriculum, groups, times):
    drawn = []
    for _ in range(times):
        taken, _ = curriculum.take(1)
        curriculum.note(taken, [groups[at] for at in taken])
        drawn += taken
    return drawn


def test_prompts_whose_replies_disagree_are_drawn_most_and_solved_ones_least():
    curriculum = Curriculum(3, seed=0)
    assert Counter(draw(curriculum, [SOLVED, HOPELESS, MIXED], 26)) == {0: 2, 1: 8, 2: 16}
    assert curriculum.retired == 1 / 3


def test_a_reward_that_has_never_varied_solves_nothing():
    curriculum = Curriculum(4, seed=0)
    draw(curriculum, [HOPELESS] * 4, 8)
    assert curriculum.retired == 0


def test_a_prompt_whose_replies_were_all_skipped_rests_and_is_not_solved():
    curriculum = Curriculum(2, seed=0)
    assert Counter(draw(curriculum, [[], MIXED], 12)) == {0: 4, 1: 8} and curriculum.retired == 0


def test_a_prompt_that_rests_still_counts_with_its_last_reward():
    curriculum = Curriculum(2, seed=0)
    draw(curriculum, [SOLVED, MIXED], 2)
    taken, passed_over = curriculum.take(3)
    assert taken == [1, 1, 1] and passed_over in ([1.0] * 2, [1.0] * 3)


@given(st.lists(st.sampled_from([SOLVED, HOPELESS, MIXED, []]), min_size=1, max_size=6), st.integers(0, 20))
def test_it_never_runs_dry_and_goes_on_the_same_from_a_checkpoint(groups, steps):
    first, second = Curriculum(len(groups), 3), Curriculum(len(groups), 3)
    draw(first, groups, steps)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert draw(first, groups, 12) == draw(second, groups, 12)
