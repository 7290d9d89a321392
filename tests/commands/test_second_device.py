"""Whole commands on a simulated second device, which finds a tensor that was left on the wrong one."""

import pytest
import ranked_jobs
import tiny
import torch
from far_device import far_device
from torch.testing import assert_close

import tiller


def losses(result):
    return [[line.get(key, 0.0) for key in ("loss", "grad_norm")] for line in tiny.log(result.run)]


def test_the_device_refuses_what_a_gpu_would():
    with far_device() as far:
        here, there = torch.ones(2), torch.ones(2, device=far.device)
        assert (there * here.sum())[torch.tensor([0])].device == here.to(there).device == far.device
        mistakes = [lambda: here + there, lambda: here[there.long()], lambda: torch.cat([here, there]), there.numpy]
        for mistake in [*mistakes, lambda: torch.rand(2, device=far.device, generator=torch.Generator())]:
            with pytest.raises((RuntimeError, TypeError), match="device"):
                mistake()


@pytest.mark.parametrize("job", ["grpo", "ppo", "plain-path", "sft", "dpo", "episodes"])
def test_a_trainer_learns_as_on_the_cpu(models, job):
    command, options = ranked_jobs.jobs(models | {"stopping": models["llama"]})[job]
    options |= {"gradient_checkpointing": False}
    expected = losses(command(**options))
    with far_device() as far:
        result = command(**options, device=str(far.device))
        assert tiller.generate(result.run, "the film", max_new_tokens=3, device=str(far.device))
    assert far.operations > 1000
    assert_close(losses(result), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(("name", "backbone"), [("bert", "tuned"), ("llama", "frozen")])
def test_a_reward_is_fitted_audited_trained_on_and_resumed(models, name, backbone):
    with far_device() as far:
        there = {"device": str(far.device)}
        reward = tiller.fit(model=models[name], data=tiny.pairs(40), backbone=backbone, folds=0, **there).run
        tiller.audit(reward, data=tiny.pairs(8, seed=1), **there)
        options = {"prompts": tiny.prompts(4), "reward": reward, "max_new_tokens": 3, "batch_size": 2, "lora_rank": 2}
        run = tiller.align(model=models["llama"], steps=1, **options, **there).run
        assert tiller.resume(run, steps=2).steps == 2
        assert tiller.eval(run, prompts=tiny.prompts(2, seed=1), samples=2, **there).kl > 0
        scores = tiller.load_reward(reward, **there).score(["the film"] * 2, [" good", " bad"])
    on_the_cpu = tiller.load_reward(reward, precision="float32")
    assert scores == pytest.approx(on_the_cpu.score(["the film"] * 2, [" good", " bad"]), abs=1e-3)


@pytest.mark.parametrize(("env", "algo"), [("CartPole-v1", "ppo"), ("Pendulum-v1", "sac")])
def test_an_agent_trains_there_and_acts_on_the_cpu(env, algo):
    with far_device() as far:
        run = tiller.train(env=env, algo=algo, steps=300, device=str(far.device)).run
    assert far.operations > 100 and tiller.load_policy(run).policy.device.type == "cpu"
