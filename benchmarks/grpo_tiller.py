"""Tiller's side of the GRPO benchmark: python grpo_tiller.py WORKLOAD STEPS PRECISION."""

import json
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import workloads

import tiller


def main(name: str, steps: int, precision: str) -> None:
    workload = workloads.WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        tiller.align(
            model=workload.model,
            prompts=workload.prompts(steps * workloads.PROMPTS_A_STEP),
            reward=workloads.count_vowels,
            algo="grpo",
            steps=steps,
            batch_size=workloads.PROMPTS_A_STEP,
            group_size=workloads.REPLIES_A_PROMPT,
            max_new_tokens=workload.new_tokens,
            kl_beta=workloads.KL_BETA,
            lr=workloads.LEARNING_RATE,
            precision=precision,
            out=folder,
        )
        lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    print(json.dumps(lines[-1]), file=sys.stderr)
    seconds = [later - earlier for earlier, later in pairwise([0, *(line["seconds"] for line in lines)])]
    workloads.print_measurement(seconds, [line["length"] for line in lines])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
