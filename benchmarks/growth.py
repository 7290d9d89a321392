"""The time and peak memory of whole commands, start-up included, as one size at a time grows tenfold."""

import argparse
import os
import tempfile
from pathlib import Path

import workloads as w

ENCODER, GRID = "sentence-transformers/all-MiniLM-L6-v2", "tiller/GridWorld-v0"
VOWELS = f"{Path(w.__file__).resolve()}:count_characters"


def rows(count, **words):
    return w.write_random_rows(Path("rows.jsonl"), count, w.WORDS, **words)


def align(prompts=1000, words=32, new_tokens=24, batch=4):
    task = ["--model", w.SMALL, "--prompts", rows(prompts, prompt=words), "--reward", VOWELS]
    return ["align", *task, "--steps", 1, "--batch-size", batch, "--group-size", 8, "--max-new-tokens", new_tokens]


def fit(pairs):
    data = rows(pairs, prompt=8, chosen=16, rejected=16)
    return ["fit", "--model", ENCODER, "--data", data, "--backbone", "frozen", "--folds", 0]


def train(cells):
    return ["train", "--env", GRID, "--env-option", f"size={round(cells**0.5)}", "--algo", "q-learning"]


SIZES = {
    "prompts": (1000, lambda size: align(prompts=size)),
    "prompt-words": (32, lambda size: align(words=size)),
    "reply-tokens": (24, lambda size: align(new_tokens=size)),
    "batch": (4, lambda size: align(batch=size)),
    "pairs": (1000, fit),
    "cells": (900, train),
}


def measure(words):
    seconds, peak = w.time_tiller(*words)
    return f"{seconds:.0f} s, {peak / 1e9:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=", ".join(SIZES))
    names = parser.parse_args().sizes
    print("| Size | Usual | Takes | Ten times takes |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TILLER_CACHE"] = folder
        for name in names:
            usual, command = SIZES[name]
            print(f"| {name} | {usual:,} | {measure(command(usual))} | {measure(command(10 * usual))} |", flush=True)


if __name__ == "__main__":
    main()
