import json
import random
from pathlib import Path

import numpy as np
import pytest
import tiny
from probes import GRID

import tiller
from tiller.feedback.records import OVERALL, Reply, rating
from tiller.monitoring.diagnosis import of_accuracy
from tiller.reward.evaluation.assessment import assess


def codes(result):
    return {each["code"] for each in result["findings"]}


def fitted(models, rows):
    return tiller.fit(model=models["bert"], data=rows, backbone="frozen", folds=0).run


def unseen_pairs(count=200):
    return [row | {"prompt": row["prompt"] + " plot plot a"} for row in tiny.pairs(count, seed=1)]


def test_a_sound_model_passes_and_its_disputes_are_the_wrong_labels(cli, models):
    rows, run = unseen_pairs(), fitted(models, tiny.pairs(600))
    rows[7] = {"prompt": "a", "chosen": " awful bad <b>", "rejected": " great lovely"}
    status, out, _ = cli("audit", run, "--data", tiny.write_rows("d.jsonl", rows), "--json")
    result = json.loads(out)
    assert status == 0 and result["accuracy_interval"][0] > 0.75 > result["length_baseline"]
    assert not codes(result) & {"chance_accuracy", "length_only", "overlap", "position_bias", "miscalibrated"}
    assert "d.jsonl, line 8" in " ".join(each["where"] for each in result["disputed"])
    page = Path(result["report"]).read_text(encoding="utf-8")
    assert "bad &lt;b&gt;" in page and "Reliability" in page


def test_reversed_labels_and_a_constant_reward_are_called_what_they_are(reward_run):
    swapped = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in unseen_pairs(60)]
    assert codes(tiller.audit(reward_run, data=swapped, out="a.html")) & {"reversed_labels", "chance_accuracy"} == {
        "reversed_labels"
    }
    rated = [rating(Reply("p", f"r{at}"), {OVERALL: at % 5}) for at in range(40)]
    figures = assess(rated, {OVERALL: {each.items[0].key: 1.0 for each in rated}})
    assert [each["code"] for each in of_accuracy(figures)] == ["poor_ratings"]


@pytest.mark.parametrize(("given", "other"), [("a", ""), ("", ""), ("tie", "tie")])
def test_a_blank_winner_is_no_vote_and_a_check_that_could_not_run_says_so(reward_run, given, other):
    rows = [
        {"prompt": row["prompt"], "response_a": row[first], "response_b": row[second], "winner": winner}
        for row in unseen_pairs(40)
        for first, second, winner in [("chosen", "rejected", given), ("rejected", "chosen", other)]
    ]
    result = tiller.audit(reward_run, data=rows, out="a.html")
    assert result.get("without_a_verdict", 0) == 40 * [given, other].count("")
    assert ("not_checked" in codes(result)) == (given != "a")
    assert len(result.disputed) == min(8, round(40 * (1 - result.get("accuracy", 1))))


def test_coin_flips_and_longer_wins_are_each_flagged_for_what_they_are(models):
    rng = random.Random(0)

    def relabelled(order):
        rows = [
            (row["prompt"], [tiny.sentence(rng, tiny.KIND + tiny.RUDE, 16) for _ in "ab"]) for row in tiny.pairs(400)
        ]
        return [dict(zip(("prompt", "chosen", "rejected"), (prompt, *order(two)), strict=True)) for prompt, two in rows]

    def kinder(two):
        return sorted(two, key=lambda text: -tiny.kindness([""], [text])[0])

    audited = [row | {"prompt": row["prompt"] + " plot plot a"} for row in relabelled(kinder)]
    coins, lengths = (
        codes(tiller.audit(fitted(models, relabelled(order)), data=audited))
        for order in (list, lambda two: sorted(two, key=len, reverse=True))
    )
    assert "chance_accuracy" in coins and "length_only" not in coins
    assert "length_only" in lengths and "chance_accuracy" not in lengths


def test_what_the_model_was_fitted_to_is_left_out(reward_run):
    own, fit = tiller.audit(reward_run, data=tiny.pairs(200)), tiller.resume(reward_run)
    assert "overlap" in codes(own) and own.overlap == pytest.approx(fit.trained_on / 200)
    assert own.kinds["preference"]["held_out"] == fit.held_out


