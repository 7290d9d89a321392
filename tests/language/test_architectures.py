"""The families of models that people train, at a tiny size, against the stock model on one sequence at a time."""

import random
from dataclasses import replace

import pytest
import tiny
import torch
import transformers as hf
from tiny import each_device
from torch.testing import assert_close

import tiller
from tiller.language.generation.sampler import sample
from tiller.language.models.chat import Continuation
from tiller.language.models.trainable import TrainableModel, load_decoder
from tiller.training.optimiser import Optimiser
from tiller.training.seeds import seeded

SIZE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 128}
SIZE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
SIZE |= {"eos_token_id": 1, "bos_token_id": 2, "pad_token_id": 3}
WINDOWS = {"sliding_window": 5, "head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
FAST = {
    "gemma2": WINDOWS | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 4},
    "gemma3_text": WINDOWS,
    "phi3": {"sliding_window": 6, "rope_parameters": LONG_ROPE, "original_max_position_embeddings": 24},
    "mistral": {"sliding_window": 5},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.1, "embedding_multiplier": 2.0},
    "cohere": {"logit_scale": 0.5},
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "qwen3": {"head_dim": 16},
    "mixtral": {"num_local_experts": 2},
}
PLAIN = {"qwen3_5_text": LINEAR | {"head_dim": 8, "layer_types": ["linear_attention", "full_attention"]}}
each_family = pytest.mark.parametrize("family", FAST | PLAIN)


def saved(family, dtype=torch.float32, change=lambda model: None):
    words = tiny.tokenizer(eos_token="<eos>")
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, vocab_size=len(words), **SIZE | (FAST | PLAIN)[family])
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        change(model)
    model.to(dtype).save_pretrained("model")
    words.save_pretrained("model")
    return hf.AutoModelForCausalLM.from_pretrained("model", attn_implementation="eager", dtype=torch.float32)


def random_batch(rng):
    def tokens(most):
        return tuple(rng.choices(range(6, 100), k=rng.randint(1, most)))

    prompts = [tokens(20) for _ in range(3)]
    return [Continuation(rng.choice(prompts), tokens(rng.choice([2, 14]))) for _ in range(10)]


def stock_log_probs(stock, each, temperature=1.0):
    logits = stock(torch.tensor([each.prompt + each.reply[:-1]])).logits[0, len(each.prompt) - 1 :]
    return (logits / temperature).log_softmax(-1)[range(len(each.reply)), list(each.reply)]


@each_family
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16], ids=str)
@each_device
def test_scores_and_gradients_equal_the_stock_models(family, stored, compute):
    stock, batch = saved(family, stored), random_batch(random.Random(family))
    decoder = load_decoder("model", replace(compute, token_budget=60))
    assert decoder.has_known_head and decoder.packed == (family in FAST)
    for rows in decoder.micro_batches(batch):
        ours = decoder.score([batch[row] for row in rows], 0.7).log_probs.cpu()
        theirs = torch.cat([stock_log_probs(stock, batch[row], 0.7) for row in rows])
        assert_close(ours, theirs, atol=1e-4, rtol=0)
        (ours.sum() + theirs.sum()).backward()
    for ours, theirs in zip(decoder.model.parameters(), stock.parameters(), strict=True):
        assert_close(ours.grad.to_dense().cpu(), theirs.grad, atol=1e-3, rtol=1e-3)


@each_family
@each_device
def test_prompts_of_unequal_length_are_sampled_together_and_from_the_stock_model(family, compute):
    stock, passes = saved(family), []
    decoder = load_decoder("model", compute)
    decoder.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    samples = sample(decoder, [(7, 8, 9, 10, 11, 12, 13), (20,), (30, 31)], 2, 9, 0.7, seeded(0, "test"))
    is_replayed = compute.device.type == "cuda" and family in FAST  # after the prompts, a first step and the capture
    assert len(passes) == (3 if is_replayed else 9)
    expected = torch.cat([stock_log_probs(stock, each, 0.7) for each in samples.continuations])
    assert_close(samples.log_probs[samples.mask], expected, atol=1e-4, rtol=0)


@each_family
@pytest.mark.parametrize("lora_rank", [0, 2])
@each_device
def test_each_family_samples_and_learns_in_bfloat16(family, lora_rank, compute):
    stock = saved(family, torch.bfloat16)
    policy = TrainableModel("model", replace(compute, bfloat16=True), lora_rank, seed=0)
    samples = sample(policy.decoder, [(7, 8, 9), (20,)], 2, 5, 1.0, seeded(0, "test"))
    exact = torch.cat([stock_log_probs(stock, each) for each in samples.continuations])
    scored = policy.decoder.score(samples.continuations).log_probs.cpu()
    for ours in samples.log_probs[samples.mask], scored:
        assert 0 < (ours - exact).abs().mean() < 0.05
    scored.sum().backward()
    assert Optimiser((policy.parameters(), 0.1), max_grad_norm=1).step() > 0


