"""Images, masks, the user's own network or learner, and taking a policy away."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import tiny
import torch
from gymnasium import spaces
from probes import GRID, Aim, Doors, Forever, Match, Spot
from torch import nn

import tiller
from tiller import TillerError
from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Architecture
from tiller.agents.networks.q_table import QTable
from tiller.agents.networks.soft_actor import SoftActor
from tiller.agents.networks.storage import save_policy
from tiller.console import notice_once
from tiller.monitoring.diagnosis import diagnose
from tiller.runs.folder import Run

QUICK = {"steps": 1000, "envs": 8, "rollout_steps": 8, "epochs": 2, "minibatches": 1, "lr": 0.01}


class Aimer:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return 101 + 2 * (observation - 5000), None


def test_pixels_are_learned_from_and_a_blank_picture_is_not():
    options = {"env": Spot, **QUICK, "lr": 0.003}
    seen, blank = (tiller.train(**options, env_option={"visible": visible})["return"] for visible in (True, False))
    assert seen == 1 > 0.8 > blank


def test_a_loop_learns_a_reward_from_stacked_pixels_in_a_dict(monkeypatch):
    monkeypatch.setattr("tiller.agents.reward.capacity.MOST_UPDATES", 60)
    options = {"env": Spot, "env_option": {"with_number": True}, "frame_stack": 2, "max_episode_steps": 1}

    def likes_left(observations, actions, next_observations):
        return next_observations[:, 768:1536].reshape(-1, 16, 16, 3)[:, :, :8].max((1, 2, 3)) > 200

    run = tiller.loop(**options, teacher=likes_left, labels=30, rounds=1, steps=64).run
    env = gym.wrappers.FrameStackObservation(Spot(with_number=True), 2)
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    is_left = np.array([each["camera"][-1, :, :8].max() > 200 for each in seen])
    scores = tiller.load_reward(run).score(seen, [0] * 20, seen, [True] * 20)
    assert scores[is_left].min() > scores[~is_left].max()
    assert tiller.load_policy(run).act(seen).shape == (20,)


@pytest.mark.parametrize("shape", [(20, 24), (3, 20, 24), (20, 24, 3), (4, 20, 24, 3), (4, 20, 24)])
def test_an_image_may_have_its_channels_on_any_axis(shape):
    (image,) = FlatSpace(spaces.Box(0, 255, shape, np.uint8)).images
    assert (image.sides, image.channels) == ([20, 24], np.prod(shape) // 480)


@pytest.mark.parametrize("options", [QUICK, {"algo": "q-learning", "steps": 300}])
def test_a_forbidden_action_is_never_taken_and_is_avoided_without_the_mask(options, capsys):
    policy = tiller.load_policy(tiller.train(env=Doors, **options).run)
    assert policy.act([0, 1]).tolist() == [1, 2]
    assert policy.act([1, 1], action_mask=[[1, 0, 0], [0, 1, 0]]).tolist() == [0, 1]
    with pytest.raises(TillerError, match="a flag for each option"):
        policy.act(0, action_mask=[1, 1])
    notice_once.cache_clear()
    assert policy.act(0, action_mask=[0, 0, 0]) == 1 and "forbids every option" in capsys.readouterr().err


def test_a_users_module_is_trained_saved_and_asked_for_again():
    class Cue(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor = nn.Sequential(nn.Linear(1, 4), nn.Dropout(0.5))

        def forward(self, observations):
            return self.actor(observations["cue"] - 7.5)

    module = Cue()
    before, run = module.actor[0].weight.clone(), tiller.train(env=Match, network=module, **QUICK).run
    policy = tiller.load_policy(run, network=Cue())
    assert [policy.act(Match().observe(cue)) for cue in (0, 1)] == [0, 1]
    assert torch.equal(module.actor[0].weight, before)
    assert not torch.equal(policy.policy.encoders[0].module.actor[0].weight, before)
    with pytest.raises(TillerError, match=r"network=Cue"):
        tiller.eval(run, env=Match)
    module.actor[1] = nn.Tanh()
    with pytest.raises(TillerError, match=r"Dropout.*not.*Tanh"):
        tiller.load_policy(run, network=module)
    for network, complaint in (nn.Linear(3, 3), "failed on a batch"), (["wide"], "widths"):
        with pytest.raises(TillerError, match=complaint):
            tiller.train(env=Match, network=network)


def test_a_network_computes_on_its_own_device():
    space = FlatSpace(Spot(with_number=True).observation_space)
    agent = ActorCritic(space, FlatSpace(spaces.MultiDiscrete([2, 3]))).to("meta")
    features = agent.features(np.zeros((2, space.size), np.float32))
    assert agent.distribution(features, np.ones((2, 5), bool)).entropy().device.type == "meta"


def test_any_object_with_predict_is_evaluated_and_starts_a_loop(monkeypatch):
    for name, value in {"imitation.cloning.QUICK_UPDATES": 100, "imitation.starting_point.STEPS_A_COPY": 20}.items():
        monkeypatch.setattr(f"tiller.agents.{name}", value)
    figures = tiller.eval(Aimer(), env=Aim, episodes=3)
    assert (figures["return"], figures.success_rate) == (10, 1)
    options = {"env": Aim, "teacher": "oracle", "labels": 4, "steps": 512, "max_episode_steps": 10}
    warm, cold = (
        tiny.log(tiller.loop(**options, **start).run + "/policy")[0]["true_reward"] for start in ({"init": Aimer()}, {})
    )
    assert warm > 5 > cold
    with pytest.raises(TillerError, match="needs its environment"):
        tiller.eval(Aimer())


def test_an_agent_behind_vec_normalize_gets_the_observations_that_it_learned_from():
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from tiller.agents.envs.spec import open_env
    from tiller.agents.networks.predictors import Predictor

    env = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    agent, spec = (
        PPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1).learn(16),
        open_env({"env": "Pendulum-v1"}),
    )
    seen = np.float32([[1, 0, 3]])
    expected, raw = (agent.predict(each, deterministic=True)[0] for each in (env.normalize_obs(seen), seen))
    assert Predictor(agent, spec).acting()(seen, None) == pytest.approx(expected) and expected != pytest.approx(raw)
    agent.save("agent.zip")
    with pytest.raises(TillerError, match=r"VecNormalize\.load"):
        tiller.eval(PPO.load("agent.zip"), env="Pendulum-v1")


def test_a_table_keeps_its_mask_and_its_type_of_integer():
    class Narrow(Doors):
        action_space = spaces.Discrete(3, dtype=np.int32)

    run = tiller.train(env=Narrow, algo="q-learning", steps=300).run
    assert "action_mask" in tiller.export(run, out="table.onnx").inputs
    feed = {"observation": np.array([1, 1, 1]), "action_mask": np.eye(3, dtype=bool)}
    (exported,) = onnxruntime.InferenceSession("table.onnx").run(None, feed)
    acted = tiller.load_policy(run).act(feed["observation"], action_mask=feed["action_mask"])
    assert exported.tolist() == acted.tolist() == [0, 1, 2] and exported.dtype == acted.dtype == np.int32


def test_a_batch_gets_the_actions_of_its_members():
    policy = tiller.load_policy(tiller.train(env="Blackjack-v1", algo="q-learning", steps=3000).run)
    hands = [(20, 10, 0), (8, 10, 0), (12, 2, 1)]
    expected = [policy.act(hand) for hand in hands]
    for batch in hands, np.array(hands), tuple(np.array(hands).T):
        assert policy.act(batch).tolist() == expected
    assert policy.act([20, 10, 0]) == expected[0] and policy.act(hands[:1]).shape == (1,)


@pytest.mark.parametrize("kind", ["network", "soft actor", "table"])
@pytest.mark.slow
def test_an_export_acts_as_the_policy_does(kind, cli):
    torch.manual_seed(0)
    if kind == "network":
        seen = spaces.Dict(camera=spaces.Box(0, 255, (16, 16, 3), np.uint8), gear=spaces.Discrete(3, start=2))
        policy = ActorCritic(
            FlatSpace(seen), FlatSpace(spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(2, 3, (2,))]))
        )
        policy.expects_masks = True
    elif kind == "soft actor":
        policy = SoftActor(FlatSpace(seen := Aim.observation_space), FlatSpace(Aim.action_space), Architecture())
        policy.adapt(np.array([[5000.0], [5001]]))
    else:
        policy = QTable(FlatSpace(seen := spaces.MultiDiscrete([3, 4], start=[1, 0])), FlatSpace(spaces.Discrete(5)))
    nn.init.normal_(policy.values if kind == "table" else policy.actor[-1].weight, std=0.2)
    Path("agent").mkdir()
    save_policy(policy, Path("agent"))
    assert cli("export", "agent", "--out", "policy.onnx")[0] == 0

    batch = gym.vector.utils.batch_space(seen, 7)
    batch.seed(0)
    observations, masks = batch.sample(), np.eye(3, dtype=bool)[[0, 1, 2, 0, 1, 2, 0]] if kind == "network" else None
    feed = {"observation": observations}
    if kind == "network":
        feed = {"action_mask": masks, **{f"observation.{key}": part for key, part in observations.items()}}
    exported = onnxruntime.InferenceSession("policy.onnx").run(None, feed)
    expected = tiller.load_policy("agent").act(observations, action_mask=masks)
    for ours, theirs in zip(expected if kind == "network" else [expected], exported, strict=True):
        assert theirs.dtype == ours.dtype and len(np.unique(ours)) > 1
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="processes are forked")
def test_processes_change_nothing_but_the_speed():
    class Elsewhere(Aim):
        def step(self, action):
            Path(f"process-{os.getpid()}").touch()
            return super().step(action)

    options = QUICK | {"steps": 64, "envs": 2}
    runs = [tiller.train(env=Elsewhere, parallel=parallel, **options).run for parallel in (False, True)]
    assert len({Path(run, "model/policy.safetensors").read_bytes() for run in runs}) == 1
    assert len(list(Path().glob("process-*"))) == 3
    with pytest.raises(TillerError, match=r"reward nan.*tiller resume"):
        tiller.train(env=lambda: Match(pay=np.nan), parallel=True, **options)


def test_a_step_limit_is_lifted_or_said_to_stand(capsys):
    options = {"steps": 16, "envs": 1, "rollout_steps": 16, "max_episode_steps": 12}
    assert tiller.train(env=lambda: gym.wrappers.TimeLimit(Forever(), 5), **options).length == 12
    gym.register("OwnLimit-v0", Aim)
    assert tiller.train(env="OwnLimit-v0", **options).length == 10
    assert "cannot lift" in capsys.readouterr().err


def test_a_moving_goal_past_the_tables_limit_is_refused_without_a_search_from_each_goal(monkeypatch):
    from tiller.gridworld.layout import Layout

    searches, search = [], Layout.distances
    monkeypatch.setattr(Layout, "distances", lambda *given: searches.append(None) or search(*given))
    with pytest.raises(TillerError, match="over the limit"):
        tiller.train(env=GRID, env_option={"size": 45, "goal_range": [[0, 0], [44, 44]]}, algo="q-learning")
    assert 0 < len(searches) < 5


class Stuck(Forever):
    """Pays for changing the action, which a greedy agent that always sees the same never does."""

    last = None

    def step(self, action):
        changed, self.last = self.last not in (None, action), action
        return np.zeros(1, np.float32), float(changed), False, False, {}


def test_an_agent_that_is_worse_when_greedy_or_worse_than_its_start_is_said_to_be():
    stuck = tiller.train(env=Stuck, max_episode_steps=20, **QUICK)
    assert stuck["return"] == 0 < stuck.sampled_return
    assert "greedy_is_worse" in [each["code"] for each in stuck.findings]

    def contrary():
        return Match(pay=-1.0)

    good = tiller.train(env=Match, **QUICK)
    better = tiller.train(env=contrary, init=good.run, **QUICK)
    assert better.starting_return == -good["return"] < 0
    codes = {each["code"] for each in good.findings + better.findings}
    assert not {"greedy_is_worse", "no_better_than_its_start"} & codes
    fallen = {"starting_return": 5, "return": 1, "return_interval": [0.5, 1.5]}
    assert "no_better_than_its_start" in [each["code"] for each in diagnose(Run.open(better.run), fallen).findings]


def test_a_python_file_is_not_read_as_a_map():
    with pytest.raises(TillerError, match="as in mine:MyTask-v0"):
        tiller.train(env="mine.py:Heat-v0")
