"""Models of real shapes with random weights, which need no download. A step costs what it would with trained ones."""

from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
SIZES += "head_dim", "vocab_size"
TIED = {"tie_word_embeddings": True}
SHAPES = {
    "gemma-135m": ("gemma3_text", (576, 1536, 30, 9, 3, 64, 49_152), {"sliding_window": 64}),
    "llama-1b": ("llama", (2048, 8192, 16, 32, 8, 64, 128_256), TIED),
    "llama-8b": ("llama", (4096, 14336, 32, 32, 8, 128, 128_256), {}),
    "gemma-1b": ("gemma3_text", (1152, 6912, 26, 4, 1, 256, 262_144), {"sliding_window": 512}),
}
"""The first is a Gemma 3 with SmolLM2-135M's sizes. The others are Llama 3.2 1B, Llama 3 8B and Gemma 3 1B."""


def config_of(name):
    kind, sizes, rest = SHAPES[name]
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None, "max_position_embeddings": 8192}
    return hf.AutoConfig.for_model(kind, **dict(zip(SIZES, sizes, strict=True)), **rest, **tokens)


def make(name, folder, words):
    """Once. Each of `words` is one token, and the other tokens are numbers."""
    if not (path := Path(folder, name)).exists():
        config = config_of(name)
        hf.set_seed(0)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(path)
        known = ["<pad>", "<eos>", *words]
        known += map(str, range(len(known), config.vocab_size))
        core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(known)}, "<pad>"))
        core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        hf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<eos>").save_pretrained(path)
    return str(path)
