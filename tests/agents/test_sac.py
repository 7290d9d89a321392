from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from gymnasium import spaces
from probes import Aim, Forever
from torch.testing import assert_close

import tiller
from tiller.agents.algorithms.limits import Limits
from tiller.agents.algorithms.replay import ReplayBuffer
from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.policy import Architecture
from tiller.agents.networks.soft_actor import SoftActor
from tiller.agents.reward.functions import UserRewardFunction
from tiller.maths.soft_values import soft_policy_loss, soft_target, temperature_loss

QUICK = {"batch_size": 32, "network": [16, 16], "lr": 0.01, "gamma": 0.5}


def test_the_log_probability_is_that_of_a_squashed_gaussian():
    torch.manual_seed(0)
    space = FlatSpace(spaces.Box(-1, 1, (2,)))
    actor, features = SoftActor(space, space, Architecture((4,))), torch.randn(6, 2)
    torch.nn.init.normal_(actor.actor[-1].weight, std=0.2)
    samples, log_probs = actor.draw(features, torch.randn(6, 2))
    means, log_std = actor.actor(features).chunk(2, 1)
    normal, tanh = torch.distributions.Normal(means, log_std.exp()), torch.distributions.TanhTransform()
    expected = torch.distributions.TransformedDistribution(normal, [tanh]).log_prob(samples).sum(1)
    assert_close(log_probs, expected, atol=1e-3, rtol=0)
    assert actor.draw(features, torch.full((6, 2), 1e4))[1].isfinite().all()


def test_the_soft_equations_by_hand():
    q, log_probs, alpha = torch.tensor([[2.0], [6.0]]), torch.tensor([-1.0]), torch.tensor(0.5)
    assert soft_target(torch.tensor([1.0]), torch.tensor([0.9]), q, log_probs, alpha).item() == pytest.approx(4.15)
    assert soft_policy_loss(q, log_probs, alpha).item() == -4.5
    assert temperature_loss(torch.tensor(2.0), torch.tensor(1.0), -0.5).item() == 3


@pytest.mark.parametrize("capacity", [100, 10])
def test_returns_stop_at_a_reset_and_at_the_newest_step_and_follow_a_new_reward(monkeypatch, capacity):
    monkeypatch.setattr("tiller.agents.algorithms.replay.MOST_STEPS", capacity)
    spec = EnvSpec(lambda: Forever(shows_time=True), step_limit=4)
    buffer, envs = ReplayBuffer(spec.observations, spec.actions, 2), VecEnv.of(spec, 0, "test", 2)
    for _ in range(2):
        played = envs.play_steps(lambda seen, masks: np.zeros((len(seen), 1)), 3)
        buffer.add(played, played.env_rewards, played.costs)
    buffer.relabel(UserRewardFunction(lambda seen, actions, reached: reached[:, 0], "reward"), Limits({}))

    def returns():
        found = buffer.sample(300, 3, 0.5, buffer["rewards"], np.random.default_rng(0))
        return set(zip(found.observations[:, 0], found.rewards, found.reached[:, 0], found.discounts, strict=True))

    first = {(0, 2.75, 3, 0.125)} if capacity == 100 else set()
    assert returns() == first | {(1, 4.5, 4, 0.125), (2, 5, 4, 0.25), (3, 4, 4, 0.5), (0, 2, 2, 0.25), (1, 2, 2, 0.5)}
    buffer["terminated"][:] = buffer["ended"]
    assert {discount for _, _, reached, discount in returns() if reached == 4} == {0}


def test_it_is_chosen_for_continuous_actions_learns_far_from_zero_and_resumes_bit_for_bit(capsys):
    class Tiring(Aim):
        steps = 0

        def step(self, action):
            Tiring.steps += 1
            if Tiring.steps == 1300:
                raise KeyboardInterrupt
            return super().step(action)

    whole = tiller.train(env=Aim, steps=2000, **QUICK)
    assert "with sac for 2,000 steps: layers of 16 and 16" in capsys.readouterr().err
    assert whole["return"] > 9 and whole.success_rate == 1 and tiny.log(whole.run)[0]["success_rate"] < 0.5
    with pytest.raises(KeyboardInterrupt):
        tiller.train(env=Tiring, steps=2000, **QUICK, save_every=1, out="broken")
    tiller.resume("broken", env=Aim)
    assert len({Path(run, "model/policy.safetensors").read_bytes() for run in (whole.run, "broken")}) == 1


def test_an_option_of_ppo_chooses_ppo_and_sac_refuses_choices():
    assert tiller.train(env=Aim, steps=16, rollout_steps=1).algo == "ppo"
    with pytest.raises(tiller.TillerError, match="sac needs continuous actions"):
        tiller.train(env="CartPole-v1", algo="sac")
    with pytest.raises(tiller.TillerError, match="--n-step does not go with --algo ppo"):
        tiller.train(env="CartPole-v1", n_step=2)
