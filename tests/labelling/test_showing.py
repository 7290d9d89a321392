"""Replies and clips can be judged, and the lead's and the watcher's pages work, in a real browser."""

import re
import time
from io import BytesIO
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from pages import LEAD, about_text, served_here, stored, until
from PIL import Image
from playwright.sync_api import expect
from probes import GRID
from screens import MARKUP, give, inspect, press, ready, sign_in, tab_to

import tiller
from tiller.agents.questions import open_agent_source
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import Clip, winners_and_losers
from tiller.online.from_files import questions_in
from tiller.online.questions import compose
from tiller.runs.folder import Run
from tiller.settings.language import Align
from tiller.settings.people import Label
from tiller.watching.routes import make_app
from tiller.web.server import listening

ARABIC = "هذا هو الحل:\n\n```python\nprint(f(1) + 2);\n```\n\n| اسم | عدد |\n|---|---|\n| قط | **2** |\n\n![x](http://127.0.0.1:1/x.png)"


def about_an_agent(env, *kinds, **options):
    settings = Label("unused", env=env, kind=kinds, **options)
    return compose(open_agent_source(None, None, settings), settings, len(kinds), None, 0, 0)


@pytest.mark.screen("chromium-desktop")
def test_a_reply_of_several_turns_is_shown_whole_and_its_answer_keeps_the_rows_columns(page):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "sky", "arguments": "{}"}}]}
    looked = [call, {"role": "tool", "content": "cloudless"}, {"role": "assistant", "content": "Sunny."}]
    row = {"prompt": [{"role": "user", "content": "Weather?"}], "ticket": 17}
    row["responses"] = [looked, [{"role": "assistant", "content": "No idea."}]]
    with served_here(questions_in([[row]], Label("unused"), None)) as client:
        sign_in(page, client)
        ready(page)
        expect(page.locator(".sides")).to_contain_text(re.compile(r"Calls sky.*cloudless.*Sunny", re.DOTALL))
        expect(page.locator(".prompt")).not_to_contain_text("cloudless")
        inspect(page, "turns")
        give(page, "preference", "t")
        assert until(lambda: stored("f.db"))[0].metadata == {"ticket": 17}
        press(page, "u")
        expect(page.locator("#recorded")).to_have_text("Undone: Tie")


def test_two_episodes_show_where_they_part_and_a_turn_can_be_marked_as_wrong(page):
    def step(name, result):
        call = {"function": {"name": name, "arguments": '{"order": 4821}'}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}, {
            "role": "tool",
            "name": name,
            "content": result,
        }

    looked = step("look_up", "lamp, intact, bought 64 days ago")
    paid = [*looked, *step("refund", "refunded"), {"role": "assistant", "content": "Your refund is on its way."}]
    refused = [*looked, *step("decline", MARKUP), {"role": "assistant", "content": "", "weight": 0}]
    row = {"prompt": [{"role": "user", "content": "Can I return order 4821?"}], "responses": [paid, refused]}
    with served_here(questions_in([[row]], Label("unused"), None)) as client:
        sign_in(page, client)
        ready(page)
        expect(page.locator(".prompt")).to_contain_text(
            re.compile(r"Result of look_up.*64 days.*part at the next", re.S)
        )
        marks = page.get_by_role("button", name="Went wrong here")
        expect(marks).to_have_count(3)
        mark = page.locator(".sides .turn", has_text="Calls refund").get_by_role("button")
        mark.click()
        expect(mark).to_have_attribute("aria-pressed", "true")
        inspect(page, "episodes")
        give(page, "preference", "t")
        (judgement,) = until(lambda: stored("f.db"))
        ((name, number),) = judgement.metadata.items()
        assert "refund" in judgement.items[int(name.removeprefix("wrong_turn_")) - 1].prompt[number - 1].in_words


def test_replies_look_as_their_reader_would_see_them(page):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "sky", "arguments": MARKUP}}]}
    guess = {"role": "assistant", "content": f"<think>Hmm.</think>{ARABIC}", "reasoning_content": "It is July."}
    row = {
        "tools": [{"name": "sky"}],
        "prompt": "# Snow?\n1. *today*\n2. `tomorrow`",
        "chosen": [call],
        "rejected": [guess],
    }
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with served_here(questions_in([[row]], Label("unused"), None)) as client:
        sign_in(page, client)
        ready(page)
        for text in "It is July.", "Hmm.":
            expect(page.get_by_text(text, exact=True)).to_be_hidden()
        tab_to(page, page.get_by_text("Reasoning").first)
        press(page, "Enter")
        for text in "Tools: sky", "It is July.", f"Calls sky({MARKUP})":
            expect(page.get_by_text(text)).to_be_visible()
        expect(page.locator("td strong")).to_have_text("2")
        expect(page.locator(".markdown p", has_text="هذا")).to_have_css("direction", "rtl")
        expect(page.locator(".markdown pre")).to_have_css("direction", "ltr")
        expect(page.locator(".markdown pre")).to_have_css("font-family", re.compile("monospace"))
        inspect(page, "markdown")
        press(page, "r")
        expect(page.locator("table")).to_be_hidden()
        expect(page.get_by_text("| **2** |")).to_be_visible()
        give(page, "preference", "a" if "Calls" in page.locator(".sides .card").first.inner_text() else "b")
        expect(page.locator("#count")).to_have_text("1 of 1")
    assert requested and all(url.startswith(client.address) for url in requested)
    ((won, _),) = winners_and_losers(stored("f.db")[0])
    assert won.as_json()["tool_calls"][0]["function"]["arguments"] == MARKUP


