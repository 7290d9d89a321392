"""The shapes that feedback comes in. Each is a function from a row to its judgements, or to None for another's row."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tiller.errors import brief
from tiller.feedback import cells
from tiller.feedback.clip_rows import CLIP_COLUMNS, EPISODE, TERMINATED, clip_from, is_clip, is_step, read_clip
from tiller.feedback.records import OVERALL, Item, Judgement, Message, Origin, Reply, preference, rating
from tiller.feedback.rows import Row
from tiller.feedback.tables import spelling
from tiller.feedback.text_rows import CHOSEN, COLUMNS, CONTEXT, REJECTED, read_pair, read_reply, reply_in, stated_prompt

_STEMS = "response", "completion", "answer", "reply", "output", "option", "text", "conversation", "clip"
SIDES = [(f"{stem}{gap}{a}", f"{stem}{gap}{b}") for stem in _STEMS for a, b in ("ab", "12") for gap in ("_", "")]
SIDES += [("a", "b"), ("left", "right")]
WINNER = "winner", "preference", "preferred", "choice", "better", "verdict", "vote", "label"
ARENA = "winner_model_a", "winner_model_b", "winner_tie"
STRENGTH = "strength", "margin"
RANKING, UNRANKED = ("ranking", "ranked"), ("responses", "completions", "replies")
LABEL = "label", "kto_tag", "thumbs"
RATING = OVERALL, "rating", "score", "stars"
CRITIQUE, RECORDING = ("critique", "feedback", "comment"), ("recording", "audio")
CORRECTION = "correction", "corrected", "edited"
SINGLE = *LABEL, *RATING, "ratings", *CRITIQUE, *RECORDING, *CORRECTION
LABELLER = "labeller", "labeler", "annotator", "rater", "judge", "reviewer", "worker_id", "annotator_id", "labeller_id"
TIME = "time", "timestamp", "date", "created_at", "tstamp"
FEEDBACK_COLUMNS = {
    *COLUMNS,
    *CLIP_COLUMNS,
    *(name for pair in SIDES for name in pair),
    *(*WINNER, *ARENA, *STRENGTH, *RANKING, *UNRANKED, *SINGLE, *LABELLER, *TIME),
    *("original", "demonstration", "given_by", "licence", "license", "scale"),
}
NOT_A_RATING = re.compile(
    r"(.*_)?(id|idx|index|row|line|step|turn|seed|tokens|length|count|year)|t|no|nr|#|unnamed.*|_.*"
)
RATING_PREFIX = "rating:"
UNJUDGED = "unjudged"


@dataclass
class Habits:
    """What a file's first rows show about how it is written."""

    numeric: dict[str, bool] = field(default_factory=dict)
    is_judged: bool = False
    """Whether it has feedback, so that a row with none is unanswered and not a demonstration."""
    verdicts: Collection[str] = ()
    signed_labels: bool = False
    seen_zero_label: bool = False
    folder: Path = Path()
    keep_unjudged: bool = False

    @classmethod
    def of(cls, rows: Sequence[Row], folder: Path) -> "Habits":
        filled: dict[str, list[Any]] = {}
        for row in rows:
            for name, value in row.cells.items():
                filled.setdefault(name, []).extend([] if cells.is_gap(value) else [value])
        others = {name: values for name, values in filled.items() if values and _may_be_rating(name)}
        numeric = {name: 2 * sum(map(cells.is_number, values)) >= len(values) for name, values in others.items()}
        if filled.keys() & {*EPISODE, *TERMINATED}:  # a log of steps, whose reward is not a person's
            numeric |= {name: False for name in numeric if spelling(name) in ("reward", "rew", "return")}
        judged = any(numeric.values()) or any(name in filled for name in SINGLE)
        verdicts, labels = (
            {cells.word(value) for name in names for value in filled.get(name, [])} for names in (WINNER, LABEL)
        )
        return cls(numeric, judged, verdicts, "_1" in labels, folder=folder)


Found = list[Judgement[Any] | None] | None
"""A None in the list is a question that was left unanswered."""


def read_item(row: Row) -> Item:
    if is_step(row) or row.find("clip", "actions"):
        return read_clip(row)
    return _side(row, "original") if row.find("original") else read_reply(row)


def _side(row: Row, name: str) -> Item:
    content = row.structure(name)
    return clip_from(row, content) if is_clip(content) else reply_in(row, name, stated_prompt(row))


