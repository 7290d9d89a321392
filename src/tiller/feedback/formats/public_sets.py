"""Public data sets whose columns or codes are their own."""

import re
from collections.abc import Iterator
from typing import Any

from tiller.feedback.files.rows import Row
from tiller.feedback.formats.format import Cells, Format, has, with_answers, without
from tiller.feedback.mapping.names import A_FAULT, OBJECTIVE, WINNER, in_words
from tiller.feedback.mapping.splitting import one_row_a_labeller
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.conversations import looks_like_messages
from tiller.feedback.parsing.text import CHOSEN

BY_INDEX = {"0": "A", "1": "B"}
BY_SIGN = {str(size): "A" if size < 0 else "B" if size > 0 else "tie" for size in range(-3, 4)}
HELPSTEER_OBJECTIVES = "helpfulness", "correctness", "coherence", "complexity", "verbosity"
HELPSTEER_TURN = re.compile(r"\n?<extra_id_1>(User|Assistant)\n")


def _alternating(texts: list[Any]) -> list[dict[str, Any]]:
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def _with_turns(row: Row) -> dict[str, Any]:
    """HelpSteer 2 marks the turns of a conversation within its prompt."""
    prompt = row.cells.get("prompt")
    if not isinstance(prompt, str) or len(parts := HELPSTEER_TURN.split(prompt)) == 1:
        return dict(row.cells)
    return {**row.cells, "prompt": _alternating(parts[::2])}


def _helpsteer_ratings(row: Row) -> list[Row]:
    """The part of the data on disagreements lists each person's rating."""
    row = row.with_cells(_with_turns(row))
    listed = [name for name in HELPSTEER_OBJECTIVES if isinstance(row.cells[name], list)]
    return one_row_a_labeller(row, listed, {}) if listed else [row]


def _helpsteer_preference(row: Row) -> Iterator[Row]:
    name = "overall_preference" if "overall_preference" in row.cells else "preference_strength"
    strength = abs(row.number(name)) if cells.is_number(row.cells[name]) else None
    yield with_answers(row, _with_turns(row), {}, strength=strength)


def _helpsteer_feedback(row: Row) -> Iterator[Row]:
    rest = without(row.cells, "response1", "response2", "feedback1", "feedback2")
    for side in "12":
        for text in row.structure(f"feedback{side}"):
            yield with_answers(row, rest, {}, response=row.cells[f"response{side}"], critique=text)


def _summaries(row: Row) -> Iterator[Row]:
    info = row.cells["info"]
    prompt = "\n\n".join(filter(None, [info.get("title"), info.get("post") or info.get("article")]))
    context = {**without(info, "title", "post", "article"), **(row.cells.get("extra") or {})}
    context |= without(row.cells, "info", "extra", "summary", "summaries", "worker")
    stated = {"prompt": prompt, "labeller": row.cells["worker"]}
    if summary := row.cells.get("summary"):
        ratings = {name: value for name, value in summary["axes"].items() if not isinstance(value, bool)}
        context |= without(summary, "text", "axes") | without(summary["axes"], *ratings)
        yield with_answers(row, context, {}, **stated, response=summary["text"], ratings=ratings)
        return
    for side, each in zip("ab", row.cells["summaries"], strict=True):
        stated[f"response_{side}"] = each["text"]
        context |= {f"{name}_{side}": value for name, value in without(each, "text").items()}
    yield with_answers(row, context, {}, **stated)


def _helpful_and_safe(row: Row) -> Iterator[Row]:
    """Each verdict under its objective. On the whole, the more helpful reply wins only if it is safe."""
    flags = [cells.word(row.cells.get(f"is_response_{side}_safe")) for side in "01"]
    verdicts = {"helpfulness": row.cells["better_response_id"], "safety": row.cells["safer_response_id"]}
    is_safe = flags[int(row.number("better_response_id"))] in cells.YES_OR_NO - cells.NO
    rest = without(row.cells, "better_response_id", "safer_response_id")
    for objective, side in (*verdicts.items(), (None, verdicts["helpfulness" if is_safe else "safety"])):
        yield with_answers(row, rest, {}, winner=BY_INDEX[cells.word(side)], **{OBJECTIVE: objective})


