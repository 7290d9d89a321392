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
    """A reward model for an environment, as `tiller.load_reward` returns it.

    It scores transitions. A transition is one step: an observation, the action taken, the next observation, and whether
    the episode terminated there. `score`, `objectives` and `uncertainty` each take a batch of transitions, as lists or
    arrays of the environment's raw values. To train on the model with another library, wrap the environment in
    `tiller.LearnedReward`.

    Example:
        ```python
        reward = tiller.load_reward("runs/reward")
        reward.score([observation], [action], [next_observation], [terminated])
        ```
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
        """Return the reward of each transition, as an agent would get it in training.

        The objectives are weighted and the ensemble is combined as `tiller.load_reward` was told. The score of a clip
        or an episode is the sum over its steps.

        Args:
            obs: The observation before each step, `[steps, ...]`. For a Dict or Tuple space, give a list of its values.
            actions: The action of each step, `[steps, ...]`.
            next_obs: The observation after each step, in the same form as `obs`.
            terminated: Whether each step reached a terminal state, `[steps]`. A time limit does not count. By default
                none did.

        Returns:
            The rewards, as floats of shape `[steps]`.

        Raises:
            TillerError: If a value does not fit the model's spaces, or the arguments differ in length.
        """
        return self.rewards(self._steps(obs, actions, next_obs, terminated))

    def objectives(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> dict[str, Array]:
        """Return each objective's value for each transition, before the objectives are weighted.

        Args:
            obs: The observation before each step, as for `score`.
            actions: The action of each step.
            next_obs: The observation after each step.
            terminated: Whether each step reached a terminal state. By default none did.

        Returns:
            An array of shape `[steps]` for each objective, by name. It is the ensemble's mean, in the units of the
            objective's ratings if it had any.
        """
        values = self.network.scores(self._steps(obs, actions, next_obs, terminated)).objectives.mean(0)
        return dict(zip(self.network.names, values.T.double().numpy(), strict=True))

    def uncertainty(self, obs: Any, actions: Any, next_obs: Any, terminated: Any = None) -> Array:
        """Return how much the members of the ensemble disagree about each transition.

        A large value suggests that the feedback held nothing like this step.

        Args:
            obs: The observation before each step, as for `score`.
            actions: The action of each step.
            next_obs: The observation after each step.
            terminated: Whether each step reached a terminal state. By default none did.

        Returns:
            The standard deviation of the members' scores, of shape `[steps]`. It is 0 if there is only one member.
        """
        totals = self.network.scores(self._steps(obs, actions, next_obs, terminated), self.fixed_weights).total
        return ensemble_std(totals).double().numpy()

    @property
    def objective_names(self) -> list[str]:
        """The names of the objectives that the model scores. Feedback that names none teaches one, "overall"."""
        return self.network.names

    @property
    def fixed_weights(self) -> Tensor | None:
        """The weights that replace the learned ones, `[objectives]`, or None. An objective under a limit gets 0."""
        limited = {name: 0.0 for name in self.limited if name in self.network.names}
        return fixed_weights(self.network.names, {**(self.aggregation.objective or {}), **limited})

    @property
    def cost_names(self) -> list[str]:
        """The objectives that are never above 0, and so can be held under a `--limit`."""
        return [*(self.network.costs.names if self.network.costs else ()), *self.network.card.get("penalties", ())]

    def costs(self, steps: Transitions) -> dict[str, Array]:
        """Return each of the `cost_names` for some flat transitions, as `[steps]` values that are 0 or more."""
        found = self.network.costs_of(steps)
        if penalties := self.network.card.get("penalties"):
            values = zip(self.network.head.names, self.network.own_scores(steps).objectives.mean(0).T, strict=True)
            found |= {name: (-own).clamp(min=0) for name, own in values if name in penalties}
        return {name: own.double().numpy() for name, own in found.items()}

    @property
    def objective_weights(self) -> dict[str, float]:
        """The weight of each objective by name: as the user fixed them, or else 1 for each."""
        if self.fixed_weights is None:
            return dict.fromkeys(self.objective_names, 1.0)
        return dict(zip(self.objective_names, self.fixed_weights.tolist(), strict=True))

    def check(self, judgements: Sequence[Judgement[Clip]]) -> None:
        """Raise an error that names the first judgement whose clips do not fit the model's spaces."""
        require_clips(judgements, self.network.observations, self.network.actions)

    def scores(self, items: Sequence[Clip], label: str | None = None, cached: bool = False) -> Scores:
        """Score whole clips, each as the sum over its steps.

        Args:
            items: The clips.
            label: Unused. The `RewardModel` protocol has it for models that are slow enough to show progress.
            cached: Unused, since this model has no costly features to keep.

        Returns:
            Scores whose `total` is `[members, clips]`, and whose `objectives` are `[members, clips, objectives]`.
        """
        return self.network.clip_scores(items, self.fixed_weights)

    def join_loop(self, earlier: int, in_env_units: bool) -> None:
        """Prepare for the refits of a loop.

        Args:
            earlier: How many judgements the user had before the loop. They do not count as the loop's answers.
            in_env_units: Whether to scale the reward so that it varies as much as the environment's own.
        """
        self._earlier, self._in_env_units = earlier, in_env_units

    def refit(self, judgements: Sequence[Judgement[Clip]], settings: Fit) -> bool:
        """Replace the network with a new one that is fitted to `judgements`, as each round of a loop does.

        Args:
            judgements: All the feedback so far.
            settings: How to fit, and in which environment. They must name the same environment each time.

        Returns:
            False if every judgement is a tie, in which case nothing has changed.
        """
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
        """Identify the weights. A count of refits would not do, because it would differ after a resume."""
        return zlib.crc32(self.network.head.weight.detach().numpy().tobytes())

    def save(self, folder: Path) -> None:
        """Write the model's weights and its description into `folder`."""
        self.network.save(folder)

    def rewards(self, steps: Transitions, optimism: float = 0.0) -> Array:
        """Return the reward of each of some flat transitions, `[steps]`. This is what training calls.

        Args:
            steps: The transitions.
            optimism: The weight of an exploration bonus, which is the members' disagreement less its usual size in
                fitting. Taking that off keeps the bonus from changing whether it pays to end an episode.
        """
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
    """Open a reward model by its run's name. A loaded model keeps its own aggregation unless another is asked for."""
    if isinstance(reward, EnvRewardModel):
        return reward if aggregation == Aggregation() else EnvRewardModel(reward.network, aggregation)
    folder = Path(locate_model(reward, "reward")[0]) if isinstance(reward, str | Path) else None
    if folder is None or not is_env_reward(folder):
        cause = "there is no such folder" if folder and not folder.exists() else "make one with tiller fit --env"
        raise TillerError(f"{reward} is not an environment's reward model: {cause}")
    return EnvRewardModel(RewardNetwork.load(folder), aggregation)
