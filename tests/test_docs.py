"""The manual's commands parse, its links lead somewhere, and its how-tos run."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import tiny
from huggingface_hub import try_to_load_from_cache
from pages import Client, served, stored

import tiller
from tiller.cli import make_parser
from tiller.settings.catalogue import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HOW_TOS = (ROOT / "docs" / "how-to.md").read_text(encoding="utf-8").split("\n## ")
SMALLER = {"--steps 30 ": "--steps 2 ", "--labels 30": "--labels 3", "--labels 60": "--labels 10 --steps 100"}
SMALLER |= {"--judge runs/judge": "--judge runs/judge --samples 4 --max-new-tokens 4"}
SMALLER |= {"steps=20": "steps=2", "20_000": "32", "range(3)": "range(2)", '"puck.db")': '"puck.db", epochs=2)'}
SMALLER |= {'v0"))\nfor': 'v0"), n_steps=32, batch_size=32)\nfor', "reward=reward)": "reward=reward, episodes=2)"}
SMALLER |= {"--out runs/second": "--held-out 0 --out runs/second", '"votes.csv", out': '"votes.csv", held_out=0, out'}


def blocks(text):
    return re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[words.index("tiller") + 1 :] for words in lines if "tiller" in words]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for verb, *words in (each for kind, script in blocks(text) if kind == "sh" for each in commands(script)):
        make_parser(COMMANDS[verb]).parse_intermixed_args(words)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def answer_until_it_ends(words):
    with served(*words) as client:
        while client.process.poll() is None:
            try:
                for question in client.take():
                    client.answer(question, winner="left")
            except OSError:
                break
        return client.result()


@contextmanager
def answering():
    """Yields a free port, and answers whenever a page is served on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client, done = Client(f"http://127.0.0.1:{port}"), threading.Event()

    def answer():
        while not done.wait(0.05):
            with suppress(OSError):
                for question in client.take():
                    client.answer(question, winner="left")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(answer)
        try:
            yield port
        finally:
            done.set()


def write_logs():
    """Rows in the shape of the how-to's own example."""
    example = json.loads(re.search(r"```json\n(.*?)```", HOW_TOS[2], re.DOTALL)[1])
    for name, seed in ("log.jsonl", 0), ("next-week.jsonl", 1):
        rows = []
        for at, pair in enumerate(tiny.pairs(12, seed)):
            for thumbs, side in ("up", "chosen"), ("down", "rejected"):
                first, last = {"role": "user", "content": f"{seed} {at}"}, {"role": "assistant", "content": pair[side]}
                rows.append(example | {"messages": [first, *example["messages"][1:-1], last], "thumbs": thumbs})
        tiny.write_rows(name, rows)
    tiny.write_rows("questions.jsonl", tiny.prompts(2))


@pytest.mark.parametrize(
    ("number", "makes"),
    [(1, "my-model/config.json"), (2, "support-model/config.json"), (3, "runs/puck/reward/model"), (4, "trl-policy")],
)
def test_a_how_to_runs(models, default_backbones, cli, monkeypatch, number, makes):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])  # as it is for a script in this folder
    for name, seed in ("votes.csv", 0), ("more-votes.csv", 1):
        rows = [f"{row['prompt']} {seed},{row['rejected']},{row['chosen']},B\n" for row in tiny.pairs(20, seed)]
        Path(name).write_text("Prompt,Response A,Response B,Winner\n" + "".join(rows))
    tiny.write_rows("unseen.jsonl", tiny.prompts(4))
    write_logs()
    text = HOW_TOS[number]
    stand_ins = {"ModernBERT": "bert", "SmolLM2": "llama", "distilgpt2": "gpt2", "sst-2": "classifier"}
    for part, name in stand_ins.items():
        text = re.sub(rf"[\w-]+/[\w-]*{part}[\w-]*", Path(models[name]).as_posix(), text)
    for large, small in SMALLER.items():
        text = text.replace(large, small)
    for kind, code in blocks(text):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif kind == "python" and "tiller.label" in code:
            with answering() as port:
                exec(code.replace("labels=20", f"labels=3, repeat=0, port={port}"), {})
            assert len(stored("puck.db")) >= 6  # answers that arrive as the server stops are kept
        elif kind == "python":
            exec(code, {})
        for words in commands(code) if kind == "sh" else []:
            if words[0] in ("label", "loop"):
                assert answer_until_it_ends(words)
            else:
                status, _, errors = cli(*words)
                assert status == 0, errors
    assert Path(makes).exists()


@pytest.mark.skipif(not shutil.which("convert_hf_to_gguf.py"), reason="needs llama.cpp and its converter")
@pytest.mark.skipif(not try_to_load_from_cache(REAL_MODEL, "model.safetensors"), reason=f"needs {REAL_MODEL}")
def test_a_merged_model_says_in_llama_cpp_what_it_says_here():
    """The converter knows only real tokenizers. The adapter teaches a reply that the model would never give."""
    rows = [{"prompt": "Can I get a refund?", "completion": "Ask the purple heron."}] * 4
    run = tiller.sft(model=REAL_MODEL, data=rows, chat=True, lora_rank=8, lr=0.002, epochs=12, held_out=0).run
    tiller.merge(run, out="support-model")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = blocks(HOW_TOS[2])[-1][1]
    said = subprocess.run(["bash", "-ec", script], env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "Ask the purple heron." in said
