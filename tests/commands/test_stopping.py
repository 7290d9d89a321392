"""A run ends on SIGTERM whatever it waits for, and leaves no worker behind."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import tiny
from endpoint import by_kindness, endpoint
from pages import until

import tiller

pytestmark = pytest.mark.slow

IMPATIENT = """
import sys
from tiller import cli, stopping
stopping.SECONDS_TO_FINISH, stopping.SECONDS_TO_EXIT = 0.5, float(sys.argv.pop(1))
sys.exit(cli.program())
"""
STUCK = """
import pathlib, time
import gymnasium as gym

class Stuck(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        while self.steps > 100:
            try:
                pathlib.Path("stuck").touch()
                time.sleep(600)
            except {swallowed}:
                pass
        return super().step(action)

gym.register("Stuck-v0", lambda **options: Stuck(gym.make("CartPole-v1", **options)))
"""
TRAIN = "train", "--env", "stuck:Stuck-v0", "--envs", 2, "--rollout-steps", 32, "--out", "run"


@contextmanager
def running(*words, seconds_to_exit=600):
    with subprocess.Popen([sys.executable, "-c", IMPATIENT, str(seconds_to_exit), *map(str, words)]) as process:
        try:
            yield process
        finally:
            process.kill()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_sigterm_ends_a_run_that_waits_for_a_judge_and_it_resumes(models):
    hangs, over = threading.Event(), threading.Event()

    def answer(request):
        if len(server.requests) > 4:
            hangs.set()
            over.wait(120)
        return by_kindness(request)

    with endpoint(answer) as server:
        words = "--model", models["gpt2"], "--prompts", tiny.write_rows("p.jsonl", tiny.prompts(4)), "--out", "run"
        words += "--reward", "llm:m", "--endpoint", server.url, "--guidelines", "x", "--steps", 3, "--save-every", 1
        with running("align", *words, "--batch-size", 1, "--group-size", 4, "--max-new-tokens", 4) as process:
            assert hangs.wait(120)
            process.terminate()
            assert process.wait(60) == 130
        over.set()
        tiller.resume("run")
    assert [line["step"] for line in tiny.log("run")] == [1, 2, 3]


def test_sigterm_ends_a_run_whose_environment_swallows_the_interrupt():
    Path("stuck.py").write_text(STUCK.format(swallowed="BaseException"))
    with running(*TRAIN, "--no-parallel", seconds_to_exit=1.5) as process:
        until(Path("stuck").exists)
        process.terminate()
        assert process.wait(60) == 130


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_stuck_workers_end_with_their_run(number):
    Path("stuck.py").write_text(STUCK.format(swallowed="()"))
    with running(*TRAIN, "--parallel") as process:
        until(Path("stuck").exists)
        workers = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert process.wait(60) in (130, -signal.SIGKILL)
    assert len(workers) >= 2 and until(lambda: all(map(is_gone, workers)), 30)
