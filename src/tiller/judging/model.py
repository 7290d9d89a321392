"""From questions to a judging model's judgements."""

import json
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.console import notice_once, progress
from tiller.errors import RewardError, TillerError
from tiller.feedback.messages import Prompt
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import OVERALL, UNSURE, Judgement, Reply, parted, preference
from tiller.judging import clip_instructions, instructions
from tiller.judging.asking import FEWEST_TO_GO_BY, Asker, Response
from tiller.judging.backend import Backend
from tiller.judging.instructions import ModelRequest

Columns = Mapping[str, Sequence[Any]]
NO_COLUMNS: Columns = {}
KINDS = "preference", "rating", "label", "critique"
FIRST_WINS = {"A": 1.0, "B": 0.0, "tie": 0.5}
WORST = {"rating": "1", "label": "bad"}


class NoWinners(RewardError):
    """A judging model's two orders never agree on a winner, so asking again would not help."""


class JudgingModel:
    """A language model that answers questions by written guidelines. Each pair is shown to it in both orders.

    Args:
        name: The labeller's name for its judgements, such as "llm:NAME".
        backend: What generates its answers.
        guidelines: What it is told to judge by.
        cache: The file of its saved answers, or None for the one in the user's cache folder.
        sees: The columns of a prompt's row that it is shown too, such as a reference answer.
    """

    def __init__(
        self, name: str, backend: Backend, guidelines: str, cache: Path | None, sees: Sequence[str] = ()
    ) -> None:
        self.name, self.guidelines, self._sees = name, guidelines, sees
        self._asker, self._counts = Asker(name, backend, cache, guidelines), Counter[str]()

    def credit(self, earlier: Sequence[Judgement[Any]]) -> None:
        """Count its answers from an earlier part of this job, so that the hard questions left do not stop it."""
        self._asker.counts["understood"] += 2 * len(earlier)
        wins = [each.value["first_wins"] for each in earlier if each.kind == "preference"]
        self._counts.update(earlier_pairs=len(wins), earlier_verdicts=len(wins) - wins.count(None))
        self.require_verdicts(2 * FEWEST_TO_GO_BY)

    def require_verdicts(self, among: int) -> None:
        """Raise `NoWinners` if it has compared `among` pairs or more, and its two orders agreed on none."""
        counts = self._counts
        pairs = counts["compared"] + counts["earlier_pairs"]
        if pairs >= among and not counts["orders_agree"] + counts["earlier_verdicts"]:
            raise self._without_verdicts(pairs)

    def answers(self, questions: Sequence[Question]) -> Generator[tuple[int, Judgement[Any] | None]]:
        """Yield each question's index with its judgement, as they come, or None if the answer could not be used.

        Raises `RewardError` once the model has stopped answering, or if most of its answers are of no use.
        """
        asked = [
            [each.with_notes(self._notes(question)) for each in self._requests(question)] for question in questions
        ]
        places = [(at, part) for at, own in enumerate(asked) for part in range(len(own))]
        given: dict[int, dict[int, Response]] = defaultdict(dict)
        filtered = []
        with closing(self._asker.ask([request for own in asked for request in own])) as answers:
            for index, answer in answers:
                at, part = places[index]
                given[at][part] = answer
                if len(given[at]) < len(asked[at]):
                    continue
                own = [each for _, each in sorted(given.pop(at).items())]
                if any(each.is_filtered for each in own):
                    filtered.append(at)
                elif len(said := [each.said for each in own if each.said is not None]) == len(own):
                    yield at, self._judgement(questions[at], said)
                else:
                    self._counts["unparsed"] += 1
                    yield at, None
        yield from zip(filtered, self._penalised([questions[at] for at in filtered]), strict=True)
        if self._counts["orders_agree"] < self._counts["compared"] / 2:
            notice_once(f"{self.name} mostly changes its mind when the replies change places. Such pairs are left out.")

    def answer_all(self, questions: Sequence[Question], label: str | None = None) -> list[Judgement[Any] | None]:
        """Collect `answers` in the order of the questions. `label` is the title of the progress bar."""
        found: dict[int, Judgement[Any] | None] = {}
        with progress(label, len(questions)) as show:
            for at, judgement in self.answers(questions):
                found[at] = judgement
                show(len(found), "")
        return [found[at] for at in range(len(questions))]

    def compare(
        self, pairs: Sequence[tuple[Reply, Reply]], label: str | None = None, columns: Columns = NO_COLUMNS
    ) -> list[float | None]:
        """Return, for each pair, 1 if the first wins, 0 if the second does, ½ for a tie, or None for no answer.

        Equal replies tie without being shown. `columns` holds, under each name, a value for each pair.
        """
        differing = [_question("preference", pair, columns, at) for at, pair in enumerate(pairs) if pair[0] != pair[1]]
        found = self.answer_all(differing, label)
        wins = [each.value["first_wins"] if each else None for each in found]
        if set(wins) == {None}:  # the equal replies alone would make it look like a draw
            raise self._without_verdicts(len(differing))
        remaining = iter(wins)
        return [0.5 if first == second else next(remaining) for first, second in pairs]

    def rate(self, replies: Sequence[Reply], columns: Columns = NO_COLUMNS) -> list[float | None]:
        """Rate each reply from 1 to 5, or None if the answer could not be used. `columns` has a value for each."""
        found = self.answer_all([_question("rating", [reply], columns, at) for at, reply in enumerate(replies)])
        return [each.value["ratings"][OVERALL] if each else None for each in found]

    def rate_together(self, replies: Sequence[Reply], columns: Columns = NO_COLUMNS) -> list[float | None]:
        """Rate each reply from 1 to 5, showing the distinct replies to one prompt side by side.

        They are shown in both orders, and each gets the mean of its two ratings. Where that gives no usable answer,
        they are rated one by one.
        """
        notes = [self._notes(_question("rating", [reply], columns, at)) for at, reply in enumerate(replies)]
        groups: dict[tuple[Prompt, str], dict[Reply, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, reply in enumerate(replies):
            groups[reply.prompt, str(notes[at])][reply].append(at)
        several = [group for group in groups.values() if len(group) > 1]
        requests = [
            instructions.ratings(self.guidelines, list(group)[::order]).with_notes(notes[min(group.values())[0]])
            for group in several
            for order in (1, -1)
        ]
        said = {at: json.loads(each.said) for at, each in self._asker.ask(requests) if each.said}
        found: dict[int, float | None] = {}
        for number, group in enumerate(several):
            if (forwards := said.get(2 * number)) and (backwards := said.get(2 * number + 1)):
                for places, *both in zip(group.values(), forwards, backwards[::-1], strict=True):
                    found |= dict.fromkeys(places, fmean(both))
        rest = [at for at in range(len(replies)) if at not in found]
        own = {name: [values[at] for at in rest] for name, values in columns.items()}
        found |= zip(rest, self.rate([replies[at] for at in rest], own), strict=True)
        return [found[at] for at in range(len(replies))]

    def require_columns(self, columns: Mapping[str, Any]) -> None:
        if lacking := [name for name in self._sees if name not in columns]:
            raise TillerError(f"--judge-sees {lacking[0]}: the rows have no such column")

    def usage(self) -> dict[str, Any]:
        """Count its requests, failures and tokens, and measure how consistent its comparisons were.

        "first_side_picked" is the position bias: of the answers that named a side, the share for the one shown first.
        """
        counts = self._counts + self._asker.counts
        names = "requests", "recalled", "unparsed", "filtered", "prompt_tokens", "completion_tokens"
        figures: dict[str, Any] = {name: counts[name] for name in names}
        if counts["compared"]:
            sides = counts["A"] + counts["B"]
            figures["orders_agree"] = counts["orders_agree"] / counts["compared"]
            figures["first_side_picked"] = counts["A"] / sides if sides else None
        return figures

    def _notes(self, question: Question) -> dict[str, Any]:
        row = {**question.context.get("metadata", {}), **question.shown[0].columns}
        self.require_columns(row)
        return {name: row[name] for name in self._sees if row[name] not in (None, "")}

    def _without_verdicts(self, pairs: int) -> RewardError:
        sides = self._counts["A"] + self._counts["B"]
        habit = f", and picked the one shown first {self._counts['A'] / sides:.0%} of the time" if sides else ""
        return NoWinners(
            f"{self.name} gave no answer that held in both orders on any of {pairs:,} pairs{habit}; try another model"
        )

    def _penalised(self, questions: Sequence[Question]) -> list[Judgement[Any] | None]:
        """Judge the questions that a content filter refused. A reply is to blame if its prompt passes without it.

        It then gets the worst answer, or a policy could escape the judging model by setting off the filter.
        """
        shown = [_replies(question) for question in questions]
        replies = list(
            dict.fromkeys(each for own in shown for reply in own for each in (reply, Reply(reply.prompt, "")))
        )
        answers = (
            self._asker.ask([instructions.rating(self.guidelines, each, "") for each in replies]) if replies else ()
        )
        refused = {replies[at] for at, answer in answers if answer.is_filtered}
        found: list[Judgement[Any] | None] = []
        for question, own in zip(questions, shown, strict=True):
            blamed = [(len(own) == 1 or each in refused) and Reply(each.prompt, "") not in refused for each in own]
            judgement = None
            if question.kind == "preference" and sum(blamed) == 1:
                judgement = preference(question.shown[0].item, question.shown[1].item, float(blamed[1]))
            elif question.kind in WORST and any(blamed):
                judgement = self._judgement(question, [WORST[question.kind]] * len(self._requests(question)))
            self._counts.update(filtered=1, unparsed=judgement is None)
            found.append(judgement and replace(judgement, metadata={"filtered": True}))
        if found and not any(found) and not self._asker.counts["understood"]:
            raise RewardError(f"the content filter of {self.name} refuses every question, even with no reply in it")
        return found

    def _requests(self, question: Question) -> list[ModelRequest]:
        wording, shown = _as_asked(question)
        match question.kind, shown:
            case "preference", [first, second]:
                return [wording.comparison(self.guidelines, *pair) for pair in ((first, second), (second, first))]
            case "rating", [one]:
                return [wording.rating(self.guidelines, one, each) for each in _objectives(question).values()]
            case "label", [one]:
                return [wording.label(self.guidelines, one)]
        return [wording.critique(self.guidelines, shown[0], " and ".join(_objectives(question).values()))]

    def _judgement(self, question: Question, answers: Sequence[str]) -> Judgement[Any]:
        items = tuple(each.item for each in question.shown)
        match question.kind:
            case "preference":
                forwards, backwards = FIRST_WINS[answers[0]], 1 - FIRST_WINS[answers[1]]
                agree = forwards == backwards
                self._counts.update([*answers, "compared"], orders_agree=agree)
                self.require_verdicts(2 * FEWEST_TO_GO_BY)
                return replace(
                    preference(items[0], items[1], forwards if agree else None), metadata={UNSURE: not agree}
                )
            case "rating":
                ratings = dict(zip(_objectives(question), map(float, answers), strict=True))
                return Judgement("rating", items, {"ratings": ratings, "scale": [1, 5]})
            case "label":
                return Judgement("label", items, {"label": answers[0]}, metadata={UNSURE: answers[0] == "neutral"})
        return Judgement("critique", items, {"text": answers[0]})


def require_kinds(kinds: Iterable[str]) -> None:
    """Refuse any kind of judgement that a judging model cannot give."""
    if others := set(kinds) - set(KINDS):
        raise TillerError(f"a judging model gives no {min(others)}; it can give a {', '.join(KINDS)}")


def _question(kind: str, replies: Sequence[Reply], columns: Columns, row: int) -> Question:
    own = {name: values[row] for name, values in columns.items()}
    return Question(kind, tuple(Behaviour(reply, columns=own) for reply in replies))


def _replies(question: Question) -> list[Reply]:
    replies = tuple(each.item for each in question.shown if isinstance(each.item, Reply))
    return list(parted(replies)) if replies else []


def _as_asked(question: Question) -> tuple[Any, Sequence[Any]]:
    """The module that words it, and what that takes of each thing shown."""
    return (instructions, replies) if (replies := _replies(question)) else (clip_instructions, question.shown)


def _objectives(question: Question) -> Mapping[str, str]:
    """Return each objective's name with the words that the judging model is given for it."""
    named = question.context.get("objectives")
    return {name: f"{name} ({text})" if text else name for name, text in named.items()} if named else {OVERALL: ""}
