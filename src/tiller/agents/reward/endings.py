"""Choosing the constant that is added to every step's reward, which decides whether an agent hurries or lingers.

Comparisons between episodes of different lengths determine that constant, and so do ratings in the reward's own units
and exact inverse RL. Labels do not, nor do clips of equal length, nor ratings on a scale whose 0 means nothing. The
constant then follows from whether ending an episode is good.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tiller.agents.demonstrations import AgentTask
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import steps_of
from tiller.agents.reward.features import NetworkFeatures
from tiller.agents.reward.network import RewardNetwork
from tiller.console import notice
from tiller.feedback.records import Clip, Judgement, winners_and_losers
from tiller.online.review import CLEAR_SHARE, endings_won
from tiller.reward.dataset import distinct_items

Ending = Literal["auto", "good", "bad"]
HORIZON, TABLE_HORIZON = 100, 20
"""1/(1 − γ), for the discounts that networks and tables are usually trained with."""
DISCOUNT_AT_THE_END = 0.3
"""What is left of a reward that lies a little over one horizon away."""
ENDING_WEIGHT = 3.0
"""An agent seeks out the reward's errors and adds them up over its horizon. They must not outweigh a good ending."""
OUTLIERS = 0.01
STILLEST_SHARE, UNPAID_SHARE = 0.3, 0.95
"""The clips that count as lingering, and how many of those must earn nothing."""
FEWEST_GOOD_ENDINGS, LEAST_GOOD_SHARE = 3, 0.2
"""While good endings are rarer, an agent that is hurried would settle for a bad one."""
AS_IT_IS = "as the feedback sets it"
CENTRED = "centred on 0"
"""The offset of a reward whose feedback shows nothing of what an ending is worth."""
Judgements = Sequence[Judgement[Clip]]


def settle_ending(
    network: RewardNetwork, judgements: Judgements, ending: Ending, is_exact: bool, task: AgentTask
) -> str:
    """Set a fitted network's `offset`, `ending_weight` and `ending_bonus`.

    Args:
        network: The network, which is changed in place.
        judgements: What it was fitted to.
        ending: The user's `--ending`.
        is_exact: Whether exact inverse RL fitted it to demonstrations.
        task: The environment, or what the clips show of it.

    Returns:
        A phrase that says what was done, for the result's "offset".
    """
    network.offset.zero_()
    network.ending_weight, network.ending_bonus = 1.0, 0.0
    clips, rated = distinct_items(judgements), [each for each in judgements if each.kind == "rating"]
    if ending != "auto":
        return _set_offset(network, clips, ending)
    can_end = any(each.terminated for each in clips) and not task.has_fixed_horizon
    if (rated and not (can_end and _is_on_a_scale(rated))) or (is_exact and not rated):
        return AS_IT_IS
    if rated or all(len({item.length for item in each.items}) == 1 for each in judgements):
        quality = (_ending_by_the_feedback(judgements) or _ending_by_the_reward(network, clips)) if can_end else None
        return _set_offset(network, clips, quality)
    if not (can_end and isinstance(network.features, NetworkFeatures) and _some_endings_are_good(network, judgements)):
        return AS_IT_IS
    going = [each for each in clips if not each.terminated]
    paid = network.own_scores(steps_of(going)).total.mean(0).split([each.length for each in going])
    lingering = torch.stack([paid[at].mean() for at in _stillest(going)])
    network.offset -= lingering.quantile(UNPAID_SHARE).clamp(min=0)
    network.ending_weight = ENDING_WEIGHT
    return "standing still earns nothing, because many endings are good"


def warn_if_nothing_ends(ending: Ending, task: AgentTask, judgements: Judgements = ()) -> None:
    """Tell the user who gave `--ending` if no episode is known to end early.

    It is no error, because a hard task may have an ending that neither random play nor the feedback has reached.
    """
    if ending == "auto":
        return
    ends = any(clip.terminated for each in judgements for clip in each.items) or task.can_terminate
    if not ends or task.has_fixed_horizon:
        notice(
            f"--ending {ending} has no effect on the best policy unless an episode can end early, "
            f"and no episode of {task.name} has been seen to."
        )


