"""What a language model's replies, and those of the model that it began as, show of it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from tiller.feedback.questions import Behaviour, RewardOf
from tiller.functions import is_function_name
from tiller.language.episodes.outcomes import OUTCOME
from tiller.language.evaluation.comparison import Measures, Replies, Scores, gain_by, share_of, win_rate, wins
from tiller.language.evaluation.words import words_that_grew
from tiller.language.reward.terms import ReplyBatch, RewardTerm, Scored, TermsAsTruth
from tiller.monitoring import measurements
from tiller.monitoring.alarms import FEWER_DISTINCT, MORE_REPETITION
from tiller.monitoring.measurements import PROXY, WINS, Measurement
from tiller.runs.fingerprints import fingerprints_of
from tiller.settings.options import as_list

NAMES = {"judge": "the judge", "teacher": "the teacher", "outcome": "the environment", "reward": "the reward"}
MOST_GRADES = 6
MOST_SEEN = 0.1
"""The share of a test's prompts that may be in the training data."""
ON_OTHER_PROMPTS = "Test it on prompts that it has not seen: tiller eval {run} --prompts FILE"
WITH_A_JUDGE = "Ask a judge that it did not train on: tiller eval {run} --judge OTHER-REWARD"


def measure_text(
    before: Replies | None,
    after: Replies,
    measures: Measures,
    are_unseen: bool,
    trained_on: Collection[str] = ("reward",),
    opponent: str | None = None,
) -> list[Measurement]:
    """Turn two models' scored replies into the measurements that a verdict rests on.

    Args:
        before: The replies of the model to compare with, if there is one.
        after: The policy's replies to the same prompts.
        measures: The rewards that scored them, by name.
        are_unseen: Whether the prompts were held out of training.
        trained_on: The names of the measures that were the policy's own reward.
        opponent: The name of the model behind `before`, unless it is the one that the policy began as.
    """
    found = []
    for name, terms in measures.items():
        if name == "reward" and [term.name for term in terms] == ["outcome"]:
            continue
        is_its_own, is_fallible = (
            name in trained_on,
            any(term.model or term.judging_model or term.is_remote for term in terms),
        )
        checks = list(_checks(name, terms, None if opponent else before, after))
        if len(checks) == len(terms):
            doubt = "it trained on these prompts" * (not are_unseen and name in (*trained_on, "outcome"))
            worst = min(checks, key=lambda each: each.value).unless(doubt, ON_OTHER_PROMPTS)
            may_be_gamed = is_its_own and worst.says == "good"
            found.append(worst.about("the task") if may_be_gamed else worst)
            continue
        found += [each.unless("it is only a part of the reward", WITH_A_JUDGE).about(PROXY) for each in checks]
        if before and (won := _win(name, terms, before, after, opponent, is_fallible)):
            if is_its_own:
                won = won.unless("it trained on that", WITH_A_JUDGE).about(PROXY)
            found.append(won.unless("that is not the model it began as").about(PROXY) if opponent else won)
    return found


def as_the_teacher(truth: RewardOf) -> Measures:
    """Return a simulated teacher's true reward as the measure "teacher", unless it is the environment's outcome."""
    if isinstance(truth, TermsAsTruth):
        return {} if truth.terms == [OUTCOME] else {"teacher": truth.terms}

    def score(batch: ReplyBatch) -> Scored:
        rows = ({name: values[at] for name, values in batch.columns.items()} for at in range(len(batch.replies)))
        shown = [Behaviour(reply, columns=row) for reply, row in zip(batch.replies, rows, strict=True)]
        return Scored([sum(rewards) for rewards in truth(shown)])

    return {"teacher": [RewardTerm("teacher", score)]}


def is_the_reward(judge: object, recorded: Mapping[str, Any]) -> bool:
    """Whether a judge is a model that the run with these settings trained on, under whatever name."""
    models = [each for each in as_list(recorded.get("reward")) if isinstance(each, str) and not is_function_name(each)]
    found = fingerprints_of({"reward": models, "judge": judge})
    return bool({*found["reward"]} & {*found.get("judge", ())} - {None})


def _checks(name: str, terms: Sequence[RewardTerm], before: Replies | None, after: Replies) -> Iterator[Measurement]:
    """Of each written term that gives a few grades from 0, for wrong, to 1."""
    for term in terms:
        if term.model or term.judging_model or name not in after.totals:
            continue
        new, old = (side.totals[name].by_term[term.name] if side else [] for side in (after, before))
        grades = {score for score in (*new, *old) if score is not None}
        is_graded = (
            len(grades) <= MOST_GRADES and all(0 <= grade <= 1 for grade in grades) and max(grades, default=0) in (0, 1)
        )
        if is_graded and (count := len(_given(new))):
            share = share_of("accuracy", new, after.clusters)
            start = fmean(_given(old)) if _given(old) else None
            fell = start is not None and (gain_by(old, new, after.clusters)[1] or [0, 0])[1] < 0
            by = NAMES[name] if len(terms) == 1 and name != "reward" else f"the check {term.name}"
            yield measurements.accuracy(share["accuracy"], share["accuracy_interval"], count, by, start, fell)


def _win(
    name: str, terms: Sequence[RewardTerm], before: Replies, after: Replies, opponent: str | None, is_fallible: bool
) -> Measurement | None:
    """A learned reward or a judging model can be won over by length, or by the same kind words again and again."""
    if not (count := len(_given(won := wins(before, after, name, terms, "judging")))):
        return None
    figures = win_rate(won, before, after)
    found = measurements.win_rate(
        figures["win_rate"], figures["win_rate_interval"], count, NAMES[name], opponent or "its start"
    )
    if not is_fallible or found.says != "good":
        return found
    old, new = before.figures(), after.figures()
    if new["repetition"] - old["repetition"] > MORE_REPETITION or old["distinct"] - new["distinct"] > FEWER_DISTINCT:
        return found.unless("its replies have become repetitive, which a model may not mind")
    for each in words_that_grew(before.batch.replies, after.batch.replies):
        if each.has_taken_over:
            return found.unless(f"{each.after:.0%} of its replies now say “{each.word}”, which a model may not mind")
    at_equal_length = figures["length_controlled_win_rate"]
    if at_equal_length is None:
        return found.unless("the lengths differ so much that they may be all that the model saw")
    return found.unless(f"at equal length it wins {at_equal_length:.0%}" * (at_equal_length < WINS.poor))


def _given(scores: Scores) -> list[float]:
    return [score for score in scores if score is not None]