def test_a_short_clip_plays_slowly_shows_its_end_and_can_be_stepped(page):
    source = open_agent_source(None, None, Label("unused", env="CartPole-v1"))
    falls = tuple(source.attempts(2, 0))
    steps = max(each.item.length for each in falls)
    assert steps < 50 and all(each.film.frames == each.item.length + 1 for each in falls)  # under a second of film
    with served_here([Question("preference", falls)]) as client:
        began = time.monotonic()
        sign_in(page, client)
        ticket, slider = ready(page), page.get_by_label("Time")
        button = page.get_by_role("button", name="Tie")
        place = button.bounding_box()
        page.wait_for_function("() => document.querySelectorAll('.ended').length === 2")
        assert button.bounding_box() == place
        assert time.monotonic() - began > 2
        slider.click()
        middle = int(slider.input_value())
        press(page, "ArrowRight", ".")
        page.get_by_role("button", name="Back").click()
        press(page, "ArrowRight")
        expect(page.get_by_text(f"Step {middle + 2} of {steps}").first).to_be_visible()
        tab_to(page, slider)
        press(page, "End", "Tab", "1", "ArrowUp")
        expect(page.get_by_label("Speed")).to_have_value("0.5")
        expect(page.get_by_text("The episode ended")).to_have_count(2)
        inspect(page, "clips")
        assert ready(page) == ticket and stored("f.db") == []


@pytest.mark.screen("chromium-desktop")
def test_every_observation_has_a_trace_on_axes_that_stay(page):
    def clip(seed, size):
        walk = size * np.random.default_rng(seed).normal(size=(21 - seed, 17)).cumsum(0)
        return Behaviour(Clip(walk, np.zeros((20 - seed, 1)), terminated=seed == 1))

    with served_here([Question("preference", (clip(0, size), clip(1, size))) for size in (1, 2)]) as client:
        sign_in(page, client)
        axes = []
        for _ in range(2):
            ready(page)
            axes.append(page.locator(".traces text").all_text_contents())
            assert page.locator(".traces svg").nth(16).bounding_box()["width"] >= 200
            expect(page.get_by_text("the episode ends at step 19")).to_be_visible()
            inspect(page, "traces")
            give(page, "preference", "t")
    assert axes[0] == axes[1] and len(axes[0]) == 4 * 17


@pytest.mark.screen("firefox-phone")
def test_a_trace_far_from_zero_can_be_read(page):
    near = (Behaviour(Clip(1000.2 + np.linspace([0], [end], 11), np.zeros((10, 1)))) for end in (0.04, -0.03))
    with served_here([Question("preference", tuple(near))]) as client:
        sign_in(page, client)
        ready(page)
        assert page.locator(".traces text").all_text_contents()[:2] == ["1000.24", "1000.17"]
        assert page.locator(".traces text").first.bounding_box()["x"] >= page.locator(".traces").bounding_box()["x"]
        press(page, *"." * 10)
        assert sorted(page.locator(".traces figcaption b").all_text_contents()) == ["1000.17", "1000.24"]
        inspect(page, "far-trace")


def test_a_grid_has_a_key_and_is_steered_by_keys(page):
    with served_here(about_an_agent(GRID, "correction", "demonstration")) as client:
        sign_in(page, client)
        ready(page, "correction")
        inspect(page, "steering-at-first")
        expect(page.get_by_role("button", name="Save")).to_be_in_viewport(ratio=1)
        expect(page.locator(".legend")).to_have_text("agentgoalobstaclepath, from the ring")
        up, left, right, down = (button.bounding_box() for button in page.locator(".cross button").all())
        assert left["x"] < up["x"] == down["x"] < right["x"] and up["y"] < left["y"] == right["y"] < down["y"]
        press(page, "ArrowDown", "ArrowLeft")
        expect(page.get_by_text("Your steps: 2")).to_be_visible()
        inspect(page, "steering")
        give(page, "correction", "s")
        ready(page, "demonstration")
        inspect(page, "demonstrating-at-first")
        for name in "Save", "Down":
            expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
        press(page, "ArrowUp", "Backspace", *["ArrowDown"] * 6, *["ArrowRight"] * 7)
        expect(page.get_by_text(", done")).to_be_visible()
        picture = page.get_by_alt_text("The grid").get_attribute("src")
        give(page, "demonstration", "Enter")
        expect(page.locator("#count")).to_have_text("1 of 2")
    press(page, "u")
    expect(page.get_by_alt_text("The grid")).to_have_attribute("src", picture)
    (shown,) = stored("f.db")[0].items
    assert shown.terminated and shown.observations[-1].tolist() == [5, 5] and set(shown.actions.ravel()) <= {0, 2}


