"""Tiny models and data, built on the spot."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tiller.language.models.compute import Compute

KIND, RUDE = ["good", "great", "lovely"], ["bad", "awful", "dull"]
PLAIN = ["the", "film", "was", "a", "story", "and", "it", "is", "very", "plot"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CPU = Compute(torch.device("cpu"), bfloat16=False, token_budget=512)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device, and --gpu")
each_device = pytest.mark.parametrize(
    "compute", [CPU, pytest.param(replace(CPU, device=torch.device("cuda")), marks=needs_gpu)], ids=["cpu", "cuda"]
)


def tokenizer(template=None, post=None, **special):
    """Each word above is one token, and any other printable text is spelt out."""
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    words = " ".join(KIND + RUDE + PLAIN)
    letters = "".join(map(chr, range(32, 127))) + "\n"
    specials = ["<unk>", "<eos>", "<bos>", "<pad>", "<|start|>", "<|end|>"]
    core.train_from_iterator([f" {words}"] * 9 + list(letters), trainers.BpeTrainer(special_tokens=specials))
    if post:
        core.post_processor = processors.TemplateProcessing(post, special_tokens=[("<bos>", 2), ("<eos>", 1)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", chat_template=template, **special)


def build_all(root):
    base = tokenizer(eos_token="<eos>", bos_token="<eos>")
    chat = tokenizer(CHAT_TEMPLATE, "<bos> $A", eos_token="<eos>", bos_token="<bos>")
    masked = tokenizer(post="<bos> $A <eos>", pad_token="<pad>")
    size = {"vocab_size": len(base), "eos_token_id": 1, "bos_token_id": 2, "initializer_range": 0.2}
    size |= {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 128}
    wide = size | {"intermediate_size": 64}
    rotary = wide | {"num_key_value_heads": 2}
    encoder = wide | {"pad_token_id": 3, "hidden_size": 64, "initializer_range": 0.1}
    hybrid = {"head_dim": 8, "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
    hybrid |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_value_heads": 2}
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
    recipes = {
        "gpt2": (hf.GPT2LMHeadModel, hf.GPT2Config(**size), base),
        "llama": (hf.LlamaForCausalLM, hf.LlamaConfig(**rotary), chat),
        "windowed": (hf.MistralForCausalLM, hf.MistralConfig(**rotary, sliding_window=4), base),
        "recurrent": (hf.Qwen3_5ForCausalLM, hf.Qwen3_5TextConfig(**rotary, **hybrid), base),
        "bert": (hf.BertModel, hf.BertConfig(**encoder), masked),
        "classifier": (hf.BertForSequenceClassification, hf.BertConfig(**encoder, **labels), masked),
    }
    for name, (kind, config, words) in recipes.items():
        torch.manual_seed(0)
        kind(config).save_pretrained(root / name)
        words.save_pretrained(root / name)
    return {name: str(root / name) for name in recipes}


def sentence(rng, flavour, length=4):
    words = [*rng.choices(PLAIN, k=rng.randint(1, length)), *rng.choices(flavour, k=2)]
    return "".join(f" {word}" for word in rng.sample(words, len(words)))


def prompts(count, seed=0):
    rng = random.Random(seed)
    return [{"prompt": " ".join(rng.choices(PLAIN, k=rng.randint(1, 6)))} for _ in range(count)]


def pairs(count, seed=0):
    rng = random.Random(seed)
    return [{**row, "chosen": sentence(rng, KIND), "rejected": sentence(rng, RUDE)} for row in prompts(count, seed)]


def kindness(prompts, completions, **columns):
    texts = [each if isinstance(each, str) else each[0]["content"] for each in completions]
    return [float(sum(text.count(word) for word in KIND)) for text in texts]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def log(run, name="metrics"):
    return [json.loads(line) for line in Path(run, f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]
