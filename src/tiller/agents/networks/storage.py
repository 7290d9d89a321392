"""A trained agent on disk."""

from pathlib import Path

import torch
from torch import nn

from tiller.agents.envs.descriptions import spaces_as_card, spaces_in
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Architecture
from tiller.agents.networks.q_table import QTable
from tiller.agents.networks.soft_actor import SoftActor
from tiller.errors import TillerError, brief
from tiller.runs.files import read_versioned, write_json
from tiller.runs.folder import Run
from tiller.runs.models import AGENT_CARD, locate_model
from tiller.runs.weights import load_weights, save_weights

FORMAT = 2
WEIGHTS = "policy.safetensors"
Policy = ActorCritic | SoftActor | QTable
KINDS = {ActorCritic: "network", SoftActor: "soft actor", QTable: "table"}


def save_policy(policy: Policy, folder: Path) -> None:
    """Write a policy's weights and its description into `folder`."""
    card = {"format": FORMAT, "kind": KINDS[type(policy)], "expects_masks": policy.expects_masks}
    card |= spaces_as_card(policy.observations, policy.actions, exact=True)
    if not isinstance(policy, QTable):
        made = policy.architecture
        module = None if made.module is None else type(made.module).__name__
        card |= {"widths": list(made.widths), "convolutions": made.convolutions, "module": module}
        card["layers"] = _layers(made.module)
    write_json(folder / AGENT_CARD, card)
    save_weights(policy, folder / WEIGHTS)


def read_policy(folder: Path, module: nn.Module | None = None) -> Policy:
    """Read what `save_policy` wrote. A user's own `module` is code, which no file holds, so it must be given again."""
    card = read_versioned(folder / AGENT_CARD, FORMAT)
    spaces = spaces_in(card)
    if (own := card.get("module")) and not isinstance(module, nn.Module):
        raise TillerError(f"{folder} has a network of your own; from Python, give it again as network={own}(...)")
    if own and card["layers"] != _layers(module):
        raise TillerError(
            f"{folder} was trained with the layers {brief(card['layers'], 300)}, not {brief(_layers(module), 300)}"
        )
    made = Architecture(card.get("widths", (64, 64)), card.get("convolutions", False), module if own else None)
    policy: Policy
    with torch.random.fork_rng([]):
        if card["kind"] == KINDS[QTable]:
            policy = QTable(*spaces)
        else:
            policy = SoftActor(*spaces, made) if card["kind"] == KINDS[SoftActor] else ActorCritic(*spaces, made)
    try:
        policy.load_state_dict(load_weights(folder / WEIGHTS))
    except RuntimeError as error:
        raise TillerError(f"the weights in {folder} do not fit the network: {' '.join(str(error).split())}") from None
    policy.expects_masks = card.get("expects_masks", False)
    return policy


def _layers(module: nn.Module | None) -> list[str]:
    """Name the layers of a user's module, since weights alone would also fit a network with other activations."""
    return [] if module is None else [type(layer).__name__ for layer in module.modules() if layer is not module]


def open_agent(name: object, module: nn.Module | None = None) -> tuple[Policy, Run | None]:
    """Open the agent that `name` gives, such as a run, and return it with the run that trained it if that is known."""
    folder, run = locate_model(str(name), "policy")
    if not Path(folder, AGENT_CARD).exists():
        cause = "it does not exist" if not Path(folder).exists() else "that comes from tiller train or tiller clone"
        raise TillerError(f"{name} holds no agent: {cause}")
    return read_policy(Path(folder), module), run
