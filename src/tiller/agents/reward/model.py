"""An environment's reward model."""

import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tiller.agents.envs.spaces import Array, require_clips
from tiller.agents.envs.spec import EnvSpec, one_thread, open_env
from tiller.agents.envs.transitions import Transitions
from tiller.agents.envs.vector import VecEnv
from tiller.agents.imitation.guided_cost import GuidedCostLearning
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.reward.building import new_network
from tiller.agents.reward.capacity import usual_updates
from tiller.agents.reward.fitting import Capacity, EnvFit, needs_samples
from tiller.agents.reward.network import RewardNetwork
from tiller.errors import TillerError
from tiller.feedback.records import Clip, Judgement
from tiller.reward.aggregation import Aggregation, ensemble_std
from tiller.reward.head import Scores, fixed_weights
from tiller.runs.models import is_env_reward, locate_model
from tiller.settings.rewards import Fit
from tiller.training.seeds import random_numbers

FEWEST_CHOICES, STEPS_FOR_A_UNIT = 50, 500


class EnvRewardModel:
    """What `tiller.load_reward` gives for an environment. Users call `score`, `objectives` or `uncertainty`.

    Each of their arguments holds one raw value a transition. The rest is the `RewardModel` protocol.
    """

    log_odds = 1.0

    def __init__(self, network: RewardNetwork, aggregation: Aggregation) -> None:
        self.network, self.aggregation = network, aggregation
        fixed_weights(network.names, aggregation.objective)  # an unknown objective is refused now
        self.limited: Collection[str] = ()
        """Objectives that are held under a limit, and so are no part of the reward."""
        self.answers_fitted: int | None = None
        """In a loop, how many of its answers the latest fit had. None until there is anything to learn."""
        self.offset_chosen: str | None = None
        """How the latest refit chose the constant that is added to every step."""
        self._earlier, self._in_env_units = 0, False
        self._spec: EnvSpec | None = None
        self.revision = self._checksum()

    def score(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> Array:
        """One float a transition."""
        return self.rewards(self._steps(obs, actions, next_obs, terminated))

    def objectives(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> dict[str, Array]:
        """Each objective's value for each transition, before weighting, in the units of its ratings."""
        values = self.network.scores(self._steps(obs, actions, next_obs, terminated)).objectives.mean(0)
        return dict(zip(self.network.names, values.T.double().numpy(), strict=True))

    def uncertainty(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> Array:
        """The standard deviation of the ensemble's scores for each transition. It is 0 for a single model."""
        totals = self.network.scores(self._steps(obs, actions, next_obs, terminated), self.fixed_weights).total
        return ensemble_std(totals).double().numpy()

    @property
    def objective_names(self) -> list[str]:
        return self.network.names

    @property
    def fixed_weights(self) -> Tensor | None:
        limited = {name: 0.0 for name in self.limited if name in self.network.names}
        return fixed_weights(self.network.names, {**(self.aggregation.objective or {}), **limited})

    @property
    def cost_names(self) -> list[str]:
        """The objectives that are never above 0."""
        return [*(self.network.costs.names if self.network.costs else ()), *self.network.card.get("penalties", ())]

    def costs(self, steps: Transitions) -> dict[str, Array]:
        found = self.network.costs_of(steps)
        if penalties := self.network.card.get("penalties"):
            values = zip(self.network.head.names, self.network.own_scores(steps).objectives.mean(0).T, strict=True)
            found |= {name: (-own).clamp(min=0) for name, own in values if name in penalties}
        return {name: own.double().numpy() for name, own in found.items()}

    @property
    def objective_weights(self) -> dict[str, float]:
        """As the user fixed them, and else 1."""
        if self.fixed_weights is None:
            return dict.fromkeys(self.objective_names, 1.0)
        return dict(zip(self.objective_names, self.fixed_weights.tolist(), strict=True))

    def check(self, judgements: Sequence[Judgement[Clip]]) -> None:
        require_clips(judgements, self.network.observations, self.network.actions)

    def scores(self, items: Sequence[Clip], label: str | None = None, cached: bool = False) -> Scores:
        return self.network.clip_scores(items, self.fixed_weights)

    def join_loop(self, earlier: int, in_env_units: bool) -> None:
        """Refits will begin with `earlier` judgements. `in_env_units`, the reward varies as much as the task's."""
        self._earlier, self._in_env_units = earlier, in_env_units

    def refit(self, judgements: Sequence[Judgement[Clip]], settings: Fit) -> bool:
        if all(each.value.get("first_wins") == 0.5 for each in judgements):
            return False
        spec = self._spec = self._spec or open_env(vars(settings))  # kept, since it remembers what it has probed
        with one_thread(unless=spec.observations.has_images):
            start, sampled = new_network(settings, spec, judgements), None
            if needs_samples(start, spec, judgements):  # they count about as much as the rest of the feedback
                sampled = GuidedCostLearning(
                    spec, settings.seed, spec.clip_steps, max(len(judgements) // 2, FEWEST_CHOICES)
                )
            fitted = EnvFit(settings, spec, start, judgements, sampled, Capacity(usual_updates(len(judgements))))
            self.network, self.offset_chosen = fitted.network, fitted.offset
            if self._in_env_units:
                self.network.unit = self._env_unit(spec, settings.seed)
        self.answers_fitted, self.revision = len(judgements) - self._earlier, self._checksum()
        return True

    def _env_unit(self, spec: EnvSpec, seed: int) -> float:
        """The ratio of the two rewards' standard deviations in random play. A constant reward counts by its size."""
        act = ActorCritic(spec.observations, spec.actions).acting(random_numbers(seed, "unit"))
        played = VecEnv.of(spec, seed, "unit", 4).play_steps(act, STEPS_FOR_A_UNIT)
        own = played.env_rewards.std() or np.abs(played.env_rewards).mean() or 1.0
        return float(own / (self.rewards(played.transitions).std() or 1.0))

    def _checksum(self) -> int:
        """A count of refits would differ after a resume."""
        return zlib.crc32(self.network.head.weight.detach().numpy().tobytes())

    def save(self, folder: Path) -> None:
        self.network.save(folder)

    def rewards(self, steps: Transitions, optimism: float = 0.0) -> Array:
        """Adds `optimism` times the members' disagreement, less what was usual in fitting so that the offset holds."""
        scores, fitted = self.network.scores(steps, self.fixed_weights), self.network.fitted_range
        rewards = self.aggregation.of(scores.total)
        if optimism and len(scores.total) > 1:
            own = scores.objectives[..., : len(fitted.top)]
            rewards = rewards + optimism * (ensemble_std(own - fitted.centres) - fitted.usual_std).sum(1)
        return (rewards.double() * float(self.network.unit)).numpy()

    def _steps(self, obs: Any, actions: Any, next_obs: Any, terminated: Any) -> Transitions:
        observations = self.network.observations
        before, after = observations.vectors(obs, "obs"), observations.vectors(next_obs, "next_obs")
        taken = self.network.actions.vectors(actions, "actions")
        ends = np.zeros(len(taken), bool) if terminated is None else np.array(terminated, bool).reshape(-1)
        if not len(before) == len(taken) == len(after) == len(ends):
            raise TillerError("give as many obs, actions, next_obs and terminated, one of each a transition")
        return Transitions(before, taken, after, ends)


def open_env_reward(reward: Any, aggregation: Aggregation) -> EnvRewardModel:
    """`reward` is a run's name or a loaded model, which keeps its own aggregation unless another is asked for."""
    if isinstance(reward, EnvRewardModel):
        return reward if aggregation == Aggregation() else EnvRewardModel(reward.network, aggregation)
    folder = Path(locate_model(reward, "reward")[0]) if isinstance(reward, str | Path) else None
    if folder is None or not is_env_reward(folder):
        cause = "there is no such folder" if folder and not folder.exists() else "make one with tiller fit --env"
        raise TillerError(f"{reward} is not an environment's reward model: {cause}")
    return EnvRewardModel(RewardNetwork.load(folder), aggregation)
