"""Run Tiller and a peer on the same work, in turn, each in a process and an environment of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path

import tasks

HERE = Path(__file__).resolve().parent
PEERS = {
    "trl": (["trl==1.20.0"], ["torch", "transformers", "datasets", "peft"]),
    "sb3": (["stable-baselines3==2.9.2", "gymnasium[box2d,mujoco]"], ["torch", "gymnasium"]),
    "imitation": (["imitation==1.0.1"], ["torch"]),
}
"""What each needs, and the libraries that it must have in the same version as Tiller."""
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
"""Both sides keep freed memory, in huge pages. Without this, page faults take a large part of TRL's time."""
FOR_A_GPU = "1b", "1b-lora", "gemma-1b", "8b-lora"
RACES = {"refund": 0.9, "instructions": 0.4}
"""The score to reach."""


def works(options, precision):
    """By name: the peer, the function that both sides have for it, and that function's arguments."""
    timed = {"steps": options.steps, "precision": precision}
    variants = {"": {}, "-lora": {"lora": True}}
    data = {"pairs": options.pairs and str(options.pairs.resolve()), "rows": options.rows, "precision": precision}
    labels = {"labels": options.labels and str(options.labels.resolve()), "precision": precision}
    supervised = {name: {"method": name} for name in ("sft", "dpo", "fit")}
    supervised["fit-tuned"] = {"method": "fit", "backbone": "tuned"}
    return {
        **{
            shape + suffix: ("trl", "grpo", {"shape": shape, **timed, **changes})
            for suffix, changes in variants.items()
            for shape in ("long", "short")
        },
        "chat": ("trl", "grpo", {"shape": "chat", **timed}),
        "gemma": ("trl", "grpo", {"shape": "gemma", **timed}),
        "large-lora": ("trl", "grpo", {"shape": "large", "lora": True, **timed, "steps": options.large_steps}),
        **{
            name: ("trl", "grpo", {"shape": name.removesuffix("-lora"), "lora": "lora" in name, **timed})
            for name in FOR_A_GPU
        },
        "episodes": ("trl", "episodes", timed),
        "sums": ("trl", "sums", {"precision": precision}),
        **{name: ("trl", "to_score", {"task": name, "target": RACES[name], "precision": precision}) for name in RACES},
        "sampling": ("trl", "sampling", timed),
        **{name: ("trl", "supervised", {**data, **own}) for name, own in supervised.items() if options.pairs},
        **({"kto": ("trl", "kto", labels)} if options.labels else {}),
        "cartpole": ("sb3", "to_target", {"env": "CartPole-v1", "seeds": options.seeds}),
        "pendulum": ("sb3", "to_target", {"env": "Pendulum-v1", "seeds": options.seeds, "algo": "ppo"}),
        "lander": ("sb3", "to_target", {"env": "LunarLander-v3", "seeds": options.slow_seeds}),
        "acrobot": ("sb3", "to_target", {"env": "Acrobot-v1", "seeds": options.slow_seeds}),
        "hopper": ("sb3", "to_target", {"env": "Hopper-v5", "seeds": options.slow_seeds}),
        "sac": ("sb3", "sac", {}),
        "preferences": ("imitation", "preferences", {"seeds": options.slow_seeds}),
    }


@cache
def environment_for(side):
    folder, (packages, shared) = HERE / ".peers" / side, PEERS[side]
    if not (python := folder / "bin" / "python").exists():
        venv.create(folder, with_pip=True)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in shared]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages, *pins], check=True)
    return python


