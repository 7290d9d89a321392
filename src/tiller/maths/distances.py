"""How far apart two rewards are, leaving out what cannot change the best policy: scale and potential shaping."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
StepReward = Callable[[Array, Array, Array], Array]
"""From the numbers of states, actions and next states, whether or not the step can happen, to a reward for each."""
ROUNDING = 1e-6
DRAWS = 128


def epic(first: StepReward, second: StepReward, steps: tuple[Array, Array, Array], gamma: float) -> float | None:
    """The EPIC distance between two rewards, which needs no model of the environment.

    √((1 − ρ)/2), where ρ is the correlation of the two canonical rewards over `steps` (Gleave et al., 2021).

    C(s, a, s′) = R(s, a, s′) + E[γ·R(s′, A, S′) − R(s, A, S′)], up to a constant, with A and S′ drawn independently.
    0 is the same reward, about 0.71 an unrelated one, and 1 its negation. A constant reward has no distance.

    Args:
        first: One reward, as a function of three `[n]` arrays: states, actions and next states.
        second: The other reward.
        steps: The states, actions and next states to compare them on, each `[steps]` of whole numbers.
        gamma: The discount γ.

    Returns:
        The distance from 0 to 1, or None if either canonical reward is constant.
    """
    states, actions, reached = steps
    random, every = np.random.default_rng(0), np.union1d(states, reached)
    draws = list(zip(random.choice(actions, DRAWS), random.choice(reached, DRAWS), strict=True))
    sides = []
    for reward in first, second:
        leaving = np.zeros(every.max() + 1)
        for action, state in draws:
            leaving[every] += reward(every, np.full_like(every, action), np.full_like(every, state)) / DRAWS
        canonical = (raw := reward(*steps)) + gamma * leaving[reached] - leaving[states]
        sides.append(_direction(canonical - canonical.mean(), raw))
    distance = _apart(*sides)
    return distance and distance / 2  # for unit vectors, ‖x − y‖² = 2·(1 − ρ)


def starc(first: Array, second: Array) -> float | None:
    """The STARC distance between two rewards, which bounds the regret of training on one in place of the other.

    ‖c₁/‖c₁‖ − c₂/‖c₂‖‖, with c(s, a) = E[r + γ·V(s′) − V(s)] under the random policy (Skalse et al., 2024).

    Args:
        first: `[states, actions]`. The action values Q of the uniformly random policy under one reward.
        second: `[states, actions]`. The same under the other reward.

    Returns:
        The distance from 0 to 2, or None if either reward makes all actions equally good.
    """
    return _apart(*(_direction(values - values.mean(1, keepdims=True), values) for values in (first, second)))


def _direction(canonical: Array, raw: Array) -> Array | None:
    """c/‖c‖, or None if c is no larger than the rounding error of the `raw` reward."""
    size = float(np.linalg.norm(canonical))
    return canonical / size if size > ROUNDING * np.linalg.norm(raw) else None


def _apart(first: Array | None, second: Array | None) -> float | None:
    """‖x − y‖, or None if either is missing."""
    return None if first is None or second is None else float(np.linalg.norm(first - second))
