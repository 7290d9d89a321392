"""What a row of text data says: a prompt, a reply, or a pair."""

import json
from collections.abc import Mapping
from os.path import commonprefix
from typing import Any

from tiller.errors import brief
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import REQUEST, SILENCE, Message, Prompt, as_messages, request_of, with_request
from tiller.feedback.parsing.conversations import looks_like_messages, read_messages, read_tools, unfold_transcript
from tiller.feedback.records import Judgement, Reply, from_where_they_part, preference

CONVERSATION = "messages", "conversations", "conversation"
PROMPT = "prompt", "instruction", "question", "query", "problem"
CONTEXT = "input", "context"
COMPLETION = "completion", "response", "output", "reply", "answer", "solution"
"""The last two are often a reference, beside the reply that is judged."""
CHOSEN = "chosen", "preferred_output", "chosen_messages", "chosen_response"
REJECTED = "rejected", "non_preferred_output", "rejected_messages", "rejected_response"
SETTING = "system", "history", *REQUEST
COLUMNS = {*CONVERSATION, *PROMPT, *CONTEXT, *COMPLETION, *CHOSEN, *REJECTED, *SETTING, "text", "label"}
WITH_A_REQUEST = "input", *REQUEST
WORDS_IN_AN_IMPLICIT_PROMPT = 3
"""Two texts that open with fewer equal words than this are taken to do so by chance."""


def stated_prompt(row: Row) -> Prompt | None:
    """Return the prompt in the row's own columns, or None. An Alpaca or Dolly instruction is a user's turn."""
    name = row.find(*PROMPT, *CONVERSATION) or row.find(*(CONTEXT[:1] if "text" in row.cells else CONTEXT))
    if name is None:
        return None
    prompt = unfold_transcript(text_or_messages(row, name))
    # Beside TRL's `prompt`, a context is one more column for the reward function.
    if name in PROMPT[1:] and isinstance(prompt, str) and (context := row.filled(*CONTEXT)):
        prompt = f"{prompt}\n\n{row.text(context)}"
    has_history = "history" in row.cells and name in PROMPT and _is_a_history(row.structure("history"))
    if (name == "instruction" or has_history) and isinstance(prompt, str):
        prompt = (*_history(row), Message("user", prompt))
    prompt = _with_system(row, prompt)
    if name in PROMPT and not isinstance(prompt, str) and prompt and prompt[-1].role == "assistant":
        if prompt[-1] == Message("assistant", ""):  # a transcript that ends in "Assistant:"
            prompt = prompt[:-1]
        elif not prompt[-1].details:
            prompt = with_request(prompt, {"continue_final_message": True})
    return prompt or ""


def read_prompt(row: Row) -> Prompt:
    """Return the prompt of any row, without the reply that it may hold. It may end in the first words of a reply."""
    if row.find(*CHOSEN) and row.find(*REJECTED):
        prompt: Prompt | None = from_where_they_part(read_pair(row)).items[0].prompt
    else:
        prompt = stated_prompt(row)
    if prompt is None:
        if not row.find("text"):
            raise row.missing("a 'prompt' or 'messages' column, or --columns prompt=NAME")
        prompt = row.text("text")
    if prompt:
        prompt = with_request(prompt, _request(row))
    while not isinstance(prompt, str) and prompt[-1].role == "assistant":
        if request_of(prompt).get("continue_final_message"):
            break
        prompt = prompt[:-1] or ""
    return prompt


def read_reply(row: Row) -> Reply:
    """Read a prompt with its reply, a conversation that ends in one, or plain text, which has an empty prompt."""
    if name := row.find(*COMPLETION):
        return reply_in(row, name, stated_prompt(row))
    if name := row.find(*CONVERSATION):
        conversation = unfold_transcript(text_or_messages(row, name))
        return _last_turn(row, name, as_messages(_with_system(row, conversation)))
    if row.find("text"):
        prompt = stated_prompt(row)
        repeats_prompt = prompt and as_messages(prompt)[-1].content in str(row.cells["text"])
        return reply_in(row, "text", None if repeats_prompt else prompt)
    raise row.missing("'text', 'messages', or a prompt with a 'completion' or 'response'")


def read_pair(row: Row) -> Judgement[Reply]:
    chosen, rejected = row.find(*CHOSEN), row.find(*REJECTED)
    if not chosen or not rejected:
        raise row.missing("'chosen' and 'rejected'")
    prompt = stated_prompt(row)
    first, second = reply_in(row, chosen, prompt), reply_in(row, rejected, prompt)
    if prompt is None and first.prompt == second.prompt == "":
        shared = commonprefix([first.text + " ", second.text + " "])
        opening = (shared + "…").rsplit(maxsplit=1)[0]  # back to the last whole word
        if len(opening.split()) >= WORDS_IN_AN_IMPLICIT_PROMPT:
            first, second = Reply(opening, first.text[len(opening) :]), Reply(opening, second.text[len(opening) :])
    return preference(first, second)


