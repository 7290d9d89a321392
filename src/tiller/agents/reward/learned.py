"""A reward model as the reward function of an agent in training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Transitions
from tiller.agents.reward.functions import RewardFunction, UserRewardFunction
from tiller.agents.reward.model import EnvRewardModel, open_env_reward
from tiller.errors import TillerError
from tiller.functions import import_function, is_function_name
from tiller.reward.aggregation import Aggregation


@dataclass
class LearnedRewardFunction:
    """clip(learned reward) + env_weight·(the environment's reward)."""

    model: EnvRewardModel
    clip: Sequence[float] = ()
    env_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.clip and (len(self.clip) != 2 or self.clip[0] >= self.clip[1]):
            raise TillerError(f"the reward's clip should be a low and a higher bound, not {list(self.clip)}")

    @property
    def revision(self) -> int:
        return self.model.revision

    def __call__(self, steps: Transitions, env_rewards: Array, optimism: float = 0.0) -> Array:
        learned = self.model.rewards(steps, optimism)
        rewards = learned.clip(self.clip[0], self.clip[1]) if self.clip else learned
        return rewards + self.env_weight * env_rewards if self.env_weight else rewards

    def metrics(self, steps: Transitions) -> dict[str, float]:
        scores = self.model.network.scores(steps, self.model.fixed_weights)
        found = self.model.network.fitted_range.out_of_distribution(scores.objectives)
        if self.clip:
            learned = self.model.network.unit * self.model.aggregation.of(scores.total)
            found["reward_clipped"] = float(((learned < self.clip[0]) | (learned > self.clip[1])).double().mean())
        return found


def open_reward_function(settings: Mapping[str, Any], spec: EnvSpec) -> LearnedRewardFunction | None:
    if settings.get("reward") is None:
        if settings.get("objective") or settings.get("reward_clip") or settings.get("env_weight"):
            raise TillerError("--objective, --reward-clip and --env-weight act on a learned reward; give --reward too")
        return None
    model = open_env_reward(settings["reward"], Aggregation.asked(settings))
    name = settings["reward"] if isinstance(settings["reward"], str) else ""
    spec.require_spaces(model.network.observations, model.network.actions, f"the reward model {name}".strip())
    return LearnedRewardFunction(model, settings.get("reward_clip", ()), settings.get("env_weight", 0.0))


def open_judge(judge: Any, spec: EnvSpec) -> RewardFunction | None:
    if is_function_name(judge) or callable(judge):
        return UserRewardFunction(judge if callable(judge) else import_function(judge), "judge")
    return open_reward_function({"reward": judge}, spec)
