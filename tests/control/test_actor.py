import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from probes import Forever, Match
from torch.testing import assert_close

from tiller.control.actor import ControlActor
from tiller.control.agent import Agent, RunningScale
from tiller.control.collection import as_clips, play
from tiller.control.perceptron import Perceptron
from tiller.control.runner import Runner
from tiller.control.spaces import Coding, describe, rebuild
from tiller.control.world import World
from tiller.optimise import algorithms
from tiller.optimise.optimiser import Optimiser
from tiller.optimise.policy_loop import PolicyLoop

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


def actor_for(world, steps, gamma=0.9, copies=4):
    torch.manual_seed(0)
    agent = Agent(world.observations, world.actions)
    return agent, ControlActor(agent, world, copies, steps, None, gamma, True, 0)


@given(nested_spaces)
def test_any_space_survives_flattening_and_json_and_gets_valid_actions(space):
    space.seed(0)
    coding, value = Coding(space), space.sample()
    flat = coding.vectors([value], "value")
    assert coding.flatten(coding.restore(flat[0])) == flat[0].tolist()
    assert describe(rebuild(describe(space))) == describe(space)
    agent = Agent(coding, coding)
    agent.log_spread.data.fill_(3)
    assert space.contains(coding.restore(agent.acting(np.random.default_rng(0))(flat)[0]))


def test_log_probs_and_entropy_equal_those_of_torch_distributions():
    actions = Coding(spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-2, 2, (2,))]))
    agent, inputs = Agent(Coding(spaces.Box(-1, 1, (3,))), actions), torch.randn(5, 3)
    for weight in agent.policy.layers[-1].weight, agent.log_spread:
        torch.nn.init.normal_(weight, std=0.3)
    draws, outputs = (
        torch.from_numpy(agent.sampler(np.random.default_rng(0))(inputs.double().numpy())),
        agent.policy(inputs),
    )
    normal = torch.distributions.Normal(outputs[:, :2], agent.log_spread.exp())
    two, three = (torch.distributions.Categorical(logits=outputs[:, part]) for part in (slice(2, 4), slice(5, 8)))
    log_probs = normal.log_prob(draws[:, :2]).sum(1) + two.log_prob(draws[:, 2]) + three.log_prob(draws[:, 3])
    assert_close(agent.judge(inputs, draws), (log_probs, normal.entropy().sum(1) + two.entropy() + three.entropy()))


def test_the_sampler_draws_from_the_distribution_that_is_scored():
    torch.manual_seed(0)
    agent = Agent(Coding(spaces.Box(-9, 9, (2,))), Coding(spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(3)])))
    torch.nn.init.normal_(agent.policy.layers[-1].weight, std=0.2)
    agent.log_spread.data.fill_(-1)
    agent.adapt(np.array([[1.0, 2], [5, 3]]))
    seen = np.tile([4.0, 1], (20_000, 1))
    draws, outputs = agent.sampler(np.random.default_rng(0))(seen), agent.policy(agent.inputs(seen[:1]))[0].detach()
    assert (draws[:, 0].mean(), draws[:, 0].std()) == pytest.approx((outputs[0].item(), np.exp(-1)), abs=0.01)
    assert np.bincount(draws[:, 1].astype(int)) / len(seen) == pytest.approx(outputs[1:].softmax(0).numpy(), abs=0.012)


def test_the_running_scale_equals_the_scale_of_all_the_data():
    values, scale = torch.randn(50, 2, dtype=torch.float64) * 1e-9 + 1e-8, RunningScale(2)
    for part in values.split(7):
        scale.update(part)
    assert_close((scale.mean, scale.spread), (values.mean(0), values.std(0, correction=0)), atol=0, rtol=1e-9)


@pytest.mark.parametrize(
    ("algorithm", "steps"), [(algorithms.ppo(0.9), 12), (algorithms.reinforce(0.9, baseline="value"), None)]
)
def test_the_critic_looks_past_a_time_limit(algorithm, steps):
    agent, actor = actor_for(World(lambda: gym.wrappers.TimeLimit(Forever(), 5)), steps)
    loop = PolicyLoop(actor, algorithm, Optimiser((agent.parameters(), 0.06), max_grad_norm=0), epochs=2)
    for step in range(150):
        loop.rate_scale = 1 - step / 150
        loop.update(step)
    assert agent.critic(agent.inputs(np.zeros((1, 1)))).item() * actor.reward_scale == pytest.approx(10, abs=0.2)


def test_advantages_stop_at_a_reset():
    rollout = actor_for(World(Forever, step_limit=5), 10)[1].collect(0)
    before = algorithms.ppo().advantage(rollout)[1]
    rollout.rewards[:, 5:] += 100
    after = algorithms.ppo().advantage(rollout)[1]
    assert torch.equal(before[:, :5], after[:, :5]) and (after[:, 5:] > before[:, 5:]).all()


def test_no_reset_passes_for_a_transition():
    runners = [Runner(World(lambda: Forever(shows_time=True), step_limit=3), 0, "test")]
    played = play(runners, lambda seen: np.zeros((len(seen), 1)), 8)
    assert played.transitions.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert played.transitions.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    assert [clip.observations[:, 0].tolist() for clip, _ in as_clips(played, 2)] == [[0, 1, 2], [2, 3]] * 2 + [
        [0, 1, 2]
    ]


def test_the_first_ratio_is_one_with_saturated_actions():
    agent, actor = actor_for(World(lambda: Match(spaces.Box(-0.1, 0.1, (2,)))), 20)
    agent.log_spread.data.fill_(2)
    torch.nn.init.normal_(agent.policy.layers[-1].weight)
    for step in range(2):
        rollout = actor.collect(step)
        (seen,) = actor.evaluate(rollout, torch.arange(80))
        assert (rollout.inputs[1].abs() > 1).float().mean() > 0.5
        assert_close(seen.log_probs, rollout.log_probs.flatten())


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_a_stand_in_matches_gymnasium_step_for_step(name):
    found = []
    for batched in True, False:
        world = World(name, step_limit=45)
        assert world.stand_in and not World(name, {"render_mode": "rgb_array"}).stand_in
        world.stand_in = world.stand_in if batched else None
        runners = [Runner(world, 0, "test", copy) for copy in range(8)]
        act = Agent(world.observations, world.actions).acting(np.random.default_rng(0))
        played = [play(runners, act, 70), play(runners, act, 7), play(runners[:1], act, 50), play(runners, act)]
        play(runners, act, 11)
        found.append(([vars(each) | vars(each.transitions) for each in played], [r.state_dict() for r in runners]))
    for ours, theirs in zip(found[0][0], found[1][0], strict=True):
        for key in ours.keys() - {"transitions", "shaping"}:
            np.testing.assert_array_equal(ours[key], theirs[key], key)
    assert found[0][1] == found[1][1]


def test_the_perceptrons_gradient_is_autograds():
    torch.manual_seed(0)
    network, inputs = Perceptron(5, 3), torch.randn(9, 5)
    first, second, last = network.layers
    torch.nn.init.normal_(last.weight)
    ours, plain = network(inputs), last(second(first(inputs).tanh()).tanh())
    assert_close(ours, plain)
    gradients = (torch.autograd.grad(each.sin().sum(), list(network.parameters())) for each in (ours, plain))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)
