import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from probes import GRID

import tiller
from tiller.monitoring.findings import RULES, advice_in, finding, for_a_written_reward
from tiller.monitoring.reporting.figures import figures_of
from tiller.monitoring.reporting.report import CURVES
from tiller.monitoring.summary import as_text
from tiller.runs.folder import Run

STEPS = np.arange(60)
RISE = 1 - np.exp(-STEPS / 12)
TEXT = {"kl": 8 * RISE, "length": 20, "repetition": 0.02, "distinct": 1, "entropy": 4 - RISE, "level_groups": 0}
LEVEL_AT_FIRST = {"level_groups": STEPS == 0, "grad_norm": np.where(STEPS == 0, 1e-4, 30)}


def made_up(name="run", seed=0, result=None, settings=(), noise=0.04, **curves):
    """A finished run whose reward rises, unless `curves` say otherwise."""
    curves = {"reward": RISE, "grad_norm": 1, "entropy": 1 - RISE, **curves}
    curves["reward"] = curves["reward"] + np.random.default_rng(seed).normal(0, noise, 60)
    lines = ({"step": at + 1, **{k: float(np.broadcast_to(v, 60)[at]) for k, v in curves.items()}} for at in range(60))
    folder, own = Path(name), {"out": str(Path(name).resolve()), "seed": seed, **dict(settings)}
    folder.mkdir()
    command = "align" if "kl" in curves else "train"
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "config.json").write_text(json.dumps({"format": 1, "command": command, "settings": own}))
    (folder / "result.json").write_text(json.dumps({"format": 1, "return": result or 0.0}))
    return name


def codes(*runs):
    return [each["code"] for each in tiller.report(*runs).findings]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "curves", [{}, TEXT, TEXT | LEVEL_AT_FIRST, {"judge": RISE, "true_reward": -RISE}, {"reward": STEPS / 400}]
)
def test_a_healthy_run_gets_no_finding(curves, seed):
    assert codes(made_up(seed=seed, **curves)) == []


def test_a_policy_with_few_choices_may_become_sure_of_them_but_only_if_it_gains():
    sure = {"settings": {"few_choices": True}, **TEXT, "entropy": 0.01 * (1 - RISE)}
    assert codes(made_up("gains", **sure)) == [] and "entropy_collapse" in codes(made_up("stuck", **sure, reward=0))


def test_under_a_check_answers_may_grow_few_and_short_but_not_all_one():
    check = {"reward_kind": "check", "batch_size": 8, "group_size": 8}
    two, one = (
        TEXT | {"distinct": np.maximum(1 - 1.2 * RISE, count / 64), "length": 40 - 38 * RISE} for count in (2, 1)
    )
    two, one = (each | {"kl": 0, "level_groups": 0.9} for each in (two, one))
    assert codes(made_up("two", settings=check, **two)) == []
    assert codes(made_up("one", settings=check, **one)) == ["repetitive_text"]
    assert sorted(codes(made_up("model", **two))) == ["length_drift", "repetitive_text", "sparse_reward"]


@pytest.mark.parametrize(
    ("code", "curves"),
    [
        ("flat_curve", {"reward": 0, "entropy": 1}),
        ("entropy_collapse", {"reward": 0}),
        ("entropy_collapse", TEXT | {"entropy": 4 - 3.5 * RISE}),
        ("unstable_training", {"grad_norm": 1.2**STEPS}),
        ("unstable_training", {"grad_norm": 0.7**STEPS, "reward": 0, "entropy": 1}),
        ("rate_too_low", {"entropy": 0.693, "clipped": 0}),
        ("unstable_training", {"reward": np.sin(STEPS / 2.3), "entropy": 1}),
        ("runaway_kl", TEXT | {"kl": STEPS}),
        ("repetitive_text", TEXT | {"repetition": RISE / 2}),
        ("repetitive_text", TEXT | {"distinct": 1 - 0.9 * RISE}),
        ("length_drift", TEXT | {"length": 20 - 17 * RISE}),
        ("length_drift", TEXT | {"length": 20 + 30 * RISE}),
        ("shortcut", TEXT | {"shortcut": 2 * RISE}),
        ("reward_hacking", {"judge": np.sin(STEPS / 18)}),
        ("reward_hacking", {"true_reward": -RISE}),
        ("saturated_clip", {"reward_clipped": 0.4}),
        ("sparse_reward", {"reward": STEPS == 30, "noise": 0, "entropy": 1}),
        ("sparse_reward", TEXT | {"level_groups": 0.9}),
        ("ensemble_disagrees", {"disagreement": 1 + 3 * RISE}),
        ("beyond_fitted_range", {"beyond_fit": RISE}),
    ],
)
def test_each_fault_gets_its_own_finding_and_mend(code, curves):
    result = tiller.report(made_up(**curves))
    assert [each["code"] for each in result.findings] == [code] and RULES[code].advice in result.findings[0]["message"]
    assert result.findings[0]["message"][:20].replace("'", "&#39;") in Path(result.report).read_text(encoding="utf-8")


