"""The prompts that `align` does not train on, and what it ends by saying of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiller.console import notice
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import Prompt, as_messages
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.records import prompt_key
from tiller.feedback.splits import hold_out
from tiller.language.evaluation.comparison import Drawing, Measures, Replies, checks, divergence, examples, gains
from tiller.language.generation.prompts import EncodedPrompt
from tiller.language.models.decoder import Decoder
from tiller.runs.folder import Run
from tiller.training.batching import cycle

SHARE, FEWEST_TO_SPARE_ANY, MOST_PROMPTS = 0.1, 20, 128
FEWEST_REPLIES, REPLIES_FOR_KL = 64, 16


def usual_share(tasks: Sequence[EncodedPrompt]) -> float:
    distinct = len({as_messages(task.prompt) for task in tasks})
    if distinct < FEWEST_TO_SPARE_ANY:
        notice(f"With fewer than {FEWEST_TO_SPARE_ANY} different prompts, none is held out to test the result on.")
        return 0.0
    return min(SHARE, MOST_PROMPTS / len(tasks))


def split_prompts(
    tasks: Sequence[EncodedPrompt], share: float, seed: int, run: Run
) -> tuple[list[EncodedPrompt], list[EncodedPrompt]]:
    """To train on, and to test on. The copies of a prompt stay together, and the run records which it held out."""
    training, test = hold_out([[as_messages(task.prompt)] for task in tasks], share, seed)
    run.config["held_out"] = sorted({_key(tasks[at].prompt) for at in test})
    return [tasks[at] for at in training], [tasks[at] for at in test]


def as_the_run_split(rows: Sequence[Row], run: Run) -> tuple[list[Row], list[Row]]:
    """The rest, and those that it held out."""
    held_out, parts = set(run.config.get("held_out", ())), (list[Row](), list[Row]())
    for row in rows:
        parts[_key(read_prompt(row)) in held_out].append(row)
    return parts


def _key(prompt: Prompt) -> str:
    return prompt_key(as_messages(prompt))


def before_and_after(
    start: Decoder, policy: Decoder, tasks: Sequence[EncodedPrompt], drawing: Drawing, measures: Measures
) -> dict[str, Any]:
    """Both answer with the same random numbers."""
    drawing = replace(drawing, replies=math.ceil(FEWEST_REPLIES / len(tasks)) if drawing.temperature else 1)
    before, after = (
        Replies(decoder, tasks, drawing, measures, f"testing {when}")
        for when, decoder in (("before", start), ("after", policy))
    )
    sides = {"before": before.figures(), "after": after.figures()}
    for check in checks(before, after)[:1]:
        sides["before"]["accuracy"], sides["after"]["accuracy"] = (
            side.accuracy(*check)["accuracy"] for side in (before, after)
        )
    return {
        "held_out_prompts": len({as_messages(task.prompt) for task in tasks}),
        "replies": len(after.batch.replies),
        **sides,
        **gains(before, after),
        "examples": examples(before, after, every=drawing.replies),
    }


def distance(policy: Decoder, start: Decoder, tasks: Sequence[EncodedPrompt], drawing: Drawing) -> float:
    """KL in nats a reply, for a run that measured none as it trained."""
    some = [tasks[at] for at in cycle(len(tasks), REPLIES_FOR_KL, drawing.seed, 0)]
    return divergence(policy, start, Replies(policy, some, drawing, {}, None).samples, drawing.temperature)
