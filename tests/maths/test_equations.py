import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from tiller.maths import advantages, kl, likelihoods, losses, returns, statistics

seeds = st.integers(0, 10_000)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def test_returns():
    rewards = tensor([[1.0, 2.0, 4.0]])
    assert returns.reward_to_go(rewards, 0.5).tolist() == [[3, 4, 4]]
    assert returns.episode_return(rewards, 0.5).tolist() == [[3, 3, 3]]
    assert returns.reward_to_go(rewards, 0.5, tensor([[False, True, False]])).tolist() == [[2, 2, 4]]


def test_mean_baseline_uses_the_other_episodes_that_are_still_going():
    mask = tensor([[True, True], [True, False], [True, True]])
    baseline = advantages.mean_baseline(tensor([[1.0, 10.0], [2.0, 99.0], [6.0, 20.0]]), mask)
    assert baseline[mask].tolist() == [4, 20, 3.5, 1.5, 10]


def test_normalise_ignores_padding():
    assert advantages.normalise(tensor([[1.0, 3.0, 99.0]]), tensor([[True, True, False]])).tolist() == [[-1, 1, 0]]


def test_gae_by_hand():
    last = tensor([[False, True]])
    arguments = tensor([[1.0, 2.0]]), tensor([[4.0, 2.0]]), tensor([[2.0, 8.0]])
    assert advantages.gae(*arguments, last, last, 0.5, 0.5).tolist() == [[-2, 0]]
    assert advantages.gae(*arguments, last & False, last, 0.5, 0.5).tolist() == [[-1, 4]]


@given(seeds, st.floats(0, 1))
def test_gae_reduces_to_its_two_ends(seed, gamma):
    rewards, values = noise(seed, 2, 3, 5)
    after, last = values.roll(-1, 1), (torch.arange(5) == 4).expand(3, 5)
    whole, single = (advantages.gae(rewards, values, after, last, last, gamma, lam) for lam in (1.0, 0.0))
    assert_close(whole, returns.reward_to_go(rewards, gamma) - values, atol=1e-6, rtol=1e-6)
    assert_close(single, rewards + gamma * after * ~last - values)


def test_group_advantages_by_hand():
    rewards = tensor([[1.0, 2.0, 3.0]])
    assert advantages.leave_one_out(rewards).tolist() == [[-1.5, 0, 1.5]]
    assert_close(advantages.group_advantage(rewards), tensor([[-1.0, 0, 1]]) / 1.0001)


def test_a_tied_groups_kl_penalty_stays_as_small_as_it_is():
    rewards = tensor([[0.0, 2.0, 4.0], [0.99, 1.0, 1.01]])
    for tied, divisor in ([False, True], 2.0001), ([True, True], 1.0001):
        found = advantages.group_advantage(rewards, tied=torch.tensor(tied))[1]
        assert_close(found, tensor([-0.01, 0, 0.01]) / divisor)


def test_what_groups_share_counts_twice_and_what_tells_them_apart_in_full():
    actions, groups = torch.tensor([7, 7, 7, 7, 3, 3, 5]), torch.tensor([0, 1, 2, 3, 0, 0, 1])
    found = advantages.without_the_shared(tensor([3.0, 1, 1, -1, 2, 4, -6]), actions, groups)
    assert_close(found, tensor([2.5, 0.5, 0.5, -1.5, 2, 4, -6]))


def test_likelihood_advantages_divide_by_the_chance_of_being_right():
    rewards = tensor([[1.0, 0, 0, 0], [1, 1, 1, 0], [7, 5, 5, 5]])
    found = advantages.likelihood_advantage(rewards, torch.ones(3, 4, dtype=torch.bool))
    assert_close(found, tensor([[3, -1, -1, -1], [1 / 3, 1 / 3, 1 / 3, -1], [3, -1, -1, -1]]), atol=2e-3, rtol=0)


