"""`tiller fit`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from tiller.commands.inputs import read_input, sources
from tiller.commands.pairs import split, without_collapsed
from tiller.errors import TillerError
from tiller.feedback.records import Judgement, Reply
from tiller.feedback.rows import Row
from tiller.feedback.text_rows import COLUMNS, read_pair
from tiller.language.backbone import Backbone, Join
from tiller.language.compute import Compute
from tiller.language.prompts import in_form
from tiller.language.reward_fitting import TextFit
from tiller.language.reward_model import Readout, TextRewardModel, save_reward_model
from tiller.reward.assessment import assess
from tiller.reward.evidence import Evidence
from tiller.runs.files import atomic
from tiller.runs.folder import Run, locate_model
from tiller.settings.rewards import Fit


def main(settings: Fit, run: Run) -> dict[str, Any]:
    if settings.lora_rank and settings.keep_every:
        raise TillerError("--keep-every needs whole weights; leave out --lora-rank")
    given = [read_pair(row) for row in read_input(run, "data", sources(settings.data), COLUMNS)]
    test = [read_pair(row) for row in read_input(run, "eval_data", sources(settings.eval_data), COLUMNS)]
    folder, origin = locate_model(settings.model, "reward")
    settings = run.decide(settings, chat=bool(origin and origin.settings.get("chat")))
    compute = Compute.choose(settings)
    run.config["hardware"] = {"device": str(compute.device), "precision": compute.precision}
    torch.manual_seed(settings.seed)  # a classifier may have a hidden layer that the files lack
    join = _join([item for each in given for item in each.items], bool(settings.chat))
    backbone = Backbone(folder, compute, join, settings.max_seq_len, num_labels=1, ignore_mismatched_sizes=True)

    def tokens(judgement: Judgement) -> Sequence[object]:
        with Row(judgement.where, {}).blamed():
            return backbone.encode(judgement.items)

    given = [replace(each, items=tuple(in_form(item, join == "chat") for item in each.items)) for each in given]
    usable = without_collapsed(given, tokens, backbone.limit)
    training, test = split(usable, test, settings.held_out, settings.seed)
    evidence = Evidence(training, ["overall"])
    readout = Readout(evidence.names, backbone.width)

    run.begin()
    began = time.perf_counter()
    state = TextFit(backbone, readout, evidence, backbone.encode(evidence.items), settings, run).fit()
    seconds = time.perf_counter() - began
    with atomic(run.model) as draft:
        save_reward_model(backbone, readout, draft)

    items = Evidence(test, evidence.names).items
    rewards = TextRewardModel(backbone, readout)._rewards(items, "testing")
    return {
        **assess(test, {item.key: reward for item, reward in zip(items, rewards, strict=True)}),
        "trained_on": len(training),
        "held_out": len(test),
        "dropped": len(given) - len(usable),
        "backbone": state,
        "seconds": seconds,
    }


def _join(replies: Sequence[Reply], chat: bool) -> Join:
    forms = {isinstance(reply.prompt, str) for reply in replies if reply.prompt}
    return "chat" if chat or forms == {False} else "text" if False not in forms else "as given"
