import math
from dataclasses import replace
from itertools import product

import pytest
import torch
from bandit import PAYS, Bandit
from torch.testing import assert_close

from tiller.errors import RewardError
from tiller.training import algorithms

ALGORITHMS = {name: getattr(algorithms, name)() for name in ("reinforce", "rloo", "grpo", "ppo")}
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)


def expected_and_exact_gradient(algorithm):
    """Enumerate every pair of two-step episodes."""
    bandit = Bandit(horizon=2, group_size=2)
    episodes = torch.tensor(list(product(range(3), repeat=2)))
    chances = bandit.log_probs(episodes).sum(1).exp()
    (exact,) = torch.autograd.grad(-(chances * bandit.play(episodes).rewards.sum(1)).sum(), bandit.logits)
    expected = sum(
        chances[list(pair)].detach().prod() * bandit.gradient(algorithm, bandit.play(episodes[list(pair)]))
        for pair in product(range(9), repeat=2)
    )
    return expected, exact


@pytest.mark.parametrize("baseline", ["none", "mean", "value"])
@pytest.mark.parametrize("reward_to_go", [False, True])
def test_reinforce_is_unbiased(reward_to_go, baseline):
    assert_close(*expected_and_exact_gradient(algorithms.reinforce(1.0, reward_to_go, baseline)))


def test_rloo_is_unbiased():
    assert_close(*expected_and_exact_gradient(algorithms.rloo()))


def test_normalising_is_biased_as_the_docs_say():
    expected, exact = expected_and_exact_gradient(algorithms.reinforce(normalise=True))
    assert not torch.allclose(expected, exact, atol=0.01)


@each_algorithm
def test_training_converges_to_the_tilted_reference(algorithm):
    reference, beta = torch.tensor([0.6, 0.1, 0.3]), 0.5
    bandit = Bandit(episodes=128, reference=reference)
    loop = bandit.loop(algorithm, kl_beta=beta)
    for step in range(200):
        loop.rate_scale = 1 - step / 200
        loop.update(step)
    assert_close(bandit.logits[0].softmax(0), (reference.log() + PAYS / beta).softmax(0), atol=0.01, rtol=0)


@each_algorithm
def test_without_a_penalty_the_best_arm_takes_all(algorithm):
    bandit = Bandit()
    loop = bandit.loop(algorithm)
    for step in range(100):
        loop.update(step)
    assert bandit.logits[0].softmax(0)[1] > 0.95


@pytest.mark.parametrize("make", [algorithms.ppo, algorithms.grpo])
def test_the_clip_holds_a_policy_near_the_one_that_played(make):
    def after_many_passes(clip):
        bandit = Bandit(episodes=256)
        before = bandit.logits.detach().softmax(-1)
        metrics = bandit.loop(make(surrogate=algorithms.clipped(clip)), rate=0.003, epochs=250).update(0).metrics
        return float((bandit.logits.detach().softmax(-1) / before)[0, PAYS.argmin()]), metrics["clipped"]

    (ratio, clipped), (free_ratio, never) = after_many_passes(0.2), after_many_passes(1e9)
    assert ratio == pytest.approx(1 - 0.2, abs=0.03) and clipped > 0.2
    assert free_ratio < 0.6 and never == 0


def test_a_kl_target_is_reached():
    loop = Bandit(episodes=32, reference=torch.ones(3) / 3).loop(algorithms.rloo(), 0.1, kl_beta=3.0, kl_target=0.2)
    measured = [loop.update(step).metrics["kl"] for step in range(300)]
    assert sum(measured[-100:]) / 100 == pytest.approx(0.2, abs=0.05)


@each_algorithm
def test_micro_batches_do_not_change_the_gradient(algorithm):
    rollout = Bandit(horizon=4).collect(0)
    whole, *split = (Bandit(horizon=4, micro_batch=size).gradient(algorithm, rollout) for size in (1000, 7, 1))
    for gradient in split:
        assert_close(gradient, whole)


@pytest.mark.parametrize("algorithm", [algorithms.ppo(), algorithms.reinforce(normalise=True)])
def test_one_episode_of_one_step_stays_finite(algorithm):
    bandit = Bandit(episodes=1, group_size=1)
    metrics = bandit.loop(algorithm, minibatches=4).update(0).metrics
    assert all(map(math.isfinite, metrics.values())) and bandit.logits.isfinite().all()


def test_an_infinite_reward_stops_before_the_update():
    bandit = Bandit()
    rollout, before = bandit.collect(0), bandit.logits.detach().clone()
    bandit.collect = lambda step: replace(rollout, rewards=rollout.rewards.index_fill(0, torch.tensor(5), math.inf))
    with pytest.raises(RewardError, match="episode 5"):
        bandit.loop(algorithms.rloo()).update(0)
    assert torch.equal(bandit.logits, before)


def drawn_by(sampler, bandit):
    """Every pair of one-step episodes that another policy could draw, with its chance."""
    for arms in product(range(3), repeat=2):
        arms = torch.tensor(arms)[:, None]
        yield sampler[arms].prod(), replace(bandit.play(arms), sampler_log_probs=sampler[arms].log())


def test_the_importance_weight_removes_a_samplers_bias_up_to_its_cap():
    bandit, algorithm = Bandit(group_size=2), algorithms.reinforce(baseline="none")
    chances = bandit.logits[0].softmax(0)
    for sampler in torch.tensor([0.45, 0.25, 0.3]), torch.tensor([0.6, 0.05, 0.35]):
        expected = sum(chance * bandit.gradient(algorithm, rollout) for chance, rollout in drawn_by(sampler, bandit))
        counted = chances.detach().minimum(2 * sampler)
        assert counted.equal(chances) == bool(sampler[1] == 0.25)
        assert_close(expected, *torch.autograd.grad(-(counted * PAYS * chances.log()).sum(), bandit.logits, None, True))


def test_a_samplers_rounding_is_not_charged_as_kl():
    bandit = Bandit()
    bandit.reference = bandit.logits[0].detach().softmax(0)
    exact = bandit.collect(0)
    bandit.collect = lambda _: replace(exact, sampler_log_probs=exact.sampler_log_probs + 0.1, trainer_log_probs=None)
    metrics = bandit.loop(algorithms.rloo(), kl_beta=1.0).update(0).metrics
    assert metrics["kl"] == pytest.approx(0, abs=1e-6) and metrics["sampler_gap"] == pytest.approx(0.1, abs=1e-6)
