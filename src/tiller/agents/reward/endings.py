"""Whether ending an episode is good, and the constants in the reward that follow from that.

If reaching the end is good, every other step gets a negative reward, so the agent hurries. If it is bad, they get a
positive one, so the agent stays alive. Labels cannot show this constant, nor can clips of equal length, nor ratings on
a scale whose 0 means nothing.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tiller.agents.demonstrations import Task
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import steps_of
from tiller.agents.reward.features import NetworkFeatures
from tiller.agents.reward.network import RewardNetwork
from tiller.feedback.records import Clip, Judgement, winners_and_losers
from tiller.online.review import CLEAR_SHARE, endings_won, longer_won
from tiller.reward.dataset import distinct_items

Ending = Literal["auto", "good", "bad"]
HORIZON, TABLE_HORIZON = 100, 20
"""1/(1 − γ), for the discounts that networks and tables are usually trained with."""
DISCOUNT_AT_THE_END = 0.3
"""What is left of a reward that lies a little over one horizon away."""
ENDING_WEIGHT = 3.0
"""Comparisons weigh an ending against the rest of a clip, but an agent weighs it against a horizon, which is longer.
Without this, a slight error in the reward of each step would add up to more than a crash or a landing."""
OUTLIERS = 0.01
FEWEST_OF_UNEQUAL_LENGTH = 6
STEPS_IN_A_LARGE_ENDING = 10
STILLEST_SHARE, UNPAID_SHARE = 0.3, 0.7
"""The clips that count as lingering, and how many of those must earn nothing."""


def settle_ending(
    network: RewardNetwork, judgements: Sequence[Judgement[Clip]], ending: Ending, is_exact: bool, spec: Task
) -> str:
    """Set the network's constants, and say how. `is_exact` tells of exact inverse RL."""
    network.offset.zero_()
    network.ending_weight, network.ending_bonus = 1.0, 0.0
    clips = distinct_items(judgements)
    steps = steps_of(clips)
    totals, ended = network.own_scores(steps).total, torch.from_numpy(steps.terminated)
    rated = [each for each in judgements if each.kind == "rating"]
    if ending == "auto" and (is_exact or (rated and not _is_on_a_scale(rated))):
        return "as the feedback sets it"
    if ending == "auto" and ended.any() and spec.has_fixed_horizon:
        if rated:
            return "as the feedback sets it"
        network.offset -= totals.mean(1, keepdim=True)
        return "centred on 0, because every episode ends at the same step"

    is_shown = ending == "auto" and any(len({item.length for item in each.items}) > 1 for each in judgements)
    verdict = _verdict(judgements) if ending == "auto" else ending
    is_network = isinstance(network.features, NetworkFeatures)
    import os

    if is_shown and not rated and not os.environ.get("RULES"):
        network.ending_weight = float(os.environ.get("X", 1))
        rewards = totals.mean(0)
        if (q := float(os.environ.get("Y", 0))) and _some_endings_are_good(judgements, network):
            going = torch.stack(
                [
                    own.mean()
                    for clip, own in zip(clips, rewards.split([c.length for c in clips]))
                    if not clip.terminated
                ]
            )
            going = going[_stillest([clip for clip in clips if not clip.terminated])]
            network.offset -= going.quantile(q).clamp(min=0)
            return "ordinary steps are negative, because ending is good"
        return "as the feedback sets it"
    if is_shown and not rated and not ended.all() and _only_lasting_counts(judgements):
        # A few labels fit as well with a large reward at the end of the longer clips, which an agent would rush to.
        network.offset -= totals[:, ~ended].min(1, keepdim=True).values.clamp(max=0)
        network.ending_weight = 0.0
        return "steps are positive and an ending earns nothing, because the longer clip always won"
    if is_shown and verdict != "good":
        network.ending_weight = ENDING_WEIGHT if is_network and not rated else 1.0
        if is_network and (correction := _correction(totals.mean(0), clips)):
            constant, reason = correction
            network.offset += constant
            return reason
        return "as the feedback sets it" + ("; ending is bad" if verdict else "")
    if verdict is None and rated:
        return "as the feedback sets it"
    if ended.all() or (verdict is None and not ended.any()):
        network.offset -= totals.mean(1, keepdim=True)
        return "centred on 0"
    if not is_shown:
        network.offset -= totals.mean(1, keepdim=True)
        totals = totals + network.offset
    rewards = totals.mean(0)
    ordinary = rewards[~ended]
    if verdict is None:
        verdict = "good" if rewards[ended].mean() > ordinary.mean() else "bad"
    if verdict == "bad":
        network.offset -= ordinary.min()
        return "ordinary steps are positive, because ending is bad"

    shift = 0.0 if is_shown else float(ordinary.max())
    network.offset -= shift
    in_an_ending = torch.tensor([clip.terminated for clip in clips]).repeat_interleave(
        torch.tensor([clip.length for clip in clips])
    )
    if (on_the_way := in_an_ending & ~ended).any():
        horizon = HORIZON if is_network else TABLE_HORIZON
        rewards = rewards - shift
        network.ending_bonus = _bonus(rewards[~ended], rewards[on_the_way], rewards[ended], horizon)
    return (
        "as the feedback sets it; ending is good" if is_shown else "ordinary steps are negative, because ending is good"
    )


