"""A reward that is no model, such as a function, a check, a judging model or a server, put to judged replies."""

from collections.abc import Sequence
from typing import Any

import torch

from tiller.console import track
from tiller.errors import RewardError, brief
from tiller.feedback.records import OVERALL, Judgement, Reply
from tiller.language.reward.terms import ReplyBatch, RewardTerm, require_columns, total_reward
from tiller.reward.aggregation import Aggregation
from tiller.reward.head import Scores

AT_ONCE = 256


class UnfittedReward:
    """Lets `audit` and `score` treat any rewards as one `ScoringReward`.

    A reward gets the columns of each reply's row, which `check` collects. A reply that is in no row gets those of its
    prompt's row.
    """

    aggregation, objective_names, log_odds = Aggregation(), (OVERALL,), None

    def __init__(self, terms: Sequence[RewardTerm]) -> None:
        self.terms = terms
        self._rows: dict[Any, dict[str, Any]] = {}

    def check(self, judgements: Sequence[Judgement[Reply]]) -> None:
        for each in judgements:
            row = {**each.value.get("ratings", {}), **each.metadata}
            self._rows |= {key: row for item in each.items for key in (item.key, (item.prompt,))}
        require_columns(self.terms, self._columns([each.items[0] for each in judgements]))

    def where_it_applies(self, replies: Sequence[Reply], label: str | None = None) -> list[float | None]:
        scores: list[float | None] = []
        for start in track(range(0, len(replies), AT_ONCE), label):
            part = replies[start : start + AT_ONCE]
            try:
                scores += total_reward(self.terms, ReplyBatch(part, self._columns(part))).scores
            except RewardError as error:
                is_paid_for = any(term.judging_model for term in self.terms)
                kept = ". Its answers so far are saved, and the same command goes on" * is_paid_for
                raise RewardError(f"{error}{kept}") from error
        return scores

    def rewards(self, replies: Sequence[Reply], label: str | None = None) -> list[float]:
        scores = self.where_it_applies(replies, label)
        if None in scores:
            reply = brief(replies[scores.index(None)].text)
            raise RewardError(f"{self.terms[0].name} gave no score for {reply}; --where can leave such rows out")
        return [score for score in scores if score is not None]

    def scores(self, items: Sequence[Reply], label: str | None = None) -> Scores:
        total = torch.tensor([self.rewards(items, label)], dtype=torch.float64)
        return Scores(total[..., None], torch.ones_like(total)[..., None], total)

    def _columns(self, replies: Sequence[Reply]) -> dict[str, list[Any]]:
        rows = [self._rows.get(each.key, self._rows.get((each.prompt,), {})) for each in replies]
        names = dict.fromkeys(name for row in self._rows.values() for name in row)
        return {name: [row.get(name) for row in rows] for name in names}
