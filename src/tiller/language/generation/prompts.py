"""The prompts that a policy answers, checked against the model before any work is done."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import Prompt, as_messages, request_of
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.records import Reply
from tiller.language.generation.sampler import Samples
from tiller.language.models.chat import Encoder, Tokens, latest
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import context_length

SENTENCE_END = re.compile(r"""[.?!。？！]["'”)]?\s*$""")


@dataclass(frozen=True)
class EncodedPrompt:
    prompt: Prompt
    tokens: Tokens
    columns: Mapping[str, Any]


def are_requests(prompts: Sequence[Prompt]) -> bool:
    """Whether most are whole sentences, which a chat model should answer, and not openings to go on from."""
    ended = (not isinstance(each, str) or bool(SENTENCE_END.search(each)) for each in prompts)
    return any(isinstance(each, str) for each in prompts) and sum(ended) > len(prompts) / 2


def hint_at_chat(prompts: Iterable[Prompt], encoder: Encoder) -> None:
    if encoder.is_chat_model and any(isinstance(prompt, str) and prompt for prompt in prompts):
        name = encoder.tokenizer.name_or_path
        notice(
            f"{name} is a chat model, but string prompts are continued as they are. --chat makes each a user's turn."
        )


def in_form(reply: Reply, chat: bool) -> Reply:
    return replace(reply, prompt=as_messages(reply.prompt)) if chat and reply.prompt else reply


def prepare(
    rows: Sequence[Row], decoder: Decoder, chat: bool | None, max_new_tokens: int, max_seq_len: int | None
) -> list[EncodedPrompt]:
    if chat is None:
        chat = decoder.encoder.is_chat_model and are_requests(list(map(read_prompt, rows)))
    limit = min(context_length(decoder.model), max_seq_len or 2**31)
    room = limit - max_new_tokens
    if room < 1:
        raise TillerError(f"--max-new-tokens {max_new_tokens} leaves no room for a prompt in {limit} tokens")
    names = dict.fromkeys(name for row in rows for name in row.cells if name != "prompt")
    tasks, cut = [], []
    for row in rows:
        prompt = as_messages(read_prompt(row)) if chat else read_prompt(row)
        with row.blamed():
            tokens = decoder.encoder.prompt(prompt)
        if len(tokens) > room:
            if max_seq_len is None:
                raise row.error(
                    f"the prompt is too long: its {len(tokens)} tokens and {max_new_tokens} new ones exceed the "
                    f"model's {limit}; shorten it, or let --max-seq-len {limit} cut its start"
                )
            cut.append(row.where)
        tokens = latest(tokens, room, decoder.encoder.tokenizer.bos_token_id)
        tasks.append(EncodedPrompt(prompt, tokens, {name: row.cells.get(name) for name in names}))
    if cut:
        notice(f"Cut the start of {len(cut)} prompts to fit {limit} tokens; the first is {cut[0]}.")
    if begun := sum(bool(request_of(task.prompt).get("continue_final_message")) for task in tasks):
        notice(f"{begun} prompts end in the assistant's own words, and their replies go on from there.")
    hint_at_chat((task.prompt for task in tasks), decoder.encoder)
    return tasks


def columns_of(tasks: Sequence[EncodedPrompt]) -> dict[str, list[Any]]:
    return {name: [task.columns[name] for task in tasks] for name in tasks[0].columns}


def reply_length(chat: bool | None, max_seq_len: int | None) -> int:
    """The default for `--max-new-tokens` in training."""
    return min(128 if chat else 32, max(1, (max_seq_len or 256) // 2))


def answered(tasks: Sequence[EncodedPrompt], samples: Samples) -> tuple[list[Reply], dict[str, list[Any]]]:
    """The sampled replies as text, and their rows' other columns, for a reward."""
    asked = [task for task in tasks for _ in range(len(samples.texts) // len(tasks))]
    columns = columns_of(asked)
    columns["completion_ids"] = [list(each.reply) for each in samples.continuations]
    replies = [
        Reply(task.prompt, text)
        if isinstance(task.prompt, str)
        else Reply(task.prompt, message.content, message.details)
        for task, text, message in zip(asked, samples.texts, samples.messages, strict=True)
    ]
    return replies, columns


def cut_in_a_chat(replies: Sequence[Reply], samples: Samples) -> Tensor:
    """Which replies reached the limit where they should have ended. Plain text has no end to reach."""
    return ~samples.stopped & torch.tensor([not isinstance(reply.prompt, str) for reply in replies])
