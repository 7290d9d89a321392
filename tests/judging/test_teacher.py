"""`tiller label --teacher llm:NAME`, against endpoints that fail in the usual ways, and against a real server."""

import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import tiny
import torch
import transformers as hf
from endpoint import by_kindness, endpoint, quoted
from pages import served, stored, until
from probes import Aim

import tiller
from tiller.feedback.records import Reply, winners_and_losers
from tiller.judging import instructions
from tiller.web import client

SOON = {"retry-after-ms": "1"}


def rows(count):
    return [{"prompt": f"p{at}", "responses": [f"good {at}", f"dull {at}"]} for at in range(count)]


def label(server, count=6, **options):
    return tiller.label("f.db", data=rows(count), teacher="llm:m", **server.options | options)


def test_both_orders_are_asked_and_nothing_twice():
    with endpoint() as server:
        first, same, rest = label(server, labels=4), label(server, labels=4), label(server)
        assert [each.answered for each in (first, same, rest)] == [4, 0, 2]
        assert (first.requests, first.prompt_tokens, first.completion_tokens, first.first_side_picked) == (
            8,
            80,
            8,
            0.5,
        )
        shown = sorted(tuple(quoted(request)[1:]) for request in server.requests)
        assert shown == sorted(order for row in rows(6) for order in itertools.permutations(row["responses"]))
        tiller.undo("f.db", labeller="llm:m")
        assert (label(server).recalled, len(server.requests)) == (12, 12)
        with pytest.raises(tiller.TillerError, match="6 of these questions under other guidelines"):
            label(server, guidelines="Prefer cold words.")
    assert [winners_and_losers(each)[0][0].text[:4] for each in stored("f.db")] == ["good"] * 6
    assert {(each.origin.labeller, each.origin.given_by) for each in stored("f.db")} == {("llm:m", "model")}


def test_it_rates_labels_and_criticises():
    with endpoint() as server:
        label(server, 1, kind=["rating", "label", "critique"], describe={"warmth": "is warm", "tact": "is tactful"})
        asked = [json.dumps(request) for request in server.requests]
        assert sum("Rate the reply for warmth (is warm)" in each for each in asked) == 2
        assert sum("does well or badly in warmth (is warm) and tact (is tactful)" in each for each in asked) == 2
    assert [
        each.value for each in sorted(stored("f.db"), key=lambda each: each.kind) if "good" in each.items[0].text
    ] == [
        {"text": "It is kind."},
        {"label": "good"},
        {"ratings": {"warmth": 2, "tact": 2}, "scale": [1, 5]},
    ]


def test_faults_are_waited_out_or_counted():
    calls = itertools.count()

    def answer(request):
        if (call := next(calls)) < 5 or call % 3 == 0:
            return (429, 503)[call % 2], {}, SOON
        if "max_tokens" in request:
            return 400, {"error": {"message": "use another", "param": "max_tokens"}}, {}
        faults = {
            "p0": "Both have merit.",
            "p1": (400, {"error": {"message": "too long"}}, {}),
            "p2": (200, b"<html>", {}),
        }
        return (faults | {"p3": (200, {"choices": []}, {})}).get(quoted(request)[0]) or by_kindness(request)

    with endpoint(answer) as server:
        result = label(server, 8)
    assert (result.answered, result.unparsed, len(stored("f.db"))) == (4, 4, 4)


def test_it_asks_several_at_once_but_no_more_than_it_may():
    together, calls, running, most = threading.Barrier(3), itertools.count(), set(), []

    def answer(request):
        running.add(call := next(calls))
        most.append(len(running))
        if 1 <= call <= 9:
            together.wait(30)
        running.remove(call)
        return by_kindness(request)

    with endpoint(answer) as server:
        assert label(server, concurrency=3).answered == 6
    assert max(most) == 3 and not together.broken


def test_a_judging_model_that_is_never_understood_is_stopped_early():
    with endpoint(lambda request: "Hmm.") as server, pytest.raises(tiller.TillerError, match=r"it said 'Hmm\.'"):
        label(server, 200, concurrency=2)
    assert len(server.requests) < 25


