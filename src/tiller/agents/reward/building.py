"""A new reward network, with features to suit the environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tiller.agents.demonstrations import AgentTask
from tiller.agents.reward.costs import cost_names, ratings_of, without_costs
from tiller.agents.reward.features import NamedFeatures, fits_a_table
from tiller.agents.reward.network import RewardNetwork
from tiller.errors import TillerError, brief
from tiller.feedback.records import Clip, Judgement
from tiller.functions import import_function, is_function_name
from tiller.reward.dataset import objective_names
from tiller.settings.rewards import Fit


def new_network(settings: Fit, task: AgentTask, judgements: Sequence[Judgement[Clip]]) -> RewardNetwork:
    """Make an unfitted reward network, with the objectives that the judgements name and the `--features` asked for."""
    torch.manual_seed(settings.seed)
    names = objective_names(judgements := without_costs(judgements, cost_names(judgements)))
    card: dict[str, Any] = {"objectives": names, "members": settings.ensemble}
    card["penalties"] = [name for name in names if max(_ratings(judgements, name), default=1) <= 0]
    small = fits_a_table(task.observations, task.actions)
    choice = ("table" if small else "network") if settings.features == "auto" else settings.features
    if choice != "network" and not small:
        raise TillerError(f"--features {choice} needs finite spaces of moderate size; use --features network")
    if choice in ("table", "network"):
        return RewardNetwork(
            task.observations, task.actions, card | {"features": choice, "changes": True, "gaps": True}
        )
    table = _named_features(choice, task)
    network = RewardNetwork(task.observations, task.actions, card | {"features": "named", "feature_names": list(table)})
    assert isinstance(network.features, NamedFeatures)
    network.features.table.copy_(torch.tensor(np.array(list(table.values()))).T)
    network.features.scale.std = network.features.table.abs().amax(0).clamp(min=1e-12)
    return network


def _ratings(judgements: Sequence[Judgement[Clip]], name: str) -> list[float]:
    return [each.value["ratings"][name] for each in ratings_of(judgements, name)]


def _named_features(choice: Any, task: AgentTask) -> dict[str, Any]:
    """Each feature's value in every state."""
    if choice == "grid":
        if (own := task.hooks.state_features()) is None:
            raise TillerError(f"--features grid needs a grid, which {task.name} is not")
        return own
    if not (callable(choice) or is_function_name(choice)):
        raise TillerError(f"--features should be auto, table, network, grid or file.py:function, not {brief(choice)}")
    function = choice if callable(choice) else import_function(choice)
    try:
        rows = [function(task.observations.restore(state)) for state in task.observations.every()]
        table = {str(name): np.array([row[name] for row in rows], float) for name in rows[0]}
    except Exception as error:
        raise TillerError(f"the features should be a dictionary of numbers for every state: {error!r}") from error
    if not table or not np.isfinite(list(table.values())).all():
        raise TillerError("the features should be at least one, and all finite")
    return table
