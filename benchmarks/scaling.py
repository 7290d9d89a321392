"""The table of docs/scaling.md: a rank's peak memory, measured on narrow models and scaled to Llama 3's sizes."""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers as hf

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import tiny
from one_rank import one_of, peak_of

from tiller.language.generation.sampler import sample
from tiller.language.models.chat import Continuation
from tiller.language.models.compute import Compute
from tiller.language.models.trainable import TrainableModel
from tiller.training.optimiser import Optimiser

SIZES = {"1B": (2048, 8192, 16, 32), "8B": (4096, 14336, 32, 32), "70B": (8192, 28672, 80, 64)}
SIZES["8x7B"] = SIZES["8B"]
"""The width, the MLP's width, the layers and the heads."""
ROWS = [("1B", "All weights", 1), ("1B", "LoRA", 1), ("8B", "All weights", 4), ("8B", "LoRA", 1), ("8B", "4 bits", 1)]
ROWS += [("8x7B", "LoRA", 1), ("70B", "All weights", 32), ("70B", "LoRA", 8)]
"""With the number of devices."""
WIDTH, VOCABULARY = 128, 128_256


def llama(name, width=None):
    """Every matrix shrinks by the same factor on both sides, so each keeps its share of the weights."""
    hidden, inner, layers, heads = SIZES[name]
    factor = hidden // (width or hidden)
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "vocab_size": 32_000 if "x" in name else VOCABULARY}
    sizes = {key: size // factor for key, size in sizes.items()}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": heads // 8, "num_key_value_heads": 1}
    if "x" in name:
        return hf.MixtralForCausalLM(hf.MixtralConfig(**sizes))
    return hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, tie_word_embeddings=name == "1B"))


def bytes_a_parameter(model, count, trained, bfloat16):
    """At the peak of loading, and then of two steps of `align` on so few tokens that activations hardly count."""

    def work():
        compute = Compute(torch.device("cpu"), bfloat16, token_budget=8, shard=count > 1, quantise=trained == "4 bits")
        policy = TrainableModel(folder, compute, int(trained != "All weights"), 0)
        reference, replies = policy.reference(None), [Continuation((7,), (8,))]
        optimiser = Optimiser((policy.parameters(), 0.0), max_grad_norm=1, moments=torch.bfloat16)
        for step in range(2):
            sample(policy.decoder, [(7,)] * count, 1, 2, 1.0, torch.Generator())
            with torch.no_grad():
                reference.score(replies)
            for _ in range(step + 1):  # the second micro-batch finds the first one's gradients there
                policy.decoder.score(replies).log_probs.sum().backward()
            optimiser.step()

    no_room = patch("tiller.language.generation.drawing.room_for_copies", return_value=0)  # for its copy of the weights
    with tempfile.TemporaryDirectory() as folder, one_of(count), no_room:
        model.to(torch.float16).save_pretrained(folder)  # so that no weight stays mapped from its file, and uncounted
        tiny.tokenizer(eos_token="<eos>").save_pretrained(folder)
        return peak_of(work, folder) / model.num_parameters()


def main():
    print("| Policy | Trained | Devices | Bytes a parameter | Each device |\n|---|---|---|---|---|")
    for name, trained, count in ROWS:
        with torch.device("meta"):
            size = llama(name).num_parameters()
        peak = bytes_a_parameter(llama(name, WIDTH), count, trained, "--float32" not in sys.argv)
        print(f"| {name} | {trained} | {count} | {peak:.2f} | {peak * size / 1e9:.0f} GB |", flush=True)


if __name__ == "__main__":
    main()
