import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tiny
from gymnasium import spaces
from PIL import Image
from probes import GRID, Forever, Match

import tiller
from tiller import TillerError

QUICK = {"steps": 2000, "envs": 8, "rollout_steps": 16, "epochs": 2, "minibatches": 1, "lr": 0.01}


@pytest.mark.parametrize(
    ("actions", "gap"),
    [
        (spaces.Discrete(3, start=-1), 2),
        (spaces.MultiDiscrete([2, 4]), 4),
        (spaces.MultiBinary(3), 3),
        (spaces.Box(10, 12, (2,)), 4),
    ],
)
def test_every_kind_of_action_is_learned_and_reloaded(actions, gap):
    policy, env = tiller.load_policy(tiller.train(env=lambda: Match(actions), **QUICK).run), Match(actions)
    low, high = (policy.act(env.observe(cue)) for cue in (0, 1))
    assert env.height(high) - env.height(low) == pytest.approx(gap)
    assert actions.contains(low) and actions.contains(policy.act(env.observe(0), greedy=False))


@pytest.mark.parametrize("algo", ["ppo", "reinforce"])
def test_the_scale_of_rewards_and_observations_changes_nothing(algo):
    options = (QUICK if algo == "ppo" else {"lr": QUICK["lr"]}) | {"algo": algo, "steps": 400}
    runs = [tiller.train(env=Match, env_option=scale, **options).run for scale in ({}, {"unit": 1e-6, "pay": 1000})]
    plain, scaled = ([line["entropy"] for line in tiny.log(run)] for run in runs)
    assert plain == pytest.approx(scaled, abs=0.01) and plain[-1] < 0.68


@pytest.mark.parametrize(
    "switches", [{}, {"baseline": "value", "normalise": False}, {"baseline": "none", "reward_to_go": False}]
)
def test_reinforce_learns_with_each_switch(switches):
    result = tiller.train(
        env=GRID, env_option={"map": "S..G", "max_steps": 12}, algo="reinforce", episodes=302, **switches
    )
    assert (result["return"], result.episodes, result.regret) == (8, 302, 0)


def test_ppo_reaches_a_target_on_cartpole_and_checks_often_enough(cli):
    result = json.loads(cli("train", "--env", "CartPole-v1", "--target-return", 150, "--json")[1])
    assert result["target_reached"] and result["steps"] < 40_000 and result["return"] > 100
    lines = tiny.log(result["run"])
    assert np.diff([0, *(line["env_steps"] for line in lines if "greedy_return" in line)]).max() <= 4096
    assert {"reward", "moving_average", "length", "entropy", "grad_norm", "seconds"} <= lines[0].keys()

    figures = tiller.eval(result["run"], episodes=5, gif="pole.gif")
    assert figures.return_interval[0] <= figures["return"] <= figures.return_interval[1]
    assert Image.open("pole.gif").n_frames > 20


def test_q_learning_by_hand():
    from tiller.agents.networks.storage import open_agent

    run = tiller.train(
        env=GRID, env_option={"map": "S.G"}, algo="q-learning", lr=0.5, gamma=0.5, epsilon=1, steps=3000
    ).run
    assert open_agent(run)[0].values[:2].numpy() == pytest.approx(np.array([[4, 1, 1, 1], [10, 1, 4, 4]]))


def test_q_learning_looks_past_a_time_limit():
    from tiller.agents.networks.storage import open_agent

    def finite():
        return gym.wrappers.TransformObservation(Forever(), lambda _: 0, spaces.Discrete(1))

    run = tiller.train(env=finite, algo="q-learning", gamma=0.9, max_episode_steps=5, steps=3000).run
    assert float(open_agent(run)[0].values.max()) == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("options", [{"algo": "q-learning", "steps": 20_000}, {"steps": 20_000, "rollout_steps": 64}])
def test_blackjack_trains_and_reloads(options):
    policy = tiller.load_policy(tiller.train(env="Blackjack-v1", **options).run)
    assert (policy.act((20, 10, 0)), policy.act((8, 10, 0))) == (0, 1)
    with pytest.raises(TillerError, match="not a value"):
        policy.act((99, 1, 0))


@pytest.mark.draws
def test_a_users_module_and_several_seeds(cli):
    Path("my_tasks.py").write_text("import gymnasium, probes\ngymnasium.register('Mine-v0', probes.Match)\n")
    result = tiller.train(env="my_tasks:Mine-v0", seeds=2, seed=3, out="run", **QUICK | {"steps": 256})
    assert len(result.returns) == len(tiller.eval("run", episodes=4).returns) == 2
    assert tiny.log("run/seed-3")[0]["reward"] != tiny.log("run/seed-4")[0]["reward"]
    assert "bands" in Path("run/report.html").read_text(encoding="utf-8")


def test_shaping_is_logged_apart_and_speeds_learning():
    options = {"env": GRID, "env_option": {"size": 12}, "algo": "q-learning", "steps": 4000}
    plain, shaped = tiller.train(**options), tiller.train(**options, shaping="potential")
    assert shaped["return"] == 10 - 21 > plain["return"]
    line = tiny.log(shaped.run)[-1]
    assert line["reward"] == pytest.approx(line["true_reward"] + line["reward/potential"])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"env": "CartPool-v1"}, "CartPool.*Did you mean"),
        ({"env": "absent_module:Task-v0"}, "absent_module"),
        ({"env": "absent.txt"}, "no map file"),
        ({"env": lambda: Match(spaces.Text(4))}, "Text spaces are not supported"),
        ({"env": "CartPole-v1", "algo": "q-learning"}, "finite observations"),
        ({"env": "CartPole-v1", "shaping": "potential"}, "for a grid"),
        ({"env": GRID, "env_option": {"colour": 1}}, "colour"),
        ({"env": GRID, "objective": {"safety": 2}}, "--reward"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(options, complaint):
    with pytest.raises(TillerError, match=complaint):
        tiller.train(**options, out="run")
    assert not Path("run").exists()


def test_a_missing_extra_names_its_install_command():
    def needs_box2d():
        raise gym.error.DependencyNotInstalled("Box2D is not installed")

    gym.register("NeedsBox2d-v0", needs_box2d)
    with pytest.raises(TillerError, match=r"gymnasium\[box2d\]"):
        tiller.train(env="NeedsBox2d-v0")


def test_an_environment_that_pays_nonsense_stops_the_run():
    with pytest.raises(TillerError, match=r"reward nan.*tiller resume"):
        tiller.train(env=lambda: Match(pay=np.nan), **QUICK)


def test_every_seed_must_get_the_same_map(monkeypatch):
    Path("g.txt").write_text("S..\n..G\n")
    monkeypatch.setattr("tiller.agents.training.notice", lambda said: said.startswith("Seed") and edit())

    def edit():
        Path("g.txt").write_text(".S.\n..G\n")

    with pytest.raises(TillerError, match=r"g\.txt has changed since"):
        tiller.train(env="g.txt", algo="q-learning", steps=200, seeds=2, out="run")
    assert Path("run/seed-0/result.json").exists() and not Path("run/seed-1").exists()
