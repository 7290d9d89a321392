"""What `align` chooses when it is told nothing, and the controls over it."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoConfig, GenerationConfig

import tiller
from tiller import TillerError
from tiller.language.models.trainable import TrainableModel
from tiller.language.trainers import recipes
from tiller.runs.folder import Run
from tiller.settings.language import Align
from tiller.settings.options import resolve
from tiller.training.rollout import Rollout


def is_kind(completions, **columns):
    return [float(count > 0) for count in tiny.kindness(None, completions)]


def vowels(completions, **columns):
    return [sum(map(text.count, "aeiou")) + len(text) / 100 for text in completions]


@pytest.fixture
def align(models):
    quick = {"model": models["llama"], "prompts": tiny.prompts(8), "reward": is_kind, "max_new_tokens": 8, "steps": 1}
    return lambda **options: tiller.align(**quick | {"precision": "float32"} | options)


def chosen(run, names):
    settings = json.loads(Path(run, "config.json").read_text())["settings"]
    return [settings[name] for name in names.split()]


def weights(run):
    return load_file(next(Path(run, "model").glob("*.safetensors")))


def test_the_defaults_suit_the_kind_of_reward_and_are_printed(align, reward_run, capsys):
    names = "reward_kind algo kl_beta scale_advantages"
    assert chosen(align().run, names) == ["check", "grpo", 0, "likelihood"]
    assert "--algo grpo --scale-advantages likelihood --kl-beta 0.0 --temperature 1.0" in capsys.readouterr().err
    for reward in vowels, reward_run:
        assert chosen(align(reward=reward).run, names) == ["model", "rloo", 0.05, None]
    assert chosen(align(algo="grpo", kl_beta=0.1).run, names) == ["check", "grpo", 0.1, "group"]
    assert chosen(align(chat=True, lr=1e-3).run, "temperature step_kl") == [0.7, 0]


def test_by_default_the_penalty_rises_until_kl_levels_off(align):
    options = {"reward": lambda completions, **_: [1.0 * text.count(" ") for text in completions], "lr": 3e-3}
    braked, free = (align(reward_kind="model", steps=30, **options, **own) for own in ({}, {"kl_beta": 0.05}))
    assert braked.kl < 0.7 * free.kl and braked.reward > braked.reward_at_start
    assert {line["kl_beta"] for line in tiny.log(free.run)} == {0.05}
    for line in tiny.log(braked.run):
        room = 3.5 - line["kl"] / line["length"] ** 0.5
        assert line["kl_beta"] == pytest.approx(0.05 / min(max(room, 0.1), 1) ** 2)
    codes = [[each["code"] for each in run.findings] for run in (braked, free)]
    assert codes == [["shortcut"], ["shortcut", "runaway_kl"]]  # this reward is nothing but length


def test_with_no_kl_there_is_no_reference_until_the_end(align, monkeypatch):
    events, reference = [], TrainableModel.reference
    monkeypatch.setattr(TrainableModel, "reference", lambda *a, **k: events.append("reference") or reference(*a, **k))
    result = align(reward=lambda **given: events.append("reward") or is_kind(**given), steps=3, lr=3e-3, redraws=0)
    assert events == ["reward"] * 4 + ["reference"] and result.kl > 0
    assert not {"kl", "seconds_reference"} & tiny.log(result.run)[0].keys()
    assert "kl" in tiny.log(align(kl_limit=50).run)[0]


def test_it_ends_with_before_and_after_on_prompts_that_it_never_trained_on(align):
    calls = []

    def spy(prompts, completions, **columns):
        calls.append(set(prompts))
        return is_kind(completions)

    prompts = [{"prompt": f"{first} {second}"} for first in tiny.PLAIN for second in tiny.PLAIN[:4]] * 2
    result = align(prompts=prompts, reward=spy, reward_kind="check", batch_size=8, group_size=8, steps=20, lr=3e-3)
    trained, tested = set().union(*calls[:-2]), set().union(*calls[-2:])  # the old model's replies, and the new one's
    assert result.held_out_prompts == len(tested) == 4 and len(trained) == 36 and not trained & tested
    again = tiller.eval(result.run, reward=spy)
    assert calls[-1] == tested and again.prompts_seen_in_training == 0
    assert result.before["reward"] < 0.5 and result.after["reward"] > 0.9
    assert tiny.log(result.run)[-1]["retired"] > 0.2 and tiny.log(result.run)[-1]["trained"] < 0.7


def test_a_step_draws_again_only_while_too_few_groups_disagree(align):
    def alternates(completions, **columns):
        return [at % 2 for at in range(len(completions))]

    options = {"batch_size": 2, "group_size": 4, "redraws": 2}
    tied = tiny.log(align(reward=lambda completions, **_: [0] * len(completions), **options).run)[0]
    assert (tied["prompts_drawn"], tied["trained"]) == (6, 0)
    assert tiny.log(align(reward=alternates, **options).run)[0]["prompts_drawn"] == 2


def test_a_step_does_not_draw_again_once_nearly_every_group_is_solved(align):
    def one_slip(completions, **columns):
        return [at > 0 for at in range(len(completions))]

    for groups, drawn in (10, 10), (5, 15):
        run = align(reward=one_slip, batch_size=groups, group_size=2, redraws=2, prompts=tiny.prompts(19)).run
        assert tiny.log(run)[0]["prompts_drawn"] == drawn


def test_a_model_that_answers_briefly_gets_large_groups_and_little_room(align, models):
    roomy = shutil.copytree(models["llama"], "roomy")
    AutoConfig.from_pretrained(roomy, max_position_embeddings=256).save_pretrained(roomy)
    brief = shutil.copytree(roomy, "brief")
    GenerationConfig(eos_token_id=list(range(1, 150))).save_pretrained(brief)
    options, names = {"chat": True, "max_new_tokens": None}, "group_size redraws max_new_tokens"
    assert chosen(align(model=brief, **options).run, names) == [16, 2, 32]
    assert chosen(align(model=brief, chat=True, max_new_tokens=40).run, names) == [16, 2, 40]
    assert chosen(align(model=roomy, batch_size=1, **options).run, names) == [8, 0, 128]


def test_long_replies_that_are_mostly_equal_are_damped_unless_an_algorithm_is_named(align):
    names = "few_choices batch_size group_size step_kl"
    assert chosen(align(temperature=0.01).run, names) == [True, 12, 16, 0.1]
    assert chosen(align(temperature=0.01, algo="grpo").run, names) == [False, 12, 16, 0.1]
    assert chosen(align().run, names) == [False, 8, 8, 0.12]


@pytest.mark.parametrize(("algo", "pull"), [(None, 1), ("rloo", 0)])
def test_a_choice_that_is_dying_out_is_pulled_back_under_a_reward_model_too(align, algo, pull):
    """Each of two choices is right for half of the prompts, but the policy makes one of them 15 times in 16."""
    run = align(reward=vowels, reward_kind="model", few_choices=True, algo=algo).run
    algorithm = recipes.algorithm_of(resolve(Align, Run.open(run).settings))
    is_rare, is_due = (torch.arange(192) % 16 == 0)[:, None], (torch.arange(192) < 96)[:, None]
    every, log_probs = torch.ones_like(is_rare), torch.where(is_rare, 1 / 16, 15 / 16).log()
    rollout = Rollout(
        rewards=(is_rare == is_due).float(),
        mask=every,
        terminated=every,
        truncated=~every,
        sampler_log_probs=log_probs,
        actions=is_rare.long(),
        group_size=16,
    )
    undamped = (15 - 1) / 2  # the rare choice gets (r − mean) / mean: 15 where it is right, and −1 where it is wrong
    found = algorithm.advantage(rollout)[0][is_rare].mean()
    assert float(found) == pytest.approx(pull * undamped * 2 / 12, abs=0.005)


def test_the_rate_follows_its_schedule_and_decay_spares_the_norms(align, models):
    options = {"reward": vowels, "lr": 1e-3, "reward_kind": "model"}
    run = align(steps=4, warmup=2, schedule="linear", **options).run
    assert [line["lr"] for line in tiny.log(run)] == pytest.approx([5e-4, 7.5e-4, 5e-4, 2.5e-4])
    plain, decayed = (weights(align(weight_decay=decay, **options).run) for decay in (0, 10))
    for name, start in load_file(Path(models["llama"], "model.safetensors")).items():
        assert_close(decayed[name], plain[name] - 0.01 * start * (start.dim() > 1), atol=1e-6, rtol=0)


def test_an_adapter_takes_its_alpha_and_targets(align):
    run = align(lora_rank=2, lora_alpha=6, lora_targets=["q_proj", "v_proj"]).run
    assert json.loads(Path(run, "model", "adapter_config.json").read_text())["lora_alpha"] == 6
    assert {name.split(".")[-3] for name in weights(run)} == {"q_proj", "v_proj"}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"lora_alpha": 4}, "--lora-rank"),
        ({"lora_rank": 2, "lora_targets": ["q_proj", "query"]}, "query.*v_proj"),
        ({"algo": "rloo", "ratio": "sequence"}, "--ratio"),
        ({"reward": vowels, "redraws": 1}, "--reward-kind check"),
    ],
)
def test_a_control_that_cannot_apply_is_refused(align, options, complaint):
    with pytest.raises(TillerError, match=complaint):
        align(**options)


def test_a_check_resumes_as_if_unbroken(align):
    whole = align(steps=4).run
    parts = tiller.resume(align(steps=2).run, steps=4, reward=is_kind).run
    assert all(map(torch.equal, weights(whole).values(), weights(parts).values()))
    assert [line["lr"] for line in tiny.log(whole)] == [line["lr"] for line in tiny.log(parts)]


def test_a_finished_run_keeps_eight_bytes_a_weight_to_resume_and_can_drop_them(align):
    run = align(reward=vowels).run
    (kept,) = Path(run, "checkpoints").iterdir()
    assert 8 <= kept.stat().st_size / sum(each.numel() for each in weights(run).values()) < 8.5
    tiller.resume(run, drop_checkpoint=True)
    for each in run, align(drop_checkpoint=True).run:
        assert not list(Path(each).glob("checkpoints/*")) and tiller.generate(each, "the").replies
        with pytest.raises(TillerError, match="no checkpoint any more"):
            tiller.resume(each, steps=2, reward=vowels)
