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
    assert not {"torch", "scipy", "transformers", "pydantic", "rich"} & set(loaded)


def test_labelling_a_file_by_people_or_an_endpoint_needs_no_pytorch():
    script = "import sys, tiller.commands.label, tiller.language.judging.opening; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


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
        ("train --env CartPole-v1 --algo reinforce --envs 4", "--envs does not go with --algo reinforce"),
        ("train --env FrozenLake-v1 --algo q-learning --lr 0", "should be greater than 0"),
        ("align --model m --prompts p --reward r --algo rloo --epochs 1", "--epochs does not go with --algo rloo"),
        ("fit --env CartPole-v1 --simulate 9 --folds 1", "--folds needs at least 2"),
        ("fit --data d --ending good", "--ending does not go with text"),
        ("demo grid --model m", "--model does not go with the grid demo"),
        ("train --env CartPole-v1 --kl-beta 1", "an option of align, loop"),
        ("train --env Unheard-v7", "my_envs:Unheard-v7"),
        ("resume nowhere", "does not exist"),
        ("sft --config absent.toml", "absent.toml"),
    ],
)
def test_a_mistake_exits_with_status_2_and_one_line(cli, words, complaint):
    status, out, error = cli(*words.split())
    assert (status, out) == (2, "") and complaint in error and error.count("\n") == 1


def test_a_reader_that_leaves_early_causes_no_traceback():
    tiller.import_feedback([{"chosen": "a", "rejected": "b"}], store="feedback.db")
    command = [sys.executable, "-m", "tiller", "show", "feedback.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.draws
@pytest.mark.usefixtures("rough_fits")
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
    options = {"model": models["gpt2"], "reward": tiny.kindness, "steps": 2, "max_new_tokens": 3, "kl_beta": 0.05}
    runs = [tiller.align(prompts=[{"prompt": "<script>x</script>"}], seed=seed, **options).run for seed in (0, 1)]
    single, both = (Path(tiller.report(*chosen).report).read_text(encoding="utf-8") for chosen in (runs[:1], runs))
    assert "&lt;script&gt;" in single and "<script" not in single and "Reward against KL" in single
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', single + both))
    assert "Settings that differ" in both


def test_help_gives_the_common_options_first_and_the_rest_in_groups(cli):
    text = cli("fit", "--help")[1].partition("options:")[2]
    common, *groups = re.split(r"\n\n(?=[a-z].*:\n)", text)
    assert re.findall(r"(?m)^  (--[a-z-]+)", common)[:3] == ["--data", "--model", "--env"]
    assert common.count("\n  --") <= 12 and [each.split(":")[0] for each in groups[:2]] == ["for text", "for agents"]


def test_eval_of_text_can_be_greedy_and_refuses_an_agents_options(models):
    options = {"model": models["gpt2"], "reward": tiny.kindness, "steps": 1, "max_new_tokens": 4}
    run = tiller.align(prompts=[{"prompt": "the film"}], **options).run
    greedy, drawn = (tiller.eval(run, greedy=greedy, samples=8) for greedy in (True, None))
    assert {each["after"] for each in greedy.examples} == set(tiller.generate(run, "the film", temperature=0).replies)
    assert drawn.after["distinct"] > 0.5
    with pytest.raises(tiller.TillerError, match="--episodes does not go with a run of tiller align"):
        tiller.eval(run, episodes=5)


def test_score_says_when_it_is_tested_on_its_training_data(reward_run, capsys):
    for prefix, is_seen in ("", True), ("new ", False):
        capsys.readouterr()
        tiller.score(reward_run, data=[row | {"prompt": prefix + row["prompt"]} for row in tiny.pairs(20)])
        assert ("overlap the model's training data" in capsys.readouterr().err) == is_seen


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("eval runs/absent", "runs/absent"),
        ("score runs/absent --data a.csv", "runs/absent"),
        ("fit --data absent.db", "there is no file absent.db"),
    ],
)
def test_a_missing_run_or_store_is_not_looked_for_on_the_hub(cli, words, cause):
    status, _, error = cli(*words.split())
    assert status == 2 and cause in error and "hub" not in error.lower() and "huggingface" not in error