def _set_offset(network: RewardNetwork, clips: Sequence[Clip], quality: str | None) -> str:
    """Make ordinary steps negative if the `quality` of ending is "good", positive if "bad", and else centred on 0."""
    steps = steps_of(clips)
    totals, ended = network.own_scores(steps).total, torch.from_numpy(steps.terminated)
    network.offset -= totals.mean(1, keepdim=True)
    rewards = (totals + network.offset).mean(0)
    if quality is None or ended.all():
        return CENTRED
    if quality == "bad":
        network.offset -= rewards[~ended].min()
        return "ordinary steps are positive, because ending is bad"
    network.offset -= (best := rewards[~ended].max())
    in_an_ending = np.repeat([each.terminated for each in clips], [each.length for each in clips])
    if (on_the_way := torch.from_numpy(in_an_ending) & ~ended).any():
        horizon = HORIZON if isinstance(network.features, NetworkFeatures) else TABLE_HORIZON
        ordinary, going, final = (rewards[rows] - best for rows in (~ended, on_the_way, ended))
        network.ending_bonus = _bonus(ordinary, going, final, horizon)
    return "ordinary steps are negative, because ending is good"


def _ending_by_the_reward(network: RewardNetwork, clips: Sequence[Clip]) -> str:
    """Return "good" if terminal steps score above the others on average, and otherwise "bad"."""
    steps = steps_of(clips)
    rewards, ended = network.own_scores(steps).total.mean(0), torch.from_numpy(steps.terminated)
    return "good" if rewards[ended].mean() > rewards[~ended].mean() else "bad"


def _some_endings_are_good(network: RewardNetwork, judgements: Judgements) -> bool:
    """The reward pays for a fair share of the endings, and nearly all of those beat going on for longer."""
    found = [
        (ending.cut(range(ending.length - 1, ending.length)), ending is won)
        for each in judgements
        for won, lost in winners_and_losers(each)
        for ending, other in ((won, lost), (lost, won))
        if ending.terminated and not other.terminated and ending.length < other.length
    ]
    if not found:
        return False
    paid = network.own_scores(steps_of([last_step for last_step, _ in found])).total.mean(0) > 0
    wins = [has_won for (_, has_won), is_paid in zip(found, paid, strict=True) if is_paid]
    return len(wins) >= max(FEWEST_GOOD_ENDINGS, LEAST_GOOD_SHARE * len(found)) and fmean(wins) >= CLEAR_SHARE


def _stillest(clips: Sequence[Clip]) -> Array:
    """The places of the clips that stop nearest to where they began."""
    ends = np.array([[clip.observations[0], clip.observations[-1]] for clip in clips], np.float32)
    moved = np.abs(ends[:, 1] - ends[:, 0]) / (ends.std((0, 1)) + 1e-9)
    return np.argsort(moved.reshape(len(clips), -1).sum(1))[: math.ceil(STILLEST_SHARE * len(clips))]


def _bonus(ordinary: Tensor, on_the_way: Tensor, final: Tensor, horizon: float) -> float:
    """Return the bonus for a terminal step that makes finishing worth as much as lingering.

    Comparisons show only that an ending outweighs one clip, but it must also outweigh the whole way there. Over a
    horizon H, lingering is worth H·r_best. Going is worth (1 − d)·H·r_way + d·r_end, with d the discount at the end.
    """
    best = ordinary.sort().values[int((1 - OUTLIERS) * (len(ordinary) - 1))]
    needed = horizon * (best - (1 - DISCOUNT_AT_THE_END) * on_the_way.mean()) / DISCOUNT_AT_THE_END
    return max(float(needed - final.mean()), 0.0)


def _is_on_a_scale(rated: Judgements) -> bool:
    return any("scale" in each.value for each in rated) or all(
        min(each.value["ratings"].values()) > 0 for each in rated
    )


def _ending_by_the_feedback(judgements: Judgements) -> str | None:
    """Return "good" or "bad" if clips that end clearly beat, or lose to, those that do not. Otherwise return None."""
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
