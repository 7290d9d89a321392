"""A judging model wherever a teacher, a judge or a reward is taken."""

import pytest
import tiny
from endpoint import endpoint
from pages import stored

import tiller
from tiller.feedback.records import UNSURE, Judgement, Origin, Reply
from tiller.labelling.review import win_rate

SMALL = {"max_new_tokens": 6, "batch_size": 4, "group_size": 4}


def test_a_policy_learns_from_its_ratings_and_wins_its_comparisons(models):
    with endpoint() as server:
        options = {"eval_prompts": tiny.prompts(8, 1), "steps": 12, "lr": 0.01, **SMALL, **server.options}
        result = tiller.align(model=models["gpt2"], prompts=tiny.prompts(20), reward="llm:m", **options)
        assert result.reward > result.reward_at_start + 1 and result.usage["llm:m"]["requests"] == len(server.requests)
        asked = len(server.requests)
        assert "reward" not in tiller.eval(result.run, samples=4) and len(server.requests) == asked

        options = {"judge": "llm:m", "prompts": tiny.prompts(12, 2), "samples": 12, **server.options}
        better = tiller.eval(result.run, against=models["gpt2"], **options)
        worse = tiller.eval(models["gpt2"], against=result.run, **options)
        assert better.win_rate_interval[0] > 0.5 and worse.win_rate == pytest.approx(1 - better.win_rate)
        assert worse.usage["llm:m"]["requests"] == 0

        review = tiller.label("r.db", compare=result.run, teacher="llm:m", labels=12, **server.options)
        assert (review.pairs, review.win_rate_by) == (12, "the model alone") and review.win_rate_interval[0] > 0.5


def test_it_teaches_a_loop(models):
    with endpoint() as server:
        options = {"teacher": "llm:m", "reward_backbone": models["bert"], "labels": 20, "rounds": 1, "steps": 2}
        result = tiller.loop(model=models["gpt2"], prompts=tiny.prompts(20), out="run", **options, **server.options)
    assert (result.teacher, result.labels, result.usage["llm:m as teacher"]["requests"]) == ("llm:m", 20, 40)
    assert {each.origin.given_by for each in stored("run/feedback.db")} == {"model"}


def test_it_judges_dpo_as_that_trains(models):
    with endpoint() as server:
        options = {"eval_prompts": tiny.prompts(8, 1), "judge": "llm:m", "max_new_tokens": 8, **server.options}
        result = tiller.dpo(model=models["gpt2"], data=tiny.pairs(100), lr=0.01, **options)
    assert result.best["eval_win_rate"] > 0.7 and result.best["of_the_reference"] == 0.5


def test_people_correct_a_biased_judge_although_they_saw_more_of_its_doubts():
    def verdict(pair, wins, given_by, **metadata):
        value = {"first_wins": wins, "review": {"topic": "t", "pair": pair, "sides": [0, 1]}}
        return Judgement("preference", (Reply("", "a"), Reply("", "b")), value, Origin("", given_by), "", metadata)

    doubts = [verdict(at, None, "model", **{UNSURE: True}) for at in range(100)]
    certain = [verdict(at, 1.0, "model") for at in range(100, 400)]
    people = [verdict(at, 0.0, "person") for at in range(100)] + [
        verdict(100 + at, at % 5 / 4, "person") for at in range(30)
    ]
    found = win_rate(doubts + certain + people, "t")
    assert (found["win_rate"], found["win_rate_by_the_model_alone"]) == (pytest.approx(0.75 * 0.5), 1)
    low, high = win_rate(doubts + certain + people[:100], "t")["win_rate_interval"]
    assert low < 0.01 and high > 0.75  # nobody has checked the other three quarters