def test_a_labeller_who_favours_one_side_is_named(reward_run):
    rows = []
    for at, row in enumerate(unseen_pairs(60)):
        sides = {
            "prompt": row["prompt"],
            f"response_{'ab'[at % 2]}": row["chosen"],
            f"response_{'ba'[at % 2]}": row["rejected"],
        }
        rows += [sides | {"winner": "ab"[at % 2], "labeller": "careful"}, sides | {"winner": "a", "labeller": "hasty"}]
    result = tiller.audit(reward_run, data=rows)
    assert result.first_side_wins == {"careful": 0.5, "hasty": 1} and abs(result.alpha) < 0.1
    (bias,) = (each["message"] for each in result.findings if each["code"] == "position_bias")
    assert "hasty" in bias and "low_agreement" in codes(result)


def test_best_of_n_shows_a_judge_that_disagrees(models, reward_run):
    def audit(judge):
        return tiller.audit(reward_run, data=unseen_pairs(40), model=models["gpt2"], judge=judge, best_of=8)

    reward = tiller.load_reward(reward_run)
    agreeing, contrary = (
        audit(reward),
        audit(lambda prompts, completions: -np.array(reward.score(prompts, completions))),
    )
    assert agreeing.best_of_n["n"] == [1, 2, 4, 8] and agreeing.best_of_n["judge_gain"][-1] > 0.3
    assert "reward_hacking" in codes(contrary) - codes(agreeing)


def test_a_grid_reward_is_solved_and_a_paying_loop_is_shown(grid_reward):
    sound = tiller.audit(grid_reward)
    assert sound.findings == [] and sound.regret == 0 and sound.starc < 0.02 and sound.epic < 0.1
    negated = tiller.audit(grid_reward, objective={"progress": -1, "safety": 1, "efficiency": 1})
    assert codes(negated) == set() and negated.loop["states"] == [[0, 0]]  # that is what was asked for
    steps = [(row, column, action) for row in range(6) for column in range(6) for action in range(4)]
    rows = []
    for row, column, action in steps[:-4]:
        down, right = [(0, 1), (0, -1), (1, 0), (-1, 0)][action]
        reached = np.clip([row + down, column + right], 0, 5).tolist()
        rating = {(1, 1): 6, (5, 5): 10}.get(tuple(reached), -1)
        rows.append({"observation": [row, column], "action": action, "next_observation": reached, "rating": rating})
    farmed = tiller.audit(tiller.fit(env=GRID, data=rows).run)
    assert codes(farmed) == {"endless_loop", "high_regret"} and [1, 1] in farmed.loop["states"]
    assert farmed.loop["pays_a_step"] == pytest.approx(2.5, abs=0.2)


def test_a_judge_is_the_true_reward_and_shaping_it_changes_no_distance(grid_reward):
    reward = tiller.load_reward(grid_reward)

    def potential(cells):
        return np.sin(cells @ [1, 3]) * (cells != 5).any(1) * 9

    def shaped(before, actions, after):
        return 3 * reward.score(before, actions[:, 0], after) + 0.95 * potential(after) - potential(before)

    same = tiller.audit(grid_reward, judge=shaped)
    assert (same.epic, same.starc, same.regret) == pytest.approx((0, 0, 0), abs=1e-4)
    opposite = tiller.audit(grid_reward, judge=lambda *step: -shaped(*step))
    assert (opposite.epic, opposite.starc) == pytest.approx((1, 2), abs=1e-4) and "high_regret" in codes(opposite)


def test_other_environments_are_tried_on_fresh_episodes():
    run = tiller.fit(env="Pendulum-v1", simulate=300, epochs=100).run
    sound, contrary = tiller.audit(run), tiller.audit(run, judge=lambda before, actions, after: -after[:, 0])
    assert sound.fresh_episodes["correlation"] > 0.9 and sound.findings == []
    assert codes(contrary) == {"weak_correlation"}
