"""Messages as each tool writes them, brought into OpenAI's form."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tiller.errors import TillerError, brief
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import REASONING, Message, Prompt

ROLES = {
    **{name: name for name in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(["human", "prompter"], "user"),
    **dict.fromkeys(["gpt", "bot", "model", "ai", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response", "ipython"], "tool"),
}
WEIGHT = "weight", "loss_weight", "train"
TRANSCRIPT_TURN = re.compile(r"(?:^\s*|\r?\n\r?\n)(Human|Assistant): ?")


def looks_like_messages(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value or not isinstance(value[0], Mapping):
        return False
    first = value[0]
    return ("role" in first and ("content" in first or "tool_calls" in first)) or {"from", "value"} <= first.keys()


def read_messages(row: Row, name: str, turns: Sequence[Any]) -> tuple[Message, ...]:
    try:
        messages = tuple(message for turn in turns for message in _messages(turn))
    except TillerError as error:
        raise row.bad_cell(name, f"has a bad message: {error}") from None
    for message in messages:
        row.checked(message.content + message.details, name)
    return messages


def read_tools(value: Any) -> list[Any] | None:
    """Read a cell of tools into OpenAI's form. Returns None if it is something else, such as a list of their names.

    LLaMA-Factory lists bare functions, in JSON text, and Anthropic calls their parameters an input schema.
    """
    tools = parse_structure(value)
    if not isinstance(tools, list) or not all(isinstance(tool, Mapping) for tool in tools):
        return None
    bare = [{"parameters" if key == "input_schema" else key: part for key, part in tool.items()} for tool in tools]
    return [tool if "type" in tool else {"type": "function", "function": tool} for tool in _without_nulls(bare)]


def unfold_transcript(text: Prompt) -> Prompt:
    """An hh-rlhf transcript as messages; anything else as it is."""
    if not isinstance(text, str) or not text.lstrip().startswith("Human:"):
        return text
    before, *turns = TRANSCRIPT_TURN.split(text)
    if before or turns[:1] != ["Human"] or "Assistant" not in turns[::2]:
        return text
    pairs = zip(turns[::2], turns[1::2], strict=True)
    return tuple(Message("user" if speaker == "Human" else "assistant", words) for speaker, words in pairs)


def _messages(turn: Any) -> list[Message]:
    """One turn, after any tool results that it holds as parts."""
    if not looks_like_messages([turn]):
        raise TillerError(f"each message needs a role and a content, unlike {brief(turn)}")
    speaker = str(turn.get("role", turn.get("from"))).strip().lower()
    if speaker not in ROLES:
        raise TillerError(f"the role {speaker!r} should be one of {', '.join(dict.fromkeys(ROLES.values()))}")
    role, content = ROLES[speaker], turn.get("content", turn.get("value"))
    if len(turn) == 2 and isinstance(content, str) and speaker != "function_call":
        return [Message(role, content)]

    fields: dict[str, Any] = {"role": role, "content": content, **_details(turn, role)}
    results: list[Message] = []
    if speaker == "function_call":
        fields |= {"content": "", "tool_calls": _calls(content)}
    elif isinstance(content, list):
        results = _read_parts(content, fields)
    elif content is None and (fields.keys() & {"tool_calls", *REASONING} or turn.get("refusal")):
        fields["content"] = str(turn.get("refusal") or "")
    elif role == "tool" and not isinstance(content, str):
        fields["content"] = _json(content)
    elif not isinstance(content, str):
        raise TillerError(f"a message should hold text, not {brief(content)}")
    return results if results and not fields["content"] else [*results, Message.from_json(fields)]


def _details(turn: Mapping[str, Any], role: str) -> dict[str, Any]:
    details: dict[str, Any] = {key: str(turn[key]) for key in ("name", "tool_call_id", *REASONING) if turn.get(key)}
    if calls := turn.get("tool_calls") or turn.get("function_call"):
        details["tool_calls"] = _calls(calls)
    weight = next((turn[key] for key in WEIGHT if turn.get(key) is not None), None)
    if weight is not None and role == "assistant":
        if not isinstance(weight, int | float) or not 0 <= weight < 1e6:
            raise TillerError(f"a message's weight should be a number from 0 up, not {brief(weight)}")
        details["weight"] = int(weight) if weight == int(weight) else weight
    return details


def _read_parts(parts: Sequence[Any], fields: dict[str, Any]) -> list[Message]:
    """Put each part in its own field of the message, and return those that are tools' results."""
    content: list[dict[str, Any]] = []
    results: list[Message] = []
    for part in _without_nulls(parts):
        part = part if isinstance(part, dict) else {"text": part}
        kind, value = part.get("type", "text"), part.get("text", part.get("value"))
        if kind in REASONING:
            fields["reasoning_content"] = fields.get("reasoning_content", "") + str(part.get(kind, value) or "")
        elif kind in ("tool_call", "tool_calls", "tool_use"):
            fields["tool_calls"] = [*fields.get("tool_calls", ()), *_calls(part if value is None else value)]
        elif kind == "tool_result":
            result = {"role": "tool", "content": part.get("content", ""), "tool_call_id": part.get("tool_use_id")}
            results += _messages(result)
        elif isinstance(value, str) and (kind in ("text", "tools") or "text" in part):
            content.append({"type": "text", "text": value})
        elif kind == "text":
            raise TillerError(f"a part of a message should hold text, unlike {brief(part)}")
        else:
            content.append(json.loads(_json(part)))
    only_text = all(part["type"] == "text" for part in content)
    fields["content"] = "".join(part["text"] for part in content) if only_text else content
    return results


def _calls(value: Any) -> list[dict[str, Any]]:
    given, calls = parse_structure(value), []
    for call in _without_nulls(given if isinstance(given, list) else [given]):
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise TillerError(f"a tool call needs a function's name, unlike {brief(call)}")
        arguments: Any = next(
            (function[key] for key in ("arguments", "input", "args", "parameters") if key in function), {}
        )
        text = arguments if isinstance(arguments, str) else _json(arguments)
        number = {"id": str(call["id"])} if "id" in call else {}
        calls.append({**number, "type": "function", "function": {"name": function["name"], "arguments": text}})
    return calls


def _without_nulls(entries: Sequence[Any]) -> list[Any]:
    """Parquet gives every entry the keys of all the others."""
    return [
        {key: value for key, value in entry.items() if value is not None} if isinstance(entry, Mapping) else entry
        for entry in entries
    ]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def lists_several(value: Any) -> bool:
    """Whether it lists prompts or replies, as against being one conversation."""
    return isinstance(value, list) and not looks_like_messages(value)
