from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from probes import Forever, Match
from torch.testing import assert_close

from tiller.agents.algorithms.actor import AgentActor
from tiller.agents.envs.descriptions import describe, rebuild
from tiller.agents.envs.seeded import SeededEnv
from tiller.agents.envs.spaces import FlatSpace
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.extractor import RunningMeanStd
from tiller.training import algorithms
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop

LEAVES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    spaces.MultiBinary([2, 2]),
    spaces.Box(np.float32([-0.1, 2]), np.float32([0.3, np.inf])),
    spaces.Box(0, 255, (2, 1), np.uint8),
]
nested_spaces = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.tuples(parts, parts).map(lambda pair: spaces.Dict([("b", pair[0]), ("a", pair[1])]))
    ),
    max_leaves=4,
)


def actor_for(spec, steps, gamma=0.9, copies=4):
    torch.manual_seed(0)
    agent = ActorCritic(spec.observations, spec.actions)
    return agent, AgentActor(agent, VecEnv.of(spec, 0, "training", copies), steps, None, gamma, True, 0)


@given(nested_spaces)
def test_any_space_survives_flattening_and_json_and_gets_valid_actions(space):
    space.seed(0)
    coding, value = FlatSpace(space), space.sample()
    flat = coding.vectors([value], "value")
    assert coding.flatten(coding.restore(flat[0])).tolist() == flat[0].tolist()
    assert describe(rebuild(describe(space))) == describe(space)
    agent = ActorCritic(coding, coding)
    agent.log_std.data.fill_(3)
    assert space.contains(coding.restore(agent.acting(np.random.default_rng(0))(flat)[0]))


def test_log_probs_and_entropy_equal_those_of_torch_distributions():
    actions = FlatSpace(spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-2, 2, (2,))]))
    agent, inputs = ActorCritic(FlatSpace(spaces.Box(-1, 1, (3,))), actions), torch.randn(5, 3)
    for weight in agent.actor[-1].weight, agent.log_std:
        torch.nn.init.normal_(weight, std=0.3)
    draws, outputs = torch.from_numpy(agent.sample(inputs.numpy(), np.random.default_rng(0))), agent.actor(inputs)
    normal = torch.distributions.Normal(outputs[:, :2], agent.log_std.exp())
    two, three = (torch.distributions.Categorical(logits=outputs[:, part]) for part in (slice(2, 4), slice(5, 8)))
    log_probs = normal.log_prob(draws[:, :2]).sum(1) + two.log_prob(draws[:, 2]) + three.log_prob(draws[:, 3])
    assert_close(agent.distribution(agent.features(inputs)).log_prob(draws), log_probs)
    assert_close(
        agent.distribution(agent.features(inputs)).entropy(), normal.entropy().sum(1) + two.entropy() + three.entropy()
    )


def test_the_sampler_draws_from_the_distribution_that_is_scored():
    torch.manual_seed(0)
    agent = ActorCritic(
        FlatSpace(spaces.Box(-9, 9, (2,))), FlatSpace(spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(3)]))
    )
    torch.nn.init.normal_(agent.actor[-1].weight, std=0.2)
    agent.log_std.data.fill_(-1)
    agent.adapt(np.array([[1.0, 2], [5, 3]]))
    seen = np.tile([4.0, 1], (20_000, 1))
    draws, outputs = agent.sample(seen, np.random.default_rng(0)), agent.actor(agent.features(seen[:1]))[0].detach()
    assert (draws[:, 0].mean(), draws[:, 0].std()) == pytest.approx((outputs[0].item(), np.exp(-1)), abs=0.01)
    assert np.bincount(draws[:, 1].astype(int)) / len(seen) == pytest.approx(outputs[1:].softmax(0).numpy(), abs=0.012)


def test_the_running_scale_equals_the_scale_of_all_the_data():
    values, scale = torch.randn(50, 2, dtype=torch.float64) * 1e-9 + 1e-8, RunningMeanStd(2)
    for part in values.split(7):
        scale.update(part)
    assert_close((scale.mean, scale.std), (values.mean(0), values.std(0, correction=0)), atol=0, rtol=1e-9)


