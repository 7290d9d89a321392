"""GRPO on sums with a verifiable reward, and greedy accuracy on sums that it never saw."""

import argparse
import random
import time
from itertools import product

from workloads import CHAT

import tiller

WORDINGS = "Calculate {}. Reply with the number only.", "What is {}?", "Work out {}.", "{} ="


def problems(seed, wordings):
    """Two-digit sums and differences. Each pair of numbers is used once, so no test is a training sum reversed."""
    rng, rows = random.Random(seed), []
    for large, small in product(range(10, 100), repeat=2):
        if large > small:
            sign, answer = rng.choice([("+", large + small), ("-", large - small)])
            rows.append((f"{large} {sign} {small}", answer))
    rng.shuffle(rows)
    return [{"prompt": rng.choice(WORDINGS[:wordings]).format(sum_), "answer": answer} for sum_, answer in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=95)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--wordings", type=int, default=1, choices=range(1, len(WORDINGS) + 1))
    options = parser.parse_args()
    rows, began = problems(options.seed, vars(options).pop("wordings")), time.perf_counter()
    run = tiller.align(
        model=CHAT, prompts=rows[400:], chat=True, reward="numeric", algo="grpo", max_new_tokens=16, **vars(options)
    ).run
    minutes = (time.perf_counter() - began) / 60
    found = tiller.eval(run, prompts=rows[:400], greedy=True)
    print(f"{run}: {found.before['accuracy']:.1%} -> {found.accuracy:.1%} after {minutes:.1f} minutes")
    print(*(f"{each['before']!r} -> {each['after']!r}" for each in found.examples), sep="\n")


if __name__ == "__main__":
    main()
