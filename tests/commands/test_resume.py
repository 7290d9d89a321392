import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from probes import GRID

import tiller
from tiller import TillerError
from tiller.runs.folder import Run

REWARD = "def spaces(prompts, completions, **columns):\n    return [text.count(' ') for text in completions]\n"


def untimed(run):
    timed = "seconds", "tokens_per_second", "peak_memory"
    return [{key: value for key, value in line.items() if not key.startswith(timed)} for line in tiny.log(run)]


def assert_same_run(first, second):
    assert untimed(first) == untimed(second)
    weights = [
        {file.name: file.read_bytes() for file in Path(run, "model").glob("*.safetensors")} for run in (first, second)
    ]
    assert weights[0] and weights[0] == weights[1]


@pytest.fixture
def aligning(models):
    Path("rewards.py").write_text(REWARD)
    prompts = tiny.write_rows("prompts.jsonl", tiny.prompts(11))
    return {
        "model": models["gpt2"],
        "prompts": prompts,
        "reward": "rewards.py:spaces",
        "max_new_tokens": 5,
        "lr": 0.003,
    }


@pytest.fixture
def interrupt_at(monkeypatch):
    """Press Ctrl-C once, when that update is logged."""

    def arrange(at):
        log = Run.log

        def log_and_interrupt(self, step, *rest):
            log(self, step, *rest)
            if step == at:
                monkeypatch.setattr(Run, "log", log)
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(Run, "log", log_and_interrupt)

    return arrange


def test_a_new_process_goes_on_bit_for_bit(aligning):
    options = aligning | {"algo": "ppo", "kl_target": 0.01, "minibatches": 2}
    whole, halted = (Path(tiller.align(**options, steps=steps).run) for steps in (6, 3))
    with (halted / "metrics.jsonl").open("a") as log:
        log.write('{"step": 4, "reward": 99}\n{"step": 5, "rew')  # as after a kill
    command = [sys.executable, "-m", "tiller", "resume", halted, "--steps", "6", "--json"]
    assert json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=whole).stdout)["steps"] == 6
    assert_same_run(whole, halted)
    assert tiny.log(whole, "samples") == tiny.log(halted, "samples")


@pytest.mark.parametrize(
    ("command", "options"),
    [(tiller.sft, {"lora_rank": 2}), (tiller.dpo, {}), (tiller.fit, {"backbone": "tuned", "lr": 0.001})],
)
def test_ctrl_c_saves_and_the_run_goes_on_bit_for_bit(models, interrupt_at, command, options):
    rows = [row | {"completion": row["chosen"]} for row in tiny.pairs(120)]
    options = options | {"model": models["gpt2"], "data": rows, "epochs": 3}
    command(**options, out="whole")
    interrupt_at(12)
    with pytest.raises(KeyboardInterrupt, match="tiller resume"):
        command(**options, out="halted")
    shutil.move("halted", "moved")
    tiller.resume("moved")
    assert_same_run("whole", "moved")


@pytest.mark.parametrize(
    "options", [{"algo": "q-learning"}, {"algo": "reinforce", "baseline": "value"}, {"envs": 3, "rollout_steps": 50}]
)
def test_a_grid_run_goes_on_bit_for_bit(interrupt_at, grid_reward, options):
    options = options | {"env": GRID, "env_option": {"slip": 0.2}, "shaping": "exploration", "steps": 1500}
    options |= {"reward": grid_reward, "env_weight": 1}
    tiller.train(**options, out="whole")
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        tiller.train(**options, out="halted")
    tiller.resume("halted")
    assert_same_run("whole", "halted")


def test_a_new_process_goes_on_with_a_simulator_and_acts_the_same(interrupt_at):
    options = {"env": "Pendulum-v1", "envs": 2, "rollout_steps": 70, "steps": 700, "epochs": 1}
    action = tiller.load_policy(tiller.train(**options, out="whole").run).act([1, 0, 0.5])
    interrupt_at(2)
    with pytest.raises(KeyboardInterrupt):
        tiller.train(**options, out="halted")
    script = "import tiller; print(tiller.load_policy(tiller.resume('halted').run).act([1, 0, 0.5]).item())"
    assert (
        float(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout)
        == action.item()
    )
    assert_same_run("whole", "halted")


def test_a_cut_off_checkpoint_falls_back_to_the_one_before(aligning, interrupt_at):
    tiller.align(**aligning, steps=5, out="whole")
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        tiller.align(**aligning, steps=5, save_every=1, out="halted")
    latest = Path("halted/checkpoints/step-3.safetensors")
    latest.write_bytes(latest.read_bytes()[:-100])
    tiller.resume("halted")
    assert_same_run("whole", "halted")


def test_changed_data_is_refused_by_name(aligning):
    run = tiller.align(**aligning, steps=1).run
    tiny.write_rows("prompts.jsonl", tiny.prompts(12))
    with pytest.raises(TillerError, match=r"prompts\.jsonl has changed"):
        tiller.resume(run, steps=2)
    assert Path(run, "result.json").exists()


def test_another_runs_folder_and_a_newer_format_are_refused(aligning):
    tiller.align(**aligning, steps=1, out="run")
    with pytest.raises(TillerError, match="holds another run"):
        tiller.align(**aligning, out="run")
    config = Path("run/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format": 99}))
    with pytest.raises(TillerError, match="upgrade"):
        tiller.resume("run")
