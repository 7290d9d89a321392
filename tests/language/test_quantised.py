"""QLoRA, and adapters that are trained on top of adapters."""

import json
from dataclasses import replace
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers as hf
from torch.testing import assert_close
from transformers.quantizers.quantizers_utils import should_convert_module

import tiller
from tiller.language.models import quantised
from tiller.language.models.chat import Continuation
from tiller.language.models.trainable import TrainableModel, load_decoder

quantised.import_safely()
TOKENS = torch.tensor([[2, 30, 41, 52, 63, 74]])
DATA = [{"prompt": "the film", "completion": " good and lovely"}] * 8
QUICK = {"lr": 0.02, "epochs": 4, "held_out": 0, "precision": "float32"}


def in_four_bits(name, way=quantised.NF4):
    """As transformers alone opens it."""
    config = hf.BitsAndBytesConfig(**way)
    model = hf.AutoModelForCausalLM.from_pretrained(name, quantization_config=config, device_map={"": "cpu"})
    quantised.follow_autocast(model)
    return model


@torch.no_grad()
def stock_log_probs(model):
    return model.eval()(TOKENS[:, :-1]).logits[0].log_softmax(-1).gather(1, TOKENS[0, 1:, None])[:, 0]


@torch.no_grad()
def log_probs(name):
    first, *rest = TOKENS[0].tolist()
    return load_decoder(str(name), tiny.CPU, frozen=True).score([Continuation((first,), tuple(rest))]).log_probs


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_run_in_four_bits_learns_and_is_the_same_model_in_peft_and_when_merged(models, name):
    run = tiller.sft(model=models[name], data=DATA, quantise="4bit", **QUICK).run
    first, *_, last = tiny.log(run)
    assert last["loss"] < 0.7 * first["loss"]
    assert json.loads(Path(run, "config.json").read_text())["settings"]["lora_rank"] == 16
    way = json.loads(Path(run, "model", quantised.RECORD).read_text())
    expected = stock_log_probs(peft.PeftModel.from_pretrained(in_four_bits(models[name], way), f"{run}/model"))
    assert_close(log_probs(f"{run}/model"), expected, atol=1e-4, rtol=0)
    tiller.merge(run, out="merged")
    merged = hf.AutoModelForCausalLM.from_pretrained("merged")
    assert not hasattr(merged.config, "quantization_config") and not Path("merged", quantised.RECORD).exists()
    assert_close(stock_log_probs(merged), expected, atol=1e-3, rtol=0)
    on_the_plain_base = peft.PeftModel.from_pretrained(type(merged).from_pretrained(models[name]), f"{run}/model")
    assert (stock_log_probs(on_the_plain_base) - expected).abs().max() > 0.05


@pytest.mark.parametrize("bfloat16", [False, True])
def test_it_keeps_the_fast_path_and_half_a_byte_a_weight(models, bfloat16):
    policy = TrainableModel(models["llama"], replace(tiny.CPU, quantise=True, bfloat16=bfloat16), 2, 0)
    weight = policy.decoder.model.model.layers[0].mlp.up_proj.base_layer.weight
    assert policy.decoder.packed and weight.nbytes == 64 * 32 / 2 and quantised.shape_of(weight) == (64, 32)
    policy.decoder.score([Continuation((2, 30), (41, 52))]).log_probs.sum().backward()
    assert all(each.grad.abs().sum() > 0 for name, each in policy.decoder.model.named_parameters() if "lora_B" in name)


def test_a_checkpoint_from_bitsandbytes_serves_every_trainer_and_each_adapter_takes_in_the_last(models):
    in_four_bits(models["llama"]).save_pretrained("small")
    hf.AutoTokenizer.from_pretrained(models["llama"]).save_pretrained("small")
    labels = [{"prompt": "it", "completion": word, "label": word == " good"} for word in (" good", " bad") * 2]
    run = tiller.sft(model="small", data=DATA, lora_rank=2, **QUICK).run
    run = tiller.dpo(model=run, data=tiny.pairs(8), lora_rank=2, **QUICK).run
    run = tiller.kto(model=run, data=labels, lora_rank=2, **QUICK).run
    options = {"prompts": tiny.prompts(4), "reward": tiny.kindness, "max_new_tokens": 4, "precision": "float32"}
    run = tiller.align(model=run, steps=2, kl_beta=0.1, lora_rank=2, **options).run
    assert abs(tiny.log(run)[0]["kl"]) < 1e-4 and not Path(run, "base").exists()
    config = peft.LoraConfig.from_pretrained(f"{run}/model")
    assert (config.r, Path(config.base_model_name_or_path).name) == (8, "small")
    tiller.merge(run, out="merged")
    assert_close(log_probs("merged"), log_probs(f"{run}/model"), atol=1e-3, rtol=0)
    assert (log_probs("merged") - log_probs("small")).abs().max() > 0.5


@pytest.mark.parametrize("dora", [False, True])
def test_a_lora_run_from_an_adapter_is_what_was_trained_and_copies_no_base_if_the_two_can_be_joined(models, dora):
    config = peft.LoraConfig(r=3, target_modules=["q_proj"], use_rslora=True, use_dora=dora, init_lora_weights=False)
    peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(models["llama"]), config).save_pretrained("first")
    policy = TrainableModel("first", tiny.CPU, 2, 0, targets=["q_proj", "up_proj"])
    for weight in filter(lambda each: each.requires_grad, policy.parameters()):
        torch.nn.init.normal_(weight, std=0.1)
    policy.save(Path("run"), Path("run/model"))
    with torch.no_grad():
        trained = policy.decoder.score([Continuation((2,), tuple(TOKENS[0, 1:].tolist()))]).log_probs
    assert_close(log_probs("run/model"), trained, atol=1e-4, rtol=0)
    assert_close(
        stock_log_probs(peft.AutoPeftModelForCausalLM.from_pretrained("run/model")), trained, atol=1e-4, rtol=0
    )
    assert Path("run/base").exists() == dora


@pytest.mark.parametrize("options", [{"backbone": "frozen"}, {"lora_rank": 2, "epochs": 1}], ids=["frozen", "tuned"])
@pytest.mark.parametrize("name", ["llama", "bert"])
def test_a_reward_in_four_bits_scores_as_it_did_when_it_was_tested(models, name, options):
    unseen = tiny.pairs(40, seed=1)
    fitted = tiller.fit(model=models[name], data=tiny.pairs(80), eval_data=unseen, quantise="4bit", **options)
    assert fitted.accuracy > 0.75 and tiller.score(fitted.run, data=unseen).accuracy == fitted.accuracy


def test_without_the_package_the_error_names_it(models, monkeypatch):
    monkeypatch.setattr(quantised, "import_safely", lambda: False)
    with pytest.raises(tiller.TillerError, match="pip install bitsandbytes"):
        tiller.sft(model=models["llama"], data=DATA, quantise="4bit")


def test_the_outer_blocks_of_a_deep_model_and_shared_keys_and_values_are_not_rounded():
    config = hf.LlamaConfig(num_hidden_layers=16, num_key_value_heads=1)
    with torch.device("meta"):
        layers = [name for name, each in hf.LlamaForCausalLM(config).named_modules() if type(each) is torch.nn.Linear]
    spared = quantised.in_four_bits(config, is_a_classifier=False)["llm_int8_skip_modules"]
    rounded = [name.split(".") for name in layers if should_convert_module(name, spared)]
    assert {int(each[2]) for each in rounded} == set(range(1, 15))
    assert {each[4] for each in rounded} == {"q_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
