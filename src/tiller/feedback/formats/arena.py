"""Chatbot Arena's battles, and MT-Bench's votes."""

from collections.abc import Iterator

from tiller.feedback.files.rows import Row
from tiller.feedback.formats.format import Format, has, without
from tiller.feedback.messages import Message, as_messages
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.text import text_or_messages
from tiller.feedback.records import JUDGED_TURNS, Reply

MARKS = {"winner_model_a": "A", "winner_model_b": "B", "winner_tie": "tie"}
SIDES, CONVERSATIONS = ("response_a", "response_b"), ("conversation_a", "conversation_b")


def _battle(row: Row) -> Iterator[Row]:
    marked = [winner for name, winner in MARKS.items() if cells.word(row.cells.get(name)) in ("1", "true")]
    if len(marked) != 1:
        raise row.error(f"exactly one of {', '.join(MARKS)} should be 1")
    rest = without(row.cells, "prompt", *SIDES, *MARKS)
    yield Row(row.where, rest | {name: _turns(row, name) for name in SIDES} | {"winner": marked[0]})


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
    return Reply.ending(tuple(Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)))


def _vote(row: Row) -> Iterator[Row]:
    """Arena's own conversations have this layout too. There `turn` is their length, and the vote is on all of it."""
    turn, sides = int(row.number("turn")), {}
    for side, name in zip(SIDES, CONVERSATIONS, strict=True):
        conversation = as_messages(text_or_messages(row, name))
        replies = [at for at, message in enumerate(conversation) if message.role == "assistant"]
        if not 1 <= turn <= len(replies):
            raise row.error(f"the vote is on turn {turn}, but column {name!r} has {len(replies)} replies")
        sides[side] = Reply.ending(conversation[: replies[turn - 1] + 1])
    rest = without(row.cells, *CONVERSATIONS) | sides
    voter = rest.get("judge")
    if isinstance(voter, list) and voter:  # a model, and the prompt that it judged by
        rest |= {"judge": voter[0], "given_by": "model"}
    elif str(voter).startswith("gpt"):
        rest["given_by"] = "model"
    if turn > 1 and "anony" not in rest and not str(voter).startswith("arena_user"):
        rest[JUDGED_TURNS] = 1
    yield Row(row.where, rest)


ARENA = Format(lambda cells: cells.get("winner_model_a") is not None, _battle)
MT_BENCH = Format(has(*CONVERSATIONS, "turn"), _vote)