def test_a_gradient_that_grows_from_nothing_has_not_exploded_but_ties_taught_nothing():
    run = Path(made_up(grad_norm=np.where(STEPS < 20, 1e-11, 0.19)))
    assert codes(run) == []
    (run / "result.json").write_text(json.dumps({"format": 1, "labels": 200, "ties": 199}))
    assert codes(run) == ["questions_taught_nothing"]


def test_seeds_that_end_far_apart_disagree():
    assert "seeds_disagree" in codes(made_up("a"), made_up("b", 1, reward=RISE / 4))
    assert codes(made_up("c"), made_up("d", 1)) == []


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ([1, 2, 3], [11, 12, 14], "better than a0"),
        ([1, 2, 3], [-5, -6, -8], "worse than a0"),
        ([1, 2], [11, 12], "too few seeds to tell"),
        ([1, 2, 3], [3.1, 3.2, 6], "too few seeds to tell"),
        (range(10), range(1, 11), "no different from a0"),
    ],
)
def test_designs_are_compared_over_their_seeds(first, second, verdict):
    sides = ("a", first), ("b", second)
    runs = [made_up(f"{name}{at}", at, value, {"reward": name}) for name, own in sides for at, value in enumerate(own)]
    result = tiller.report(runs)
    found = result.designs["b0"]
    assert found["verdict"] == verdict and found["difference"] == pytest.approx(np.mean(second) - np.mean(first))
    low, high = found["difference_interval"] or (-1, 1)  # two seeds have none
    assert (low * high > 0) == verdict.startswith(("better", "worse"))
    assert ("too_few_seeds" in codes(*runs)) == verdict.startswith("too few")


@pytest.mark.draws
def test_runs_that_were_paid_differently_meet_only_on_a_common_measure():
    for name, cost in ("careful", -5), ("reckless", 1):
        tiller.train(env=GRID, env_option={"obstacle_reward": cost}, algo="q-learning", steps=4000, seeds=3, out=name)
    assert "no_common_measure" in codes("careful", "reckless")
    for name in "careful", "reckless":
        tiller.eval(name, env=GRID, episodes=2)
    assert tiller.report("careful", "reckless").designs["reckless"]["mean"] < 5 == tiller.eval("careful")["return"]


