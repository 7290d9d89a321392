import json
import random
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tiny
from gymnasium.utils.env_checker import check_env
from probes import GRID

import tiller
from tiller import TillerError
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import steps_of
from tiller.agents.reward.random_play import open_simulation
from tiller.feedback.formats.lossless import as_lossless

FIXED_LENGTH = {"fixed_length": True, "max_steps": 30}
STEPS = [[2, 2], [4, 5], [0, 0]], [0, 2, 3], [[2, 3], [5, 5], [0, 0]]


def regret(reward, options):
    """Of the best policy for a learned reward, under the teacher's."""
    spec = EnvSpec(GRID, options)
    steps, places = spec.model.transitions(spec.observations, spec.actions)
    learned = np.zeros_like(spec.model.rewards)
    learned[places] = tiller.load_reward(reward).score(*vars(steps).values())
    return spec.hooks.exact.verdict(spec.model.solve(learned, 0.95).argmax(1), spec.hooks.exact.rated_rewards(), 0.95)[
        "regret"
    ]


@pytest.mark.draws
def test_the_grid_demo_finds_every_shortest_safe_path(cli):
    result = json.loads(cli("demo", "grid", "--out", "demo", "--json")[1])
    assert (result["free_starts"], result["by_a_shortest_safe_path"], result["regret"]) == (32, 32, 0)
    assert (result["verdict"], result["findings"]) == ("good", [])
    assert Path("demo/report.html").read_text(encoding="utf-8").count("data:image/png") == 2
    assert tiller.load_policy("demo").act(np.array([4, 5])) == 2 and Path("demo/feedback.db").exists()


def test_objectives_are_near_exact_and_stay_apart(grid_reward):
    reward = tiller.load_reward(grid_reward)
    expected = {"progress": [-(13**0.5), 0, -(50**0.5)], "safety": [-5, 0, 0], "efficiency": [-1, 10, -1]}
    for name, values in reward.objectives(*STEPS).items():
        assert values == pytest.approx(expected[name], abs=0.02)
    assert reward.score(*STEPS) == pytest.approx(np.sum(list(expected.values()), 0), abs=0.05)
    assert reward.score(*(part[:1] for part in STEPS)) == pytest.approx(reward.score(*STEPS)[:1], abs=1e-5)
    reweighted = tiller.load_reward(grid_reward, objective={"progress": 0, "Safety": 2})
    assert reweighted.score(*STEPS) == pytest.approx([-11, 10, -1], abs=0.05)


def test_weights_change_the_policy_and_a_saturated_clip_is_reported(grid_reward):
    options = {"env": GRID, "algo": "q-learning", "reward": grid_reward, "steps": 8000}
    careful, reckless = (tiller.train(**options, objective={"safety": weight}) for weight in (1, -0.5))
    assert careful["return"] == 5 > reckless["return"] and careful.findings == []
    clipped = tiller.train(**options, reward_clip=[0, 10])
    assert clipped.reward_clipped > 0.1 and clipped["return"] < 5
    held_to_the_best = tiller.eval(clipped.run, target_return=5)
    assert "saturated_clip" in [each["code"] for each in held_to_the_best.findings]


def test_the_wrapper_pays_the_learned_reward(grid_reward):
    env = tiller.LearnedReward(gym.make(GRID), grid_reward, objective={"progress": 0}, clip=(-4, 4), env_weight=0.5)
    env.reset()
    _, reward, _, _, info = env.step(0)
    assert (reward, info["true_reward"]) == (-4 - 2.5, -5)
    with pytest.warns(UserWarning, match="wrapper"):
        check_env(env, skip_render_check=True)


def test_a_reward_for_other_spaces_or_for_text_is_refused(grid_reward, reward_run, models):
    with pytest.raises(TillerError, match=r"other spaces.*MultiDiscrete"):
        tiller.train(env="CartPole-v1", reward=grid_reward)
    with pytest.raises(TillerError, match="not an environment's reward model"):
        tiller.train(env=GRID, reward=reward_run)
    with pytest.raises(TillerError, match="cannot score text"):
        tiller.align(model=models["gpt2"], prompts=tiny.prompts(1), reward=grid_reward)
    with pytest.raises(TillerError, match="progress, safety, efficiency"):
        tiller.train(env=GRID, reward=grid_reward, objective={"speed": 1})


def test_ratings_from_a_spreadsheet_with_gaps():
    lines = ["State;Action;Next State;Heat;Noise", "(0, 0);0;(0, 1);1,5;", "(0, 1);1;(0, 0);-2;7", "(1, 1);3;(0, 1);;3"]
    Path("ratings.csv").write_text("\n".join(lines[:1] + lines[1:] * 100))
    run = tiller.fit(env=GRID, data="ratings.csv", held_out=0).run
    found = tiller.score(run, data="ratings.csv").objectives[:2]
    assert found == [pytest.approx(each, abs=0.35) for each in ({"heat": 1.5, "noise": 3}, {"heat": -2, "noise": 7})]
    Path("bad.csv").write_text("\n".join([*lines, "(0, 9);0;(0, 1);1;1"]))
    with pytest.raises(TillerError, match="row 5: the observation"):
        tiller.fit(env=GRID, data="bad.csv")


@pytest.mark.parametrize(
    ("kind", "count"),
    [("preference", 300), ("ranking", 100), ("label", 300), ("correction", 200), ("demonstration", 9)],
)
def test_each_kind_alone_teaches_the_task(kind, count):
    result = tiller.fit(env=GRID, env_option=FIXED_LENGTH, simulate=count, kind=kind)
    assert regret(result.run, FIXED_LENGTH) <= 0.05 and list(result.kinds) == [kind]


