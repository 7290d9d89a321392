import json
import random
from functools import partial
from pathlib import Path
from statistics import fmean, pstdev

import pytest
import tiny
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import tiller
from tiller import TillerError

PROMPTS, REPLIES = ["the film", "the film", "", "it is a very"], [" was good", " was a very dull story", "bad", ""]


def stock_logits(folder, texts, **options):
    model, words = (auto.from_pretrained(folder) for auto in (AutoModelForSequenceClassification, AutoTokenizer))
    with torch.no_grad():
        return torch.cat([model(**words(text, return_tensors="pt", **options)).logits for text in texts])


@pytest.mark.parametrize(
    ("name", "options"),
    [("bert", {}), ("gpt2", {}), ("llama", {"lora_rank": 4}), ("recurrent", {"backbone": "tuned", "epochs": 6})],
)
def test_it_learns_and_the_model_opens_with_transformers(models, name, options):
    data = {"data": tiny.pairs(300), "eval_data": tiny.pairs(100, seed=1)}
    result = tiller.fit(model=models[name], head="classifier", **data, **options)
    assert result.accuracy > 0.9 > 0.75 > result.length_baseline >= 0.5
    reward = tiller.load_reward(result.run)
    scores = torch.tensor(reward.score(PROMPTS, REPLIES))
    alone = [reward.score([prompt], [reply])[0] for prompt, reply in zip(PROMPTS, REPLIES, strict=True)]
    assert scores.tolist() == pytest.approx(alone, abs=1e-4)
    offsets = stock_logits(Path(result.run, "model"), map(str.__add__, PROMPTS, REPLIES))[:, 0] - scores
    assert offsets.std() < 1e-4 and (name != "bert" or offsets.abs().max() < 1e-4)

    fitted = tiller.score(result.run, data=tiny.pairs(300)).scores
    assert fmean(fitted) == pytest.approx(0, abs=0.05) and pstdev(fitted) == pytest.approx(1, abs=0.05)


def test_shuffled_labels_teach_nothing(models):
    rng, rows = random.Random(0), tiny.pairs(400)
    for row in rows:
        row["chosen"], row["rejected"] = rng.sample([row["chosen"], row["rejected"]], 2)
    assert tiller.fit(model=models["bert"], data=rows, held_out=0.4).accuracy < 0.62


def test_accuracy_stands_beside_the_better_length_rule(models):
    rows = [{"chosen": f"a {at}", "rejected": f"a very dull film {at}"} for at in range(40)]
    result = tiller.fit(model=models["bert"], data=rows, backbone="frozen", folds=0)
    assert (result.length_baseline, result.length_baseline_rule) == (1, "shorter wins")


@pytest.mark.parametrize(("backbone", "join"), [("auto", "reply alone"), ("frozen", "text")])
def test_a_prompt_that_drowns_the_reply_is_left_out_only_by_auto(models, monkeypatch, backbone, join):
    monkeypatch.setattr("tiller.language.reward.fitting.learner.SECONDS_FOR_A_TRY", 0)
    rng = random.Random(0)
    rows = [
        {"prompt": "".join(rng.choices("qxz019", k=rng.randint(1, 90))), "response": row[side], "label": label}
        for row in tiny.pairs(60)
        for side, label in (("chosen", "good"), ("rejected", "bad"))
    ]
    result = tiller.fit(model=models["bert"], data=rows, backbone=backbone, folds=0)
    reward = tiller.load_reward(result.run)
    first, second = (reward.score([prompt], [" good"]) for prompt in ("q", "x0"))  # rows of a batch round differently
    assert (result.backbone, result.join, first == second) == ("frozen", join, backbone == "auto")


def test_old_context_is_cut_first(models):
    rows = [row | {"prompt": " film" * 200 + row["prompt"]} for row in tiny.pairs(30)]
    result = tiller.fit(model=models["gpt2"], data=rows, max_seq_len=12, backbone="frozen", held_out=0)
    assert result.dropped == 0
    assert len(set(tiller.load_reward(result.run).score([" film" * 200] * 2, [" good", " bad"]))) == 2


@pytest.mark.parametrize("command", [partial(tiller.fit, head="classifier"), tiller.dpo], ids=["fit", "dpo"])
def test_pairs_that_collapse_are_counted_and_none_left_is_an_error(models, command):
    same = [{"prompt": "a", "chosen": " film" * 20 + " good" + " film" * 20, "rejected": " film" * 41}]
    assert command(model=models["gpt2"], data=tiny.pairs(8) + same, max_seq_len=16).dropped == 1
    with pytest.raises(TillerError, match="--max-seq-len"):
        command(model=models["gpt2"], data=same, max_seq_len=16)


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_chat_reward_model_joins_in_one_way(models, name):
    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in tiny.pairs(30)]
    run = tiller.fit(model=models[name], data=rows, backbone="frozen", head="classifier", folds=0).run
    reward, asked = tiller.load_reward(run), [{"role": "user", "content": "the film"}]
    kind, rude, from_string = reward.score([asked, asked, "the film"], [" good", " bad", " good"])
    assert kind == pytest.approx(from_string, abs=1e-5) and kind != rude
    words = AutoTokenizer.from_pretrained(Path(run, "model"))
    chats = [[*asked, {"role": "assistant", "content": text}] for text in (" good", " bad")]
    texts = words.apply_chat_template(chats, tokenize=False)
    stock = stock_logits(Path(run, "model"), texts, add_special_tokens=name == "bert")
    assert float(stock[0] - stock[1]) == pytest.approx(kind - rude, abs=1e-4)


def test_a_stock_classifier_scores_the_log_odds_of_positive(models):
    logits = stock_logits(models["classifier"], map(str.__add__, PROMPTS, REPLIES))
    scores = tiller.load_reward(models["classifier"]).score(PROMPTS, REPLIES)
    assert scores == pytest.approx((logits[:, 1] - logits[:, 0]).tolist(), abs=1e-5)


def test_score_takes_pairs_and_replies_and_overwrites_nothing(cli, reward_run):
    data = tiny.write_rows("rows.jsonl", [*tiny.pairs(2), {"prompt": "the film", "completion": " is good"}])
    status, out, _ = cli("score", reward_run, "--data", data, "--out", "scores.jsonl", "--json")
    lines = tiny.log(".", "scores")
    assert status == 0 and json.loads(out)["scores"] == [line["score"] for line in lines]
    assert [line["row"] for line in lines] == [1, 1, 2, 2, 3]
    assert cli("score", reward_run, "--data", data, "--out", data)[0] == 2


def test_unequal_lists_are_refused(reward_run):
    with pytest.raises(TillerError, match="as many"):
        tiller.load_reward(reward_run).score(["a"], ["b", "c"])
