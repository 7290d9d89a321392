"""What a chat model wrote, as the message that its template means: reasoning, tool calls and content."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tiller.feedback.messages import Message, as_text
from tiller.language.models.chat import Encoder, Tokens

REASONING_MARKS = (
    ("<|channel>thought", "<channel|>"),
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
)
HARMONY = re.compile(r"(?P<header>.*?)<\|message\|>(?P<body>.*?)(?:<\|(?:end|call|return)\|>|\Z)", re.S)
"""gpt-oss writes a reply as several messages, each on a channel."""
RECIPIENT = re.compile(r"to=(?:functions\.)?([\w.-]+)")
PART_OF_A_CALL = re.compile(
    r"""<[|/]?tool_call|\[TOOL_CALLS]|<\|python_tag\|>|\A\s*\{\s*"name": .*"parameters\"""", re.S
)
PROMPTS_END = 16
Call = tuple[str, Any]


def parse_reply(encoder: Encoder, prompt: Tokens, reply: Tokens) -> Message:
    """Read a reply's tokens as a message, with any reasoning and tool calls set apart from its content."""
    return parse_turn(encoder, prompt, reply, has_tools=False)[0]


def parse_turn(encoder: Encoder, prompt: Tokens, reply: Tokens, has_tools: bool) -> tuple[Message, bool]:
    """Read a turn's tokens as a message, and say whether it holds a malformed call.

    A malformed call stays in the content as it was written.

    A model that `has_tools`, though its template has no form for calls, writes them as Tiller lays them out.
    """
    template = str(encoder.tokenizer.chat_template)
    marks = next((pair for pair in REASONING_MARKS if pair[1] in template), None)
    call_form = next((form for mark, form in CALL_FORMS.items() if mark in template), None)
    if has_tools and "<|channel|>" not in template:
        call_form = call_form or CALL_FORMS["<tool_call>"]
    if not (marks or call_form or "<|channel|>" in template):
        return Message("assistant", encoder.text(prompt, reply)), False
    text, reasoning, calls = encoder.text(prompt, reply, with_control_tokens=True), "", list[Call]()
    is_malformed = False
    if "<|channel|>" in template and "<|channel|>" in text:
        addressed = sum(bool(RECIPIENT.search(header)) for header, _ in HARMONY.findall(text))
        reasoning, text, calls = _harmony(text)
        is_malformed = addressed > len(calls)
    elif marks:
        reasoning, text = _apart(text, marks, encoder.tokenizer.decode(prompt[-PROMPTS_END:]))
    if call_form:
        text, calls = _calls_in(text, *call_form)
        is_malformed = bool(PART_OF_A_CALL.search(text))
    details: dict[str, Any] = {"reasoning_content": encoder.without_control_tokens(reasoning).strip()}
    details["tool_calls"] = [
        {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}}
        for name, arguments in calls
    ]
    content = encoder.without_control_tokens(text).strip()
    return Message(
        "assistant", content, as_text({name: value for name, value in details.items() if value})
    ), is_malformed


def _apart(text: str, marks: tuple[str, str], prompt: str) -> tuple[str, str]:
    """The template may have opened the reasoning itself. Reasoning that never ends leaves no content."""
    opening, closing = marks
    before, is_opened, rest = ("", opening, text) if prompt.rstrip().endswith(opening) else text.partition(opening)
    reasoning, _, after = rest.partition(closing)
    return (reasoning, before + after) if is_opened else ("", text)


def _harmony(text: str) -> tuple[str, str, list[Call]]:
    reasoning, content, calls = list[str](), list[str](), list[Call]()
    for header, body in HARMONY.findall(text):
        if tool := RECIPIENT.search(header):
            with suppress(ValueError, RecursionError):
                calls.append((tool[1], json.loads(body)))
                continue
        (reasoning if "analysis" in header else content).append(body)
    return "\n".join(reasoning), "\n".join(content), calls


def _calls_in(text: str, pattern: str, read: Callable[[str], Call]) -> tuple[str, list[Call]]:
    calls = []

    def take(match: re.Match[str]) -> str:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            name, arguments = read(match[1].strip())
            if isinstance(name, str) and isinstance(arguments, dict):
                calls.append((name, arguments))
                return ""
        return match[0]

    return re.sub(pattern, take, text, flags=re.S), calls


def _json_call(text: str) -> Call:
    call = json.loads(text)
    return call["name"], call["arguments" if "arguments" in call else "parameters"]


def _tagged_call(text: str) -> Call:
    """As Qwen3.5 and GLM write one. A value that is no JSON is text."""
    (name,) = re.findall(r"\A(?:<function=)?([\w.-]+)", text)
    pairs = re.findall(
        r"<(?:parameter=|arg_key>)([^<>]+)(?:>|</arg_key>\s*<arg_value>)\n?(.*?)\n?</(?:parameter|arg_value)>",
        text,
        re.S,
    )
    arguments = dict(pairs)
    for key, value in pairs:
        with suppress(ValueError):
            arguments[key] = json.loads(value)
    return name, arguments


def _gemma_call(text: str) -> Call:
    """Its keys are bare, and its strings stand between two tokens."""
    name, brace, rest = text.partition("{")
    parts = (brace + rest).split('<|"|>')
    quoted = (json.dumps(part) if at % 2 else re.sub(r"([\w-]+):", r'"\1":', part) for at, part in enumerate(parts))
    return name, json.loads("".join(quoted))


def _mistral_call(text: str) -> Call:
    name, _, arguments = text.partition("[ARGS]")
    return name, json.loads(arguments)


CALL_FORMS: dict[str, tuple[str, Callable[[str], Call]]] = {
    "<|tool_call>": (r"<\|tool_call>call:(.*?)<tool_call\|>", _gemma_call),
    "<function=": (r"<tool_call>(.*?)</tool_call>", _tagged_call),
    "<arg_key>": (r"<tool_call>(.*?)</tool_call>", _tagged_call),
    "<tool_call>": (r"<tool_call>(.*?)</tool_call>", _json_call),
    "[ARGS]": (r"\[TOOL_CALLS\](.*?)(?=\[TOOL_CALLS\]|\Z)", _mistral_call),
    '"parameters": ': (r"\A\s*(?:<\|python_tag\|>)?(\{.*\})\s*\Z", _json_call),
}
"""By what shows it in a template: where a call stands in a reply, and how it is read."""
