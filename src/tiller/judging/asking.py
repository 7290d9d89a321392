"""Getting a judging model's answers: none is paid for twice, and a model that has failed stops the job."""

from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tiller.console import notice
from tiller.errors import RewardError, brief
from tiller.feedback.records import Reply, content_key
from tiller.judging import instructions
from tiller.judging.backend import Backend, Completion
from tiller.judging.cache import open_cache
from tiller.judging.instructions import ModelRequest

FAILURES_IN_A_ROW, HEALTH_CHECKS = 10, 2
FEWEST_TO_GO_BY = 20
"""A share of fewer says little."""


class Response(NamedTuple):
    said: str | None
    """The choice or the critique, or None if there is none to use."""
    is_filtered: bool = False


class Asker:
    """Puts requests to a backend, saves its answers, and stops the job if the model has failed.

    A failure may be that of one question, or of the model, as when its credit is spent. Servers say both alike. So
    after failures, a question that the model could answer before is put to it again.
    """

    def __init__(self, name: str, backend: Backend, cache: Path | None, guidelines: str) -> None:
        self._name, self._backend, self._cache = name, backend, cache
        self._easy = instructions.comparison(guidelines, Reply("Say hello.", "Hello!"), Reply("Say hello.", "No."))
        self.counts = Counter[str]()
        self._failure, self._in_a_row, self._is_in_doubt = "", 0, False

    def ask(self, requests: Sequence[ModelRequest]) -> Generator[tuple[int, Response]]:
        """Yield each request's index with its answer, as they come. Only an answer that can be used is saved."""
        places: dict[str, list[int]] = defaultdict(list)
        for at, request in enumerate(requests):
            places[content_key([self._backend.identity, request.as_saved])].append(at)
        with open_cache(self._cache) as cache:
            new: list[tuple[str, ModelRequest]] = []
            for key, own in places.items():
                request = requests[own[0]]
                if (said := request.read(cache.get(key) or "")) is None:
                    new.append((key, request))
                else:
                    self.counts.update(recalled=1, understood=1)
                    yield from ((at, Response(said)) for at in own)
            with closing(self._backend.complete([request for _, request in new])) as completions:
                for index, completion in completions:
                    key, request = new[index]
                    if (said := self._read(completion, request)) is not None:
                        cache.put(key, said)
                    self._follow(request, said, completion.is_filtered)
                    yield from ((at, Response(said, completion.is_filtered)) for at in places[key])
        self._require_health()
        if self.counts["failed"] and not self.counts["understood"]:
            raise self._useless()

    def _read(self, completion: Completion, request: ModelRequest) -> str | None:
        used = "requests", "prompt_tokens", "completion_tokens"
        self.counts.update({name: vars(completion)[name] for name in used})
        said = None if completion.failure else request.read(completion.text)
        if said is None:
            self._failure = completion.failure or f"it said {brief(completion.text, 200)}"
        return said

    def _follow(self, request: ModelRequest, said: str | None, is_filtered: bool) -> None:
        counts = self.counts
        if said is not None:
            counts["understood"] += 1
            self._easy, self._in_a_row = request, 0
            return
        self._is_in_doubt = True
        if not is_filtered:
            if not counts["failed"]:
                notice(f"An answer of {self._name} could not be used, and such are counted: {self._failure}.")
            counts["failed"] += 1
            self._in_a_row += 1
            if counts["failed"] >= max(FEWEST_TO_GO_BY, counts["understood"]):
                raise self._useless()
            if self._in_a_row % FAILURES_IN_A_ROW == 0:
                self._require_health()

    def _require_health(self) -> None:
        if not (self._is_in_doubt and self.counts["understood"]):
            return
        for _ in range(HEALTH_CHECKS):
            ((_, completion),) = self._backend.complete([self._easy])
            if self._read(completion, self._easy) is not None:
                self._is_in_doubt = False
                return
        raise RewardError(f"{self._name} has stopped giving answers that can be used: {self._failure}")

    def _useless(self) -> RewardError:
        failed, total = self.counts["failed"], self.counts["failed"] + self.counts["understood"]
        return RewardError(f"{failed:,} of the {total:,} answers of {self._name} could not be used: {self._failure}")
