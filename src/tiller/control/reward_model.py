"""An environment's reward model in use: in a user's hands, and as the payer of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiller.control.reward_network import RewardNetwork
from tiller.control.spaces import Array
from tiller.control.transitions import Transitions
from tiller.errors import TillerError
from tiller.reward.blend import Blend, spread


class EnvRewardModel:
    """What `tiller.load_reward` gives for an environment. Each argument holds one raw value a transition."""

    def __init__(self, network: RewardNetwork, blend: Blend) -> None:
        self._network, self._blend = network, blend
        self._fixed = network.head.fixed_weights(blend.objective)

    def score(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> Array:
        """One float a transition."""
        return self._rewards(self._steps(obs, actions, next_obs, terminated))

    def objectives(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> dict[str, Array]:
        """Each objective's value for each transition, before weighting, in the units of its ratings."""
        values = self._network.scores(self._steps(obs, actions, next_obs, terminated)).objectives.mean(0)
        return dict(zip(self._network.head.names, values.T.double().numpy(), strict=True))

    def uncertainty(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> Array:
        """The spread of the ensemble's scores for each transition. It is 0 for a single model."""
        totals = self._network.scores(self._steps(obs, actions, next_obs, terminated), self._fixed).total
        return spread(totals).double().numpy()

    def _rewards(self, steps: Transitions) -> Array:
        return self._blend.of(self._network.scores(steps, self._fixed).total).double().numpy()

    def _steps(self, obs: Any, actions: Any, next_obs: Any, terminated: Any) -> Transitions:
        observations = self._network.observations
        before, after = observations.vectors(obs, "obs"), observations.vectors(next_obs, "next_obs")
        taken = self._network.actions.vectors(actions, "actions")
        ends = np.zeros(len(taken), bool) if terminated is None else np.array(terminated, bool).reshape(-1)
        if not len(before) == len(taken) == len(after) == len(ends):
            raise TillerError("give as many obs, actions, next_obs and terminated, one of each a transition")
        return Transitions(before, taken, after, ends)


@dataclass
class LearnedPay:
    """clip(learned reward) + env_weight·(what the environment paid)."""

    model: EnvRewardModel
    clip: Sequence[float] = ()
    env_weight: float = 0.0
    revision: int = 0

    def __post_init__(self) -> None:
        if self.clip and (len(self.clip) != 2 or self.clip[0] >= self.clip[1]):
            raise TillerError(f"the reward's clip should be a low and a higher bound, not {list(self.clip)}")

    def use(self, network: RewardNetwork) -> None:
        self.model, self.revision = EnvRewardModel(network, self.model._blend), self.revision + 1

    def __call__(self, steps: Transitions, paid: Array) -> Array:
        learned = self.model._rewards(steps)
        rewards = learned.clip(self.clip[0], self.clip[1]) if self.clip else learned
        return rewards + self.env_weight * paid if self.env_weight else rewards

    def doubts(self, steps: Transitions) -> dict[str, float]:
        scores = self.model._network.scores(steps, self.model._fixed)
        found = self.model._network.familiarity.doubts(scores.objectives)
        if self.clip:
            learned = self.model._blend.of(scores.total)
            found["reward_clipped"] = float(((learned < self.clip[0]) | (learned > self.clip[1])).double().mean())
        return found
