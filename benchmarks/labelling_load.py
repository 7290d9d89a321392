"""Many labellers who skip, undo and leave, while the lead watches and the server is killed three times.

Each makes the page's own requests: it keeps two questions in hand, asks for news every second, and sends again
whatever was not confirmed.
"""

import argparse
import asyncio
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import quantiles

from tiller.feedback.store.connection import Store

KILLS, LEAD = 3, "lead"
SKIPS, UNDOS, LEAVES = 0.05, 0.05, 0.02
REPLY = "Some **words** of a reply, with `code`.\n\n- and a list\n" * 8


def start(folder: str, port: int) -> tuple[subprocess.Popen, int]:
    command = [sys.executable, "-m", "tiller", "label", "f.db", "--data", "pairs.jsonl", "--port", str(port)]
    command += ["--repeat", "0", "--given-by", "simulation"]
    variables = os.environ | {"TILLER_LEAD_TOKEN": LEAD}
    server = subprocess.Popen(command, cwd=folder, env=variables, stderr=subprocess.PIPE, text=True)
    return server, next(int(found[1]) for line in server.stderr if (found := re.search(r"Answer at .*:(\d+)/", line)))


class Connection:
    """Bare HTTP, since a library's own work would be a large part of what is timed on two cores."""

    def __init__(self, port: int, seconds: list[float]) -> None:
        self.port, self.seconds, self.streams = port, seconds, None

    async def send(self, path: str, body: dict | None = None, token: str = "") -> dict:
        content = json.dumps(body).encode() if body else b""
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        while True:
            began = time.perf_counter()
            try:
                reader, writer = self.streams = self.streams or await asyncio.open_connection("127.0.0.1", self.port)
                writer.write(head.encode() + content)
                headers = await reader.readuntil(b"\r\n\r\n")
                reply = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1])))
            except (OSError, asyncio.IncompleteReadError):
                self.streams = None
                await asyncio.sleep(random.uniform(0.5, 1))
                continue
            assert headers.startswith(b"HTTP/1.1 200") or "gone to another" in reply["error"], reply
            self.seconds.append(time.perf_counter() - began)
            return reply


async def label(name: str, connection: Connection, pace: float, confirmed: Counter, events: Counter) -> dict:
    """Until the job is finished. Returns the progress that the page would then show."""
    rng, held, due = random.Random(name), [], 0.0
    await asyncio.sleep(rng.uniform(0, pace))
    own = {"labeller": name, "tab": f"{time.time():.12f}", "seconds": 30, "markdown": True}
    while True:
        tickets = [question["ticket"] for question in held]
        reply = await connection.send("/api/questions", own | {"held": tickets, "count": max(0, 2 - len(held))})
        held = [question for question in held if question["ticket"] not in reply["lost"]] + reply["questions"]
        if not reply["progress"]["left"]:
            return reply["progress"]
        if not held or time.monotonic() < due:
            await asyncio.sleep(min(1, due - time.monotonic()) if held else 1)
            continue
        due, chance = time.monotonic() + rng.uniform(0.5, 1.5) * pace, rng.random()
        if chance < LEAVES:  # half close the tab, and half just vanish; someone else sits down
            events["left"] += 1
            if chance < LEAVES / 2:
                await connection.send("/closed", own)
            held, own = [], own | {"labeller": f"{name} {events['left']}", "tab": f"{time.time():.12f}"}
            continue
        question, skips = held.pop(0), rng.random() < SKIPS
        await connection.send(
            "/api/answer",
            own | {"ticket": question["ticket"], "answer": {"skip": True} if skips else {"winner": "left"}},
        )
        if rng.random() < UNDOS:
            again = await connection.send("/api/undo", own | {"ticket": question["ticket"]})
            events["skips that had gone to another" if "error" in again else "undone"] += 1
            held[:0] = again.get("questions", [])
        elif skips:
            events["skipped"] += 1
        else:
            confirmed[own["labeller"], question["prompt"], question["sides"][0]["text"]] += 1


async def run(options: argparse.Namespace, folder: str) -> None:
    rows = ({"prompt": f"Prompt {at}", "responses": [f"A{REPLY}", f"B{REPLY}"]} for at in range(options.questions))
    Path(folder, "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (server, port), confirmed, events, seconds = start(folder, 0), Counter(), Counter(), []
    lead = Connection(port, [])
    try:
        names = (f"labeller-{at}" for at in range(options.labellers))
        work = asyncio.gather(
            *(label(name, Connection(port, seconds), options.pace, confirmed, events) for name in names)
        )
        while not work.done():
            if len(confirmed) > options.questions * (events["kills"] + 1) / (KILLS + 1) and events["kills"] < KILLS:
                server.kill()
                server.wait()
                server, events["kills"] = (await asyncio.to_thread(start, folder, port))[0], events["kills"] + 1
            await lead.send("/api/lead/overview", token=LEAD)
            await lead.send("/api/lead/answers", {"count": 25}, token=LEAD)
            await asyncio.sleep(2 + 2 * sum(lead.seconds[-2:]))
        await work
        overview = await lead.send("/api/lead/overview", token=LEAD)
    finally:
        server.kill()
    with Store(Path(folder, "f.db")) as store:
        answers = [each for each in store.judgements() if each.value["first_wins"] is not None]
    kept = Counter((each.origin.labeller, each.items[0].prompt, each.items[0].text) for each in answers)
    by_name = Counter({each["name"]: each["answers"] for each in overview["labellers"]})
    median, slow = (1000 * quantiles(seconds, n=100)[at] for at in (49, 94))
    figures = {
        **events,
        "answers on the page": overview["progress"]["answered"],
        "answers in the store": len(answers),
        "each labeller's count is the store's": by_name == Counter(each.origin.labeller for each in answers),
        "lost": (confirmed - kept).total(),
        "doubled": len(answers) - len({each.items[0].prompt for each in answers}),
        "never confirmed": (kept - confirmed).total(),
        "requests": len(seconds),
        "median, ms": round(median),
        "95% within, ms": round(slow),
        "the lead's slowest, ms": round(1000 * max(lead.seconds)),
    }
    print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labellers", type=int, default=200)
    parser.add_argument("--questions", type=int, default=6000)
    parser.add_argument("--pace", type=float, default=5, help="mean seconds between one labeller's answers")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(parser.parse_args(), folder))


if __name__ == "__main__":
    main()
