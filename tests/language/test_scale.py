"""Memory at the proportions of real models, and the ways in which ranks talk."""

import random
from dataclasses import replace
from unittest.mock import patch

import pytest
import tiny
import torch
import transformers as hf
from one_rank import one_of, peak_of
from tiny import CPU
from torch import distributed

from tiller import TillerError, ranks
from tiller.devices import choose_device
from tiller.feedback.records import Reply
from tiller.language.generation import sampler, steady_drawing
from tiller.language.kernels.attention import AttentionConfig
from tiller.language.kernels.prefix_tree import TreePass
from tiller.language.models import memory
from tiller.language.models.chat import Continuation
from tiller.language.models.compute import Compute
from tiller.language.models.trainable import load_decoder
from tiller.language.reward.backbones.choice import new_backbone
from tiller.settings.common import Hardware
from tiller.training.batching import micro_batches
from tiller.training.seeds import seeded

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
LLAMA_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8}


def kept_by_attention(prompt, lengths):
    """In bytes a token, for each further layer, with Llama 3's sharing of keys. All layers share one mask."""
    tree = TreePass([(0,) * prompt + (at,) * length for at, length in enumerate(lengths, 1)], CPU.device)
    states = [torch.zeros(len(tree.tokens), heads, 128, requires_grad=True) for heads in (4, 1, 1)]
    one, two = (
        memory.bytes_kept(
            lambda layers=layers: [tree.attend(None, *states, AttentionConfig(1.0)) for _ in range(layers)]
        )
        for layers in (1, 2)
    )
    return (two - one) / len(tree.tokens)


def test_one_long_reply_or_prompt_does_not_make_the_others_cost_more():
    even = kept_by_attention(0, [60] * 99)
    assert kept_by_attention(20, [60] * 98 + [1000]) < 1.6 * even
    assert kept_by_attention(2000, [10] * 64) < 3 * even


@pytest.mark.parametrize("seed", range(5))
def test_padding_counts_towards_the_budget(seed):
    rng = random.Random(seed)
    lengths = [rng.choice([5, 60, 60, 400]) for _ in range(50)]
    batches = micro_batches(range(50), lambda at: {at: lengths[at]}, 1000, padded=True)
    assert sorted(at for batch in batches for at in batch) == list(range(50))
    assert all(len(batch) * max(lengths[at] for at in batch) <= 1000 for batch in batches)


def test_one_long_prompt_does_not_widen_the_samplers_cache_for_the_others(models, monkeypatch):
    seen, short = [], [(7, 7, last) for last in range(18)]
    monkeypatch.setattr(
        sampler, "draw_packed", lambda _, prompts, *__, **___: seen.append(list(map(len, prompts))) or []
    )
    decoder = load_decoder(models["llama"], replace(CPU, token_budget=16))  # two heads share each key
    sampler.sample(decoder, [*short[:9], (7,) * 110, *short[9:]], 2, 4, 1.0, seeded(0, "test"))
    assert seen == [[110], [3] * 18]


def test_the_default_budget_follows_the_model_and_the_free_memory(monkeypatch):
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**LLAMA_8B)).requires_grad_(False)
    cuda, budgets = replace(CPU, device=torch.device("cuda"), bfloat16=True, token_budget=8192), []
    for free in 20e9, 60e9, 600e9:
        monkeypatch.setattr(memory, "free_memory", lambda device, free=free: free)
        budgets.append(memory.fitted(model, replace(cuda, budget_is_given=False), trains=False).token_budget)
    assert budgets == [512, 2048, 8192]
    assert memory.fitted(model, cuda, trains=False) == cuda
    small, cpu = hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=48, n_layer=1)), Compute.choose(Hardware(device="cpu"))
    assert [memory.fitted(each, cpu, trains=True).token_budget for each in (small, model)] == [1024, 512]


def test_the_estimate_of_a_tokens_memory_is_near_what_a_pass_keeps():
    narrow = {"hidden_size": 128, "intermediate_size": 448, "num_hidden_layers": 4, "vocab_size": 500}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**narrow, num_attention_heads=4, num_key_value_heads=1))
    small, large = (memory.bytes_kept(lambda n=n: model(torch.ones(n, 64, dtype=torch.long))) for n in (1, 2))
    assert 1 <= memory.bytes_a_token(model, CPU) / ((large - small) / 64) < 2