def _swift_pair(row: Row) -> Iterator[Row]:
    """The conversation ends in the chosen reply. Rejected messages stand in for all after the user's last turn."""
    turns, rejected = row.structure("messages"), row.cells["rejected_response"]
    asked = 1 + max(at for at, turn in enumerate(turns) if turn["role"] == "user")
    other = row.structure("rejected_response")
    other = (
        [*turns[:asked], *other]
        if looks_like_messages(other)
        else [*turns[:-1], {"role": "assistant", "content": rejected}]
    )
    yield with_answers(row, without(row.cells, "messages", "rejected_response"), {}, chosen=turns, rejected=other)


def _is_a_binary_task(cells: Cells) -> bool:
    """In Prodigy's other tasks, "accept" says only that the answer was submitted."""
    return has("_input_hash", "_task_hash", "answer")(cells) and cells.keys().isdisjoint(("options", "accept", "spans"))


def _binary_task(row: Row) -> Iterator[Row]:
    yield with_answers(row, without(row.cells, "_annotator_id"), {}, labeller=row.cells.get("_annotator_id"))


def _is_summary(cells: Cells) -> bool:
    return isinstance(cells.get("info"), dict) and "worker" in cells and ("summaries" in cells or "summary" in cells)


def _is_ultrachat(cells: Cells) -> bool:
    turns = cells.get("data")
    return cells.keys() == {"id", "data"} and isinstance(turns, list) and all(isinstance(turn, str) for turn in turns)


def _ultrachat(row: Row) -> Iterator[Row]:
    yield Row(row.where, {"id": row.cells["id"], "messages": _alternating(row.cells["data"])})


HELPSTEER = Format(has("prompt", "response", *HELPSTEER_OBJECTIVES), _helpsteer_ratings)
HELPSTEER_2_PREFERENCES = Format(
    lambda cells: has("response_1", "response_2", "preference_strength")(cells) and cells.keys().isdisjoint(WINNER),
    _helpsteer_preference,
    {"winner": "preference_strength"},
    {"preference_strength": BY_SIGN},
)
HELPSTEER_3_PREFERENCES = Format(
    has("context", "response1", "response2", "overall_preference"),
    _helpsteer_preference,
    {"winner": "overall_preference"},
    {"overall_preference": BY_SIGN},
)
HELPSTEER_3_FEEDBACK = Format(has("context", "response1", "response2", "feedback1", "feedback2"), _helpsteer_feedback)
HELPSTEER_3_EDITS = Format(
    has("original_response", "edited_response"),
    columns={"response": "original_response", "correction": "edited_response"},
)
HELPSTEER_3_EDIT_QUALITY = Format(
    has("good_edited_response", "bad_edited_response"),
    columns={"chosen": "good_edited_response", "rejected": "bad_edited_response"},
)
SHP = Format(
    has("history", "human_ref_A", "human_ref_B", "labels"),
    columns={"prompt": "history", "response_a": "human_ref_A", "response_b": "human_ref_B", "winner": "labels"},
    values={"labels": {"1": "A", "0": "B"}},
)
SAFE_RLHF = Format(
    has("response_0", "response_1", "better_response_id"),
    columns={"response_a": "response_0", "response_b": "response_1", "winner": "better_response_id"},
    values={"better_response_id": BY_INDEX, "safer_response_id": BY_INDEX},
)
SAFE_RLHF_WHOLE = Format(
    has("response_0", "response_1", "better_response_id", "safer_response_id"), _helpful_and_safe, unless_named="winner"
)
SWIFT_PAIRS = Format(
    lambda cells: has("messages", "rejected_response")(cells) and cells.keys().isdisjoint(CHOSEN), _swift_pair
)
PRODIGY_FAULTS = Format(
    lambda cells: _is_a_binary_task(cells) and bool(A_FAULT.search(in_words(str(cells.get("label"))))),
    _binary_task,
    {"label": "answer"},
)
PRODIGY = Format(
    _is_a_binary_task,
    _binary_task,
    {"label": "answer"},
    {"answer": {"accept": "good", "reject": "bad", "ignore": "none"}},
)
SUMMARY_COMPARISONS = Format(
    lambda cells: _is_summary(cells) and "choice" in cells, _summaries, {"winner": "choice"}, {"choice": BY_INDEX}
)
SUMMARY_RATINGS = Format(_is_summary, _summaries)
ULTRACHAT = Format(_is_ultrachat, _ultrachat)
