"""The tokens that come between two turns of the model.

An episode is never rendered again, since a template may rewrite earlier turns, and a text may be tokenised in another
way than it was drawn. So what follows a turn is rendered after a stand-in for that turn, and only its end is kept.
"""

import json
from collections.abc import Sequence

from tiller.errors import TillerError
from tiller.feedback.messages import Message, Prompt, as_fields, as_text, request_of, with_request
from tiller.language.models.chat import MARKER, Encoder, Tokens


def tokens_after_a_turn(encoder: Encoder, prompt: Prompt, messages: Sequence[Message]) -> Tokens:
    """From after the model's stop token, through `messages`, to where it writes next."""
    results = [each for each in messages if each.role == "tool"]
    calls = [
        {
            "id": f"call{at:05}",
            "type": "function",
            "function": {
                "name": as_fields(each.details)["name"],
                "arguments": json.dumps({"a": MARKER if at == len(results) else "a"}, ensure_ascii=False),
            },
        }
        for at, each in enumerate(results, 1)
    ]
    turn = Message("assistant", "", as_text({"tool_calls": calls})) if calls else Message("assistant", MARKER)
    answers = [
        each._replace(details=as_text({**as_fields(each.details), "tool_call_id": call["id"]}))
        for each, call in zip(results, calls, strict=True)
    ]
    options = {name: value for name, value in request_of(prompt).items() if name == "chat_template_kwargs"}
    asked = with_request((Message("user", "a"),), options)
    assert not isinstance(asked, str)
    if tokens := encoder.after_the_marked_turn((*asked, turn, *(answers or messages))):
        return tokens
    raise TillerError(f"the chat template of {encoder.tokenizer.name_or_path} shows no end to a turn that calls a tool")


def as_mere_text(encoder: Encoder, text: str) -> str:
    """A tool's result must not end its turn, or speak as the user. So a space goes into each of the model's marks."""
    text = text.encode(errors="replace").decode()
    for mark in encoder.marks:
        text = text.replace(mark, f"{mark[0]} {mark[1:]}")
    return text
