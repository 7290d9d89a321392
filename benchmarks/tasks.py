"""Tasks with checkable answers, which Tiller and TRL both learn in `learning.py` and `run.py`."""

import random
import re
import runpy
import statistics
import time
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import product
from pathlib import Path
from types import SimpleNamespace

from workloads import CHAT

RULES = "refund", "shipping", "match"
"""Yes if both facts hold, if either does, or if they agree."""
ITEMS = "lamp kettle jacket novel helmet blanket camera backpack toaster guitar monitor saucepan".split()  # noqa: SIM905
NAMES = "Ana Ben Chen Dara Eli Fay Gus Hana Ivo Jo Kai Lena".split()  # noqa: SIM905
TOPICS = (  # noqa: SIM905
    "rain cats trains bread music winter rivers chess coffee gardens books bicycles mountains bees cities sleep paint "
    "bridges tea football stars deserts clocks islands maps horses glass wind markets candles forests snow ships salt "
    "kites apples museums rice volcanoes pianos owls cheese castles wool robots lakes honey tennis"
).split()
ASKS = (
    "Tell me about {}.",
    "Say something about {}.",
    "Describe {}.",
    "What do you think of {}?",
    "Give a fact about {}.",
)
INSTRUCTIONS = {
    "Use at most eight words.": lambda text: 3 <= len(text.split()) <= 8,
    "Write in lower case only.": lambda text: text.islower(),
    'Include the word "really".': lambda text: bool(re.search(r"\breally\b", text, re.I)),
    'Do not use the word "and".': lambda text: not re.search(r"\band\b", text, re.I),
    "End with an exclamation mark.": lambda text: text.endswith("!"),
}
SUMS = {"steps": 8, "prompts": 8, "replies": 8, "new_tokens": 16}
DESK = str(Path(__file__).resolve().parents[1] / "src" / "tiller" / "commands" / "demos" / "desk.py")
EPISODES = {"prompts": 4, "replies": 8, "turns": 3, "new_tokens": 64}
TEMPERATURE = 0.7
PROMPTS_SCORED = 64


class Reached(BaseException):
    """Ends a race from within its reward."""


def race(task, target, limit, train):
    """Seconds until the replies to the last 64 prompts earn `target`. Few prompts come twice, so they are unseen."""
    means, began = [], time.perf_counter()

    def reward(prompts, completions, **columns):
        scores, groups = reward_of(task)(completions, **columns), {}
        for prompt, score in zip(prompts, scores, strict=True):
            groups.setdefault(str(prompt), []).append(score)
        means.extend(map(statistics.fmean, groups.values()))
        if (len(means) >= PROMPTS_SCORED and recent() >= target) or time.perf_counter() - began > limit:
            raise Reached
        return scores

    def recent():
        return statistics.fmean(means[-PROMPTS_SCORED:])

    with suppress(Reached):
        train(reward)
    quality = f"{recent():.0%} after {len(means)} prompts"
    return {
        "seconds": time.perf_counter() - began,
        "quality": quality,
        "at_least": recent() < target,
        "score": recent(),
    }


def start_of(task, folder):
    """For a choice, a model that answers Yes or No as a coin would. It is made once."""
    if task == "desk":
        return clerk(folder)
    if task not in RULES:
        return CHAT
    if not (coin := Path(folder, "coin", "model")).exists():
        import tiller

        tiller.sft(model=CHAT, data=[row for rule in RULES for row in coin_flips(rule)], held_out=0, out=coin.parent)
    return str(coin)


def clerk(folder, template=None):
    """A model that has learned the desk's tools from its careless logs, under its own `template` or one of TRL's."""
    if not (model := Path(folder, f"clerk-{template or 'own'}", "model")).exists():
        import tiller

        start = with_a_template(template, Path(folder, template)) if template else CHAT
        tiller.sft(model=start, data=desk().careless_logs(320, 0), out=model.parent)
    return str(model)


