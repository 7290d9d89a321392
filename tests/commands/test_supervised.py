import math
from pathlib import Path

import pytest
import tiny

import tiller


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_sft_teaches_the_reply_and_to_stop(models, name):
    rows = [{"instruction": row["prompt"], "output": "a good film"} for row in tiny.prompts(64)]
    result = tiller.sft(model=models[name], data=rows, lr=0.01, epochs=10)
    assert result.held_out_loss < 0.2 * result.held_out_loss_before
    assert tiller.generate(result.run, "the plot", temperature=0).replies == ["a good film"]


def test_the_token_budget_does_not_change_sft(models):
    rows = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in tiny.pairs(16)]
    small, large = (tiny.log(tiller.sft(model=models["gpt2"], data=rows, token_budget=n).run)[0] for n in (4, 512))
    assert (small["loss"], small["grad_norm"]) == pytest.approx((large["loss"], large["grad_norm"]), rel=1e-4)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_dpo_starts_at_log_two_and_moves_towards_the_chosen(models, lora_rank):
    options = {"model": models["llama"], "lr": 0.003, "epochs": 3, "lora_rank": lora_rank}
    result = tiller.dpo(data=tiny.pairs(128), eval_data=tiny.pairs(40, seed=1), **options)
    assert tiny.log(result.run)[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert result.accuracy > 0.85
    contrary = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in tiny.pairs(128)]
    assert tiller.dpo(data=contrary, eval_data=tiny.pairs(40, seed=1), **options).accuracy < 0.15


def test_sft_learns_the_same_from_a_file_of_feedback_as_from_its_store(models):
    rows = [
        {"prompt": "the film", "response": " was dull", "Corrected": " was great"},
        {"prompt": "the plot", "response": " is bad", "Thumbs": "down"},
    ]
    tiller.import_feedback(rows, store="f.db", licence="CC0")
    runs = [tiller.sft(model=models["gpt2"], data=data, held_out=0).run for data in (rows, "f.db")]
    assert tiny.log(runs[0])[0]["loss"] == tiny.log(runs[1])[0]["loss"]
    assert "CC0" in Path(runs[1], "config.json").read_text()


@pytest.mark.parametrize(("loss", "beta"), [("sigmoid", 0.1), ("length-normalised", 5.0)])
def test_dpo_says_its_beta_and_logs_the_rate_of_each_update(models, capsys, loss, beta):
    options = {"data": tiny.pairs(8), "batch_size": 2, "held_out": 0, "lr": 0.004, "loss": loss}
    run = tiller.dpo(model=models["gpt2"], **options).run
    assert f"--beta {beta} --lr 0.004" in capsys.readouterr().err
    assert [line["lr"] for line in tiny.log(run)] == pytest.approx([0.004, 0.003, 0.002, 0.001])


@pytest.mark.parametrize("warmup", [2, 3])
def test_a_warmup_that_outlasts_the_run_gets_a_notice(models, capsys, warmup):
    shared = {"model": models["gpt2"], "warmup": warmup, "held_out": 0}
    tiller.dpo(data=tiny.pairs(4), batch_size=2, **shared)
    tiller.align(prompts=tiny.prompts(2), reward=tiny.kindness, steps=2, max_new_tokens=2, **shared)
    assert capsys.readouterr().err.count(f"--warmup {warmup} is longer than the run's 2 updates") == 2 * (warmup > 2)


def test_sft_says_when_shared_prompts_make_it_hold_out_more_than_was_asked(models, capsys):
    rows = [{"prompt": prompt, "completion": f" good {at}"} for prompt in ("the film", "the plot") for at in range(10)]
    assert tiller.sft(model=models["gpt2"], data=rows, held_out=0.1).held_out == 10
    assert "10 of 20 are held out" in capsys.readouterr().err
