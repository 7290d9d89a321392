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


class Aim(gym.Env):
    """Ten steps, each paying 1 less the miss. What is seen and what is done both lie far from zero."""

    observation_space, action_space = spaces.Box(5000, 5001, (1,)), spaces.Box(100, 104, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.cue = int(self.np_random.integers(2))
        return np.float32([5000 + self.cue])

    def step(self, action):
        assert self.action_space.contains(action), action
        miss, self.time = abs(float(action[0]) - (101 + 2 * self.cue)), self.time + 1
        return self.draw(), 1 - miss, False, self.time == 10, {"is_success": miss < 0.5}


class Spot(gym.Env):
    """One step: pays for naming the side on which a spot is. A number beside the picture may swap the sides."""

    action_space = spaces.Discrete(2)

    def __init__(self, with_number=False, visible=True):
        self.with_number, self.visible, picture = with_number, visible, spaces.Box(0, 255, (16, 16, 3), np.uint8)
        self.observation_space = spaces.Dict(camera=picture, swap=spaces.Discrete(2)) if with_number else picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, swap, row = map(int, self.np_random.integers([2, 1 + self.with_number, 14]))
        picture = np.full((16, 16, 3), 90, np.uint8)
        picture[row : row + 2, 2 + 10 * side : 4 + 10 * side, 0] += 160 * self.visible
        self.right, self.seen = side ^ swap, {"camera": picture, "swap": swap} if self.with_number else picture
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.right), True, False, {}


class Doors(gym.Env):
    """One step. The best door, the last, is locked unless the cue is 1."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {"action_mask": np.int8([1, 1, self.cue])}

    def step(self, action):
        assert action < 2 or self.cue, "that door is locked"
        return self.cue, action - 5.0, True, False, {}


class Corridor(gym.Env):
    """Only reaching the far end counts, and independent random steps hardly ever do."""

    observation_space, action_space = spaces.Box(-20, 20, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place, self.time = max(self.place + 2 * action - 1, -20), self.time + 1
        return np.float32([self.place]), -float(self.place < 20), self.place == 20, self.time == 40, {}
