"""Small tasks of the kind that a new user writes first, and a teacher who sees only what the labelling page shows."""

import gymnasium as gym
import numpy as np

from tiller.feedback.records import Origin, preference
from tiller.teachers.teacher import ImmediateTeacher

GOAL, PIT_RADIUS, GOAL_RADIUS = "AroundThePit-v0", 0.3, 0.2
UPRIGHT_ENOUGH = np.radians(0.5)


class AroundThePit(gym.Env):
    """A point must get to a goal, past a pit in the middle. Either ends the episode. Its own reward says nothing."""

    square = gym.spaces.Box(-1, 1, (2,))
    observation_space, action_space = gym.spaces.Dict(goal=square, point=square), square

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.both = np.zeros((2, 2))
        while np.hypot(*self.both.T).min() <= 0.5 or np.hypot(*(self.both[0] - self.both[1])) <= 0.6:
            self.both = self.np_random.uniform(-0.9, 0.9, (2, 2))
        return self.observation(), {}

    def step(self, action):
        self.both[1] = (self.both[1] + 0.12 * np.clip(action, -1, 1)).clip(-1, 1)
        _, arrived, fell = (each[0] for each in outcomes(self.both.reshape(1, 4)))
        return self.observation(), 0.0, bool(arrived or fell), False, {"is_success": arrived, "pit": fell}

    def observation(self):
        return dict(zip(("goal", "point"), self.both.astype(np.float32), strict=True))


gym.register(GOAL, AroundThePit, max_episode_steps=40)


def outcomes(seen):
    """The distance to the goal, whether it is reached, and whether the point has fallen in."""
    distance, fell = np.hypot(*(seen[:, :2] - seen[:, 2:]).T), np.hypot(*seen[:, 2:].T) < PIT_RADIUS
    return distance, (distance < GOAL_RADIUS) & ~fell, fell


def careless(observations, actions, reached):
    """A teacher who does not mind the pit, which then is a quick way out."""
    distance, arrived, _ = outcomes(reached)
    return 5 * arrived - 0.2 * distance


def careful(observations, actions, reached):
    return careless(observations, actions, reached) - 20 * outcomes(reached)[2]


class ByEye(ImmediateTeacher):
    """For CartPole. It sums no reward, but sees the pole's lean, the count of steps, and the mark of an ending."""

    def __init__(self):
        super().__init__(Origin("simulated: by eye", "simulation"))

    def answer(self, questions, random):
        return [self.compare(*(each.item for each in question.shown)) for question in questions]

    def compare(self, *clips):
        first, second = clips
        if first.terminated != second.terminated:
            return preference(*clips, float(second.terminated))
        if first.terminated and first.length != second.length:
            return preference(*clips, float(first.length > second.length))
        gap = np.diff([np.abs(each.observations[:, 2]).mean() for each in clips])[0]
        return preference(*clips, 0.5 if abs(gap) < UPRIGHT_ENOUGH else float(gap > 0))
