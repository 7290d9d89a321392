"""The work that Tiller and its peer both do, and how a side reports on it."""

import json
import random
import resource
import statistics
import sys
from dataclasses import dataclass

from transformers import AutoTokenizer

PROMPTS_A_STEP = 4
REPLIES_A_PROMPT = 8
KL_BETA = 0.05
LEARNING_RATE = 1e-6
WORDS = (
    "the river city music old light garden story small winter road open paper green market "
    "letter morning stone quiet table window long friend field water night early house"
)


@dataclass(frozen=True)
class Workload:
    model: str
    prompt_tokens: int
    new_tokens: int

    def prompts(self, count: int) -> list[dict[str, str]]:
        """Random words, of exactly `prompt_tokens` tokens, which a model rarely stops continuing."""
        tokenizer, words = AutoTokenizer.from_pretrained(self.model), WORDS.split()
        texts = [" " + " ".join(random.Random(row).choices(words, k=self.prompt_tokens)) for row in range(count)]
        return [{"prompt": tokenizer.decode(tokenizer.encode(text)[: self.prompt_tokens])} for text in texts]


WORKLOADS = {
    "long": Workload("HuggingFaceTB/SmolLM2-135M-Instruct", prompt_tokens=128, new_tokens=32),
    "short": Workload("distilbert/distilgpt2", prompt_tokens=8, new_tokens=24),
}


def count_vowels(prompts: list[str], completions: list[str], **columns: object) -> list[float]:
    """A reward that costs nothing, so that only the trainer is timed."""
    return [sum(map(completion.count, "aeiou")) / 10 for completion in completions]


def print_measurement(step_seconds: list[float], reply_tokens: list[float]) -> None:
    """One JSON line for `run.py`. The first step warms caches and allocates, so it is left out."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    measurement = {
        "seconds": statistics.median(step_seconds[1:]),
        "peak_gb": peak / 1e9,
        "reply_tokens": statistics.mean(reply_tokens),
    }
    print(json.dumps(measurement))
