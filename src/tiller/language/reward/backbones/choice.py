"""Choosing a backbone that can read the data, and that the machine can run in reasonable time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from unicodedata import east_asian_width

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

from tiller.console import notice
from tiller.feedback.messages import Prompt, as_messages
from tiller.feedback.records import Reply
from tiller.language.models.compute import Compute
from tiller.language.models.loading import load_config, load_tokenizer
from tiller.language.models.memory import free_memory
from tiller.language.reward.backbones.base import Backbone, HeadKind
from tiller.language.reward.storage import BACKBONES


class Candidate(NamedTuple):
    name: str
    size: float
    """The weights that a token passes through, up to the deepest layer that is read."""


SMALL = Candidate("HuggingFaceTB/SmolLM2-135M-Instruct", 74e6)
MEDIUM = Candidate("HuggingFaceTB/SmolLM2-360M-Instruct", 216e6)
LARGE = Candidate("HuggingFaceTB/SmolLM2-1.7B-Instruct", 1140e6)
EMBEDDING = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

NOT_ENGLISH = "much of the text is not English, and this model reads about 50 languages"

SECONDS_FOR_READING = 180
TOKENS_OF_PADDED_COPIES = 12_000
CHARACTERS_A_TOKEN = 4
BYTES_A_WEIGHT = 12
"""For each that is read: all the layers in float32 as they load, and room to work."""
FEWEST_LETTERS_A_TOKEN = 3.3
MOST_UNKNOWN, FEWEST_UNKNOWN = 0.05, 3
TEXTS_SAMPLED, CHARACTERS_SAMPLED = 200, 1000
REPLIES_TRIED, LEAST_AGREEMENT = 8, 0.98


def choose_backbone(replies: Sequence[Reply], compute: Compute) -> tuple[str, str]:
    """Pick a backbone that reads these replies' language in reasonable time. Return its name and the reason."""
    if not is_fluent(load_tokenizer(SMALL.name, False), replies):
        return MULTILINGUAL, NOT_ENGLISH
    prompts = {reply.prompt for reply in replies}
    characters = sum(reply.length for reply in replies)
    characters += sum(len(turn.content) for prompt in prompts for turn in as_messages(prompt))
    tokens = characters // CHARACTERS_A_TOKEN
    for each in [LARGE, MEDIUM] if compute.device.type == "cuda" else [MEDIUM]:
        seconds = 2 * each.size * (tokens + TOKENS_OF_PADDED_COPIES) / usual_speed(compute)
        if seconds <= SECONDS_FOR_READING and BYTES_A_WEIGHT * each.size <= free_memory(compute.device):
            return (
                each.name,
                f"the text is English, and this machine can read its {tokens:,} or so tokens with this model",
            )
    return SMALL.name, f"the text is English, and its {tokens:,} or so tokens would be slow here with a larger model"


def choose_online_backbone(prompts: Sequence[Prompt], chat: bool) -> tuple[str, HeadKind, str]:
    """Pick a backbone for a loop, and return its name, its kind of head and the reason.

    There are no replies yet, so the prompts show the language.
    """
    if not is_fluent(load_tokenizer(SMALL.name, False), [Reply(prompt, "") for prompt in prompts]):
        return MULTILINGUAL, "pooled", NOT_ENGLISH
    if chat:
        return SMALL.name, "pooled", "these are chats in English, and this model is quick to refit in every round"
    return EMBEDDING, "classifier", "the policy continues English text, whose tone this model learns from few labels"


def new_backbone(
    name: str,
    head: HeadKind | Literal["auto"],
    compute: Compute,
    max_seq_len: int | None,
    replies: Sequence[Reply],
    chat: bool | None,
) -> Backbone:
    """A pretrained model, opened for a new reward on these replies. `auto` pools a decoder, or what is in 4 bits."""
    if head == "auto":
        head = (
            "pooled" if compute.quantise or _is_decoder(load_config(name, compute.trust_remote_code)) else "classifier"
        )
    kind = BACKBONES[head]
    backbone = kind(name, compute, "as given", max_seq_len or kind.default_max_seq_len, ignore_mismatched_sizes=True)
    backbone.prepare_for_fitting()
    if chat is None:
        chat = head == "pooled" and are_answers(replies) and backbone.tokenizer.chat_template is not None
    forms = {isinstance(reply.prompt, str) for reply in replies if reply.prompt}
    backbone.join = "chat" if chat or forms == {False} else "as given" if False in forms else "text"
    return backbone