def exact_reply(row: Row, content: Mapping[str, Any]) -> Reply:
    """Read a reply that `Reply.as_json` wrote, taking its text as it is. Faults are blamed on the `row`."""
    inner, prompt = Row(row.where, content), content["prompt"]
    prompt = read_messages(row, "prompt", prompt) if isinstance(prompt, list | tuple) else inner.text("prompt")
    (last,) = read_messages(row, "reply", [{"role": "assistant", "content": inner.text("reply"), **content}])
    return Reply(with_request(prompt, _request(inner)), last.content, last.details)


def reply_in(row: Row, name: str, prompt: Prompt | None) -> Reply:
    content = text_or_messages(row, name)
    if isinstance(row.cells[name], str) and not isinstance(content, str) and not _is_packed(row, content, prompt):
        content = row.text(name)
    if not prompt:
        content = unfold_transcript(content)
    if isinstance(content, str):
        return Reply(with_request(prompt, _request(row)) if prompt else "", content)
    if not prompt:
        return _last_turn(row, name, as_messages(_with_system(row, content)))
    turns = as_messages(prompt)
    if content and content[0].role != "assistant":  # the whole conversation, which repeats the prompt
        turns = tuple(turn for turn in turns if turn.role == "system" and content[0].role != "system")
    return _last_turn(row, name, (*turns, *content))


def text_or_messages(row: Row, name: str) -> Prompt:
    cell = row.cells[name]
    # Only what names a speaker is parsed, so a long reply that happens to be JSON costs nothing.
    if isinstance(cell, str) and not (cell.lstrip()[:1] in "[{" and ("role" in cell or "from" in cell)):
        return row.checked(cell[:], name)
    value = row.structure(name)
    if isinstance(value, Mapping):
        value = value.get("messages", [value])
    if not isinstance(value, list | tuple) or (isinstance(cell, str) and not looks_like_messages(value)):
        return row.text(name)
    return read_messages(row, name, value)


def _is_packed(row: Row, turns: tuple[Message, ...], prompt: Prompt | None) -> bool:
    """Whether a reply's text is the row's own conversation, packed into a cell, and not a reply that quotes one."""
    asked = [turn.content for turn in turns if turn.role == "user"]
    if turns[-1].role != "assistant":
        return False
    if not prompt:
        return bool(asked)
    if turns[0].role != "assistant":
        return any(turn.content in asked for turn in as_messages(prompt))
    prompt_is_packed = not isinstance(prompt, str) and isinstance(row.cells.get("prompt"), str)
    return row.in_table or prompt_is_packed


def _last_turn(row: Row, name: str, turns: tuple[Message, ...]) -> Reply:
    if turns and turns[-1].role == "tool":  # the last call ended the episode
        turns = (*turns, SILENCE)
    if not turns or turns[-1].role != "assistant":
        raise row.bad_cell(name, "holds a conversation that should end with the assistant's reply")
    return Reply.ending(as_messages(with_request(turns, _request(row))) if len(turns) > 1 else turns)


def _request(row: Row) -> dict[str, Any]:
    """OpenAI's preference rows have their tools inside `input`."""
    if row.cells.keys().isdisjoint(WITH_A_REQUEST):
        return {}
    cells = {**row.cells["input"], **row.cells} if isinstance(row.cells.get("input"), dict) else row.cells
    request = {name: cells[name] for name in REQUEST if cells.get(name)}
    if not request:
        return request
    if "tools" in request:
        request["tools"] = read_tools(request["tools"])
    if "chat_template_kwargs" in request:
        options = request["chat_template_kwargs"] = parse_structure(request["chat_template_kwargs"])
        if not isinstance(options, Mapping):
            raise row.error(f"'chat_template_kwargs' should map names to values, not {brief(options)}")
    if "continue_final_message" in request:
        request["continue_final_message"] = str(request["continue_final_message"]).lower() == "true"
    text = row.checked(json.dumps(request, ensure_ascii=False, default=str), "tools")
    return {name: value for name, value in json.loads(text).items() if value}


def _with_system(row: Row, prompt: Prompt) -> Prompt:
    if "system" in row.cells and row.filled("system") and all(turn.role != "system" for turn in as_messages(prompt)):
        return Message("system", row.text("system")), *as_messages(prompt)
    return prompt


def _is_a_history(value: Any) -> bool:
    return looks_like_messages(value) or (
        isinstance(value, list) and bool(value) and all(isinstance(pair, list) and len(pair) == 2 for pair in value)
    )


def _history(row: Row) -> list[Message]:
    """Earlier turns, as messages or as Alpaca's [question, answer] pairs."""
    pairs = row.structure("history") if row.filled("history") else []
    if isinstance(pairs, list) and not pairs:
        return []
    if not _is_a_history(pairs):
        raise row.bad_cell("history", "should be a list of [question, answer] pairs")
    if looks_like_messages(pairs):
        return list(read_messages(row, "history", pairs))
    return [Message(role, str(text)) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)]
