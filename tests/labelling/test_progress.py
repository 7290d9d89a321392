"""The store is the one record of who holds and has answered what."""

import random
import re
import sqlite3
import time
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from pages import Client, about_text, served, served_here, stored, until
from probes import GRID

import tiller
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.store.connection import Store
from tiller.labelling import assignments, queue, server, session
from tiller.labelling.tally import Tally
from tiller.labelling.tasks import LabellingTask


def counts(client, *names):
    progress = client.progress()
    return [progress[name] for name in names]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead=0)
    clock.time = lambda: time.time() + clock.ahead
    for module in assignments, queue:
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def sitting(monkeypatch):
    """Runs `tiller.label` while one labeller gives so many answers and then presses Ctrl-C. Returns what they saw."""

    def sit(answers=0, **options):
        seen, serving, client = [], session.serving, None

        def opened(*arguments):
            nonlocal client
            manager = serving(*arguments)
            client = Client(manager.__enter__())
            return closing(SimpleNamespace(close=lambda: manager.__exit__(None, None, None)))

        def look(_):
            reply = client.ask()
            seen.extend(question | reply["progress"] for question in reply["questions"])
            if len(seen) > answers or not reply["questions"]:
                raise KeyboardInterrupt
            given = {"preference": {"winner": "left"}, "label": {"label": "good"}, "rating": {"ratings": {"tone": 3}}}
            assert client.answer(seen[-1], **given[seen[-1]["kind"]])[0] == 200

        with monkeypatch.context() as patch:
            patch.setattr(session, "serving", opened)
            patch.setattr(session, "time", SimpleNamespace(sleep=look, monotonic=time.monotonic))
            patch.setattr(server, "SECONDS_TO_SAY_GOODBYE", 0)
            return seen, tiller.label("f.db", **{"port": 0, "repeat": 0} | options)

    return sit


def rows(count):
    return [{"prompt": f"p{at}", "responses": ["x", "y"]} for at in range(count)]


@pytest.mark.parametrize("kind", ["preference", "label"])
def test_a_skipped_question_goes_to_someone_else_until_three_have_skipped_it(kind):
    with served_here(about_text(1, kind)) as client:
        for name in "abc":
            assert counts(client, "answered", "goal", "left") == [0, 1, 1]
            client.answer(client.next(name), name, skip=True)
            assert client.take(name) == []
        assert client.take("d") == [] and counts(client, "answered", "done", "set_aside") == [0, 0, 1]


@pytest.mark.parametrize("other", ["absent", "holds", "answers", "skips"])
def test_a_skip_is_undone_unless_its_question_went_to_someone_else(other):
    with served_here(about_text(1)) as client:
        client.answer(skipped := client.next("a"), "a", skip=True)
        theirs = other != "absent" and client.next("b")
        if other in ("answers", "skips"):
            client.answer(theirs, "b", **({"skip": True} if other == "skips" else {"winner": "left"}))
        status, _ = client.send("/api/undo", {"labeller": "a", "ticket": skipped["ticket"]})
        assert status == (422 if other in ("holds", "answers") else 200)


def test_undo_and_erase_show_at_once_while_serving():
    with served_here(about_text(3, "correction")) as client:
        for name in "aab":
            last = client.next(name)
            client.answer(last, name, text=f"by {name}")
        tiller.undo("f.db", last=1)
        assert client.send("/api/undo", {"labeller": "b", "ticket": last["ticket"]})[1]["progress"]["yours"] == 0
        assert counts(client, "answered", "left") == [2, 1]
        tiller.erase("f.db", labeller="A")
        assert counts(client, "answered", "left") == [0, 3] and len(client.take("c", count=5)) == 3


def test_a_question_that_is_erased_in_someones_hands_is_taken_from_them():
    with served_here(about_text(1, "demonstration")) as client:
        client.answer(client.next("a"), "a", text="mine")
    with served_here([Question("label", (Behaviour(stored("f.db")[0].items[0]),))]) as client:
        question = client.next("b")
        tiller.erase("f.db", labeller="a")
        assert client.ask("b", held=[question["ticket"]])["lost"] == [question["ticket"]]
        assert client.answer(question, "b", label="good")[0] == 422


def test_holds_outlive_a_restart_and_a_slow_reader_but_not_silence(clock):
    page = {"tab": "1", "seconds": 30}
    with served_here(about_text(1)) as client:
        held = [client.take("reader", **page)[0]["ticket"]]
    clock.ahead += 600
    with served_here() as client:
        for _ in range(20):
            assert client.take("other") == [] and client.ask("reader", 0, held, **page)["lost"] == []
            clock.ahead += 15
        clock.ahead += 31
        assert len(client.take("other")) == 1 and client.ask("reader", 0, held, **page)["lost"] == held


