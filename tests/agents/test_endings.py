import numpy as np
import pytest
from probes import GRID, Aim

import tiller
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.questions import AgentSource, open_agent_source
from tiller.agents.reward.endings import AS_IT_IS
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.records import Clip, Judgement, preference
from tiller.online.review import endings_won
from tiller.settings.people import Label


def clips(env, count, **options):
    spec = EnvSpec(env, options)
    source = AgentSource(spec, ActorCritic(spec.observations, spec.actions), None, filmed=False)
    return [each for seed in range(4) for each in source.draw(count // 4, False, seed)[0]]


def compared(shown):
    pairs = np.random.default_rng(0).permutation(np.array(shown, object)).reshape(-1, 2)
    return [as_lossless(preference(a.item, b.item, float(sum(a.true_rewards) > sum(b.true_rewards)))) for a, b in pairs]


def starts_that_finish(reward):
    spec = EnvSpec(GRID)
    steps, places = spec.model.transitions(spec.observations, spec.actions)
    learned = np.zeros_like(spec.model.rewards)
    learned[places] = tiller.load_reward(reward).score(*vars(steps).values())
    return spec.hooks.exact.verdict(spec.model.solve(learned, 0.95).argmax(1), learned, 0.95)["reach_the_goal"]


def stars(behaviour):
    if behaviour.item.terminated:
        return 5
    closer = behaviour.item.observations[-1].sum() > behaviour.item.observations[0].sum()
    return 1 if min(behaviour.true_rewards) < -1 else 3 + int(closer)


@pytest.mark.parametrize("scale", [{"scale": [1, 5]}, {}])
def test_ratings_from_one_to_five_do_not_teach_an_agent_to_linger(scale):
    rows = [
        as_lossless(Judgement("rating", (each.item,), {"ratings": {"overall": stars(each)}, **scale}))
        for each in clips(GRID, 120)
    ]
    learned, told = (tiller.fit(env=GRID, data=rows, held_out=0, ending=ending) for ending in ("auto", "bad"))
    assert "ending is good" in learned.offset
    assert (starts_that_finish(learned.run), starts_that_finish(told.run)) == (32, 0)


def test_a_good_ending_outweighs_the_way_to_it_and_not_just_one_clip():
    rows = compared(clips("MountainCarContinuous-v0", 120))
    result = tiller.fit(env="MountainCarContinuous-v0", data=rows, held_out=0, epochs=20)
    valley, top = [-0.5, 0], [0.46, 0.02]
    steps = [valley, valley, top], [[0], [0.8], [0.8]], [valley, valley, top], [False, False, True]
    still, driving, arriving = tiller.load_reward(result.run).score(*steps)
    assert "endings are good" in result.offset and still > driving
    assert (1 - 0.99**100) * 100 * driving + 0.99**100 * arriving > 100 * still


def walks(random, good_share):
    """Whole episodes on a line. They end at +1, which is best, at −1, which is worst, or run out of time near 0."""

    def walk():
        end = random.choice([1, -1, 0], p=[good_share / 2, (1 - good_share) / 2, 0.5])
        steps = random.integers(3, 9) if end else 12
        places = np.linspace(random.normal(0, 0.1), end, steps + 1)
        return Clip(places[:, None], random.normal(size=(steps, 1)), bool(end)), end + 0.02 * steps

    pairs = [(walk(), walk()) for _ in range(150)]
    return [as_lossless(preference(a, b, float(first > second))) for (a, first), (b, second) in pairs]


@pytest.mark.parametrize(("good_share", "hurries"), [(0.6, True), (0.0, False)])
def test_an_agent_is_hurried_only_where_many_endings_are_good(good_share, hurries):
    result = tiller.fit(data=walks(np.random.default_rng(0), good_share), held_out=0, epochs=20)
    reward = tiller.load_reward(result.run)
    still = reward.score(np.zeros((50, 1)), np.random.default_rng(1).normal(size=(50, 1)), np.zeros((50, 1))).mean()
    good, bad = reward.score([[0.8], [-0.8]], [[0], [0]], [[1], [-1]], [True, True])
    assert ("many endings are good" in result.offset, still <= 0) == (hurries, hurries)
    assert bad < 12 * still and (good > 0 or not hurries)


def test_demonstrations_do_not_let_ratings_on_a_scale_pay_for_every_step():
    rated = [
        as_lossless(Judgement("rating", (each.item,), {"ratings": {"overall": stars(each)}, "scale": [1, 5]}))
        for each in clips(GRID, 120)
    ]
    expert = tiller.train(env=GRID, algo="q-learning").run
    shown = open_agent_source(expert, None, Label("none", env=GRID)).attempts(3, 0)
    rows = rated + [as_lossless(Judgement("demonstration", (each.item,), {})) for each in shown]
    assert all(each.item.terminated for each in shown)
    assert starts_that_finish(tiller.fit(env=GRID, data=rows, held_out=0).run) == 32


def test_coming_to_rest_is_told_from_a_soft_crash():
    random = np.random.default_rng(0)

    def ending(speed):
        observations = random.normal(size=(3, 4))
        observations[2] = observations[1] + speed * random.choice([-1, 1], 4)
        return Clip(observations, np.zeros((2, 1)), terminated=True)

    rows = [as_lossless(preference(ending(0), ending(0.01), 1.0)) for _ in range(200)]
    reward = tiller.load_reward(tiller.fit(env="CartPole-v1", data=rows, held_out=0, epochs=10).run)
    scores = reward.scores([ending(speed) for speed in [0] * 50 + [0.01] * 50]).total.mean(0)
    assert (scores[:50] > scores[50:]).float().mean() > 0.9


class Timed(Aim):
    def step(self, action):
        observation, reward, _, is_over, info = super().step(action)
        return observation, reward, is_over, False, info


def test_an_ending_that_always_comes_at_the_same_step_gets_no_bonus():
    assert EnvSpec(Timed).episode_steps == 10 and not EnvSpec("CartPole-v1").has_fixed_horizon
    result = tiller.fit(env=Timed, data=compared(clips(Timed, 60)), held_out=0, epochs=5)
    network = tiller.load_reward(result.run).network
    assert (result.offset, network.ending_weight, network.ending_bonus) == (AS_IT_IS, 1, 0)


def test_an_ending_gets_no_credit_where_the_longer_clip_wins_anyway():
    def beats(*sides):
        return preference(*(Clip(np.zeros((steps + 1, 1)), np.zeros(steps), ended) for steps, ended in sides), 1.0)

    mixed = [beats((20, True), (10, False)), beats((5, True), (10, False)), beats((10, False), (5, True))]
    assert endings_won(mixed + [beats((8, False), (9, False))] * 2) == [True, True, False]
    assert endings_won(mixed + [beats((9, False), (8, False))] * 2) == [True, False]


def test_a_pole_is_kept_up_from_a_few_answers_that_the_longer_clip_wins():
    result = tiller.loop(env="CartPole-v1", teacher="oracle", labels=20, steps=12_000)
    assert result["return"] > 100


@pytest.mark.usefixtures("rough_fits")
@pytest.mark.parametrize(("options", "is_told"), [({"fixed_length": True, "max_steps": 10}, True), ({}, False)])
def test_an_ending_for_a_task_that_never_ends_is_said_to_have_no_effect(options, is_told, capsys):
    shared = {"env": GRID, "env_option": options, "ending": "good"}
    tiller.fit(**shared, simulate=20, held_out=0)
    assert ("--ending good has no effect" in capsys.readouterr().err) == is_told
    tiller.loop(**shared, algo="q-learning", teacher="oracle", labels=6, rounds=1, steps=200)
    assert ("--ending good has no effect" in capsys.readouterr().err) == is_told
