"""Write the sample files of the two chat how-tos into the current folder.

Customers of a made-up shop complain, and a small chat model answers them, which takes a few minutes. Simulated users
like a reply that says sorry. `votes` writes the files of the spreadsheet how-to, and `logs` those of the chatbot's.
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


def complaints():
    """Two sets to judge and one to test on, with no prompt in common."""
    prompts = [f"My {thing} {trouble}. {ask}" for thing, trouble, ask in product(THINGS, TROUBLES, ASKS)]
    random.Random(0).shuffle(prompts)
    return prompts[:128], prompts[128:256], prompts[256:]


def as_a_chat(prompt):
    return [{"role": "user", "content": prompt}]


def replies_to(prompts, tokens):
    return tiller.generate(CHAT_MODEL, [{"prompt": as_a_chat(each)} for each in prompts], max_new_tokens=tokens).replies


def says_sorry(reply):
    return bool(re.search("sorry|apolog", reply, re.IGNORECASE))


def write_lines(name, rows):
    with Path(name).open("x", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def write_votes():
    *judged, unseen = complaints()
    for name, prompts in zip(("votes.csv", "more-votes.csv"), judged, strict=True):
        replies, rows = replies_to(prompts * 4, tokens=64), [("Prompt", "Response A", "Response B", "Winner")]
        for prompt, a, b in zip(prompts * 2, replies[: len(replies) // 2], replies[len(replies) // 2 :], strict=True):
            rows.append((prompt, a, b, "tie" if says_sorry(a) == says_sorry(b) else "A" if says_sorry(a) else "B"))
        with Path(name).open("x", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    write_lines("unseen.jsonl", [{"prompt": each} for each in unseen])


def write_logs():
    *judged, unseen = complaints()
    for name, prompts in zip(("log.jsonl", "next-week.jsonl"), judged, strict=True):
        rows = [
            {
                "messages": [*as_a_chat(prompt), {"role": "assistant", "content": reply}],
                "thumbs": "up" if says_sorry(reply) else "down",
            }
            for prompt, reply in zip(prompts * 5, replies_to(prompts * 5, tokens=24), strict=True)
        ]
        write_lines(name, rows)
    write_lines("questions.jsonl", [{"prompt": each} for each in unseen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", choices=["votes", "logs"])
    {"votes": write_votes, "logs": write_logs}[parser.parse_args().files]()
