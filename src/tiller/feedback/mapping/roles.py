"""Deciding, for a whole file, which role each column plays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, cast

from tiller.feedback.files.rows import spelling
from tiller.feedback.mapping import names
from tiller.feedback.mapping.survey import Shape, Survey
from tiller.feedback.mapping.verdicts import Codes, VerdictColumns
from tiller.feedback.messages import REQUEST
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.clips import CLIP_COLUMNS, OBSERVATION, VIDEO
from tiller.feedback.parsing.dates import FIRST_SPREADSHEET_DAY, day_comes_first
from tiller.feedback.parsing.text import CHOSEN, COMPLETION, CONTEXT, CONVERSATION, PROMPT, REJECTED
from tiller.feedback.records import OVERALL

Layout = Literal["chosen and rejected", "two sides and a winner", "rankings, best first", "one item a row"]
Purpose = Literal["verdicts", "items", "examples"]
"""What a command wants of a file: its judgements, whatever can be judged in it, or its replies to imitate."""
POINTS = set(map(str, range(11)))


@dataclass(frozen=True)
class Roles:
    """How the rows that have one set of columns are read."""

    layout: Layout | None
    """None if nothing in them can be judged."""
    columns: Mapping[str, str]
    """From a column to its role. The rest are metadata."""

    @cached_property
    def has_verdict(self) -> bool:
        if self.layout == "two sides and a winner":
            return "winner" in self.columns.values()
        single = "label", "ratings", "critique", "recording", "correction", "demonstration"
        has_one = any(role in single or role.startswith(names.RATING_PREFIX) for role in self.columns.values())
        return self.layout is not None and (has_one or self.layout != "one item a row")


class ColumnMapping:
    """The role of each column of one file, and the conventions that its cells follow.

    Args:
        survey: What the columns hold.
        named: From a role to the column that the user or the format gave it.
        values: What each code means, as in `--values`.
        purpose: What the command wants of the file.
    """

    def __init__(self, survey: Survey, named: Mapping[str, str], values: Mapping[str, str], purpose: Purpose) -> None:
        self.survey, self.named, self.purpose = survey, named, purpose
        self.codes = Codes(values)
        self._kinds = VerdictColumns(survey, named, self.codes, guesses=purpose != "examples")
        self.maybe_ratings = [name for name in self._kinds.guessed if survey.columns[name].holds_only(POINTS)]
        self.roles = lru_cache(4096)(self._decide)
        every = [self.roles(shape) for shape in survey.shapes]
        self.has_verdicts = any(roles.has_verdict for roles in every)
        self.used = {column: role for roles in reversed(every) for column, role in roles.columns.items()}
        self.spare = {name: column for name, column in survey.columns.items() if name not in self.used}
        """The columns that have no role."""
        is_written = any(survey.columns[column].is_answer for column in self._playing("response"))
        self.holds_demonstrations = not self.has_verdicts and (is_written or not survey.has_questions)
        self.layouts = list(dict.fromkeys(roles.layout for roles in every if roles.layout))
        self.signed_labels = any(
            "_1" in self.codes.words(self.survey.columns[column], "label") for column in self._playing("label")
        )
        self.day_first = day_comes_first(
            value for column in self._playing("time") for value in survey.columns[column].values
        )
        rated = [
            column for column, role in self.used.items() if role.startswith(names.RATING_PREFIX) or role == "strength"
        ]
        texts = [value for column in rated for value in survey.columns[column].values if isinstance(value, str)]
        self.has_one_top = len({match[2] for match in map(cells.OUT_OF.fullmatch, texts) if match}) == 1
        """Whether all ratings such as 4/5 are out of the same number."""
        marks = set(map(cells.decimal_mark, filter(cells.is_number, texts))) - {None}
        self.decimal = marks.pop() if len(marks) == 1 else None
        self.critiques_hold_labels = self.used.get("feedback") == "critique"
        self.side_codes = self._side_codes()

    def _playing(self, role: str) -> list[str]:
        return [column for column, own in self.used.items() if own == role]

    def _side_codes(self) -> dict[str, str]:
        """A winner may be given by its side's column, or as 1 or 2 where nothing could change their sense."""
        codes: dict[str, str] = {}
        numbered: dict[str, str] = {}
        for role, side in ("response_a", "a"), ("response_b", "b"):
            for column in self._playing(role):
                own = self.named.get(column, column)
                codes |= {cells.word(own): side, cells.word(own.rpartition(".")[2]): side}
                if own[-1].isdigit():
                    numbered[own[-1]] = side
                    codes |= {f"{stem}{gap}{own[-1]}": side for stem in ("response", "answer") for gap in ("", "_")}
        given = {word for column in self._playing("winner") for word in self.survey.columns[column].words}
        numbers, in_order = set(filter(cells.is_number, given)), {"1": "a", "2": "b"}
        is_evident = numbered == in_order if numbered else "2" in numbers
        return codes | in_order if is_evident and numbers <= in_order.keys() and not self.codes else codes

    def _decide(self, shape: Shape) -> Roles:
        present, context = shape
        verdicts = [name for name in present if name not in context]
        for layout, find in (
            ("chosen and rejected", self._chosen_and_rejected),
            ("two sides and a winner", self._two_sides),
            ("rankings, best first", self._ranking),
            ("one item a row", self._one_item),
        ):
            if (self.purpose != "examples" or layout == "one item a row") and (own := find(present, verdicts)):
                columns = self._prompt(present, own) | self._origin(verdicts) | own
                return Roles(cast(Layout, layout), columns)
        return Roles(None, self._prompt(present, {}))

    def _first(self, role: str, aliases: Sequence[str], present: Collection[str]) -> dict[str, str]:
        """The column that plays a role. One that ever stands beside a likelier one never plays it."""
        columns = self.survey.columns
        candidates = sorted((name for name in aliases if name in columns), key=lambda name: name not in self.named)
        if role not in ("response", "response_a", "response_b"):  # there, an empty cell is an empty reply
            candidates = [name for name in candidates if columns[name].filled or name in self.named] or candidates
        for at, name in enumerate(candidates):
            if name in present and not any(self.survey.stand_together(name, other) for other in candidates[:at]):
                return {name: role or name}
        return {}

    def _prompt(self, present: Collection[str], taken: Mapping[str, str]) -> dict[str, str]:
        if "messages" in taken.values():
            main: dict[str, str] = {}
        else:
            alone = CONTEXT[:1] if "text" in taken else CONTEXT
            main = self._first("", (*PROMPT, *CONVERSATION), present) or self._first("", alone, present)
            alike = [name for name in present if names.LIKE_A_PROMPT.fullmatch(names.in_words(name))]
            main = main or ({alike[0]: "prompt"} if len(alike) == 1 else {})
        extra = ["system", *REQUEST, *(["history"] if "instruction" in main or self._has_a_history else [])]
        if "tools" in present and not self.survey.columns["tools"].inner_paths:  # only their names
            extra.remove("tools")
        filled = [name for name in CONTEXT if name in present and self.survey.columns[name].filled]
        context = self._first("", filled, present) if main.keys() & set(PROMPT[1:]) else {}
        return main | context | {name: name for name in extra if name in present}

    @property
    def _has_a_history(self) -> bool:
        column = self.survey.columns.get("history")
        return "history" in self.named or bool(column and column.inner_paths.keys() & {"[*].role", "[*].from"})

    def _origin(self, present: Collection[str]) -> dict[str, str]:
        def is_duration(name: str) -> bool:
            column = self.survey.columns[name]
            return name not in self.named and column.is_numeric and max(column.numbers) < FIRST_SPREADSHEET_DAY

        times = [name for name in names.TIME if name in self.survey.columns and not is_duration(name)]
        roles = {
            "labeller": names.LABELLER,
            "time": times,
            "licence": names.LICENCE,
            "given_by": ["given_by"],
            "scale": [names.SCALE],
            "objective": [names.OBJECTIVE],
        }
        return {column: role for role, aliases in roles.items() for column in self._first(role, aliases, present)}

    def _chosen_and_rejected(self, present: Collection[str], verdicts: Collection[str]) -> dict[str, str]:
        chosen, rejected = self._first("chosen", CHOSEN, verdicts), self._first("rejected", REJECTED, verdicts)
        if self._sides(present) and (not rejected or self.named.keys() & {*names.WINNER, "response_a"}):
            return {}
        if any(
            self.codes.only(self.survey.columns[name], "label", cells.YES_OR_NO) for name in chosen | rejected
        ) and not (chosen and rejected):
            return {}  # a flag on one reply
        return chosen | rejected | self._first("strength", names.STRENGTH, verdicts) if chosen or rejected else {}

    def _sides(self, present: Collection[str]) -> dict[str, str]:
        columns = self.survey.columns
        pairs = [
            pair
            for pair in names.SIDES
            if pair[0] in columns and pair[1] in columns and not set(pair).isdisjoint(present)
        ]
        pairs.sort(key=lambda pair: pair[0] not in self.named)
        return dict(zip(pairs[0], ("response_a", "response_b"), strict=True)) if pairs else {}

    def _two_sides(self, present: Collection[str], verdicts: Collection[str]) -> dict[str, str]:
        if not (sides := self._sides(present)):
            return {}
        winner = self._first("winner", (*names.WINNER, "chosen"), verdicts)
        words = {*cells.WINNERS, *map(spelling, sides), *(spelling(self.named.get(side, side)) for side in sides)}
        answers = [
            name
            for name, column in self.survey.columns.items()
            if column.is_answer and self.codes.only(self.survey.columns[name], "winner", words)
        ]
        if answers and not winner.keys() & self.named.keys():  # of several questions, the user must choose
            winner = {answers[0]: "winner"} if len(answers) == 1 and answers[0] in verdicts else {}
        names_one_item = self.named.keys() & {*COMPLETION, "original", "demonstration"}
        if (not winner and self._first("ranking", names.RANKING, verdicts)) or names_one_item:
            return {}
        return sides | winner | self._first("strength", names.STRENGTH, verdicts)

    def _ranking(self, present: Collection[str], verdicts: Collection[str]) -> dict[str, str]:
        ranked = self._first("ranking", names.RANKING, verdicts)
        if any(self.survey.columns[name].is_numeric or not self.survey.columns[name].filled for name in ranked):
            return {}
        return ranked or (self._first("responses", names.UNRANKED, present) if self.purpose == "items" else {})

    def _one_item(self, present: Collection[str], verdicts: Collection[str]) -> dict[str, str]:
        item = self._item(present)
        shown = self._first("demonstration", ["demonstration"], verdicts)
        if not item:
            return shown
        return self._verdicts([name for name in verdicts if name not in item]) | item | shown

    def _item(self, present: Collection[str]) -> dict[str, str]:
        is_text = not {"prompt", "completion", "response", "text", "messages"}.isdisjoint(present)
        if "clip" in present or "actions" in present or (not is_text and not set(OBSERVATION).isdisjoint(present)):
            return {name: name for name in present if name in CLIP_COLUMNS or name == VIDEO}
        aliases: tuple[str, ...] = "original", *COMPLETION
        if "text" in self.named or (self.named.keys() & set(CONVERSATION) and not self.named.keys() & set(aliases)):
            aliases = ()
        if "text" in present and "solution" not in self.named:
            aliases = tuple(name for name in aliases if name != "solution")
        if set(CONVERSATION) & set(present):  # beside a whole conversation, these are references
            aliases = tuple(name for name in aliases if name not in ("answer", "solution") or name in self.named)
        return (
            self._first("response", aliases, present)
            or self._first("messages", CONVERSATION, present)
            or self._first("text", ["text"], present)
        )

    def _verdicts(self, present: Sequence[str]) -> dict[str, str]:
        """The columns that say something of one item."""
        found: dict[str, str] = {}

        def take(role: str, aliases: Sequence[str]) -> None:
            if role not in found.values():
                found.update(self._first(role, [name for name in aliases if name not in found], present))

        take("label", self._kinds.labels)
        take("correction", self._kinds.corrections)
        take("ratings", ["ratings"])
        for name in present:
            if name.startswith(names.RATING_PREFIX):
                found[name] = names.RATING_PREFIX + names.objective_name(name.removeprefix(names.RATING_PREFIX))
        take(names.RATING_PREFIX + OVERALL, self._kinds.overall)
        if "ratings" not in found:
            rated = {name: names.RATING_PREFIX + spelling(name) for name in self._kinds.objectives if name in present}
            for name, role in rated.items():
                if name not in found and role not in found.values():
                    found[name] = role
        take("critique", self._kinds.critiques)
        take("recording", names.RECORDING)
        return found
