"""The packed path against the stock model, which sees one sequence at a time."""

import random
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from tiny import CPU, each_device
from torch.testing import assert_close
from transformers import AutoModelForCausalLM
from transformers.models.gemma3.modeling_gemma3 import Gemma3RMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from tiller.language.generation import drawing
from tiller.language.generation.sampler import sample
from tiller.language.kernels import linear, matmul, private_ops, vocabulary
from tiller.language.kernels.fused import fuse_layers
from tiller.language.models import memory
from tiller.language.models.chat import Continuation
from tiller.language.models.compute import Compute
from tiller.language.models.trainable import TrainableModel, load_decoder
from tiller.training.seeds import seeded

LONG, SHORT, ONE = (9, 20, 31, 42, 53, 64, 75), (30, 40), (50,)
UNEQUAL = [
    Continuation(LONG, (11, 12, 13, 14, 1)),
    Continuation(LONG, (15,)),
    Continuation(SHORT, (16, 1, 17)),
    Continuation(ONE, (18, 19)),
    Continuation(LONG, (21, 22)),
]
each_model = pytest.mark.parametrize("name", ["gpt2", "llama", "windowed", "recurrent"])


def stock_logits(model, each):
    return model(torch.tensor([each.prompt + each.reply])).logits[0, len(each.prompt) - 1 : -1]


@each_model
def test_a_model_that_cannot_be_served_exactly_takes_the_plain_path(models, name, capsys):
    packed = load_decoder(models[name], CPU).packed
    assert packed == (name != "recurrent") == ("plain path" not in capsys.readouterr().err)


@each_model
@each_device
def test_log_probs_and_gradients_equal_the_stock_models(models, name, compute, monkeypatch):
    monkeypatch.setattr(vocabulary, "CHUNK", 4)
    decoder = load_decoder(models[name], compute)
    stock = AutoModelForCausalLM.from_pretrained(models[name]).eval()
    logits = torch.cat([stock_logits(stock, each) for each in UNEQUAL]) / 0.6
    expected = logits.log_softmax(-1)[range(len(logits)), [token for each in UNEQUAL for token in each.reply]]
    scores = decoder.score(UNEQUAL, 0.6)
    assert_close(scores.log_probs.cpu(), expected, atol=1e-4, rtol=0)

    weights = torch.linspace(-1, 1, len(expected))
    (scores.log_probs.cpu() @ weights).backward()
    (expected @ weights).backward()
    for ours, theirs in zip(decoder.model.parameters(), stock.parameters(), strict=True):
        assert_close(ours.grad.to_dense().cpu(), theirs.grad, atol=2e-4, rtol=1e-3)


@each_model
def test_a_sequence_scores_the_same_alone_and_in_a_batch(models, name):
    decoder = load_decoder(models[name], CPU)
    alone = torch.cat([decoder.reply_log_probs([each]) for each in UNEQUAL])
    assert_close(decoder.reply_log_probs(UNEQUAL), alone, atol=1e-4, rtol=0)


def test_a_shared_prompt_passes_through_the_model_once(models):
    decoder, seen = load_decoder(models["llama"], CPU), []
    decoder.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: seen.append(ids[0].numel()))
    decoder.score([Continuation(LONG, (10 + at % 4, 11 + at)) for at in range(8)])
    sample(decoder, [LONG, (*LONG[:5], 99)], 8, 1, 1.0, seeded(0, "test"))
    assert seen == [len(LONG) + 4, len(LONG) + 1]


def test_replies_are_one_row_until_their_draws_differ(models):
    decoder, seen = load_decoder(models["llama"], CPU), []
    decoder.encoder.stop_tokens += range(100, 120)
    decoder.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: seen.append(ids[0].numel()))
    replies = [each.reply for each in sample(decoder, [LONG], 32, 6, 0.3, seeded(0, "test")).continuations]
    assert seen[1:] == [len({reply[:step] for reply in replies if len(reply) > step}) for step in range(1, 6)]
    assert 1 < seen[1] < seen[3] < 32


def test_waiting_prompts_take_the_slots_of_finished_ones(models):
    prompts, drawn, passes = [(20 + at, 30, 40 + at % 3) for at in range(40)], [], []
    for budget in 13, 512:  # room for four prompts, and for all
        decoder, seen = load_decoder(models["llama"], replace(CPU, token_budget=budget)), []
        decoder.encoder.stop_tokens += range(100, 130)
        decoder.model.get_input_embeddings().register_forward_hook(lambda *_, seen=seen: seen.append(1))
        drawn.append(sample(decoder, prompts, 1, 40, 1.0, seeded(0, "test")))
        passes.append(len(seen))
    assert drawn[0].continuations == drawn[1].continuations
    assert_close(drawn[0].log_probs, drawn[1].log_probs, atol=1e-4, rtol=0)
    in_batches_of_four = int(drawn[0].mask.sum(1).view(-1, 4).amax(1).sum())
    assert passes[1] < passes[0] < in_batches_of_four


