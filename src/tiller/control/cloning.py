"""Behaviour cloning as an objective for the supervised loop."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from tiller.control.agent import Agent
from tiller.control.transitions import Transitions


class Cloning:
    """The mean of −log π(a|s) over demonstrated steps."""

    def __init__(self, agent: Agent, steps: Transitions) -> None:
        self._agent, self._inputs, self._draws = agent, agent.inputs(steps.observations), agent.as_draws(steps.actions)

    def weight(self, batch: Sequence[int]) -> float:
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return [list(batch)] if batch else []

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        rows = list(part)
        return {"loss": -self._agent.judge(self._inputs[rows], self._draws[rows])[0].sum()}
