"""`eval --against`, evaluation during training, and reports of a step."""

import itertools
from pathlib import Path

import pytest
import tiny

import tiller

SMALL = {"max_new_tokens": 6, "batch_size": 4, "group_size": 4, "lr": 0.01}


def by_length(completions, **columns):
    return [float(len(text)) for text in completions]


def unkind(prompts, completions):
    return [-score for score in tiny.kindness(prompts, completions)]


@pytest.fixture(scope="module")
def run(models, tmp_path_factory):
    """Its judge dislikes what it learns, so an early model is the best."""
    options = {"eval_prompts": tiny.prompts(8, 1), "eval_every": 3, "judge": unkind, "keep_every": 4, **SMALL}
    out = tmp_path_factory.mktemp("compared") / "run"
    return tiller.align(
        model=models["gpt2"], prompts=tiny.prompts(20), reward=tiny.kindness, steps=14, out=out, **options
    )


def test_the_best_model_is_the_one_that_did_best(run):
    judged = {line["step"]: line["eval_judge"] for line in tiny.log(run.run) if "eval_judge" in line}
    assert list(judged) == [3, 6, 9, 12, 14]
    assert run.best["step"] == max(judged, key=judged.get) < 12
    assert "no_better_than_its_start" in [each["code"] for each in run.findings]
    best, final = (tiller.eval(run.run + mark, judge=unkind).judge for mark in ("@best", ""))
    assert best > final + 1


def test_any_two_models_can_be_compared(models, run):
    options = {"judge": tiny.kindness, "prompts": tiny.prompts(30, 2)}
    assert tiller.eval(run.run, against=f"{run.run}@4", **options).win_rate_interval[0] > 0.5
    same = tiller.eval(run.run, against=run.run, **options)
    assert (same.win_rate, same.length_controlled_win_rate, same.ties, same.kl) == (0.5, 0.5, 1, 0)
    plain = tiller.eval(models["llama"], against=models["gpt2"], max_new_tokens=6, **options | {"judge": by_length})
    assert plain.win_rate_interval[0] < plain.win_rate < plain.win_rate_interval[1]
    with pytest.raises(tiller.TillerError, match="needs a --judge"):
        tiller.eval(models["llama"], against=models["gpt2"], prompts=tiny.prompts(2))


def test_accuracy_and_pass_at_k(models):
    def scripted(completions, right):
        return [float(at % 4 < count) for at, count in enumerate(right)]

    prompts = [{"prompt": word, "right": count} for word, count in (("the", 0), ("film", 1), ("was", 4))]
    result = tiller.eval(models["gpt2"], prompts=prompts, reward=scripted, pass_at=4, max_new_tokens=2)
    expected = {"accuracy": 5 / 12, "pass@1": 5 / 12, "pass@2": 1.5 / 3, "pass@4": 2 / 3, "replies": 12}
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    many = [{"prompt": f"the {at}"} for at in range(300)]
    greedy = tiller.eval(models["gpt2"], prompts=many, reward="pattern:.*", greedy=True, max_new_tokens=1)
    assert (greedy.accuracy, greedy.replies) == (1, 300)


@pytest.mark.draws
def test_a_report_of_a_step_knows_nothing_later(run):
    tiller.eval(f"{run.run}@4", judge=tiny.kindness, samples=4)
    page = Path(tiller.report(f"{run.run}@4").report)
    text = page.read_text(encoding="utf-8")
    assert page.name == "report-4.html" and "run@4" in text and "Gain by the judge" in text
    assert "update 4," in text and "update 5," not in text
    with pytest.raises(tiller.TillerError, match="no update 99"):
        tiller.report(f"{run.run}@99")


def test_steps_of_one_run_can_be_compared(run):
    text = Path(tiller.report(f"{run.run}@best", f"{run.run}@12").report).read_text(encoding="utf-8")
    assert f"run@{run.best['step']}, run@12" in text


def test_a_failed_evaluation_loses_no_update(models):
    calls = itertools.count()

    def fails_once(prompts, completions):
        if len(prompts) == 3 and next(calls) == 0:
            raise ValueError("down")
        return tiny.kindness(prompts, completions)

    options = {"model": models["gpt2"], "prompts": tiny.prompts(20), "steps": 3, "held_out": 0, **SMALL}
    with pytest.raises(tiller.TillerError, match=r"evaluation failed.*Update 1 is saved"):
        tiller.align(reward=fails_once, eval_prompts=tiny.prompts(3, 1), out="broken", **options)
    assert tiller.resume("broken", reward=fails_once).best["step"] > 1
    tiller.align(reward=tiny.kindness, out="plain", **options)
    assert len({Path(name, "model/model.safetensors").read_bytes() for name in ("broken", "plain")}) == 1
