"""The demos and how-tos as a user runs them, on real models. `make demos` runs these."""

import csv
import random
import re
from itertools import product
from pathlib import Path

import pytest
import tiny
from manual import HOW_TOS, blocks, follow, is_explained, verdicts_here

import tiller

pytestmark = pytest.mark.full
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
THINGS = "kettle", "lamp", "jacket", "phone", "chair", "printer", "bicycle", "blender", "watch", "tent", "fan", "rug"
TROUBLES = "came broken", "never arrived", "is the wrong size", "stopped working", "was charged twice", "lacks a part"
ASKS = "What can I do?", "Can you help?", "I want my money back.", "Please fix this."
SORRY = (
    "I'm sorry to hear that.",
    "I apologise for the trouble.",
    "I'm so sorry about your {}.",
    "That is a pity, sorry.",
)
CURT = (
    "That happens with a {}.",
    "Things like this are common.",
    "You should have checked the {}.",
    "There are many causes.",
)
OFFERS = "Send us the order number.", "We can replace the {}.", "You can return it.", "Please write to the shop."


def thumb_for(reply):
    return "up" if re.search("sorry|apolog", reply, re.IGNORECASE) else "down"


def complaints():
    """In three parts. Each has a reply that says sorry, which the simulated customers prefer, and one that does not."""
    draw, rows = random.Random(0), []
    for thing, trouble, ask in product(THINGS, TROUBLES, ASKS):
        kind, curt = (f"{draw.choice(starts)} {draw.choice(OFFERS)}".replace("{}", thing) for starts in (SORRY, CURT))
        rows.append((f"My {thing} {trouble}. {ask}", kind, curt))
    draw.shuffle(rows)
    return rows[:128], rows[128:256], rows[256:]


@pytest.mark.parametrize("name", ["grid", "pendulum", "text", "backflip", "tools"])
def test_a_demo_ends_good(name):
    result = tiller.demo(name)
    assert result.verdict == "good", result.evidence


def test_the_spreadsheet_does_not_end_bad(cli, monkeypatch):
    """The review is left out, so that the second reward decides."""
    *judged, unseen = complaints()
    for name, rows in zip(("votes.csv", "more-votes.csv"), judged, strict=True):
        votes = [(prompt, *((a, b, "A") if at % 2 else (b, a, "B"))) for at, (prompt, a, b) in enumerate(rows)]
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([("Prompt", "Response A", "Response B", "Winner"), *votes])
    tiny.write_rows("unseen.jsonl", [{"prompt": prompt} for prompt, *_ in unseen])
    follow(HOW_TOS["spreadsheet"].split("tiller label reviews.db")[0] + "```", cli, monkeypatch)
    assert (result := verdicts_here()["policy"]).verdict != "bad" and is_explained(result), result


def test_the_chatbots_log_does_not_end_bad(cli, monkeypatch):
    """The model itself writes the log, and simulated users like to hear that it is sorry."""
    *judged, unseen = complaints()
    for name, rows in zip(("log.jsonl", "next-week.jsonl"), judged, strict=True):
        asked = [[{"role": "user", "content": prompt}] for prompt, *_ in rows * 5]
        replies = tiller.generate(CHAT_MODEL, [{"prompt": each} for each in asked], max_new_tokens=24).replies
        thumbs = [
            {"messages": [*turns, {"role": "assistant", "content": reply}], "thumbs": thumb_for(reply)}
            for turns, reply in zip(asked, replies, strict=True)
        ]
        tiny.write_rows(name, thumbs)
    tiny.write_rows("questions.jsonl", [{"prompt": prompt} for prompt, *_ in unseen])
    follow(HOW_TOS["chat-log"], cli, monkeypatch)
    assert (result := verdicts_here()["thumbs"]).verdict != "bad" and is_explained(result), result


def test_the_agent_with_no_reward_ends_good_for_a_teacher_who_follows_the_guidelines():
    Path("puck.py").write_text(blocks(HOW_TOS["no-reward"])[0][1])

    def near_a_half(observations, actions, next_observations):
        return -abs(next_observations[:, 0] - 0.5)

    result = tiller.loop(env="puck:Puck-v0", labels=60, teacher=near_a_half)
    assert result.verdict == "good", result.evidence


def test_the_notebook_says_how_to_find_out():
    names = {}
    exec(blocks(HOW_TOS["from-trl"])[0][1], names)
    assert names["result"].verdict != "bad" and is_explained(names["result"])