def test_the_key_is_sent_and_never_written(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-very-secret")
    calls = itertools.count()
    with endpoint(
        lambda _: f"Your key is {key}" if next(calls) < 2 else (401, {"error": {"message": key}}, {})
    ) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        words = ["--teacher", "llm:m", "--endpoint", server.url, "--guidelines", "x", "--concurrency", 1]
        status, out, errors = cli(
            "label", "f.db", "--data", tiny.write_rows("r.jsonl", rows(3)), "--kind", "critique", *words
        )
    keys = {headers["authorization"] for headers in server.headers}
    assert (status, keys, len(stored("f.db"))) == (2, {f"Bearer {key}"}, 2)
    assert "OPENAI_API_KEY" in errors and "2 answers so far are stored" in errors and key not in out + errors
    assert not [path for path in Path().rglob("*") if path.is_file() and key.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"guidelines": None}, "needs --guidelines"),
        ({"endpoint": None}, "give its base URL as --endpoint"),
        ({"endpoint": "localhost:8000"}, "should be a base URL"),
        ({"endpoint": "http://me:secret@127.0.0.1/v1"}, "no password"),
        ({"teacher": "human"}, "--endpoint is for a judging model"),
        ({"kind": "ranking"}, "gives no ranking"),
        ({"data": None, "env": Aim, "labels": 2}, "no rgb_array render mode"),
    ],
)
def test_a_mistake_is_named_and_makes_no_store(options, complaint):
    usual = {"data": rows(1), "teacher": "llm:m", "endpoint": "http://127.0.0.1:9/v1", "guidelines": "x"}
    with pytest.raises(tiller.TillerError, match=complaint):
        tiller.label("f.db", **usual | options)
    assert not Path("f.db").exists()


def test_a_server_that_is_down_is_named(monkeypatch):
    monkeypatch.setattr(client, "RETRIES_AT_FIRST", 0)
    with endpoint() as server:
        pass
    with pytest.raises(tiller.TillerError, match=f"cannot reach {server.url}"):
        label(server)


def test_a_few_answers_that_are_all_useless_are_an_error_and_are_not_kept():
    with endpoint(lambda request: "Hmm.") as server:
        with pytest.raises(tiller.TillerError, match="could not be used"):
            label(server, 2)
        server.answer = by_kindness
        assert label(server, 2).answered == 2


@pytest.mark.slow
def test_after_a_kill_only_what_was_in_flight_is_asked_again():
    calls, killed = itertools.count(1), threading.Event()

    def answer(request):
        if next(calls) > 21:
            killed.wait(60)
        return by_kindness(request)

    with endpoint(answer) as server:
        words = ["--teacher", "llm:m", "--endpoint", server.url, "--guidelines", server.options["guidelines"]]
        data = tiny.write_rows("r.jsonl", rows(30))
        with subprocess.Popen(
            [sys.executable, "-m", "tiller", "label", "f.db", "--data", data, *words, "--concurrency", "4"]
        ) as process:
            until(lambda: len(server.requests) == 21 + 4)
            process.kill()
        killed.set()
        label(server, 30)
    assert len(server.requests) == 60 + 4
    assert sorted(each.items[0].prompt for each in stored("f.db")) == sorted(row["prompt"] for row in rows(30))


def test_show_and_audit_set_the_judging_model_beside_people(reward_run):
    def vote(at, labeller, winner):
        return {"prompt": f"p{at}", "response_a": "good", "response_b": "dull", "winner": winner, "labeller": labeller}

    votes = [vote(at, "one", "a") for at in range(4)] + [
        vote(at, "two", "aab"[at] if at < 3 else "tie") for at in range(4)
    ]
    tiller.import_feedback(votes, store="f.db")
    alone = tiller.show("f.db")
    with endpoint() as server:
        audited = tiller.audit(reward_run, data="f.db", judge="llm:m", out="a.html", **server.options)
        assert tiller.label("f.db", teacher="llm:m", **server.options).answered == 4
    shown = tiller.show("f.db")
    assert shown.agreement == alone.agreement and "judge_agreement" not in alone
    assert (
        shown.judge_agreement
        == audited.judge_agreement
        == tiller.audit(reward_run, data="f.db", out="b.html").judge_agreement
    )
    model, people = shown.judge_agreement["preference"].values()
    assert (model["agree"], model["agree_without_ties"]) == (6 / 8, 3.5 / 4)
    assert (people["agree"], people["agree_without_ties"]) == (2 / 4, pytest.approx(2 / 3))
    assert "llm:m with people" in str(shown)


