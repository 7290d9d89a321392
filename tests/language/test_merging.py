"""What comes out is the checkpoint that went in, with other weights."""

import json
from dataclasses import replace
from pathlib import Path

import peft
import pytest
import tiny
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import tiller
from tiller.language.models import saving
from tiller.language.models.rounding import at_random, dither
from tiller.language.models.trainable import TrainableModel, load_decoder

WORDS = tiny.tokenizer(
    tiny.CHAT_TEMPLATE + "{% if enable_thinking is false %} plot{% endif %}", eos_token="<eos>", pad_token="<pad>"
)
SIZE = {"vocab_size": len(WORDS), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZE |= {"eos_token_id": 1, "bos_token_id": 2, "pad_token_id": 3, "initializer_range": 0.1}
PLAIN = SIZE | {"intermediate_size": 64}
TEXT = PLAIN | {"num_key_value_heads": 2, "head_dim": 8}
HYBRID = TEXT | {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_value_heads": 2}
EYE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
QWENS_EYE = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
FAMILIES = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**SIZE)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)),
    "qwen3": lambda: hf.Qwen3ForCausalLM(hf.Qwen3Config(**TEXT, tie_word_embeddings=True)),
    "phi3": lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**PLAIN)),
    "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**TEXT, num_local_experts=2)),
    "qwen3.5": lambda: hf.Qwen3_5ForConditionalGeneration(
        hf.Qwen3_5Config(text_config=HYBRID, vision_config=QWENS_EYE)
    ),
    "gemma3": lambda: hf.Gemma3ForConditionalGeneration(
        hf.Gemma3Config(text_config=TEXT, vision_config=EYE | {"image_size": 8}, mm_tokens_per_image=4)
    ),
    "mistral3": lambda: hf.Mistral3ForConditionalGeneration(hf.Mistral3Config(text_config=TEXT, vision_config=EYE)),
    "bert classifier": lambda: hf.BertForSequenceClassification(hf.BertConfig(**PLAIN, num_labels=3)),
    "qwen2 classifier": lambda: hf.Qwen2ForSequenceClassification(hf.Qwen2Config(**TEXT, num_labels=1)),
}
IDS = torch.arange(10, 130).view(20, 6)


def checkpoint(family, dtype=torch.float32):
    torch.manual_seed(0)
    model = FAMILIES[family]().to(dtype)
    if model.can_generate():
        model.generation_config.update(do_sample=True, temperature=0.6, top_k=20)
    model.save_pretrained("base")
    WORDS.save_pretrained("base")
    Path("base/preprocessor_config.json").write_text('{"size": 8}')
    Path("base/README.md").write_text("---\nlicense: apache-2.0\n---\n")
    return type(model)


def adapted(kind, **options):
    base = kind.from_pretrained(Path("base").resolve(), dtype=torch.float32, **options)
    task = "CAUSAL_LM" if base.can_generate() else "SEQ_CLS"
    config = peft.LoraConfig(r=2, lora_alpha=1, target_modules="all-linear", init_lora_weights=False, task_type=task)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained("adapter")
    return model


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=IDS).logits


def layout(folder):
    return {name: (each.dtype, each.shape) for name, each in load_file(f"{folder}/model.safetensors").items()}


def side_files(folder):
    weights = "model.safetensors", "README.md"
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name not in weights}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_an_adapter_comes_back_with_the_same_logits_class_types_and_files(family, dtype):
    kind = checkpoint(family, dtype)
    expected, before = logits(adapted(kind)), logits(kind.from_pretrained("base", dtype=torch.float32))
    tiller.merge("adapter", out="merged")
    merged = kind.from_pretrained("merged", dtype="auto")
    assert (merged.config.architectures, merged.dtype) == ([kind.__name__], dtype)
    assert layout("merged") == layout("base") and side_files("merged") == side_files("base")
    error = (logits(kind.from_pretrained("merged", dtype=torch.float32)) - expected).norm() / (before - expected).norm()
    assert error < (1e-4 if dtype == torch.float32 else 0.1)
    assert "license: apache-2.0" in Path("merged/README.md").read_text()


@pytest.mark.parametrize("kind", [hf.Qwen3_5ForConditionalGeneration, hf.AutoModelForCausalLM])
def test_an_adapter_for_either_class_of_a_multimodal_model_is_used(kind):
    own = checkpoint("qwen3.5")
    expected = logits(adapted(kind))
    torch.testing.assert_close(logits(load_decoder("adapter", tiny.CPU).model), expected, atol=1e-4, rtol=0)
    tiller.merge("adapter", out="merged")
    torch.testing.assert_close(logits(own.from_pretrained("merged")), expected, atol=1e-4, rtol=0)


