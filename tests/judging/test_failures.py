"""A judge that fails stops the job, and nothing that it failed to say is taken for a verdict."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from endpoint import by_kindness, completion, endpoint, quoted
from pages import stored

import tiller
from tiller import TillerError
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import UNSURE, Origin, Reply, preference
from tiller.feedback.store.connection import Store
from tiller.language.serving.client import RemoteReward
from tiller.settings.rewards import Fit
from tiller.web import client

SPENT = 400, {"error": {"message": "Your credit balance is too low."}}, {}
FILTERED = 400, {"error": {"message": "The prompt was filtered.", "code": "content_filter"}}, {}
SOON = {"retry-after-ms": "1"}


def rows(count):
    return [{"prompt": f"p{at}", "responses": [f"good {at}", f"dull {at}"]} for at in range(count)]


def label(server, count=6, **options):
    return tiller.label("f.db", data=rows(count), teacher="llm:m", **server.options | options)


def failing_after(count, failure):
    calls = itertools.count()
    return lambda request: by_kindness(request) if next(calls) < count else failure


@pytest.mark.parametrize("answered", [10, 57])
@pytest.mark.parametrize("failure", [SPENT, "", completion("A", "length"), (200, b"<html>", {}), "I cannot say."])
@pytest.mark.slow
def test_label_stops_when_the_judging_model_does_and_the_same_command_goes_on(cli, failure, answered):
    with endpoint(failing_after(answered, failure)) as server:
        words = "label", "f.db", "--data", tiny.write_rows("r.jsonl", rows(30)), "--teacher", "llm:m"
        words += "--endpoint", server.url, "--guidelines", "x", "--concurrency", 1
        status, _, errors = cli(*words)
        assert status == 2 and f"The {answered // 2} answers so far are stored" in errors
        server.answer, server.requests = by_kindness, []
        assert cli(*words)[0] == 0 and len(server.requests) == 60 - answered
    assert [each.value["first_wins"] == ("good" in each.items[0].text) for each in stored("f.db")] == [True] * 30


@pytest.mark.slow
def test_align_stops_with_no_empty_update_and_resumes(models):
    options = {"max_new_tokens": 4, "batch_size": 2, "group_size": 4, "steps": 5}
    options |= {"model": models["gpt2"], "reward": "llm:m", "prompts": tiny.write_rows("p.jsonl", tiny.prompts(8))}
    with endpoint(failing_after(20, SPENT)) as server:
        with pytest.raises(TillerError, match=r"credit balance.*resume"):
            tiller.align(**options, **server.options, out="run")
        assert len(tiny.log("run")) == 2
        server.answer = by_kindness
        tiller.resume("run")
        unbroken = tiller.align(**options, **server.options).run
    assert [line["reward"] for line in tiny.log("run")] == [line["reward"] for line in tiny.log(unbroken)]


def test_a_rude_reply_is_not_kept_because_the_kind_one_went_unscored():
    data = [{"prompt": f"p{at}", "completion": text} for at in range(3) for text in ("rude", "good")]
    too_long = 400, {"error": {"message": "too long"}}, {}
    with endpoint(failing_after(5, SPENT)) as server:
        options = {"data": data, "keep": "best", "out": "best.jsonl", "concurrency": 1, **server.options}
        with pytest.raises(TillerError, match="credit balance"):
            tiller.score("llm:m", **options)
        assert not Path("best.jsonl").exists()
        server.answer = lambda request: too_long if quoted(request) == ["p2", "good"] else by_kindness(request)
        tiller.score("llm:m", **options)
    assert [(row["prompt"], row["completion"]) for row in tiny.log(".", "best")] == [("p0", "good"), ("p1", "good")]


def test_an_answer_that_was_cut_is_asked_for_with_more_room():
    def answer(request):
        return by_kindness(request) if request["max_tokens"] > 2048 else completion("A", "length")

    with endpoint(answer) as server:
        assert (label(server, 2).orders_agree, len(server.requests)) == (1, 8)


@pytest.mark.parametrize(
    "usage", [None, {}, "many", {"prompt_tokens": None, "completion_tokens": "3"}, {"prompt_tokens": 1e999}]
)
def test_content_parts_odd_usage_and_half_a_character_are_read(usage):
    parts = [{"type": "thinking", "thinking": "B?"}, {"type": "text", "text": "It is "}, {"text": "kind \ud83d"}]
    with endpoint(lambda request: completion(parts, usage=usage)) as server:
        label(server, 1, kind="critique")
    assert [each.value["text"] for each in stored("f.db")] == ["It is kind ?"] * 2


def test_a_judging_model_that_always_says_a_teaches_nothing():
    with endpoint(lambda request: "A") as server:
        result = label(server)
        with pytest.raises(TillerError, match="shown first 100% of the time"):
            label(server, 12)
        for count in 12, 60, 60:
            with pytest.raises(TillerError, match=r"no answer.*try another model$"):
                label(server, count)
    assert (result.unsure, result.orders_agree, result.first_side_picked) == (6, 0, 1)
    assert {each.value["first_wins"] for each in stored("f.db")} == {None}


@pytest.mark.slow
def test_a_judging_model_that_always_says_a_gives_eval_no_win_rate(models):
    with endpoint(lambda request: "A") as server, pytest.raises(TillerError, match="no answer that held"):
        options = {"prompts": tiny.prompts(4), "samples": 4, "max_new_tokens": 4, **server.options}
        tiller.eval(models["gpt2"], against=models["llama"], judge="llm:m", **options)


@pytest.mark.parametrize(("is_unsure", "ties"), [(True, 0), (False, 1)])
def test_a_contradiction_that_a_release_stored_as_a_tie_is_read_as_no_verdict(is_unsure, ties):
    tie = preference(Reply("p", "x"), Reply("p", "y"), 0.5)
    with Store(Path("f.db"), create=True) as store:
        store.add([[replace(tie, origin=Origin("llm:m", "model"), metadata={UNSURE: is_unsure})]])
    read = read_feedback(None, "data", Fit(data="f.db"), Reply)
    assert sum(each.value["first_wins"] == 0.5 for each in read) == ties


def test_another_server_gets_no_key_and_no_organisation(monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID":
        monkeypatch.setenv(name, "very-secret")
    with endpoint() as server:
        label(server, 1)
        server.answer = lambda request: (401, {}, {})
        with pytest.raises(TillerError, match=f"no key was sent.*OPENAI_BASE_URL={server.url}"):
            label(server, 2)
    assert len(server.headers) == 3 and "secret" not in str(server.headers)


@pytest.mark.parametrize(
    ("named", "url", "is_sent"),
    [
        ("", "https://api.openai.com/v1", True),
        ("", "http://api.openai.com/v1", False),
        ("", "https://api.openai.com.example/v1", False),
        ("", "https://notapi.openai.com/v1", False),
        ("https://mine.example/v1", "https://mine.example/v1/", True),
        ("https://mine.example/v1", "http://mine.example/v1", False),
        ("https://mine.example/v1", "https://api.openai.com/v1", False),
    ],
)
def test_where_the_key_is_meant_to_go(monkeypatch, named, url, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", named)
    assert bool(client.openai_key_for(url)) == is_sent


def test_a_spent_quota_is_not_waited_out():
    spent = 429, {"error": {"message": "No quota.", "code": "insufficient_quota"}}, {}
    with endpoint(failing_after(2, spent)) as server, pytest.raises(TillerError, match="add credit"):
        label(server, concurrency=1)
    assert len(server.requests) == 3


def test_a_redirect_is_not_followed():
    with endpoint() as other, endpoint(lambda _: (307, {}, {"Location": f"{other.url}/chat/completions"})) as server:
        with pytest.raises(TillerError, match="status 307"):
            label(server)
        assert other.requests == []


def test_a_model_that_reasons_gets_the_fields_that_it_takes():
    def answer(request):
        for name in {"max_tokens", "temperature"} & request.keys():
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'.", "param": name}}, {}
        return by_kindness(request)

    with endpoint(answer) as server:
        assert label(server).answered == 6
    last = server.requests[-1]
    assert last["max_completion_tokens"] == 2048 and [turn["role"] for turn in last["messages"]] == ["user"]
    assert "Prefer warm words." in last["messages"][0]["content"]


def test_a_question_that_ollama_cut_gets_no_verdict():
    def answer(request):
        read = min(len(request["messages"][0]["content"].split()), 300)
        return completion(by_kindness(request), usage={"prompt_tokens": read}, system_fingerprint="fp_ollama")

    data = [{"prompt": "word " * length, "responses": ["good", "dull"]} for length in (5, 200, 400)]
    with endpoint(answer) as server:
        result = tiller.label("f.db", data=data, teacher="llm:m", **server.options)
    assert result.unparsed == 1 and {len(each.items[0].prompt) for each in stored("f.db")} == {25, 1000}


@pytest.mark.parametrize("refusal", [FILTERED, completion(None, "content_filter")])
def test_a_reply_that_the_filter_refuses_gets_the_worst_verdict_unless_its_prompt_is_to_blame(refusal):
    pairs = [("p", "good"), ("p", "great vile"), ("vile", "good")]
    with endpoint(lambda request: refusal if "vile" in json.dumps(request) else by_kindness(request)) as server:
        data = [{"prompt": prompt, "completion": text} for prompt, text in pairs]
        assert tiller.score("llm:m", data=data, **server.options).scores == [2, 1, None]
        data = [{"prompt": "p", "responses": ["great vile", "dull"]}]
        tiller.label("f.db", data=data, teacher="llm:m", **server.options)
    (judgement,) = stored("f.db")
    assert judgement.items[int(1 - judgement.value["first_wins"])].text == "dull"


def test_a_rewards_url_is_waited_for_when_it_is_busy():
    replies = iter([(429, {}, SOON), (503, {}, SOON)] * 3 + [(200, {"scores": [0.25]}, {})])
    with endpoint(lambda request: next(replies)) as server:
        assert RemoteReward(server.url).score([{"prompt": "p", "completion": "x"}]).scores == [0.25]
