"""Two models' replies to the same prompts, drawn with the same random numbers, and the figures that compare them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tiller import ranks
from tiller.console import notice_once, track
from tiller.errors import RewardError
from tiller.feedback.messages import plain
from tiller.language.episodes.outcomes import metrics_of, tables_of
from tiller.language.generation.attempts import attempt, require_equal_starts
from tiller.language.generation.prompts import EncodedPrompt
from tiller.language.generation.sampler import LocalSampler, Samples, describe
from tiller.language.models.decoder import Decoder
from tiller.language.reward.terms import Progress, ReplyBatch, RewardTerm, mean_scores, total_reward
from tiller.maths.kl import exact_kl
from tiller.maths.resampling import Floats, at_equal_length, cluster_weights, interval_of_a_share
from tiller.maths.statistics import gain_in_a_share_interval, mean_interval, pass_at
from tiller.training.seeds import seeded

TIE_DIGITS = 4
"""The same reply may score a little differently in another batch."""
FEWEST_OF_EACH_LENGTH = 5
EXAMPLES_KEPT = 16
Measures = Mapping[str, Sequence[RewardTerm]]
"""It may hold a "reward", a "judge", a simulated "teacher" and an environment's "outcome"."""
Scores = Sequence[float | None]


@dataclass(frozen=True)
class SamplingOptions:
    """How the replies of an evaluation are sampled."""

    max_new_tokens: int
    temperature: float
    seed: int
    replies: int = 1
    """How many to draw to each prompt."""
    progress: Progress = field(default_factory=Progress)
    """What a reward is told of the run."""


class Replies:
    """One model's replies to some tasks. Making it samples them, and scores them by each of the `measures`."""

    def __init__(
        self,
        decoder: Decoder,
        tasks: Sequence[EncodedPrompt],
        sampling: SamplingOptions,
        measures: Measures,
        label: str | None,
    ) -> None:
        sampler, generator = LocalSampler(decoder), seeded(sampling.seed, "eval")
        drawn = attempt(
            sampler, tasks, sampling.replies, sampling.max_new_tokens, sampling.temperature, generator, label
        )
        self.samples, self.counts, self.world = drawn.samples, drawn.counts, tasks[0].world
        self.batch = ReplyBatch(drawn.replies, drawn.columns, sampling.progress)
        self._tasks = [task.identity for task in tasks for _ in range(sampling.replies)]
        self.wins: dict[str, Scores] = {}
        """Over the one other model that these are set against, so that a judging model is asked once."""
        self.totals = {
            name: total_reward(terms, self.batch) for name, terms in measures.items() if not _compares(name, terms)
        }

    @cached_property
    def clusters(self) -> list[str]:
        """Replies to one prompt rise and fall together. If there is just one, the replies are all that can vary."""
        return self._tasks if len(set(self._tasks)) > 1 else list(map(str, range(len(self._tasks))))

    def figures(self) -> dict[str, Any]:
        """A judge's score above 0 counts as positive."""
        scores: dict[str, Scores] = {name: total.scores for name, total in self.totals.items()}
        if "judge" in scores:
            scores["positive"] = [None if score is None else float(score > 0) for score in scores["judge"]]
        scores["turns"] = [each["turns"] for each in self.counts]
        return {**mean_scores(scores), **describe(self.samples)}

    def accuracy(self, name: str, term: str) -> dict[str, Any]:
        """With pass@k, where every prompt has several replies."""
        scores = self.totals[name].by_term[term]
        by_prompt: dict[str, list[float]] = defaultdict(list)
        for task, score in zip(self._tasks, scores, strict=True):
            if score is not None:
                by_prompt[task].append(score)
        fewest = min(map(len, by_prompt.values()))
        sizes = sorted({2**power for power in range(fewest.bit_length())} | {fewest}) if fewest > 1 else []
        return share_of("accuracy", scores, self.clusters) | {
            f"pass@{k}": fmean(pass_at(k, int(sum(own)), len(own)) for own in by_prompt.values()) for k in sizes
        }


def checks(*sides: Replies) -> list[tuple[str, str]]:
    """The measure and the name of each term that only says right or wrong. A judge's come first, then an outcome."""
    return [
        (name, term)
        for name in sorted(sides[0].totals)
        for term in sides[0].totals[name].by_term
        if all(set() < set(side.totals[name].by_term[term]) - {None} <= {0, 1} for side in sides)
    ]


def gains(before: Replies, after: Replies) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, total in after.totals.items():
        gain, interval = gain_by(before.totals[name].scores, total.scores, after.clusters)
        figures |= {} if gain is None else {f"{name}_gain": gain, f"{name}_gain_interval": interval}
    return figures


def gain_by(old: Scores, new: Scores, clusters: Sequence[str]) -> tuple[float | None, list[float] | None]:
    """The mean lead of the `new` scores, and its interval."""
    by_prompt: dict[str, list[float]] = defaultdict(list)
    for cluster, lead in zip(clusters, _leads(old, new), strict=True):
        if lead is not None:
            by_prompt[cluster].append(lead)
    if not by_prompt:
        return None, None
    # What each prompt adds to the gain. If all have as many replies, that is just its mean lead.
    gain, usual = fmean(chain(*by_prompt.values())), fmean(map(len, by_prompt.values()))
    means = [gain + (sum(own) - len(own) * gain) / usual for own in by_prompt.values()]
    return gain, gain_in_a_share_interval(means) if {*old, *new} <= {0, 1, None} else mean_interval(means)