@pytest.mark.parametrize("name", ["gpt2", "llama", "windowed"])
@pytest.mark.parametrize("seed", range(3))
def test_any_tree_with_gaps_has_the_plain_gradient(models, name, seed, monkeypatch):
    monkeypatch.setattr(linear, "SMALLEST_WEIGHT", 0)
    monkeypatch.setattr(linear, "MKL_IS_FASTER", seed == 0)
    rng, every = random.Random(seed), []
    for _ in range(24):
        earlier = rng.choice(every) if every else Continuation(LONG, SHORT)
        start = (*earlier.prompt, *earlier.reply)[: rng.choice([0, 3, 9, 20, 40])]
        tokens = (*start, *rng.choices(range(10, 13), k=rng.choice([0, 2, 2, 25]) if start[1:] else 9))
        split = rng.randrange(1, len(tokens))
        every.append(
            Continuation(tokens[:split], tokens[split:], (1, *(rng.random() < 0.7 for _ in tokens[split + 1 :])))
        )
    decoder, stock = (
        load_decoder(models[name], replace(CPU, token_budget=150)),
        AutoModelForCausalLM.from_pretrained(models[name]).eval(),
    )
    weights = torch.randn(len(every), generator=seeded(seed, "advantages"))
    for rows in decoder.micro_batches(every):
        (decoder.reply_log_probs([every[row] for row in rows]) @ weights[rows]).backward()
    for each, weight in zip(every, weights, strict=True):
        log_probs = stock_logits(stock, each).log_softmax(-1)[range(len(each.reply)), each.reply]
        (weight * log_probs @ torch.tensor(each.counted).float()).backward()
    for ours, theirs in zip(decoder.model.parameters(), stock.parameters(), strict=True):
        assert_close(ours.grad.to_dense(), theirs.grad, atol=2e-4, rtol=1e-3)


def test_the_fused_projection_has_the_right_gradient_and_survives_huge_logits():
    torch.manual_seed(0)
    inputs = [torch.randn(*shape).requires_grad_() for shape in ((5, 4), (7, 4), (7,))]
    states, tokens = torch.tensor([0, 1, 2, 3, 4, 1, 1]), torch.tensor([0, 1, 2, 3, 4, 1, 6])
    for scale in 1, 1e4:
        hidden, weight, bias = inputs[0] * scale, *inputs[1:]
        ours = vocabulary.OutputLayer(weight, bias).log_probs(hidden, states, tokens)
        plain = (hidden @ weight.T + bias).log_softmax(-1)[states, tokens]
        assert_close(ours, plain)
        assert_close(*(torch.autograd.grad(each.sum(), inputs, retain_graph=True) for each in (ours, plain)))


@each_model
@each_device
def test_the_samplers_log_probs_equal_the_training_pass(models, name, compute, monkeypatch):
    monkeypatch.setattr(linear, "SMALLEST_WEIGHT", 0)
    decoder = load_decoder(models[name], compute)
    decoder.encoder.stop_tokens += range(100, 120)  # so that rows finish at different times
    samples = sample(decoder, [LONG, ONE, SHORT], 6, 10, 0.6, seeded(0, "test"))
    assert len(set(samples.mask.sum(1).tolist())) > 3
    assert_close(
        samples.log_probs[samples.mask], decoder.score(samples.continuations, 0.6).log_probs.cpu(), atol=1e-4, rtol=0
    )
    for each, stopped in zip(samples.continuations, samples.stopped.tolist(), strict=True):
        assert [token in decoder.encoder.stop_tokens for token in each.reply] == [False] * (len(each.reply) - 1) + [
            stopped
        ]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.parametrize("free_bytes", [1e12, 0])
@each_device
def test_the_sampler_follows_an_adapter_with_or_without_room_for_copies(models, name, free_bytes, compute, monkeypatch):
    copies, prepared = [], matmul.prepared

    def note_copies(weight, bias, rows, may_copy):
        if may_copy or weight.data_ptr() not in {each.data_ptr() for each in policy.parameters()}:
            copies.append(weight)
        return prepared(weight, bias, rows, may_copy)

    monkeypatch.setattr(matmul, "prepared", note_copies)
    monkeypatch.setattr(linear, "SMALLEST_WEIGHT", 0)
    monkeypatch.setattr(drawing, "STEPS_WORTH_A_COPY", 0)
    monkeypatch.setattr(memory, "free_memory", lambda device: free_bytes)
    policy = TrainableModel(models[name], compute, lora_rank=2, seed=0)
    for weight in policy.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    both = policy.decoder, policy.reference(None)
    for own, other in both, both[::-1]:
        samples = sample(own, [LONG, ONE], 3, 6, 1.0, seeded(0, "test"))
        drawn = samples.log_probs[samples.mask]
        assert_close(drawn, own.score(samples.continuations).log_probs.cpu(), atol=1e-4, rtol=0)
        assert (drawn - other.score(samples.continuations).log_probs.cpu()).abs().max() > 0.1
    assert len(copies) == (16 if free_bytes else 0)


