"""Whole commands on a GPU, against the same on the CPU."""

import pytest
import ranked_jobs
import tiny
import torch
from torch import distributed
from torch.testing import assert_close

import tiller
from tiller.language.models.compute import Compute

pytestmark = tiny.needs_gpu


@pytest.fixture
def nccl_with_one_rank(tmp_path):
    distributed.init_process_group("cpu:gloo,cuda:nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def losses(result):
    return [[line[key] for key in ("loss", "grad_norm")] for line in tiny.log(result.run)]


@pytest.mark.parametrize("job", ["grpo", "ppo", "plain-path", "sft", "dpo"])
def test_a_command_learns_as_on_the_cpu_whole_or_sharded(models, job, nccl_with_one_rank, monkeypatch):
    command, options = ranked_jobs.jobs(models | {"stopping": models["llama"]})[job]
    expected = losses(command(**options, device="cpu"))
    assert_close(losses(command(**options, device="cuda")), expected, atol=2e-3, rtol=2e-3)
    sharded = Compute(torch.device("cuda", 0), bfloat16=False, token_budget=24, shard=True)
    monkeypatch.setattr(Compute, "for_training", lambda settings: sharded)
    assert_close(losses(command(**options)), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("backbone", ["frozen", "tuned"])
@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_reward_that_is_fitted_there_scores_alike_on_the_cpu(models, name, backbone):
    result = tiller.fit(model=models[name], data=tiny.pairs(200), backbone=backbone, folds=0, device="cuda")
    assert result.accuracy > 0.8
    asked = ["the film"] * 2, [" good", " bad"]
    there, here = (tiller.load_reward(result.run, device=each, precision="float32") for each in ("cuda", "cpu"))
    assert there.score(*asked) == pytest.approx(here.score(*asked), abs=1e-3)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_policy_learns_in_bfloat16_and_resumes(models, lora_rank):
    def kind(prompts, completions):
        return [sum(map(text.count, tiny.KIND)) for text in completions]

    options = {"model": models["llama"], "prompts": tiny.prompts(9), "reward": kind, "max_new_tokens": 8, "lr": 1e-2}
    run = tiller.align(**options, lora_rank=lora_rank, steps=15, kl_beta=0.01, guard="off").run
    result = tiller.resume(run, steps=30, reward=kind)
    assert result["reward"] > result["reward_at_start"] + 1
    assert max(line["sampler_gap"] for line in tiny.log(run)) < 0.1


@pytest.mark.parametrize(("env", "steps"), [("CartPole-v1", 4096), ("Pendulum-v1", 1024)])
def test_an_agent_trains_there_and_acts_on_the_cpu(env, steps):
    there, here = (tiller.train(env=env, steps=steps, device=device) for device in ("cuda", "cpu"))
    assert tiny.log(there.run)[0]["loss"] == pytest.approx(tiny.log(here.run)[0]["loss"], abs=5e-3)
    assert tiller.load_policy(there.run).policy.device.type == "cpu"
