"""What `align` and `loop` learn with their defaults, measured on prompts that they never saw."""

import argparse
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import tasks
from workloads import SMALL

import tiller

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def with_a_check(task, seed, folder, options):
    model = tasks.start_of(task, folder)
    (training, unseen), reward = tasks.prompts_of(task, seed), tasks.reward_of(task)
    began = time.perf_counter()
    result = tiller.align(model=model, prompts=training, reward=reward, seed=seed, log_dir=folder, **options)
    minutes = (time.perf_counter() - began) / 60
    found = tiller.eval(result.run, prompts=unseen, reward=reward, samples=len(unseen), precision=options["precision"])
    return result, minutes, found, "reward"


def with_a_teacher(openings, seed, folder, options):
    rows = [json.loads(line) for line in openings.read_text(encoding="utf-8").splitlines()]
    rows = [{"prompt": prompt} for prompt in dict.fromkeys(row["prompt"] for row in rows)]
    options = {"labels": 300, "max_new_tokens": 20, "seed": seed, "log_dir": folder} | options
    began = time.perf_counter()
    result = tiller.loop(model=SMALL, prompts=rows[256:], teacher=SENTIMENT, **options)
    minutes = (time.perf_counter() - began) / 60
    return result, minutes, tiller.eval(result.run, prompts=rows[:256], judge=SENTIMENT), "positive"


def at_the_desk(by_preferences, seed, folder, options):
    training, unseen = tasks.prompts_of("desk", seed)
    options = {"env": f"{tasks.DESK}:Desk", "max_turns": 3, "seed": seed, "log_dir": folder} | options
    learn = partial(tiller.loop, teacher="oracle", labels=300) if by_preferences else tiller.align
    model, began = tasks.clerk(folder), time.perf_counter()
    result = learn(model=model, prompts=training, **options)
    minutes = (time.perf_counter() - began) / 60
    return result, minutes, tiller.eval(result.run, prompts=unseen, precision=options["precision"]), "accuracy"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="+", choices=[*tasks.RULES, "instructions", "loop", "desk", "desk-loop"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--openings", type=Path, help="for loop: JSON Lines of film reviews' first words, as prompt")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--options", type=json.loads, default={}, help="any other settings, as JSON")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    given = parser.parse_args()
    options = {"precision": given.precision, "drop_checkpoint": True, **given.options}
    with tempfile.TemporaryDirectory() as temporary:
        for work in given.works:
            for seed in given.seeds:
                learn, what = (with_a_teacher, given.openings) if work == "loop" else (with_a_check, work)
                if work.startswith("desk"):
                    learn, what = at_the_desk, work == "desk-loop"
                result, minutes, found, score = learn(what, seed, given.keep or Path(temporary), options)
                print(
                    f"| {work} | seed {seed} | {found.before[score]:.1%} -> {found.after[score]:.1%} "
                    f"| {minutes:.1f} min | KL {found.kl:.1f} | {[each['code'] for each in result.findings]} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
