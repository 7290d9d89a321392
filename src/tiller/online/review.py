"""Whether a policy does what was wanted: a few last questions, and what a loop's answers say of endings."""

from collections.abc import Iterable, Sequence
from itertools import count
from statistics import fmean
from typing import Any

from tiller.domain import QuestionSource
from tiller.feedback.questions import Question
from tiller.feedback.records import Clip, Judgement, winners_and_losers
from tiller.labelling.queue import QuestionQueue
from tiller.monitoring.measurements import Measurement, approval, approval_says
from tiller.online.questions import seen_by_the_judging_model
from tiller.settings.people import Asking
from tiller.teachers.teacher import Reviewer
from tiller.training.seeds import derive_seed

MOST_KEPT, SHARE_KEPT, FEWEST_KEPT = 12, 0.2, 5
"""How many of a loop's answers are kept for its review. Fewer than five could never show that a policy is good."""
MOST_SKIPPED = 3
CLEAR_SHARE = 0.8


def answers_kept(labels: int) -> int:
    """Return how many of a loop's `labels` to keep for the review at its end, which may be none."""
    kept = min(int(SHARE_KEPT * labels), MOST_KEPT)
    return kept if kept >= FEWEST_KEPT else 0


def review(
    source: QuestionSource, teacher: Reviewer, queue: QuestionQueue, settings: Asking, topic: str, most: int, seed: int
) -> list[Measurement]:
    """Ask whether each new episode or reply is what was wanted, until a sequential test is sure.

    The questions follow from the seed, so a review that was stopped goes on where it was.

    Args:
        source: The policy.
        teacher: Who answers.
        queue: Holds the questions and their answers.
        settings: The options that say what a judging model may see.
        topic: The name of this review in the queue.
        most: The most answers to have in all. With 0, it only counts those that it has.
        seed: Decides the prompts or starting states.

    Returns:
        The measurement of approval, or an empty list if nothing was answered.
    """
    asked = 0
    while True:
        labels = [each.value["label"] for each in queue.judgements(topic) if each.kind == "label"]
        yes, no = labels.count("good"), len(labels) - labels.count("good")
        wanted = min(_fewest_to_settle(yes, no), most - len(labels))
        if wanted <= 0 or asked - len(labels) >= MOST_SKIPPED:
            return [approval(yes, no, teacher.reviewer)] if labels else []
        shown = [source.attempts(1, derive_seed(seed, "review", at))[0] for at in range(asked, asked + wanted)]
        contexts = (
            {"review": {"topic": topic, "pair": asked + at}, **seen_by_the_judging_model(each, settings)}
            for at, each in enumerate(shown)
        )
        teacher.review(queue, [Question("label", (each,), own) for each, own in zip(shown, contexts, strict=True)])
        asked += wanted


def _fewest_to_settle(yes: int, no: int) -> int:
    return next(
        more for more in count() if approval_says(yes + more, no) == "good" or approval_says(yes, no + more) == "bad"
    )


def endings(judgements: Sequence[Judgement[Any]]) -> dict[str, int]:
    """How often a clip in which the episode ended beat one in which it did not, and how often it lost."""
    if not any(isinstance(each.items[0], Clip) and winners_and_losers(each) for each in judgements):
        return {}
    won = endings_won(judgements)
    return {"endings_preferred": sum(won), "endings_rejected": len(won) - sum(won)}


def endings_won(judgements: Iterable[Judgement[Clip]]) -> list[bool]:
    """For each comparison in which just one clip ended, return whether that clip won.

    Where the longer clip wins anyway, a win by a longer clip says nothing of its ending, and is left out.
    """
    pairs = [pair for each in judgements for pair in winners_and_losers(each)]
    longer_won = [
        won.length > lost.length
        for won, lost in pairs
        if won.terminated == lost.terminated and won.length != lost.length
    ]
    length_decides = len(longer_won) > 1 and fmean(longer_won) >= CLEAR_SHARE
    return [
        bool(won.terminated)
        for won, lost in pairs
        if won.terminated != lost.terminated and not (length_decides and won.terminated and won.length > lost.length)
    ]
