"""Reward functions, called as TRL's GRPOTrainer calls them."""

import inspect
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

from tiller import background
from tiller.errors import RewardError, brief
from tiller.feedback.messages import plain
from tiller.language.reward.terms import BatchReward, Progress, ReplyBatch, Scored

_OWN_METRICS = (
    "step seconds reward judge kl kl_beta loss entropy clipped value_loss grad_norm length stopped distinct repetition "
    "outcome turns lr step_kl trained retired prompts_drawn sampler_gap shortcut "
    "skipped level_groups pressure trusted diverged labels accuracy beyond_fit disagreement true_reward env_steps"
)
TAKEN_METRICS = frozenset(_OWN_METRICS.split())
TAKEN_COLUMNS = frozenset({"step", "prompt", "reply", "reward", "shortcut"})
"""What a function logs under one of these names gets the function's name in front."""


def function_scorer(function: Callable[..., Any], name: str) -> BatchReward:
    """The function gets `prompts`, `completions` and the other columns, or those of them that it names."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    named = [
        key
        for key, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    by_position = len(named) >= 2 and not {"prompts", "completions", "completion_ids"} & set(named)

    def score(batch: ReplyBatch) -> Scored:
        replies, log = batch.replies, _Log(name)
        prompts = [plain(reply.prompt) for reply in replies]
        completions = [reply.text if isinstance(reply.prompt, str) else plain(reply.messages) for reply in replies]
        offered: dict[str, Any] = {**batch.columns, "log_metric": log.metric, "log_extra": log.extra}
        offered["trainer_state"] = _trainer_state(batch.progress)
        if not by_position:
            offered |= {"prompts": prompts, "completions": completions}
        arguments = {key: value for key, value in offered.items() if takes_any or key in parameters}
        try:
            answer = function(*([prompts, completions] if by_position else []), **arguments)
            if inspect.isawaitable(answer):
                answer = background.submit(answer).result()
        except Exception as error:
            raise RewardError(f"{name} raised {type(error).__name__}: {error}") from error
        try:
            scores = [None if value is None else float(value) for value in answer]
        except (TypeError, ValueError):
            raise RewardError(f"{name} should return a number for each reply, not {brief(answer)}") from None
        if len(scores) != len(replies):
            raise RewardError(f"{name} returned {len(scores)} scores for {len(replies)} replies")
        for column, values in log.columns.items():
            if len(values) != len(replies):
                raise RewardError(f"{name} gave log_extra {len(values)} values of {column} for {len(replies)} replies")
        return Scored(scores, {key: fmean(values) for key, values in log.metrics.items()}, dict(log.columns))

    return score


class _Log:
    def __init__(self, function: str) -> None:
        self._function = function
        self.metrics: dict[str, list[float]] = defaultdict(list)
        self.columns: dict[str, list[Any]] = defaultdict(list)

    def metric(self, name: str, value: float) -> None:
        self.metrics[f"{self._function}/{name}" if name in TAKEN_METRICS else name].append(float(value))

    def extra(self, column: str, values: Iterable[Any]) -> None:
        name = f"{self._function}/{column}" if column in TAKEN_COLUMNS else column
        self.columns[name] += json.loads(json.dumps(list(values), default=str))


def _trainer_state(progress: Progress) -> Any:
    from transformers import TrainerState

    return TrainerState(global_step=progress.step, max_steps=progress.steps, epoch=progress.epoch)
