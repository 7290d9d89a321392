import json
import signal
import time
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tiny
from pages import served, stored, until
from probes import GRID, Doors, Forever, Match

import tiller
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.questions import AgentSource
from tiller.errors import RewardError
from tiller.online.learner import OnlineLearner
from tiller.runs.folder import Run


@pytest.fixture(autouse=True)
def refit_briefly(monkeypatch):
    monkeypatch.setattr("tiller.agents.reward.capacity.MOST_UPDATES", 30)


def weights(run):
    return [path.read_bytes() for path in sorted(Path(run).glob("*/model/*.safetensors"))]


def likes_ones(observations, actions, next_observations):
    return actions[:, 0]


@pytest.mark.usefixtures("rough_fits")
def test_the_true_reward_reaches_only_the_teacher_and_the_evaluation():
    def run(pay, teacher):
        return tiller.loop(env=lambda: Match(pay=pay), teacher=teacher, labels=30, rounds=2, steps=6000)

    plain, opposite = run(1, likes_ones), run(-3, likes_ones)
    assert weights(plain.run) == weights(opposite.run) != []
    assert opposite["return"] == pytest.approx(-3 * plain["return"])
    assert {tiller.load_policy(plain.run).act(Match().observe(cue)) for cue in (0, 1)} == {1}
    taught = run(1, "oracle")
    assert [tiller.load_policy(taught.run).act(Match().observe(cue)) for cue in (0, 1)] == [0, 1]
    assert [(each.origin.given_by, each.kind) for each in stored(f"{taught.run}/feedback.db")] == [
        ("simulation", "preference")
    ] * taught.labels


def test_preferences_teach_the_grid_and_coin_flips_do_not():
    options = {"env_option": {"fixed_length": True, "max_steps": 20}, "random_starts": True, "algo": "q-learning"}
    options |= {"env": GRID, "teacher": "oracle", "labels": 150, "rounds": 4, "steps": 20_000}
    # About one reward in ten that is fitted to coin flips happens to like the goal, so the control is a median.
    controls = sorted((tiller.loop(**options, mistakes=0.5, seed=seed) for seed in range(3)), key=itemgetter("return"))
    sound, control = tiller.loop(**options), controls[1]
    assert sound["return"] > 100 > 30 > control["return"]
    assert (sound.verdict, sound.findings, control.verdict) == ("good", [], "bad")


@pytest.mark.parametrize("limit", [1, 6, None])
def test_episodes_of_any_length_yield_clips(limit):
    spec = EnvSpec(lambda: gym.wrappers.TimeLimit(Forever(True), limit) if limit else Forever(True))
    clips, _ = AgentSource(spec, ActorCritic(spec.observations, spec.actions), 25).draw(5, False, 0)
    assert len(clips) >= 5 and {each.item.length for each in clips} == {limit or 25}
    assert all((np.diff(each.item.observations[:, 0]) == 1).all() for each in clips)


def test_a_text_loop_learns_and_resumes_bit_for_bit(models):
    options = {"model": models["gpt2"], "reward_backbone": models["gpt2"], "prompts": [{"prompt": "it"}], "lr": 3e-3}
    # A random backbone needs so many labels. From a third as many, its reward is now and then no better than chance.
    options |= {"labels": 360, "rounds": 3, "steps": 24, "max_new_tokens": 4, "kl_beta": 0.02}
    calls = []

    def spaces(prompts, completions):
        return [float(text.count(" ")) for text in completions]

    def tires(prompts, completions):
        calls.append(None)
        return spaces(prompts, completions) if len(calls) != 3 else 1 / 0

    whole = tiller.loop(**options, teacher=spaces)
    tires.__name__ = "spaces"
    with pytest.raises(tiller.TillerError, match=r"tiller resume \S+broken$"):
        tiller.loop(**options, teacher=tires, out="broken")
    tiller.resume("broken", teacher=spaces)
    assert weights("broken") == weights(whole.run)
    assert len(stored("broken/feedback.db")) == whole.labels == 360
    judged = tiller.eval("broken", judge=spaces, samples=256)
    assert judged.judge_gain_interval[0] > 1


@pytest.mark.slow
def test_training_waits_for_a_person_and_goes_on_another_day():
    def answer(client, count):
        for _ in range(count):
            question = client.next()
            assert client.send(f"/api/film/{question['ticket']}/1")[1].startswith(b"\xff\xd8")
            client.answer(question, winner="left")

    options = "--env", GRID, "--algo", "q-learning", "--steps", 3000, "--labels", 9, "--rounds", 2, "--out", "run"
    with served("loop", *options) as client:
        answer(client, 6)
        until(lambda: "3 more" in client.progress()["state"] and client.send("/api/live")[1]["curves"])
        trained = tiny.log("run/policy")
        time.sleep(0.5)
        assert tiny.log("run/policy") == trained and 0 < trained[-1]["env_steps"] < 3000
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(60) == 130
        assert client.log.read_text().strip().endswith(f"tiller resume {Path('run').resolve()}")
    with served("resume", "run") as client:
        answer(client, 3)
        result = client.result()
    assert (result["labels"], result["steps"]) == (9, 3000)
    assert tiny.log("run/policy")[: len(trained)] == trained


