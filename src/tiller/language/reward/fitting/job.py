"""What `tiller fit` does for text: choose a backbone, divide the data, fit, test and save."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.cleaning import RateCritiques, clean_feedback, without_collapsed
from tiller.feedback.files.rows import Row
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import Judgement, Reply
from tiller.feedback.splits import record_seen
from tiller.language.generation.prompts import in_form
from tiller.language.models.compute import Compute
from tiller.language.reward.backbones.base import Backbone
from tiller.language.reward.backbones.choice import (
    MULTILINGUAL,
    are_answers,
    choose_backbone,
    is_fluent,
    new_backbone,
    why_unreadable,
)
from tiller.language.reward.fitting.head import takes_length_out
from tiller.language.reward.fitting.learner import TextRewardLearner
from tiller.language.reward.fitting.negatives import with_negatives
from tiller.language.reward.storage import load_backbone, load_readout, read_card, save_reward_model
from tiller.reward.dataset import distinct_items, objective_names, require_objectives
from tiller.reward.plan import plan_fit, require_one_test
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.runs.models import locate_model
from tiller.settings.rewards import Fit


def fit_text_reward(settings: Fit, run: Run, rate_critiques: RateCritiques) -> dict[str, Any]:
    """Fit a reward model to the feedback that the settings name, save it in the run, and return its figures."""
    _require_options_that_agree(settings)
    given, left_out = clean_feedback(read_feedback(run, "data", settings, Reply), settings, rate_critiques)
    test, _ = clean_feedback(read_feedback(run, "eval_data", settings, Reply), settings, rate_critiques)
    replies, compute, is_chosen = distinct_items(given), Compute.for_training(settings), settings.model is None
    if is_chosen:
        name, reason = choose_backbone(replies, compute)
        notice(f"The backbone is {name}: {reason}. --model names another.")
        settings = run.decide(settings, model=name)
    folder, origin = locate_model(str(settings.model), "reward")
    card = read_card(folder)
    names = require_objectives(given, card["objectives"], str(settings.model)) if card else objective_names(given)
    was_chat = True if origin and origin.settings.get("chat") else None
    settings = run.decide(settings, chat=was_chat, debias_length=takes_length_out(given, names))
    head = _head(settings, run, card, is_chosen)

    def open_backbone() -> Backbone:
        torch.manual_seed(settings.seed)  # a classifier may have a hidden layer that the files lack
        if card:
            return load_backbone(folder, card, compute, settings.max_seq_len)
        return new_backbone(folder, head, compute, settings.max_seq_len, replies, settings.chat)

    backbone = open_backbone()
    run.settings["head"] = backbone.kind
    if head == "auto" and not card:
        _explain_the_head(backbone, replies)
    if unreadable := why_unreadable(backbone.tokenizer, replies):
        notice(f"{unreadable}. {MULTILINGUAL} reads about 50 languages.")
    elif not (is_chosen or card or is_fluent(backbone.tokenizer, replies)):
        notice(f"This model spells out many of these words, so it may not know their language; {MULTILINGUAL} may.")

    encode = cache(lambda reply: backbone.encode([reply])[0])

    def tokens(judgement: Judgement[Reply]) -> Sequence[object]:
        with Row(judgement.where, {}).blamed():
            return list(map(encode, judgement.items))

    given = [
        replace(each, items=tuple(in_form(item, backbone.join == "chat") for item in each.items)) for each in given
    ]
    usable = without_collapsed(given, tokens, backbone.limit)
    encode.cache_clear()
    negatives = partial(with_negatives, seed=settings.seed)
    plan, settings = plan_fit(settings, run, usable, test, not _asks_for_tuning(settings), negatives)
    if not plan.training:
        raise TillerError("texts with no prompt and no verdict give nothing to compare; add labels, or use tiller sft")
    earlier = load_readout(folder, card).as_a_start(settings.ensemble) if card else None
    learner = TextRewardLearner(backbone, open_backbone, earlier, names, plan, settings)
    learner.prepare(has_a_time_limit=(is_chosen or bool(plan.folds)) and not _asks_for_tuning(settings))
    if is_chosen and not learner.may_tune:
        run.settings["backbone"] = "frozen"  # a resumed run would take the model for the user's choice
    if settings.find_token_budget and not settings.token_budget:
        run.decide(settings, token_budget=backbone.fill_memory())
    run.config["hardware"] = backbone.compute.as_recorded()

    run.begin()
    began = time.perf_counter()
    fit = learner.fit(run)
    record_seen(run, plan.training)
    with atomic(run.model) as draft:
        save_reward_model(backbone, fit.readout, draft)
    figures = learner.test(fit)
    return {
        **figures,
        "objectives": names if len(names) > 1 else [],
        "labellers": fit.labellers,
        **plan.counts,
        "dropped": len(given) - len(usable),
        **left_out,
        **({"unreadable": unreadable} if unreadable else {}),
        "model": str(settings.model),
        "head": backbone.kind,
        "backbone": "tuned" if learner.tuned else "frozen",
        "join": backbone.join,
        "length_taken_out": bool(settings.debias_length),
        "seconds": time.perf_counter() - began,
    }


def _require_options_that_agree(settings: Fit) -> None:
    if (settings.lora_rank or settings.quantise) and (settings.keep_every or settings.shard):
        raise TillerError("in fit, --keep-every and --shard need whole weights; leave out --lora-rank and --quantise")
    require_one_test(settings)


def _head(settings: Fit, run: Run, card: dict[str, Any] | None, is_chosen: bool) -> Any:
    if card and settings.head not in ("auto", card["head"]):
        raise TillerError(f"{settings.model} has a {card['head']} head, which it keeps; leave out --head")
    if settings.head != "auto":
        return settings.head
    began_in_format_1 = "head" not in run.settings
    return "classifier" if settings.backbone == "tuned" or began_in_format_1 else "pooled" if is_chosen else "auto"


def _explain_the_head(backbone: Backbone, replies: Sequence[Reply]) -> None:
    if backbone.kind == "pooled":
        notice("A pooled head is scored by Tiller; --head classifier makes a weaker one that transformers opens alone.")
    elif are_answers(replies):
        notice("If these are English chat replies, leave out --model: on those, an encoder seldom beats length.")


def _asks_for_tuning(settings: Fit) -> bool:
    return settings.backbone == "tuned" or bool(settings.lr or settings.epochs or settings.lora_rank)
