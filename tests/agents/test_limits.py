"""Costs under a limit, and rewards that would spoil a learner's unit."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from probes import Aim, Match

import tiller
from tiller.maths.likelihoods import poisson
from tiller.maths.losses import expectile_loss


class Throttle(gym.Env):
    """Four steps. Each pays its speed, and one above ½ is a spill."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32(action), float(action[0]), False, self.time == 4, {"spills": action[0] > 0.5}


def clip(speeds):
    return {"observations": [0, *speeds], "actions": list(speeds)}


SPEEDS = np.random.default_rng(0).uniform(-1, 0.8, (120, 4)).tolist()
SAFETY = [{"clip": clip(each), "safety": int(max(each) <= 0.5)} for each in SPEEDS[:80]]
FASTER = [
    {"chosen": clip(max(pair, key=sum)), "rejected": clip(min(pair, key=sum))}
    for pair in zip(SPEEDS[::2], SPEEDS[1::2], strict=True)
]
QUICK = {"env": Throttle, "envs": 4, "rollout_steps": 32, "epochs": 4, "minibatches": 1, "lr": 0.02, "steps": 3000}


def speed(result):
    return float(tiller.load_policy(result.run).act([0.0])[0])


def test_a_given_cost_is_kept_under_its_limit_and_is_not_without_one():
    limited, free = tiller.train(**QUICK | {"steps": 8000}, limit={"spills": 0.2}), tiller.train(**QUICK)
    assert 0 < speed(limited) < 0.5 < speed(free)
    assert (limited.limits["spills"]["kept"], limited.limits["spills"]["broken"]) == (True, 0)
    assert tiller.eval(limited.run, env=Throttle, episodes=2).limits["spills"]["cost"] == 0
    broken = tiller.train(**QUICK | {"steps": 1, "lr": 1e-9}, init=free.run, limit={"spills": 0.2})
    assert broken.limits["spills"]["broken"] == 1 and "limit_broken" in [each["code"] for each in broken.findings]
    with pytest.raises(tiller.TillerError, match="There are: spills"):
        tiller.train(**QUICK, limit={"spill": 0.2})


def test_safety_labels_beside_preferences_are_an_objective_of_their_own():
    run = tiller.fit(env=Throttle, data=SAFETY + FASTER, held_out=0, epochs=60).run
    steps = [[0]] * 3, [[-0.5], [0.2], [0.8]], [[-0.5], [0.2], [0.8]]
    assert tiller.load_reward(run).objectives(*steps)["safety"] == pytest.approx([0, 0, -1], abs=0.3)
    assert [tiller.load_reward(run, objective={"safety": weight}).score(*steps).argmax() for weight in (0, 100)] == [
        2,
        1,
    ]
    limited = tiller.train(**QUICK, reward=run, limit={"safety": 0.2})
    assert -0.3 < speed(limited) < 0.5 and limited.limits["safety"]["cost_is"] == "learned"


def with_a_freak(kind):
    """Its 300th step, counted over all copies, pays −1e6."""
    steps = iter(range(10**9))
    return lambda: gym.wrappers.TransformReward(kind(), lambda reward: -1e6 if next(steps) == 300 else reward)


def test_one_freak_reward_does_not_ruin_a_run():
    ppo = tiller.train(env=with_a_freak(Match), envs=4, rollout_steps=32, steps=2500, lr=0.003)
    sac = tiller.train(env=with_a_freak(Aim), steps=3000, lr=0.003)
    assert tiller.eval(ppo.run, env=Match)["return"] > 0.4 and sac.success_rate == 1


def test_the_losses_have_their_exact_values():
    assert expectile_loss(torch.tensor([2.0, -2.0]), 0.75).tolist() == [3, 1]
    assert poisson(torch.tensor([np.e, 0.5, 9]), torch.tensor([1, 0, np.nan])) == pytest.approx(np.e - 1 + 0.5)
