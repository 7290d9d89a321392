"""What the sampler for GPUs asks of a device, counted on a simulated one in bfloat16.

The model has one layer, with a real model's heads and next to no weights. So the bytes are attention's and the cache's.
"""

import random
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers as hf
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import tiny
from far_device import far_device

from tiller.language.generation.sampler import sample
from tiller.language.models.compute import Compute
from tiller.language.models.trainable import load_decoder

SMOLLM, LLAMA = (9, 3), (32, 8)
SHAPES = {
    "long": (SMOLLM, 4, 128, 32, False),
    "chat": (SMOLLM, 4, 40, 96, True),
    "1b": (LLAMA, 4, 512, 256, False),
    "unequal": (LLAMA, 32, 128, 1024, True),
}
"""The heads of queries and of keys, the prompts, their tokens, the most tokens of a reply, and whether replies end."""
REPLIES, TOKEN_BUDGET = 8, 16_384
PICK_SOME = {"index", "index_select", "gather", "take", "embedding"}
WRITE_SOME = {"index_put_": 2, "_index_put_impl_": 2, "index_copy_": 3, "scatter_": 2}
"""With the place of the argument that is as large as what they write."""


def size(tensors):
    return sum(each.nbytes for each in tree_leaves(tensors) if isinstance(each, torch.Tensor))


class Traffic(TorchDispatchMode):
    """The bytes that operations read and write. Fused attention is only counted, since no reply here depends on it."""

    bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if "scaled_dot_product" in name:
            result = torch.zeros_like(args[0]), args[0].new_zeros(args[0].shape[:3], dtype=torch.float32)
        else:
            result = function(*args, **kwargs or {})
        if name in PICK_SOME:
            self.bytes += 2 * size(result)
        elif name in WRITE_SOME:
            self.bytes += 2 * size(args[WRITE_SOME[name]])
        elif not (function.is_view or name.startswith(("_unsafe_view", "new_", "empty"))):
            self.bytes += size((args[name == "copy_" :], kwargs, result))
        return result


def uniform_model(folder, heads):
    """Every token is as likely as any other, so replies that end have geometric lengths."""
    words = tiny.tokenizer(eos_token="<eos>")
    sizes = {"num_attention_heads": heads[0], "num_key_value_heads": heads[1], "head_dim": 64, "hidden_size": heads[0]}
    config = hf.LlamaConfig(**sizes, vocab_size=len(words), intermediate_size=1, num_hidden_layers=1)
    (model := hf.LlamaForCausalLM(config)).lm_head.weight.data.zero_()
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def measure(heads, prompts, prompt_tokens, most_tokens, ends):
    rng, rows, autocast = random.Random(0), [], torch.autocast
    asked = [tuple(rng.choices(range(6, 99), k=prompt_tokens)) for _ in range(prompts)]
    on_the_cpu = patch("torch.autocast", lambda _, *rest, **options: autocast("cpu", *rest, **options))
    with tempfile.TemporaryDirectory() as folder, on_the_cpu:
        uniform_model(folder, heads)
        with far_device() as far:
            decoder = load_decoder(folder, Compute(far.device, True, TOKEN_BUDGET), frozen=True)
            decoder.encoder.stop_tokens[:] = [1 if ends else -1]
            decoder.model.get_input_embeddings().register_forward_hook(lambda _, x, __: rows.append(x[0].numel()))
            far.waits = 0
            with Traffic() as traffic:
                drawn = sample(decoder, asked, REPLIES, most_tokens, 1.0, torch.Generator().manual_seed(0))
    lengths = drawn.mask.sum(1)
    replies = f"{len(lengths)} of {lengths.min()} to {lengths.max()} tokens, {lengths.sum():,} in all"
    return f"{replies} | {len(rows)} | {sum(rows):,} | {traffic.bytes / 1e6:,.0f} MB | {far.waits}"


if __name__ == "__main__":
    print("| Shape | Replies | Passes | Tokens through the model | Bytes a layer | Waits |\n|---|---|---|---|---|---|")
    for name, shape in SHAPES.items():
        print(f"| {name} | {measure(*shape)} |", flush=True)
