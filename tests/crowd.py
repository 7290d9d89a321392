"""Random commands in real processes beside a labelling server, with kills. `benchmarks/faults.py` plays more rounds."""

import http.client
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from pages import served, stored, until

import tiller

PAIRS, SHARE_KILLED = 1500, 0.3


def write_pairs(path, name, count):
    """Each reply holds the labeller's name, so that a search of the bytes finds either."""
    rows = (
        {"prompt": f"{name} {at}", "chosen": f"good by {name}", "rejected": f"dull by {name} {at}", "labeller": name}
        for at in range(count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Crowd:
    """One store, and all that its commands and its server have confirmed."""

    def __init__(self, folder, rng, judge, journal="WAL"):
        self.folder, self.rng, self.judge = Path(folder), rng, judge
        self.store, self.counts = self.folder / "store" / "f.db", Counter()
        self.answers, self.imported, self.doubtful, self.erased = set(), {}, {}, set()
        tiller.import_feedback(write_pairs(self.folder / "first.jsonl", "first", PAIRS), store=self.store)
        with closing(sqlite3.connect(self.store)) as db:
            db.execute(f"PRAGMA journal_mode = {journal}")

    def play_a_round(self):
        """People answer all the while. The server is killed at the end, or in the midst of the commands."""
        words = ["--data", self.store] if self.counts["rounds"] % 3 == 2 else []
        with served("label", self.store, *words, "--repeat", 0) as client, ThreadPoolExecutor(6) as pool:
            done = threading.Event()
            people = [pool.submit(self._answer, client, f"person {at}", done) for at in range(2)]
            try:
                self._wait_for_answers(people)
                commands = [pool.submit(*self._command()) for _ in range(self.rng.randint(2, 4))]
                if self.rng.random() < SHARE_KILLED:
                    time.sleep(self.rng.uniform(0, 2))
                    client.process.kill()
                self.counts.update(each.result() for each in commands)
                if client.process.poll() is None and not all(each.done() for each in people):
                    self._wait_for_answers(people)
                client.process.kill()
            finally:
                done.set()
            for each in people:
                each.result()
        self.counts.update(rounds=1, kills=1)

    def faults(self):
        """Read from a copy, so that the next server finds the store as the kill left it."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(self.store.parent, Path(scratch, "store")), self.store.name)
            held = stored(copy)
        by_name = Counter(each.origin.labeller for each in held)
        content = b"".join(path.read_bytes() for path in self.store.parent.rglob("*") if path.is_file())
        return +Counter(
            answers_lost=len(self.answers - {(each.origin.labeller, each.items[0].prompt) for each in held}),
            imports_not_whole=sum(by_name[name] != count for name, count in self.imported.items()),
            imports_in_part=sum(by_name[name] not in (0, count) for name, count in self.doubtful.items()),
            erased_but_found=sum(name.encode() in content for name in self.erased),
        )

    def _answer(self, client, name, done):
        with suppress(OSError, http.client.HTTPException):
            while not done.wait(0.05):
                for question in client.take(name):
                    status, reply = client.answer(question, name, winner="left")
                    if question["prompt"].startswith("first"):  # any other goes when its labeller is erased
                        assert status == 200, reply
                        self.answers.add((name, question["prompt"]))

    def _wait_for_answers(self, people):
        wanted = len(self.answers) + 3
        until(lambda: len(self.answers) >= wanted or all(each.done() for each in people))

    def _command(self):
        rng, store = self.rng, self.store
        name, seconds = (
            f"guest-{rng.getrandbits(48):012x}",
            rng.uniform(0.2, 2) if rng.random() < SHARE_KILLED else None,
        )
        verb = rng.choice(["show", "export", "import", "import", "judge", *["undo", "erase"] * bool(self.imported)])
        if verb == "import":
            count = self.doubtful[name] = rng.choice([5, 500])
            data = write_pairs(self.folder / f"{name}.jsonl", name, count)
            return _run, ["import", data, "--store", store], seconds, lambda: self.imported.update({name: count})
        if verb in ("undo", "erase"):
            del self.imported[name := rng.choice(sorted(self.imported))]
            note = (lambda: self.erased.add(name)) if verb == "erase" else (lambda: self.doubtful.update({name: 0}))
            more = ["--judged-by-others", "erase"] * (verb == "erase")
            return _run, [verb, store, "--labeller", name, *more], seconds, note
        if verb == "judge":
            options = "--endpoint", self.judge.url, "--guidelines", "Be kind.", "--labels", 5 + self.counts["rounds"]
            return _run, ["label", store, "--teacher", "llm:m", *options], seconds
        return _run, [verb, store, *["--out", self.folder / f"{name}.jsonl"] * (verb == "export")], seconds


def _run(words, seconds, on_success=lambda: None):
    command = [sys.executable, "-m", "tiller", *map(str, words)]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE))
        stack.callback(process.kill)
        try:
            errors = process.communicate(timeout=seconds)[1]
        except subprocess.TimeoutExpired:
            return "kills"
    assert process.returncode == 0, (words, errors)
    on_success()
    return "commands"