def _label_studio(row: Row, habits: Habits) -> Found:
    data, annotations = row.cells.get("data"), row.cells.get("annotations")
    if not isinstance(data, Mapping) or not isinstance(annotations, list):
        return None
    task = {spelling(name): value for name, value in data.items()}
    found: list[Judgement[Any] | None] = []
    try:
        for annotation in annotations:
            answers: dict[str, Any] = {}
            for result in [] if annotation.get("was_cancelled") else annotation.get("result", []):
                value = result["value"]
                if "selected" in value:
                    answers["winner"] = value["selected"]
                elif "rating" in value:
                    answers[RATING_PREFIX + result["from_name"]] = value["rating"]
                elif value.get("choices") or value.get("text"):
                    answers["label" if "choices" in value else "critique"] = (value.get("choices") or value["text"])[0]
                else:
                    raise row.error(f"Label Studio results of type {result.get('type')!r} are not supported")
            who = annotation.get("completed_by", "")
            origin = Origin(
                str(who.get("email", who.get("id")) if isinstance(who, Mapping) else who),
                time=annotation.get("created_at", ""),
            )
            answered = (
                recognise(Row(row.where, task | answers), replace(habits, is_judged=True))[1] if answers else [None]
            )
            found += [each and replace(each, origin=origin) for each in answered]
    except (AttributeError, KeyError, TypeError) as error:
        raise row.error(f"this is not a whole Label Studio annotation ({error!r})") from None
    return found or [None]


def _arena(row: Row, habits: Habits) -> Found:
    if not row.find(ARENA[0]):
        return None
    marks = [cells.word(row.cells.get(name)) in ("1", "true") for name in ARENA]
    if sum(marks) != 1:
        raise row.error(f"exactly one of {', '.join(ARENA)} should be 1")
    return [preference(_turns(row, "response_a"), _turns(row, "response_b"), (1.0, 0.0, 0.5)[marks.index(True)])]


def _turns(row: Row, name: str) -> Reply:
    """Arena's cells are lists of turns. Each side has its own earlier replies in its prompt."""
    if not row.find("prompt") or not row.find(name):
        raise row.missing("'prompt', 'response_a' and 'response_b'")
    asked, answered = (
        [row.text(key)] if not isinstance(value := row.structure(key), list) else value for key in ("prompt", name)
    )
    if len(asked) != len(answered) or not asked:
        raise row.error(f"column {name!r} has {len(answered)} turns for {len(asked)} prompts")
    texts = [
        Row(row.where, {name: text or ""}).text(name) for pair in zip(asked, answered, strict=True) for text in pair
    ]
    return Reply(tuple(Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts[:-1])), texts[-1])


def _chosen_and_rejected(row: Row, habits: Habits) -> Found:
    chosen, rejected = row.find(*CHOSEN), row.find(*REJECTED)
    if chosen and rejected and is_clip(row.structure(chosen)):
        return [preference(_side(row, chosen), _side(row, rejected), 1.0, _strength(row))]
    if not rejected and (not chosen or row.find(*_SIDE_NAMES)):
        return None
    first, second = read_pair(row).items
    return [preference(first, second, 1.0, _strength(row))]


def _two_sides(row: Row, habits: Habits) -> Found:
    sides = next(
        (pair for pair in SIDES if row.cells.get(pair[0]) is not None or row.cells.get(pair[1]) is not None), None
    )
    if sides is None:
        return None
    if None in (row.cells.get(name) for name in sides):
        raise row.missing(f"both {sides[0]!r} and {sides[1]!r}")
    name = row.find(*WINNER, "chosen")
    if habits.keep_unjudged and (name is None or cells.is_gap(row.cells[name])):
        return [Judgement(UNJUDGED, tuple(_side(row, side) for side in sides), {})]
    if name is None and not habits.is_judged and not any(key in row.cells for key in WINNER):
        raise row.missing("a 'winner'; --columns winner=NAME names its column")
    if name is None or cells.is_gap(row.cells[name]):
        return [None]
    verdict = cells.word(row.cells[name])
    counts_from_one = "0" not in habits.verdicts and ("2" in habits.verdicts or sides[0].endswith("1"))
    wins = float(verdict == sides[0]) if verdict in sides else cells.first_wins(row, name, counts_from_one)
    return [preference(_side(row, sides[0]), _side(row, sides[1]), wins, _strength(row))]