@each_device
def test_large_keys_cost_no_more_accuracy_in_bfloat16_than_with_the_fused_kernel(compute):
    def enlarge(model):
        for layer in model.model.layers:  # as in Qwen, a bias in the slowest channel dwarfs the others
            for projection in layer.self_attn.q_proj, layer.self_attn.k_proj:
                projection.weight[3::4], projection.bias[3::8] = 0, 32

    stock = saved("qwen2", torch.bfloat16, enlarge)
    decoder = load_decoder("model", replace(compute, bfloat16=True))
    samples = sample(decoder, [tuple(range(10, 40))], 8, 16, 1.0, seeded(0, "test"))
    exact = torch.cat([stock_log_probs(stock, each) for each in samples.continuations])
    stock.set_attn_implementation("sdpa")
    with torch.autocast("cpu", torch.bfloat16):
        fused = torch.cat([stock_log_probs(stock, each) for each in samples.continuations])
    for ours in samples.log_probs[samples.mask], decoder.score(samples.continuations).log_probs.cpu():
        assert (ours - exact).abs().mean() < 1.25 * (fused - exact).abs().mean()


@pytest.mark.parametrize("recompute", [False, True])
def test_a_mixture_gets_the_balancing_loss_of_the_stock_model(recompute, monkeypatch):
    monkeypatch.setitem(FAST, "mixtral", {"num_local_experts": 4, "router_aux_loss_coef": 0.5})
    stock, each = saved("mixtral"), Continuation((7, 8, 9), tuple(range(20, 40)))
    decoder = load_decoder("model", replace(tiny.CPU, recompute=recompute))
    ours = decoder.score([each]).balancing
    theirs = 0.5 * stock(torch.tensor([each.read]), output_router_logits=True).aux_loss
    assert_close(ours, theirs)
    (ours + theirs).backward()
    assert_close(*(model.model.layers[0].mlp.gate.weight.grad for model in (decoder.model, stock)), atol=1e-5, rtol=0)
    with torch.no_grad():
        assert decoder.score([each]).balancing == 0


def test_frozen_experts_are_held_in_bfloat16_and_the_adapter_still_learns():
    stock, batch = saved("mixtral", torch.bfloat16), random_batch(random.Random(0))
    policy = TrainableModel("model", replace(tiny.CPU, bfloat16=True), 2, 0)
    experts = [each for name, each in policy.decoder.model.named_parameters() if ".experts." in name]
    assert {each.dtype for each in experts if not each.requires_grad} == {torch.bfloat16}
    ours = policy.decoder.score(batch).log_probs
    assert (ours - torch.cat([stock_log_probs(stock, each) for each in batch])).abs().median() < 0.05
    ours.sum().backward()
    assert all(each.grad is not None for each in policy.parameters() if each.requires_grad)
    kept, shapes = [], {each.shape for each in experts if each.dim() > 2}
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each.shape) or each, lambda each: each):
        policy.decoder.score(batch)
    assert kept and shapes.isdisjoint([*kept, *(each[:1] + each[:0:-1] for each in kept)])


def saved_with_eyes(family):
    words, eyes = tiny.tokenizer(eos_token="<eos>"), {"hidden_size": 32, "intermediate_size": 32}
    text = SIZE | {"vocab_size": len(words), "head_dim": 8}
    torch.manual_seed(0)
    if family == "mistral3":
        vision = eyes | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
        config = hf.Mistral3Config(text_config=text, vision_config=vision, image_token_index=0)
    else:
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
        vision = eyes | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
        config = hf.Qwen3VLConfig(text_config=text, vision_config=vision | {"num_position_embeddings": 4})
    model = hf.AutoModelForImageTextToText.from_config(config).eval()
    for part in model, words:
        part.save_pretrained("model")
    return model


@pytest.mark.parametrize("family", ["mistral3", "qwen3_vl"])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_model_that_opens_only_with_its_eyes_trains_on_text_and_keeps_them(family, rank):
    stock, batch = saved_with_eyes(family), random_batch(random.Random(0))
    decoder = load_decoder("model", tiny.CPU)
    drawn = sample(decoder, [each.prompt for each in batch], 1, 5, 1.0, seeded(0, "test"))
    expected = torch.cat([stock_log_probs(stock, each) for each in drawn.continuations])
    assert decoder.packed
    for found in decoder.score(drawn.continuations).log_probs, drawn.log_probs[drawn.mask]:
        assert_close(found, expected, atol=1e-4, rtol=0)
    data = [{"prompt": "it", "completion": " good"}] * 4
    tiller.merge(tiller.sft(model="model", data=data, lora_rank=rank, lr=0.01, precision="bfloat16").run, out="merged")
    after = type(stock).from_pretrained("merged").state_dict()
    changed = {name for name, each in stock.state_dict().items() if not each.equal(after[name])}
    assert changed and all("language_model" in name or "lm_head" in name for name in changed)
