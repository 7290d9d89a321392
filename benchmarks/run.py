"""Time a GRPO step in Tiller and in TRL, in turn, each in its own process: python benchmarks/run.py [WORKLOAD...]."""

import argparse
import json
import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
PEER = "trl==1.20.0"
SHARED_PACKAGES = "torch", "transformers", "datasets"
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
"""Both sides keep freed memory, in huge pages. Without this, page faults take a large part of the peer's time."""


def peer_python() -> Path:
    """An environment of the peer's own, with the same versions of the libraries that do the arithmetic."""
    folder = HERE / ".peers" / "trl"
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in SHARED_PACKAGES]
    subprocess.run([python, "-m", "pip", "install", "--quiet", PEER, *pins], check=True)
    return python


def measure(python: Path | str, script: str, *arguments: object) -> dict[str, float]:
    command = [str(part) for part in (python, HERE / script, *arguments)]
    output = subprocess.run(command, env=os.environ | ALLOCATOR, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["long", "short"], help="long, short, or both")
    parser.add_argument("--steps", type=int, default=4, help="steps a side; the first is not counted")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="default: as Tiller would choose")
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[8], help="TRL's sizes to try")
    options = parser.parse_args()

    from tiller.language.compute import Compute
    from tiller.settings.common import Hardware

    precision = options.precision or Compute.choose(Hardware()).precision
    peer = peer_python()
    print(f"| Workload, {precision} | Trainer | Seconds a step | Peak GB | Tokens a reply | Tiller is faster by |")
    print("|---|---|---|---|---|---|")
    for name in options.workloads:
        sides = {"Tiller": measure(sys.executable, "grpo_tiller.py", name, options.steps, precision)}
        for size in options.micro_batches:
            sides[f"TRL, micro-batch {size}"] = measure(peer, "grpo_trl.py", name, options.steps, precision, size)
        for side, found in sides.items():
            ratio = "" if side == "Tiller" else f"{found['seconds'] / sides['Tiller']['seconds']:.1f}×"
            figures = f"{found['seconds']:.1f} | {found['peak_gb']:.1f} | {found['reply_tokens']:.1f}"
            print(f"| {name} | {side} | {figures} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
