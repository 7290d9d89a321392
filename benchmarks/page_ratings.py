"""A simulated rater gives the grid's clips 1 to 5 stars, through the routes that the labelling page uses."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np

from tiller.feedback.store.connection import Store
from tiller.labelling.queue import QuestionQueue

LABELS = 100
GOAL, OBSTACLES = np.array([5, 5]), {(2, 3), (3, 1), (4, 3)}


def stars(clip):
    """Three for getting nowhere, more for nearing the goal, and fewer for obstacles."""
    cells = np.asarray(clip.observations, int)
    nearer = np.abs(cells[0] - GOAL).sum() - np.abs(cells[-1] - GOAL).sum()
    hits = sum(tuple(cell) in OBSTACLES for cell in cells[1:].tolist())
    return int(np.clip((5 if clip.terminated else 3 + np.sign(nearer)) - min(hits, 2), 1, 5))


def answer_to(kind, clip):
    """A loop ends by asking whether some whole episodes did what was wanted."""
    return {"label": "good" if clip.terminated else "bad"} if kind == "label" else {"ratings": {"overall": stars(clip)}}


def rate_the_grid(seed, log_dir, choose, algo=None):
    """The share of the 32 starts from which the trained agent reaches the goal."""
    run = Path(log_dir, "run")
    words = ["--env", "tiller/GridWorld-v0", "--random-starts", "--kind", "rating", "--labels", LABELS, "--seed", seed]
    words += ["--choose", choose, "--given-by", "simulation", "--port", 0, "--out", run, "--json"]
    command = [sys.executable, "-m", "tiller", "loop", *map(str, words), *(["--algo", algo] if algo else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as loop:
        address = next(found[1] for line in loop.stderr if (found := re.search(r"Answer at (\S+)", line)))

        def post(route, **body):
            content = json.dumps({"labeller": "simulated rater", **body}).encode()
            return json.load(urlopen(Request(f"{address}api/{route}", content, {"Content-Type": "application/json"})))

        with Store(run / "feedback.db") as store, suppress(OSError):  # the server stops when the loop has ended
            while True:
                if not (questions := post("questions")["questions"]):
                    time.sleep(0.2)
                for asked in questions:
                    (clip,) = QuestionQueue(store).question(int(re.match(r"\d+", asked["ticket"])[0])).items
                    post("answer", ticket=asked["ticket"], answer=answer_to(asked["kind"], clip))
        return json.loads(loop.communicate()[0])["reach_the_goal"] / 32
