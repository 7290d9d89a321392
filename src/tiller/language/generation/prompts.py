"""The prompts that a policy answers, checked against the model before any work is done."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import Prompt, as_messages, request_of, with_request
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.records import Reply, content_key, prompt_key
from tiller.language.episodes.environments import World
from tiller.language.models.chat import Encoder, Tokens, latest
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import context_length

SENTENCE_END = re.compile(r"""[.?!。？！]["'”)]?\s*$""")


@dataclass(frozen=True)
class EncodedPrompt:
    """A task for a policy: a prompt, its tokens, and the other columns of its row."""

    prompt: Prompt
    tokens: Tokens
    columns: Mapping[str, Any]
    limit: int
    """Tokens for the prompt and all that follows it."""
    world: World | None = None
    """The environment and tools, if the task is played as an episode."""

    @cached_property
    def identity(self) -> str:
        return identity_of(self.prompt, self.columns, self.world)


def identity_of(prompt: Prompt, columns: Mapping[str, Any] | None = None, world: World | None = None) -> str:
    """Return a key that is the same for two copies of a task.

    An environment can make different tasks of one prompt, so with one the other columns count too.
    """
    told = columns.items() if columns and world and world.make else ()
    given = sorted((name, repr(value)) for name, value in told if name != "prompt" and value is not None)
    return content_key([prompt_key(as_messages(prompt)), given])


def prompt_in(row: Row, chat: bool, world: World | None) -> Prompt:
    """Read a row's prompt, as a conversation if `chat` or a `world` needs one, and with any tools listed."""
    prompt = as_messages(read_prompt(row)) if chat or world else read_prompt(row)
    return with_request(prompt, {"tools": world.schemas} if world and world.schemas else {})


def are_requests(prompts: Sequence[Prompt]) -> bool:
    """Whether most are whole sentences, which a chat model should answer, and not openings to go on from."""
    ended = (not isinstance(each, str) or bool(SENTENCE_END.search(each)) for each in prompts)
    return any(isinstance(each, str) for each in prompts) and sum(ended) > len(prompts) / 2


def hint_at_chat(prompts: Iterable[Prompt], encoder: Encoder) -> None:
    """Give a notice if a chat model is about to get string prompts without its template."""
    if encoder.is_chat_model and any(isinstance(prompt, str) and prompt for prompt in prompts):
        name = encoder.tokenizer.name_or_path
        notice(
            f"{name} is a chat model, but string prompts are continued as they are. --chat makes each a user's turn."
        )


def in_form(reply: Reply, chat: bool) -> Reply:
    """With `chat`, turn a reply's string prompt into a user's turn."""
    return replace(reply, prompt=as_messages(reply.prompt)) if chat and reply.prompt else reply


def prepare(
    rows: Sequence[Row],
    decoder: Decoder,
    chat: bool | None,
    max_new_tokens: int,
    max_seq_len: int | None,
    world: World | None = None,
) -> list[EncodedPrompt]:
    """Tokenise the rows' prompts, and check that each leaves room for a reply.

    Args:
        rows: The prompts, with their other columns.
        decoder: The model that will reply.
        chat: Whether a string prompt becomes a user's turn. With None, it does if a chat model is given requests.
        max_new_tokens: The room to leave for a reply.
        max_seq_len: The most tokens for both. If it is given, a long prompt loses its start, and otherwise it is an
            error.
        world: The environment and tools, if any.
    """
    if chat is None:
        chat = decoder.encoder.is_chat_model and are_requests(list(map(read_prompt, rows)))
    limit = min(context_length(decoder.model), max_seq_len or 2**31)
    room = limit - max_new_tokens
    if room < 1:
        raise TillerError(f"--max-new-tokens {max_new_tokens} leaves no room for a prompt in {limit} tokens")
    names = dict.fromkeys(name for row in rows for name in row.cells if name != "prompt")
    tasks, cut, encode = [], [], cache(decoder.encoder.prompt)
    for row in rows:
        prompt = prompt_in(row, chat, world)
        with row.blamed():
            tokens = encode(prompt)
        if len(tokens) > room:
            if max_seq_len is None or world:  # an episode would lose its tools
                advice = "shorten it" if world else f"shorten it, or let --max-seq-len {limit} cut its start"
                raise row.error(
                    f"the prompt is too long: its {len(tokens)} tokens and {max_new_tokens} new ones exceed the "
                    f"limit of {limit}; {advice}"
                )
            cut.append(row.where)
        tokens = latest(tokens, room, decoder.encoder.tokenizer.bos_token_id)
        tasks.append(EncodedPrompt(prompt, tokens, {name: row.cells.get(name) for name in names}, limit, world))
    if cut:
        notice(f"Cut the start of {len(cut)} prompts to fit {limit} tokens; the first is {cut[0]}.")
    if begun := sum(bool(request_of(task.prompt).get("continue_final_message")) for task in tasks):
        notice(f"{begun} prompts end in the assistant's own words, and their replies go on from there.")
    hint_at_chat((task.prompt for task in tasks), decoder.encoder)
    return tasks


def columns_of(tasks: Sequence[EncodedPrompt]) -> dict[str, list[Any]]:
    """Gather the tasks' other columns, as one list of values for each name."""
    return {name: [task.columns[name] for task in tasks] for name in tasks[0].columns}


def reply_length(chat: bool | None, max_seq_len: int | None) -> int:
    """The default for `--max-new-tokens` in training."""
    return min(128 if chat else 32, max(1, (max_seq_len or 256) // 2))