def wins(before: Replies, after: Replies, name: str, terms: Sequence[RewardTerm], label: str | None) -> Scores:
    """1 where the reply `after` is the better by this measure, 0 where it is the worse, and ½ for a tie."""
    if not _compares(name, terms):
        leads = _leads(before.totals[name].scores, after.totals[name].scores)
        return [None if lead is None else (float(np.sign(round(lead, TIE_DIGITS))) + 1) / 2 for lead in leads]
    if name in after.wins:
        return after.wins[name]
    if after.world:
        require_equal_starts(zip(before.batch.replies, after.batch.replies, strict=True))
    # The two models may have been given a prompt in different forms.
    pairs = [
        (new, replace(old, prompt=new.prompt))
        for new, old in zip(after.batch.replies, before.batch.replies, strict=True)
    ]
    judging_model = terms[0].judging_model
    assert judging_model
    after.wins[name] = ranks.gather_results(
        lambda: judging_model.compare(pairs, label, after.batch.columns) if ranks.leads() else []
    )[0]
    return after.wins[name]


def win_rate(won: Scores, before: Replies, after: Replies) -> dict[str, Any]:
    """The intervals resample prompts."""
    kept = [at for at, each in enumerate(won) if each is not None]
    if not kept:
        raise RewardError("no pair of replies could be compared, so there is no win rate")
    figures = share_of("win_rate", won, after.clusters) | {"ties": fmean(won[at] == 0.5 for at in kept)}
    if len(kept) < len(won):
        figures["pairs_without_a_verdict"] = len(won) - len(kept)
    new, old = after.batch.replies, before.batch.replies
    # Equal replies tie whatever their length, and would pull the fit to ½ just where it is read.
    differing = [at for at in kept if new[at].in_words != old[at].in_words]
    longer_by = np.array([new[at].length - old[at].length for at in differing], float)
    if min((longer_by <= 0).sum(), (longer_by >= 0).sum()) < min(FEWEST_OF_EACH_LENGTH, len(differing)):
        notice_once(
            "One model's replies are nearly always the shorter, so the win rate cannot be controlled for length."
        )
        return figures | {"length_controlled_win_rate": None}
    clusters = [after.clusters[at] for at in kept]
    weights = cluster_weights(clusters)
    own = weights[:, np.isin(kept, differing)]
    controlled = at_equal_length(np.array([won[at] for at in differing]), longer_by, own) if differing else 0.5
    rates = 0.5 + (controlled - 0.5) * own.sum(1) / weights.sum(1)
    return figures | _with_interval("length_controlled_win_rate", rates, clusters)


def tables(sides: Mapping[str, Replies], by: str | None = None) -> dict[str, Any]:
    """How episodes went, by the tool and by the kind of task."""
    return tables_of(
        sides["after"].world,
        {when: (metrics_of(side.world, side.counts), side.batch.columns) for when, side in sides.items()},
        by,
    )


def examples(before: Replies, after: Replies, every: int = 1) -> list[dict[str, Any]]:
    shown = zip(before.batch.replies[::every][:EXAMPLES_KEPT], after.batch.replies[::every], strict=False)
    return [{"prompt": plain(new.prompt), "before": old.transcript, "after": new.transcript} for old, new in shown]


@torch.no_grad()
def divergence(policy: Decoder, reference: Decoder, samples: Samples, temperature: float) -> float:
    """Nats a reply: the exact KL over the vocabulary, summed along replies that the policy drew."""
    total, every = 0.0, samples.continuations
    with policy.sharing(every) as new, reference.sharing(every) as old:
        for rows in track(new.micro_batches(every), "measuring KL"):
            batch = [every[row] for row in rows]
            for ours, theirs in zip(new.logits(batch, temperature), old.logits(batch, temperature), strict=True):
                total += float(exact_kl(ours, theirs).sum())
    return total / len(every)


def _compares(name: str, terms: Sequence[RewardTerm]) -> bool:
    return name == "judge" and len(terms) == 1 and terms[0].judging_model is not None


def _leads(before: Scores, after: Scores) -> Scores:
    return [None if new is None or old is None else new - old for new, old in zip(after, before, strict=True)]


def share_of(name: str, outcomes: Scores, clusters: Sequence[str]) -> dict[str, Any]:
    kept = [cluster for cluster, each in zip(clusters, outcomes, strict=True) if each is not None]
    weights = cluster_weights(kept)
    return _with_interval(
        name, weights @ np.array([each for each in outcomes if each is not None]) / weights.sum(1), kept
    )


def _with_interval(name: str, rates: Floats, clusters: Sequence[str]) -> dict[str, Any]:
    return {name: float(rates[0]), f"{name}_interval": interval_of_a_share(rates, len(set(clusters)), len(clusters))}
