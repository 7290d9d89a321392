"""Kill commands at random, alone and beside a server, and feed the readers input past their limits. Needs Linux."""

import argparse
import gzip
import io
import os
import random
import resource
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import shop
import tiny
from crowd import Crowd
from endpoint import endpoint

import tiller
from tiller.cli import main as command_line
from tiller.runs.folder import is_run

GRID, MEMORY, SECONDS = "tiller/GridWorld-v0", 2 * 10**9, 20
ROUNDS_A_STORE = 10


def in_a_child(work, seconds=None):
    """Its exit status, or None if it was killed after `seconds`. A fork spares each one the imports."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            for stream in 1, 2:
                os.dup2(os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
            status = work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)
    deadline = time.monotonic() + (seconds or 600)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return None
        time.sleep(0.002)
    return os.waitstatus_to_exitcode(ended[1])


def commands(models, judge):
    tiny.write_rows("pairs.jsonl", [row | {"completion": row["chosen"]} for row in tiny.pairs(200)])
    tiny.write_rows("many.jsonl", tiny.pairs(8000))
    teacher = tiller.train(env="CartPole-v1", steps=2000).run
    text = f"--model {models['gpt2']} --prompts pairs.jsonl --max-new-tokens 5 --steps 10"
    tiny.write_rows(
        "thumbs.jsonl",
        [
            {"prompt": row["prompt"], "completion": row[side], "label": side == "chosen"}
            for row in tiny.pairs(100)
            for side in ("chosen", "rejected")
        ],
    )
    tiny.write_rows("few.jsonl", tiny.pairs(20, seed=1))
    brief = shutil.copytree(models["llama"], "brief")  # its turns end soon, so that its episodes have several
    tiny.hf.GenerationConfig(eos_token_id=list(range(1, 90))).save_pretrained(brief)
    return [
        f"align --model {brief} --env {shop.__file__}:Praise --max-new-tokens 5 --steps 12 --lr 0.003 --save-every 1",
        "import many.jsonl",
        f"label --data few.jsonl --teacher llm:m --endpoint {judge.url} --guidelines good --concurrency 1",
        f"kto --model {models['gpt2']} --data thumbs.jsonl --save-every 2 --eval-prompts few.jsonl --max-new-tokens 4",
        "train --env CartPole-v1 --steps 8000 --save-every 1",
        f"loop --env {GRID} --algo q-learning --teacher oracle --labels 20 --rounds 2 --steps 4000 --save-every 1",
        f"sft --model {models['gpt2']} --data pairs.jsonl --epochs 2 --save-every 2",
        f"dpo --model {models['gpt2']} --data pairs.jsonl --lora-rank 2 --save-every 2",
        f"fit --model {models['bert']} --data pairs.jsonl --backbone tuned --epochs 2 --save-every 2",
        f"align {text} --reward {models['classifier']} --algo ppo --save-every 1",
        f"loop {text} --teacher {models['classifier']} --reward-backbone {models['bert']} --labels 30 --save-every 1",
        f"fit --env {GRID} --simulate 300",
        "train --env Pendulum-v1 --algo sac --network 16 --steps 2000 --save-every 1",
        f"train --env {GRID} --algo q-learning --steps 10000 --seeds 2 --save-every 2",
        f"clone --env CartPole-v1 --data {teacher} --epochs 200 --save-every 20",
        "loop --env Pendulum-v1 --teacher oracle --labels 20 --rounds 2 --network 16 --steps 2000 --save-every 1",
    ]


def contents(folder):
    """Every finished model's bytes, and what each store holds."""
    found = {
        file.relative_to(folder): file.read_bytes()
        for file in (*folder.glob("**/model/*.safetensors"), *folder.glob("**/best/*.safetensors"))
    }
    for file in folder.glob("**/*.db"):
        with closing(sqlite3.connect(file)) as store:
            assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            found[file.name] = store.execute("SELECT identity, value FROM standing ORDER BY id").fetchall()
    return found