@pytest.mark.slow
def test_a_loop_asks_on_past_cant_tell_and_stops_at_its_goal():
    options = "--env", GRID, "--algo", "q-learning", "--steps", 500, "--labels", 3, "--rounds", 1, "--out", "run"
    with served("loop", *options) as client:
        for _ in range(7):
            assert client.answer(client.next(), skip=True)[1]["progress"]["answered"] == 0
        held = {name: client.next(name) for name in ("a", "b", "c")}
        assert client.take("d") == []
        for name, question in held.items():
            client.answer(question, name, winner="left")
        assert client.result()["labels"] == 3


@pytest.mark.parametrize("stop_at", [None, 1, 3])
@pytest.mark.usefixtures("rough_fits")
def test_resume_extends_a_loop_wherever_it_stopped(monkeypatch, stop_at):
    update = OnlineLearner.update

    def stopping(self, step):
        if self._round == stop_at:
            raise RewardError("stopped")
        return update(self, step)

    with monkeypatch.context() as patch, suppress(RewardError):
        patch.setattr(OnlineLearner, "update", stopping)
        tiller.loop(env=GRID, algo="q-learning", teacher="oracle", labels=12, rounds=3, steps=2000, out="run")
    before = stored("run/feedback.db")
    with pytest.raises(tiller.TillerError, match="the new total"):
        tiller.resume("run", labels=5)
    result = tiller.resume("run", labels=24)
    assert (result.labels, result.steps) == (24, 2000 if stop_at == 1 else 4000)
    assert [each.items[0].key for each in stored("run/feedback.db")[: len(before)]] == [e.items[0].key for e in before]
    assert tiny.log("run/policy")[-1]["labels"] == 24


@pytest.mark.usefixtures("rough_fits")
def test_a_loop_of_ties_says_how_to_go_on():
    def teacher(observations, actions, reached):
        return -abs(reached - 5).sum(1) * pays

    pays, options = 0, {"env": GRID, "algo": "q-learning", "rounds": 2, "steps": 500, "out": "run"}
    with pytest.raises(tiller.TillerError, match=r"resume .*run --labels 12"):
        tiller.loop(**options, teacher=teacher, labels=6)
    assert tiller.report("run").findings[0]["code"] == "questions_taught_nothing"
    pays = 1
    assert tiller.resume("run", labels=12, teacher=teacher).labels == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --env"),
        ({"env": GRID, "teacher": "oracel"}, "one of the simulated teachers oracle"),
        ({"env": GRID, "teacher": "oracle", "kl_beta": 1}, "--kl-beta does not go with --env"),
        ({"env": GRID, "teacher": "oracle", "kind": "rating"}, "preferences only"),
        ({"env": "Pendulum-v1", "kind": "demonstration"}, "only on a grid"),
        ({"model": "any", "prompts": ["p"], "teacher": "oracle"}, "no reward of its own"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(options, message):
    with pytest.raises(tiller.TillerError, match=message):
        tiller.loop(**options, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(("chat", "backbone", "head"), [(True, "llama", "pooled"), (None, "classifier", "classifier")])
def test_a_text_loop_chooses_its_backbone_by_the_prompts(models, default_backbones, chat, backbone, head):
    options = {"model": models["gpt2"], "prompts": ["lovely story"], "teacher": tiny.kindness, "max_new_tokens": 3}
    chosen = Run.open(tiller.loop(**options, labels=4, steps=1, chat=chat).run + "/reward").settings
    assert (chosen["model"], chosen["head"]) == (models[backbone], head)


def test_earlier_feedback_and_the_environments_own_reward_join_in():
    def indifferent(observations, actions, next_observations):
        return actions[:, 0] * 0

    def likes_the_second(observations, actions, next_observations):
        return actions[:, 1] * 1000

    def greedy(run):
        return [tiller.load_policy(run).act(Match().observe(cue)).tolist() for cue in (0, 1)]

    class First(Match):
        height = staticmethod(lambda action: action[0] / 1000)

    options = {"env": lambda: First(gym.spaces.MultiBinary(2)), "max_episode_steps": 1, "rounds": 1, "steps": 6000}
    refined = tiller.loop(**options, teacher=likes_the_second, labels=20, env_weight=1).run
    assert greedy(refined) == [[0, 1], [1, 1]]
    later = tiller.loop(**options, teacher=indifferent, labels=2, data=f"{refined}/feedback.db").run
    assert [action[1] for action in greedy(later)] == [1, 1]


def test_eval_does_not_take_a_loops_own_refits_for_a_changed_reward(cli):
    run = tiller.loop(env="CartPole-v1", teacher="oracle", labels=10, rounds=1, steps=600).run
    status, _, errors = cli("eval", run, "--episodes", 2)
    assert status == 0 and "has changed" not in errors


def test_eval_knows_that_a_loop_refits_its_reward(capsys):
    run = tiller.loop(env=GRID, algo="q-learning", teacher="oracle", labels=12, rounds=2, steps=500).run
    path = Path(run, "policy", "config.json")
    # As the last release stored it: the digest of the reward before its first fit.
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprints": {"reward": ["7d7aff4c"]}}))
    assert tiller.eval(run, episodes=2).conditions["judge"] is None
    assert "has changed" not in capsys.readouterr().err


def test_more_rounds_probe_the_environment_no_more_often():
    def probes(rounds):
        seeds = []

        class Counted(Doors):
            def reset(self, *, seed=None, options=None):
                seeds.append(seed)
                return super().reset(seed=seed)

        tiller.loop(env=Counted, teacher="oracle", labels=20, rounds=rounds, steps=800, algo="q-learning", expert=False)
        return seeds.count(0)

    assert 0 < probes(4) == probes(1) <= 3
