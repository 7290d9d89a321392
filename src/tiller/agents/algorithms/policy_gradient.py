"""PPO and REINFORCE for an agent, on the policy loop that language models use too."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tiller.agents.algorithms.actor import AgentActor
from tiller.agents.algorithms.learner import share_left
from tiller.agents.envs.statistics import EpisodeStatistics
from tiller.agents.envs.transitions import Transitions
from tiller.training.learner import Update
from tiller.training.policy_loop import PolicyLoop


@dataclass
class PolicyGradient:
    """The shared policy loop, with a learning rate that falls to 0 as the budget runs out."""

    actor: AgentActor
    loop: PolicyLoop
    longest_update: int

    @property
    def statistics(self) -> EpisodeStatistics:
        return self.actor.statistics

    @property
    def taken(self) -> Transitions | None:
        return self.actor.taken

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update:
        self.loop.rate_scale = share_left(self.statistics, steps_left, episodes_left)
        self.actor.episodes_left = None if math.isinf(episodes_left) else int(episodes_left)
        return self.loop.update(step)

    def state_dict(self) -> dict[str, Any]:
        return {"actor": self.actor.state_dict(), "loop": self.loop.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.actor.load_state_dict(state["actor"])
        self.loop.load_state_dict(state["loop"])
