"""Behaviour cloning on the supervised loop."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from tiller.agents.envs.spaces import Array
from tiller.agents.networks.policy import PolicyNetwork
from tiller.console import track
from tiller.feedback.records import Clip, Judgement
from tiller.training.optimiser import Optimiser
from tiller.training.supervised import SupervisedLoop

RATE, MICRO_BATCH = 3e-3, 1024
QUICK_UPDATES, QUICK_BATCH = 1500, 128


class Cloning:
    """The mean of the policy's `imitation_loss` over demonstrated steps."""

    def __init__(self, agent: PolicyNetwork, observations: Array, actions: Array) -> None:
        self._agent, self._observations, self._samples = agent, observations, agent.as_samples(actions).to(agent.device)

    def begin(self, batch: Sequence[int]) -> float:
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return [list(batch[at : at + MICRO_BATCH]) for at in range(0, len(batch), MICRO_BATCH)]

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        rows = np.array(part)
        features = self._agent.features(self._observations[rows])
        return {"loss": self._agent.imitation_loss(features, self._samples[rows]).sum()}


def imitate(agent: PolicyNetwork, observations: Array, actions: Array, seed: int) -> None:
    """Train `agent` briefly to take these flat `actions`, as a policy for RL to start from."""
    agent.adapt(observations)
    optimiser = Optimiser((agent.actor_parameters(), RATE), max_grad_norm=1.0)
    examples = {at: at for at in range(len(actions))}
    epochs = QUICK_UPDATES / math.ceil(len(actions) / QUICK_BATCH)
    loop = SupervisedLoop(Cloning(agent, observations, actions), examples, optimiser, QUICK_BATCH, epochs, seed)
    for step in track(range(loop.steps), "cloning"):
        loop.update(step)


def demonstrated(judgements: Sequence[Judgement[Clip]]) -> list[Judgement[Clip]]:
    """Return the demonstrations and corrections, whose first clip shows what to do."""
    return [each for each in judgements if each.kind in ("demonstration", "correction")]
