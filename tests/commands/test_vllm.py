"""`--sampler`, against stand-ins for vLLM."""

from pathlib import Path

import pytest
import shop
import tiny
from vllm_mock import vllm

import tiller

each_kind_of_weights = pytest.mark.parametrize("lora_rank", [0, 2], ids=["whole", "lora"])


def letters(completions, **columns):
    return [float(sum(map(str.isalpha, text))) for text in completions]


def words(completions, **columns):
    return [float(len(str(turns))) for turns in completions]


@pytest.fixture
def align(models):
    quick = {
        "model": models["llama"],
        "prompts": tiny.prompts(8),
        "reward": letters,
        "reward_kind": "model",
        "lr": 3e-3,
    }
    quick |= {"batch_size": 2, "max_new_tokens": 3, "steps": 3, "precision": "float32", "out": "run"}
    return lambda *servers, **options: tiller.align(**quick | options, sampler=[each.url for each in servers])


@each_kind_of_weights
def test_servers_share_the_work_and_sample_from_the_weights_of_each_update(align, models, lora_rank):
    with vllm(models["llama"]) as first, vllm(models["llama"]) as second:
        log = tiny.log(align(first, second, lora_rank=lora_rank, lr=0.03 if lora_rank else 3e-3).run)
    assert max(line["sampler_gap"] for line in log) < 1e-4 and abs(log[-1]["kl"]) > 0.01
    for server in first, second:
        assert sum(each.get("max_tokens") == 3 for each in server.requests) == 12
        assert list(server.answer.models) == [None]
    assert not list(Path("run").rglob("for-the-samplers"))


def test_sampling_ahead_is_one_update_behind(align, models):
    with vllm(models["llama"]) as server:
        first, *later = tiny.log(align(server, sample_ahead=True).run)
    assert first["sampler_gap"] < 1e-4 and min(line["sampler_gap"] for line in later) > 0.01


@each_kind_of_weights
def test_a_stale_server_is_caught_after_the_first_update_and_the_run_goes_on_with_another(align, models, lora_rank):
    with vllm(models["llama"], is_stale=True) as stale, pytest.raises(tiller.TillerError, match="Update 1 is saved"):
        align(stale, lora_rank=lora_rank, lr=1e-3 if lora_rank else 1e-4)
    with vllm(models["llama"]) as sound:
        assert tiller.resume("run", sampler=sound.url, reward=letters).steps == 3


def test_the_others_take_over_from_a_server_that_dies_and_draw_the_same_replies(align, models, capsys):
    with vllm(models["llama"]) as sound, vllm(models["llama"], dies_after=4) as frail:
        rewards = [
            [line["reward"] for line in tiny.log(align(*own, out=f"run{len(own)}").run)]
            for own in ([sound, frail], [sound])
        ]
        assert rewards[0] == rewards[1] and "The other servers take over" in capsys.readouterr().err
        with pytest.raises(tiller.TillerError, match="the engine is dead"):
            align(frail)
    assert not Path("run").exists()


def test_a_server_that_does_not_answer_is_found_before_the_model_is_opened(align, models):
    with vllm(models["llama"], dies_after=0) as dead, pytest.raises(tiller.TillerError, match="needs a running vLLM"):
        align(dead, model="./no-such-model")


def test_a_server_that_reports_untempered_log_probabilities_is_told_how_to_start(align, models):
    with vllm(models["llama"], has_raw_log_probs=True) as server, pytest.raises(tiller.TillerError, match="processed"):
        align(server)


def test_episodes_of_several_turns_are_played_on_a_server(align, models):
    with vllm(model := shop.model_with("brief", stops="abcdefghijklmnopqrstuvwxyz")) as server:
        options = {"model": model, "env": shop.Praise, "prompts": None, "reward": words, "max_new_tokens": 12}
        log = tiny.log(align(server, **options, steps=2, held_out=0).run)
    assert log[0]["turns"] > 1.5 and max(line["sampler_gap"] for line in log) < 1e-4