@pytest.mark.parametrize("compare", [advantages.leave_one_out, advantages.group_advantage])
class TestGroups:
    def test_equal_rewards_give_exactly_zero(self, compare):
        assert not compare(tensor([[0.35] * 8])).any()

    def test_a_group_of_one_is_refused(self, compare):
        with pytest.raises(ValueError, match="two replies"):
            compare(torch.ones(3, 1))

    def test_a_constant_on_one_prompt_changes_nothing(self, compare):
        rewards = noise(0, 3, 4)
        assert_close(compare(rewards + tensor([[100.0], [0], [0]])), compare(rewards))


@pytest.mark.parametrize("count", [1, 8])
def test_normalising_equal_values_gives_exactly_zero(count):
    assert not advantages.normalise(torch.full((count, 1), 0.35), torch.ones(count, 1, dtype=torch.bool)).any()


def test_clipped_loss_by_hand():
    ratios, weights = tensor([1.5, 1.5, 0.5, 0.5]), tensor([1.0, -1.0, 1.0, -1.0])
    loss, clipped = losses.clipped_loss(ratios.log(), weights, 0.2, 0.3)
    assert_close(loss, tensor([-1.3, 1.5, -0.5, 0.8]))
    assert clipped.tolist() == [True, False, False, True]


@given(seeds)
def test_clipped_loss_has_the_gradient_of_reinforce_on_policy(seed):
    log_probs, weights = noise(seed, 6).requires_grad_(), noise(seed + 1, 6)
    clipped = losses.clipped_loss(log_probs - log_probs.detach(), weights, 0.2, 0.2)[0]
    plain = losses.reinforce_loss(log_probs, weights)
    assert_close(*(torch.autograd.grad(loss.sum(), log_probs) for loss in (clipped, plain)))


def test_value_loss_and_entropy_by_hand():
    assert losses.value_loss(tensor(1.0), tensor(4.0)) == 4.5
    assert float(losses.entropy(tensor([0.0, 0.0, -math.inf]))) == pytest.approx(math.log(2))


def test_extreme_logits_stay_finite():
    logits = tensor([1e4, -1e4, 0.0], requires_grad=True)
    total = losses.entropy(logits) + kl.exact_kl(logits, -logits) + likelihoods.bradley_terry(logits[1], logits[0])
    total.backward()
    assert total.isfinite() and logits.grad.isfinite().all()


def test_kl_by_hand():
    ours, theirs = tensor([0.5, 0.5]).log(), tensor([0.25, 0.75]).log()
    assert float(kl.exact_kl(ours, theirs)) == pytest.approx(0.5 * math.log(4 / 3))
    assert float(kl.k2(ours, theirs)[0]) == pytest.approx(math.log(2) ** 2 / 2)
    assert float(kl.k3(ours, theirs)[0]) == pytest.approx(math.log(2) - 0.5)


@given(seeds)
def test_k1_and_k3_are_unbiased(seed):
    ours, theirs = noise(seed, 2, 7).log_softmax(-1)
    for estimate in kl.k1, kl.k3:
        assert_close((ours.exp() * estimate(ours, theirs)).sum(), kl.exact_kl(ours, theirs))


@pytest.mark.parametrize(("measured", "factor"), [(60, 1.02), (6.6, 1.01), (6, 1), (0, 0.98)])
def test_adaptive_coefficient(measured, factor):
    assert kl.adapt_kl_coefficient(0.15, measured, 6, 1000, 10_000) == pytest.approx(0.15 * factor)


def test_bradley_terry_with_ties_and_margins():
    gap, zero = tensor(math.log(3)), tensor(0.0)
    assert float(likelihoods.bradley_terry(gap, zero)) == pytest.approx(-math.log(0.75))
    assert float(likelihoods.bradley_terry(gap, zero, 0.5)) == pytest.approx(-math.log(0.75 * 0.25) / 2)
    assert float(likelihoods.bradley_terry(gap, zero, margin=gap)) == pytest.approx(math.log(2))
    assert float(likelihoods.bradley_terry(zero, gap, 0.0, margin=gap)) == pytest.approx(math.log(2))


