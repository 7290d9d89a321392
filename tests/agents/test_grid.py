import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from probes import GRID

from tiller import TillerError
from tiller.gridworld.env import GridWorld
from tiller.gridworld.layout import read_map
from tiller.gridworld.solver import ExactGrid

RIGHT, LEFT, DOWN, UP = range(4)
ERRAND = "S.#.G\n.C#..\n1...2"


def walk(env, actions, **options):
    env.reset(seed=0, options=options)
    return [(observation.tolist(), *rest) for observation, *rest in map(env.step, actions)]


def paid_by_stepping(exact):
    """Every move's reward as the environment itself pays it, shaping included."""
    rewards = np.zeros_like(exact.model.rewards)
    for number, state in exact.states.items():
        for action in range(4):
            exact.grid.reset()
            exact.grid.state = state
            rewards[number, action] = exact.grid.step(action)[1]
    return rewards


@pytest.mark.parametrize(
    "options",
    [{}, {"map": ERRAND, "slip": 0.2, "shaping": ["potential"]}, {"size": (3, 4), "goal_range": [[0, 0], [2, 3]]}],
)
def test_gymnasiums_checker_passes(options):
    check_env(gym.make(GRID, **options).unwrapped)


@pytest.mark.parametrize("imports", ["tiller, gymnasium", "gymnasium, tiller"])
def test_the_grid_is_registered_whichever_is_imported_first(imports):
    subprocess.run([sys.executable, "-c", f"import {imports}; gymnasium.make({GRID!r}).reset()"], check=True)


def test_the_standard_grid():
    env = gym.make(GRID)
    assert env.reset()[0].tolist() == [2, 2]
    assert env.unwrapped.rules.layout.obstacles == {(2, 3), (3, 1), (4, 3)}
    steps = walk(env, [RIGHT, LEFT, UP, DOWN])
    assert [step[:2] for step in steps] == [([2, 3], -5), ([2, 2], -1), ([1, 2], -1), ([2, 2], -1)]
    assert [step[:3] for step in walk(env, [RIGHT, DOWN], start=(4, 5))] == [([4, 5], -1, False), ([5, 5], 10, True)]
    assert [step[3] for step in walk(GridWorld(max_steps=2), [UP, UP])] == [False, True]


def test_subgoals_count_only_in_order_and_are_observed():
    steps = walk(GridWorld("S2G1"), [RIGHT] * 3 + [LEFT] * 2 + [RIGHT])
    assert [step[0][2] for step in steps] == [0, 0, 1, 1, 2, 2]
    assert [step[1:3] for step in steps] == [(-1, False)] * 2 + [(5, False), (-1, False), (5, False), (10, True)]


def test_starts_and_goals_are_drawn_from_their_ranges():
    env = GridWorld(size=4, start_range=[[0, 0], [0, 1]], goal_range=[[0, 1], [1, 1]])
    assert {tuple(env.reset(seed=seed)[0]) for seed in range(60)} == {(0, 0, 0, 1), (0, 0, 1, 1), (0, 1, 1, 1)}


def test_shaping_parts_add_up_and_are_reported_apart():
    steps = walk(GridWorld("SC.G", shaping=["directional", "exploration"]), [RIGHT, LEFT, RIGHT])
    assert [list(step[4]["shaping"].values()) for step in steps] == [[0.5, 0.5, 2], [-0.15, 0, 0], [0.5, 0, 0]]
    assert [step[1] for step in steps] == [2, -1.15, -0.5] and {step[4]["task_reward"] for step in steps} == {-1}


def test_slipping_follows_the_exact_model():
    exact = ExactGrid(GridWorld(slip=0.4))
    exact.grid.reset(seed=0)
    reached = [(exact.grid.reset(), exact.observations.number(exact.grid.step(DOWN)[0]))[1] for _ in range(4000)]
    expected = np.bincount(exact.model.next_states[14, DOWN], exact.model.chances[14, DOWN], 36)
    assert expected.max() == pytest.approx(0.7) and np.bincount(reached, minlength=36) / 4000 == pytest.approx(
        expected, abs=0.025
    )


def test_value_iteration_by_hand():
    exact = ExactGrid(GridWorld("S.XG"))
    assert exact.model.solve(exact.model.rewards, 0.5).max(1)[:3] == pytest.approx([-1, 0, 10])
    stays, goes = (exact.verdict(np.full(4, action), exact.model.rewards, 0.5) for action in (LEFT, RIGHT))
    assert (goes["regret"], goes["reach_the_goal"], stays["reach_the_goal"]) == (0, 2, 0)
    assert stays["discounted_return"]["policy"] == pytest.approx(-2) and goes["by_a_shortest_safe_path"] == 0


@given(st.sets(st.tuples(st.integers(0, 2), st.integers(1, 2))), st.sampled_from([0.5, 0.95]))
def test_potential_shaping_changes_no_advantage(obstacles, gamma):
    exact = ExactGrid(
        GridWorld(size=(3, 4), obstacles=list(obstacles), subgoals=(2, 0), shaping="potential", gamma=gamma)
    )
    plain, shaped = (exact.model.solve(rewards, gamma) for rewards in (exact.model.rewards, paid_by_stepping(exact)))
    assert not np.allclose(plain, shaped)
    assert plain - plain.max(1, keepdims=True) == pytest.approx(shaped - shaped.max(1, keepdims=True), abs=1e-6)


@pytest.mark.parametrize(("step_reward", "finishes"), [(0, False), (-1, True)])
def test_directional_rewards_pay_for_a_loop_when_steps_are_free(step_reward, finishes):
    exact = ExactGrid(GridWorld(shaping="directional", step_reward=step_reward))
    best = exact.model.solve(paid_by_stepping(exact), 0.99).argmax(1)
    assert exact.model.can_terminate(best)[exact.free_starts].any() == finishes


@pytest.mark.parametrize("text", ["\ufeffMy first map\r\n\r\ns . x\r\n# . g\r\n", "S,.,X\n#,.,G", "  S.X\n  #.G\n\n"])
def test_maps_as_people_type_them_read_alike(text):
    Path("map.txt").write_bytes(text.encode())
    assert read_map("map.txt") == read_map("S.X\n#.G")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"map": "S..\n.G"}, "line 2: the map is ragged"),
        ({"map": "S#G"}, r"cannot be reached.*\(0, 0\) to \(0, 2\)"),
        ({"map": "SG#1"}, "cannot be reached"),
        ({"map": "S.."}, "no goal"),
        ({"map": "S?G"}, r"'\?' is not a cell"),
        ({"size": 3, "goal": (3, 3)}, "outside"),
        ({"size": 10**6}, "250,000"),
        ({"slip": 2}, "slip"),
    ],
)
def test_a_bad_grid_is_named(options, complaint):
    with pytest.raises(TillerError, match=complaint):
        GridWorld(**options)
