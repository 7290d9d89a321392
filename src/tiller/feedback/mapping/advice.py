"""Refusing a file whose columns leave its verdicts unclear, with the command to try."""

import re
import shlex
from collections.abc import Sequence

from tiller.errors import TillerError, brief
from tiller.feedback.files.rows import spelling
from tiller.feedback.mapping import names
from tiller.feedback.mapping.roles import ColumnMapping
from tiller.feedback.mapping.suggestions import inner_verdict, suggest_columns, suggest_each_side, suggest_verdicts
from tiller.feedback.mapping.survey import Column
from tiller.feedback.messages import DETAILS, REQUEST
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.clips import ACTION, OBSERVATION
from tiller.feedback.parsing.conversations import WEIGHT
from tiller.feedback.parsing.text import CONTEXT, CONVERSATION, PROMPT
from tiller.feedback.records import OVERALL

SIMPLE_VERDICTS = "winner", "label", "critique", names.RATING_PREFIX + OVERALL
FOR_STEPS = (
    "If each row is a step of a recording, name its columns, as in "
    "--columns episode=trial observation=x,y,speed action=motor terminated=finished."
)
JUDGING_WORDS = re.compile(
    r"(very_|not_|somewhat_|strongly_|partially_)?(excellent|great|fair|poor|terrible|awful|(in)?correct|wrong|pass(ed)?"
    r"|fail(ed)?|(un)?helpful|(un)?safe|(dis)?agree|approved?|accept(ed)?|reject(ed)?|(un)?acceptable|good|bad)"
    r"|[好差对错是否✓✔✗✘✅❌★☆⭐]+|不好|\d+_?(/|of|out_of)_?\d+"
)


class Unclear(TillerError):
    """A file cannot be read without more from the user. The `options` that may settle it are shown only once tried."""

    def __init__(self, problem: str, options: Sequence[str], otherwise: str = "") -> None:
        self.problem, self.options, self.otherwise = problem, list(options), otherwise
        super().__init__(f"{problem}\n{otherwise}".strip())


def require_clear(mapping: ColumnMapping, source: str) -> None:
    """Refuse a file unless its replies, its prompts and what was said of them are each known."""
    columns, signs = mapping.survey.columns, _signs_of_verdicts(mapping)
    listed = f"Its columns are {brief(list(columns), 400)}."
    if not mapping.layouts and {"role", "content"} <= set(map(spelling, columns)):
        raise TillerError(
            f"{source} has one message a row. Give each conversation one row, with its 'messages' as a list."
        )
    used = set(mapping.used.values())
    has_observations, has_actions = (not used.isdisjoint(each) for each in (OBSERVATION, ACTION))
    if has_observations and not has_actions:
        raise TillerError(f"{source} has observations, but no column is known to hold the action. {listed} {FOR_STEPS}")
    if not mapping.layouts and not set(ACTION).isdisjoint(map(spelling, columns)):
        raise TillerError(f"{source} has actions, but no column is known to hold the observation. {listed} {FOR_STEPS}")
    if (
        not mapping.layouts
        and 2 * sum(each.is_numeric for each in columns.values()) > len(columns)
        and not _has_text(mapping)
    ):
        raise TillerError(f"{source} is mostly numbers, and no column is known to hold a reply. {listed} {FOR_STEPS}")
    if not mapping.layouts:
        raise Unclear(f"{source}: no column is known to hold a reply. {listed}", suggest_columns(mapping, signs))
    nested = [
        name
        for name, role in mapping.used.items()
        if role in SIMPLE_VERDICTS and columns[name].inner_paths and name != "critique"
    ]
    if nested:
        raise Unclear(
            f"{source}: column {nested[0]!r} holds objects; name the judgement within them.",
            suggest_verdicts(mapping, "", nested),
        )
    if unused := _named_in_vain(mapping):
        raise TillerError(f"{source}: {unused[0]}. To keep it as metadata, say so, as in --columns metadata=NAME.")
    if column := _lost_prompt(mapping):
        otherwise = f"If they have none, say --columns metadata={shlex.quote(column)}."
        raise Unclear(f"The replies in {source} have no prompt.", ["--columns", f"prompt={column}"], otherwise)
    if len({"chosen", "rejected"} & {*mapping.used.values()}) == 1:
        raise TillerError(f"{source} needs both 'chosen' and 'rejected'; name the other with --columns. {listed}")
    if mapping.has_verdicts:
        return
    if "two sides and a winner" in mapping.layouts:
        problem = f"{source} has two replies a row, but no one column is known to hold the winner. {listed}"
        raise Unclear(problem, suggest_each_side(mapping) or suggest_verdicts(mapping, "winner", signs))
    inner = [name for name in mapping.used if name in CONVERSATION and inner_verdict(columns[name])]
    if signs or inner:
        problem = f"{source}: {brief(signs or inner, 200)} may hold judgements, but it is not clear what they mean."
        otherwise = f"If every reply is one to imitate, say --columns demonstration={shlex.quote(_reply(mapping))}."
        raise Unclear(problem, suggest_verdicts(mapping, "", signs or inner), otherwise)


