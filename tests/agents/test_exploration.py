import io
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from pages import stored
from PIL import Image
from probes import Corridor, Forever, Spot

import tiller
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.exploration.noise import CorrelatedNoise
from tiller.agents.exploration.novelty import farthest_points, state_entropy
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.questions import AgentSource


def untrained(spec):
    torch.manual_seed(0)
    return ActorCritic(spec.observations, spec.actions)


def test_correlated_noise_lasts_but_each_draw_is_as_it_would_be():
    noise = CorrelatedNoise(np.random.default_rng(0), 10)
    first, second = (noise.standard_normal((2, 20_000), np.float32) for _ in range(2))
    assert second.std(1) == pytest.approx([1, 1], abs=0.02)
    assert (first * second).mean(1) == pytest.approx([0, 0.9], abs=0.03)
    choices = [(np.log([0.2, 0.8]) + noise.gumbel(size=(2, 20_000, 2))).argmax(-1) for _ in range(2)]
    assert choices[1].mean(1) == pytest.approx([0.8, 0.8], abs=0.01)


def test_questions_show_an_ending_that_independent_noise_misses():
    spec = EnvSpec(Corridor, step_limit=40)
    policy, seeds = untrained(spec), range(20)
    plain = [VecEnv.of(spec, 0, "test", 16).play_steps(policy.acting(np.random.default_rng(at)), 40) for at in seeds]
    rounds = [AgentSource(spec, policy, 8).draw(12, False, seed)[0] for seed in seeds]
    assert sum(each.transitions.terminated.any() for each in plain) <= 2
    assert sum(sum(each.item.terminated for each in clips) >= 3 for clips in rounds) >= 12


def test_rare_states_are_novel_and_are_picked_first():
    points = np.r_[np.random.default_rng(0).normal(size=(200, 2)), [[30, 0]]]
    assert state_entropy(points).argmax() == 200 and state_entropy(points).mean() == pytest.approx(0)
    assert 200 in farthest_points(points, 2, np.random.default_rng(0))


def test_where_only_finishing_counts_most_questions_can_be_answered():
    options = {
        "env": Corridor,
        "max_episode_steps": 40,
        "teacher": "oracle",
        "labels": 40,
        "rounds": 4,
        "steps": 10_000,
    }
    result = tiller.loop(**options, clip_steps=8)
    assert result["return"] == -19 and result.ties < 20
    assert result.ties == sum(each.value["first_wins"] == 0.5 for each in stored(f"{result.run}/feedback.db"))


def test_answers_that_all_tie_are_met_by_exploring_and_then_by_an_error():
    with pytest.raises(tiller.TillerError, match="nothing to learn"):
        tiller.loop(env=Corridor, max_episode_steps=9, teacher="oracle", labels=10, rounds=2, steps=5000, out="run")
    assert tiny.log("run/policy")[0]["labels"] == 7


@pytest.mark.parametrize("repeats", [True, False])
def test_a_film_shows_the_very_clip_that_is_stored(repeats):
    class Walk(Corridor):
        metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
        render_mode, drawn = "rgb_array", []

        def step(self, action):
            return super().step(action if repeats else np.random.default_rng().integers(2))

        def render(self):
            self.drawn.append(self.place)
            return np.zeros((4, 4, 3), np.uint8)

    spec = EnvSpec(Walk, step_limit=40)
    source = AgentSource(spec, untrained(spec), 5)
    for candidate in source.draw(9, False, 0)[0]:
        Walk.drawn.clear()
        shown = source.shown(candidate)
        assert Walk.drawn == shown.item.observations[:, 0].tolist() and shown.film.frames == len(Walk.drawn)
        assert not repeats or np.array_equal(shown.item.observations, candidate.item.observations)


def test_an_environment_that_cannot_draw_is_filmed_by_what_the_agent_sees():
    spec = EnvSpec(Spot)
    (shown,) = AgentSource(spec, untrained(spec), None).attempts(1, 0)
    assert shown.item.observations.shape == (2, 16, 16, 3)
    assert np.array(Image.open(io.BytesIO(shown.film.sheet))).max((0, 1)).tolist() == pytest.approx(
        [250, 90, 90], abs=45
    )


@pytest.mark.parametrize(
    ("cameras", "options", "chosen"), [(["track"], {}, 3), ([], {}, -1), (["track"], {"camera_id": -1}, -1)]
)
def test_a_mujoco_body_is_filmed_by_its_tracking_camera_unless_another_is_named(cameras, options, chosen):
    def make(**_):
        env, found = Forever(), {name: SimpleNamespace(id=3) for name in cameras}
        env.mujoco_renderer = SimpleNamespace(camera_id=-1, model=SimpleNamespace(camera=found.__getitem__))
        return env

    assert EnvSpec(make, options).make(render=True).mujoco_renderer.camera_id == chosen