def _ranking(row: Row, habits: Habits) -> Found:
    if not (name := row.filled(*RANKING, *(UNRANKED if habits.keep_unjudged else ()))):
        return None
    entries = row.structure(name)
    if not isinstance(entries, list) or len(entries) < 2 or all(isinstance(entry, int) for entry in entries):
        raise row.error(f"column {name!r} should list at least two replies, best first, not {brief(entries)}")
    items = tuple(_side(Row(row.where, {**row.cells, name: entry}), name) for entry in entries)
    return [Judgement("ranking" if name in RANKING else UNJUDGED, items, {})]


def _one_item(row: Row, habits: Habits) -> Found:
    """A row about one item may say several things of it."""
    if row.filled("demonstration"):
        return [Judgement("demonstration", (_side(row, "demonstration"),), {})]
    item = read_item(row)
    found: list[Judgement[Any] | None] = []
    if name := _answered(row, LABEL):
        given = cells.word(row.cells[name])
        habits.seen_zero_label |= given == "0"
        if given == "_1" and not habits.signed_labels:
            if habits.seen_zero_label:
                raise row.error("a label of -1 this late leaves unclear what 0 meant; write good, neutral and bad")
            habits.signed_labels = True
        found.append(Judgement("label", (item,), {"label": cells.label(row, name, habits.signed_labels)}))
    if name := row.filled(*CORRECTION):
        found.append(Judgement("correction", (_side(row, name), item), {}))
    if ratings := _ratings(row, habits):
        found.append(rating(item, ratings))
    if name := _answered(row, CRITIQUE):
        found.append(Judgement("critique", (item,), {"text": row.text(name)}))
    elif name := row.filled(*RECORDING):
        found.append(Judgement("critique", (item,), {"recording": str(habits.folder / row.text(name).strip())}))
    return found or [None if habits.is_judged else Judgement("demonstration", (item,), {})]


def _ratings(row: Row, habits: Habits) -> dict[str, float]:
    nested = row.structure("ratings") if row.filled("ratings") else {}
    if not isinstance(nested, Mapping):
        raise row.error(f"column 'ratings' should map objectives to numbers, not {brief(nested)}")
    given = {
        **nested,
        **{
            name.removeprefix(RATING_PREFIX): value
            for name, value in row.cells.items()
            if name.startswith(RATING_PREFIX)
        },
    }
    if name := _answered(row, RATING):
        given[OVERALL] = row.cells[name]
    if "ratings" not in row.cells:
        for name, value in row.cells.items():
            if (
                _may_be_rating(name)
                and not cells.is_gap(value)
                and habits.numeric.setdefault(name, cells.is_number(value))
            ):
                given[name.removeprefix(RATING_PREFIX)] = value
    numbers = Row(row.where, given)
    return {objective_name(name): numbers.number(name) for name, value in given.items() if not cells.is_gap(value)}


def objective_name(name: object) -> str:
    return OVERALL if spelling(name) in RATING else spelling(name)


def _may_be_rating(name: str) -> bool:
    return name not in FEEDBACK_COLUMNS and not NOT_A_RATING.fullmatch(spelling(name))


def _answered(row: Row, names: Sequence[str]) -> str | None:
    return next((name for name in names if not cells.is_gap(row.cells.get(name))), None)


def _strength(row: Row) -> float:
    name = _answered(row, STRENGTH)
    return cells.strength(row, name) if name else 0.0


_SIDE_NAMES = [pair[0] for pair in SIDES]
SHAPES: dict[str, Callable[[Row, Habits], Found]] = {
    "a Label Studio export": _label_studio,
    "Chatbot Arena battles": _arena,
    "chosen and rejected": _chosen_and_rejected,
    "two sides and a winner": _two_sides,
    "rankings, best first": _ranking,
    "one item a row": _one_item,
}


def unused_columns(rows: Sequence[Row], habits: Habits) -> list[str]:
    """Rows that compare several items have no use for the columns that speak of one."""
    names = dict.fromkeys(name for row in rows for name in row.cells)
    used = FEEDBACK_COLUMNS - set(CONTEXT if "prompt" in names else ())
    if names.keys() & {*REJECTED, *_SIDE_NAMES, *RANKING} and "response" not in names:
        return [name for name in names if name not in used or (name in SINGLE and name not in WINNER)]
    return [name for name in names if name not in used and not habits.numeric.get(name)]


def recognise(row: Row, habits: Habits) -> tuple[str, list[Judgement[Any] | None]]:
    """The name of the first shape that takes the row, and what it finds."""
    if row.fault:
        raise row.error(row.fault)
    return next((name, found) for name, shape in SHAPES.items() if (found := shape(row, habits)) is not None)
