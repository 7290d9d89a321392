"""Answering in a real browser, and never by accident."""

import time
from dataclasses import replace

import pytest
import tiny
from pages import about_text, question, served_here, stored, until
from playwright.sync_api import expect
from screens import MARKUP, give, inspect, press, ready, sign_in

import tiller
from tiller.online.from_files import questions_in
from tiller.settings.people import Label

LONG = "\n\n".join(f"Paragraph {at} of a long reply." for at in range(60))
DESCRIBED = {"tone": "a lovely story", "plot": "the plot"}


def stays(page, ticket):
    page.wait_for_timeout(200)
    assert ready(page) == ticket and stored("f.db") == []


@pytest.mark.screen("firefox-phone")
def test_each_kind_of_text_feedback_lands_and_changes_the_next_fit(page, models, monkeypatch):
    monkeypatch.setattr(
        "tiller.language.critiques.reader.LEAST_LOG_ODDS", 0
    )  # the classifier is random, and never sure
    answers = {
        "preference": (["ArrowRight"], None),
        "ranking": (["2", "1", "Enter"], None),
        "rating": (["5", "2", "Enter"], None),
        "label": (["b"], None),
        "critique": (["Control+Enter"], "a lovely story"),
        "correction": (["Control+Enter"], " great"),
        "demonstration": (["Control+Enter"], " a good plot"),
    }
    replies = {kind: [" was dull", MARKUP][: 1 + (kind in ("preference", "ranking"))] for kind in answers}
    questions = [question(kind, "the film", *replies[kind]) for kind in answers]
    questions[2] = replace(questions[2], context={"objectives": DESCRIBED})
    with served_here(questions, guidelines=MARKUP) as client:
        page.goto(client.address)
        expect(page.locator("#guidelines")).to_have_text(MARKUP)
        inspect(page, "welcome")
        sign_in(page, client)
        expect(page.locator(".reply")).to_have_count(2)
        shown = page.locator(".reply").all_text_contents()
        assert MARKUP in shown and page.locator("img").count() == 0
        if "phone" in page.screen:
            assert page.locator("#guide").bounding_box()["y"] < page.locator("#stage").bounding_box()["y"]
        for kind, (keys, text) in answers.items():
            ready(page, kind)
            inspect(page, kind)
            give(page, kind, *keys, text=text)
        expect(page.get_by_text("Every question is answered")).to_be_visible()
        inspect(page, "done")
    found = {each.kind: each for each in stored("f.db")}
    assert list(found) == list(answers) and {each.origin.labeller for each in found.values()} == {"tester"}
    assert ([item.text for item in found["preference"].items], found["preference"].value) == (shown, {"first_wins": 0})
    assert found["rating"].value == {"ratings": {"tone": 5, "plot": 2}, "scale": [1, 5]}
    assert found["correction"].items[0].text.replace(" great", "") == found["correction"].items[1].text

    if page.screen != "chromium-desktop":  # every browser has stored the same
        return
    tiny.write_rows("base.jsonl", tiny.pairs(6))
    fitting = {"model": models["bert"], "backbone": "frozen", "held_out": 0, "describe": DESCRIBED}
    fitting |= {"embedder": models["bert"], "sentiment": models["classifier"], "weigh_labellers": False}
    scores = []
    for left in range(len(answers), -1, -1):
        run = tiller.fit(data=["base.jsonl", "f.db"][: 1 + bool(left)], **fitting).run
        scores.append(tuple(tiller.load_reward(run).score(["the film"] * 2, shown)))
        if left:
            tiller.undo("f.db", last=1)
    assert len(set(scores)) == len(answers) + 1


