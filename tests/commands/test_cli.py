import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import tiller
from tiller.settings.catalogue import COMMANDS


def test_help_imports_nothing_heavy():
    script = "import sys, tiller.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "transformers", "pydantic", "rich", "gymnasium"} & set(loaded)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_a_function_with_the_same_options(cli, name):
    status, text, _ = cli(name, "--help")
    function = {"import": "import_feedback"}.get(name, name)
    assert status == 0 and function in tiller.__all__
    for option in inspect.signature(getattr(tiller, function)).parameters:
        assert f"--{option.replace('_', '-')}" in text or option.upper() in text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("sft --model m", "needs --data"),
        ("sft --model m --data absent.csv", "no file absent.csv"),
        ("sft --model m --data d --epochs soon", "--epochs cannot be 'soon'"),
        ("sft --colour red", "--colour"),
        ("resume nowhere", "does not exist"),
        ("sft --config absent.toml", "absent.toml"),
    ],
)
def test_a_mistake_exits_with_status_2_and_one_line(cli, words, complaint):
    status, out, error = cli(*words.split())
    assert (status, out) == (2, "") and complaint in error and error.count("\n") == 1


@pytest.mark.draws
def test_the_text_demo_runs_the_whole_loop(cli, models):
    stand_ins = "--model", models["gpt2"], "--reward-backbone", models["bert"], "--judge", models["classifier"]
    status, out, _ = cli("demo", *stand_ins, "--labels", 60, "--steps", 2, "--out", "demo")
    assert status == 0 and all(word in out for word in ("before", "after", "simulated", "report.html"))
    assert json.loads(Path("demo/policy/eval.json").read_text())["prompts_seen_in_training"] == 0
    assert len(tiller.generate("demo", "the film").replies) == len(tiller.load_reward("demo").score(["a"], ["b"])) == 1
    tiller.resume("demo", steps=3)
    assert len(tiny.log("demo/policy")) == 3


@pytest.mark.draws
def test_a_report_is_one_file_in_which_text_stays_text(models):
    options = {"model": models["gpt2"], "reward": tiny.kindness, "steps": 2, "max_new_tokens": 3}
    runs = [tiller.align(prompts=[{"prompt": "<script>x</script>"}], seed=seed, **options).run for seed in (0, 1)]
    single, both = (Path(tiller.report(*chosen).report).read_text(encoding="utf-8") for chosen in (runs[:1], runs))
    assert "&lt;script&gt;" in single and "<script" not in single and "Reward against KL" in single
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', single + both))
    assert "Settings that differ" in both
