"""`tiller fit --model`."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tiller.commands.fit import remember, teachable
from tiller.commands.judgements import read_feedback, split, without_collapsed
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Judgement, Reply
from tiller.feedback.rows import Row
from tiller.language.backbone import Backbone, Join
from tiller.language.compute import Compute
from tiller.language.prompts import in_form
from tiller.language.readout import Readout
from tiller.language.reward_fitting import TextFit
from tiller.language.reward_model import CARD, FORMAT, TextRewardModel, load_readout, save_reward_model
from tiller.reward.assessment import assess, predictions
from tiller.reward.blend import Blend
from tiller.reward.evidence import Evidence, distinct_items, objective_names, require_objectives
from tiller.runs.files import atomic, read_versioned
from tiller.runs.folder import Run, locate_model
from tiller.settings.rewards import Fit

CONTRASTS = 2


def main(settings: Fit, run: Run) -> dict[str, Any]:
    if settings.lora_rank and (settings.keep_every or settings.shard):
        raise TillerError("in fit, --keep-every and --shard need whole weights; leave out --lora-rank")
    given, left_out = teachable(read_feedback(run, "data", settings, Reply), settings)
    test, _ = teachable(read_feedback(run, "eval_data", settings, Reply), settings)
    folder, origin = locate_model(str(settings.model), "reward")
    card = read_versioned(Path(folder, CARD), FORMAT) if Path(folder, CARD).exists() else None
    names = require_objectives(given, card["objectives"], str(settings.model)) if card else objective_names(given)
    settings = run.decide(settings, chat=bool(origin and origin.settings.get("chat")), debias_length=len(names) > 1)
    compute = Compute.for_training(settings)
    run.config["hardware"] = {"device": str(compute.device), "precision": compute.precision}
    torch.manual_seed(settings.seed)  # a classifier may have a hidden layer that the files lack
    join = card["join"] if card else _join(distinct_items(given), bool(settings.chat))
    backbone = Backbone(folder, compute, join, settings.max_seq_len, ignore_mismatched_sizes=True)
    backbone.clear_the_way()
    if settings.find_token_budget and not settings.token_budget:
        settings = run.decide(settings, token_budget=backbone.fill_memory())

    def tokens(judgement: Judgement[Reply]) -> Sequence[object]:
        with Row(judgement.where, {}).blamed():
            return backbone.encode(judgement.items)

    given = [replace(each, items=tuple(in_form(item, join == "chat") for item in each.items)) for each in given]
    usable = without_collapsed(given, tokens, backbone.limit)
    training, test = (
        with_contrast(side, settings.seed) for side in split(usable, test, settings.held_out, settings.seed)
    )
    if not training:
        raise TillerError("texts with no prompt and no verdict give nothing to compare; add labels, or use tiller sft")
    readout = (
        load_readout(folder).with_members(settings.ensemble)
        if card
        else Readout(names, backbone.width, settings.ensemble)
    )

    run.begin()
    began = time.perf_counter()
    fitting = TextFit(
        backbone, readout, card is not None, Evidence(training, names, settings.ensemble, settings.seed), settings, run
    )
    fitting.fit()
    seconds = time.perf_counter() - began
    remember(run, training)
    with atomic(run.model) as draft:
        save_reward_model(backbone, readout, draft)

    items = distinct_items(test)
    scores = TextRewardModel(backbone, readout, Blend())._scores(items, "testing", cached=not fitting.tuned)
    return {
        **assess(test, predictions(items, names, scores)),
        "objectives": names if len(names) > 1 else [],
        "gate": dict(zip(names, scores.weights.mean((0, 1)).tolist(), strict=True)) if len(names) > 1 and items else {},
        "labellers": fitting.labellers,
        "trained_on": len(training),
        "held_out": len(test),
        "dropped": len(given) - len(usable),
        **left_out,
        "backbone": "tuned" if fitting.tuned else "frozen",
        "join": backbone.join,
        "seconds": seconds,
    }


def _join(replies: Sequence[Reply], chat: bool) -> Join:
    forms = {isinstance(reply.prompt, str) for reply in replies if reply.prompt}
    return "chat" if chat or forms == {False} else "text" if False not in forms else "as given"


def with_contrast(judgements: Sequence[Judgement[Reply]], seed: int) -> list[Judgement[Reply]]:
    """A demonstration was chosen over other replies to its prompt, or failing any, over replies to other prompts."""
    shown = {each.items[0].key for each in judgements if each.kind == "demonstration"}
    if not shown:
        return list(judgements)
    items, rng = distinct_items(judgements), random.Random(seed)
    rivals = defaultdict(list)
    for item in items:
        if item.key not in shown:
            rivals[item.prompt].append(item)
    kept = []
    for each in judgements:
        if each.kind == "demonstration":
            own = each.items[0]
            others = rng.sample(rivals[own.prompt], min(CONTRASTS, len(rivals[own.prompt])))
            if not others and own.prompt:
                drawn = rng.sample(items, min(CONTRASTS + 1, len(items)))
                others = [Reply(own.prompt, other.text) for other in drawn if other.prompt != own.prompt][:CONTRASTS]
            if not others:
                continue
            each = replace(each, items=(own, *others))
        kept.append(each)
    if 0 < len(kept) < len(judgements):
        notice(f"Left out {len(judgements) - len(kept)} demonstrations that have nothing to be compared with.")
    return kept
