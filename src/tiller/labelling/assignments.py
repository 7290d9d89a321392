"""Which labeller gets which question. A hold in the store says who has a question before them."""

import json
import random
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from tiller.errors import TillerError
from tiller.feedback.records import content_key
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.tally import Tally
from tiller.labelling.tickets import new_ticket, redeem

SECONDS_HELD = 180
SECONDS_AFTER_A_RESTART, SECONDS_FOR_A_RELOAD = 15, 3
RECENT_ANSWERS = 200
ANSWERS_BEFORE_OWN_REPEATS = 15
"""Someone who works alone is asked again too, once they have had time to forget."""
ONE_KNOWN_IN = 10


class Held(NamedTuple):
    """Questions that are in people's hands, as one labeller finds them."""

    by_anyone: Counter[int]
    by_them: set[int]


class Holder(NamedTuple):
    """A labeller's tab or program, for which questions are reserved."""

    labeller: str
    """Their key."""
    tab: str = ""
    """Names one loading of the page, and sorts by its time. A program has none."""
    seconds: float = SECONDS_HELD
    """How long its questions are kept for it, unless it asks again."""


class Assignments:
    """Hands out questions. `repeat` is the share that are asked again, to measure agreement."""

    def __init__(self, queue: QuestionQueue, repeat: float) -> None:
        self._queue, self._db, self._repeat = queue, queue.store.db, repeat
        self._closed: dict[tuple[str, str], float] = {}
        # Nobody could renew a hold while the server was down.
        self._db.execute("UPDATE holds SET until = max(until, ?)", [time.time() + SECONDS_AFTER_A_RESTART])

    def assign(self, holder: Holder, held: Sequence[str], count: int, goal: int | None) -> tuple[list[str], list[str]]:
        """Renews what is `held`. Returns up to `count` new tickets, and those held that are no longer theirs."""
        if self._closed.get(holder[:2], 0) > time.time():  # the request was on its way when its tab closed
            return [], []
        with self._transaction():
            tally = self._queue.tally()
            lost = [ticket for ticket in held if not self._renew(holder, ticket, tally, goal)]
            query = "SELECT ticket FROM holds WHERE labeller = ? AND tab = ?"
            forgotten = [ticket for (ticket,) in self._db.execute(query, holder[:2]) if ticket not in held]
            if holder.tab:
                self._db.executemany("DELETE FROM holds WHERE ticket = ?", zip(forgotten))
            tickets = list(islice(self._take(holder, tally, goal), count))
            if count and not (tickets or (holder.tab and held)):  # a lost request, or an older tab, may hold the last
                query = "SELECT ticket FROM holds WHERE labeller = ? AND tab <= ? ORDER BY question"
                own = [ticket for (ticket,) in self._db.execute(query, holder[:2]) if ticket not in held]
                tickets = list(islice((each for each in own if self._renew(holder, each, tally, goal)), count))
        return tickets, lost

    def hold(self, holder: Holder, ticket: str, number: int) -> None:
        """Reserve a question under a ticket. The hold is an extra one if it wants no more answers, as with a repeat."""
        row = [ticket, number, *holder[:2], time.time() + holder.seconds, number not in self._queue.tally().open]
        self._db.execute("REPLACE INTO holds VALUES (?, ?, ?, ?, ?, ?)", row)

    def release(self, holder: Holder) -> None:
        now, query = time.time(), "UPDATE holds SET until = ? WHERE labeller = ? AND tab = ?"
        self._db.execute(query, [now + SECONDS_FOR_A_RELOAD, *holder[:2]])
        self._closed = {tab: until for tab, until in self._closed.items() if until > now}
        self._closed[holder[:2]] = now + SECONDS_FOR_A_RELOAD

    def _renew(self, holder: Holder, ticket: str, tally: Tally, goal: int | None) -> bool:
        """A reloaded page takes its tickets over from the older one. A lapsed hold is made again if it is free."""
        query = "SELECT question, labeller, tab, until, is_extra FROM holds WHERE ticket = ?"
        for number, labeller, tab, until, is_extra in self._db.execute(query, [ticket]).fetchall():
            if labeller != holder.labeller or tab > holder.tab:
                return False
            if number not in (tally.responses if is_extra else tally.open):  # an answer came late, from offline
                self._db.execute("DELETE FROM holds WHERE ticket = ?", [ticket])
                return False
            if tab != holder.tab or not holder.seconds * 2 / 3 < until - time.time() <= holder.seconds:
                self.hold(holder, ticket, number)
            return True
        with suppress(TillerError):
            number, held = redeem(self._queue, ticket).question.number, self._held(holder.labeller)
            is_free = number in _free(holder.labeller, tally, held, [number]) and _has_room(tally, held, goal)
            if is_free and not self._queue.has_receipt(ticket):
                self.hold(holder, ticket, number)
                return True
        return False

    def _take(self, holder: Holder, tally: Tally, goal: int | None) -> Iterator[str]:
        """The oldest free question, or now and then, one whose answer is known or that has its answers already."""
        name, held = holder.labeller, self._held(holder.labeller)
        turn = tally.answers_by[name] + tally.skips_by[name] + len(held.by_them)
        free = _free(name, tally, held, tally.open)
        fresh = next(free, None)
        while fresh is not None and _has_room(tally, held, goal):
            number = _known(name, turn, tally, held) or self._again(name, turn, tally, held) or fresh
            question = self._queue.question(number)
            assert question
            self.hold(holder, ticket := new_ticket(question), number)
            held.by_anyone[number] += 1
            held.by_them.add(number)
            yield ticket
            turn, fresh = turn + 1, next(free, None) if number == fresh else fresh

    def _again(self, name: str, turn: int, tally: Tally, held: Held) -> int | None:
        if int((turn + 1) * self._repeat) == int(turn * self._repeat):
            return None
        of_others, own = [], []
        for age, number in enumerate(islice(reversed(tally.recent), RECENT_ANSWERS)):
            responses = tally.responses[number]
            is_just_done = len(responses.answered) == self._queue.task.answers_each and not tally.wanted(responses)
            if is_just_done and number not in held.by_anyone and name not in responses.skipped + responses.withdrawn:
                if not responses.has(name):
                    of_others.append(number)
                elif age >= ANSWERS_BEFORE_OWN_REPEATS:
                    own.append(number)
        return random.choice(of_others or own) if of_others or own else None

    def _held(self, name: str) -> Held:
        """There may be hundreds, so they come as one row, and Python does nothing for each."""
        self._db.execute("DELETE FROM holds WHERE until < ?", [time.time()])
        query = "SELECT json_group_array(question), json_group_array(question) FILTER (WHERE labeller = ?) FROM holds"
        every, own = map(json.loads, self._db.execute(query, [name]).fetchall()[0])
        return Held(Counter(every), own & self._queue.tally().responses.keys())

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """A hold outlives a killed server, but need not wait for the disk as an answer does."""
        self._db.execute("PRAGMA synchronous = NORMAL")
        try:
            with self._queue.store.transaction("IMMEDIATE"):
                yield
        finally:
            self._db.execute("PRAGMA synchronous = FULL")


def _free(name: str, tally: Tally, held: Held, among: Iterable[int]) -> Iterator[int]:
    wanted, taken = tally.open.get, held.by_anyone.get
    with_room = (number for number in among if wanted(number, 0) > taken(number, 0))
    return (number for number in with_room if number not in held.by_them and not tally.responses[number].has(name))


def _has_room(tally: Tally, held: Held, goal: int | None) -> bool:
    """Say whether the goal needs another answer. What is held will be answered, so it counts."""
    if goal is None:
        return True
    coming = sum(count for each, count in held.by_anyone.items() if each in tally.responses and each not in tally.known)
    return tally.answered + coming < goal


def _known(name: str, turn: int, tally: Tally, held: Held) -> int | None:
    """Pick a question whose answer is known once in each ten turns, at a place that the labeller cannot foresee."""
    if not tally.known or int(content_key([name, turn // ONE_KNOWN_IN]), 16) % ONE_KNOWN_IN != turn % ONE_KNOWN_IN:
        return None
    unseen = [each for each in tally.known if not tally.responses[each].has(name) and each not in held.by_them]
    return random.choice(unseen) if unseen else None