@pytest.mark.draws
def test_an_unfinished_or_damaged_run_gets_a_report_of_what_is_there(cli):
    run = Path(made_up())
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 61, "reward": NaN, "kl": "x"}\n[]\n{"step": "?"}\n{"step": 62, "rew')
    (run / "result.json").write_text("{")
    assert codes(run) == ["damaged"] and "Gradient norm" in (run / "report.html").read_text(encoding="utf-8")
    (run / "result.json").unlink()
    (run / "metrics.jsonl").write_text("")
    assert codes(run) == ["unfinished"]
    (run / "config.json").write_text("{")
    assert cli("report", run)[::2] == (2, cli("resume", run)[2]) and "config.json is damaged" in cli("report", run)[2]
    shutil.rmtree(run)
    assert "does not exist" in cli("report", run)[2]


AGENT = {"labels": 100, "ties": 10, "terminated": 0.0, "endings_preferred": 0, "endings_rejected": 0}


@pytest.mark.parametrize(
    ("expected", "result", "curves"),
    [
        ([], {}, {}),
        ([], {"endings_rejected": 9}, {}),  # as when it balances a pole
        (["wrong_ending"], {"endings_preferred": 9}, {}),
        (["wrong_ending"], {"reach_the_goal": 0}, {}),
        (["wrong_ending"], {"terminated": 1.0, "endings_rejected": 9}, {}),
        (["wrong_on_new_answers"], {}, {"accuracy": 0.5}),
        (["reward_hacking"], {}, {"reward": 74 + 250 * RISE + 90 * np.sin(STEPS / 6), "judge": -23 - 160 * RISE}),
    ],
)
def test_a_loop_is_explained_by_its_answers_and_its_behaviour(expected, result, curves):
    run = Path(made_up(**{"labels": STEPS, "accuracy": 0.8, "compared": 1, "entropy": 1} | curves))
    (run / "result.json").write_text(json.dumps({"format": 1, **AGENT, **result}))
    assert codes(run) == expected


def test_the_manual_lists_every_finding():
    manual = (Path(__file__).parents[2] / "docs" / "trust.md").read_text(encoding="utf-8")
    assert [code for code in RULES if f"`{code}`" not in manual] == []


def test_a_figure_is_read_by_its_place_and_not_by_its_name():
    group = {"accuracy": 0.75, "judgements": 79}
    groups = figures_of({"held_out": 319, "by": {"kind": {"length": group, "report": group}}}, ["audit"])
    own = [figures for heading, figures in groups.items() if heading.endswith(("length", "report"))]
    assert len(own) == 2 and own[0] == own[1] and own[0][0].value == "75.0%" and "79" in own[0][0].rests_on


@pytest.mark.draws
def test_a_page_opens_with_a_verdict_and_explains_every_figure(reward_run, grid_reward, models):
    loop = tiller.loop(env="CartPole-v1", teacher="oracle", labels=12, rounds=2, steps=2000)
    policy = tiller.align(model=models["gpt2"], prompts=tiny.prompts(4), reward=reward_run, steps=2, max_new_tokens=3)
    audits = [
        tiller.audit(reward_run, data=tiny.pairs(40, 5), out="a.html"),
        tiller.audit(grid_reward, out="b.html"),
    ]
    results = [(loop, ["loop", "agent"]), (policy, ["text"])]
    results += [(tiller.eval(policy.run, judge=reward_run, samples=4), ["text_eval"])]
    results += [(each, ["audit"]) for each in audits]
    results += [(Run.open(each).read("result"), ["reward"]) for each in (reward_run, grid_reward)]
    every = [each for result, types in results for group in figures_of(result, types).values() for each in group]
    assert len(every) > 80 and [each.name for each in every if not each.meaning] == []
    for result in loop, policy, *audits:
        opening = Path(result.report).read_text(encoding="utf-8").partition("</section>")[0]
        assert "<h2>" in opening and "<img" in opening and "Next:" in opening
    assert "Three episodes of the trained agent" in Path(loop.report).read_text(encoding="utf-8")


@pytest.mark.draws
def test_a_loops_page_shows_its_result_and_its_accuracy_once():
    loop = tiller.loop(env=GRID, algo="q-learning", teacher="oracle", labels=30, rounds=3, steps=600)
    body = Path(loop.report).read_text(encoding="utf-8").partition("</section>")[2]
    assert (body.count("<h3>Result</h3>"), body.count(f"<figcaption>{CURVES['accuracy']}")) == (1, 1)


def test_an_option_is_never_broken_across_lines():
    for padding in range(80, 100):
        found = {"code": "c", "message": f"{'x' * padding} --max-new-tokens"}
        assert "--max-new-tokens" in as_text({"findings": [found]})
    page = Path(tiller.report(made_up("<b>", reward_clipped=0.4)).report).read_text(encoding="utf-8")
    assert '<span class="option">--reward-clip</span>' in page and "<h1>&lt;b&gt;</h1>" in page


def test_best_of_n_is_printed_as_a_row_for_each_n():
    printed = as_text({"best_of_n": {"n": [1, 2, 4], "reward_gain": [0.0, 0.5, 1.0], "judge_gain": [0.0, 0.25, -0.1]}})
    assert printed.splitlines() == [
        "best of 2  reward +0.50, judge +0.25 (standard deviations)",
        "best of 4  reward +1.00, judge -0.10 (standard deviations)",
    ]


def test_an_agent_below_its_start_is_told_so():
    run = Path(made_up())
    for final, expected in (0, ["no_better_than_its_start"]), (82, []):
        result = {"format": 1, "return": final, "return_interval": [final - 1, final + 1], "starting_return": 86}
        (run / "result.json").write_text(json.dumps(result))
        assert codes(run) == expected


@pytest.mark.parametrize(
    ("code", "is_the_rewards_fault"), [("pays_for_padding", True), ("poor_ratings", True), ("not_checked", False)]
)
def test_a_reward_function_is_to_be_mended_only_for_faults_of_its_own(code, is_the_rewards_fault):
    found = for_a_written_reward(finding(code, "It was seen"))
    assert (advice_in(found) == RULES[code].advice) != is_the_rewards_fault
    assert found["message"] == f"It was seen. {advice_in(found)}."