@pytest.mark.parametrize(
    ("device", "bfloat16", "room"), [("cpu", False, 2e9), ("cpu", True, 2e10), ("cuda", False, 2e10)]
)
def test_a_large_float32_model_is_not_doubled_on_a_cpu(device, bfloat16, room, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda device: 4e10)
    assert memory.room_for_copies(Compute(torch.device(device), bfloat16, 1)) == room


@pytest.mark.parametrize("kind", [LlamaRMSNorm, Gemma3RMSNorm, "with ε outside the root"])
def test_a_norm_is_fused_only_if_that_changes_nothing(kind):
    class OddRMSNorm(LlamaRMSNorm):
        def forward(self, x):
            return self.weight * x / (x.square().mean(-1, keepdim=True).sqrt() + self.variance_epsilon)

    torch.manual_seed(0)
    stock = (OddRMSNorm if isinstance(kind, str) else kind)(8)
    torch.nn.init.normal_(stock.weight)
    fused, x, upstream = deepcopy(stock), (1e-3 * torch.randn(2, 3, 8)).requires_grad_(), torch.randn(2, 3, 8)
    fuse_layers(torch.nn.Sequential(fused))
    assert ("forward" in vars(fused)) == (not isinstance(kind, str))
    found = [(each(x), *torch.autograd.grad(each(x), (x, each.weight), upstream)) for each in (fused, stock)]
    assert_close(*found, rtol=1e-4, atol=1e-5)


def test_sample_frequencies_match_the_scored_probabilities(models):
    decoder, count = load_decoder(models["gpt2"], CPU), 20_000
    drawn = [each.reply[0] for each in sample(decoder, [SHORT], count, 1, 0.6, seeded(0, "test")).continuations]
    chances = next(decoder.logits([Continuation(SHORT, (0,))], 0.6))[0].softmax(0).detach()
    frequencies = torch.tensor(drawn).bincount(minlength=len(chances)) / count
    assert ((frequencies - chances).abs() < 4.5 * (chances / count).sqrt() + 1 / count).all()


@pytest.mark.parametrize("name", ["gpt2", "recurrent"])
def test_saved_generation_settings_change_nothing_but_the_stop_tokens(models, name, tmp_path):
    plain = load_decoder(models[name], CPU)
    model = AutoModelForCausalLM.from_pretrained(models[name])
    stops = [1, *range(100, 130)]
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0, min_length=20, eos_token_id=stops)
    model.save_pretrained(tmp_path)
    plain.encoder.tokenizer.save_pretrained(tmp_path)
    free, stopping = (
        sample(each, [SHORT], 16, 12, 1.0, seeded(0, "test")) for each in (plain, load_decoder(str(tmp_path), CPU))
    )
    assert stopping.stopped.sum() > free.stopped.sum()
    for whole, cut in zip(free.continuations, stopping.continuations, strict=True):
        end = next((at + 1 for at, token in enumerate(whole.reply) if token in stops), None)
        assert cut.reply == whole.reply[:end]


def test_the_token_budget_does_not_change_the_replies(models):
    small, large = (
        sample(load_decoder(models["llama"], replace(CPU, token_budget=size)), [LONG, ONE], 3, 8, 1.0, seeded(0, "x"))
        for size in (1, 512)
    )
    assert small.continuations == large.continuations


@pytest.mark.parametrize("has_private_operators", [True, False])
def test_a_prepacked_product_is_the_plain_one(monkeypatch, has_private_operators):
    if not has_private_operators:
        monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)
        monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
        assert not private_ops.cpu_has_bfloat16()
    weight, bias, inputs = torch.randn(32, 16), torch.randn(32), torch.randn(8, 16)
    for rows in 8, None:
        assert_close(private_ops.onednn_linear(weight, bias, rows)(inputs), inputs @ weight.T + bias)


def test_a_bug_in_packed_attention_does_not_pass_for_an_unsupported_model(models, monkeypatch):
    monkeypatch.setattr("tiller.language.kernels.prefix_tree.gather", lambda states, index: states[10**6])
    with pytest.raises(IndexError):
        load_decoder(models["llama"], CPU)
