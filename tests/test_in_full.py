"""The demos, how-tos and examples as a user runs them, on real models. `make demos` runs these."""

import re
import runpy
from pathlib import Path

import pytest
from manual import HOW_TOS, blocks, follow, is_explained, verdicts_here

import tiller

pytestmark = pytest.mark.full
EXAMPLES = Path(__file__).parents[1] / "examples"
SAMPLES = EXAMPLES / "support_data.py"


@pytest.mark.parametrize("name", ["grid", "pendulum", "text", "backflip", "tools"])
def test_a_demo_ends_good(name):
    result = tiller.demo(name)
    assert result.verdict == "good", result.evidence


def test_the_spreadsheet_does_not_end_bad(cli, monkeypatch):
    """The review is left out, so that the second reward decides."""
    runpy.run_path(SAMPLES)["write_votes"]()
    follow(HOW_TOS["spreadsheet"].split("tiller label reviews.db")[0] + "```", cli, monkeypatch)
    assert (result := verdicts_here()["policy"]).verdict != "bad" and is_explained(result), result


def test_the_chatbots_log_does_not_end_bad(cli, monkeypatch):
    """The model itself writes the log, and simulated users like to hear that it is sorry."""
    runpy.run_path(SAMPLES)["write_logs"]()
    follow(HOW_TOS["chat-log"], cli, monkeypatch)
    assert (result := verdicts_here()["thumbs"]).verdict != "bad" and is_explained(result), result


def test_the_agent_with_no_reward_ends_good_for_a_teacher_who_follows_the_guidelines():
    Path("puck.py").write_text(blocks(HOW_TOS["no-reward"])[0][1])

    def near_a_half(observations, actions, next_observations):
        return -abs(next_observations[:, 0] - 0.5)

    result = tiller.loop(env="puck:Puck-v0", labels=60, teacher=near_a_half)
    assert result.verdict == "good", result.evidence


def test_the_notebook_says_how_to_find_out():
    names = {}
    exec(blocks(HOW_TOS["from-trl"])[0][1], names)
    assert names["result"].verdict != "bad" and is_explained(names["result"])


def test_the_text_falls_apart_only_with_no_kl_penalty(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["no_kl_penalty.py"])
    runpy.run_path(EXAMPLES / "no_kl_penalty.py", run_name="__main__")
    lines = re.findall("gain by update:.*", capsys.readouterr().out)
    free, penalised = ([float(gain) for gain in re.findall(r"[+-][\d.]+", line)] for line in lines)
    assert free[-1] < max(free) / 4 and penalised[-1] > max(free) / 2 > 0.1, lines
