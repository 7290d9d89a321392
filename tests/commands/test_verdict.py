from pathlib import Path

import gymnasium as gym
import pytest
import tiny
from pages import served, stored
from probes import GRID, Match

import tiller
from tiller.feedback.records import Judgement, Origin, preference
from tiller.runs.folder import Run
from tiller.teachers.teacher import ImmediateTeacher
from tiller.watching.routes import summary

TABLE = {"env": GRID, "algo": "q-learning"}


def codes(result):
    return [each["code"] for each in result.findings]


def stays_left(observations, actions, reached):
    return -1.0 * reached[:, 1]


def goes_right(observations, actions, reached):
    return reached[:, 1] - 5.0


def test_an_agent_is_held_to_the_exact_optimum():
    good, short = tiller.train(**TABLE, steps=20_000), tiller.train(**TABLE, steps=100)
    (measured,) = [each for each in good.evidence if each["measure"] == "share_of_the_way"]
    assert (good.verdict, good.findings, measured["value"]) == ("good", [], pytest.approx(1))
    assert (short.verdict, codes(short)[0]) == ("bad", "too_short")
    assert "Bad: it does not" in Path(short.report).read_text(encoding="utf-8")
    assert tiller.report(good.run, short.run).verdicts == {Path(each.run).name: each.verdict for each in (good, short)}


def test_its_own_reward_proves_nothing_and_a_judge_does():
    alone = tiller.train(**TABLE, steps=5000, reward=stays_left)
    assert alone.verdict == "unproven" and f"--review {alone.run}" in alone.next_step
    assert tiller.eval(alone.run, judge=stays_left).verdict == "good"
    opposed = tiller.eval(alone.run, judge=goes_right)
    assert (opposed.verdict, codes(opposed)[0]) == ("bad", "reward_hacking")
    assert tiller.eval(alone.run, episodes=2).verdict == tiller.report(alone.run).verdict == "bad"


def test_evidence_is_of_the_model_that_was_measured():
    run = tiller.train(**TABLE, steps=100).run
    assert tiller.eval(run).verdict == "bad" and tiller.resume(run, steps=20_000).verdict == "good"


def test_where_nothing_says_how_much_can_be_had_it_asks_for_a_target():
    result = tiller.train(env=Match, steps=3000)
    assert result.verdict == "unproven" and "--target-return" in result.next_step
    assert tiller.eval(result.run, env=Match, target_return=0.3, episodes=200).verdict == "good"


