"""Agents in a user's hands: Tiller's own from `load_policy`, and any with Stable-Baselines3's `predict`."""

import inspect
from typing import Any

import numpy as np
from torch import nn

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act
from tiller.agents.exploration.noise import Noise
from tiller.agents.networks.storage import Policy, open_agent
from tiller.console import notice_once
from tiller.errors import TillerError, brief, first_line


class TrainedAgent:
    """A trained agent, as `tiller.load_policy` returns it.

    It takes the environment's raw observations, and gives actions that `env.step` accepts. It has no memory of earlier
    steps. If it trained with `--frame-stack`, stack the observations in the same way.

    Example:
        ```python
        agent = tiller.load_policy("runs/agent")
        observation, info = env.reset()
        observation, reward, terminated, truncated, info = env.step(agent.act(observation))
        ```
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._act = {True: policy.acting(), False: policy.acting(np.random.default_rng())}

    def act(self, observation: Any, greedy: bool = True, action_mask: Any = None) -> Any:
        """Choose an action for one observation, or an action for each of a batch.

        Args:
            observation: One value of the observation space. For a batch, give a list of them, or what a vector
                environment returns, whose arrays are `[batch, ...]`.
            greedy: Whether to take the likeliest action. Otherwise it is sampled from the policy, with no fixed seed.
                An agent from Q-learning is always greedy.
            action_mask: For discrete actions, a flag for each option, which is true if it is allowed: `[options]`, or
                `[batch, options]`. Pass `info["action_mask"]` if the environment gives one.

        Returns:
            One value of the action space. For a batch, arrays of `[batch, ...]`, as a vector environment takes them.

        Raises:
            TillerError: If the observation or the mask does not fit the spaces that the agent trained in.
        """
        observations, actions = self.policy.observations, self.policy.actions
        batch = observations.batch(observation, "the observations")
        vectors = observations.vectors([observation], "the observation") if batch is None else batch
        masks = None
        if action_mask is not None:
            given = [actions.flags(mask) for mask in ([action_mask] if batch is None else action_mask)]
            each = [actions.allowed(flags) for flags in given]
            if len(each) != len(vectors) or any(mask is None for mask in each):
                raise TillerError(
                    f"action_mask should have, for each observation, a flag for each option of {actions.space}"
                )
            masks = np.array(each)
            if (masks != given).any():
                notice_once("An action_mask forbids every option, so the agent chose as if it forbade none.")
        elif self.policy.expects_masks:
            notice_once(
                'This agent learned with info["action_mask"]. Without action_mask=, it may take a forbidden action.'
            )
        chosen = self._act[greedy](vectors, masks)
        return actions.restore(chosen[0]) if batch is None else actions.restore_batch(chosen, as_arrays=True)

    def predict(
        self,
        observation: Any,
        state: None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """Do what `act` does, with the signature that Stable-Baselines3's tools call, such as `evaluate_policy`.

        Args:
            observation: One observation or a batch, as for `act`.
            state: Ignored, because the agent has no memory.
            episode_start: Ignored, for the same reason.
            deterministic: Whether to take the likeliest action. Unlike `act`, this samples by default.
            action_masks: The `action_mask` of `act`.

        Returns:
            The action or the batch of actions, and None for the recurrent state.
        """
        return self.act(observation, deterministic, action_masks), None


class Predictor:
    """Another library's agent. It gets one observation at a time, and draws its own random numbers."""

    def __init__(self, agent: Any, spec: EnvSpec) -> None:
        self._agent, self._spec = agent, spec
        self._normaliser = getattr(agent, "get_vec_normalize_env", lambda: None)()
        if self._normaliser is None and _lost_its_normaliser(agent):
            raise TillerError(
                "this agent learned behind VecNormalize, and needs its statistics. Load it with them: "
                "PPO.load(PATH, env=VecNormalize.load(STATISTICS, env))"
            )
        self._takes = inspect.signature(agent.predict).parameters

    def acting(self, noise: Noise | None = None) -> Act:
        def act(vectors: Array, masks: Array | None = None) -> Array:
            each = zip(vectors, [None] * len(vectors) if masks is None else masks, strict=True)
            chosen = [self._predict(vector, mask, noise is None) for vector, mask in each]
            actions = self._spec.actions
            return actions.vectors(chosen, "predict's action").clip(actions.low, actions.high)

        return act

    def _predict(self, vector: Array, mask: Array | None, greedy: bool) -> Any:
        masking = {"action_masks": mask} if mask is not None and "action_masks" in self._takes else {}
        observation = self._spec.observations.restore(vector)
        try:
            observation = self._normaliser.normalize_obs(observation) if self._normaliser else observation
            given = self._agent.predict(observation, deterministic=greedy, **masking)
        except Exception as error:
            raise TillerError(
                f"predict raised {type(error).__name__} in {self._spec.name}: {first_line(error)}"
            ) from error
        if not (isinstance(given, tuple) and len(given) == 2):
            raise TillerError(f"predict should return (action, state), not {brief(given)}")
        if given[1] is not None:
            raise TillerError("predict returned a state, and agents with a memory are not supported")
        return given[0]


def _lost_its_normaliser(agent: Any) -> bool:
    """Stable-Baselines3 saves no statistics with an agent. An on-policy one that had any keeps a raw observation."""
    return hasattr(agent, "rollout_buffer") and getattr(agent, "_last_original_obs", None) is not None


def open_policy(given: Any, spec: EnvSpec, module: nn.Module | None = None) -> Policy | Predictor:
    """Open an agent that is to act in `spec`: a run's name, a `TrainedAgent`, or any object with `predict`.

    `module` is the user's own network, if the run was trained with one.
    """
    if isinstance(given, TrainedAgent):
        policy = given.policy
    elif hasattr(given, "predict"):
        return Predictor(given, spec)
    else:
        policy = open_agent(given, module)[0]
    spec.require_spaces(policy.observations, policy.actions, given if isinstance(given, str) else "the agent")
    return policy
