"""Neither a wrong `resume`, a changed file, a move nor a signal spoils a run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import pytest
import tiny
from probes import GRID

import tiller
from tiller import TillerError, stopping
from tiller.agents.algorithms.learner import AgentLearner
from tiller.runs.folder import Run

MAP, OTHER_MAP = "S..\n...\n..G\n", "G..\n...\n..S\n"
TABLE = {"algo": "q-learning", "steps": 3000}
MODULE = """import gymnasium as gym
gym.register("Own-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=9)
"""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def at_update(monkeypatch):
    """Does something once, as that update of an agent begins. Updates are counted across seeds."""

    def arrange(number, act):
        update, calls = AgentLearner.update, []

        def updating(self, step):
            calls.append(step)
            if len(calls) == number:
                act()
            return update(self, step)

        monkeypatch.setattr(AgentLearner, "update", updating)

    return arrange


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("more", [{}, {"steps": 512}])
def test_resume_in_another_environment_is_refused_and_writes_nothing(more, older):
    run = Path(tiller.train(env="CartPole-v1", steps=256, envs=2, rollout_steps=64).run)
    if older:
        (run / "config.json").write_text((run / "config.json").read_text().replace('"environment"', '"unknown"'))
    before = contents(run)
    with pytest.raises(TillerError, match="begun in CartPole-v1, and cannot go on in Acrobot-v1"):
        tiller.resume(run, env="Acrobot-v1", **more)
    assert contents(run) == before


def test_a_refitted_reward_is_refused_until_it_is_named_again(grid_reward, capsys):
    shutil.copytree(grid_reward, "reward")
    tiller.train(env=GRID, reward="reward", out="run", **TABLE)
    shutil.rmtree("reward")
    tiller.fit(env=GRID, simulate=20, epochs=1, out="reward")
    before = contents("run")
    with pytest.raises(TillerError, match="reward has changed or moved"):
        tiller.resume("run", steps=4000)
    assert contents("run") == before
    tiller.resume("run", steps=4000, reward=grid_reward)
    assert "is not the one" not in capsys.readouterr().err
    tiller.resume("run", steps=5000, reward="reward")
    assert "is not the one" in capsys.readouterr().err


def test_a_new_reward_breaks_the_curve_of_the_seed_that_goes_on_and_of_no_other(grid_reward, at_update):
    other = tiller.fit(env=GRID, simulate=20, epochs=1).run
    updates = len(tiny.log(tiller.train(env=GRID, reward=grid_reward, **TABLE).run))
    at_update(updates + 1, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        tiller.train(env=GRID, reward=grid_reward, seeds=2, out="run", **TABLE)
    made = len(tiny.log("run/seed-1"))
    tiller.resume("run", reward=other)
    assert [seed.config.get("updates_before_a_change") for seed in Run.open("run").seeds()] == [None, made]


def test_a_text_project_that_is_moved_goes_on_and_holds_its_files_to_what_they_were(models):
    shutil.copytree(models["gpt2"], "project/base")
    with chdir("project"):
        Path("own.py").write_text("def size(completions, **_):\n    return list(map(len, completions))\n")
        options = {"prompts": tiny.write_rows("p.jsonl", tiny.prompts(4)), "max_new_tokens": 3, "lora_rank": 2}
        tiller.align(model="base", reward="own.py:size", steps=2, keep_every=1, out="runs/a", **options)
    Path("project").rename("elsewhere")
    assert tiller.resume("elsewhere/runs/a", steps=3).steps == 3
    assert tiller.eval("elsewhere/runs/a@1", samples=2).reward > 0
    Path("elsewhere/base").rename("base")
    with pytest.raises(TillerError, match="give its new place as --model"):
        tiller.resume("elsewhere/runs/a", steps=4)
    with pytest.raises(TillerError, match="has changed or moved"):
        tiller.resume("elsewhere/runs/a", steps=4, model=models["llama"])
    assert tiller.resume("elsewhere/runs/a", steps=4, model="base").steps == 4
    Path("elsewhere/own.py").write_text("def size(completions, **_):\n    return [0] * len(completions)\n")
    with pytest.raises(TillerError, match=r"own\.py:size has changed"):
        tiller.resume("elsewhere/runs/a", steps=5)


def test_a_map_is_found_from_any_folder_and_in_a_copy_of_the_project(capsys):
    Path("project").mkdir()
    with chdir("project"):
        Path("g.txt").write_text(MAP)
        trained = tiller.train(env=GRID, env_option={"map": "g.txt"}, out="run", **TABLE)["return"]
    Path("g.txt").write_text(OTHER_MAP)
    shutil.copytree("project", "copy")
    Path("project/g.txt").write_text(OTHER_MAP)
    assert tiller.eval("copy/run", episodes=2)["return"] == trained > 0
    assert "has changed" not in capsys.readouterr().err
    assert tiller.eval("project/run", episodes=2)["return"] < 0 and "has changed" in capsys.readouterr().err
    with pytest.raises(TillerError, match="has changed"):
        tiller.resume("project/run", steps=4000)
    assert tiller.resume("project/run", steps=4000, env_option={"map": "copy/g.txt"}).steps == 4000


def test_a_module_of_ones_own_is_found_from_any_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("project").mkdir()
    with chdir("project"):
        Path("own_envs.py").write_text(MODULE)
        tiller.train(env="own_envs:Own-v0", steps=128, envs=2, rollout_steps=64, out="run")
    Path("project").rename("moved")
    Path("own_envs.py").write_text("raise RuntimeError('another module of that name')")
    del sys.modules["own_envs"]
    assert tiller.eval("moved/run", episodes=2).length <= 9


def test_runs_on_a_map_that_was_edited_in_between_are_not_compared():
    for name, text in ("a", MAP), ("b", MAP.replace("S..\n...", "...\n.S.")):
        Path("g.txt").write_text(text)
        tiller.train(env="g.txt", seeds=3, out=name, **TABLE)
    assert "no_common_measure" in [each["code"] for each in tiller.report(["a", "b"]).findings]
    for name in "a", "b":
        tiller.eval(name, env="g.txt", episodes=2)
    assert any("g.txt was edited between" in each["message"] for each in tiller.report(["a", "b"]).findings)


def test_a_map_that_is_edited_during_a_run_stops_it_until_it_is_put_back(at_update):
    Path("g.txt").write_text(MAP)
    at_update(2, lambda: Path("g.txt").write_text(OTHER_MAP))
    with pytest.raises(TillerError, match="edited while in use"):
        tiller.train(env="g.txt", out="run", **TABLE)
    Path("g.txt").write_text(MAP)
    assert tiller.resume("run").terminated == 1


def test_an_agents_reward_is_given_anew_on_the_command_line(grid_reward, cli):
    shutil.copytree(grid_reward, "reward")
    tiller.train(env=GRID, reward="reward", out="run", **TABLE)
    Path("reward").rename("moved")
    assert cli("resume", "run", "--reward", "moved", "--steps", 4000)[0] == 0


def test_a_reward_that_is_fitted_to_ties_alone_is_flagged(grid_reward):
    run = Path(shutil.copytree(grid_reward, "ties"))
    (run / "result.json").write_text('{"format": 1, "kinds": {"preference": {"held_out": 45}}, "held_out": 45}')
    assert [each["code"] for each in tiller.report(run).findings] == ["questions_taught_nothing"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_leaves_a_current_report(at_update, number):
    tiller.train(env=GRID, out="run", **TABLE)
    at_update(1, lambda: signal.raise_signal(number))
    with pytest.raises(KeyboardInterrupt, match="Stopped and saved"):
        tiller.resume("run", steps=30_000)
    assert "has not finished" in Path("run/report.html").read_text(encoding="utf-8")


def test_a_stop_does_not_wait_for_an_endless_update(at_update, monkeypatch):
    def hang():
        signal.raise_signal(signal.SIGTERM)
        for _ in range(6000):
            time.sleep(0.01)

    monkeypatch.setattr(stopping, "SECONDS_TO_FINISH", 0.05)
    whole = tiller.train(env=GRID, **TABLE)
    at_update(2, hang)
    with pytest.raises(KeyboardInterrupt, match="Stopped within an update"):
        tiller.train(env=GRID, out="run", save_every=1, **TABLE)
    assert tiller.resume("run").episodes == whole.episodes


def test_interrupted_seeds_show_the_finished_ones_and_outlive_a_damaged_one(at_update):
    whole = tiller.train(env=GRID, seeds=3, **TABLE)
    at_update(len(tiny.log(f"{whole.run}/seed-0")) + 1, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match=r"resume \S*run$"):
        tiller.train(env=GRID, seeds=3, out="run", **TABLE)
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "seed-0" in page and f"{whole.returns[0]:.4g}" in page
    assert tiller.resume("run").returns == whole.returns
    Path("run/seed-1/config.json").write_text("{")
    assert [each["message"][:6] for each in tiller.report("run").findings if each["code"] == "damaged"] == ["seed-1"]


def test_help_survives_a_pipe_that_has_no_greek():
    command = [sys.executable, "-m", "tiller", "train", "--help"]
    assert subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True).returncode == 0
