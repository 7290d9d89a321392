"""What `--quantise 4bit` saves on a step of `align`, and what it costs `sft` in held-out loss."""

import argparse
import json
import tempfile
from pathlib import Path

import workloads as w

import tiller

MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
WAYS = {"LoRA": [], "4 bits": ["--quantise", "4bit"]}
ROWS, HELD_OUT, MOST_CHARACTERS = 320, 128, 500


def a_step(folder, way, precision):
    """The large model's step of `run.py`, as a whole command."""
    work, prompts = w.ROLLOUTS["large"], folder / "prompts.jsonl"
    prompts.write_text("".join(json.dumps(row) + "\n" for row in work.prompts(w.PROMPTS_A_STEP)))
    seconds, peak = w.time_tiller(
        *("align", "--model", work.model, "--prompts", prompts, "--reward", f"{w.__file__}:count_characters"),
        *("--steps", 1, "--batch-size", w.PROMPTS_A_STEP, "--group-size", w.REPLIES_A_PROMPT, "--held-out", 0),
        *("--max-new-tokens", work.new_tokens, "--reward-kind", "model", "--kl-beta", w.KL_BETA),
        *("--lora-rank", w.LORA_RANK, "--precision", precision, "--log-dir", folder, *WAYS[way]),
    )
    return f"{seconds:.0f} s, {peak / 1e9:.1f} GB"


def held_out_loss(folder, way, precision, path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    rows = [row for row in rows if not row["context"] and len(row["instruction"] + row["response"]) < MOST_CHARACTERS]
    rows = [{"prompt": row["instruction"], "completion": row["response"]} for row in rows]
    data = {"data": rows[HELD_OUT : HELD_OUT + ROWS], "eval_data": rows[:HELD_OUT], "chat": True}
    options = {"lora_rank": w.LORA_RANK, "quantise": "4bit" if WAYS[way] else None, "precision": precision}
    result = tiller.sft(model=MEDIUM, **data, **options, log_dir=folder)
    return ", ".join(f"{name} {value:.4f}" for name, value in result.items() if "loss" in name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="+", choices=["step", "loss"])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--instructions", type=Path, help="for loss: Databricks' Dolly, as JSON Lines")
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for work in given.works:
            for way in given.ways:
                shared = Path(folder), way, given.precision
                found = a_step(*shared) if work == "step" else held_out_loss(*shared, given.instructions)
                print(f"| {work} | {way} | {found} |", flush=True)


if __name__ == "__main__":
    main()