def test_reading_and_selecting_give_no_answer(page):
    with served_here([question("preference", LONG, LONG, "```\n" + "wide " * 99 + "\n```")]) as client:
        sign_in(page, client)
        ticket = ready(page)
        expect(page.locator(".prompt p").first).to_be_in_viewport()
        press(page, *["ArrowDown"] * 4)
        until(lambda: page.evaluate("scrollY") > 0)
        word = page.locator(".sides .markdown").get_by_text("Paragraph 3 of")
        word.tap() if page.screen == "chromium-phone" else word.click()
        word.dblclick(position={"x": 20, "y": 10})
        if "firefox" in page.screen:  # its driver can only click twice
            word.drag_to(word, source_position={"x": 1, "y": 10}, target_position={"x": 150, "y": 10})
        assert page.evaluate("getSelection().toString()").startswith("Paragraph")
        press(page, "Shift+ArrowRight")
        page.locator("pre").click()
        press(page, "ArrowRight")
        stays(page, ticket)
        page.get_by_role("button", name="Tie").click()
        expect(page.locator("#recorded")).to_have_text("Recorded: Tie")
        expect(page.get_by_role("button", name="Undo")).to_be_in_viewport()


@pytest.mark.screen("chromium-desktop")
def test_a_double_click_an_undo_and_a_dead_server_lose_and_add_nothing(page):
    texts = [f"reply {at}" for at in range(4)]
    with served_here([question("label", "p0", "x"), question("ranking", "p1", *texts), *about_text(2)]) as client:
        sign_in(page, client)
        ready(page)
        page.get_by_role("button", name="Good").dblclick(delay=400)
        expect(page.locator("#count")).to_have_text("1 of 4")
        shown = page.locator(".reply").all_text_contents()
        give(page, "ranking", *"dcba", "Enter")
        expect(page.locator("#count")).to_have_text("2 of 4")
    expect(page.get_by_role("alert")).to_contain_text("No connection")
    press(page, "u")
    expect(page.get_by_text("You undid: Best first: D, C, B, A")).to_be_visible()
    assert page.locator(".reply").all_text_contents() == shown
    give(page, "ranking", "Backspace", "Backspace", *"ab", "Enter")
    give(page, "preference", "t")  # it was preloaded
    expect(page.get_by_role("alert")).to_contain_text("2 unsent answers")
    expect(page.locator("#recorded")).to_have_text("Not sent yet: Tie")
    page.evaluate("addEventListener('beforeunload', (event) => event.stopImmediatePropagation(), true)")
    page.goto("about:blank")
    with served_here(port=client.port) as client:
        page.goto(client.address)
        expect(page.locator("#count")).to_have_text("3 of 4")
        expect(page.get_by_role("alert")).to_be_hidden()
    assert [each.kind for each in stored("f.db")] == ["label", "ranking", "preference"]
    assert [item.text for item in stored("f.db")[1].items] == [shown[at] for at in (3, 2, 0, 1)]


@pytest.mark.screen("chromium-desktop")
def test_several_undos_bring_each_question_back(page):
    with served_here(about_text(4, "label")) as client:
        sign_in(page, client)
        for key in "gnb":
            give(page, "label", key)
        press(page, *"uuu")
        expect(page.locator("#count")).to_have_text("0 of 4")
        for words in "Good", "Neutral", "Bad":
            expect(page.get_by_text(f"You undid: {words}")).to_be_visible()
            give(page, "label", "g")
        expect(page.locator("#count")).to_have_text("3 of 4")


def test_a_correction_shows_its_changes_and_outlives_a_reload(page):
    with served_here([question("label", "p", "x"), question("correction", "q", f"one two\n\n{LONG}")]) as client:
        sign_in(page, client)
        give(page, "label", "g")
        ready(page, "correction")
        press(page, "Control+Home", "Delete", "Delete", "Delete", *"us")
        expect(page.get_by_role("button", name="Skip").locator("kbd")).to_be_hidden()
        expect(page.locator("#undo kbd")).to_be_hidden()
        expect(page.locator("#count")).to_have_text("1 of 2")
        page.reload()
        box = page.locator("textarea")
        expect(box).to_have_value(f"us two\n\n{LONG}")
        assert [page.locator(tag).all_text_contents() for tag in ("del", "ins")] == [["one"], ["us"]]
        assert box.evaluate("box => box.scrollHeight <= box.clientHeight + 1")
        press(page, "Escape", "u")
        give(page, "label", "b")
        expect(box).to_have_value(f"us two\n\n{LONG}")
        give(page, "correction", "Control+Enter")
        expect(page.locator("#count")).to_have_text("2 of 2")
    assert [each.value.get("label") or each.items[0].text[:6] for each in stored("f.db")] == ["bad", "us two"]


