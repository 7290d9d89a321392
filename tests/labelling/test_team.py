"""The overview and labellers' links, in a real browser."""

from pathlib import Path

import pytest
import tiny
from pages import LEAD, about_text, question, served, served_here, stored
from playwright.sync_api import expect
from screens import give, inspect, ready

from tiller.feedback.store.connection import Store
from tiller.labelling.lead.links import Links

LONG = "A long reply. " * 40 + "Its last words."
A_LOOK = 20_000


@pytest.mark.screen("chromium-desktop")
def test_an_open_overview_stays_current_and_opens_texts_in_full(page):
    with served_here([question("label", f"p{at}", LONG) for at in range(40)]) as client:

        def answer(count):
            for _ in range(count):
                client.answer(client.next(), label="good")

        page.goto(f"{client.address}overview.html#token={LEAD}")
        rows, prompts = page.locator("#answers li"), page.locator("#answers dd:first-of-type")
        expect(page.get_by_text("No answers found.")).to_be_visible()
        answer(30)
        expect(prompts.first).to_have_text("p29", timeout=A_LOOK)
        expect(page.get_by_text("No answers found.")).to_be_hidden()
        expect(rows.first).not_to_contain_text("Its last words.")
        rows.first.get_by_role("button", name="Open in full").click()
        answer(5)
        page.get_by_role("button", name="Show more").click()
        expect(prompts).to_have_text([f"p{at}" for at in reversed(range(35))])
        expect(rows.nth(5)).to_contain_text(LONG)
        expect(page.get_by_role("button", name="Show more")).to_be_hidden()
        expect(hint := page.get_by_text("Scroll the table sideways")).to_be_hidden()
        inspect(page, "overview-answers")
        page.set_viewport_size({"width": 390, "height": 760})
        expect(hint).to_be_visible()


@pytest.mark.screen("firefox-phone")
def test_the_overview_outlasts_the_goal_and_a_withdrawal_goes_to_someone_else(page, monkeypatch):
    monkeypatch.setenv("TILLER_LEAD_TOKEN", LEAD)
    data = tiny.write_rows("r.jsonl", [{"prompt": f"p{at}", "responses": ["x", "y"]} for at in range(2)])
    with served("label", "f.db", "--data", data, "--labels", 2) as client:
        page.goto(f"{client.address}overview.html#token={LEAD}")
        expect(page.locator("#counts")).to_contain_text("0 of 2 answers")
        for _ in range(2):
            client.answer(client.next("ann"), "ann", winner="left")
        expect(page.locator("#title")).to_have_text("The job is finished", timeout=A_LOOK)
        page.get_by_label("Withdraw: ann").first.click()
        expect(page.locator("#counts")).to_contain_text("1 of 2 answers")
        assert client.take("ann") == []
        client.answer(client.next("bo"), "bo", winner="tie")
        expect(page.locator("#title")).to_have_text("The job is finished", timeout=A_LOOK)
        assert client.result(interrupt=True)["answered"] == 2
    expect(page.get_by_role("alert")).to_have_text("The job is finished, and Tiller has stopped.", timeout=A_LOOK)
    expect(page.get_by_text("Scroll the table sideways")).to_be_visible()
    inspect(page, "overview-finished")


@pytest.mark.screen("chromium-desktop")
def test_two_links_in_one_browser_keep_their_names(page):
    with served_here(about_text(8)) as client:
        tabs = {"ann": page, "bo": page.context.new_page()}
        for name, tab in tabs.items():
            tab.goto(f"{client.address}#token={client.lead('link', labeller=name)['token']}")
            expect(tab.locator("#who")).to_have_text(name)
        for name, tab in tabs.items():
            tab.bring_to_front()
            tab.reload()
            expect(tab.locator("#who")).to_have_text(name)
            give(tab, "preference", "t")
            expect(tab.locator("#recorded")).to_have_text("Recorded: Tie")
    assert [each.origin.labeller for each in stored("f.db")] == ["ann", "bo"]


@pytest.mark.screen("chromium-desktop")
def test_an_answer_on_a_revoked_link_is_never_called_recorded_or_stored(page):
    page.faults.expected.add(403)
    with served_here(about_text(4)) as client:
        page.goto(f"{client.address}#token={client.lead('link', labeller='ann')['token']}")
        ready(page)
    give(page, "preference", "t")
    expect(page.locator("#recorded")).to_have_text("Not sent yet: Tie")
    with Store(Path("f.db")) as store:
        Links(store, LEAD).revoke("ann")
    with served_here(port=client.port) as client:
        expect(page.get_by_text("Not stored, since the link no longer worked: 1 answer.")).to_be_visible()
        expect(page.locator("[data-kind]")).to_have_count(0)
        inspect(page, "revoked")
        page.goto(f"{client.address.partition('#')[0]}#token={client.lead('link', labeller='ann')['token']}")
        give(page, "preference", "a")
        expect(page.locator("#recorded")).to_have_text("Recorded: A is better")
    assert [each.value["first_wins"] for each in stored("f.db")] == [1]
