"""Best-of-n, rejection sampling and `tiller serve`."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from pages import Client, until

import tiller
from tiller.feedback.records import Reply
from tiller.labelling.server import listening
from tiller.language.serving import client as reward_client
from tiller.language.serving.server import Batcher, make_app


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_best_of_gives_each_prompts_best_reply(models):
    offered = []

    def by_length(completions):
        offered.extend(completions)
        return list(map(len, completions))

    result = tiller.generate(models["gpt2"], ["the film", "it is"], best_of=5, reward=by_length, max_new_tokens=6)
    assert len(set(offered)) == 10 and result.replies == [max(offered[:5], key=len), max(offered[5:], key=len)]
    assert result.scores == list(map(len, result.replies))
    with pytest.raises(tiller.TillerError, match="needs a --reward"):
        tiller.generate(models["gpt2"], "the", best_of=2)


def test_kept_replies_go_to_sft_with_their_other_columns(models, reward_run):
    def asked(at):
        return [{"role": "user", "content": f"the film {at}"}]

    replies = " dull bad", " good lovely"
    data = [
        {"prompt": asked(at), "completion": text, "id": 2 * at + side, "lang": "en"}
        for at in range(3)
        for side, text in enumerate(replies)
    ]
    scores = tiller.score(reward_run, data=data, keep="best", out="best.jsonl").scores
    assert lines("best.jsonl") == [
        {**data[at], "completion": [{"role": "assistant", "content": replies[1]}], "score": scores[at]}
        for at in (1, 3, 5)
    ]
    assert tiller.sft(model=models["llama"], data="best.jsonl", held_out=0).trained_on == 3
    assert tiller.score(reward_run, data=data, min_score=sorted(scores)[2], out="most.jsonl").kept == 4
    with pytest.raises(tiller.TillerError, match="no reply scores 99"):
        tiller.score(reward_run, data=data, min_score=99, out="none.jsonl")


@pytest.mark.parametrize("answer", [4, "4"])
def test_a_check_keeps_the_right_answers(answer, models):
    data = [{"prompt": "2 + 2", "completion": f"It is {said}.", "answer": answer} for said in (3, 4)]
    tiller.score("numeric", data=data, min_score=1, out="right.jsonl")
    assert lines("right.jsonl") == [{**data[1], "score": 1}]
    assert tiller.sft(model=models["gpt2"], data="right.jsonl", held_out=0).trained_on == 1


def test_requests_that_wait_are_scored_together(reward_run):
    model = tiller.load_reward(reward_run)
    batcher, texts = Batcher(model), [f" good {'bad ' * count}" for count in range(6)]

    async def all_at_once():
        return await asyncio.gather(*(batcher.score([Reply("the", text)]) for text in texts))

    found = [answer["scores"][0] for answer in asyncio.run(all_at_once())]
    assert found == pytest.approx(model.score(["the"] * 6, texts), abs=1e-4) and batcher.counts["batches"] == 2


def test_align_gets_the_same_rewards_from_a_server_and_records_no_token(models, reward_run, monkeypatch):
    options = {"model": models["llama"], "prompts": tiny.prompts(8), "chat": True, "steps": 2, "max_new_tokens": 5}
    monkeypatch.setattr(reward_client, "MOST_BYTES", 1000)
    monkeypatch.setattr("tiller.web.client.RETRIES_AT_FIRST", 0)
    monkeypatch.setenv("TILLER_TOKEN", "open-sesame")
    with listening(make_app(Batcher(tiller.load_reward(reward_run))), "127.0.0.1", 0) as address:
        monkeypatch.delenv("TILLER_TOKEN")
        with pytest.raises(tiller.TillerError, match="needs its token"):
            tiller.align(reward=address.partition("#")[0], **options)
        there = tiller.align(reward=address, out="there", **options)
    here = tiller.align(reward=reward_run, **options)
    for name in "reward", "beyond_fit":
        assert tiny.log(there.run)[0][name] == pytest.approx(tiny.log(here.run)[0][name], abs=1e-4)
    assert not [path for path in Path("there").rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]
    with pytest.raises(tiller.TillerError, match="cannot reach"):
        tiller.align(reward=address, **options)


def test_the_command_serves_on_the_pages_terms(reward_run):
    command = [sys.executable, "-m", "tiller", "serve", reward_run, "--port", "0", "--json"]
    with Path("log").open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        try:
            client = Client(until(lambda: re.search(r"Serving at (\S+)\n", Path("log").read_text()))[1])
            body = {"prompts": ["the", "the"], "completions": [" good", " bad"]}
            status, answer = client.send("/api/score", body)
            assert (status, answer["scores"]) == (200, pytest.approx(tiller.load_reward(reward_run)(**body), abs=1e-4))
            assert client.send("/api/score", body, Origin="http://other.example")[0] == 403
            assert client.send("/api/score", body, Host="other.example")[0] == 403
            for bad in {}, {"rows": [{"x": 1}]}, body | {"prompts": ["one"]}, {"rows": [{"prompt": 1, "reply": []}]}:
                assert client.send("/api/score", bad)[0] == 422
            process.send_signal(signal.SIGINT)
            assert json.loads(process.communicate(timeout=60)[0]) == {"requests": 1, "replies": 2, "batches": 1}
        finally:
            process.kill()
