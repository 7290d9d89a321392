"""Opening what `--reward` and `--judge` name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiller.commands.inputs import import_function, is_function_name
from tiller.errors import TillerError, brief
from tiller.language.compute import Compute
from tiller.language.reward_model import TextRewardModel
from tiller.language.rewards import Scorer, Term, function_scorer
from tiller.runs.folder import locate_model
from tiller.settings.common import Hardware
from tiller.settings.options import as_list


def open_reward_model(name: str, hardware: Hardware) -> TextRewardModel:
    folder, run = locate_model(name, "reward")
    if run and run.command != "fit":
        raise TillerError(f"{name} was made by {run.command}; a reward model is made by fit")
    return TextRewardModel._load(folder, Compute.choose(hardware))


def open_terms(rewards: Any, weights: Sequence[float] | float, hardware: Hardware) -> list[Term]:
    rewards = as_list(rewards)
    weights = as_list(weights) or [1.0] * len(rewards)
    if len(weights) != len(rewards):
        raise TillerError(f"there are {len(rewards)} --reward but {len(weights)} --reward-weight; give as many of each")
    terms: list[Term] = []
    for reward, weight in zip(rewards, weights, strict=True):
        name = Path(reward).name if isinstance(reward, str) else getattr(reward, "__name__", type(reward).__name__)
        name += f"-{len(terms) + 1}" if any(term.name == name for term in terms) else ""
        terms.append(Term(name, _scorer(reward, name, hardware), weight))
    return terms


def _scorer(reward: Any, name: str, hardware: Hardware) -> Scorer:
    if is_function_name(reward):
        reward = import_function(reward)
    elif isinstance(reward, str):
        reward = open_reward_model(reward, hardware)
    if isinstance(reward, TextRewardModel):
        return lambda replies, columns: reward._rewards(replies)
    if not callable(reward):
        raise TillerError(f"a reward is a fit run, a classifier, or a function, not {brief(reward)}")
    return function_scorer(reward, name)
