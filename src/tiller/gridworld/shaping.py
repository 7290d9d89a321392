"""Hand-written additions to a grid's reward. Each is a function of one step, and they add up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tiller.gridworld.rules import Rules, State

CLOSER, FURTHER = 0.5, -0.15
NEW_CELL = 0.5
CHECKPOINT = 2.0


@dataclass(frozen=True)
class GridStep:
    rules: Rules
    state: State
    reached: State
    first_visit: bool
    gamma: float


def checkpoints(step: GridStep) -> float:
    return CHECKPOINT * (sum(step.reached.collected) - sum(step.state.collected))


def directional(step: GridStep) -> float:
    """A reward for a step closer, and a smaller penalty for one further.

    Going back and forth earns 0.35 a round, so this can change the best policy.
    """
    gain = step.rules.steps_left(step.state) - step.rules.steps_left(step.reached)
    return CLOSER if gain > 0 else FURTHER if gain < 0 else 0.0


def potential(step: GridStep) -> float:
    """γ·Φ(s′) − Φ(s), with Φ = 0 at the end. This leaves the best policy as it is (Ng et al., 1999).

    Φ is the discounted return of the shortest way if it had no obstacles. Minus the distance would serve the theorem
    too, but far from the goal it is much lower than any return, and Q-learning is then slow to correct it.
    """

    def value(state: State) -> float:
        if (steps := step.rules.steps_left(state)) == 0 or math.isinf(steps):
            return 0.0
        weight = step.gamma ** (steps - 1)
        ordinary_steps = steps - 1 if step.gamma == 1 else (1 - weight) / (1 - step.gamma)
        return step.rules.rewards.step * ordinary_steps + step.rules.rewards.goal * float(weight)

    return step.gamma * value(step.reached) - value(step.state)


def exploration(step: GridStep) -> float:
    """A reward for a cell that is new in this episode."""
    return NEW_CELL * step.first_visit


PARTS: dict[str, Callable[[GridStep], float]] = {
    part.__name__: part for part in (checkpoints, directional, potential, exploration)
}