def are_answers(replies: Sequence[Reply]) -> bool:
    """Whether most replies answer a prompt. One that begins with a space only goes on from its prompt."""
    return sum(bool(each.prompt) and not each.text[:1].isspace() for each in replies) > len(replies) / 2


def _is_decoder(config: Any) -> bool:
    """BERT and its kin can be loaded as causal models too, but were trained to fill in blanks."""
    kind = type(config)
    return (
        kind in MODEL_FOR_CAUSAL_LM_MAPPING
        and kind not in MODEL_FOR_MASKED_LM_MAPPING
        and not config.is_encoder_decoder
    )


def usual_speed(compute: Compute) -> float:
    """Operations a second on such hardware. It is not measured, so that one machine always makes the same choices."""
    if compute.device.type == "cpu":
        return torch.get_num_threads() * (70e9 if compute.bfloat16 else 50e9)
    return 1e12 if compute.device.type != "cuda" else 30e12 if compute.bfloat16 else 5e12


def why_unreadable(tokenizer: Any, replies: Sequence[Reply]) -> str | None:
    """Say how much of the replies the tokenizer does not know, or return None if that is little.

    All unknown tokens look alike, so replies that are made of them get the same score.
    """
    unknown = tokenizer.unk_token_id
    if unknown in (None, tokenizer.eos_token_id) or not replies:  # a byte-level tokenizer names one, and never uses it
        return None
    texts = _sample([reply.in_words for reply in replies])
    tokens = [token for ids in tokenizer(texts, add_special_tokens=False, verbose=False).input_ids for token in ids]
    if tokens.count(unknown) < max(MOST_UNKNOWN * len(tokens), FEWEST_UNKNOWN):
        return None
    return f"{tokens.count(unknown) / len(tokens):.0%} of the replies' tokens are unknown to the model"


@torch.no_grad()
def choose_precision(backbone: Backbone, replies: Sequence[Reply]) -> None:
    """Go to float32 if bfloat16 would blur how some replies differ. The weights must still be in float32."""
    asked = backbone.compute
    if not asked.bfloat16 or len(replies) < REPLIES_TRIED:
        return
    encoded = backbone.encode(replies[:REPLIES_TRIED])
    rough = backbone.features(encoded)
    backbone.compute = replace(asked, bfloat16=False)
    exact = backbone.features(encoded)
    agreement = float(torch.cosine_similarity(rough - rough.mean(0), exact - exact.mean(0), dim=0).median())
    if agreement >= LEAST_AGREEMENT:
        backbone.compute = asked
    else:
        notice(f"bfloat16 would blur this model's features (correlation {agreement:.2f}), so it reads in float32.")


def is_fluent(tokenizer: Any, replies: Sequence[Reply]) -> bool:
    """Whether the tokenizer seems to know the replies' language.

    A tokenizer knows whole words of its own language, and spells out those of others.
    """
    texts = _sample([reply.in_words or as_messages(reply.prompt)[-1].content for reply in replies])
    words = [word for text in texts for word in re.findall(r"[^\W\d_]+", text.lower())]
    letters = sum(3 if east_asian_width(letter) == "W" else 1 for word in words for letter in word)
    tokens = tokenizer("".join(f" {word}" for word in words), add_special_tokens=False, verbose=False).input_ids
    return letters >= FEWEST_LETTERS_A_TOKEN * len(tokens)


def _sample(texts: Sequence[str]) -> list[str]:
    return [text[:CHARACTERS_SAMPLED] for text in texts[:: 1 + len(texts) // TEXTS_SAMPLED]]
