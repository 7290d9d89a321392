"""From questions to a judging model's judgements."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tiller.console import notice_once, progress
from tiller.errors import RewardError, TillerError, brief
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import OVERALL, UNSURE, Judgement, Reply, content_key, parted, preference
from tiller.judging import instructions
from tiller.judging.backend import Backend
from tiller.judging.cache import FILE, open_cache
from tiller.judging.instructions import Request
from tiller.runs.files import cache_folder

KINDS = "preference", "rating", "label", "critique"
MOST_FAILURES_AT_FIRST = 20
FIRST_WINS = {"A": 1.0, "B": 0.0, "tie": 0.5}


@dataclass
class Judge:
    name: str
    backend: Backend
    guidelines: str
    cache: Path | None

    def __post_init__(self) -> None:
        self._counts = Counter[str]()
        self._first_failure = ""

    def answers(self, questions: Sequence[Question]) -> Generator[tuple[int, Judgement[Any] | None]]:
        """Each question's place with its judgement, as they come. None means that an answer was not understood."""
        asked = [self._requests(question) for question in questions]
        places = [(at, part) for at, own in enumerate(asked) for part in range(len(own))]
        given: dict[int, dict[int, str | None]] = defaultdict(dict)
        with closing(self._ask([request for own in asked for request in own])) as answers:
            for index, answer in answers:
                at, part = places[index]
                given[at][part] = answer
                if len(given[at]) == len(asked[at]):
                    understood = [each for _, each in sorted(given.pop(at).items()) if each is not None]
                    is_whole = len(understood) == len(asked[at])
                    self._counts["unparsed"] += not is_whole
                    yield at, self._judgement(questions[at], understood) if is_whole else None

    def answer_all(self, questions: Sequence[Question], label: str | None = None) -> list[Judgement[Any] | None]:
        found: dict[int, Judgement[Any] | None] = {}
        with progress(label, len(questions)) as show:
            for at, judgement in self.answers(questions):
                found[at] = judgement
                show(len(found), "")
        return [found[at] for at in range(len(questions))]

    def compare(self, pairs: Sequence[tuple[Reply, Reply]], label: str | None = None) -> list[float | None]:
        """1 where the first wins, 0 where the second does, and ½ for a tie. Equal replies tie unasked."""
        differing = [pair for pair in pairs if pair[0] != pair[1]]
        found = iter(
            self.answer_all([Question("preference", tuple(map(Behaviour, pair))) for pair in differing], label)
        )
        return [
            0.5 if first == second else each.value["first_wins"] if (each := next(found)) else None
            for first, second in pairs
        ]

    def rate(self, replies: Sequence[Reply]) -> list[float | None]:
        found = self.answer_all([Question("rating", (Behaviour(reply),)) for reply in replies])
        return [each.value["ratings"][OVERALL] if each else None for each in found]

    def usage(self) -> dict[str, Any]:
        """`first_side_picked` is the position bias: of the answers that named a side, the share for the first shown."""
        counts = self._counts
        names = "requests", "recalled", "unparsed", "prompt_tokens", "completion_tokens"
        figures: dict[str, Any] = {name: counts[name] for name in names}
        if counts["compared"]:
            sides = counts["A"] + counts["B"]
            figures["orders_agree"] = counts["orders_agree"] / counts["compared"]
            figures["first_side_picked"] = counts["A"] / sides if sides else None
        return figures

    def require_some_use(self) -> None:
        if (failed := self._counts["failed"]) and not self._counts["understood"]:
            recalled = f". To ask it afresh, delete {self.cache or cache_folder() / FILE}" * bool(
                self._counts["recalled"]
            )
            raise RewardError(
                f"none of the first {failed} answers of {self.name} could be used: "
                f"{self._first_failure}; try another model, or other --guidelines{recalled}"
            )

    def _requests(self, question: Question) -> list[Request]:
        replies = list(parted(tuple(each.item for each in question.shown if isinstance(each.item, Reply))))
        if len(replies) < len(question.shown):
            raise TillerError(f"{self.name} judges text, and cannot watch an agent")
        match question.kind, replies:
            case "preference", [first, second]:
                return [instructions.comparison(self.guidelines, *pair) for pair in ((first, second), (second, first))]
            case "rating", [reply]:
                return [instructions.rating(self.guidelines, reply, each) for each in _objectives(question).values()]
            case "label", [reply]:
                return [instructions.label(self.guidelines, reply)]
        return [instructions.critique(self.guidelines, replies[0])]

    def _judgement(self, question: Question, answers: Sequence[str]) -> Judgement[Any]:
        items = tuple(each.item for each in question.shown)
        match question.kind:
            case "preference":
                forwards, backwards = FIRST_WINS[answers[0]], 1 - FIRST_WINS[answers[1]]
                agree = forwards == backwards
                self._counts.update([*answers, "compared"], orders_agree=agree)
                return replace(preference(items[0], items[1], forwards if agree else 0.5), metadata={UNSURE: not agree})
            case "rating":
                ratings = dict(zip(_objectives(question), map(float, answers), strict=True))
                return Judgement("rating", items, {"ratings": ratings, "scale": [1, 5]})
            case "label":
                return Judgement("label", items, {"label": answers[0]}, metadata={UNSURE: answers[0] == "neutral"})
        return Judgement("critique", items, {"text": answers[0]})

    def _ask(self, requests: Sequence[Request]) -> Generator[tuple[int, str | None]]:
        """No request is made twice: not within these, and not if its answer is in the cache."""
        places: dict[str, list[int]] = defaultdict(list)
        for at, request in enumerate(requests):
            places[content_key([self.backend.identity, request.messages])].append(at)

        def answered(key: str, text: str, refusal: str = "") -> Iterator[tuple[int, str | None]]:
            answer = self._read(text, refusal, requests[places[key][0]])
            return ((at, answer) for at in places[key])

        with open_cache(self.cache) as cache:
            new = []
            for key in places:
                if (text := cache.get(key)) is None:
                    new.append(key)
                else:
                    self._counts["recalled"] += 1
                    yield from answered(key, text)
            with closing(self.backend.complete([requests[places[key][0]] for key in new])) as completions:
                for at, completion in completions:
                    if not completion.refusal:
                        cache.put(new[at], completion.text)
                    tokens = {name: vars(completion)[name] for name in ("prompt_tokens", "completion_tokens")}
                    self._counts.update(tokens, requests=1)
                    yield from answered(new[at], completion.text, completion.refusal)

    def _read(self, text: str, refusal: str, request: Request) -> str | None:
        answer = None if refusal else instructions.read_answer(text, request.choices)
        self._counts["failed" if answer is None else "understood"] += 1
        if answer is None:
            self._first_failure = self._first_failure or refusal or f"it said {brief(text, 200)}"
            if self._counts["failed"] >= MOST_FAILURES_AT_FIRST:
                self.require_some_use()
            notice_once(f"An answer of {self.name} could not be used, and such are counted: {self._first_failure}.")
        return answer


def require_kinds(kinds: Iterable[str]) -> None:
    if others := set(kinds) - set(KINDS):
        raise TillerError(f"a judging model gives no {min(others)}; it can give a {', '.join(KINDS)}")


def _objectives(question: Question) -> Mapping[str, str]:
    """Each by its name, with the words that the judge is given for it."""
    named = question.context.get("objectives")
    return {name: f"{name} ({text})" if text else name for name, text in named.items()} if named else {OVERALL: ""}
