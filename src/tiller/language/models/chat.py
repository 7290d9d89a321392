"""Prompts and replies as tokens. Every mask comes from lengths, never from comparing a token with the padding."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os.path import commonprefix
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.messages import Message, Prompt, as_messages, followed_by
from tiller.feedback.records import Reply
from tiller.language.models.templates import ChatTemplate

Tokens = tuple[int, ...]

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] | capitalize + ':\\n' + message['content'] }}"
    "{{ (eos_token if message['role'] == 'assistant' else '') + '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
"""Given to a base model that has no chat template, and saved with it."""
MARKER = "¶"
"""Stands for a message, to show where the template puts it."""


@dataclass(frozen=True)
class Continuation:
    """The tokens of a prompt and of a reply to it. Only the reply's are scored."""

    prompt: Tokens
    reply: Tokens
    counted: tuple[float, ...] | None = None
    """Each reply token's weight, unless all are 1. One of 0, as in a user's later turn, is not scored."""

    @property
    def read(self) -> Tokens:
        """What the model reads in order to score the reply."""
        return *self.prompt, *self.reply[:-1]

    @property
    def scored_places(self) -> Sequence[int]:
        """The places within the reply of the tokens that are scored."""
        return range(len(self.reply)) if self.counted is None else [at for at, each in enumerate(self.counted) if each]

    @property
    def scored(self) -> int:
        return len(self.weights)

    @property
    def weights(self) -> list[float]:
        """The weight of each token that is scored."""
        return [1.0] * len(self.reply) if self.counted is None else [each for each in self.counted if each]

    def first(self, scored: int) -> "Continuation":
        """Cut the reply off after so many scored tokens."""
        end = self.scored_places[scored - 1] + 1
        return Continuation(self.prompt, self.reply[:end], self.counted and self.counted[:end])

    def times(self, weight: float) -> "Continuation":
        weights = self.counted or [1.0] * len(self.reply)
        return self if weight == 1 else replace(self, counted=tuple(weight * each for each in weights))

    def within(self, limit: int, bos: int | None, room_for_reply: int | None = None) -> "Continuation":
        """Cut to `limit` tokens: the oldest context first, down to a quarter of the limit, then the reply's end."""
        room = len(self.reply) if room_for_reply is None else room_for_reply
        prompt = latest(self.prompt, max(limit - room, limit // 4, 1), bos)
        end = limit - len(prompt)
        return Continuation(prompt, self.reply[:end], self.counted and self.counted[:end])


def latest(tokens: Tokens, count: int, bos: int | None) -> Tokens:
    """The last `count` tokens, keeping a start token in front: without it, some models write nonsense."""
    return (tokens[0], *tokens[1 - count :]) if len(tokens) > count > 1 and tokens[0] == bos else tokens[-count:]


def require_embeddings(tokenizer: Any, ids: Iterable[int], vocabulary: float) -> None:
    """Raise an error if any token is beyond the `vocabulary` that the model has embeddings for."""
    if (highest := max(ids, default=0)) >= vocabulary:
        raise TillerError(
            f"the token {tokenizer.decode([highest])!r} was added to the tokenizer of {tokenizer.name_or_path}, but "
            "the model has no weights for it; call resize_token_embeddings before training, and save those weights too"
        )


class Encoder:
    """Turns prompts and replies into a model's tokens and back, through its chat template where they are chats."""

    def __init__(self, tokenizer: Any, stop_tokens: Iterable[int | None] = (), vocabulary: float = math.inf) -> None:
        """`vocabulary` is the number of tokens that the model has embeddings for."""
        self._vocabulary = vocabulary
        self.tokenizer, self.template = tokenizer, ChatTemplate(tokenizer)
        self.is_chat_model = tokenizer.chat_template is not None
        self._adds_bos = (
            tokenizer.bos_token_id is not None and self._ids("a", special=True)[0] == tokenizer.bos_token_id
        )
        stops = [tokenizer.eos_token_id, *stop_tokens, *self._end_of_turn()]
        self.stop_tokens: list[int] = list(dict.fromkeys(token for token in stops if token is not None))
        if not self.stop_tokens:
            raise TillerError(f"{tokenizer.name_or_path} has no end token, so its replies could never stop")

    def prompt(self, prompt: Prompt) -> Tokens:
        if not isinstance(prompt, str):
            return self._ids(self._render(prompt, open_turn=True))
        ids, bos = self._ids(prompt), self.tokenizer.bos_token_id
        if not ids or (self._adds_bos and ids[0] != bos):
            return (self.stop_tokens[0] if bos is None else bos, *ids)
        return ids

    def reply(self, reply: Reply) -> Continuation:
        """The reply's own tokens and one stop token, after the tokens that the model would be prompted with."""
        if reply.is_plain:
            return Continuation(self.prompt(reply.prompt), self._following(str(reply.prompt), reply.text))
        context = (*as_messages(reply.prompt), *reply.earlier)
        opening, text = self._last_turn(context, reply.turns[-1])
        last = Continuation(self._ids(opening), self._following(opening, text))
        return self._with_earlier_turns(last, context, opening, len(reply.earlier)) if reply.earlier else last

    def examples(self, reply: Reply, limit: int) -> list[Continuation]:
        """What to imitate in a row: all of a plain text, or each of the assistant's turns that has a weight."""
        if reply.prompt == "" and not reply.details:
            ids = (*self.prompt(reply.text), self.stop_tokens[0])
            start = ids[:1] if self._adds_bos else ()
            size = limit - 1 - len(start)
            return [
                Continuation((*(start if at else ()), ids[at]), ids[at + 1 : at + 1 + size])
                for at in range(0, len(ids) - 1, size)
            ]
        if isinstance(reply.prompt, str):
            return [self.reply(reply).times(weight)] if (weight := reply.turns[-1].weight) else []
        turns = (*reply.prompt, *reply.turns)
        examples: list[Continuation] = []
        for at, turn in enumerate(turns):
            if at and turn.role == "assistant" and turn.weight:
                example = self.reply(Reply.ending(turns[: at + 1])).times(turn.weight)
                joined = _join(examples[-1], example) if examples else None
                if joined and len(joined.prompt) + len(joined.reply) <= limit:
                    examples[-1] = joined
                else:
                    examples.append(example)
        return examples

    def text(self, prompt: Sequence[int], reply: Sequence[int], with_control_tokens: bool = False) -> str:
        """Decode a reply after the end of its prompt, because alone it could lose its leading space."""
        reply = reply[:-1] if reply and reply[-1] in self.stop_tokens else reply
        decode = partial(self._decode, dropped=() if with_control_tokens else self._control_tokens)
        before, together, alone = map(decode, (prompt[-4:], (*prompt[-4:], *reply), reply))
        return together[len(before) :] if together.startswith(before) else alone

    def after_the_marked_turn(self, conversation: Prompt) -> Tokens:
        """What follows the stop token of the turn that holds the `MARKER`, up to where the assistant writes next."""
        ids = self._ids(self._render(conversation, open_turn=True).partition(MARKER)[2])
        return next((ids[at + 1 :] for at, token in enumerate(ids) if token in self._control_tokens), ())

    @cached_property
    def marks(self) -> list[str]:
        """The texts that would become one of the model's special tokens, or a tag of its template."""
        template, added = str(self.tokenizer.chat_template), self.tokenizer.added_tokens_decoder.values()
        own = [each.content for each in added if each.special or each.content in template]
        return [text for text in dict.fromkeys([*own, "<tool_response>", "</tool_response>"]) if len(text.strip()) > 1]

    def without_control_tokens(self, text: str) -> str:
        for token in self.tokenizer.convert_ids_to_tokens(sorted(self._control_tokens)):
            text = text.replace(token, "") if token else text
        return text

    def _following(self, opening: str, text: str) -> Tokens:
        # Some tokenizers put a space before a text of its own, so read the reply in its place where that is possible.
        before, together = self._ids(opening), self._ids(opening + text)
        ids = together[len(before) :] if together[: len(before)] == before else self._ids(text)
        stops = [at for at, token in enumerate(ids) if token in self.stop_tokens]
        closed = stops and not self.tokenizer.decode(ids[stops[-1] + 1 :]).strip()
        return ids[: stops[-1] + 1] if closed else (*ids, self.stop_tokens[0])

    def _last_turn(self, context: tuple[Message, ...], turn: Message) -> tuple[str, str]:
        """The text up to the assistant's turn, and the text of that turn."""
        opening = self._render(context, open_turn=True)
        whole = self._render(followed_by(context, turn), open_turn=False)
        if whole.startswith(opening):
            return opening, whole[len(opening) :]
        marked = self._render((*context, Message("assistant", MARKER)), open_turn=False)
        header = re.sub(r"<[^>]*$", "", commonprefix([whole, marked]))  # never half a tag
        text, said = whole[len(header) :], turn.content.lstrip()
        # A template may open a new turn with a tag of its own, such as <think>, which must not come twice.
        if (tag := re.search(r"(<\w+>)\s*$", opening)) and said.startswith(tag[1]) and not turn.details:
            return opening, said[len(tag[1]) :].lstrip("\n") + marked.rpartition(MARKER)[2]
        prompt_alone = commonprefix([opening, self._render(context, open_turn=False)])
        # If it lays out the prompt in another way once that is answered, the model must learn the way that it will see.
        return header if whole.startswith(prompt_alone.rstrip()) else opening, text

    def _with_earlier_turns(
        self, last: Continuation, context: tuple[Message, ...], opening: str, count: int
    ) -> Continuation:
        """The assistant's turns among the last `count` of the context are scored too, as they stand in it."""
        spans, whole = [], self._render(context, open_turn=True)
        for at in range(len(context) - count, len(context)):
            if context[at].role == "assistant":
                marked = self._render((*context[:at], Message("assistant", MARKER), *context[at + 1 :]), open_turn=True)
                ends = len(commonprefix([whole, marked])), len(whole) - len(commonprefix([whole[::-1], marked[::-1]]))
                start, end = (len(commonprefix([self._ids(opening[:place]), last.prompt])) for place in ends)
                stop = last.prompt[end : end + 1]
                spans.append(range(start, end + bool(stop and stop[0] in self.stop_tokens)))
        first = spans[0].start
        counted = [any(at in span for span in spans) for at in range(first, len(last.prompt))]
        return Continuation(
            last.prompt[:first], (*last.prompt[first:], *last.reply), (*counted, *[True] * len(last.reply))
        )

    @cached_property
    def _control_tokens(self) -> set[int]:
        """Those that start, end, pad or part turns. Other special tokens, such as <answer>, are said."""
        names = "bos", "eos", "pad", "unk", "sep", "cls", "mask"
        found = {*self.stop_tokens, *(getattr(self.tokenizer, f"{name}_token_id", None) for name in names)}
        if self.is_chat_model:
            turns = tuple(Message(role, MARKER) for role in ("user", "assistant", "user"))
            between = self._render(turns, open_turn=False).partition(MARKER)[2]
            added = self.tokenizer.added_tokens_decoder
            found |= {token for token in self._ids(between) if token in added and added[token].special}
        return {token for token in found if token is not None}

    def _decode(self, tokens: Sequence[int], dropped: Collection[int]) -> str:
        said = [token for token in tokens if token not in dropped]
        return str(self.tokenizer.decode(said, clean_up_tokenization_spaces=False))

    def _ids(self, text: str, special: bool = False) -> Tokens:
        ids = tuple(self.tokenizer(text, add_special_tokens=special, verbose=False)["input_ids"])
        require_embeddings(self.tokenizer, ids, self._vocabulary)
        return ids

    def _render(self, messages: Prompt, open_turn: bool) -> str:
        if self.tokenizer.chat_template is None:
            self.tokenizer.chat_template = ("{{ bos_token }}" if self._adds_bos else "") + PLAIN_TEMPLATE
        return self.template.render(messages, open_turn)

    def _end_of_turn(self) -> Collection[int]:
        """The special token that the template closes a reply with, which a base model's settings may not list."""
        if not self.is_chat_model:
            return []
        closing = self._render((Message("user", "a"), Message("assistant", MARKER)), open_turn=False).rpartition(
            MARKER
        )[2]
        added = self.tokenizer.added_tokens_decoder
        return [token for token in self._ids(closing.strip())[:1] if token in added and added[token].special]


def _join(earlier: Continuation, later: Continuation) -> Continuation | None:
    """Two turns as one sequence, unless the template rewrites the earlier one once it is history."""
    seen = (*earlier.prompt, *earlier.reply)
    if later.prompt[: len(seen)] != seen:
        return None
    between = later.prompt[len(seen) :]
    first, second = (each.counted or [1.0] * len(each.reply) for each in (earlier, later))
    counted = (*first, *[0.0] * len(between), *second)
    return Continuation(earlier.prompt, (*earlier.reply, *between, *later.reply), counted)
