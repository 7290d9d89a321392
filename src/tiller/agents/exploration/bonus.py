"""The reward that an agent trains on while questions are still to come."""

from dataclasses import dataclass

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Transitions
from tiller.agents.exploration.novelty import state_entropy
from tiller.agents.reward.learned import LearnedRewardFunction

OPTIMISM = 0.5


@dataclass
class ExploringReward:
    """Until an answer says that anything is better than anything else, it is state entropy (Lee et al., 2021).

    Then it is the learned reward, with a bonus where the ensemble disagrees (Liang et al., 2022). The bonus falls
    to 0 as the `labels` run out, since there is no use in finding what can no longer be asked about.
    """

    learned: LearnedRewardFunction
    labels: int

    @property
    def revision(self) -> int | None:
        return self.learned.revision if self.learned.model.answers_fitted is not None else None

    def __call__(self, steps: Transitions, env_rewards: Array) -> Array:
        if (fitted := self.learned.model.answers_fitted) is None:
            return (
                self.learned.env_weight * env_rewards
                if self.learned.env_weight
                else state_entropy(steps.next_observations)
            )
        return self.learned(steps, env_rewards, OPTIMISM * max(1 - fitted / self.labels, 0))

    def metrics(self, steps: Transitions) -> dict[str, float]:
        return self.learned.metrics(steps)
