"""Everything that `--reward` may name, as one weighted sum."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from tiller import ranks
from tiller.errors import RewardError, brief
from tiller.feedback.messages import plain
from tiller.feedback.questions import Behaviour, StepRewards
from tiller.feedback.records import Reply
from tiller.judging.model import JudgingModel
from tiller.language.reward.model import TextRewardModel

Columns = Mapping[str, list[Any]]


@dataclass(frozen=True)
class Progress:
    """How far training has got, which a reward function is told as TRL's `trainer_state`."""

    step: int = 0
    steps: int = 1
    epoch: float = 0.0


@dataclass(frozen=True)
class ReplyBatch:
    """Replies to score, with all else that a reward may ask for."""

    replies: Sequence[Reply]
    columns: Columns = field(default_factory=dict)
    """The other columns of the replies' rows."""
    progress: Progress = Progress()


@dataclass(frozen=True)
class Scored:
    """What one reward says of a batch."""

    scores: list[float | None]
    """One a reply. None means that the reward does not apply to it."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    columns: Columns = field(default_factory=dict)
    """To be logged beside the replies."""


BatchReward = Callable[[ReplyBatch], Scored]


@dataclass(frozen=True)
class RewardTerm:
    """One reward of any kind, with its weight in the sum."""

    name: str
    score: BatchReward
    weight: float = 1.0
    model: TextRewardModel | None = None
    """The reward model, if it is one."""
    judging_model: JudgingModel | None = None
    """The judging model, if it is one. Evaluation asks it to compare two replies, which it does better than rating."""
    check_columns: Callable[[Columns], object] | None = None
    """Raises an error if the prompts' rows lack what it needs."""
    is_remote: bool = False


@dataclass(frozen=True)
class Total:
    """What several rewards say of a batch: their weighted sum, and each one's own scores by its name."""

    scores: list[float | None]
    """None where no term applies, or where a judging model failed to give its part."""
    by_term: Mapping[str, list[float | None]]
    metrics: Mapping[str, float]
    columns: Columns


def total_reward(terms: Sequence[RewardTerm], batch: ReplyBatch) -> Total:
    """Score a batch with every term, and add up the weighted scores. A score that is not finite is an error."""
    parts = [term.score(batch) for term in terms]
    totals: list[float | None] = []
    for reply, row in zip(batch.replies, zip(*(part.scores for part in parts), strict=True), strict=True):
        given = [(term, score) for term, score in zip(terms, row, strict=True) if score is not None]
        for term, score in given:
            if not math.isfinite(score):
                raise RewardError(f"{term.name} gave {score} for {_quoted(reply)}")
        lacks_a_rating = any(term.judging_model and score is None for term, score in zip(terms, row, strict=True))
        totals.append(sum(term.weight * score for term, score in given) if given and not lacks_a_rating else None)
    return Total(
        totals,
        {term.name: part.scores for term, part in zip(terms, parts, strict=True)},
        dict(sorted(metric for part in parts for metric in part.metrics.items())),  # the largest of each
        {name: values for part in parts for name, values in part.columns.items()},
    )


def every_score(terms: Sequence[RewardTerm], batch: ReplyBatch) -> list[float]:
    """Return each reply's total reward, and raise `RewardError` if any reply has none."""
    scores = total_reward(terms, batch).scores
    if None in scores:
        raise RewardError(f"{terms[0].name} gave None for {_quoted(batch.replies[scores.index(None)])}")
    return [score for score in scores if score is not None]


def mean_scores(named: Mapping[str, Iterable[float | None]]) -> dict[str, float]:
    """Average each list of scores, without its Nones. A name that has only those is left out."""
    given = {name: [score for score in scores if score is not None] for name, scores in named.items()}
    return {name: fmean(scores) for name, scores in given.items() if scores}


def reward_of(terms: Sequence[RewardTerm], shown: Sequence[Behaviour]) -> list[StepRewards]:
    """Score the replies that a teacher is shown, each as an episode of one step.

    A function gets the columns of each reply's prompt row, as it does in training.
    """
    replies = [each.item for each in shown if isinstance(each.item, Reply)]
    columns = {name: [each.columns[name] for each in shown] for name in shown[0].columns}
    return [[score] for score in every_score(terms, ReplyBatch(replies, columns))]


@dataclass(frozen=True)
class TermsAsTruth:
    """Rewards as the true reward that a simulated teacher goes by."""

    terms: Sequence[RewardTerm]

    def __call__(self, shown: Sequence[Behaviour]) -> list[StepRewards]:
        return reward_of(self.terms, shown)


def require_columns(terms: Iterable[RewardTerm], columns: Columns) -> None:
    """Raise an error if the rows lack a column that one of the terms needs, such as a check's right answers."""
    for term in terms:
        if term.check_columns:
            term.check_columns(columns)


def usage_of(terms: Iterable[RewardTerm]) -> dict[str, Any]:
    """Return how much this process has asked of any judging models among the terms, as part of a result."""
    used = {term.name: term.judging_model.usage() for term in terms if term.judging_model}
    return {"usage": used} if used else {}


def model_scorer(model: TextRewardModel) -> BatchReward:
    def score(batch: ReplyBatch) -> Scored:
        scores = model.scores(batch.replies)
        doubts = model.readout.fitted_range.out_of_distribution(scores.objectives)
        return Scored(model.aggregation.of(scores.total).tolist(), doubts)

    return score


def shared_by_ranks(scorer: BatchReward) -> BatchReward:
    """Each rank scores its share of the replies, and all get every score."""

    def score(batch: ReplyBatch) -> Scored:
        own = ranks.share(len(batch.replies))
        columns = {name: values[own] for name, values in batch.columns.items()}
        part = replace(batch, replies=batch.replies[own], columns=columns)
        found = ranks.gather_results(lambda: vars(scorer(part) if part.replies else Scored([])))
        return joined([Scored(**each) for each in found])

    return score


def joined(parts: Sequence[Scored]) -> Scored:
    """Join the scores of a batch's parts in order, and average their metrics by the parts' sizes."""
    metrics = {}
    for name in dict.fromkeys(name for part in parts for name in part.metrics):
        having = [part for part in parts if name in part.metrics]
        metrics[name] = fmean([part.metrics[name] for part in having], [len(part.scores) for part in having])
    columns = {
        name: [value for part in parts for value in part.columns.get(name, [None] * len(part.scores))]
        for name in dict.fromkeys(name for part in parts for name in part.columns)
    }
    return Scored([score for part in parts for score in part.scores], metrics, columns)


def _quoted(reply: Reply) -> str:
    return f"the reply {brief(reply.text)} to {brief(plain(reply.prompt))}"