def test_shuffled_preferences_do_not():
    rng, judged = random.Random(0), open_simulation(EnvSpec(GRID, FIXED_LENGTH), 0.95, 0).feedback(["preference"], 300)
    rows = [as_lossless(replace(each, items=tuple(rng.sample(each.items, 2)))) for each in judged]
    assert regret(tiller.fit(env=GRID, env_option=FIXED_LENGTH, data=rows).run, FIXED_LENGTH) > 0.2


@pytest.mark.draws
def test_kinds_mix_in_one_fit_and_are_reported_apart():
    result = tiller.fit(env=GRID, simulate=450, kind=["rating", "preference", "label"])
    assert (
        result.kinds.keys() == {"rating", "preference", "label"}
        and result.accuracy == result.kinds["preference"]["accuracy"] > 0.85
    )
    assert regret(result.run, {}) <= 0.05


@pytest.mark.parametrize(("ending", "sign"), [("auto", -1), ("bad", 1)])
def test_labels_cannot_set_the_offset_so_it_is_set_on_purpose(ending, sign):
    run, spec = tiller.fit(env=GRID, simulate=280, kind="label", ending=ending).run, EnvSpec(GRID)
    steps, _ = spec.model.transitions(spec.observations, spec.actions)
    assert (sign * tiller.load_reward(run).score(*vars(steps).values())[~steps.terminated] > -1e-4).all()


def test_inverse_rl_gives_weights_on_named_features():
    options = {"env": GRID, "simulate": 30, "kind": "demonstration", "held_out": 0}
    weights = tiller.fit(**options, features="grid").feature_weights["overall"]
    assert weights["obstacle"] < -1 and weights["distance"] < 0
    own = tiller.fit(**options, features=lambda cell: {"row": cell[0], "column": cell[1]}).feature_weights["overall"]
    assert own.keys() == {"row", "column", "every_step"}


def test_an_ensemble_is_unsure_where_it_saw_nothing_and_can_be_cautious():
    rows = [{"obs": [0, at % 3], "action": 0, "next_obs": [0, at % 3 + 1], "rating": at % 3} for at in range(60)]
    run, steps = (
        tiller.fit(env=GRID, data=rows, ensemble=5, held_out=0).run,
        ([[0, 0], [5, 0]], [0, 0], [[0, 1], [5, 1]]),
    )
    mean, std = tiller.load_reward(run).score(*steps), tiller.load_reward(run).uncertainty(*steps)
    assert std[1] > 2 * std[0] > 0
    assert tiller.load_reward(run, caution=2).score(*steps) == pytest.approx(mean - 2 * std, abs=1e-5)
    assert (tiller.load_reward(run, combine="min").score(*steps) < mean).all()


def test_going_on_from_an_earlier_model_keeps_what_did_not_shift(grid_reward):
    rows = [{"obs": [0, 0], "action": 0, "next_obs": [0, 1], "safety": -5}] * 200
    shifted = tiller.load_reward(tiller.fit(env=GRID, data=rows, init=grid_reward, held_out=0).run)
    objectives = shifted.objectives([[0, 0], [4, 5]], [0, 2], [[0, 1], [5, 5]])
    assert objectives["safety"][0] < -4.5 and objectives["efficiency"][1] == pytest.approx(10, abs=0.1)


def test_a_network_learns_a_continuous_reward_from_preferences():
    result = tiller.fit(env="Pendulum-v1", simulate=150, kind="preference", ensemble=2, epochs=30)
    fresh = open_simulation(EnvSpec("Pendulum-v1"), 0.95, 1).feedback(["rating"], 200)
    learned = tiller.load_reward(result.run).score(*vars(steps_of([each.items[0] for each in fresh])).values())
    assert np.corrcoef(learned, [each.value["ratings"]["overall"] for each in fresh])[0, 1] > 0.8


def test_a_clone_of_a_run_acts_like_it_and_can_start_training():
    expert = tiller.train(env=GRID, algo="q-learning", steps=20_000).run
    cloned = tiller.clone(env=GRID, data=expert, demonstrations=3, epochs=100)
    assert cloned["return"] == 5
    quick = {"env": GRID, "steps": 2048, "envs": 4, "rollout_steps": 512}  # long enough for a random walk to end
    warm, cold = (tiny.log(tiller.train(**quick, **start).run)[0]["length"] for start in ({"init": cloned.run}, {}))
    assert warm < 7 < 20 < cold


def test_sampled_inverse_rl_prefers_what_was_shown(monkeypatch):
    for name, value in {"ROUNDS": 1, "STEPS_A_ROUND": 2048, "STEPS_SAMPLED": 100}.items():
        monkeypatch.setattr(f"tiller.agents.imitation.guided_cost.{name}", value)
    upright = np.tile([1.0, 0, 0], (44, 1)) + np.random.default_rng(0).normal(0, 0.05, (44, 3))
    np.savez("demos.npz", obs=upright, acts=np.zeros((40, 1)), indices=[10, 20, 30])
    reward = tiller.load_reward(tiller.fit(env="Pendulum-v1", data="demos.npz", epochs=60).run)
    states = [[1, 0, 0], [-1, 0, 0], [0, 1, 3]]
    up, *others = reward.score(states, [[0]] * 3, states)
    assert up > max(others) + 1
