"""Opening what `--reward` and `--judge` name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiller import ranks
from tiller.errors import TillerError, brief
from tiller.feedback.mapping.names import objective_name
from tiller.functions import import_function, is_function_name
from tiller.judging.cache import FILE
from tiller.judging.model import JudgingModel
from tiller.language.checks.answers import check_term
from tiller.language.judging.opening import open_judging_model
from tiller.language.reward.functions import function_scorer
from tiller.language.reward.model import TextRewardModel, open_reward_model
from tiller.language.reward.terms import BatchReward, ReplyBatch, RewardTerm, Scored, model_scorer, shared_by_ranks
from tiller.language.serving.client import RemoteReward, without_token
from tiller.reward.aggregation import Aggregation
from tiller.runs.folder import Run
from tiller.runs.models import CHECK, is_url, name_of_reward, names_a_model
from tiller.settings.common import Hardware, is_judging_model
from tiller.settings.options import as_list


def open_terms(
    rewards: Any,
    weights: Sequence[float] | float,
    settings: Hardware,
    aggregation: Aggregation,
    answers: Path | None = None,
) -> list[RewardTerm]:
    """Open each reward that an option names.

    Args:
        rewards: One reward or a list. Each is a reward model, a function, a check, a judging model or a URL.
        weights: One for each reward, or none for weights of 1.
        settings: The hardware to use. A judging model takes its own options from these too.
        aggregation: How each reward model combines its objectives and members.
        answers: The file in which a judging model keeps its answers.

    Returns:
        One term for each reward, each with a name of its own.
    """
    rewards = as_list(rewards)
    weights = as_list(weights) or [1.0] * len(rewards)
    if len(weights) != len(rewards):
        raise TillerError(f"there are {len(rewards)} --reward but {len(weights)} --reward-weight; give as many of each")
    opened = [_opened(reward, settings, answers) for reward in rewards]
    owned = {name for each in opened if isinstance(each, TextRewardModel) for name in each.objective_names}
    for name in map(objective_name, aggregation.objective or ()):
        if name not in owned:
            raise TillerError(f"no reward has the objective {name!r}; they have {', '.join(sorted(owned)) or 'none'}")
    terms: list[RewardTerm] = []
    for reward, source, weight in zip(rewards, opened, weights, strict=True):
        term = _term(source, name_of_reward(reward), weight, aggregation, bool(vars(settings).get("judge_together")))
        is_taken = any(other.name == term.name for other in terms)
        terms.append(replace(term, name=f"{term.name}-{len(terms) + 1}") if is_taken else term)
    return terms


def open_for_run(option: str, settings: Hardware, run: Run) -> list[RewardTerm]:
    """Open the "reward" or the "judge" of a training run, and keep any server's token out of its record."""
    given = vars(settings)
    run.settings[option] = without_token(run.settings[option])
    if option == "judge":
        return open_terms(given[option], (), settings, Aggregation(), run.path / FILE)
    return open_terms(given[option], given["reward_weight"], settings, Aggregation.asked(given), run.path / FILE)


def _opened(reward: Any, settings: Hardware, answers: Path | None) -> Any:
    if names_a_model(reward):
        return open_reward_model(reward, settings, Aggregation())
    if is_judging_model(reward):
        return open_judging_model(reward, settings, answers)
    return import_function(reward) if is_function_name(reward) and not CHECK.fullmatch(reward) else reward


def _term(reward: Any, name: str, weight: float, aggregation: Aggregation, together: bool) -> RewardTerm:
    if isinstance(reward, TextRewardModel):
        own = {
            key: value
            for key, value in (aggregation.objective or {}).items()
            if objective_name(key) in reward.objective_names
        }
        model = (
            reward
            if aggregation == Aggregation()
            else TextRewardModel(reward.backbone, reward.readout, replace(aggregation, objective=own))
        )
        return RewardTerm(name, model_scorer(model), weight, model=model)
    if isinstance(reward, JudgingModel):
        scorer = _rated_by(reward, together)
        return RewardTerm(reward.name, scorer, weight, judging_model=reward, check_columns=reward.require_columns)
    if is_url(reward):
        remote = RemoteReward(reward)
        remote.score([])  # a wrong address should show before a policy is loaded
        return RewardTerm(name, shared_by_ranks(remote), weight, is_remote=True)
    if isinstance(reward, str) and (check := check_term(reward, weight)):
        return check
    if not callable(reward):
        raise TillerError(f"a reward is a fit run, a classifier, or a function, not {brief(reward)}")
    return RewardTerm(name, shared_by_ranks(function_scorer(reward, name)), weight)


def _rated_by(model: JudgingModel, together: bool) -> BatchReward:
    def in_groups(batch: ReplyBatch) -> Scored:
        """One rank asks, since a rank's share could part a group."""
        found = ranks.gather_results(lambda: model.rate_together(batch.replies, batch.columns) if ranks.leads() else [])
        return Scored(found[0])

    return in_groups if together else shared_by_ranks(lambda batch: Scored(model.rate(batch.replies, batch.columns)))