def test_a_rank_never_holds_much_more_than_its_shards():
    """The blocks and the vocabulary have the shares that they have in Llama-3-8B."""
    sizes = {"hidden_size": 64, "intermediate_size": 224, "num_hidden_layers": 32, "vocab_size": 2000}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=1))
    model.to(torch.bfloat16).save_pretrained("model")
    tiny.tokenizer(eos_token="<eos>").save_pretrained("model")

    def load_and_train():
        decoder = load_decoder("model", replace(CPU, bfloat16=True, shard=True))
        decoder.score([Continuation((7,), (8,))]).log_probs.sum().backward()

    with one_of(8):
        shards = (4 + 4) / 8  # of the weights and their gradients
        assert shards < peak_of(load_and_train, "model") / model.num_parameters() < shards + 1


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_a_backbones_features_are_the_same_to_the_last_bit_on_any_number_of_ranks(models, monkeypatch, name):
    """The head is fitted to them by L-BFGS, which can magnify a difference in the last digit a thousand times."""
    replies = [Reply(row["prompt"], row[side]) for row in tiny.pairs(41) for side in ("chosen", "rejected")]
    backbone = new_backbone(models[name], "classifier", replace(CPU, token_budget=24), None, replies, None)
    encoded = backbone.encode(replies)
    alone = backbone.features(encoded)
    monkeypatch.setattr(ranks, "add_up", lambda own: own)
    for count in 2, 3:
        shares = []
        for rank in range(count):
            with patch.multiple(ranks, count=count, own=rank):
                shares.append(backbone.features(encoded))
        assert sum(shares).equal(alone) and not any(share.equal(alone) for share in shares)


def test_micro_batches_share_one_copy_of_the_output_layer(models, monkeypatch):
    decoder, gathers = load_decoder(models["llama"], replace(CPU, bfloat16=True)), []
    monkeypatch.setattr("tiller.language.models.decoder.gathered", lambda weight: gathers.append(1) or weight)
    replies = [Continuation((7,), (last,)) for last in (8, 9, 10)]

    def gradient(scorer):
        decoder.model.zero_grad()
        for reply in replies:
            scorer.score([reply]).log_probs.sum().backward()
        return decoder.model.get_output_embeddings().weight.grad

    with decoder.sharing(replies) as shared:
        found = gradient(shared)
    assert len(gathers) == 1 and found.equal(gradient(decoder))


def test_a_sharded_sampler_does_not_look_for_room_to_copy_its_weights(models, monkeypatch):
    monkeypatch.setattr(steady_drawing, "room_for_copies", lambda compute: pytest.fail("it can make no copies"))
    decoder = load_decoder(models["llama"], CPU)
    sharded = replace(decoder, compute=replace(CPU, shard=True))
    whole, found = (sampler.sample(each, [(7, 8)], 2, 4, 1.0, seeded(0, "test")) for each in (decoder, sharded))
    assert found.continuations == whole.continuations


@pytest.mark.parametrize(("cuda", "nccl", "expected"), [(1, 1, "cpu:gloo,cuda:nccl"), (1, 0, "gloo"), (0, 1, "gloo")])
def test_nccl_is_taken_only_where_it_exists(monkeypatch, cuda, nccl, expected):
    def init_process_group(backend):
        raise LookupError(backend)

    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    for name, value in {"is_available": cuda, "device_count": 1, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: nccl)
    monkeypatch.setattr(distributed, "init_process_group", init_process_group)
    with pytest.raises(LookupError, match=f"^{expected}$"), ranks.joined():
        pass


def test_ranks_keep_off_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device("auto").type == "mps"
    monkeypatch.setattr(ranks, "count", 2)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(TillerError, match="cannot share work on MPS"):
        choose_device("mps")


def test_only_a_lost_connection_is_blamed_on_another_process():
    assert ranks.LOST_TOUCH.search("NCCL error: remote process exited or there was a network error")
    assert not ranks.LOST_TOUCH.search("NCCL error: invalid usage. Duplicate GPU detected")
