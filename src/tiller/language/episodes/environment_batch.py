"""Asking the environments of a batch at once, so that a slow one holds up no other."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from tiller import ranks
from tiller.language.episodes.environments import Session, World

SECONDS_FOR_THE_REST = 2.0
"""How long ready episodes wait for others, so that quick tools always give the same batches."""
SECONDS_ONE_BY_ONE = 0.5
"""In each round. Quick environments thus act in order, and repeat themselves even if they seed `random` itself."""


class EnvironmentBatch:
    """The environments of a batch of episodes. Each rank runs its share, and all get every answer."""

    def __init__(self, world: World, count: int, reuse: bool, threads: ThreadPoolExecutor) -> None:
        pool, self._threads = world.pool if reuse else {}, threads if world.tool_timeout else None
        self.sessions = {at: Session(world, pool, at) for at in range(count)[ranks.share(count)]}
        self.waiting: set[int] = set()
        self._patience = SECONDS_ONE_BY_ONE
        self._own: dict[int, Callable[[], Any] | Future[Any]] = {}

    def ask(self, at: int, question: Callable[[Session], Any]) -> None:
        """Begin calling `question` on the session of episode `at`. `answers` gives the result later."""
        self.waiting.add(at)
        if at in self.sessions:
            work = partial(question, self.sessions[at])
            self._own[at] = own = self._threads.submit(work) if self._threads else work
            if isinstance(own, Future) and self._patience > 0:
                began = time.monotonic()
                wait([own], self._patience)
                self._patience -= time.monotonic() - began

    def answers(self) -> dict[int, Any]:
        """Wait for at least one pending answer, and return all that are ready by their episodes' numbers."""
        found = dict(sorted(each for own in ranks.gather_results(self._own_answers) for each in map(tuple, own)))
        self.waiting, self._patience = self.waiting - found.keys(), SECONDS_ONE_BY_ONE
        return found

    def ask_all(self, questions: Sequence[Callable[[Session], Any]]) -> list[Any]:
        for at, question in enumerate(questions):
            self.ask(at, question)
        found: dict[int, Any] = {}
        while self.waiting:
            found |= self.answers()
        return [found[at] for at in range(len(questions))]

    def _own_answers(self) -> list[tuple[int, Any]]:
        running = [each for each in self._own.values() if isinstance(each, Future)]
        wait(running, return_when=FIRST_COMPLETED)
        late = wait(running, SECONDS_FOR_THE_REST).not_done
        ready = {at: self._own.pop(at) for at, each in list(self._own.items()) if each not in late}
        return [(at, each.result() if isinstance(each, Future) else each()) for at, each in ready.items()]
