"""The same runs of `align` with Tiller's own sampler and through a real vLLM, and then through one that is stale."""

import argparse
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import tasks
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import CHAT, LORA_RANK

import tiller
from tiller.language.models.trainable import TrainableModel
from tiller.runs.folder import Run

ON_LOOPBACK = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
ON_A_CPU = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
TAKES_WEIGHTS = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}
STEPS, ENDS = 30, 5
TARGETS = ["o_proj"]
"""On a CPU, vLLM copies an adapter's weights for each token, so adapting every layer takes a minute an update."""
ADAPTED = ["--enable-lora", "--lora-target-modules", *TARGETS]


@contextmanager
def server(python, model, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [python, "-m", "vllm.entrypoints.openai.api_server", "--model", model, "--host", "127.0.0.1", "--port"]
    command += [str(port), "--dtype", "float32", "--enforce-eager", "--max-model-len", "256", "--uvicorn-log-level"]
    command += ["warning", "--logprobs-mode", "processed_logprobs", *options]
    with subprocess.Popen(command, env=os.environ | ON_LOOPBACK | ON_A_CPU | TAKES_WEIGHTS, stdout=2) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, "vLLM did not start"
                time.sleep(2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def untied(folder):
    """On a CPU, vLLM does not renew an output layer that is tied to the embeddings."""
    model = AutoModelForCausalLM.from_pretrained(CHAT)
    model.config.tie_word_embeddings, model.lm_head.weight = False, deepcopy(model.lm_head.weight)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(CHAT).save_pretrained(folder)
    return folder


def share_of_vowels(completions, **columns):
    return [sum(map(text.count, "aeiou")) / max(len(text), 20) for text in completions]


def learn(folder, **options):
    task = {"model": CHAT, "prompts": [f"About {each}:" for each in tasks.TOPICS], "reward": share_of_vowels}
    sizes = {"steps": STEPS, "batch_size": 4, "group_size": 8, "max_new_tokens": 8, "held_out": 0}
    options |= {"precision": "float32", "reward_kind": "model", "kl_beta": 0}
    run = tiller.align(**task, **sizes, log_dir=folder, drop_checkpoint=True, **options)
    log = Run.open(run.run).read_log("metrics")
    first, last = (fmean(line["reward"] for line in part) for part in (log[:ENDS], log[-ENDS:]))
    gap = max(line.get("sampler_gap", 0) for line in log)
    return f"{first:.3f} -> {last:.3f} | {gap:.1g} | {log[-1]['seconds'] / STEPS:.1f} s"


def stale(folder, **options):
    """The server is handed the first weights again and again, and so reports success each time."""
    save, first = TrainableModel.save_for_a_server, Path(tempfile.mkdtemp(dir=folder), "first")

    def save_the_first(policy, where):
        if not first.exists():
            save(policy, first)
        where.parent.mkdir(parents=True, exist_ok=True)
        where.symlink_to(first)

    with patch.object(TrainableModel, "save_for_a_server", save_the_first):
        try:
            return f"NOT CAUGHT: {learn(folder, **options)}"
        except tiller.TillerError as error:
            return f"{error} | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", help="of an environment that has vLLM; with none, only Tiller samples")
    parser.add_argument("--weights", nargs="+", choices=["lora", "all"], default=["lora", "all"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="for Tiller's own sampler")
    given = parser.parse_args()
    print("| Weights | Sampler | Reward, first and last five updates | Widest gap | A step |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for weights in given.weights:
            own = {"lora_rank": LORA_RANK, "lora_targets": TARGETS} if weights == "lora" else {}
            for seed in given.seeds:
                print(f"| {weights} | own, seed {seed} | {learn(folder, **own, seed=seed)} |", flush=True)
            if not given.python:
                continue
            with server(given.python, *([CHAT, *ADAPTED] if own else [untied(f"{folder}/untied")])) as url:
                print(f"| {weights} | vLLM | {learn(folder, **own, sampler=url)} |", flush=True)
                print(
                    f"| {weights} | vLLM, ahead | {learn(folder, **own, sampler=url, sample_ahead=True)} |", flush=True
                )
                print(f"| {weights} | vLLM, stale | {stale(folder, **own, sampler=url)} |", flush=True)


if __name__ == "__main__":
    main()
