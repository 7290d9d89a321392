"""Following a manual, with tiny models and budgets."""

import json
import re
import shlex
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import tiny
from pages import Client, stored

import tiller

HOW_TOS = {
    page.stem: page.read_text(encoding="utf-8") for page in (Path(__file__).parents[1] / "docs" / "how-to").glob("*.md")
}
TOKEN = "shared"
ANSWERS = {"preference": {"winner": "left"}, "rating": {"ratings": {"overall": 3}}, "label": {"label": "good"}}
SMALLER = {
    "spreadsheet": {
        "16 --max-new-tokens 64": "16 --steps 2 --batch-size 4 --max-new-tokens 64",
        "--out runs/second": "--held-out 0 --out runs/second",
    },
    "chat-log": {"--judge runs/judge": "--judge runs/judge --samples 4 --max-new-tokens 4"},
    "no-reward": {
        "--labels 60": "--labels 10 --steps 100",
        'v0"))\nfor': 'v0"), n_steps=32, batch_size=32)\nfor',
        "range(3)": "range(2)",
        '"puck.db")': '"puck.db", epochs=2)',
        "20_000": "32",
        "reward=reward)": "reward=reward, episodes=2)",
    },
    "from-trl": {"steps=20": "steps=2", '"votes.csv", out': '"votes.csv", held_out=0, out'},
    "tool-agent": {
        "(320, 0)": "(4, 0)",
        "(1000, 1)": "(4, 1)",
        "(128, 2)": "(2, 2)",
        "--labels 300": "--labels 2 --rounds 1",
        "--max-turns 3": "--max-turns 3 --steps 1 --max-new-tokens 4",
        "--labels 30": "--labels 3",
    },
}


def edited(text, changes):
    """Every change must apply, so that one cannot lapse unseen when the manual is reworded."""
    for old, new in changes.items():
        assert old in text, f"the manual no longer has {old!r}"
        text = text.replace(old, new)
    return text


def blocks(text):
    return re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[words.index("tiller") + 1 :] for words in lines if "tiller" in words]


def is_explained(result):
    """A good run has evidence for it, a bad one findings too, and an unproven one a command that would settle it."""
    if result["verdict"] == "unproven":
        return bool(re.search(r"tiller (label|eval)|--samples", result["next_step"]))
    is_shown = any(each["says"] == result["verdict"] for each in result["evidence"])
    return is_shown and bool(result["findings"]) == (result["verdict"] == "bad")


def verdicts_here():
    runs = [each.parent for each in Path().glob("runs/*/result.json")]
    return {run.name: found for run in runs if "verdict" in (found := tiller.report(run))}


def with_tiny_models(text, models):
    stand_ins = {"ModernBERT": "bert", "SmolLM2": "llama", "distilgpt2": "gpt2", "sst-2": "classifier"}
    for part, name in stand_ins.items():
        text = re.sub(rf"[\w-]+/[\w-]*{part}[\w-]*", Path(models[name]).as_posix(), text)
    return text


@contextmanager
def answering():
    """Yields a free port, and answers whenever a page is served on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client, done = Client(f"http://127.0.0.1:{port}", token=TOKEN), threading.Event()

    def answer():
        while not done.wait(0.05):
            with suppress(OSError):
                for question in client.take():
                    client.answer(question, **ANSWERS[question["kind"]])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(answer)
        try:
            yield port
        finally:
            done.set()


def write_logs(example):
    """Rows in the shape of the how-to's own example."""
    for name, seed in ("log.jsonl", 0), ("next-week.jsonl", 1):
        rows = []
        for at, pair in enumerate(tiny.pairs(12, seed)):
            for thumbs, side in ("up", "chosen"), ("down", "rejected"):
                first, last = {"role": "user", "content": f"{seed} {at}"}, {"role": "assistant", "content": pair[side]}
                rows.append(example | {"messages": [first, *example["messages"][1:-1], last], "thumbs": thumbs})
        tiny.write_rows(name, rows)
    tiny.write_rows("questions.jsonl", tiny.prompts(2))


def follow_how_to(text, smaller, models, cli, monkeypatch):
    for name, seed in ("votes.csv", 0), ("more-votes.csv", 1):
        rows = [f"{row['prompt']} {seed},{row['rejected']},{row['chosen']},B\n" for row in tiny.pairs(20, seed)]
        Path(name).write_text("Prompt,Response A,Response B,Winner\n" + "".join(rows))
    tiny.write_rows("unseen.jsonl", tiny.prompts(4))
    if example := re.search(r"```json\n(.*?)```", text, re.DOTALL):
        write_logs(json.loads(example[1]))
    follow(edited(with_tiny_models(text, models), smaller), cli, monkeypatch)


def follow(text, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])  # as it is for a script in this folder
    monkeypatch.setattr("tiller.labelling.server.SECONDS_TO_SAY_GOODBYE", 0)
    for kind, code in blocks(text):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif kind == "python" and "tiller.label" in code:
            with answering() as port:
                exec(edited(code, {"labels=20": f"labels=3, repeat=0, port={port}"}), {})
            assert len(stored("puck.db")) >= 6  # answers that arrive as the server stops are kept
        elif kind == "python":
            exec(code, {})
        for words in commands(code) if kind == "sh" else []:
            with answering() as port:
                status, _, errors = cli(*words, *["--port", port] * (words[0] in ("label", "loop")))
            assert status == 0, errors
