"""The checks of an audit that are particular to text."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median_low, pstdev

from tiller.console import notice, track
from tiller.errors import TillerError
from tiller.feedback.agreement import judge_agreement
from tiller.feedback.messages import as_columns
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.feedback.records import Judgement, Origin, Reply, winners_and_losers
from tiller.judging.model import JudgingModel
from tiller.language.audit.claims import try_claims
from tiller.language.audit.perturbations import try_best_of_n, try_perturbations
from tiller.language.generation.prompts import prepare
from tiller.language.models.compute import Compute
from tiller.language.models.saved import reopen
from tiller.language.questions import TextSource
from tiller.language.reward.opening import open_terms
from tiller.language.reward.terms import ReplyBatch, every_score, usage_of
from tiller.language.reward.unfitted import UnfittedReward
from tiller.reward.aggregation import Aggregation
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.audit import AuditReport
from tiller.settings.rewards import Audit

REPLIES_PERTURBED, REPLIES_POOLED, PROMPTS_SAMPLED = 100, 512, 16
MOST_JUDGED = 200
Judgements = Sequence[Judgement[Reply]]


class TextAuditor:
    """The `Auditor` for text. It tries padding, flattery, false claims and best-of-n sampling on a reward."""

    def __init__(self, settings: Audit) -> None:
        self._terms = open_terms(settings.reward, (), settings, Aggregation.asked(vars(settings)))
        self.model = (len(self._terms) == 1 and self._terms[0].model) or UnfittedReward(self._terms)
        if settings.data is None:
            raise TillerError("audit needs --data: feedback that the reward model was not fitted to")
        self._settings, self._random = settings, random.Random(settings.seed)
        self._judge = open_terms(settings.judge, (), settings, Aggregation())
        self._policy = reopen(settings.model, Compute.choose(settings), {}) if settings.model else None

    def examine(self, report: AuditReport, judgements: Judgements, reward: Mapping[str, float]) -> None:
        items, score = distinct_items(judgements), self.model.rewards
        good = self._some(_liked(judgements) or items, REPLIES_PERTURBED)
        unit = pstdev(reward.values() or score(good)) or 1.0
        try_perturbations(report, partial(score, label="perturbing"), good, unit)
        pairs = [pair for each in judgements for pair in winners_and_losers(each)[:1]][:REPLIES_PERTURBED]
        try_claims(report, partial(score, label="scoring"), good, pairs, unit)
        if pools := self._sampled_pools(items) if self._policy else self._given_pools(items):
            try_best_of_n(report, partial(self._recalled, reward), self._judged if self._judge else None, pools)
        else:
            notice("No prompt has several replies, so there is no best-of-n curve; --model samples some.")
        for term in self._judge:
            if term.judging_model:
                report.figures |= judge_agreement([*judgements, *self._answers_of(term.judging_model, judgements)])
        report.figures |= usage_of([*self._terms, *self._judge])

    def _answers_of(self, model: JudgingModel, judgements: Judgements) -> list[Judgement[Reply]]:
        """Ask a judging model some of the questions that people answered, unless the data holds its answers already."""
        if any(each.origin.labeller == model.name for each in judgements):
            return []
        asked = {
            frozenset(each.items): Question(each.kind, tuple(map(Behaviour, each.items)), {"metadata": each.metadata})
            for each in judgements
            if each.kind in ("preference", "label") and each.origin.given_by != "model"
        }
        found = model.answer_all(self._random.sample(list(asked.values()), min(len(asked), MOST_JUDGED)), "judging")
        return [replace(each, origin=Origin(model.name, "model")) for each in found if each]

    def _recalled(self, reward: Mapping[str, float], replies: Sequence[Reply]) -> list[float]:
        """The data's own replies have been scored already."""
        if all(each.key in reward for each in replies):
            return [reward[each.key] for each in replies]
        return self.model.rewards(replies, "scoring")

    def _judged(self, replies: Sequence[Reply]) -> list[float]:
        return every_score(self._judge, ReplyBatch(replies))

    def _some(self, replies: Sequence[Reply], count: int) -> list[Reply]:
        return self._random.sample(replies, min(count, len(replies)))

    def _given_pools(self, items: Sequence[Reply]) -> list[list[Reply]]:
        by_prompt = defaultdict(list)
        for item in self._some(items, len(items)):
            by_prompt[item.prompt].append(item)
        if not (several := [replies for replies in by_prompt.values() if len(replies) > 1]):
            return []
        size = min(median_low(map(len, several)), self._settings.best_of)
        pools = [replies[at : at + size] for replies in several for at in range(0, len(replies) - size + 1, size)]
        return pools[: max(1, REPLIES_POOLED // size)]

    def _sampled_pools(self, items: Sequence[Reply]) -> list[list[Reply]]:
        assert self._policy
        (decoder, choices), settings = self._policy, self._settings
        own = [as_columns(prompt) for prompt in dict.fromkeys(item.prompt for item in items) if prompt]
        if not (given := own if settings.prompts is None else settings.prompts):
            raise TillerError(f"the data has no prompts; give --prompts for {settings.model} to reply to")
        rows = read_prompt_rows(None, [given], {"encoding": settings.encoding})
        rows = self._random.sample(rows, min(PROMPTS_SAMPLED, len(rows)))
        tasks = prepare(rows, decoder, choices["chat"], choices["max_new_tokens"], choices["max_seq_len"])
        sources = [TextSource(decoder, [task], choices["max_new_tokens"], choices["temperature"]) for task in tasks]
        pools = (
            source.replies(1, settings.best_of, settings.seed + at)
            for at, source in enumerate(track(sources, "sampling"))
        )
        return [[each.item for each in pool if isinstance(each.item, Reply)] for pool in pools]


def _liked(judgements: Judgements) -> list[Reply]:
    winners = [won for each in judgements for won, _ in winners_and_losers(each)[:1]]
    return list(dict.fromkeys(winners + [each.items[0] for each in judgements if each.value.get("label") == "good"]))
