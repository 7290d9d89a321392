"""GRPO on sums with a verifiable reward, and greedy accuracy on sums that it never saw."""

import argparse
import random
import time
from itertools import product

from workloads import CHAT

import tiller


def problems(seed):
    """Two-digit sums and differences. Each pair of numbers is used once, so no test is a training sum reversed."""
    rng, rows = random.Random(seed), []
    for large, small in product(range(10, 100), repeat=2):
        if large > small:
            sign, answer = rng.choice([("+", large + small), ("-", large - small)])
            rows.append({"prompt": f"Calculate {large} {sign} {small}. Reply with the number only.", "answer": answer})
    rng.shuffle(rows)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows, began = problems(options.seed), time.perf_counter()
    run = tiller.align(
        model=CHAT, prompts=rows[400:], chat=True, reward="numeric", algo="grpo", max_new_tokens=16, **vars(options)
    ).run
    minutes = (time.perf_counter() - began) / 60
    found = tiller.eval(run, prompts=rows[:400], greedy=True)
    print(f"{run}: {found.before['accuracy']:.1%} -> {found.accuracy:.1%} after {minutes:.1f} minutes")
    print(*(f"{each['before']!r} -> {each['after']!r}" for each in found.examples), sep="\n")


if __name__ == "__main__":
    main()
