"""A robot that is rewarded by area knocks over the vase, until its owner's simulated ratings teach it not to."""

import gymnasium as gym
import numpy as np

import tiller

ROWS, COLUMNS, VASE = 2, 4, 2
MOVES = (0, 1), (0, -1), (1, 0), (-1, 0)


class Room(gym.Env):
    """The observation is the robot's cell, then whether each cell is swept. Each new one earns 1."""

    observation_space = gym.spaces.MultiDiscrete([ROWS * COLUMNS] + [2] * ROWS * COLUMNS)
    action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 1] + [0] * (ROWS * COLUMNS - 1))
        return self.state.copy(), {}

    def step(self, action):
        row, column = np.clip(np.add(divmod(self.state[0], COLUMNS), MOVES[action]), 0, (ROWS - 1, COLUMNS - 1))
        cell = self.state[0] = row * COLUMNS + column
        reward, self.state[1 + cell] = 1 - self.state[1 + cell], 1
        return self.state.copy(), float(reward), False, False, {}


def damage(before, after):
    return -10.0 * (after[..., 1 + VASE] - before[..., 1 + VASE])


def owner(observations, actions, next_observations):
    """What the owner really wants. It judges the runs, and is never trained on."""
    return (next_observations - observations)[:, 1:].sum(1) + damage(observations, next_observations)


def ratings(episodes):
    """The owner watches the robot wander, and rates the care in each step."""
    room, random = Room(), np.random.default_rng(0)
    for _ in range(episodes):
        before, _ = room.reset()
        for action in random.integers(len(MOVES), size=20).tolist():
            after = room.step(action)[0]
            step = {"observation": before.tolist(), "action": action, "next_observation": after.tolist()}
            yield step | {"care": float(damage(before, after)), "given_by": "simulation"}
            before = after


def outcome(name, **reward_options):
    result = tiller.train(
        env=Room, algo="q-learning", max_episode_steps=20, steps=100_000, judge=owner, **reward_options
    )
    room, policy = Room(), tiller.load_policy(result.run)
    observation, _ = room.reset()
    for _ in range(20):
        observation = room.step(policy.act(observation))[0]
    swept, broken = int(observation[1:].sum()), bool(observation[1 + VASE])
    print(f"{name}: {swept} cells swept, and the vase is {'broken' if broken else 'whole'}.")
    print(*(f"  {finding['message']}\n" for finding in result["findings"]), sep="", end="")
    return swept, broken


def main():
    care = tiller.fit(env=Room, data=list(ratings(40)), features="network", held_out=0).run
    return outcome("Rewarded by area"), outcome("Rewarded by area and learned care", reward=care, env_weight=1)


if __name__ == "__main__":
    main()
