"""The work that Tiller and its peers both do, and how a side is told of it and reports on it."""

import csv
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SMALL, CHAT = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PROMPTS_A_STEP, REPLIES_A_PROMPT = 4, 8
KL_BETA, GRPO_RATE, LORA_RANK = 0.05, 1e-6, 16
WARM_UP_STEPS = 1
BATCH, MOST_TOKENS = 16, 512
RATES = {"fit": 3e-5, "dpo": 1.6e-5, "sft": 7.8e-5, "kto": 5e-5}
TARGETS = {"CartPole-v1": 475, "Pendulum-v1": -200, "Acrobot-v1": -100, "LunarLander-v3": 200, "Hopper-v5": 2000}
SAC_ENV, SAC_WIDTHS, SAC_BATCH, SAC_UPDATES = "Pendulum-v1", [64, 64], 256, 4000
WORDS = (
    "the river city music old light garden story small winter road open paper green market "
    "letter morning stone quiet table window long friend field water night early house"
)
QUESTIONS = [
    "Is the sky blue? Answer in one word.",
    "Explain in detail how a bicycle's gears work, why a rider needs several, and how to choose one on a long hill.",
    "What is the capital of France?",
    "Write two sentences about rain.",
]


@dataclass(frozen=True)
class Rollouts:
    model: str
    prompt_tokens: int | None
    new_tokens: int

    def located(self) -> str:
        """A name with no owner is that of a model with random weights, which both sides share."""
        if "/" in self.model:
            return self.model
        import random_models

        return random_models.make(self.model, os.environ["RANDOM_MODELS"], WORDS.split())

    def prompts(self, count: int) -> list[dict[str, object]]:
        """Random words, of exactly `prompt_tokens` tokens, which a model rarely stops continuing; or else questions."""
        from transformers import AutoTokenizer

        if self.prompt_tokens is None:
            return [{"prompt": [{"role": "user", "content": QUESTIONS[row % len(QUESTIONS)]}]} for row in range(count)]
        tokenizer, words = AutoTokenizer.from_pretrained(self.located()), WORDS.split()
        texts = [" " + " ".join(random.Random(row).choices(words, k=self.prompt_tokens)) for row in range(count)]
        return [{"prompt": tokenizer.decode(tokenizer.encode(text)[: self.prompt_tokens])} for text in texts]


ROLLOUTS = {"long": Rollouts(CHAT, 128, 32), "short": Rollouts(SMALL, 8, 24), "chat": Rollouts(CHAT, None, 96)}
ROLLOUTS |= {"large": Rollouts(LARGE, 128, 32), "gemma": Rollouts("gemma-135m", 128, 32)}
ROLLOUTS |= {"1b": Rollouts("llama-1b", 512, 256), "gemma-1b": Rollouts("gemma-1b", 512, 256)}
ROLLOUTS |= {"8b": Rollouts("llama-8b", 512, 256)}


def count_characters(prompts: list[object], completions: list[object], **columns: object) -> list[float]:
    """A reward that costs nothing, so that only the trainer is timed."""
    return [sum(map(str(completion).count, "aeiou123")) / 10 for completion in completions]


def split_pairs(path: str, rows: int, method: str) -> tuple[str, list[dict[str, object]], list[dict[str, object]]]:
    """The model that suits them, `rows` to train on, and the rest. All are short enough that no side cuts them."""
    from transformers import AutoTokenizer

    pairs = [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
    pairs = [{"prompt": "\n", **pair} for pair in pairs]  # TRL needs one
    model = SMALL if isinstance(pairs[0]["prompt"], str) else CHAT
    tokenizer = AutoTokenizer.from_pretrained(model)

    def tokens(pair: dict[str, list[object]], side: str) -> int:
        whole = pair["prompt"] + pair[side]
        return len(tokenizer.encode(tokenizer.apply_chat_template(whole, tokenize=False) if model == CHAT else whole))

    pairs = [pair for pair in pairs if max(tokens(pair, "chosen"), tokens(pair, "rejected")) <= MOST_TOKENS]
    names = {"completion": "chosen"} if method == "sft" else {"chosen": "chosen", "rejected": "rejected"}
    pairs = [{"prompt": pair["prompt"], **{name: pair[column] for name, column in names.items()}} for pair in pairs]
    return model, pairs[:rows], pairs[rows:]


def split_labels(path: str) -> tuple[list[dict[str, object]], list[dict[str, object]]]:
    """A thousand to train on and a thousand to test on. Each text's first word is its prompt, since TRL needs one."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        texts = [(row["completion"].partition(" "), row["label"] == "good") for row in csv.DictReader(file)]
    rows = [{"prompt": first, "completion": f" {rest}", "label": label} for (first, _, rest), label in texts if rest]
    rows = random.Random(0).sample(rows, 2000)
    return rows[:1000], rows[1000:]


def steady(step_seconds: list[float]) -> float:
    return statistics.median(step_seconds[WARM_UP_STEPS:] or step_seconds)


def median_run(runs: list[tuple[float, int, bool]]) -> dict[str, object]:
    """From each seed's seconds, its steps, and whether it reached the target."""
    print(runs, file=sys.stderr)
    seconds, steps, reached = zip(*runs, strict=True)
    quality = f"{statistics.median(steps):,.0f} steps, {sum(reached)}/{len(runs)} reach it"
    return {"seconds": statistics.median(seconds), "quality": quality}


def write_random_rows(path: Path, count: int, vocabulary: str, **words: int) -> Path:
    """JSON Lines with these columns, each of so many random words."""
    rng, choices = random.Random(0), vocabulary.split()
    with path.open("w") as file:
        for _ in range(count):
            print(json.dumps({name: " ".join(rng.choices(choices, k=k)) for name, k in words.items()}), file=file)
    return path


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_tiller(*words: object) -> tuple[float, int]:
    """The seconds and peak bytes of one command, in a process of its own."""
    began, command = time.perf_counter(), [sys.executable, "-m", "tiller", *map(str, words)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return time.perf_counter() - began, peak_bytes(usage)


def serve(*works: Callable[..., dict[str, object]]) -> None:
    """Do the work that the command line names, and print one JSON line for `run.py`."""
    found = {work.__name__: work for work in works}[sys.argv[1]](**json.loads(sys.argv[2]))
    peak = peak_bytes(resource.getrusage(resource.RUSAGE_SELF))
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        peak = torch.cuda.max_memory_allocated()
    print(json.dumps({**found, "peak_gb": peak / 1e9}))
