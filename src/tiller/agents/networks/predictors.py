"""Agents in a user's hands: Tiller's own as `load_policy` gives them, and any with Stable-Baselines3's `predict`."""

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
    """What `tiller.load_policy` gives."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._act = {True: policy.acting(), False: policy.acting(np.random.default_rng())}

    def act(self, observation: Any, greedy: bool = True, action_mask: Any = None) -> Any:
        """A valid action for a raw observation. Unless `greedy`, it is drawn from the policy's distribution.

        A list of observations, or a vector environment's batch, gets a batch of actions.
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
        """`act`, as Stable-Baselines3's tools call it."""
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
    """A run's name, a loaded agent, or any object with `predict`, to act in `spec`."""
    if isinstance(given, TrainedAgent):
        policy = given.policy
    elif hasattr(given, "predict"):
        return Predictor(given, spec)
    else:
        policy = open_agent(given, module)[0]
    spec.require_spaces(policy.observations, policy.actions, given if isinstance(given, str) else "the agent")
    return policy