@pytest.mark.parametrize(
    ("algorithm", "steps"), [(algorithms.ppo(0.9), 12), (algorithms.reinforce(0.9, baseline="value"), None)]
)
def test_the_critic_looks_past_a_time_limit(algorithm, steps):
    agent, actor = actor_for(EnvSpec(lambda: gym.wrappers.TimeLimit(Forever(), 5)), steps)
    loop = PolicyLoop(actor, algorithm, Optimiser((agent.parameters(), 0.06), max_grad_norm=0), epochs=2)
    for step in range(150):
        loop.rate_scale = 1 - step / 150
        loop.update(step)
    assert agent.critic(agent.features(np.zeros((1, 1)))).item() * actor.reward_scale == pytest.approx(10, abs=0.2)


def test_advantages_stop_at_a_reset():
    rollout = actor_for(EnvSpec(Forever, step_limit=5), 10)[1].collect(0)
    before = algorithms.ppo().advantage(rollout)[1]
    rollout.rewards[:, 5:] += 100
    after = algorithms.ppo().advantage(rollout)[1]
    assert torch.equal(before[:, :5], after[:, :5]) and (after[:, 5:] > before[:, 5:]).all()


def test_no_reset_passes_for_a_transition():
    envs = VecEnv.of(EnvSpec(lambda: Forever(shows_time=True), step_limit=3), 0, "test", 1)
    played = envs.play_steps(lambda seen, masks: np.zeros((len(seen), 1)), 8)
    assert played.transitions.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert played.transitions.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    assert [clip.observations[:, 0].tolist() for clip, _ in played.clips(2)] == [[0, 1, 2], [2, 3]] * 2 + [[0, 1, 2]]


def test_the_first_ratio_is_one_with_saturated_actions():
    agent, actor = actor_for(EnvSpec(lambda: Match(spaces.Box(-0.1, 0.1, (2,)))), 20)
    agent.log_std.data.fill_(2)
    torch.nn.init.normal_(agent.actor[-1].weight)
    for step in range(2):
        rollout = actor.collect(step)
        (seen,) = actor.evaluate(rollout, torch.arange(80))
        assert (rollout.inputs[1].abs() > 1).float().mean() > 0.5
        assert_close(seen.log_probs, rollout.trainer_log_probs.flatten())


@given(nested_spaces)
def test_the_network_takes_observations_as_a_vector_environment_gives_them(space):
    space.seed(0)
    values, flat = [space.sample() for _ in range(3)], FlatSpace(space)
    batch = gym.vector.utils.concatenate(space, values, gym.vector.utils.create_empty_array(space, 3))

    expected = flat.encode(flat.vectors(values, "values")).clip(-10, 10)
    assert_close(ActorCritic(flat, flat).features(flat.batch(batch, "batch")), torch.from_numpy(expected).float())


def test_each_copy_plays_whole_episodes_as_it_would_alone():
    def act(seen, masks):
        return (seen[:, 2:3] > 0).astype(float)

    spec = EnvSpec("CartPole-v1")
    together, alone = (
        VecEnv.of(spec, 0, "test", 4),
        [VecEnv(spec, [partial(SeededEnv, spec, 0, "test", at)]) for at in range(4)],
    )
    for most in 4, 2, 4:
        clips = [clip for clip, _ in together.play_episodes(act, most).clips()]
        assert [clip.key for clip in clips] == [each.play_episodes(act).clips()[0][0].key for each in alone[:most]]
    assert len({clip.length for clip in clips}) > 1 and all(clip.terminated for clip in clips)


@given(nested_spaces)
def test_a_vector_environment_hands_each_copy_a_valid_action(space):
    space.seed(0)
    flat = FlatSpace(space)
    vectors = flat.vectors([space.sample() for _ in range(3)], "actions")
    actions = list(gym.vector.utils.iterate(gym.vector.utils.batch_space(space, 3), flat.restore_batch(vectors)))
    assert all(map(space.contains, actions)) and (flat.vectors(actions, "actions") == vectors).all()
