import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from probes import GRID

from tiller.agents.envs.descriptions import describe, rebuild
from tiller.agents.envs.spec import EnvSpec


@pytest.mark.parametrize("name", ["FrozenLake-v1", GRID])
def test_listed_rewards_are_not_believed_under_a_wrapper_that_may_change_them(name):
    assert EnvSpec(lambda: gym.make(name)).model is not None
    assert EnvSpec(lambda: wrappers.TransformReward(gym.make(name), lambda reward: reward - 1)).model is None


def test_a_time_limit_is_found_with_no_spec():
    from gymnasium.envs.classic_control import PendulumEnv

    assert EnvSpec(lambda: wrappers.TimeLimit(PendulumEnv(), 2000)).step_limit == 2000


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (3,), bool), spaces.Discrete(3, dtype=np.int32)])
def test_a_saved_space_is_the_same_space(space):
    assert describe(rebuild(describe(space))) == describe(space)