def with_a_template(name, folder):
    """TRL reads calls only under the templates that it knows."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    source = files("trl").joinpath("chat_templates", f"{name}.jinja").read_text(encoding="utf-8")
    AutoTokenizer.from_pretrained(CHAT, chat_template=source).save_pretrained(folder)
    AutoModelForCausalLM.from_pretrained(CHAT).save_pretrained(folder)
    return str(folder)


def desk_prompts(steps):
    rows = desk().tasks(steps * EPISODES["prompts"], 1)
    return [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in rows]


@cache
def desk():
    """The demo's own file, which a peer can load without Tiller."""
    return SimpleNamespace(**runpy.run_path(DESK))


def prompts_of(task, seed):
    """To train on, and to test on."""
    if task == "desk":
        unseen = desk().tasks(256, seed + 1000)
        return [row for row in desk().tasks(1000, seed + 1) if row not in unseen], unseen
    if task not in RULES:
        return instructions(unseen=False), instructions(unseen=True)
    unseen = choices(256, seed + 1000, task)
    return [row for row in choices(2000, seed, task) if row not in unseen], unseen


def reward_of(task):
    return right_choice if task in RULES else follows


def choices(count, seed, rule):
    """The answer depends on two facts, by a rule that the prompt does not give."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        name, item, days = rng.choice(NAMES), rng.choice(ITEMS), rng.choice([rng.randint(1, 30), rng.randint(31, 90)])
        first, second = rng.random() < 0.5, rng.random() < 0.5
        if rule == "refund":
            state = "damaged" if first else "fine"
            prompt = f"{name} bought a {item} {days} days ago, and it arrived {state}. Refund it?"
            answer = first and days <= 30
        elif rule == "shipping":
            who, size = "member" if first else "guest", "small" if second else "large"
            prompt = f"{name}, a {who}, orders a {size} {item}. Free shipping?"
            answer = first or second
        else:
            wanted, got = ("red" if each else "blue" for each in (first, second))
            prompt = f"{name} asked for a {wanted} {item}, and got a {got} one. Is that right?"
            answer = first == second
        rows.append({"prompt": [{"role": "user", "content": prompt}], "answer": "Yes" if answer else "No"})
    return rows


def coin_flips(rule):
    rows = choices(48, 99, rule)
    return [
        {"prompt": row["prompt"], "completion": [{"role": "assistant", "content": answer}]}
        for row in rows
        for answer in ("Yes", "No")
    ]


def right_choice(completions, answer, **columns):
    return [float(reply[0]["content"].strip() == right) for reply, right in zip(completions, answer, strict=True)]


def instructions(unseen):
    """No topic is in both parts."""
    topics = TOPICS[:8] if unseen else TOPICS[8:]
    return [
        {"prompt": [{"role": "user", "content": f"{ask.format(topic)} {rule}"}], "rule": rule, "topic": topic}
        for topic, ask, rule in product(topics, ASKS, INSTRUCTIONS)
    ]


def follows(completions, rule, topic, **columns):
    """A reply must also name its topic, or one reply would do for every prompt."""
    texts = [reply[0]["content"].strip() for reply in completions]
    return [
        float(INSTRUCTIONS[own](text) and about[:3] in text.lower() and len(set(text.split())) >= 3)
        for text, own, about in zip(texts, rule, topic, strict=True)
    ]


def sums(count):
    """Two-digit sums, of which a small model gets some right. They are for timing, and not for learning."""
    rng = random.Random(0)
    pairs = [(rng.randint(10, 99), rng.randint(10, 99)) for _ in range(count)]
    asks = [(f"Calculate {first} + {second}. Reply with the number only.", first + second) for first, second in pairs]
    return [{"prompt": [{"role": "user", "content": ask}], "answer": str(total)} for ask, total in asks]


def right_sum(completions, answer, **columns):
    numbers = (re.findall(r"\d+", reply[0]["content"]) for reply in completions)
    return [float(found[-1:] == [right]) for found, right in zip(numbers, answer, strict=True)]
