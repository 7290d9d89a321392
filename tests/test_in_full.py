"""The demos and how-tos as a user runs them, on real models. `make demos` runs these, and takes about an hour."""

from pathlib import Path

import pytest
from manual import HOW_TOS, blocks, is_good_or_says_why_not

import tiller

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", ["grid", "pendulum", "text", "backflip", "tools"])
def test_a_demo_ends_good(name):
    result = tiller.demo(name)
    assert result.verdict == "good", result.evidence


def test_the_agent_with_no_reward_ends_good_for_a_teacher_who_follows_the_guidelines():
    Path("puck.py").write_text(blocks(HOW_TOS[3])[0][1])

    def near_a_half(observations, actions, next_observations):
        return -abs(next_observations[:, 0] - 0.5)

    result = tiller.loop(env="puck:Puck-v0", labels=60, teacher=near_a_half)
    assert result.verdict == "good", result.evidence


def test_the_notebook_says_how_to_find_out():
    names = {}
    exec(blocks(HOW_TOS[4])[0][1], names)
    assert is_good_or_says_why_not(names["result"])