def test_a_reward_models_adapter_on_a_language_model_keeps_its_head():
    checkpoint("llama")
    expected = logits(adapted(hf.AutoModelForSequenceClassification, num_labels=1))
    tiller.merge("adapter", out="merged")
    merged = hf.AutoModelForSequenceClassification.from_pretrained("merged")
    torch.testing.assert_close(logits(merged), expected, atol=1e-4, rtol=0)
    assert merged.config.architectures == ["LlamaForSequenceClassification"]


def test_an_adapter_with_a_weight_that_fits_nothing_is_refused():
    adapted(checkpoint("llama"))
    weights = load_file("adapter/adapter_model.safetensors")
    save_file(
        {name.replace("layers.1", "layers.7"): each for name, each in weights.items()},
        "adapter/adapter_model.safetensors",
    )
    with pytest.raises(tiller.TillerError, match="14 of the 28 weights"):
        tiller.merge("adapter", out="merged")


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_runs_model_is_the_checkpoint_that_went_in(lora_rank):
    kind = checkpoint("qwen3.5", torch.bfloat16)
    drafting = {"mtp.fc.weight": torch.ones(2, 2, dtype=torch.bfloat16)}
    save_file(load_file("base/model.safetensors") | drafting, "base/model.safetensors", {"format": "pt"})
    data = tiny.write_rows("kind.jsonl", [{"prompt": "the film", "completion": "good", "licence": "CC-BY-4.0"}] * 4)
    options = {"chat": True, "template_option": {"enable_thinking": False}, "lr": 0.01, "held_out": 0}
    run = tiller.sft(model="base", data=data, lora_rank=lora_rank, **options).run
    expected = logits(load_decoder(f"{run}/model", tiny.CPU).model)
    assert not torch.allclose(expected, logits(kind.from_pretrained("base", dtype=torch.float32)), atol=0.1)
    if lora_rank:
        by_peft = peft.PeftModel.from_pretrained(kind.from_pretrained("base", dtype=torch.float32), f"{run}/model")
        torch.testing.assert_close(logits(by_peft), expected, atol=1e-4, rtol=0)
    tiller.merge(run, out="merged")
    for folder in ["merged", *[f"{run}/model"] * (not lora_rank)]:
        assert layout(folder) == layout("base") and Path(folder, "preprocessor_config.json").exists()
        assert json.loads(Path(folder, "generation_config.json").read_text())["temperature"] == 0.6
        render = hf.AutoTokenizer.from_pretrained(folder).apply_chat_template
        asked = [{"role": "user", "content": "a"}]
        assert [render(asked, tokenize=False, **each).endswith("plot") for each in ({}, {"enable_thinking": True})] == [
            True,
            False,
        ]
        card = Path(folder, "README.md").read_text()
        assert (
            all(word in card for word in ("kind.jsonl", "CC-BY-4.0", "apache-2.0", "trained_on"))
            and str(Path.cwd()) not in card
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_keeps_an_update_that_is_smaller_than_a_step(dtype):
    torch.manual_seed(0)
    before = (1 + torch.rand(200_000)).to(dtype) * torch.randn(200_000).sign().to(dtype)
    after = before.float() + 1e-4
    assert after.to(dtype).equal(before) and at_random(before.float(), dtype).equal(before)
    assert float((at_random(after, dtype).float() - before).mean()) == pytest.approx(1e-4, rel=0.05)


def test_dithered_weights_round_as_before_and_show_an_update_that_is_smaller_than_a_step():
    torch.manual_seed(0)
    before = torch.randn(400, 500).bfloat16()
    before[0, :4] = torch.tensor([0.0, -0.0, 1.0, -2.0])
    dither([weight := before.float()])
    assert weight.bfloat16().equal(before)
    moved, unseen = (float(((each + 1e-4).bfloat16().float() - before).mean()) for each in (weight, before.float()))
    assert moved == pytest.approx(1e-4, rel=0.05) and unseen < 1e-5


def test_a_policy_in_bfloat16_is_dithered_and_saved_as_its_passes_see_it(models):
    hf.AutoModelForCausalLM.from_pretrained(models["llama"], dtype=torch.bfloat16).save_pretrained("base")
    hf.AutoTokenizer.from_pretrained(models["llama"]).save_pretrained("base")
    policy = TrainableModel("base", replace(tiny.CPU, bfloat16=True), 0, seed=0)
    assert not any(each.bfloat16().float().equal(each) for each in policy.parameters())
    policy.save(Path(), Path("saved"))
    torch.testing.assert_close(*(load_file(f"{each}/model.safetensors") for each in ("base", "saved")), atol=0, rtol=0)


def test_the_tokenizer_is_saved_even_if_its_files_have_gone(models, monkeypatch):
    policy = TrainableModel(str(models["llama"]), tiny.CPU, 0, seed=0)
    monkeypatch.setattr(saving, "_side_files", lambda name: ())
    policy.save(Path(), Path("saved"))
    assert hf.AutoTokenizer.from_pretrained("saved").get_vocab() == policy.decoder.encoder.tokenizer.get_vocab()
