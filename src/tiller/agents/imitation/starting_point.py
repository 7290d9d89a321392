"""The policy that training starts from: a new one, the user's, or a clone of the user's."""

from collections.abc import Sequence
from copy import deepcopy

import torch

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import steps_of
from tiller.agents.envs.vector import VecEnv
from tiller.agents.imitation.cloning import imitate
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Acting, Architecture
from tiller.agents.networks.q_table import QTable
from tiller.agents.networks.soft_actor import SoftActor
from tiller.agents.networks.storage import Policy
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Clip
from tiller.settings.agents import Train
from tiller.training.seeds import random_numbers

LEAST_LOG_STD = -1.5
COPIES, STEPS_A_COPY = 8, 1000


def starting_point(settings: Train, spec: EnvSpec, given: Acting | None, demonstrations: Sequence[Clip]) -> Policy:
    """Return the policy to train.

    An agent that is `given` is copied if its network suits the settings, and is imitated by a new one if not. With no
    such agent, the new policy first imitates any `demonstrations`.
    """
    assert settings.algo
    torch.manual_seed(settings.seed)
    if settings.algo == "q-learning":
        if given is not None and not isinstance(given, QTable):
            raise TillerError(f"{settings.init} cannot start q-learning, since it is no table; leave out --algo")
        return deepcopy(given) if given else QTable(spec.observations, spec.actions)

    asked = Architecture.asked(settings.network)
    policy: ActorCritic | SoftActor
    if (
        isinstance(given, ActorCritic | SoftActor)
        and isinstance(given, SoftActor) == (settings.algo == "sac")
        and (tuple(given.architecture.widths) == asked.widths and given.architecture.module is asked.module)
    ):
        policy = deepcopy(given)
    else:
        policy = (SoftActor if settings.algo == "sac" else ActorCritic)(spec.observations, spec.actions, asked)
        if given is not None:
            notice("The agent to start from has another kind of network, so training starts from a clone of it.")
            imitate(policy, *_shown_by(given, spec, settings.seed), settings.seed)
        elif demonstrations:
            steps = steps_of(demonstrations)
            imitate(policy, steps.observations, steps.actions, settings.seed)
    if isinstance(policy, ActorCritic):  # a clone of a steady demonstrator would hardly explore
        policy.log_std.data.clamp_(min=LEAST_LOG_STD)
    policy.move_to(settings.device)
    return policy


def _shown_by(agent: Acting, spec: EnvSpec, seed: int) -> tuple[Array, Array]:
    """Return observations that the agent reaches by sampling, with its greedy action for each.

    A clone of those learns to recover from small mistakes.
    """
    drawing = agent.acting(random_numbers(seed, "cloning"))
    played = VecEnv.of(spec, seed, "cloning", COPIES).play_steps(drawing, STEPS_A_COPY)
    return played.transitions.observations, agent.acting()(played.transitions.observations, played.masks)
