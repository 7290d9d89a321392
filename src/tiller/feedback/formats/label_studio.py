"""Label Studio's exports. Only an annotation's answers are verdicts, and a task's data never is."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.formats.format import Cells, Format, has, with_answers, without
from tiller.feedback.mapping.names import VERDICTS
from tiller.feedback.parsing.cells import Written, is_number

VALUES = "selected", "rating", "number", "choices", "text", "ranker", "taxonomy"
BOOKKEEPING = "id", "annotation_id", "updated_at", "lead_time", "agreement"
OLD_VERDICTS = "chosen", "rejected", "winner_model_a", "winner_model_b", "winner_tie"


def _task(row: Row) -> Iterator[Row]:
    data = {"id": row.cells.get("id"), **(row.cells.get("meta") or {}), **row.cells["data"]}
    for annotation in row.cells["annotations"] or [{}]:
        results = [] if annotation.get("was_cancelled") or annotation.get("skipped") else annotation.get("result", [])
        answers: dict[str, list[Any]] = {}
        for result in results:
            question = result.get("from_name") or result.get("type", "answer")
            answers.setdefault(question, []).append(
                _answer(result.get("value", result), result.get("to_name", ""), data)
            )
        who = annotation.get("completed_by", "")
        if isinstance(who, Mapping):
            who = who.get("email") or who.get("id")
        given = {question: _only(own) for question, own in answers.items()}
        yield with_answers(row, data, _with_ranking(given, data), labeller=who, time=annotation.get("created_at"))


def _answer(value: Mapping[str, Any], objects: str, data: Cells) -> Any:
    if "start" in value:  # about a span, and not the whole reply
        return dict(value)
    if "selected" in value:  # left is the first of the objects compared
        sides = dict(zip(("left", "right"), (name.strip() for name in objects.split(",")), strict=False))
        named = len(sides) == 2 and set(map(spelling, sides.values())) <= set(map(spelling, data))
        return sides.get(value["selected"], value["selected"]) if named else value["selected"]
    if "choices" in value:
        return _only(value["choices"])
    if "text" in value:
        return Written(value["text"] if isinstance(value["text"], str) else "\n".join(value["text"]))
    return value.get("rating", value.get("number", dict(value)))


def _only(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else list(values) or None


def _with_ranking(answers: dict[str, Any], data: Cells) -> dict[str, Any]:
    """A ranker orders the ids of a list in the task's data. Its buckets are no ranking, and stay as they are."""
    lists = (value for value in data.values() if isinstance(value, list))
    bodies = {
        str(each["id"]): each["body"]
        for own in lists
        for each in own
        if isinstance(each, dict) and has("id", "body")(each)
    }
    for question, answer in answers.items():
        order = answer.get("ranker") if isinstance(answer, dict) else None
        order = next(iter(order.values())) if isinstance(order, dict) and len(order) == 1 else order
        if isinstance(order, list) and len(order) > 1 and all(str(each) in bodies for each in order):
            return without(answers, question) | {"ranking": [bodies[str(each)] for each in order]}
    return answers


def _flat(row: Row) -> Iterator[Row]:
    """JSON-MIN has the task's data, then `id`, then the answers, then `annotator`. CSV loses that order.

    A task's own `id` moves that boundary, so a bare number is data wherever it stands: an answer's is in an object.
    """
    order = list(row.cells)
    start, end = order.index("id") if "id" in order else 0, order.index("annotator")
    is_ordered = 0 < start < end and order != sorted(order)
    context, answers, doubtful = {}, {}, {}
    for at, (name, cell) in enumerate(row.cells.items()):
        wrapped = parse_structure(cell) if row.in_table else cell
        wrapped = [wrapped] if isinstance(wrapped, dict) else wrapped
        is_data = name in (*BOOKKEEPING, *OLD_VERDICTS) or name.startswith("_data_")
        if name in ("annotator", "created_at"):
            continue
        if (
            isinstance(wrapped, list)
            and wrapped
            and all(isinstance(each, dict) and _is_result(each) for each in wrapped)
        ):
            answers[name] = _only([_answer(each, "", {}) for each in wrapped])
        elif is_data or isinstance(cell, int | float) or (is_ordered and not start < at < end):
            context[name] = cell
        elif is_ordered:
            answers[name] = cell
        elif is_number(cell):
            context[name] = cell
        else:
            doubtful[name] = cell
    if not row.filled("annotator", "annotation_id"):  # a task that nobody has answered
        context, answers, doubtful = context | doubtful, {}, {}
    if (unclear := doubtful.keys() & VERDICTS) and (answers or len(unclear) > 1):  # else it must be the answer
        context |= {name: doubtful.pop(name) for name in sorted(unclear)}
    when = row.cells.get("created_at")
    yield with_answers(
        row, context, _with_ranking(answers, context), **doubtful | {"labeller": row.cells["annotator"], "time": when}
    )


def _is_result(value: Mapping[str, Any]) -> bool:
    return len(value) == 1 and next(iter(value)) in VALUES


LABEL_STUDIO = Format(
    lambda cells: isinstance(cells.get("data"), dict) and isinstance(cells.get("annotations"), list), _task
)
LABEL_STUDIO_MIN = Format(has("annotator", "annotation_id", "lead_time"), _flat)
