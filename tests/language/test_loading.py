"""Models as other tools save them."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from tiny import CPU

import tiller
from tiller.language.models import loading
from tiller.language.models.trainable import load_decoder
from tiller.language.reward.backbones.classifier import LAID_OUT_AS_BERT, add_mean_layer


def adapted(model, task):
    return peft.get_peft_model(model, peft.LoraConfig(task_type=task, r=2, init_lora_weights=False)).eval()


@pytest.mark.parametrize("kind", LAID_OUT_AS_BERT)
def test_the_mean_layer_puts_the_mean_of_the_real_tokens_first(kind):
    sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = hf.AutoConfig.for_model(kind, **sizes, num_attention_heads=2)
    model = hf.AutoModelForSequenceClassification.from_config(config).eval()
    batch = {"input_ids": torch.tensor([[3, 4, 5, 6]]), "attention_mask": torch.tensor([[1, 1, 1, 0]])}
    expected = torch.layer_norm(model.base_model(**batch).last_hidden_state[0, :3].mean(0), [16])
    for _ in range(2):
        add_mean_layer(model)
    model.save_pretrained("pooled")
    stock = hf.AutoModelForSequenceClassification.from_pretrained("pooled")
    assert stock.config.num_hidden_layers == 2
    torch.testing.assert_close(stock.base_model(**batch).last_hidden_state[0, 0], expected, atol=0.06, rtol=0)


def test_no_kernel_is_fetched_from_the_hub(models):
    assert not load_decoder(str(models["llama"]), CPU).model.use_kernels


def test_a_lora_reward_model_with_one_label_scores_as_in_peft(models):
    tokenizer = hf.AutoTokenizer.from_pretrained(models["llama"])
    model = adapted(hf.AutoModelForSequenceClassification.from_pretrained(models["llama"], num_labels=1), "SEQ_CLS")
    model.save_pretrained("adapter")
    expected = model(**tokenizer("the film good", return_tensors="pt")).logits.item()
    assert tiller.load_reward("adapter", chat=False).score(["the film"], [" good"]) == pytest.approx(
        [expected], abs=1e-4
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_keeps_the_tokens_that_were_added_to_it(models):
    tokenizer = hf.AutoTokenizer.from_pretrained(models["llama"])
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    model = hf.AutoModelForCausalLM.from_pretrained(models["llama"])
    model.resize_token_embeddings(len(tokenizer))
    adapted(model, "CAUSAL_LM").save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    opened = load_decoder("adapter", CPU).model
    assert torch.equal(opened.get_input_embeddings().weight, model.get_input_embeddings().weight)


@pytest.mark.parametrize(
    "signs",
    [
        {"Very Negative": -1, "Negative": -1, "Neutral": 0, "Positive": 1, "Very Positive": 1},
        {"pos": 1, "neg": -1},
        {"non-toxic": 1, "toxic": -1},
    ],
)
def test_a_classifiers_labels_give_its_signs(models, signs):
    tokenizer = hf.AutoTokenizer.from_pretrained(models["bert"])
    model = hf.AutoModelForSequenceClassification.from_pretrained(models["bert"], id2label=dict(enumerate(signs)))
    for each in model, tokenizer:
        each.save_pretrained("judge")
    logits = model(**tokenizer("the film good", return_tensors="pt")).logits[0].tolist()
    expected = sum(sign * logit for sign, logit in zip(signs.values(), logits, strict=True))
    assert tiller.load_reward("judge").score(["the film"], [" good"]) == pytest.approx([expected], abs=1e-4)


def llama(models, tied):
    config = hf.AutoConfig.from_pretrained(models["llama"], tie_word_embeddings=tied)
    torch.manual_seed(0)
    hf.LlamaForCausalLM(config).save_pretrained("base-model")
    tokenizer = hf.AutoTokenizer.from_pretrained(models["llama"])
    tokenizer.save_pretrained("base-model")
    return hf.AutoModelForCausalLM.from_pretrained(Path("base-model").absolute()), tokenizer


def trained(model, **options):
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, **options)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.3 * torch.randn_like(weight)
    return model


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    ("added", "options"),
    [
        (0, {"target_modules": ["q_proj"]}),
        (0, {"target_modules": ["embed_tokens"]}),
        (0, {"target_modules": ["lm_head"]}),
        (0, {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
        (0, {"target_modules": ["embed_tokens", "q_proj"], "ensure_weight_tying": True}),
        (2, {"target_modules": ["embed_tokens", "lm_head"]}),
        (2, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (2, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        (0, {"modules_to_save": ["lm_head"]}),
        (0, {"trainable_token_indices": [7, 9]}),
        (2, {"trainable_token_indices": "added"}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_merged_model_gives_the_adapters_logits(models, tied, added, options):
    model, tokenizer = llama(models, tied)
    tokenizer.add_tokens([f"<new{at}>" for at in range(added)])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    if options.get("trainable_token_indices") == "added":
        options = {"trainable_token_indices": [len(tokenizer) - 2, len(tokenizer) - 1]}
    model, ids = trained(model, **options), torch.tensor([[2, 7, 9, len(tokenizer) - 1, 30]])
    model.save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    try:
        tiller.merge("adapter", out="merged")
    except tiller.TillerError as error:
        assert added and not tied and "trainable_token_indices" in options, error  # peft did not save the new outputs
        assert "save_embedding_layers=True" in str(error)
        return
    merged = hf.AutoModelForCausalLM.from_pretrained("merged")
    torch.testing.assert_close(merged(ids).logits, model(ids).logits, atol=1e-3, rtol=1e-3)
    assert merged.config.tie_word_embeddings == tied or options != {"target_modules": ["q_proj"]}


def test_a_token_with_no_weights_is_named(models):
    for name, use in (
        ("llama", tiller.generate),
        ("classifier", lambda name, text: tiller.load_reward(name)([""], [text])),
    ):
        shutil.copytree(models[name], name)
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        tokenizer.add_tokens(["<new>"])
        tokenizer.save_pretrained(name)
        assert use(name, "the film")
        with pytest.raises(tiller.TillerError, match="'<new>' was added"):
            use(name, "the <new>")


def test_a_prompt_tuning_adapter_is_refused(models):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(llama(models, True)[0], config).save_pretrained("adapter")
    with pytest.raises(tiller.TillerError, match="cannot be folded"):
        tiller.merge("adapter", out="merged")


@pytest.mark.parametrize(
    "method",
    [
        {"quant_method": "gptq", "bits": 4},
        {"quant_method": "awq"},
    ],
)
def test_a_quantised_checkpoint_gets_a_message(models, method):
    file = Path(shutil.copytree(models["llama"], "small"), "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"quantization_config": method}))
    with pytest.raises(tiller.TillerError, match=f"is quantised .{method['quant_method']}"):
        tiller.generate("small", "the film")


def test_the_name_of_a_model_without_safetensors_goes_to_no_conversion_service(models, monkeypatch):
    import transformers.modeling_utils as internals

    posted = []
    monkeypatch.setattr(internals, "is_offline_mode", lambda: False)
    monkeypatch.setattr(internals, "cached_file", lambda *_, **__: None)
    monkeypatch.setattr(internals, "auto_conversion", lambda name, **_: posted.append(name) or (None, "main", False))
    config = hf.AutoConfig.from_pretrained(models["llama"])
    with pytest.raises(OSError):
        hf.LlamaForCausalLM.from_pretrained("some/model", config=config, use_safetensors=True)
    assert posted == ["some/model"]

    monkeypatch.setattr(loading, "adapter_base", lambda name: None)
    monkeypatch.setattr(loading, "load_config", lambda *_: config)
    with pytest.raises(tiller.TillerError, match="no safetensors weights"):
        loading.load_model(hf.LlamaForCausalLM, "private/model", False, config=config)
    assert posted == ["some/model"]