def made_apart(make, *arguments):
    """A child counts its parent's peak memory as its own, so this process must never load a model."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(make, *arguments).result()


@cache
def measure(side, work, python=sys.executable, **arguments):
    command = [python, HERE / f"side_{side}.py", work, json.dumps(arguments)]
    threads = {"OMP_NUM_THREADS": "1"} if work in ("to_target", "sac", "preferences") else {}
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | ALLOCATOR | threads | {"TILLER_CACHE": folder}
        output = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def settings_to_try(work, options, ours):
    """The peer runs with each, and its best counts."""
    tuned = {"micro_batch": options.micro_batch} if options.micro_batch else {}
    limit = {"limit": max(options.patience * ours["seconds"], 120)}
    if work in ("grpo", "sums", "episodes"):
        return [tuned | {"continuous": each} for each in (False, True)]
    if work == "to_score":
        return [tuned | limit | {"rate": rate} for rate in options.rates]
    return [{"supervised": tuned, "to_target": limit}.get(work, {})]


def describe(found):
    return ", ".join([f"{found['seconds']:.3g} s", f"{found['peak_gb']:.1f} GB", *filter(None, [found.get("quality")])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"default: all but {', '.join(FOR_A_GPU)}, which need a GPU")
    parser.add_argument("--pairs", type=Path, help="preferences as JSON Lines, for fit, dpo and sft")
    parser.add_argument("--rows", type=int, default=512, help="how many to train on; the rest are held out")
    parser.add_argument("--labels", type=Path, help="a CSV file of completion and label (good or bad), for kto")
    parser.add_argument("--steps", type=int, default=4, help="GRPO steps a side; the first is not counted")
    parser.add_argument("--large-steps", type=int, default=1, help="the same for large-lora; a lone step counts")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--slow-seeds", type=int, default=3, help="for lander, acrobot, hopper and preferences")
    parser.add_argument("--micro-batch", type=int, help="TRL's (default: 8 or 16 in GRPO, 1 for conversations, else 4)")
    parser.add_argument("--patience", type=float, default=10, help="stop a race at so many times Tiller's time")
    parser.add_argument("--rates", type=float, nargs="+", default=[3e-5, 1e-5, 3e-6], help="for TRL to try in a race")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--installed", action="store_true", help="use the peers that this environment already has")
    options = parser.parse_args()

    from tiller.language.models.compute import Compute
    from tiller.settings.common import Hardware

    every = works(options, Compute.choose(Hardware(precision=options.precision)).precision)
    if unknown := set(options.works) - set(every):
        parser.error(
            f"{', '.join(unknown)} is not among {', '.join(every)}; fit, dpo and sft need --pairs, and kto --labels"
        )
    print("| Work | Tiller | Peer | Faster by | Share of the product rate |\n|---|---|---|---|---|")
    for name in options.works or [name for name in every if name not in FOR_A_GPU]:
        peer, work, arguments = every[name]
        if work == "to_score":
            arguments["start"] = made_apart(tasks.start_of, name, os.environ["RANDOM_MODELS"])
        if work == "episodes":
            arguments["start"] = made_apart(tasks.clerk, os.environ["RANDOM_MODELS"], "qwen2_5")
        shared = {key: value for key, value in arguments.items() if key not in ("backbone", "algo")}
        python = sys.executable if options.installed else environment_for(peer)
        ours, tries = measure("tiller", work, **arguments), []
        for tuned in settings_to_try(work, options, ours):
            if "limit" in tuned:  # once it is slower than an earlier try, it cannot be the best
                tuned["limit"] = min([tuned["limit"], *(each["seconds"] for each in tries)])
            try:
                tries.append(measure(peer, work, python, **shared, **tuned))
            except subprocess.CalledProcessError:
                if not tries:
                    raise
                print(f"{name}: {peer} with {tuned}: failed", file=sys.stderr, flush=True)
                continue
            print(f"{name}: {peer} with {tuned}: {describe(tries[-1])}", file=sys.stderr, flush=True)
        theirs = min(
            tries, key=lambda each: (1, -each.get("score", 0)) if each.get("at_least") else (0, each["seconds"])
        )
        share = ""
        if "operations" in ours:
            rate = measure("tiller", "product_rate", precision=arguments["precision"])["rate"]
            share = f"{ours['operations'] / ours['seconds'] / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
        ratio = "over " * theirs.get("at_least", False) + f"{theirs['seconds'] / ours['seconds']:.1f}×"
        print(f"| {name} | {describe(ours)} | {describe(theirs)} | {ratio} | {share} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as models:
        os.environ.setdefault("RANDOM_MODELS", models)
        main()
