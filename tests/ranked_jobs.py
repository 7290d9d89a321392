"""Jobs that the tests run both in one process and under torchrun: python ranked_jobs.py MODELS OUT."""

import json
import sys
from pathlib import Path

import shop
import tiny

import tiller


def uneven(prompts, completions, completion_ids, **columns):
    return [len(ids) + sum(ids) % 3 for ids in completion_ids]


def jobs(models):
    """Odd sizes and small budgets, so that the ranks' shares and their numbers of micro-batches differ."""
    shared = {"model": models["stopping"], "lr": 1e-3, "token_budget": 24, "precision": "float32"}
    align = shared | {"prompts": tiny.prompts(7), "reward": uneven, "judge": models["classifier"], "steps": 3}
    align |= {"batch_size": 3, "group_size": 3, "max_new_tokens": 20}
    pairs = shared | {"data": tiny.pairs(21), "batch_size": 7, "held_out": 0.25}
    texts = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in tiny.pairs(21)]
    return {
        "grpo": (tiller.align, align | {"algo": "grpo", "gradient_checkpointing": True}),
        "ppo": (tiller.align, align | {"algo": "ppo", "lora_rank": 2, "minibatches": 2, "keep_every": 2}),
        "plain-path": (tiller.align, align | {"model": models["recurrent"], "max_new_tokens": 4, "batch_size": 1}),
        "episodes": (tiller.align, align | {"env": f"{shop.__file__}:Praise", "judge": None, "max_new_tokens": 12}),
        "sft": (tiller.sft, pairs | {"data": texts}),
        "dpo": (tiller.dpo, pairs),
        "fit": (tiller.fit, pairs | {"data": tiny.pairs(120), "backbone": "tuned", "epochs": 0.4, "save_every": 3}),
        "head": (tiller.fit, pairs | {"data": tiny.pairs(120, seed=13), "backbone": "frozen", "head": "classifier"}),
    }


if __name__ == "__main__":
    for name, (command, options) in jobs(json.loads(sys.argv[1])).items():
        for shard in False, True:
            out = Path(sys.argv[2], f"{name}-{shard}")
            if command is tiller.align:
                command(**options | {"steps": 2}, shard=shard, out=out)
                tiller.resume(out, steps=3, reward=uneven)
            else:
                command(**options, shard=shard, out=out)
