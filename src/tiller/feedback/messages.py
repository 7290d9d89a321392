"""Conversations: messages with their tool calls, reasoning and weights, and the prompts made of them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

DETAILS = "content", "name", "reasoning", "reasoning_content", "thinking", "tool_call_id", "tool_calls", "weight"
"""What a message may hold beside its role and text. `content` is there only if it has parts that are not text."""
REASONING = "reasoning_content", "reasoning", "thinking"
REQUEST = "tools", "chat_template_kwargs", "continue_final_message"
"""What a row may say of its whole conversation. Each goes to the chat template."""


class Message(NamedTuple):
    """One turn of a conversation.

    `details` holds any of `DETAILS`, and `request` any of `REQUEST`. Both are JSON text, so that a message can be
    hashed.
    """

    role: str
    content: str
    details: str = ""
    request: str = ""
    """Only a prompt's first message has one. It thus goes wherever the prompt goes."""

    @classmethod
    def from_json(cls, turn: Mapping[str, Any]) -> "Message":
        """The reverse of `as_json`. Users' own spellings are read in `parsing/conversations.py`."""
        content, details = turn["content"], {name: turn[name] for name in DETAILS[1:] if name in turn}
        if not isinstance(content, str):
            details["content"] = content
            content = "".join(part["text"] for part in content if part["type"] == "text")
        return cls(turn["role"], content, as_text(details))

    def as_json(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content, **as_fields(self.details)}

    @property
    def weight(self) -> float:
        return float(as_fields(self.details).get("weight", 1))

    @property
    def in_words(self) -> str:
        """The text and then any tool calls, for a reader that knows only text."""
        if not self.details:
            return self.content
        calls = (call["function"] for call in as_fields(self.details).get("tool_calls", ()))
        written = [
            f'<tool_call>{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}</tool_call>' for call in calls
        ]
        return "\n".join(filter(None, [self.content, *written]))


Prompt = str | tuple[Message, ...]


SILENCE = Message("assistant", "", '{"weight": 0}')
"""Closes an episode in which the environment had the last word, since all that is judged ends with the assistant."""


def as_text(fields: Mapping[str, Any]) -> str:
    """Encode a message's `details` or `request`. Inner keys keep their order, since a template writes them in it."""
    return json.dumps(dict(sorted(fields.items())), ensure_ascii=False) if fields else ""


def as_fields(text: str) -> dict[str, Any]:
    """Decode a message's `details` or `request`."""
    return json.loads(text) if text else {}


def plain(prompt: Prompt) -> str | list[dict[str, Any]]:
    """Return a prompt as a text or a list of dictionaries, as JSON, chat templates and reward functions take it."""
    return prompt if isinstance(prompt, str) else [message.as_json() for message in prompt]


def as_messages(prompt: Prompt) -> tuple[Message, ...]:
    """Return a prompt as a conversation, in which a plain text is one turn of the user."""
    return (Message("user", prompt),) if isinstance(prompt, str) else prompt


def request_of(prompt: Prompt) -> dict[str, Any]:
    """Return what a prompt passes to the chat template besides its messages, such as its tools."""
    return {} if isinstance(prompt, str) or not prompt else as_fields(prompt[0].request)


def with_request(prompt: Prompt, request: Mapping[str, Any]) -> Prompt:
    """Add tools or other options of the chat template to a prompt. A plain text then becomes a user's turn."""
    if not request:
        return prompt
    first, *rest = as_messages(prompt)
    return first._replace(request=as_text(as_fields(first.request) | dict(request))), *rest


def followed_by(prompt: Prompt, *turns: Message) -> tuple[Message, ...]:
    """Append turns to a prompt. If the prompt ends in the first words of a reply, the first turn goes on from them."""
    context = as_messages(prompt)
    if context[-1].role == "assistant" and request_of(context).get("continue_final_message"):
        return *context[:-1], turns[0]._replace(content=context[-1].content + turns[0].content), *turns[1:]
    return *context, *turns


def as_columns(prompt: Prompt) -> dict[str, Any]:
    """Return a prompt as a row holds it: under "prompt", with its tools and template options in their own columns."""
    return {"prompt": plain(prompt), **request_of(prompt)}


def hashed_form(prompt: Prompt) -> object:
    """Return what a prompt's key is made from. Stored keys need a plain message to stay a role and a text."""
    return (
        prompt if isinstance(prompt, str) else [each if each.details or each.request else each[:2] for each in prompt]
    )