@pytest.mark.screen("chromium-desktop")
def test_a_correction_edits_removes_and_adds_tool_calls(page):
    calls = [{"id": name, "function": {"name": name, "arguments": '{"order": 1}'}} for name in ("refund", "delete")]
    row = {"prompt": "Refund order 2.", "completion": [{"role": "assistant", "content": None, "tool_calls": calls}]}
    with served_here(questions_in([[row]], Label("unused", kind=["correction"]), None)) as client:
        sign_in(page, client)
        ticket = ready(page)
        page.get_by_role("button", name="Remove").last.click()
        page.get_by_label("Arguments").fill('{"order": 2')
        press(page, "Control+Enter")
        expect(page.locator(".check")).to_contain_text("arguments of refund should be a JSON object")
        stays(page, ticket)
        page.get_by_label("Arguments").fill('{"order": 2}')
        page.get_by_role("button", name="Add a call").click()
        page.keyboard.type("say_sorry")
        page.reload()
        ready(page)
        inspect(page, "calls")
        give(page, "correction", "Control+Enter")
        better, worse = (item.as_json()["tool_calls"] for item in until(lambda: stored("f.db"))[0].items)
    assert [tuple(call["function"].values()) for call in better] == [("refund", '{"order": 2}'), ("say_sorry", "{}")]
    assert [call["id"] for call in worse] == ["refund", "delete"] and better[0]["id"] == "refund"


@pytest.mark.screen("chromium-desktop")
def test_the_checks_of_these_tests_can_fail(page):
    with served_here() as client:
        page.goto(client.address)
        page.evaluate("console.error('wrong'); fetch('absent').then(() => (document.title = 'done'))")
        expect(page).to_have_title("done")
    assert len(page.faults.found) == 2
    page.faults.found.clear()


@pytest.mark.screen("chromium-desktop")
def test_an_empty_unchanged_or_partial_answer_gets_a_check(page):
    with served_here([question("correction", "p", "x"), question("rating", "p", "x", objectives=DESCRIBED)]) as client:
        sign_in(page, client)
        ticket = ready(page)
        for keys, words in ([], "changed nothing"), (["Control+a", "Delete"], "is empty"):
            press(page, *keys, "Control+Enter", "Control+Enter")
            expect(page.locator(".check")).to_contain_text(words)
            stays(page, ticket)
        inspect(page, "check")
        give(page, "correction", "y")
        ready(page, "rating")
        press(page, "4", "Enter", "Enter")
        expect(page.locator(".check")).to_contain_text("You have not rated: plot")
        give(page, "rating", "y")
        expect(page.locator("#count")).to_have_text("2 of 2")
    assert stored("f.db")[0].items[0].text == "" and stored("f.db")[1].value["ratings"] == {"tone": 4}


@pytest.mark.screen("chromium-desktop")
def test_a_skip_is_not_called_done_and_a_closed_tab_frees_its_questions(page):
    with served_here(about_text(4, "label")) as client:
        sign_in(page, client)
        ready(page)
        second = page.context.new_page()
        second.goto(client.address)
        expect(second.locator(".prompt .source")).to_have_text("p2")
        if "firefox" in page.screen:  # it often ends a tab before its last request has left, and then holds lapse
            second.evaluate("dispatchEvent(new Event('pagehide'))")
            second.wait_for_timeout(1000)
        second.close(run_before_unload="chromium" in page.screen)  # or it is not told that it closes
        began = time.monotonic()
        page.bring_to_front()
        page.set_default_timeout(60_000)
        for _ in range(4):
            give(page, "label", "s")
        assert time.monotonic() - began < 25  # they would lapse after 30 s
        expect(page.get_by_text("Nothing for you just now")).to_be_visible()
        expect(page.locator("#count")).to_have_text("0 of 4")
        assert len(client.take("another", count=5)) == 4
