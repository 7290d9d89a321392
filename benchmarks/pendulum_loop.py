"""Pendulum's true return after `tiller loop`, against the labels given and under its controls."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import tiller

ENV = "Pendulum-v1"
CONDITIONS = {
    **{f"{labels}-labels": {"labels": labels} for labels in (200, 100, 50)},
    "100-random-questions": {"labels": 100, "choose": "random"},
    "mistaken": {"teacher": "mistaken"},
    "coin-flips": {"mistakes": 0.5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=list(CONDITIONS), help=", ".join(CONDITIONS))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    options = parser.parse_args()
    print("| Condition | Median return | Each seed |\n|---|---|---|")
    for name in options.conditions:
        with tempfile.TemporaryDirectory() as folder:
            settings = {"env": ENV, "teacher": "oracle", "log_dir": Path(folder), **CONDITIONS[name]}
            returns = [tiller.loop(**settings, seed=seed)["return"] for seed in options.seeds]
        print(f"| {name} | {median(returns):.0f} | {', '.join(f'{each:.0f}' for each in returns)} |", flush=True)


if __name__ == "__main__":
    main()
