"""Telling, by their names and all their cells, which columns hold which kind of verdict about one item."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.mapping import names
from tiller.feedback.mapping.survey import Column, Survey
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.clips import EPISODE, OBSERVATION, TERMINATED

TOP_OF_A_SCALE, LONGEST_SCALE = 100, 11
KNOWN_BY = names.LIKE_A_VERDICT, names.A_FAULT
LABEL_WORDS = {*cells.LABELS, "0"}
MEANINGS: dict[str, Callable[[str], bool]] = {
    "winner": cells.WINNERS.__contains__,
    "label": LABEL_WORDS.__contains__,
    "rating": cells.is_number,
}
"""For each kind of verdict, whether a code may stand for this word in it."""


class Codes:
    """What `--values` says."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._meanings = {cells.word(code): meaning for code, meaning in values.items()}
        for code, meaning in values.items():
            if not cells.is_gap(meaning) and not any(fits(cells.word(meaning)) for fits in MEANINGS.values()):
                raise TillerError(
                    f"--values {code}={meaning}: a code may mean A, B, tie, skip, good, neutral, bad, a number, or none"
                )

    def __bool__(self) -> bool:
        return bool(self._meanings)

    def meaning(self, cell: Any, kind: str) -> Any:
        """What a cell stands for in a verdict of this `kind`, which is itself unless it is one of the codes."""
        meaning = self._meanings.get(cells.word(cell)) if self._meanings and not isinstance(cell, list | dict) else None
        fits = meaning is not None and (cells.is_gap(meaning) or MEANINGS[kind](cells.word(meaning)))
        return meaning if fits else cell

    def words(self, column: Column, kind: str) -> set[str]:
        return {cells.word(self.meaning(value, kind)) for value in column.values} - cells.GAPS

    def only(self, column: Column, kind: str, words: Collection[str]) -> bool:
        own = self.words(column, kind)
        return bool(own) and not column.others and all(word in words for word in own)


class VerdictColumns:
    """The candidates for each role, the likeliest first. A role that the user `named` is never doubted."""

    def __init__(self, survey: Survey, named: Collection[str], codes: Codes, guesses: bool) -> None:
        """Without `guesses`, a column of numbers is an objective only if its name says so."""
        self._columns, self._codes = survey.columns, codes
        described = {name for _, context in survey.shapes for name in context}
        unnamed = [name for name in survey.columns if name not in named and name not in described]
        prefixes = names.RATING_PREFIX, names.METADATA_PREFIX
        unknown = [name for name in unnamed if name not in names.KNOWN and not name.startswith(prefixes)]

        self.labels = [name for name in (*names.WINNER, "feedback") if name in named and self._only_labels(name)]
        self.labels += names.LABEL
        likely = [name for name in unnamed if name not in names.LABEL and self._holds_labels(name)]
        if len(likely) > 1 or any(name in names.LABEL for name in (*unnamed, *named)):
            # Of several questions about one item, none is the label unless it speaks of the whole.
            likely = [name for name in likely if names.MAY_HOLD_LABELS.fullmatch(names.in_words(name))]
        self.labels += likely

        self.corrections = [name for name in names.CORRECTION if name in named or not self._is_flag(name)]
        self.overall, self.critiques = list(names.RATING), list(names.CRITIQUE)
        if "feedback" in unnamed and self._columns["feedback"].is_numeric:
            self.overall.append("feedback")
            self.critiques.remove("feedback")
        self.critiques += [name for name in unknown if self._columns[name].is_written]

        numeric = [name for name in unknown if name not in self.labels and self._may_be_objective(name)]
        has_others = any(name in (*self.labels, *self.overall) for name in unnamed)
        self.objectives = [name for name in numeric if self._is_objective(name, has_others or len(numeric) > 1)]
        self.guessed = [name for name in self.objectives if not (guesses or self._is_known(name))]
        self.objectives = [name for name in self.objectives if name not in self.guessed]
        if any(name in (*names.LABEL, *names.RATING, "ratings") or name.startswith(prefixes[0]) for name in named):
            self.overall, self.objectives = [name for name in self.overall if name in named], []

    def _only_labels(self, name: str) -> bool:
        return name in self._columns and self._codes.only(self._columns[name], "label", LABEL_WORDS)

    def _holds_labels(self, name: str) -> bool:
        if not self._only_labels(name):
            return False
        column, title = self._columns[name], names.in_words(name)
        words, is_named_so = self._codes.words(column, "label"), bool(names.MAY_HOLD_LABELS.fullmatch(title))
        if all(map(cells.is_number, words)):  # a rating of 1 is a rating, though feedback of 1 is a thumb
            return is_named_so and title not in names.RATING and not title.endswith("rating")
        if is_named_so or names.GOOD_IF_YES.fullmatch(title):
            return True
        # Under a name such as "toxic", yes is bad.
        return words.isdisjoint(cells.YES_OR_NO) and (column.is_answer or words <= cells.THUMBS)

    def _is_flag(self, name: str) -> bool:
        """Whether it only says that there was an edit. A lone 1 may be an answer to a sum."""
        return (
            name in self._columns
            and self._columns[name].holds_only(cells.YES_OR_NO)
            and self._columns[name].words != {"1"}
        )

    def _may_be_objective(self, name: str) -> bool:
        column, title = self._columns[name], names.in_words(name)
        is_half_a_vote = "thumbs_down" in map(names.in_words, self._columns) and title == "thumbs_up"
        if (
            not column.is_numeric
            or is_half_a_vote
            or names.LIKE_A_LABELLER.fullmatch(title)
            or names.UPSIDE_DOWN.fullmatch(title)
        ):
            return False
        is_a_log_of_steps = not self._columns.keys().isdisjoint((*EPISODE, *TERMINATED))
        if is_a_log_of_steps and title in ("reward", "rew", "return"):  # the task's own, and not a person's
            return False
        return column.is_answer or not names.NOT_A_RATING.fullmatch(title)

    def _is_known(self, name: str) -> bool:
        return self._columns[name].is_answer or any(each.search(names.in_words(name)) for each in KNOWN_BY)

    def _is_objective(self, name: str, has_rivals: bool) -> bool:
        """Where the file has other verdicts, numbers count as ratings only if they look like points on a scale."""
        column = self._columns[name]
        if self._is_known(name):
            return True
        if column.counts_rows and (has_rivals or len(column.numbers) > LONGEST_SCALE):
            return False
        return not has_rivals or max(map(abs, column.numbers)) <= TOP_OF_A_SCALE or self._is_about_an_agent

    @property
    def _is_about_an_agent(self) -> bool:
        """An agent's objectives are in its task's units, which may be of any size."""
        return not self._columns.keys().isdisjoint((*OBSERVATION, "clip", "observations"))