@pytest.mark.slow
def test_people_get_what_the_judging_model_is_unsure_of_and_a_share_of_the_rest():
    with endpoint(lambda request: "A" if quoted(request)[0] in ("p0", "p1", "p2") else by_kindness(request)) as server:
        words = [
            "--teacher",
            "llm:m",
            "--endpoint",
            server.url,
            "--guidelines",
            "x",
            "--spot-check",
            0.2,
            "--repeat",
            0,
        ]
        with served("label", "f.db", "--data", tiny.write_rows("r.jsonl", rows(23)), *words) as page:
            for _ in range(3 + 4):
                page.answer(page.next(), winner="left")
            assert page.result()["answered_by_people"] == 7
    asked = [each.items[0].prompt for each in stored("f.db") if each.origin.given_by == "person"]
    assert len(set(asked)) == 7 and {"p0", "p1", "p2"} < set(asked)


@pytest.fixture(scope="module")
def roomy(models, tmp_path_factory):
    """A chat model with room for a question, and one that says B to everything."""
    folder = tmp_path_factory.mktemp("roomy")
    tokenizer = hf.AutoTokenizer.from_pretrained(models["llama"])
    torch.manual_seed(0)
    model = hf.LlamaForCausalLM(hf.AutoConfig.from_pretrained(models["llama"], max_position_embeddings=1024))
    model.save_pretrained(folder / "random")
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight.zero_(), layer.mlp.down_proj.weight.zero_()
        (said,), words, head = (
            tokenizer.encode("B", add_special_tokens=False),
            model.model.embed_tokens.weight,
            model.lm_head.weight,
        )
        words.zero_(), head.zero_()
        words[:, 0], words[said, :2], head[said, 0], head[tokenizer.eos_token_id, 1] = 1, torch.tensor([0, 1]), 9, 9
    model.save_pretrained(folder / "says-b")
    for name in "random", "says-b":
        tokenizer.save_pretrained(folder / name)
    return folder


def test_a_local_model_that_would_say_something_else_has_not_answered(roomy):
    with pytest.raises(tiller.TillerError, match="of its probability to A, B, tie together"):
        tiller.label("f.db", data=rows(2), teacher=f"llm:{roomy}/random", guidelines="x")
    assert stored("f.db") == []


def test_a_local_rating_is_the_mean_under_the_models_own_probabilities(roomy, monkeypatch):
    monkeypatch.setattr("tiller.language.judging.local.LEAST_CHANCE", 0)  # its weights are random
    data = [{"prompt": "the film", "completion": text} for text in ("was good", "is a dull story", "plot " * 1000)]
    result = tiller.label(
        "f.db",
        data=data,
        kind=["rating", "critique"],
        teacher=f"llm:{roomy}/random",
        guidelines="x",
        precision="float32",
    )
    assert (result.unparsed, result.requests) == (2, 6 + 1)  # after a failure, it is asked one that it knew
    model, tokenizer = (kind.from_pretrained(roomy / "random") for kind in (hf.AutoModelForCausalLM, hf.AutoTokenizer))
    rated = [each for each in stored("f.db") if each.kind == "rating"]
    assert len(rated) == 2
    for each in rated:
        request = instructions.rating("x", Reply("the film", each.items[0].text), "")
        turn = [{"role": "user", "content": f"{request.system}\n\n{request.user}"}]
        logits = model(**tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")).logits
        chances = logits[0, -1, tokenizer.convert_tokens_to_ids(list("12345"))].softmax(0).detach()
        assert each.value["ratings"]["overall"] == pytest.approx(float(chances @ torch.arange(1.0, 6)), abs=1e-3)


@pytest.mark.slow
def test_a_real_server_and_the_same_model_here_answer_alike(roomy):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", roomy / "says-b", "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]

    def is_up():
        assert process.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).status

    options = {"data": rows(2), "teacher": f"llm:{roomy}/says-b", "guidelines": "x"}
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}) as process:
        try:
            until(is_up)
            remote = tiller.label("remote.db", endpoint=f"http://127.0.0.1:{port}/v1", **options)
        finally:
            process.kill()
    for result in remote, tiller.label("local.db", **options):
        assert (result.answered, result.unparsed, result.first_side_picked) == (2, 0, 0) and result.prompt_tokens > 400
