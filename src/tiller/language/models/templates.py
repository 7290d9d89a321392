"""A conversation as the text that a tokenizer's own chat template makes of it.

Templates differ in the forms that they take, and drop the others without a word. So each is tried on small examples.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from tiller.console import notice_once
from tiller.errors import TillerError
from tiller.feedback.messages import REASONING, Message, Prompt, as_messages, request_of

WORD = "xyzzy"
NO_ARGUMENTS: tuple[Any, ...] = {}, "{}"
ASKED = {"role": "user", "content": "a"}


class ChatTemplate:
    """Renders conversations with a tokenizer's template, and finds a form for what it has no place for."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.options: Mapping[str, Any] = {}

    def set_options(self, options: Mapping[str, Any] | None) -> None:
        for name in options or {}:
            if name not in self._source:
                raise TillerError(
                    f"--template-option {name} would do nothing: this model's chat template has no {name}"
                )
        self.options = options or {}

    def render(self, conversation: Prompt, open_turn: bool) -> str:
        """With `open_turn`, up to where the assistant writes next, which may be within its last message."""
        turns, request = as_messages(conversation), request_of(conversation)
        messages, tools = [self._as_json(turn) for turn in turns], request.get("tools")
        if tools and "tools" not in self._source:
            self._say("has no place for tools, so they are listed in the first message")
            listing = ["You can call these tools:", *(json.dumps(tool, ensure_ascii=False) for tool in tools)]
            messages[0]["content"], tools = "\n".join([*listing, "", messages[0]["content"]]), None
        if self._wants_parts:
            messages = [{**each, "content": [{"type": "text", "text": each["content"]}]} for each in messages]
        goes_on = open_turn and bool(request.get("continue_final_message")) and turns[-1].role == "assistant"
        options = {**self.options, **request.get("chat_template_kwargs", {})}
        try:
            return self._apply(
                messages,
                options,
                tools=tools,
                add_generation_prompt=open_turn and not goes_on,
                continue_final_message=goes_on,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise TillerError(f"the model's chat template refuses this conversation: {error}") from None

    def _apply(self, messages: Sequence[Any], options: Mapping[str, Any], **arguments: Any) -> str:
        if unknown := [name for name in options if name in ("chat_template", "tokenize", *arguments)]:
            raise ValueError(f"{unknown[0]} is not an option of the template")  # a row must never bring its own
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **arguments, **options))

    @property
    def _source(self) -> str:
        return str(self._tokenizer.chat_template)

    def _as_json(self, turn: Message) -> dict[str, Any]:
        message = turn.as_json()
        if turn.role == "tool" and not self._takes_results:
            self._say("has no place for tools' results, so each is a user's turn")
            return {"role": "user", "content": f"<tool_response>{turn.content}</tool_response>"}
        if not turn.details:
            return message
        if not isinstance(message["content"], str):
            notice_once("Some messages hold images or other parts that are not text. The model reads only their text.")
            message["content"] = turn.content
        if (name := next((name for name in REASONING if name in message), None)) and not self._names(name):
            if own := next(filter(self._names, REASONING), None):
                message[own] = message.pop(name)
            else:
                self._say("has no place for reasoning, so that is left out")
        return self._with_calls(message, turn) if "tool_calls" in message else message

    def _with_calls(self, message: dict[str, Any], turn: Message) -> dict[str, Any]:
        contents = self._contents_beside_a_call
        if not contents or (turn.content and "" not in contents):
            self._say("has no place for tool calls, so each is written into its message between <tool_call> tags")
            return {
                **{name: value for name, value in message.items() if name != "tool_calls"},
                "content": turn.in_words,
            }
        for call in [] if self._takes_arguments_as_text else message["tool_calls"]:
            with suppress(ValueError):  # a model's malformed call stays as it wrote it
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        return {**message, "content": turn.content or contents[0]}

    @cached_property
    def _wants_parts(self) -> bool:
        def shows(content: Any) -> bool:
            return WORD in self._tried([{"role": "user", "content": content}])

        return not shows(WORD) and shows([{"type": "text", "text": WORD}])

    @cached_property
    def _contents_beside_a_call(self) -> list[str | None]:
        """Those with which a call is shown. Some templates show it only where there is no content at all."""
        return [
            content
            for content in ("", None)
            if any(WORD in self._tried([ASKED, _call(content, form)]) for form in NO_ARGUMENTS)
        ]

    @cached_property
    def _takes_arguments_as_text(self) -> bool:
        """OpenAI's form has them as JSON text. Most templates want an object, and would quote the text again."""
        arguments = {"key": "a b"}
        as_object, as_text = (
            self._tried([ASKED, _call(self._contents_beside_a_call[0], form)])
            for form in (arguments, json.dumps(arguments))
        )
        return as_object in ("", as_text) or repr(arguments) in as_object

    @cached_property
    def _takes_results(self) -> bool:
        result = {"role": "tool", "content": WORD.upper(), "name": WORD, "tool_call_id": "abcdefghi"}
        calls = [_call(content, form) for content in ("", None, "a") for form in NO_ARGUMENTS]
        return any(WORD.upper() in self._tried([ASKED, call, result]) for call in calls)

    def _tried(self, messages: Sequence[Any]) -> str:
        """Nothing if the template refuses them."""
        with suppress(TemplateError, TypeError, ValueError):
            return self._apply(messages, {})
        return ""

    def _names(self, field: str) -> bool:
        return bool(re.search(rf"""[.'"]{field}\b""", self._source))

    def _say(self, problem: str) -> None:
        notice_once(f"The chat template of {self._tokenizer.name_or_path} {problem}.")


def _call(content: str | None, arguments: Any) -> dict[str, Any]:
    call = {"id": "abcdefghi", "type": "function", "function": {"name": WORD, "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}
