"""A reward model as the reward function of an agent in training."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from tiller.agents.demonstrations import AgentTask
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import require_spaces
from tiller.agents.envs.transitions import Transitions
from tiller.agents.reward.functions import RewardFunction, UserRewardFunction
from tiller.agents.reward.model import EnvRewardModel, open_env_reward
from tiller.errors import TillerError
from tiller.functions import import_function, is_function_name
from tiller.reward.aggregation import Aggregation


@dataclass
class LearnedRewardFunction:
    """The `RewardFunction` of a reward model: clip(learned reward) + env_weight·(the environment's reward)."""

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
        if set(self.model.objective_names) <= set(self.model.limited):  # nothing else was learned
            return env_rewards
        learned = self.model.rewards(steps, optimism)
        rewards = learned.clip(self.clip[0], self.clip[1]) if self.clip else learned
        return rewards + self.env_weight * env_rewards if self.env_weight else rewards

    def metrics(self, steps: Transitions) -> dict[str, float]:
        scores = self.model.network.scores(steps, self.model.fixed_weights)
        found = self.model.network.fitted_range.out_of_distribution(
            scores.objectives[..., : len(self.model.network.head.names)]
        )
        if self.clip:
            learned = self.model.network.unit * self.model.aggregation.of(scores.total)
            found["reward_clipped"] = float(((learned < self.clip[0]) | (learned > self.clip[1])).double().mean())
        return found


def open_reward_function(settings: Mapping[str, Any], task: AgentTask, role: str = "reward") -> RewardFunction | None:
    """Open the `reward` that the settings name, or return None for the environment's own. Errors call it its `role`."""
    given = settings.get("reward")
    if given is None or is_function_name(given) or callable(given):
        if settings.get("objective") or settings.get("reward_clip") or settings.get("env_weight"):
            raise TillerError(
                "--objective, --reward-clip and --env-weight act on a learned reward; give one as --reward"
            )
        return given and UserRewardFunction(given if callable(given) else import_function(given), role)
    model = open_env_reward(given, Aggregation.asked(settings))
    owner = f"the reward model {given if isinstance(given, str) else ''}".strip()
    require_spaces((task.observations, task.actions), (model.network.observations, model.network.actions), owner)
    if settings.get("limit"):
        model = copy(model)  # it may be the user's own object
        model.limited = settings["limit"]
    return LearnedRewardFunction(model, settings.get("reward_clip", ()), settings.get("env_weight", 0.0))


def model_of(reward: RewardFunction | None) -> EnvRewardModel | None:
    """Return the reward model behind a reward, if it has one."""
    return reward.model if isinstance(reward, LearnedRewardFunction) else None


def open_judge(judge: Any, task: AgentTask) -> RewardFunction | None:
    return open_reward_function({"reward": judge}, task, "judge")
