"""Gymnasium's CartPole and Pendulum for many copies at once. A test holds them to the originals, bit for bit.

Only the step is replaced. Constants are read from Gymnasium's own object, and episodes start by its own `reset`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tiller.control.spaces import Array

Step = Callable[[Any, Array, Array], tuple[Array, Array, Array, Array]]
"""From an environment, states and actions, a row a copy, to next states, observations, rewards and terminations."""


def cart_pole(env: Any, states: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
    """Florian's (2007) equations without friction, by Euler's method."""
    angle, spin = states[:, 2], states[:, 3]
    sine, cosine = np.sin(angle), np.cos(angle)
    push = (env.force_mag * (2 * actions[:, 0] - 1) + env.polemass_length * (spin * spin) * sine) / env.total_mass
    inertia = env.length * (4 / 3 - env.masspole * (cosine * cosine) / env.total_mass)
    rates = np.empty_like(states)
    rates[:, ::2] = states[:, 1::2]
    rates[:, 3] = (env.gravity * sine - cosine * push) / inertia
    rates[:, 1] = push - env.polemass_length * rates[:, 3] * cosine / env.total_mass
    reached = states + env.tau * rates
    fallen = (np.abs(reached[:, 0]) > env.x_threshold) | (np.abs(reached[:, 2]) > env.theta_threshold_radians)
    return reached, reached.astype(np.float32), np.ones(len(states)), fallen


def pendulum(env: Any, states: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
    angle, spin, torque = states[:, 0], states[:, 1], actions[:, 0].astype(np.float32)
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
    gain = 3 * env.g / (2 * env.l) * np.sin(angle) + 3 / (env.m * env.l**2) * torque
    reached, seen = np.empty_like(states), np.empty((len(states), 3), np.float32)
    reached[:, 1] = seen[:, 2] = np.minimum(np.maximum(spin + gain * env.dt, -env.max_speed), env.max_speed)
    reached[:, 0] = angle + reached[:, 1] * env.dt
    seen[:, 0], seen[:, 1] = np.cos(reached[:, 0]), np.sin(reached[:, 0])
    return reached, seen, -cost, np.zeros(len(states), bool)


STAND_INS: dict[str, Step] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": cart_pole,
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": pendulum,
}
