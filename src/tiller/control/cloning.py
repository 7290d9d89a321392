"""Behaviour cloning as an objective for the supervised loop."""

from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from tiller.control.agent import Agent
from tiller.control.transitions import Transitions


class Cloning:
    """The mean of −log π(a|s) over demonstrated steps."""

    def __init__(self, agent: Agent, steps: Transitions) -> None:
        self._agent, self._inputs, self._draws = agent, agent.inputs(steps.observations), agent.as_draws(steps.actions)

    def weight(self, batch: Sequence[int]) -> float:
        return len(batch)

    def losses(self, batch: Sequence[int]) -> Iterator[Mapping[str, Tensor]]:
        if rows := list(batch):
            yield {"loss": -self._agent.judge(self._inputs[rows], self._draws[rows])[0].sum()}
