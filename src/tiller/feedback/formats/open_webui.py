"""Open WebUI's export of feedback, and its export of chats, in which a rated message has an annotation."""

import html
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tiller.feedback.files.rows import Row
from tiller.feedback.formats.format import Cells, Format, has, with_answers, without

DETAILS = re.compile(
    r'<details\s+type="(\w+)"((?:\s+[\w-]+="[^"]*")*)\s*>\s*(?:<summary>.*?</summary>)?(.*?)</details>\s*', re.S
)


def _feedback(row: Row) -> Iterator[Row]:
    meta = row.cells["meta"] or {}
    chat = (row.cells.get("snapshot") or {}).get("chat") or {}
    yield _rated(row, chat.get("chat", chat), meta.get("message_id"), row.cells["data"] or {}, meta)


def _chat(row: Row) -> Iterator[Row]:
    chat = row.cells["chat"]
    messages = chat["history"]["messages"]
    for number, message in messages.items():
        if message["role"] == "assistant":
            about = {"model_id": message.get("model"), "message_id": number, "chat_id": row.cells.get("id")}
            yield _rated(row, chat, number, message.get("annotation") or {}, about)


def _rated(row: Row, chat: Cells, last: Any, verdict: Cells, about: Cells) -> Row:
    """A chat is a tree, since replies can be written again. The rated message's history is its line of parents."""
    messages: Mapping[Any, Any] = (chat.get("history") or {}).get("messages") or {}
    if last not in messages:
        raise row.error("the rated message is not in this feedback's snapshot of its chat")
    turns: list[dict[str, Any]] = []
    seen = set()
    while last in messages and last not in seen:
        turns += _turns_in(messages[last])[::-1]
        seen.add(last)
        last = messages[last].get("parentId")
    context = {
        **about,
        **without(verdict, "rating", "comment", "details"),
        "system": (chat.get("params") or {}).get("system"),
    }
    thumb = verdict.get("rating")
    return with_answers(
        row,
        context,
        {},
        messages=turns[::-1],
        label="" if thumb is None else thumb,
        critique=verdict.get("comment"),
        rating=(verdict.get("details") or {}).get("rating"),
        labeller=row.cells.get("user_id"),
        time=row.cells.get("created_at"),
    )


def _turns_in(message: Cells) -> list[dict[str, Any]]:
    """One of its messages holds all that the model did: its reasoning, its calls with their results, and its text."""
    if message["role"] != "assistant":
        return [{"role": message["role"], "content": message["content"]}]
    turns: list[dict[str, Any]] = []
    for item in message.get("output") or _items_in(message["content"]):
        if item["type"] == "function_call_output":
            turns.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": _text_of(item.get("output"))})
            continue
        if not turns or turns[-1]["role"] == "tool":
            turns.append({"role": "assistant", "content": ""})
        if item["type"] == "function_call":
            function = {"name": item["name"], "arguments": item.get("arguments") or "{}"}
            turns[-1].setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": function})
        elif field := {"message": "content", "reasoning": "reasoning_content"}.get(item["type"]):
            turns[-1][field] = turns[-1].get(field, "") + _text_of(item.get("content") or item.get("summary"))
    return turns if turns and turns[-1]["role"] != "tool" else [*turns, {"role": "assistant", "content": ""}]


def _items_in(content: str) -> Iterator[dict[str, Any]]:
    """A message with no `output` has its items in its text, as the HTML that shows them."""
    text, *rest = DETAILS.split(content)
    yield {"type": "message", "content": text}
    for kind, attributes, body, after in zip(*[iter(rest)] * 4, strict=True):
        given = {name: html.unescape(value) for name, value in re.findall(r'([\w-]+)="([^"]*)"', attributes)}
        if kind == "reasoning":
            yield {"type": kind, "content": re.sub(r"(?m)^> ?", "", html.unescape(body).strip())}
        elif kind == "tool_calls":
            arguments, result = (_unquoted(given.get(name, "")) for name in ("arguments", "result"))
            yield {"type": "function_call", "call_id": given.get("id"), "name": given["name"], "arguments": arguments}
            yield {"type": "function_call_output", "call_id": given.get("id"), "output": result}
        if after:
            yield {"type": "message", "content": after}


def _unquoted(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text


def _text_of(parts: Any) -> str:
    return parts if isinstance(parts, str) else "".join(part.get("text", "") for part in parts or ())


OPEN_WEBUI = Format(lambda cells: cells.get("type") == "rating" and has("data", "meta", "user_id")(cells), _feedback)
OPEN_WEBUI_CHATS = Format(lambda cells: isinstance(cells.get("chat"), dict) and "history" in cells["chat"], _chat)
