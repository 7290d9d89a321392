"""Reaching a target that is seen only in 64×64 pixels. The reward is minus the distance to it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SIDE, SPEED, STEPS = 64, 0.06, 40
MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class PixelReach(gym.Env):
    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)

    def __init__(self, continuous=False):
        self.continuous = continuous
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent, self.target = self.np_random.uniform(0.05, 0.95, (2, 2))
        return self.picture(), {}

    def step(self, action):
        self.agent = (self.agent + SPEED * (action if self.continuous else MOVES[action])).clip(0.05, 0.95)
        distance = float(np.linalg.norm(self.agent - self.target))
        return self.picture(), -distance, False, False, {"is_success": distance < 0.1}

    def picture(self):
        image = np.full((SIDE, SIDE, 3), 30, np.uint8)
        for place, colour in (self.target, (60, 200, 90)), (self.agent, (230, 80, 60)):
            row, column = (place * SIDE).astype(int)
            image[row - 3 : row + 3, column - 3 : column + 3] = colour
        return image

    def best_action(self):
        """The move that comes closest to the target."""
        if self.continuous:
            return ((self.target - self.agent) / SPEED).clip(-1, 1)
        return int(np.linalg.norm(self.agent + SPEED * MOVES - self.target, axis=1).argmin())


gym.register("PixelReach-v0", PixelReach, max_episode_steps=STEPS)
