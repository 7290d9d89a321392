"""Environments with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

GRID = "tiller/GridWorld-v0"


class Forever(gym.Env):
    """Pays 1 a step and never ends. It may show the time."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, shows_time=False):
        self.shows_time = shows_time

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time * self.shows_time]), 1.0, False, False, {}


class Match(gym.Env):
    """One step: pays for an action that is high where the cue is 1 and low where it is 0. Checks every action."""

    def __init__(self, actions=None, unit=1.0, pay=1.0):
        self.action_space, self.unit, self.pay = actions or spaces.Discrete(2), unit, pay
        cue = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = spaces.Dict(
            cue=cue, noise=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)])
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.observe(self.cue), {}

    def observe(self, cue):
        return {"cue": np.array([self.unit * (7 + cue)]), "noise": (6, np.int8([0, 1]))}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observe(0), self.pay * self.height(action) * (2 * self.cue - 1), True, False, {}

    @staticmethod
    def height(action):
        return float(np.sum(action))
