"""A beginning that is shared, and an ending that is sure, against the stock model and plain passes."""

import random
from dataclasses import replace

import pytest
import tiny
import torch
import transformers as hf
from torch.testing import assert_close

from tiller.feedback.files.rows import Row
from tiller.language.generation.prompts import prepare
from tiller.language.generation.sampler import LocalSampler
from tiller.language.kernels import beginning
from tiller.language.models.chat import Continuation
from tiller.language.models.trainable import TrainableModel, load_decoder
from tiller.language.reward.terms import RewardTerm, Scored
from tiller.language.trainers.actor import LanguageActor
from tiller.training import algorithms, policy_loop
from tiller.training.optimiser import Optimiser
from tiller.training.seeds import seeded

START = tuple(range(20, 40))


@pytest.fixture(autouse=True)
def short_beginnings_count(monkeypatch):
    monkeypatch.setattr(beginning, "WORTH_SHARING", 4)


def prompts_of(rng):
    return [(*START, *rng.choices(range(10, 13), k=rng.randint(0, 6))) for _ in range(12)]


def tokens_read(decoder):
    read = []
    decoder.model.get_input_embeddings().register_forward_hook(lambda _, given, __: read.append(given[0].numel()))
    return read


@pytest.mark.parametrize(
    ("name", "rank", "recompute"), [("gpt2", 0, False), ("llama", 2, True), ("windowed", 0, True), ("llama", 0, False)]
)
def test_micro_batches_read_it_once_and_get_the_plain_gradient(models, name, rank, recompute):
    rng, gradients = random.Random(rank), []
    every = [Continuation(each, tuple(rng.choices(range(10, 99), k=5))) for each in prompts_of(rng)]
    weights = torch.randn(len(every), generator=seeded(0, "advantages"))
    for shares in False, True:
        policy = TrainableModel(models[name], replace(tiny.CPU, token_budget=24, recompute=recompute), rank, 0)
        read = tokens_read(policy.decoder)
        with policy.decoder.sharing(every if shares else []) as decoder:
            for rows in (batches := decoder.micro_batches(every)):
                (decoder.reply_log_probs([every[row] for row in rows]) @ weights[rows]).backward()
        gradients.append([each.grad.to_dense() for each in policy.parameters() if each.requires_grad])
    assert len(batches) > 2 and read[0] >= len(START) - 1 and max(read[1:]) <= 24
    assert sum(read) <= len(START) + sum(len(each.read) - read[0] for each in every)
    assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["gpt2", "llama", "windowed", "capped"])
@pytest.mark.parametrize("budget", [3, 512])
def test_the_sampler_keeps_it_once_and_draws_from_the_stock_model(models, name, budget):
    if name == "capped":
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "attn_logit_softcapping": 0.5}
        words = hf.AutoTokenizer.from_pretrained(models["llama"])
        config = hf.Gemma2Config(**sizes, **heads, vocab_size=len(words), initializer_range=0.3)
        for part in words, hf.Gemma2ForCausalLM(config):
            part.save_pretrained(name)
    folder = models.get(name, name)
    decoder = load_decoder(folder, replace(tiny.CPU, token_budget=budget))
    stock = hf.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()
    sampler, histories = LocalSampler(decoder).remembering(), prompts_of(random.Random(budget)) * 2
    for turn in range(2):
        drawn = sampler.sample(histories, torch.rand(24, 8, generator=seeded(turn, "noise")), 1.0)
        for each, found in zip(drawn.continuations, drawn.log_probs, strict=True):
            logits = stock(torch.tensor([each.read])).logits[0, len(each.prompt) - 1 :]
            expected = logits.log_softmax(-1)[range(len(each.reply)), each.reply]
            assert_close(found[: len(expected)], expected, atol=1e-4, rtol=0)
        histories = [(*each.prompt, *each.reply, 50) for each in drawn.continuations]


def loop_at(model, temperature):
    policy = TrainableModel(model, tiny.CPU, 0, 0)
    tasks = prepare([Row("test", cells) for cells in tiny.prompts(8)], policy.decoder, False, 3, None)
    noise = RewardTerm("noise", lambda batch: Scored([float(at % 3) for at in range(len(batch.replies))]))
    actor = LanguageActor(
        policy.decoder, LocalSampler(policy.decoder), None, None, tasks, [noise], 8, 8, 3, temperature
    )
    algorithm = algorithms.damped(algorithms.grpo())
    return policy_loop.PolicyLoop(actor, algorithm, Optimiser((policy.parameters(), 0.1), max_grad_norm=0))


def test_a_sure_ending_is_not_read_and_takes_next_to_nothing_from_the_gradient(models, monkeypatch):
    gradients, tokens = [], []
    for sure in policy_loop.SURE, -1:
        monkeypatch.setattr(policy_loop, "SURE", sure)
        loop = loop_at(models["llama"], 0.02)
        rollout, read = loop.actor.collect(0), tokens_read(loop.actor.policy)
        steps = rollout.mask.flatten().nonzero()[:, 0]
        loop.accumulate_gradient(rollout, steps, *loop.algorithm.advantage(rollout), True)
        gradients.append(torch.cat([each.grad.to_dense().flatten() for each in loop.optimiser.weights]))
        tokens.append(sum(read))
    assert tokens[0] < tokens[1]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def test_a_policy_that_is_sure_of_everything_stays_as_it_is_under_a_noisy_reward(models):
    loop = loop_at(models["llama"], 1e-6)
    before = loop.optimiser.copy_weights()
    assert loop.update(0).metrics["grad_norm"] == 0
    assert_close(loop.optimiser.copy_weights(), before, atol=0, rtol=0)