def test_two_tabs_and_two_programs_under_one_name_answer_nothing_twice():
    with served_here(about_text(3)) as client:
        taken = [each for tab in ("1", "2", "", "", "3") for each in client.take(tab=tab)]
        assert [each["prompt"] for each in taken] == ["p0", "p1", "p2", "p2", "p0"]  # the last is an older tab's
        held = [taken[0]["ticket"]]
        assert [client.ask(count=0, held=held, tab=tab)["lost"] for tab in ("4", "1")] == [[], held]  # a copied tab
        for question in taken:
            client.answer(question, winner="tie")
    assert len(stored("f.db")) == 3


def test_a_late_answer_takes_the_question_from_whoever_got_it_next(clock):
    with served_here(about_text(1)) as client:
        late = client.next("offline")
        clock.ahead += 200
        held = [client.next("next")["ticket"]]
        client.answer(late, "offline", winner="tie")
        assert [client.ask("next", held=held)[key] for key in ("lost", "in_another_tab")] == [held, []]


@pytest.mark.slow
def test_a_lone_labellers_skip_does_not_keep_the_command_waiting(monkeypatch):
    monkeypatch.setattr(session, "SECONDS_TO_WAIT_FOR_OTHERS", 0)
    with served_here(about_text(1)) as client:
        client.answer(client.next(), skip=True)
    assert tiller.label("f.db", labels=5, port=0).skipped == 1


def test_each_question_gets_so_many_different_people():
    with served_here(about_text(2), answers_each=2) as client:
        taken = {name: client.take(name, count=5) for name in "abc"}
        assert list(map(len, taken.values())) == [2, 2, 0]
        for name in "ab":
            for question in taken[name]:
                client.answer(question, name, winner="tie")
            assert client.take(name) == []
        assert counts(client, "answered", "goal", "done") == [4, 4, 2]


def test_a_question_that_opens_again_is_asked_before_fresh_ones():
    with served_here(about_text(4)) as client:
        client.answer(client.next("a"), "a", winner="tie")
        tiller.undo("f.db", labeller="a")
        assert client.next("b")["prompt"] == "p0"


def test_a_request_that_arrives_after_its_tab_closed_holds_nothing(clock):
    with served_here(about_text(1)) as client:
        client.send("/closed", {"labeller": "a", "tab": "1" * 20})
        assert client.take("a", tab="1" * 20) == []
        assert len(client.take("b")) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_counts_equal_the_stores_whatever_happens(seed, clock):
    rng, held, given = random.Random(seed), [], []
    with served_here(about_text(12), answers_each=2, goal=20) as client:
        for _ in range(120):
            name, act = rng.choice("abcde"), rng.choice(["take"] * 5 + ["answer"] * 5 + ["undo", "undo all", "leave"])
            if act == "take":
                own = [question["ticket"] for owner, question in held if owner == name]
                held += [(name, question) for question in client.take(name, held=own, tab="1")]
            elif act == "answer" and held:
                given.append(held.pop(rng.randrange(len(held))))
                client.answer(given[-1][1], given[-1][0], **rng.choice([{"winner": "left"}] * 4 + [{"skip": True}]))
            elif act == "undo" and given:
                name, question = given.pop()
                body = {"labeller": name, "ticket": question["ticket"], "tab": "1"}
                held += [(name, again) for again in client.send("/api/undo", body)[1].get("questions", [])]
            elif act == "undo all" and any(each.origin.labeller == name for each in stored("f.db")):
                tiller.undo("f.db", labeller=name)
                given = [each for each in given if each[0] != name]
            elif act == "leave":
                held, clock.ahead = [], clock.ahead + 200
            answers = [each for each in stored("f.db") if each.value["first_wins"] is not None]
            assert client.progress()["answered"] == len(answers) <= 20
            assert set(Counter((each.items[0].prompt, each.origin.labeller) for each in answers).values()) <= {1}
        with Store(Path("f.db")) as store:
            afresh = Tally(store, LabellingTask(answers_each=2))
            afresh.catch_up()
        assert afresh.counts().items() <= client.progress().items()


def test_a_goal_outlives_a_restart_and_the_next_begins_when_it_is_reached(sitting):
    assert sitting(2, data=rows(20), labels=6)[1].left == 4
    seen, result = sitting(1, labels=6)
    assert (seen[0]["answered"], seen[0]["goal"], result.left) == (2, 6, 3)
    assert sitting(99, labels=6)[1].answered == 3
    assert sitting(99, data=rows(20), labels=6)[1].answered == 6


