"""The overview, links, and questions whose answers are known."""

import re
from pathlib import Path

import pytest
import tiny
from pages import LEAD, about_text, question, served, served_here, stored

import tiller
from tiller.feedback.records import Judgement, Reply
from tiller.labelling.lead.known import known_questions
from tiller.labelling.views.markdown import as_tree


def pick(client, name, text):
    shown = client.next(name)
    client.answer(shown, name, winner="left" if shown["sides"][0]["text"] == text else "right")


def test_the_overview_gives_each_labellers_habits_and_reserves_nothing():
    with served_here(about_text(30), answers_each=3) as client:
        lefts = []
        for _ in range(30):
            pick(client, "ann", "second")
            pick(client, "bo", "second")
            shown = client.next("lazy")
            lefts.append(shown["sides"][0]["text"] == "second")
            client.answer(shown, "lazy", winner="left")
        found = client.lead("overview")
        ann, _, lazy = found["labellers"]
        assert (ann["answers"], ann["holding"], ann["picks_longer"]["share"], lazy["picks_a"]["share"]) == (30, 0, 1, 1)
        assert lazy["agreement"]["share"] == pytest.approx(sum(lefts) / 30) and 0 < ann["seconds"] < 5
        assert ann["agreement"]["share"] == pytest.approx((30 + sum(lefts)) / 60)
        assert len(found["disputed"]) == min(10, lefts.count(False))
        assert all(each["votes"] == {"B is best": ["ann", "bo"], "A is best": ["lazy"]} for each in found["disputed"])

        assert client.lead("answers", words="")["more"] and client.lead("answers", words="prompt")["answers"] == []
        (answer,) = client.lead("answers", words="P17", labeller="LAZY")["answers"]
        assert client.lead("withdraw", receipt=answer["receipt"], labeller="lazy")["withdrawn"]
        assert client.lead("overview")["progress"]["left"] == 1 and len(stored("f.db")) == 89
        assert client.take("lazy") == []
        assert client.next("new")["prompt"] == "p17"


def test_a_link_answers_under_one_name_until_it_is_revoked(monkeypatch):
    monkeypatch.setenv("TILLER_TOKEN", "shared")

    def status(token, name):
        return client.send("/api/questions", {"labeller": name}, Authorization=f"Bearer {token}")[0]

    with served_here(about_text(9)) as client:
        own = client.lead("link", labeller="Ann")["token"]
    with served_here() as client:
        assert [status(own, "ann"), status(own, "bo"), status("shared", "ANN "), status("shared", "bo")] == [
            200,
            403,
            403,
            200,
        ]
        for token in own, "shared":
            assert client.send("/api/lead/overview", Authorization=f"Bearer {token}")[0] == 403
        client.lead("revoke", labeller="ann")
        assert [status(own, "ann"), status("shared", "ann")] == [403, 403]
        assert client.send("/api/live", Authorization=f"Bearer {own}")[0] == 403
        new = client.lead("link", labeller="Ann")["token"]
        assert [status(new, "ann"), status(own, "ann")] == [200, 401]
    assert not any(secret.encode() in Path("f.db").read_bytes() for secret in (new, LEAD))
    tiller.erase("f.db", labeller="ann")
    assert b"Ann" not in Path("f.db").read_bytes()


def test_a_store_with_links_stays_locked_when_it_is_served_without_them():
    with served_here(about_text(1), links=["ann"]):
        pass
    with served_here() as client:
        assert client.send("/api/questions", {"labeller": "anyone"})[0] == 401


def test_the_whole_of_a_ranking_counts():
    known = known_questions([Judgement("ranking", tuple(Reply("k", text) for text in "1234"), {})], ["ranking"])
    with served_here([*known, *(question("ranking", f"p{at}", *"1234") for at in range(9))], answers_each=2) as client:
        for name, order in [("ann", "1234"), ("bo", "1432")] * 10:
            if shown := next(iter(client.take(name)), None):
                texts = [side["text"] for side in shown["sides"]]
                client.answer(shown, name, order=list(map(texts.index, order)))
        found = client.lead("overview")
    assert [(each["known"]["share"], each["agreement"]["share"]) for each in found["labellers"]] == [(1, 0.5), (0, 0.5)]
    assert len(found["disputed"]) == 9 and tiller.show("f.db").agreement["pairs in rankings"]["repeated"] == 9 * 6


def test_the_overview_needs_its_token_on_loopback_too():
    with served_here([question("label", "p", "x")]) as client:
        assert client.send("/api/lead/overview")[0] == 403


@pytest.mark.slow
def test_known_answers_check_each_labeller_and_stay_out_of_training():
    work = [{"prompt": f"p{at}", "responses": ["good", "dull"]} for at in range(20)]
    known = [{"prompt": f"k{at}", "chosen": "good", "rejected": "dull"} for at in range(2)]
    files = "--data", tiny.write_rows("r.jsonl", work), "--known", tiny.write_rows("k.jsonl", known)
    with served("label", "f.db", *files, "--answers-each", 2, "--labels", 40, "--links", "ann", "bo") as client:
        tokens = dict(re.findall(r"link for (\w+): \S+token=(\S+)", client.log.read_text()))
        assert client.send("/api/about")[0] == 401
        for _ in range(22):
            for name, liked in ("ann", "good"), ("bo", "dull"):
                signed = {"Authorization": f"Bearer {tokens[name]}"}
                (shown,) = client.send("/api/questions", {"labeller": name}, **signed)[1]["questions"]
                assert shown.keys() == {"ticket", "kind", "prompt", "sides"}
                answer = {"winner": "left" if shown["sides"][0]["text"] == liked else "right"}
                client.send("/api/answer", {"labeller": name, "ticket": shown["ticket"], "answer": answer}, **signed)
        result = client.result()
    assert result["known_answers"] == {"ann": {"right": 2, "asked": 2}, "bo": {"right": 0, "asked": 2}}
    assert [each.items[0].prompt[0] for each in stored("f.db")] == ["p"] * 40
    with pytest.raises(tiller.TillerError, match="contradicts"):
        tiller.label("f.db", known=[*known, known[0] | {"chosen": "dull", "rejected": "good"}])
    with pytest.raises(tiller.TillerError, match="a kind that is asked"):
        tiller.label("f.db", known=known, kind="label")


@pytest.mark.parametrize("text", ["2*3*4", "a*b + c*d", "x**2 + y**2", "call __init__ or my_own_name"])
def test_markdown_leaves_arithmetic_and_names_alone(text):
    assert as_tree(f"{text} is *right*") == [["p", {"dir": "auto"}, f"{text} is ", ["em", {}, "right"]]]


def test_markdown_has_no_way_to_reach_anything():
    def attributes(nodes):
        return {key for node in nodes if isinstance(node, list) for key in (node[0], *node[1], *attributes(node[2:]))}

    text = (
        "[a](https://a.invalid) ![b](https://b.invalid/x.png) <https://c.invalid> <img src=x>\n\n[d]: https://d.invalid"
    )
    tree = as_tree(text)
    assert attributes(tree) == {"p", "dir", "u", "small"}
    assert all(f"{name}.invalid" in str(tree) for name in "abcd") and "<img src=x>" in str(tree)
