import json
from pathlib import Path

import pytest

from tiller import TillerError
from tiller.settings.catalogue import COMMANDS
from tiller.settings.config_files import with_config

PROJECT = """
seed = 3
lora-rank = 16

[sft]
model = "base"
seed = 4

[Align]
learning_rate = 0.1
"""


def options(command, text, name="tiller.toml", **given):
    Path(name).write_text(text)
    found = with_config(COMMANDS[command], {"config": name, **given})
    return {name: value for name, value in found.items() if value is not None}


def test_a_flag_wins_over_the_section_and_that_over_the_shared_options():
    assert options("sft", PROJECT) == {"seed": 4, "lora_rank": 16, "model": "base"}
    assert options("sft", PROJECT, seed=5)["seed"] == 5
    assert options("align", PROJECT) == {"seed": 3, "lora_rank": 16, "lr": 0.1}
    assert options("train", PROJECT) == {"seed": 3}
    assert options("train", json.dumps({"seed": 1, "train": {"steps": 2}}), "a.json") == {"seed": 1, "steps": 2}


@pytest.mark.parametrize(("text", "meant"), [("[aling]\nseed = 1", "align"), ("sede = 1\n[sft]\nseed = 1", "seed")])
def test_a_misspelt_name_is_never_passed_over(text, meant):
    with pytest.raises(TillerError, match=f"did you mean {meant}"):
        options("align", text)


def test_a_command_runs_from_its_section(cli):
    Path("p.toml").write_text('seed = 3\n[train]\nenv = "tiller/GridWorld-v0"\nalgo = "q-learning"\nsteps = 100')
    assert cli("train", "--config", "p.toml", "--out", "run")[0] == 0
    assert json.loads(Path("run/config.json").read_text())["settings"]["seed"] == 3
