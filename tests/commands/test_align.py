import asyncio
import json
from pathlib import Path

import pytest
import tiny
import torch
from peft import AutoPeftModelForCausalLM
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

import tiller
from tiller import TillerError


@pytest.fixture
def align(models):
    quick = {"model": models["gpt2"], "prompts": tiny.prompts(16), "reward": tiny.kindness, "max_new_tokens": 6}
    return lambda **options: tiller.align(**quick | {"steps": 2, "lr": 3e-3, "reward_kind": "model"} | options)


@pytest.mark.parametrize("algo", ["reinforce", "rloo", "grpo", "ppo"])
def test_reward_rises_on_unseen_prompts(align, algo):
    run = align(algo=algo, steps=25, group_size=8).run
    result = tiller.eval(run, prompts=tiny.prompts(64, seed=1), reward=tiny.kindness)
    assert result.after["reward"] > result.before["reward"] + 1 and result.kl > 1


def test_a_reward_that_ignores_the_reply_teaches_nothing(align):
    run = align(steps=25, group_size=8, reward=lambda prompts, completions: torch.rand(len(prompts))).run
    assert tiller.eval(run, reward=tiny.kindness).reward_gain < 0.5


@pytest.mark.parametrize(("precision", "rounding"), [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_the_first_step_has_no_kl_and_clips_nothing(align, models, name, precision, rounding):
    options = {"algo": "grpo", "kl_beta": 0.05, "temperature": 0.6, "clip": 1e-6}
    first = tiny.log(align(model=models[name], precision=precision, **options).run)[0]
    assert abs(first["kl"]) < rounding and first["clipped"] == 0
    logged = "reward entropy length repetition distinct tokens_per_second seconds_sample peak_memory_gb grad_norm"
    assert set(logged.split()) <= first.keys()


def test_the_reward_in_training_is_the_reward_models_score(align, reward_run):
    samples = tiny.log(align(reward=reward_run).run, "samples")
    scores = tiller.load_reward(reward_run).score(*([each[key] for each in samples] for key in ("prompt", "reply")))
    assert [each["reward"] for each in samples] == pytest.approx(scores, abs=1e-3)


def test_an_adapter_run_is_the_reference_of_the_next_and_opens_with_peft(align, models):
    first = tiller.sft(model=models["llama"], data=[{"text": " good film"}] * 40, lora_rank=4, lr=0.03, epochs=3).run
    second = align(model=first, lora_rank=2, precision="float32").run
    assert abs(tiny.log(second)[0]["kl"]) < 1e-4
    assert tiny.log(align(model=first, ref_model=models["llama"]).run)[0]["kl"] > 1

    ids = torch.tensor([[2, 30, 40]])
    merged = AutoModelForCausalLM.from_pretrained(tiller.merge(second, out="merged").model)
    adapted = AutoPeftModelForCausalLM.from_pretrained(Path(second, "model"))
    assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=0)
    assert not torch.allclose(merged(ids).logits, AutoModelForCausalLM.from_pretrained(models["llama"])(ids).logits)


def test_greedy_replies_equal_those_of_transformers(align):
    run = align().run
    model, words = (auto.from_pretrained(Path(run, "model")) for auto in (AutoModelForCausalLM, AutoTokenizer))
    stock = model.generate(**words("the film", return_tensors="pt"), max_new_tokens=6)[0]
    assert "the film" + tiller.generate(run, "the film", temperature=0).replies[0] == words.decode(stock, True)


def test_a_function_gets_completions_in_the_prompts_form_and_the_other_columns(align, models, capsys):
    seen = []

    def spy(prompts, completions, answer, **columns):
        seen.append((prompts[0], completions[0], answer[0]))
        return [0.0] * len(prompts)

    options = {"model": models["llama"], "prompts": [{"prompt": "Hi", "answer": 7}], "reward": spy, "steps": 1}
    align(**options)
    assert "--chat" in capsys.readouterr().err
    run = align(**options, chat=True).run
    assert seen[0][0] == "Hi" and isinstance(seen[0][1], str) and seen[0][2] == 7
    assert seen[1][0] == [{"role": "user", "content": "Hi"}] and seen[1][1][0]["role"] == "assistant"
    assert tiller.generate(run, "Hi").prompts == [seen[1][0]]


def test_rewards_are_weighted(align):
    rewards = [lambda prompts, completions, value=value: [value] * len(prompts) for value in (1.0, 10.0)]
    assert align(reward=rewards, reward_weight=[2, -0.5]).reward == -3


def test_a_reward_of_nan_names_the_reply_and_keeps_the_last_good_update(align):
    calls = []

    def breaks(prompts, completions):
        calls.append(completions[0])
        return [float("nan") if len(calls) == 3 else 1.0] * len(prompts)

    with pytest.raises(TillerError, match="Update 2 is saved") as failure:
        align(reward=breaks, steps=4, out="run")
    assert repr(calls[-1]) in str(failure.value)
    assert tiller.resume("run", reward=breaks).steps == 4


def test_kept_models_can_be_named(align):
    run = align(steps=4, keep_every=2).run
    assert tiller.eval(f"{run}@2", samples=8).kl != tiller.eval(run, samples=8).kl
    with pytest.raises(TillerError, match=r"\[2, 4\]"):
        tiller.generate(f"{run}@3", "the")


def test_the_config_file_of_other_trainers_works(cli, models, reward_run):
    config = {"sft_model": models["gpt2"], "reward_model": reward_run, "ref_model": models["gpt2"], "lr": 1e-6}
    config |= {"kl_beta": 0.1, "batch_size": 8, "max_seq_len": 512, "log_dir": "./logs"}
    Path("c.json").write_text(json.dumps(config))
    prompts = tiny.write_rows("p.jsonl", tiny.prompts(3))
    status, out, _ = cli("align", "--config", "c.json", "--prompts", prompts, "--steps", 1, "--kl-beta", 0.2, "--json")
    run = Path(json.loads(out)["run"])
    assert status == 0 and run.parent.name == "logs" and tiny.log(run)[0]["kl_beta"] == 0.2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"group_size": 1}, "--group-size"),
        ({"prompts": [{"prompt": "a"}, {"prompt": " film" * 200}]}, "row 2: the prompt is too long"),
        ({"prompts": [{"words": "a"}]}, "row 1: needs a 'prompt'"),
        ({"model": "no/such-model"}, "no/such-model"),
        ({"reward": "absent.py:reward"}, "no file absent.py"),
        ({"reward_weight": [1, 2]}, "as many"),
        ({"lr": float("inf")}, "--lr"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(align, options, complaint):
    with pytest.raises(TillerError, match=complaint):
        align(**options, out="run")
    assert not Path("run").exists()


def test_models_of_the_wrong_kind_are_refused(align, models):
    with pytest.raises(TillerError, match="no trained head"):
        align(reward=models["gpt2"])
    with pytest.raises(TillerError, match="not a causal language model"):
        align(model=models["classifier"])


def test_an_async_reward_works_inside_a_running_loop_as_in_a_notebook(models):
    async def constant(completions, **columns):
        return [2.0] * len(completions)

    async def cell():
        return tiller.align(model=models["gpt2"], prompts=tiny.prompts(8), reward=constant, steps=1, max_new_tokens=2)

    assert asyncio.run(cell())["reward"] == 2