@pytest.mark.slow
def test_a_goal_above_the_questions_ends_with_them():
    with served("label", "f.db", "--data", tiny.write_rows("r.jsonl", rows(1)), "--labels", 50) as client:
        assert client.answer(client.next(), winner="tie")[1]["progress"]["goal"] == 1
        assert client.result()["answered"] == 1
        assert "Questions: 1." in client.log.read_text() and "The job is finished" in client.log.read_text()


def test_the_terminal_never_counts_past_its_total(sitting, monkeypatch, capsys):
    monkeypatch.setattr("tiller.console.SECONDS_BETWEEN_LOG_LINES", 0)
    answered = sitting(99, data=rows(20), repeat=0.5)[1].answered
    shown = [tuple(map(int, each)) for each in re.findall(r"label (\d+)/(\d+)", capsys.readouterr().err)]
    assert answered > 20 and shown[-1] == (answered, answered) and all(done <= total for done, total in shown)


@pytest.mark.slow
def test_the_terminal_says_when_an_undo_opens_the_job_again():
    with served("label", "f.db", "--data", tiny.write_rows("r.jsonl", rows(1))) as client:
        client.answer(client.next(), winner="tie")
        until(lambda: "The job is finished" in client.log.read_text())
        tiller.undo("f.db", last=1)
        assert until(lambda: "The job is open again. Questions: 1. Answers so far: 0 of 1" in client.log.read_text())


def test_rewording_asks_nothing_again_and_another_kind_or_file_is_another_task(sitting):
    data = tiny.write_rows("r.jsonl", rows(2))
    sitting(3, data=data, kind="rating", describe={"tone": "kind"})
    seen, _ = sitting(data=data, kind="rating", describe={"Tone": "warm"})
    assert (seen[0]["answered"], seen[0]["goal"], seen[0]["objectives"]) == (3, 4, {"tone": "warm"})
    assert [each["kind"] for each in sitting(99, data=data)[0]] == ["preference"] * 2
    assert [each["prompt"] for each in sitting(99, data=rows(3)[2:], kind="label")[0]] == ["p2"] * 2
    assert [each["kind"] for each in sitting(99)[0]] == ["rating"]


@pytest.mark.slow
def test_a_store_is_about_one_environment(sitting):
    sitting(1, env=GRID)
    assert sitting(env=GRID, kind="label")[0][0]["kind"] == "label"
    Path("other.txt").write_text("S.....\n" + "......\n" * 4 + ".....G\n")
    before = Path("f.db").read_bytes()
    for options in {"env": "other.txt"}, {"env": "CartPole-v1"}, {"data": rows(1)}:
        with pytest.raises(tiller.TillerError, match="use another store"):
            sitting(**options)
    assert Path("f.db").read_bytes() == before


@pytest.mark.slow
def test_a_review_counts_a_pair_once_and_starts_afresh_under_other_conditions(sitting, models):
    agents = [tiller.train(env=GRID, algo="q-learning", steps=steps).run for steps in (200, 3000)]
    assert sitting(99, compare=agents)[1].pairs == 1
    options = {"compare": [models["gpt2"]] * 2, "prompts": tiny.prompts(4), "max_new_tokens": 4, "labels": 2}
    changes = {}, {}, {"temperature": 0.5}, {"prompts": tiny.prompts(4, seed=5)}
    assert [sitting(99, **options | each)[1].answered for each in changes] == [2, 0, 2, 2]


def test_single_and_identical_replies_are_asked_about_or_counted(sitting, capsys):
    data = [{"prompt": at, "responses": list(each)} for at, each in zip("pqqr", ["x", "xy", "yx", "xx"], strict=True)]
    assert len(sitting(99, data=data, kind="label")[0]) == 4
    assert len(sitting(99, data=data)[0]) == 1
    said = capsys.readouterr().err
    assert "shown once: 1." in said and "asked about once: 1." in said and "one distinct reply: 2." in said


def test_a_released_store_keeps_its_answers_and_opens_its_skips_again(sitting):
    """It has four questions to rate, of which two were rated and one skipped, and one pair that got "can't tell"."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "labelling-1.zip") as archive:
        archive.extractall()
    with closing(sqlite3.connect("f.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
    seen, _ = sitting(data="r.jsonl", kind="rating", describe={"tone": "in other words"})
    assert [seen[0][name] for name in ("questions", "answered", "left", "skipped")] == [4, 2, 2, 1]
    with served_here() as client:
        assert counts(client, "questions", "answered", "skipped") == [6, 2, 2]