class NearlyThere(gym.Env):
    """One step, which any action but one wins only now and then. Its reward favours the wrong one."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, 0.0, True, False, {"is_success": self.np_random.random() < 0.05 * action}


def test_better_than_its_start_is_not_good():
    result = tiller.train(env=NearlyThere, steps=2000, reward=lambda observations, actions, reached: actions[:, 0])
    assert result.verdict == "bad" and "succeeds in" in result.evidence[0]["message"]


class Overpaid(NearlyThere):
    """Its own reward is the action, but only action 0 succeeds."""

    def step(self, action):
        return self.observation_space.low, float(action), True, False, {"is_success": action == 0}


def test_the_tasks_reward_does_not_outweigh_its_success_and_a_judge_names_the_gaming():
    result = tiller.train(env=Overpaid, steps=2000)
    assert (result["return"], result.success_rate, result.verdict, codes(result)[0]) == (1, 0, "bad", "reward_hacking")
    reached = tiller.eval(result.run, env=Overpaid, target_return=0.9)
    assert reached.verdict == "bad" and "repeating action 1 reaches that target too" in reached.evidence[-2]["message"]
    judged = tiller.eval(result.run, env=Overpaid, judge=lambda observations, actions, reached: 1 - actions[:, 0])
    assert codes(judged)[0] == "reward_hacking" and "too_short" not in codes(judged)


def test_eval_holds_an_agent_to_the_target_that_it_trained_for_but_only_in_that_task():
    run = tiller.train(**TABLE, steps=20_000, target_return=8).run
    again = tiller.eval(run)
    assert again.verdict == "unproven" and "8 for the target" in again.evidence[-1]["message"]
    assert "target" not in tiller.eval(run, env_option={"slip": 0.1}).evidence[-1]["message"]


def test_a_target_that_is_clearly_missed_counts_and_another_task_is_named():
    run = tiller.train(**TABLE, steps=20_000).run
    missed = tiller.eval(run, target_return=8)
    assert missed.verdict == "unproven" and "--target-return" not in missed.next_step
    elsewhere = tiller.eval(run, env_option={"max_steps": 3})
    assert elsewhere.evidence[-1]["message"].startswith(f"In {GRID}, max_steps=3: ")


@pytest.mark.parametrize(
    "elsewhere", [{"env_option": {"goal": [0, 0]}}, {"env_option": {"slip": 0.9}}, {"env": "b.txt"}]
)
def test_an_eval_in_another_task_is_reported_and_decides_nothing(elsewhere):
    Path("b.txt").write_text("G.....\n" + "......\n" * 4 + "...S..\n")
    run = tiller.train(**TABLE, steps=20_000).run
    result = tiller.eval(run, target_return=8, **elsewhere)
    assert result["return"] < -20 and "would be bad, but does not count" in result.evidence[-1]["message"]
    assert (result.verdict, tiller.report(run).verdict) == ("good", "good")


def test_an_easier_task_proves_nothing_and_the_same_options_given_again_count():
    run = tiller.train(**TABLE, steps=5000, reward=stays_left, env_option={"start": (0, 3)}).run
    easier = tiller.eval(run, judge=stays_left, env_option={"start": (0, 2)})
    assert easier.verdict == "unproven" and "would be good" in easier.evidence[-1]["message"]
    assert tiller.eval(run, judge=stays_left, env=GRID, env_option={"start": (0, 3)}).verdict == "good"


class Keen(ImmediateTeacher):
    """It teaches the grid's own reward, and at the end is pleased or not, whatever it sees."""

    reviewer = "a simulated person"

    def __init__(self, label):
        super().__init__(Origin("simulated", "simulation"))
        self.label = label

    def answer(self, questions, random):
        return list(map(self.judge, questions))

    def judge(self, question):
        items, earned = zip(*((each.item, sum(each.true_rewards)) for each in question.shown), strict=True)
        if question.kind == "label":
            return Judgement("label", items, {"label": self.label})
        return preference(*items, float(earned[0] > earned[1]))


@pytest.mark.usefixtures("rough_fits")
@pytest.mark.parametrize(("label", "asked"), [("good", 5), ("bad", 3)])
def test_a_loop_keeps_answers_for_the_end_and_stops_when_sure(label, asked):
    result = tiller.loop(**TABLE, teacher=Keen(label), labels=40, rounds=2, steps=2000)
    (approval,) = [each for each in result.evidence if each["measure"] == "approval"]
    assert (result.verdict, approval["count"], result.labels) == (label, asked, 32 + asked)
    assert Run.open(f"{result.run}/reward").read_metrics()[-1]["labels"] == 32


@pytest.mark.slow
def test_a_person_reviews_a_run_and_a_second_review_adds_to_the_first():
    run = tiller.train(**TABLE, steps=2000, reward=stays_left).run
    for store, label, asked in ("first.db", "bad", 3), ("second.db", "good", 5):
        with served("label", store, "--review", run) as client:
            for _ in range(asked):
                client.answer(client.next(), label=label)
            assert client.result()["verdict"] == "bad" and len(stored(store)) == asked
    found = tiller.report(run)
    assert found.verdict == "bad" and [each["says"] for each in found.evidence] == ["bad", "good"]


def test_text_is_measured_by_a_judge_that_it_did_not_train_on(models):
    options = {"model": models["gpt2"], "prompts": tiny.prompts(16), "max_new_tokens": 6, "group_size": 8}
    result = tiller.align(**options, reward=tiny.kindness, steps=16, lr=2e-3, kl_beta=0)
    assert result.verdict == "unproven"

    def alike(prompts, completions):
        return [3 * each for each in tiny.kindness(prompts, completions)]

    def opposed(prompts, completions):
        return [-each for each in tiny.kindness(prompts, completions)]

    assert tiller.eval(result.run, judge=alike, samples=32).verdict == "good"
    lost = tiller.eval(result.run, judge=opposed, samples=32)
    assert lost.verdict == tiller.report(result.run).verdict == "bad" and "clearly the worse" in str(lost.evidence)


def test_watch_tells_training_from_stopped():
    path = Path(tiller.train(**TABLE, steps=100).run)
    assert (summary(path)["state"], summary(path)["verdict"]) == ("finished", "bad")
    (path / "result.json").unlink()
    assert summary(path)["state"] == "stopped"
    with Run.open(path).held() as run:
        run.begin()
        assert summary(path)["state"] == "training"
