"""Write the sample files of the two chat how-tos into the current folder.

Customers of a made-up shop complain, and simulated users like a reply that says sorry. `votes` writes the spreadsheet
how-to's files at once. `logs` has a real model answer the complaints, which takes a few minutes.
"""

import argparse
import csv
import json
import random
import re
from itertools import product
from pathlib import Path

import tiller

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


def complaints():
    """Three sets with no prompt in common. A row is a prompt, a reply that says sorry, and one that does not."""
    draw, rows = random.Random(0), []
    for thing, trouble, ask in product(THINGS, TROUBLES, ASKS):
        kind, curt = (f"{draw.choice(starts)} {draw.choice(OFFERS)}".replace("{}", thing) for starts in (SORRY, CURT))
        rows.append((f"My {thing} {trouble}. {ask}", kind, curt))
    draw.shuffle(rows)
    return rows[:128], rows[128:256], rows[256:]


def thumb_for(reply):
    return "up" if re.search("sorry|apolog", reply, re.IGNORECASE) else "down"


def write_lines(name, rows):
    with Path(name).open("x", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_votes():
    *judged, unseen = complaints()
    for name, rows in zip(("votes.csv", "more-votes.csv"), judged, strict=True):
        votes = [(prompt, *((a, b, "A") if at % 2 else (b, a, "B"))) for at, (prompt, a, b) in enumerate(rows)]
        with Path(name).open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("Prompt", "Response A", "Response B", "Winner"), *votes])
    write_lines("unseen.jsonl", [{"prompt": prompt} for prompt, *_ in unseen])


def write_logs():
    *judged, unseen = complaints()
    for name, rows in zip(("log.jsonl", "next-week.jsonl"), judged, strict=True):
        asked = [[{"role": "user", "content": prompt}] for prompt, *_ in rows * 5]
        replies = tiller.generate(CHAT_MODEL, [{"prompt": each} for each in asked], max_new_tokens=24).replies
        thumbs = [
            {"messages": [*turns, {"role": "assistant", "content": reply}], "thumbs": thumb_for(reply)}
            for turns, reply in zip(asked, replies, strict=True)
        ]
        write_lines(name, thumbs)
    write_lines("questions.jsonl", [{"prompt": prompt} for prompt, *_ in unseen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", choices=["votes", "logs"])
    {"votes": write_votes, "logs": write_logs}[parser.parse_args().files]()
