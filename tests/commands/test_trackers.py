"""`--report-to` and `--callback`. The tests of W&B, MLflow and Trackio run where those are installed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import tiller
from tiller import TillerError

QUICK = {"env": "tiller/GridWorld-v0", "algo": "q-learning", "steps": 2000}


def logged(run):
    return [(line["step"], line["env_steps"]) for line in tiny.log(run)]


def resumed(tracker):
    run = tiller.train(**QUICK, report_to=tracker, out="run").run
    first = len(logged(run))
    tiller.resume(run, steps=4000)
    assert len(logged(run)) > first
    return run


def test_tensorboard_gets_the_metrics():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for run in resumed("tensorboard"), tiller.train(**QUICK, tensorboard=True).run:
        events = EventAccumulator(str(Path(run, "tensorboard"))).Reload().Scalars("env_steps")
        assert [(each.step, each.value) for each in events] == logged(run)


def test_mlflow_gets_them_as_one_run(monkeypatch, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    run, client = resumed("mlflow"), mlflow.MlflowClient()
    (theirs,) = client.search_runs([client.get_experiment_by_name("tiller").experiment_id])
    assert [(each.step, each.value) for each in client.get_metric_history(theirs.info.run_id, "env_steps")] == logged(
        run
    )
    assert (theirs.info.status, theirs.info.run_name, theirs.data.params["algo"]) == ("FINISHED", "run", "q-learning")


def test_wandb_gets_them_and_not_the_command_line(monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    words = [f"--{name}={value}" for name, value in QUICK.items()]
    command = [sys.executable, "-m", "tiller", "train", *words, "--report-to", "wandb", "--licence", "private words"]
    subprocess.run([*command, "--out", "run"], check=True)
    (file,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    records = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", file], text=True)
    rows = [each["history"]["item"] for each in map(json.loads, records.splitlines()) if each["type"] == "history"]
    assert [(row["_step"], row["env_steps"]) for row in rows] == logged("run")
    assert not any(b"private words" in each.read_bytes() for each in [file, *(file.parent / "files").glob("*.*")])


def test_trackio_gets_them_as_one_run(monkeypatch, tmp_path):
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "trackio"))
    storage = pytest.importorskip("trackio.sqlite_storage").SQLiteStorage
    run = resumed("trackio")
    (name,) = storage.get_runs("tiller")
    assert [(each["step"], each["env_steps"]) for each in storage.get_logs("tiller", name)] == logged(run)


def test_a_tracker_that_is_missing_is_asked_for_and_one_that_fails_is_left(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(TillerError, match="pip install wandb"):
        tiller.train(**QUICK, report_to="wandb", out="none")
    assert not Path("none").exists()
    monkeypatch.setattr("accelerate.tracking.TensorBoardTracker.log", lambda *_, **__: 1 / 0)
    assert logged(tiller.train(**QUICK, report_to="tensorboard").run)[-1][1] >= 2000
    assert capsys.readouterr().err.count("tensorboard gets no more metrics: division by zero") == 1


def test_a_callback_sees_what_is_logged_and_can_end_the_run():
    seen = []
    run = tiller.train(**QUICK | {"steps": 20_000}, callback=lambda now: seen.append(now) or len(seen) == 2).run
    assert seen == tiny.log(run) and len(seen) == 2 and Path(run, "model").exists()


def test_a_callback_in_a_file_is_called_again_on_resuming_and_only_true_stops(cli):
    Path("note.py").write_text("def note(now):\n    return open('notes', 'a').write('.')\n")
    assert cli("train", *(f"--{k}={v}" for k, v in QUICK.items()), "--callback", "note.py:note", "--out", "run")[0] == 0
    tiller.resume("run", steps=4000)
    assert len(Path("notes").read_text()) == len(logged("run")) and logged("run")[-1][1] >= 4000
