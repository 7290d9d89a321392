import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import tiny
from probes import GRID

import tiller
from tiller import TillerError
from tiller.runs.folder import Run, is_run

resource = pytest.importorskip("resource")


@contextmanager
def disk_that_holds(size):
    """Writing past this size in any file fails, as on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def weights(run):
    return {file.name: file.read_bytes() for file in Path(run, "model").glob("*.safetensors")}


@pytest.mark.parametrize("room", [300, 3000, 12_000])
@pytest.mark.parametrize("command", ["sft", "fit", "train"])
@pytest.mark.usefixtures("rough_fits")
def test_a_full_disk_is_named_and_the_run_ends_the_same(models, capsys, command, room):
    data = tiny.write_rows("data.jsonl", [row | {"completion": row["chosen"]} for row in tiny.pairs(40)])
    options = {
        "sft": {"model": models["gpt2"], "data": data, "save_every": 1},
        "fit": {"model": models["bert"], "data": data, "backbone": "frozen", "held_out": 0},
        "train": {"env": "CartPole-v1", "steps": 300, "envs": 2, "rollout_steps": 50},
    }[command]
    work = getattr(tiller, command)
    with pytest.raises(TillerError, match=r"File too large.*Once that is mended"), disk_that_holds(room):
        work(**options, out="run")
    tiller.resume("run") if is_run(Path("run")) else work(**options, out="run")
    assert weights("run") == weights(work(**options).run) != {}


def test_a_full_disk_leaves_a_store_as_it_was(capsys):
    tiller.import_feedback(tiny.pairs(20), store="f.db")
    with pytest.raises(TillerError, match=r"f\.db"), disk_that_holds(200_000):
        tiller.import_feedback(tiny.pairs(2000, seed=1), store="f.db")
    assert tiller.export("f.db", out="all.jsonl").rows == 20


def test_a_folder_that_cannot_be_made_is_named(cli):
    Path("file").touch()
    status, _, errors = cli("train", "--env", GRID, "--algo", "q-learning", "--out", "file/run")
    assert status == 2 and "file" in errors and "Traceback" not in errors


def test_a_second_command_on_one_folder_is_refused():
    run = tiller.train(env=GRID, algo="q-learning", steps=500).run
    before = weights(run)
    with Run.open(run).held() as first:
        first.begin()
        with pytest.raises(TillerError, match="another command is working"):
            tiller.resume(run, steps=1000)
    assert weights(run) == before


def test_no_output_replaces_another_thing():
    run = tiller.train(env="CartPole-v1", steps=100, out="all/policy").run
    with pytest.raises(tiller.TillerError, match="already holds policy"):
        tiller.loop(env="CartPole-v1", teacher="oracle", out="all")
    with pytest.raises(tiller.TillerError, match=r"end in \.html"):
        tiller.report(run, out="f.db")
    with pytest.raises(tiller.TillerError, match=r"end in \.gif"):
        tiller.eval(run, gif="f.db")


def test_training_on_forgets_the_earlier_evaluation():
    run = tiller.train(env="CartPole-v1", steps=100).run
    tiller.eval(run, episodes=2)
    assert Path(run, "eval.json").exists()
    tiller.resume(run, steps=3000)
    assert not Path(run, "eval.json").exists()
