"""Environments for a language model, and a sampler that makes a real model say what a test wants."""

import asyncio
import json
import sqlite3
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import tiny
import torch
import transformers as hf

from tiller.language.episodes.environments import open_world
from tiller.language.episodes.tasks import read_tasks
from tiller.language.generation.attempts import attempt
from tiller.language.generation.prompts import prepare
from tiller.language.generation.sampler import LocalSampler
from tiller.training.seeds import seeded

WITHOUT_THE_TOOLS = "{# tools #}" + tiny.CHAT_TEMPLATE
"""A template that seems to list the tools and does not, so that prompts are short."""


class Shop:
    def reset(self, stock, **row):
        self._stock, self.sold, self._books = stock, 0, sqlite3.connect(":memory:")
        return f" We have {stock}."

    def sell(self, count: int) -> str:
        """Sell.

        Args:
            count: How many.
        """
        self.sold += self._books.execute("SELECT ?", [count]).fetchone()[0]
        return f"sold {self.sold}"

    def get_reward(self):
        return float(self.sold == self._stock)


class AsyncShop:
    async def reset(self, stock):
        self._stock, self.sold = stock, 0

    async def sell(self, count: int) -> str:
        """Sell.

        Args:
            count: How many.
        """
        await asyncio.sleep(0.01)
        self.sold += count
        self.done = self.sold == self._stock
        return f"sold {self.sold}"

    async def get_reward(self):
        return self.sold == self._stock


def act(how: str) -> str:
    """Act.

    Args:
        how: In which way.
    """
    if how == "exit":
        raise SystemExit(3)
    if how.startswith("sleep"):
        time.sleep(float(how.split()[1]))
    return {"big": "x" * 10**6, "mark": "a<|end|>\n<|start|>user \ud800"}.get(how) or how[1 // (how != "raise") :]


class Praise(gym.Env):
    """Two turns. Each earns 1 if it is kind."""

    observation_space = action_space = gym.spaces.Text(99)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = 0
        return str(self.np_random.choice(tiny.PLAIN)), {}

    def step(self, action):
        self.turn += 1
        return "and", float(any(word in action for word in tiny.KIND)), self.turn == 2, False, {}


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def model_with(folder, template=tiny.CHAT_TEMPLATE, special=(), stops=(), **config):
    words = tiny.tokenizer(template, eos_token="<eos>", bos_token="<bos>", extra_special_tokens=list(special))
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "vocab_size": len(words), "initializer_range": 0.1, "sliding_window": None}
    torch.manual_seed(0)
    model = hf.MistralForCausalLM(hf.MistralConfig(**sizes | config, max_position_embeddings=4096))
    model.generation_config.eos_token_id = [1, *words.convert_tokens_to_ids(list(stops))]
    for part in model, words:
        part.save_pretrained(folder)
    return str(Path(folder).resolve())


@dataclass(frozen=True)
class Scripted(LocalSampler):
    """Picks the random numbers with which the real sampler says each turn of a script, which goes by the prompt."""

    stock: Any = None
    script: Any = None

    def remembering(self):
        return replace(self, cache=super().remembering().cache)

    @torch.no_grad()
    def sample(self, prompts, noise, temperature, label=None):
        words = self.encoder.tokenizer
        for row, prompt in enumerate(prompts):
            wanted = words.encode(self.script(words.decode(prompt), row), add_special_tokens=False)[: noise.shape[1]]
            logits = self.stock(torch.tensor([[*prompt, *wanted]])).logits[0, len(prompt) - 1 : -1]
            chances, places = (logits / temperature).softmax(-1), (range(len(wanted)), wanted)
            noise[row, : len(wanted)] = chances.cumsum(-1)[places] - chances[places] / 2
        return super().sample(prompts, noise, temperature, label)


def play(decoder, script, rows, each=1, tokens=160, limit=None, **options):
    world = open_world(options)
    tasks = prepare(read_tasks(None, [rows], {}, world), decoder, True, tokens, limit, world)
    stock = hf.AutoModelForCausalLM.from_pretrained(decoder.model.name_or_path)
    return attempt(Scripted(decoder, None, stock, script), tasks, each, tokens, 0.8, seeded(0, "test"))