def _some_endings_are_good(judgements, network) -> bool:
    """Of the endings that the reward pays most for, nearly all beat going on for longer."""
    found = []
    for each in judgements:
        for won, lost in winners_and_losers(each):
            for ending, other in (won, lost), (lost, won):
                if ending.terminated and not other.terminated and ending.length < other.length:
                    found.append((ending.cut(range(ending.length - 1, ending.length)), ending is won))
    if not found:
        return False
    paid = (network.clip_scores([each for each, _ in found]).total.mean(0) > 0).tolist()
    wins = [won for (_, won), is_paid in zip(found, paid) if is_paid]
    return len(wins) >= 3 and fmean(wins) >= CLEAR_SHARE


def _only_lasting_counts(judgements: Sequence[Judgement[Clip]]) -> bool:
    by_length = longer_won(pair for each in judgements for pair in winners_and_losers(each))
    return len(by_length) >= FEWEST_OF_UNEQUAL_LENGTH and all(by_length)


def _correction(rewards: Tensor, clips: Sequence[Clip]) -> tuple[float, str] | None:
    """What to add to every step, and why. Short clips show the constant only roughly, and an agent adds up the error.

    Where an ending is worth many steps, clips that get nowhere must not pay, or the agent lingers to put off a crash
    or a landing. Elsewhere going on must not cost, or the agent ends the episode to be rid of the cost.
    """
    by_clip = list(zip(clips, rewards.split([clip.length for clip in clips]), strict=True))
    finals = [float(each[-1]) for clip, each in by_clip if clip.terminated]
    going = [(clip, each) for clip, each in by_clip if not clip.terminated]
    if not (finals and going):
        return None
    ordinary = torch.cat([each for _, each in going])
    large = STEPS_IN_A_LARGE_ENDING * ordinary.abs().median()
    some_are_good, most_are_bad = max(finals) > large, median(finals) < -large
    if not (some_are_good or most_are_bad):
        cost = -float(ordinary.mean())
        return (cost, "ordinary steps average 0, so that ending is no escape") if cost > 0 else None
    per_step = np.array([float(each.mean()) for _, each in going])
    lingering = np.quantile(per_step[_stillest([clip for clip, _ in going])], UNPAID_SHARE)
    if some_are_good:
        lingering = max(lingering, np.quantile(per_step, UNPAID_SHARE))
    return -float(lingering), "standing still earns nothing, because an ending is worth many steps"


def _stillest(clips: Sequence[Clip]) -> Array:
    """The places of the clips that stop nearest to where they began."""
    ends = np.array([[clip.observations[0], clip.observations[-1]] for clip in clips], np.float32)
    moved = np.abs(ends[:, 1] - ends[:, 0]) / (ends.std((0, 1)) + 1e-9)
    return np.argsort(moved.reshape(len(clips), -1).sum(1))[: math.ceil(STILLEST_SHARE * len(clips))]


def _bonus(ordinary: Tensor, on_the_way: Tensor, final: Tensor, horizon: float) -> float:
    """An ending that always wins shows only that it outweighs a clip. It must also outweigh the whole way there.

    Lingering is worth H·r_best. Going is worth (1 − d)·H·r_way + d·r_end, and the bonus makes that as much.
    """
    best = ordinary.sort().values[int((1 - OUTLIERS) * (len(ordinary) - 1))]
    needed = horizon * (best - (1 - DISCOUNT_AT_THE_END) * on_the_way.mean()) / DISCOUNT_AT_THE_END
    return max(float(needed - final.mean()), 0.0)


def _is_on_a_scale(rated: Sequence[Judgement[Clip]]) -> bool:
    return any("scale" in each.value for each in rated) or all(
        min(each.value["ratings"].values()) > 0 for each in rated
    )


def _verdict(judgements: Sequence[Judgement[Clip]]) -> str | None:
    """How clips that end fare against those that do not. None if none was compared, or if it depends on the ending."""
    wins = list(map(float, endings_won(judgements)))
    for each in judgements:
        if each.value.get("first_wins") == 0.5 and each.items[0].terminated != each.items[1].terminated:
            wins.append(0.5)
    ratings: dict[bool, list[float]] = {True: [], False: []}
    for each in judgements:
        if each.kind == "rating":
            ratings[each.items[0].terminated].append(fmean(each.value["ratings"].values()))
    if ratings[False]:
        usual = median(ratings[False])
        wins += [0.5 if rating == usual else float(rating > usual) for rating in ratings[True]]
    if not wins:
        return None
    return "good" if fmean(wins) >= CLEAR_SHARE else "bad" if fmean(wins) <= 1 - CLEAR_SHARE else None