def test_a_slip_bounds_what_one_answer_can_cost():
    def loss(gap, chance):
        return float(likelihoods.with_slips(likelihoods.bradley_terry(tensor(gap), tensor(0.0)), tensor(chance)))

    assert loss(math.log(3), 0.0) == pytest.approx(-math.log(0.75))
    assert loss(math.log(3), 0.1) == pytest.approx(-math.log(0.9 * 0.75 + 0.1 * 0.25))
    assert loss(-500.0, 0.1) == pytest.approx(-math.log(0.1))


def test_dpo_by_hand():
    assert float(losses.dpo_loss(tensor(10 * math.log(3) + 1), tensor(1.0), 0.1)) == pytest.approx(-math.log(0.75))


@pytest.mark.parametrize(("first_wins", "expected"), [(1.0, 4.0), (0.0, 64.0), (0.5, 34.0)])
def test_ipo_by_hand(first_wins, expected):
    """The gap is 3, and the aim 1/2β is 5."""
    assert float(losses.ipo_loss(tensor(4.0), tensor(1.0), 0.1, first_wins)) == pytest.approx(expected)


def test_intervals_by_hand():
    assert statistics.mean_interval([1, 2, 3]) == pytest.approx([2 - 4.302653 / 3**0.5, 2 + 4.302653 / 3**0.5])
    assert statistics.share_interval(0.5, 100) == pytest.approx([0.40383, 0.59617], abs=1e-5)


def test_plackett_luce_by_hand():
    rewards = tensor([3.0, 2.0, 1.0]).log()
    assert float(likelihoods.plackett_luce(rewards)) == pytest.approx(-math.log(3 / 6 * 2 / 3))
    assert float(likelihoods.first_chosen(rewards)) == pytest.approx(-math.log(3 / 6))


@given(seeds)
def test_a_ranking_of_two_is_a_preference(seed):
    rewards = noise(seed, 2)
    assert_close(likelihoods.plackett_luce(rewards), likelihoods.bradley_terry(*rewards))


@given(seeds)
def test_the_three_labels_have_chances_that_sum_to_one(seed):
    reward, log_threshold = noise(seed, 2)
    chances = (-likelihoods.ordinal(reward, tensor([1.0, 0.0, -1.0]), log_threshold.exp())).exp()
    assert float(chances.sum()) == pytest.approx(1, abs=1e-6)
    assert float(chances[0]) == pytest.approx(float((reward - log_threshold.exp()).sigmoid()), abs=1e-6)


def test_a_gap_in_the_ratings_adds_no_loss_and_no_gradient():
    predictions = tensor([1.0, 5.0], requires_grad=True)
    (loss := likelihoods.gaussian(predictions, tensor([3.0, math.nan]))).backward()
    assert (loss.item(), predictions.grad.tolist()) == (2, [-2, 0])


def test_agreement_by_hand():
    assert statistics.rank_correlation([1, 2, 30], [1, 3, 2]) == pytest.approx(0.5)
    assert statistics.rank_correlation([1, 1], [1, 2]) is None
    assert statistics.partial_correlation(0.8, 0.6, 0.8) == pytest.approx(0.32 / 0.48)


@pytest.mark.parametrize(
    ("prompts", "gained", "lost"), [(4, 0.5, 0.0), (40, 0.97, 0.0), (40, 0.02, 0.0), (64, 0.3, 0.1)]
)
def test_the_interval_of_a_gain_in_accuracy_covers_the_truth_even_near_its_ends(prompts, gained, lost):
    leads = np.random.default_rng(0).choice([1, -1, 0], (300, prompts), p=[gained, lost, 1 - gained - lost]).tolist()
    low, high = np.array([statistics.gain_in_a_share_interval(each) for each in leads]).T
    assert ((low <= gained - lost) & (gained - lost <= high)).mean() > 0.93
    assert (low >= -1).all() and (low < high).all() and (high <= 1).all()
