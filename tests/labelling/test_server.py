import json
from pathlib import Path

import pytest
import tiny
from pages import about_text, served, served_here, stored

import tiller
from tiller.web import server


def page(count=3, kind="preference", **options):
    return served_here(about_text(count, kind), **options)


def test_sides_are_shuffled_and_the_answer_follows_the_text():
    with page(40) as client:
        places = []
        for _ in range(40):
            question = client.next()
            assert question.keys() == {"ticket", "kind", "prompt", "sides"}
            places.append(question["sides"].index({"text": "first"}))
            assert client.answer(question, winner=["left", "right"][places[-1]])[0] == 200
        assert client.take() == []
    assert set(places) == {0, 1}
    assert [each.items[each.value["first_wins"] == 0].text for each in stored("f.db")] == ["first"] * 40


def test_a_retry_counts_once_even_after_an_undo():
    with page(1) as client:
        question = client.next()
        for winner in "left", "left", "right":
            assert client.answer(question, winner=winner)[1]["progress"]["answered"] == 1
        assert [each.value for each in stored("f.db")] == [{"first_wins": 1}]
        client.send("/api/undo", {"labeller": "another", "ticket": question["ticket"]})
        assert len(stored("f.db")) == 1
        for _ in range(2):
            (again,) = client.send("/api/undo", {"labeller": "ONE", "ticket": question["ticket"]})[1]["questions"]
        assert client.answer(question, winner="left")[1]["progress"]["answered"] == 0
        assert again["sides"] == question["sides"]
        client.answer(again, winner="tie")
        assert client.answer({"ticket": question["ticket"] + ".2"}, winner="left")[0] == 422
    assert [each.value for each in stored("f.db")] == [{"first_wins": 0.5}]


def test_labellers_get_different_questions_but_for_the_repeats():
    with page(30, repeat=0.25) as client:
        for _ in range(12):
            taken = {name: client.next(name) for name in ("one", "two")}
            for name, question in taken.items():
                client.answer(question, name, winner="tie")
    askers = {}
    for each in stored("f.db"):
        askers.setdefault(each.items[0].prompt, []).append(each.origin.labeller)
    assert [sorted(names) for names in askers.values() if len(names) > 1] == [["one", "two"]] * 6


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "another.invalid"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Length": "1000001"}, 413),
    ],
)
def test_other_sites_and_large_requests_are_refused(headers, status):
    with page() as client:
        body = {"labeller": "one", "ticket": client.next()["ticket"], "answer": {"winner": "left"}}
        assert client.send("/api/answer", body, **headers)[0] == status
        assert stored("f.db") == []
        assert client.send("/api/answer", body, Origin=client.address.rstrip("/"))[0] == 200


def test_off_loopback_a_token_is_required(monkeypatch):
    listen = server.socket.create_server  # the test's own socket stays on loopback
    monkeypatch.setattr(server.socket, "create_server", lambda *_, **__: listen(("127.0.0.1", 0)))
    monkeypatch.setattr(server.ipaddress.IPv4Address, "is_loopback", False)
    with page(host="0.0.0.0") as client:
        token = client.address.partition("#token=")[2]
        assert len(token) > 20
        offers = "", "Bearer wrong", f"Bearer {token}"
        assert [client.send("/api/about", Authorization=offer)[0] for offer in offers] == [401, 401, 200]


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("preference", {"label": "good"}),
        ("ranking", {"order": [0, 0]}),
        ("rating", {"ratings": {"overall": 9}}),
        ("rating", {"ratings": {"unasked": 3}}),
        ("critique", {"text": "  "}),
        ("critique", {"text": "half a character \ud83d"}),
        ("correction", {"actions": [1]}),
        ("correction", {"text": "only"}),
    ],
)
def test_an_answer_that_does_not_fit_is_named_and_not_stored(kind, answer):
    with page(1, kind) as client:
        status, reply = client.answer(client.next(), **answer)
        assert (status, bool(reply["error"])) == (422, True)
        assert client.answer({"ticket": "1.00.00"}, skip=True)[0] == 422
        assert client.send("/api/answer", b"{not json")[0] == 422
    assert stored("f.db") == []


@pytest.mark.slow
def test_answers_and_tickets_outlive_a_kill():
    tiny.write_rows("r.jsonl", [{"prompt": f"p{at}", "response_a": "x", "response_b": "y"} for at in range(3)])
    with served("label", "f.db", "--data", "r.jsonl", "--licence", "consented") as client:
        first, second = client.take(count=2)
        client.answer(first, winner="left")
    with served("label", "f.db", "--data", "r.jsonl") as client:
        for question in first, second:
            client.answer(question, winner="left")
        assert client.result(interrupt=True)["answered"] == 1
    found = stored("f.db")
    assert [each.items[0].text for each in found] == [each["sides"][0]["text"] for each in (first, second)]
    assert (found[0].origin.licence, found[0].origin.given_by) == ("consented", "person")


def test_erasing_reaches_the_record_of_who_answered():
    with page(2, "label") as client:
        client.answer(client.next("leaver"), "leaver", label="good")
        client.answer(client.next("leaver"), "leaver", skip=True)
    tiller.erase("f.db", labeller="leaver")
    assert b"leaver" not in Path("f.db").read_bytes()
    with page(2, "label") as client:
        assert len(client.take(count=5)) == 2


def test_a_blind_review_finds_the_better_policy_and_stays_out_of_training(models):
    aligning = {"prompts": tiny.prompts(8), "steps": 12, "lr": 0.01, "kl_beta": 0, "max_new_tokens": 6}
    Path("kind.py").write_text(
        f"def kindness(completions, **_):\n return [sum(map(c.count, {tiny.KIND})) for c in completions]"
    )
    tiller.align(model=models["gpt2"], reward="kind.py:kindness", out="tuned", **aligning)
    with served("label", "f.db", "--compare", "tuned", "--labels", 12, "--repeat", 0) as client:
        for _ in range(12):
            question = client.next()
            assert "tuned" not in json.dumps(question) and [side.keys() for side in question["sides"]] == [{"text"}] * 2
            left, right = tiny.kindness(None, [side["text"] for side in question["sides"]])
            client.answer(question, winner="tie" if left == right else "left" if left > right else "right")
        result = client.result()
    assert result["win_rate"] == result["claimed_win_rate"] > 0.75
    assert result["win_rate_interval"][0] < result["win_rate"] and result["reward_model_agrees"] == 1
    fitting = {"data": "f.db", "model": models["bert"], "backbone": "frozen", "held_out": 0}
    with pytest.raises(tiller.TillerError, match="no feedback"):
        tiller.fit(**fitting)
    with pytest.raises(tiller.TillerError, match="no judgements"):
        tiller.export("f.db", out="pairs.jsonl", format="trl")
    assert tiller.fit(**fitting, include_reviews=True).trained_on > 0