def kill_at_random(line, kills, rng):
    """How many kills there were, and how many of the runs ended as an unbroken one does."""

    def attempt(folder):
        verb, *words = line.split()
        where = {"import": ["--store", f"{folder}/f.db"], "label": [f"{folder}/f.db"]}.get(verb, ["--out", folder])
        start = [verb, *where, *words]
        return lambda: command_line(list(map(str, ["resume", folder] if is_run(folder) else start)))

    whole, began = Path(tempfile.mkdtemp(dir=".")), time.monotonic()
    assert in_a_child(attempt(whole)) == 0, Path("log.txt").read_text()[-2000:]
    seconds, done, outcomes = time.monotonic() - began, 0, []
    while done < kills:
        folder = Path(tempfile.mkdtemp(dir="."))
        while (status := in_a_child(attempt(folder), rng.uniform(0, seconds) if done < kills else None)) is None:
            done += 1
        if status:
            print(Path("log.txt").read_text()[-1000:], file=sys.stderr)
        outcomes.append(status == 0 and contents(folder) == contents(whole) != {})
    return f"{done} | {sum(outcomes)} of {len(outcomes)}"


def beside_a_server(rounds, rng, judge):
    """One store in three has the rollback journal that it would have on a network disk."""
    counts, faults = Counter(), Counter()
    for at, first in enumerate(range(0, rounds, ROUNDS_A_STORE)):
        with tempfile.TemporaryDirectory() as folder:
            crowd, worst = Crowd(folder, rng, judge, "DELETE" if at % 3 == 2 else "WAL"), Counter()
            for _ in range(min(ROUNDS_A_STORE, rounds - first)):
                crowd.play_a_round()
                worst |= crowd.faults()
        counts += crowd.counts + Counter(answers=len(crowd.answers), erasures=len(crowd.erased))
        faults += worst
        print(dict(counts), dict(faults), file=sys.stderr, flush=True)
    return f"{dict(counts)}; faults: {dict(faults) or 'none'}"


def past_the_limits():
    def packed(name, start, filler):
        Path(name).write_bytes(gzip.compress(start) + gzip.compress(filler * 2**24) * 256)
        return name

    def archive(name, member, start, size):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file, file.open(member, "w") as inner:
            inner.write(start + bytes(size))
        return name

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)})
    archive("claims.npz", "obs.npy", header.getvalue(), 8)
    with zipfile.ZipFile("claims.npz", "a") as file:
        for name in "acts.npy", "indices.npy":
            file.writestr(name, header.getvalue())
    Path("deep.json").write_text("[" * 10**7)
    Path("wide.txt").write_text(("." * 5000 + "\n") * 5000 + "G")
    parquet.write_table(pyarrow.table({"text": ["x" * 10**8]}), "cell.parquet", compression="zstd")
    files = {
        "A 4 GB line": packed("line.jsonl.gz", b"", b"x"),
        "A 4 GB JSON document": packed("whole.json.gz", b"[", b" "),
        "A quoted cell of 4 billion lines": packed("cell.csv.gz", b'chosen,rejected\n"', b"\n"),
        "A workbook that unpacks to 600 MB": archive("book.xlsx", "sheet.xml", b"", 6 * 10**8),
        "An array that claims 800 GB": "claims.npz",
        "A Parquet cell of 100 MB": "cell.parquet",
        "10 million levels of nesting": "deep.json",
    }
    return {
        **{name: ["import", file, "--store", "limits.db"] for name, file in files.items()},
        "A map of 25 million cells": ["train", "--env", "wide.txt"],
        "A grid of side a million": ["train", "--env", GRID, "--env-option", "size=1000000"],
    }


def under_a_cap(words):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY,) * 2)
    return command_line(words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="for each command")
    parser.add_argument("--rounds", type=int, default=300, help="of random commands beside a server")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, endpoint() as judge:
        os.chdir(folder)
        os.environ["TILLER_CACHE"], rng = folder, random.Random(options.seed)
        tiny.torch.set_num_threads(1)  # a pool of threads would not survive the fork
        lines = commands(tiny.build_all(Path(folder)), judge)
        print("| Command | Kills | Runs that ended as an unbroken one |\n|---|---|---|", flush=True)
        for line in lines if options.kills else []:
            print(f"| {' '.join(line.split()[:2])} | {kill_at_random(line, options.kills, rng)} |", flush=True)
        print(f"\nBeside a server: {beside_a_server(options.rounds, rng, judge)}", flush=True)
        print("\n| Input | Exit status | Seconds | Message |\n|---|---|---|---|", flush=True)
        for name, words in past_the_limits().items():
            began = time.monotonic()
            status = in_a_child(lambda words=words: under_a_cap(words), SECONDS)
            said = Path("log.txt").read_text().splitlines()[-1].replace(f"{folder}/", "")[:130]
            print(f"| {name} | {status} | {time.monotonic() - began:.1f} | {said} |", flush=True)


if __name__ == "__main__":
    main()