def caution(mapping: ColumnMapping, source: str) -> str:
    """Return a warning if a file's replies are taken for demonstrations though it has other columns, or else ""."""
    filled = [name for name, column in mapping.spare.items() if column.filled]
    spare = [name for name in filled if not names.NOT_A_RATING.fullmatch(names.in_words(name))]
    return bool(spare and mapping.holds_demonstrations and mapping.purpose == "verdicts") * (
        f"{source} shows no judgements, so each reply counts as one to imitate. If one of {brief(spare, 200)} "
        "judges them, name it, as in --columns label=NAME."
    )


def unread_parts(mapping: ColumnMapping) -> list[str]:
    """The fields of messages that are neither kept nor used."""
    read = {"role", "from", "value", "function_call", "refusal", *DETAILS, *WEIGHT}
    paths = (
        f"{name}{path}"
        for name, role in mapping.used.items()
        for path in mapping.survey.columns[name].inner_paths
        if path.count(".") == 1
        and path.startswith("[*]")
        and path[4:] not in read
        and role not in (*REQUEST, "ranking", "responses")
    )
    return [f"the field {path}" for path in paths if not any(own.startswith(path) for own in mapping.named.values())]


def _named_in_vain(mapping: ColumnMapping) -> list[str]:
    return [
        f"{column!r} cannot be the {role.removeprefix(names.RATING_PREFIX)} of these rows"
        for role, column in mapping.named.items()
        if role not in mapping.used
        and not role.startswith(names.METADATA_PREFIX)
        and role in mapping.survey.columns
        and mapping.survey.columns[role].filled
    ]


def _reply(mapping: ColumnMapping) -> str:
    replies = (name for name, role in mapping.used.items() if role in ("response", "text", "messages"))
    return mapping.named.get(name := next(replies, "NAME"), name)


def _signs_of_verdicts(mapping: ColumnMapping) -> list[str]:
    """The columns that have no role, and yet may hold verdicts."""
    spare = mapping.spare.items()
    return [name for name, column in spare if name in mapping.maybe_ratings or _shows_verdicts(name, column, mapping)]


def _lost_prompt(mapping: ColumnMapping) -> str | None:
    """A column of sentences that has no role, in a file whose replies have no prompt."""
    roles = set(mapping.used.values())
    if roles & {*PROMPT, *CONVERSATION, *CONTEXT, "text"} or not roles & {
        "response",
        "response_a",
        "ranking",
        "chosen",
    }:
        return None
    replies = (
        mapping.survey.columns[name]
        for name, role in mapping.used.items()
        if role in ("response", "response_a", "chosen")
    )
    if any(column.inner_paths or column.holds_items for column in replies):
        return None
    spare = (name for name in mapping.spare if not name.startswith(names.METADATA_PREFIX))
    return next((name for name in spare if _holds_sentences(mapping.survey.columns[name])), None)


def _has_text(mapping: ColumnMapping) -> bool:
    return any(map(_holds_sentences, mapping.survey.columns.values()))


def _holds_sentences(column: Column) -> bool:
    long_texts = column.others and not column.inner_paths
    return bool(long_texts) or any(" " in str(value).strip() and not column.is_numeric for value in column.values)


def _shows_verdicts(name: str, column: Column, mapping: ColumnMapping) -> bool:
    title = names.in_words(name)
    if all(name in context for present, context in mapping.survey.shapes if name in present) and column.filled:
        return False
    if name in (*names.LABELLER, *names.TIME) or name.startswith(names.METADATA_PREFIX):
        return False
    names_a_side = column.holds_only([*map(cells.word, mapping.survey.columns), "tie"])
    if column.is_answer or names_a_side or names.LIKE_A_LABELLER.fullmatch(title) or inner_verdict(column):
        return True
    if names.UPSIDE_DOWN.fullmatch(title):
        return True
    if names.NOT_A_RATING.fullmatch(title) and not re.match("column_|status$|sheet$|retrieval", title):
        return False
    if set(mapping.used.values()) & set(OBSERVATION):  # a log of steps has flags and a reward of the task's own
        return title != "reward" and name in names.VERDICTS
    if names.LIKE_A_VERDICT.search(title) or name in names.VERDICTS:
        return True
    judging = sum(count for value, count in column.values.items() if _is_judging(str(value)))
    return 2 * judging > sum(column.values.values()) + column.others and not column.words <= cells.YES_OR_NO - cells.NO


def _is_judging(value: str) -> bool:
    word = cells.word(value)
    if cells.is_number(word):
        return False
    return (
        word in cells.LABELS
        or word in cells.WINNERS
        or bool(JUDGING_WORDS.fullmatch(word) or cells.NUMBER_WITH_WORDS.match(value))
    )
