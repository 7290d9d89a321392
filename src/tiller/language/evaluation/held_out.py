"""The prompts that `align` does not train on, and what it ends by saying of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiller.console import notice
from tiller.feedback.files.rows import Row
from tiller.feedback.splits import hold_out
from tiller.language.episodes.environments import World
from tiller.language.evaluation.comparison import (
    Measures,
    Replies,
    SamplingOptions,
    checks,
    divergence,
    examples,
    gains,
    tables,
)
from tiller.language.evaluation.words import word_figures
from tiller.language.generation.prompts import EncodedPrompt, identity_of, prompt_in
from tiller.language.models.decoder import Decoder
from tiller.runs.folder import Run
from tiller.training.batching import cycle

SHARE, FEWEST_TO_SPARE_ANY, MOST_PROMPTS = 0.1, 20, 128
FEWEST_REPLIES, REPLIES_FOR_KL = 64, 16


def usual_share(tasks: Sequence[EncodedPrompt]) -> float:
    """Return the share of prompts that `align` holds out by default. It is 0, with a notice, if there are few."""
    distinct = len({task.identity for task in tasks})
    if distinct < FEWEST_TO_SPARE_ANY:
        notice(f"With fewer than {FEWEST_TO_SPARE_ANY} different prompts, none is held out to test the result on.")
        return 0.0
    return min(SHARE, MOST_PROMPTS / len(tasks))


def split_prompts(
    tasks: Sequence[EncodedPrompt], share: float, seed: int, run: Run
) -> tuple[list[EncodedPrompt], list[EncodedPrompt]]:
    """Return the tasks to train on and those to test on.

    The copies of a prompt stay together, and the run records which it held out.
    """
    training, test = hold_out([[task.identity] for task in tasks], share, seed)
    run.config["held_out"] = sorted({tasks[at].identity for at in test})
    return [tasks[at] for at in training], [tasks[at] for at in test]


def as_the_run_split(rows: Sequence[Row], run: Run, world: World | None) -> tuple[list[Row], list[Row]]:
    """Divide rows into those that the run did not hold out, and those that it did."""
    held_out, parts = set(run.config.get("held_out", ())), (list[Row](), list[Row]())
    for row in rows:
        parts[identity_of(prompt_in(row, True, world), row.cells, world) in held_out].append(row)
    return parts


def before_and_after(
    start: Decoder, policy: Decoder, tasks: Sequence[EncodedPrompt], sampling: SamplingOptions, measures: Measures
) -> tuple[Replies, Replies]:
    """Sample and score the replies of the `start` and of the `policy`, with the same random numbers."""
    sampling = replace(sampling, replies=math.ceil(FEWEST_REPLIES / len(tasks)) if sampling.temperature else 1)
    return Replies(start, tasks, sampling, measures, "testing before"), Replies(
        policy, tasks, sampling, measures, "testing after"
    )


def figures_of(before: Replies, after: Replies, tasks: Sequence[EncodedPrompt]) -> dict[str, Any]:
    """Return the part of `align`'s result that compares the two models on the held-out `tasks`."""
    sides = {"before": before.figures(), "after": after.figures()}
    for check in checks(before, after)[:1]:
        sides["before"]["accuracy"], sides["after"]["accuracy"] = (
            side.accuracy(*check)["accuracy"] for side in (before, after)
        )
    return {
        "held_out_prompts": len({task.identity for task in tasks}),
        "replies": len(after.batch.replies),
        **sides,
        **gains(before, after),
        **word_figures(before.batch.replies, after.batch.replies),
        **tables({"before": before, "after": after}),
        "examples": examples(before, after, every=len(after.batch.replies) // len(tasks)),
    }


def distance(policy: Decoder, start: Decoder, tasks: Sequence[EncodedPrompt], sampling: SamplingOptions) -> float:
    """KL in nats a reply, for a run that measured none as it trained."""
    some = [tasks[at] for at in cycle(len(tasks), REPLIES_FOR_KL, sampling.seed, 0)]
    return divergence(policy, start, Replies(policy, some, sampling, {}, None).samples, sampling.temperature)
