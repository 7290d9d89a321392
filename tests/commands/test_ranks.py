"""Two gloo ranks on loopback, started by torchrun, against one process."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import ranked_jobs
import tiny
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import GenerationConfig

import tiller

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="gloo on loopback is tested on Linux only")]
DIES_ONCE = """
import os, pathlib, signal
calls = []
def spaces(prompts, completions):
    calls.append(1)
    if len(calls) == 3 and os.environ.get("RANK") == "1" and not pathlib.Path("died").exists():
        pathlib.Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return [text.count(" ") for text in completions]
"""


def torchrun(nodes, processes):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nnodes={nodes}",
        f"--nproc-per-node={processes}",
        *address,
    ]


def figures(run):
    timed = "seconds", "tokens_per_second", "peak_memory"
    return [{key: float(value) for key, value in line.items() if not key.startswith(timed)} for line in tiny.log(run)]


def weights(run):
    return load_file(next(Path(run, "model").glob("*model.safetensors")))


@pytest.mark.slow
def test_every_command_learns_the_same_on_two_ranks_whole_or_sharded(models, tmp_path, monkeypatch):
    stopping = shutil.copytree(models["llama"], tmp_path / "stopping")  # its replies end at different times
    GenerationConfig(eos_token_id=[1, *range(100, 130)]).save_pretrained(stopping)
    models = models | {"stopping": str(stopping)}
    with subprocess.Popen([*torchrun(1, 2), ranked_jobs.__file__, json.dumps(models), tmp_path]) as job:
        alone = {}
        for name, (command, options) in ranked_jobs.jobs(models).items():
            monkeypatch.setenv("TILLER_CACHE", str(tmp_path / f"cache-{name}"))  # ranks use none, so share none
            alone[name] = command(**options)
        assert job.wait(300) == 0
    assert 2 < alone["grpo"]["length"] < 12 and alone["fit"]["backbone"] == "tuned"
    for name, result in alone.items():
        for run in tmp_path / f"{name}-False", tmp_path / f"{name}-True":
            assert_close(figures(run), figures(result.run), atol=2e-3, rtol=2e-3, msg=f"{run}: {{}}".format)
            assert_close(weights(run), weights(result.run), atol=3e-4, rtol=0, msg=f"{run}: {{}}".format)
            tested = json.loads((run / "result.json").read_text())
            for key in {"accuracy", "held_out_loss"} & result.keys():
                assert tested[key] == pytest.approx(result[key], abs=1e-3)
    for shard in False, True:  # a head on a frozen backbone owes nothing to the order of a sum over the ranks
        assert_close(weights(tmp_path / f"head-{shard}"), weights(alone["head"].run), atol=0, rtol=0)


@pytest.mark.slow
def test_a_node_that_dies_ends_the_job_and_one_process_can_finish_it(models):
    Path("rewards.py").write_text(DIES_ONCE)
    options = {"model": models["gpt2"], "prompts": tiny.write_rows("prompts.jsonl", tiny.prompts(9)), "steps": 4}
    options |= {"reward": "rewards.py:spaces", "max_new_tokens": 5, "save_every": 1, "precision": "float32"}
    options["reward_kind"] = "model"  # so that the reward's third call is in the third step
    Path("job.json").write_text(json.dumps(options))
    launch, job = torchrun(2, 1), ["-m", "tiller", "align", "--config", "job.json", "--shard", "--out", "run"]
    nodes = [
        subprocess.Popen([*launch, f"--node-rank={at}", *job], stderr=subprocess.PIPE, text=True) for at in range(2)
    ]
    errors = [node.communicate(timeout=200)[1] for node in nodes]
    assert all(node.returncode for node in nodes) and "another process of this job has died" in errors[0]
    assert len(tiny.log("run")) == 2
    assert_close(figures(tiller.resume("run").run), figures(tiller.align(**options).run), atol=1e-3, rtol=1e-3)
