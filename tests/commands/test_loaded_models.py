"""From Python, an object serves wherever a name does."""

from pathlib import Path

import pytest
import tiny
import torch
import transformers as hf

import tiller
from tiller import TillerError

QUICK = {"prompts": tiny.prompts(4), "max_new_tokens": 3, "batch_size": 2, "steps": 1, "held_out": 0}


def greedy(model, prompts="the film"):
    return tiller.generate(model, prompts, temperature=0, max_new_tokens=6).replies


def test_a_loaded_model_is_used_as_it_now_is_and_is_left_alone(models):
    model = hf.AutoModelForCausalLM.from_pretrained(models["gpt2"])
    assert greedy(model) == greedy(models["gpt2"])
    with torch.no_grad():
        model.transformer.ln_f.weight.neg_()
    assert greedy(model) != greedy(models["gpt2"]) and not list(Path().glob("[!.]*"))
    before = {name: each.clone() for name, each in model.state_dict().items()}
    judge = hf.AutoModelForSequenceClassification.from_pretrained(models["classifier"])
    run = tiller.align(model=model, reward=judge, **QUICK).run
    assert all(map(torch.equal, before.values(), model.state_dict().values()))
    assert tiller.resume(run, steps=2).steps == 2


def test_a_model_that_names_no_tokenizer_comes_in_a_pipeline(models):
    model = hf.GPT2LMHeadModel(hf.GPT2Config(**hf.AutoConfig.from_pretrained(models["gpt2"]).to_diff_dict()))
    model.config.name_or_path = model.name_or_path = ""
    with pytest.raises(TillerError, match="where its tokenizer is"):
        tiller.sft(model=model, data=[{"prompt": "the", "completion": " film"}], out="runs/none")
    assert not Path("runs").exists()
    assert greedy(hf.pipeline("text-generation", model, tokenizer=hf.AutoTokenizer.from_pretrained(models["gpt2"])))


def test_a_loaded_reward_is_audited_and_scores_as_its_run_does(reward_run):
    loaded, pairs = tiller.load_reward(reward_run), tiny.pairs(30, seed=1)
    assert tiller.audit(loaded, data=pairs).accuracy == tiller.audit(reward_run, data=pairs).accuracy
    assert tiller.score(loaded, data=pairs) == tiller.score(reward_run, data=pairs)


def test_generate_answers_the_prompts_in_a_file_and_never_its_name(models):
    rows = tiny.prompts(3)
    expected, file = greedy(models["gpt2"], [row["prompt"] for row in rows]), tiny.write_rows("prompts.jsonl", rows)
    assert greedy(models["gpt2"], file) == greedy(models["gpt2"], Path(file)) == expected
    with pytest.raises(TillerError, match=r"absent\.jsonl"):
        greedy(models["gpt2"], "absent.jsonl")
