"""What a demonstration is compared with."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tiller.console import notice
from tiller.feedback.records import Judgement, Reply
from tiller.reward.dataset import distinct_items

NEGATIVES = 2


def with_negatives(judgements: Sequence[Judgement[Reply]], seed: int) -> list[Judgement[Reply]]:
    """Give each demonstration some replies to beat, and drop one that has none.

    A demonstration was chosen over other replies to its prompt, or failing any, over replies to other prompts.
    """
    shown = {each.items[0].key for each in judgements if each.kind == "demonstration"}
    if not shown:
        return list(judgements)
    items, rng = distinct_items(judgements), random.Random(seed)
    alternatives = defaultdict(list)
    for item in items:
        if item.key not in shown:
            alternatives[item.prompt].append(item)
    kept = []
    for each in judgements:
        if each.kind == "demonstration":
            own = each.items[0]
            others = rng.sample(alternatives[own.prompt], min(NEGATIVES, len(alternatives[own.prompt])))
            if not others and own.prompt:
                drawn = rng.sample(items, min(NEGATIVES + 1, len(items)))
                others = [replace(other, prompt=own.prompt) for other in drawn if other.prompt != own.prompt][
                    :NEGATIVES
                ]
            if not others:
                continue
            each = replace(each, items=(own, *others))
        kept.append(each)
    if 0 < len(kept) < len(judgements):
        notice(f"Left out {len(judgements) - len(kept)} demonstrations that have nothing to be compared with.")
    return kept