def test_a_correction_that_only_stops_short_is_refused():
    (asked,) = about_an_agent(GRID, "correction")
    first = int(asked.shown[0].item.actions.ravel()[0])
    with served_here([asked]) as client:
        shown = client.next()
        assert [client.answer(shown, actions=[action])[0] for action in (first, (first + 1) % 4)] == [422, 200]


def test_a_steered_path_teaches_the_reward():
    start = Behaviour(Clip(np.array([[0.0, 0], [0, 1]]), np.zeros((1, 1))))
    (asked,) = about_an_agent(GRID, "demonstration")
    with served_here(
        [*about_an_agent(GRID, "preference"), Question("demonstration", (start,), asked.context)]
    ) as client:
        client.answer(client.next(), winner="tie")
        client.answer(client.next(), actions=[2] * 5 + [0] * 5)
    (shown,) = stored("f.db")[1].items

    def lead_over_the_other_way_round():
        """One step's reward says nothing, as shaping can change it. Two paths with the same ends and length do."""
        reward = tiller.load_reward(tiller.fit(env=GRID, data="f.db", held_out=0).run)
        cells, actions = shown.observations.astype(int), shown.actions[:, 0].astype(int)
        other = cells[0] + cells[-1] - cells[::-1]
        return sum(reward.score(cells[:-1], actions, cells[1:]) - reward.score(other[:-1], actions[::-1], other[1:]))

    taught = lead_over_the_other_way_round()
    tiller.undo("f.db", last=1)
    assert taught > 1 > lead_over_the_other_way_round()


@pytest.mark.parametrize(
    "frame", [np.full((8, 8, 3), 0.5), np.full((8, 8, 4), 127.0, np.float32), np.full((8, 8), 127)]
)
def test_any_ordinary_frame_is_filmed_with_no_frame_rate(frame):
    class Drawn(gym.Wrapper):
        metadata, render_mode = {"render_modes": ["rgb_array"], "render_fps": None}, "rgb_array"

        def render(self):
            return frame

    (asked,) = about_an_agent(lambda: Drawn(gym.make("CartPole-v1")), "label")
    assert Image.open(BytesIO(asked.shown[0].film.sheet)).getpixel((2, 2)) == pytest.approx((127,) * 3, abs=3)


def test_the_lead_follows_withdraws_and_gives_links_by_keyboard(page):
    with served_here(about_text(12), answers_each=2) as client:
        for at in range(20):
            name = ["ann", MARKUP][at % 2]
            client.answer(client.next(name), name, **({"skip": True} if at == 4 else {"winner": "left"}))
        page.goto(f"{client.address}overview.html#token={LEAD}")
        expect(page.locator("#counts")).to_contain_text("19 of 24 answers")
        expect(page.locator("#labellers .flag")).to_have_count(2)  # both always pick A
        inspect(page, "overview")
        tab_to(page, page.get_by_label("A labeller's name"))
        press(page, *"cy", "Enter")
        link = page.get_by_label("The link for cy").input_value()
        tab_to(page, page.get_by_label("Words to look for"))
        press(page, *"p7", "Enter")
        expect(page.locator("#answers li")).to_have_count(2)
        tab_to(page, page.get_by_label("Withdraw: ann"))
        press(page, "Enter")
        expect(page.locator("#counts")).to_contain_text("18 of 24 answers")
        assert page.locator("img").count() == 0

        page.goto(link)
        expect(page.locator("#who")).to_have_text("cy")
        give(page, "preference", "t")
        until(lambda: stored("f.db")[-1].origin.labeller == "cy")


@pytest.mark.draws
@pytest.mark.screen("chromium-desktop")
def test_watch_follows_a_run_and_compares(page):
    def log(run, steps):
        for step in steps:
            run.log(step, {"reward": step / 10, "seconds": step}, [{"prompt": "p", "reply": MARKUP, "reward": 1}])

    Path("runs").mkdir()
    with listening(make_app(Path("runs").resolve()), "127.0.0.1", 0) as address:
        page.goto(address)
        expect(page.get_by_text("There is no run here yet")).to_be_visible()
        runs = [Run.plan(Align(model="m", prompts="p", reward="r", out=f"runs/{name}")) for name in ("a", "more/b")]
        for run in runs:
            with run.held():
                run.begin()
                log(run, range(1, 4))
        expect(page.get_by_text(MARKUP).first).to_be_visible(timeout=30_000)
        log(runs[1], [4])
        expect(page.get_by_text("update 4")).to_be_visible(timeout=30_000)
        assert page.locator("img").evaluate_all("all => all.map((each) => each.alt)") == ["Reward"] * 2
        inspect(page, "watch")
        tab_to(page, page.get_by_role("checkbox").first)
        press(page, "Space")
        expect(page.get_by_role("heading", name="b, a")).to_be_visible(timeout=30_000)
