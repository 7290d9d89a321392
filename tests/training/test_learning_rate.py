import math

import pytest
import torch
from bandit import Bandit
from torch.testing import assert_close

from tiller.training import algorithms
from tiller.training.learning_rate import RateControl, RateSchedule, StepCap, effective_length
from tiller.training.optimiser import Optimiser


def distances(rate, rate_control):
    """The exact KL of each of the first updates."""
    bandit, found = Bandit(episodes=512, group_size=16), []
    loop = bandit.loop(algorithms.grpo(), rate, rate_control=rate_control)
    for step in range(12):
        before = bandit.logits.detach().log_softmax(-1)
        loop.update(step)
        found.append(float((before.exp() * (before - bandit.logits.detach().log_softmax(-1))).sum()))
    return found


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.6])
def test_updates_keep_to_the_budget_whatever_the_rate(rate):
    controlled = distances(rate, RateControl(budget := 0.002))
    assert max(controlled) < 2.5 * budget and sum(controlled[-4:]) / 4 == pytest.approx(budget, rel=0.35)


def test_at_a_fixed_rate_they_do_not():
    assert distances(0.6, None)[0] > 0.1


def test_the_multiplier_by_hand():
    rate_control = RateControl(0.16, multiplier=1.0)
    assert rate_control.adjust(0.16 / 1.2**4) == 0 and rate_control.multiplier == pytest.approx(1.2)
    assert rate_control.adjust(0.16 * 16) == pytest.approx(0.75) and rate_control.multiplier == pytest.approx(0.3)
    assert rate_control.adjust(0.0) == 0 and rate_control.multiplier == pytest.approx(0.6)


def test_a_cap_cuts_each_update_back_and_leaves_the_multiplier_to_warm_up():
    assert max(distances(0.6, StepCap(0.002))) < 0.003
    cap = StepCap(0.1)
    assert [(cap.adjust(kl), cap.multiplier) for kl in (0.4, 0.1, 0.0, 1.6)] == [
        (0.5, 0.5),
        (0, 1),
        (0, 1),
        (0.75, 1),
    ]


def test_a_long_episode_with_one_choice_counts_as_a_short_one():
    assert [effective_length(60, entropy) for entropy in (0.0, 1.0, 50.0)] == [2, 5, 60]


def test_momentum_that_is_taken_back_carries_the_next_step_less_far():
    moves = []
    for with_momentum in False, True:
        weight = torch.zeros(1, requires_grad=True)
        optimiser = Optimiser(([weight], 0.1), max_grad_norm=0)
        weight.grad = torch.ones(1)
        optimiser.step()
        optimiser.take_back(0.75, with_momentum)
        weight.grad = torch.zeros(1)
        optimiser.step()
        moves.append(weight.item() + 0.025)
    assert moves[1] == pytest.approx(moves[0] / 4) and moves[0] < 0


@pytest.mark.parametrize(("moments", "error"), [(torch.float32, 1e-6), (torch.bfloat16, 1e-3)])
def test_a_step_that_is_partly_taken_back_equals_a_smaller_one(moments, error):
    ends = []
    for scale, share in (1.0, 0.75), (0.25, 0.0):
        weight, generator = torch.zeros(50, requires_grad=True), torch.Generator().manual_seed(0)
        optimiser = Optimiser(([weight], 0.1), max_grad_norm=1, moments=moments)
        for own in 1.0, 1.0, scale:
            weight.grad = torch.randn(50, generator=generator)
            optimiser.step(own)
        optimiser.take_back(share)
        ends.append(weight.detach())
    assert_close(*ends, atol=error, rtol=0)


def test_moments_that_were_kept_in_float32_give_the_same_next_step():
    weights = [torch.zeros(1, requires_grad=True) for _ in range(2)]
    wide, narrow = (
        Optimiser(([weight], 0.1), max_grad_norm=0, moments=moments)
        for weight, moments in zip(weights, (torch.float32, torch.bfloat16), strict=True)
    )
    for _ in range(30):
        weights[0].grad = torch.ones(1)
        wide.step()
    narrow.load_state_dict(wide.state_dict())
    weights[1].grad = torch.ones(1)
    narrow.step()
    assert weights[1].item() == pytest.approx(-3.1, abs=0.002)


def test_schedules_by_hand():
    def shares(*shape):
        return list(map(RateSchedule(4, *shape).at, range(4)))

    assert shares() == [1] * 4
    assert shares(4) == [0.25, 0.5, 0.75, 1]
    assert shares(2, "linear") == [0.5, 0.75, 0.5, 0.25]
    assert shares(0, "cosine") == pytest.approx([1, (2 + math.sqrt(2)) / 4, 0.5, (2 - math.sqrt(2)) / 4])
