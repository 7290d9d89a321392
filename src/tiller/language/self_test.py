"""What `tiller doctor` tries on a device. Each check says how far it was off, and the most that is allowed."""

import random
import string
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from tokenizers import Tokenizer, models
from torch import Tensor

from tiller.language.generation.sampler import LocalSampler, Samples, noise_for
from tiller.language.models import loading
from tiller.language.models.attention_backend import stock_attention
from tiller.language.models.chat import Continuation, Tokens
from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.trainable import TrainableModel
from tiller.training.seeds import seeded

SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"num_key_value_heads": 2, "vocab_size": 32}
"""Just wide enough for every fast product to be used."""
TIMED = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
TIMED |= {"num_key_value_heads": 3, "vocab_size": 49_152, "tie_word_embeddings": True}
"""The shape of SmolLM2-135M."""
MOST_NATS, MOST_OF_A_GRADIENT = {False: 1e-3, True: 0.1}, {False: 1e-3, True: 0.1}
"""By whether the products are in bfloat16. A wrong mask or position is off by about 1."""
PROMPTS, REPLIES, TOKENS = 4, 8, 32


class Gap(NamedTuple):
    """The outcome of one check: the error that was `found`, and the `most` that passes."""

    name: str
    found: float
    most: float


def random_model(folder: Path, shape: dict[str, Any], spread: float = 0.02) -> str:
    """Save a Llama of this `shape` with random weights, whose tokens are the letters, and return its folder."""
    letters = Tokenizer(models.BPE({each: at for at, each in enumerate(["<eos>", *string.ascii_lowercase])}, []))
    config = hf.LlamaConfig(**shape, initializer_range=spread, eos_token_id=0, bos_token_id=None)
    with torch.random.fork_rng([]), loading.quiet():
        torch.manual_seed(0)
        hf.LlamaForCausalLM(config).save_pretrained(folder)
        hf.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<eos>").save_pretrained(folder)
    return str(folder)


def against_the_stock_model(name: str, compute: Compute, lora_rank: int) -> Iterator[Gap]:
    """Compare Tiller's sampling, scoring and gradient on this device with transformers' own.

    The stock model runs on the CPU in float32, one sequence at a time.
    """
    policy = TrainableModel(name, replace(compute, token_budget=128, budget_is_given=True), lora_rank, 0)
    stock = TrainableModel(
        name, Compute(torch.device("cpu"), False, 1, quantise=compute.quantise), lora_rank, 0
    ).decoder
    yield Gap("takes the fast path", float(not policy.decoder.packed), 0)
    drawn = _two_turns(policy.decoder)
    every, expected = drawn.continuations, _stock_log_probs(stock, drawn.continuations)
    with policy.decoder.sharing(every) as decoder:
        found = [decoder.score([every[row] for row in rows]).log_probs.cpu() for rows in decoder.micro_batches(every)]
        torch.cat([*found, -expected]).sum().backward()
    yield from _gaps(drawn, torch.cat(found), expected, compute)
    ours, theirs = (
        torch.cat([each.grad.to_dense().flatten().cpu() for each in model.parameters() if each.grad is not None])
        for model in (policy.decoder.model, stock.model)
    )
    yield Gap("gradient", float((ours + theirs).norm() / theirs.norm()), MOST_OF_A_GRADIENT[compute.bfloat16])


@torch.no_grad()
def against_its_stock_attention(decoder: Decoder) -> Iterator[Gap]:
    """Compare sampling and scoring with the same model under transformers' attention.

    This suits a model that is too large to hold twice.
    """
    drawn = _two_turns(decoder)
    found, expected = decoder.score(drawn.continuations).log_probs.cpu(), _stock_log_probs(decoder, drawn.continuations)
    yield from _gaps(drawn, found, expected, decoder.compute)


def tokens_a_second(policy: TrainableModel) -> dict[str, float]:
    """Measure the speed of "sampling", and of a forward and backward pass as "training", after one warm-up each."""
    decoder, sampler, speeds = policy.decoder, LocalSampler(policy.decoder), {}
    prompts = [each[-TOKENS:] for each in _prompts(0) for _ in range(REPLIES)]
    for _ in range(2):
        began = time.perf_counter()
        drawn = sampler.sample(prompts, noise_for(len(prompts), TOKENS, seeded(0, "doctor")), 1.0)
        speeds["sampling"] = int(drawn.mask.sum()) / (time.perf_counter() - began)
        began, every = time.perf_counter(), drawn.continuations
        for rows in decoder.micro_batches(every):
            decoder.score([every[row] for row in rows]).log_probs.sum().backward()
        next(each.grad for each in policy.parameters() if each.grad is not None).sum().item()  # waits for the device
        speeds["training"] = int(drawn.mask.sum()) / (time.perf_counter() - began)
    return speeds


def _prompts(shared: int) -> list[Tokens]:
    rng, letters = random.Random(0), range(1, 27)
    start = rng.choices(letters, k=shared)
    return [(*start, *rng.choices(letters, k=TOKENS - at)) for at in range(PROMPTS)]


def _two_turns(decoder: Decoder) -> Samples:
    """With a shared beginning, equal prompts, keys from an earlier turn, and enough steps to replay a graph."""
    sampler, histories, turns = LocalSampler(decoder).remembering(), _prompts(64) * 2, []
    for turn in range(2):
        turns.append(sampler.sample(histories, noise_for(len(histories), 20, seeded(turn, "doctor")), 1.0))
        histories = [(*each.prompt, *each.reply, 1) for each in turns[-1].continuations]
    return Samples.joined(turns)


def _stock_log_probs(decoder: Decoder, every: Sequence[Continuation]) -> Tensor:
    found = []
    with stock_attention(decoder.model), decoder.running():
        for each in every:
            logits = decoder.model(torch.tensor([each.read], device=decoder.compute.device), use_cache=False).logits
            found.append(logits[0, len(each.prompt) - 1 :].float().log_softmax(-1)[range(len(each.reply)), each.reply])
    return torch.cat(found).cpu()


def _gaps(drawn: Samples, scored: Tensor, expected: Tensor, compute: Compute) -> Iterator[Gap]:
    for name, found in ("sampling", drawn.log_probs[drawn.mask]), ("scoring", scored):
        yield Gap(name, float((found - expected).detach().abs().mean()), MOST_NATS[compute.bfloat16])
