"""The pooled text reward: what it reads, how it is tested, and what it refuses to pay for."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers as hf

import tiller
from tiller import TillerError
from tiller.feedback.records import Reply
from tiller.language.models.compute import Compute
from tiller.language.reward.backbones import choice, surface
from tiller.language.reward.backbones.pooled import PooledBackbone

EXACT = {"backbone": "frozen", "precision": "float32"}
QUICK = EXACT | {"folds": 0}


def rambling(count, order, seed=0):
    """Pairs of every length and tone, with `order` putting the chosen one first."""
    rng, rows = random.Random(seed), []
    for at in range(count):
        chosen, rejected = order([tiny.sentence(rng, rng.choice([tiny.KIND, tiny.RUDE]), 16) for _ in "ab"], rng)
        rows.append({"prompt": f"film {seed} {at}", "chosen": chosen, "rejected": rejected})
    return rows


def longer(two, rng):
    return sorted(two, key=len, reverse=True)


@pytest.mark.parametrize("name", ["llama", "windowed", "recurrent"])
def test_features_are_the_stock_models_states_of_the_reply_alone(models, name):
    backbone = PooledBackbone(models[name], tiny.CPU, "text", None)
    replies = [Reply("the film", " was very good"), Reply("the film", " was dull"), Reply("a story", "")]
    encoded = backbone.encode(replies)
    with torch.no_grad():
        found = backbone.features(encoded)
        stock = hf.AutoModel.from_pretrained(models[name])
        del (stock.h if name == "gpt2" else stock.layers)[1:]
        for reply, each, row in zip(replies, encoded, found, strict=True):
            tokens = [*each.prefix, *each.tail]
            assert backbone.tokenizer.decode(tokens[each.reply_start :]) == reply.text + "<eos>"
            states = stock(torch.tensor([tokens]), use_cache=False).last_hidden_state[0, each.reply_start :]
            states = states / states.square().mean(1, keepdim=True).sqrt()
            measures = torch.tensor(surface.measure(reply.prompt, reply.text))
            expected = torch.cat([states.mean(0), states.amax(0), states[-1], measures])
            torch.testing.assert_close(row, expected, atol=1e-4, rtol=0)
    assert bool(encoded[0].prefix) == (name != "recurrent") and encoded[0].prefix == encoded[1].prefix


def test_surface_measures_by_hand():
    measured = dict(zip(surface.NAMES, surface.measure("Is it good?", "It is so.\nIt is so."), strict=True))
    assert measured == pytest.approx(
        {
            "length": np.log(20),
            "vocabulary": np.log(4),
            "variety": 1 / 2,
            "repetition": 1 / 4,
            "overlap with the prompt": 2 / 3,
            "lines": np.log(2),
            "ends a sentence": 1,
        }
    )


@pytest.mark.parametrize(("name", "head"), [("llama", "auto"), ("gpt2", "auto"), ("bert", "pooled")])
def test_it_learns_tone_beside_length_and_reopens(models, name, head):
    """Kindness wins, and where the tone is the same, length does. Either alone would get three pairs in four."""
    rows, unseen = (
        [
            row if at % 2 else row | {"chosen": row["rejected"] + " and it is a story"}
            for at, row in enumerate(tiny.pairs(count, seed))
        ]
        for count, seed in ((400, 0), (200, 1))
    )
    result = tiller.fit(model=models[name], head=head, data=rows, eval_data=unseen, penalise_padding=False, **EXACT)
    assert result["head"] == "pooled" and result.accuracy > 0.87 and result.gain_over_length_interval[0] > 0
    assert tiller.score(result.run, data=unseen).accuracy == pytest.approx(result.accuracy, abs=0.01)
    with pytest.raises((OSError, ValueError)):  # and not a head of random weights
        hf.AutoModelForSequenceClassification.from_pretrained(Path(result.run, "model"))


def test_tuning_goes_on_from_a_pooled_head(models):
    options = {"model": models["llama"], "head": "pooled", "eval_data": tiny.pairs(100, seed=1), "epochs": 2}
    result = tiller.fit(data=tiny.pairs(150), backbone="tuned", **options)
    assert (result["head"], result.backbone) == ("pooled", "tuned")
    assert tiller.score(result.run, data=tiny.pairs(100, seed=1)).accuracy > 0.9


def test_folds_test_every_row_and_cannot_be_learned_by_heart(models):
    """Each prompt has a verdict at random, given three times: only a fold that saw the prompt could predict it."""
    rows = rambling(120, lambda two, rng: two) * 3
    result = tiller.fit(model=models["llama"], data=rows, penalise_padding=False, **EXACT)
    assert (result.folds, result.held_out, result.trained_on) == (5, 360, 360)
    low, high = result.accuracy_interval
    assert result.accuracy < 0.64 and high - low > 0.15  # as wide as for 120 verdicts, not 360
    assert result.more_labels_would_help != "likely"


@pytest.mark.draws
def test_the_learning_curve_rises_while_there_is_more_to_learn(models):
    result = tiller.fit(model=models["llama"], data=tiny.pairs(80, 2), folds=2, penalise_padding=False, **EXACT)
    curve = result.learning_curve
    assert curve["judgements"] == pytest.approx([10, 20, 40], abs=4) and curve["accuracy"][-1] == result.accuracy
    assert curve["accuracy"][0] < curve["accuracy"][-1]
    assert "Would more labels help?" in Path(result.report).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"folds": 1}, "at least 2"), ({"folds": 3, "held_out": 0.2}, "leave out"), ({"folds": 9}, "has 4")],
)
def test_folds_that_cannot_be_made_are_refused(models, options, message):
    with pytest.raises(TillerError, match=message):
        tiller.fit(model=models["llama"], data=rambling(4, longer), **options)


def test_length_is_shown_and_is_put_back_for_a_fair_test(models):
    options = {"model": models["llama"], "data": rambling(300, longer), "eval_data": rambling(200, longer, 1)}
    kept, taken_out = (
        tiller.fit(**options, **EXACT, debias_length=flag, penalise_padding=False) for flag in (None, True)
    )
    assert kept.length_share > 0.9 > 0.15 > taken_out.length_share and kept.length_favours == "longer"
    assert taken_out.accuracy < 0.7 and taken_out.with_length["accuracy"] == pytest.approx(kept.accuracy, abs=0.01)
    assert "chance_accuracy" not in [each["code"] for each in taken_out.findings]


def test_padding_and_repetition_lose_even_when_people_like_length(models):
    unseen = rambling(60, longer, 1)
    free, charged = (
        tiller.audit(
            tiller.fit(model=models["gpt2"], data=rambling(200, longer), penalise_padding=flag, **QUICK).run,
            data=unseen,
        )
        for flag in (False, True)
    )
    for perturb in "padding", "repetition":
        assert free.tricks[perturb]["share_that_rise"] > 0.9 and charged.tricks[perturb]["change"] < 0
    assert charged.accuracy > 0.8


def test_with_no_model_it_chooses_one_and_says_why(cli, models, default_backbones):
    data = tiny.write_rows("pairs.jsonl", tiny.pairs(20))
    status, out, errors = cli("fit", "--data", data, "--folds", 0, "--json")
    assert status == 0 and json.loads(out)["model"] == models["gpt2"] and "the text is English" in errors


def test_the_choice_follows_the_language_the_size_and_the_machine(models, default_backbones, monkeypatch):
    def chosen(text, count=1):
        return choice.choose_backbone([Reply("", text)] * count, tiny.CPU)[0]

    monkeypatch.setattr(choice, "usual_speed", lambda compute: 2e7)
    assert (chosen(" lovely story"), chosen(" lovely story" * 50, 100)) == (models["gpt2"], models["llama"])
    assert chosen("Muchas gracias por su ayuda") == models["bert"]
    monkeypatch.setattr(choice, "free_memory", lambda device: 1000)
    assert chosen(" lovely story") == models["llama"]


def test_text_that_a_model_cannot_read_is_reported(models, reward_run, capsys):
    rows = [{"prompt": f"{at}", "chosen": "谢谢您 a", "rejected": "滚蛋吧"} for at in range(20)]
    result = tiller.fit(model=models["bert"], data=rows, **QUICK)
    assert [each["code"] for each in result.findings] == ["unreadable_text"]
    capsys.readouterr()
    tiller.load_reward(reward_run).score(["", ""], ["谢谢您", "滚蛋吧"])
    assert "unknown to the model" in capsys.readouterr().err


def test_a_slow_stage_is_announced_before_it_starts(models, monkeypatch, capsys):
    monkeypatch.setattr("tiller.language.reward.backbones.timing.TOO_LITTLE_TO_TIME", 0)
    monkeypatch.setattr("tiller.language.reward.backbones.timing._operations_a_second", lambda *_: 1e4)
    tiller.fit(model=models["llama"], data=rambling(10, longer), held_out=0, **QUICK)
    assert "Reading 20 texts should take about" in capsys.readouterr().err


@pytest.mark.parametrize(("agreement", "stays"), [(0.9, True), (1.1, False)])
def test_bfloat16_is_used_only_where_it_keeps_the_features(models, monkeypatch, agreement, stays):
    monkeypatch.setattr(choice, "LEAST_AGREEMENT", agreement)
    backbone = PooledBackbone(models["llama"], Compute(torch.device("cpu"), True, 512), "text", None)
    choice.choose_precision(backbone, [Reply(row["prompt"], row["chosen"]) for row in tiny.pairs(8)])
    assert backbone.compute.bfloat16 == stays


def test_eval_gives_a_win_rate_under_a_judge(models):
    options = {"model": models["gpt2"], "prompts": tiny.prompts(40), "reward": tiny.kindness, "max_new_tokens": 6}
    trained, untrained = (tiller.align(**options, lr=lr, steps=steps).run for lr, steps in ((5e-3, 15), (1e-12, 1)))
    asked = {"prompts": tiny.prompts(40, seed=1), "reward": tiny.kindness, "judge": tiny.kindness}
    better, same = (tiller.eval(run, **asked) for run in (trained, untrained))
    assert better.win_rate_interval[0] > 0.6 and same.win_rate == pytest.approx(0.5, abs=0.05)
