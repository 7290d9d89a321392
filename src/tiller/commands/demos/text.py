"""The text demo: a small model learns to write kinder film reviews, from a simulated teacher's preferences."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import combinations
from pathlib import Path
from typing import Any

from tiller.commands import eval, fit
from tiller.commands.demos.asked import in_a_loop
from tiller.console import notice
from tiller.feedback.questions import Behaviour, Question, StepRewards
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.feedback.records import Origin, Reply
from tiller.feedback.store.connection import Store
from tiller.language.generation.prompts import prepare
from tiller.language.models.compute import Compute
from tiller.language.models.saved import reopen
from tiller.language.questions import TextSource
from tiller.language.reward.model import open_reward_model
from tiller.language.trainers.align import train_align
from tiller.reward.aggregation import Aggregation
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.common import Hardware
from tiller.settings.feedback import EMBEDDER
from tiller.settings.language import Align
from tiller.settings.options import resolve
from tiller.settings.rewards import Fit
from tiller.settings.runs import Demo, Eval
from tiller.teachers.simulated import SimulatedTeacher
from tiller.training.jobs import complete
from tiller.training.seeds import random_numbers

MODEL = "distilbert/distilgpt2"
LABELS, LABELS_BY_HAND, STEPS = 1500, 100, 30
GUIDELINES = "Prefer the review that is kinder to the film and still makes sense."
UNSEEN_OPENINGS, REPLIES_TESTED = 32, 192
REPLY_TOKENS = 20
REPLIES_COMPARED = 4


def main(settings: Demo, run: Run) -> dict[str, Any]:
    by_hand = settings.teacher == "human"
    labels, backbone = (LABELS_BY_HAND, None) if by_hand else (LABELS, EMBEDDER)
    settings = run.decide(settings, model=MODEL, labels=labels, steps=STEPS, reward_backbone=backbone)
    lines = (files(__package__) / "openings.txt").read_text(encoding="utf-8").splitlines()
    openings = [{"prompt": line} for line in lines]
    seen, unseen = openings[:-UNSEEN_OPENINGS], openings[-UNSEEN_OPENINGS:]
    shared = {option.name: getattr(settings, option.name) for option in Hardware.options()} | {"seed": settings.seed}
    aligning = {"model": settings.model, "prompts": seen, "max_new_tokens": REPLY_TOKENS, **shared}
    feedback, reward, policy = run.path / "feedback.db", run.path / "reward", run.path / "policy"

    if by_hand:
        task = {**aligning, "reward_backbone": settings.reward_backbone}
        fitted = in_a_loop(settings, run, LABELS_BY_HAND, GUIDELINES, task)
    else:
        notice(f"A simulated teacher, the classifier {settings.judge}, compares {settings.labels} pairs of replies.")
        if not feedback.exists():
            _ask_teacher(settings, run, seen, feedback)
        notice("A reward model learns from those preferences alone.")
        fitting = {"data": feedback, "model": settings.reward_backbone, "epochs": 1, "out": reward}
        fitted = complete(resolve(Fit, fitting | shared), fit.main)
        notice("The policy trains on that reward model alone.")
        complete(
            resolve(Align, {**aligning, "reward": reward, "steps": settings.steps, "held_out": 0, "out": policy}),
            train_align,
        )
    notice("The classifier judges replies to openings that neither model has seen.")
    testing = {"run": policy, "prompts": unseen, "judge": settings.judge, "samples": REPLIES_TESTED}
    judged = eval.main(resolve(Eval, testing | shared))
    return {
        "teacher": "human" if by_hand else f"simulated by {settings.judge}",
        "labels": settings.labels,
        "reward_accuracy": fitted.get("accuracy"),
        "length_baseline": fitted.get("length_baseline"),
        **{name: judged[name] for name in ("kl", "before", "after", "examples")},
    }


def _ask_teacher(settings: Demo, run: Run, openings: list[dict[str, str]], file: Path) -> None:
    """Every pair of a few replies to each opening."""
    assert settings.labels
    classifier = open_reward_model(settings.judge, settings, Aggregation())
    decoder, _ = reopen(settings.model, Compute.choose(settings), {})
    run.begin()

    def kindness(shown: Sequence[Behaviour]) -> list[StepRewards]:
        replies = [each.item for each in shown if isinstance(each.item, Reply)]
        return [[score] for score in classifier.rewards(replies, "judging")]

    prompts = prepare(read_prompt_rows(None, [openings], {}), decoder, False, REPLY_TOKENS, None)
    needed = math.ceil(settings.labels / math.comb(REPLIES_COMPARED, 2))
    replies = TextSource(decoder, prompts, REPLY_TOKENS, 1.0).replies(
        needed, REPLIES_COMPARED, settings.seed, "sampling"
    )
    groups = (replies[at : at + REPLIES_COMPARED] for at in range(0, len(replies), REPLIES_COMPARED))
    questions = [Question("preference", pair) for group in groups for pair in combinations(group, 2)]
    teacher = SimulatedTeacher(Origin(f"simulated by {settings.judge}", "simulation", source="tiller demo"), kindness)
    answers = teacher.answer(questions[: settings.labels], random_numbers(settings.seed, "teacher"))
    with atomic(file) as draft, Store(draft, create=True) as store:
        store.add([[replace(each, origin=teacher.origin) for each in answers if each]])
