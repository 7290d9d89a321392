"""A `tiller` process that serves the page, and a client for its routes."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

from tiller.commands.page import steer_in_a_grid
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import Reply
from tiller.feedback.store.connection import Store
from tiller.labelling import server
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.service import PageState
from tiller.labelling.tasks import LabellingTask

LEAD = "token-of-the-lead"


class Client:
    def __init__(self, address, process=None, log=None, token=None):
        self.headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.address, self.port, self.process, self.log = address, urlsplit(address).port, process, log

    def send(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = self.headers | {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        return response.status, json.loads(data) if "json" in response.getheader("Content-Type", "") else data

    def ask(self, labeller="one", count=1, held=(), **more):
        return self.send("/api/questions", {"labeller": labeller, "count": count, "held": held, **more})[1]

    def take(self, *arguments, **options):
        return self.ask(*arguments, **options)["questions"]

    def lead(self, path, **body):
        status, reply = self.send(f"/api/lead/{path}", body or None, Authorization=f"Bearer {LEAD}")
        assert status == 200, reply
        return reply

    def progress(self):
        return self.send("/api/questions", {"labeller": "onlooker", "count": 0})[1]["progress"]

    def next(self, labeller="one"):
        return until(lambda: self.take(labeller))[0]

    def answer(self, question, labeller="one", **answer):
        return self.send("/api/answer", {"labeller": labeller, "ticket": question["ticket"], "answer": answer})

    def result(self, interrupt=False):
        if interrupt:
            self.process.send_signal(signal.SIGINT)
        output = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == 0, self.log.read_text()
        return json.loads(output)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextmanager
def served(*words, port=0, greeting="Answer at"):
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as errors:
        command = [sys.executable, "-m", "tiller", *map(str, words), "--port", str(port), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process:

            def address():
                assert process.poll() is None, log.read_text()
                return re.search(rf"{greeting} (\S+)\n", log.read_text())

            try:
                yield Client(until(address)[1], process, log)
            finally:
                process.kill()
        assert "Traceback" not in log.read_text(), log.read_text()


def about_text(count, kind="preference"):
    sides = ["first", "second"] if kind == "preference" else ["only"]
    return [question(kind, f"p{at}", *sides) for at in range(count)]


def question(kind, prompt, *replies, **context):
    return Question(kind, tuple(Behaviour(Reply(prompt, text)) for text in replies), context)


@contextmanager
def served_here(questions=(), host="127.0.0.1", port=0, answers_each=1, **state):
    """The page for the store f.db, from this process, which starts at once."""
    with (
        Store(Path("f.db"), create=True) as store,
        patch.object(server, "_say_goodbye"),  # so that it ends as a killed one does
        patch.dict(os.environ, TILLER_LEAD_TOKEN=LEAD),
    ):
        queue, page = (
            QuestionQueue(store, LabellingTask(answers_each=answers_each)),
            PageState(steer_in_a_grid, **{"repeat": 0} | state),
        )
        queue.post(questions)
        with server.serving(queue, page, host, port) as address:
            yield Client(address)


def stored(path):
    with Store(Path(path)) as store:
        return list(store.judgements())
