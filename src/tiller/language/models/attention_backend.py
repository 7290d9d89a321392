"""Which short cuts a model allows. Each is taken only where a trial shows that it gives what the stock model gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tiller.console import notice
from tiller.errors import first_line
from tiller.language.kernels.attention import ATTENTION, AttentionConfig, CannotPack
from tiller.language.kernels.cuda_graph import can_replay
from tiller.language.kernels.decoding import Decoding
from tiller.language.kernels.prefix_tree import TreePass
from tiller.language.kernels.steady_decoding import SteadyDecoding
from tiller.language.kernels.vocabulary import OutputLayer
from tiller.language.models.chat import Tokens
from tiller.language.models.loading import context_length, quiet

TRIAL_ROWS = [(5, 3, 7, 4, 6), (5, 3, 7, 8, 5, 9), (6, 7)]
TOLERANCE = 1e-3
"""Relative to the largest output. In a trained model with outlying activations, float32 rounding alone reaches 1e-4."""


def enable_packing(model: Any, longest: int = 0) -> bool:
    """Switch a decoder to packed attention if that is exact, for sequences of up to `longest` tokens."""
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        _set_attention(model, "eager")  # the stock fused attention leaves the cap out
    obstacle = _stated_obstacle(model, longest) or _trial_obstacle(model)
    if obstacle:
        notice(f"{model.config.model_type} has {obstacle}, so it takes the plain path, which is slower.")
    return not obstacle


@contextmanager
def stock_attention(model: Any) -> Iterator[None]:
    """Switch the model back to transformers' own attention for the length of the block."""
    before = _attention_of(model)
    _set_attention(model, vars(model).get("tiller_stock_attention", before))
    try:
        yield
    finally:
        _set_attention(model, before)


def steady_length(model: Any) -> int:
    """Return the longest sequence whose positions do not depend on its length.

    Past this length, LongRoPE changes the angles of every position in the batch, the earlier ones too.
    """
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return int(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else 2**31


def head_of(model: Any, weight: Tensor, bias: Tensor | None) -> OutputLayer:
    """The output layer with these weights, and with the scale and the cap that the model's settings state."""
    config = model.config.get_text_config()
    scale = (getattr(config, "logit_scale", None) or 1.0) / (getattr(config, "logits_scaling", None) or 1.0)
    return OutputLayer(weight, bias, scale, getattr(config, "final_logit_softcapping", None))


@torch.no_grad()
def has_known_head(model: Any) -> bool:
    """Whether `head_of` gives the logits from the trunk's output, so that they can be made a chunk at a time."""
    layer, inputs = model.get_output_embeddings(), padded(TRIAL_ROWS[:1], model.device)
    if not isinstance(layer, nn.Linear) or model.base_model is model:
        return False
    hidden = model.base_model(**inputs, use_cache=False)[0]
    if hidden.shape[2] != layer.in_features:
        return False
    return _agree(head_of(model, layer.weight, layer.bias).logits(hidden), model(**inputs, use_cache=False).logits)


@torch.no_grad()
def ignores_left_padding(model: Any) -> bool:
    """Some recurrent models read it, so they can only sample from prompts of one length together."""
    with quiet():
        inputs = padded(TRIAL_ROWS, model.device, pad=9, side="left")
        together = model.generate(**inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
    alone = model(**padded(TRIAL_ROWS[-1:], model.device), use_cache=False).logits[0, -1]
    return _agree(together.logits[0][-1], alone)


def padded(
    sequences: Sequence[Sequence[int]], device: torch.device, pad: int = 0, side: Literal["left", "right"] = "right"
) -> dict[str, Tensor]:
    """Make the `input_ids` and `attention_mask` that transformers takes, each `[sequences, longest]`.

    On the right, padding shifts no position.
    """
    rows = [torch.tensor(sequence) for sequence in sequences]
    mask = pad_sequence([torch.ones_like(row) for row in rows], True, 0, side)
    return {"input_ids": pad_sequence(rows, True, pad, side).to(device), "attention_mask": mask.to(device)}


def _stated_obstacle(model: Any, longest: int) -> str | None:
    """What the model says of itself, which a short trial might not show."""
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or []
    if set(kinds) - {"full_attention", "sliding_attention"}:
        return "recurrent or chunked layers"
    return "positions that depend on the sequence's length" if longest > steady_length(model) else None


def _stated_windows(model: Any, layers: int) -> list[int]:
    config, context = model.config.get_text_config(), context_length(model)
    window = getattr(config, "sliding_window", None) or getattr(config, "window_size", None) or context
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * layers
    return [min(window, context) if kind == "sliding_attention" else context for kind in kinds]


@torch.no_grad()
def _trial_obstacle(model: Any) -> str | None:
    stock_attention, device, trunk = _attention_of(model), model.device, model.base_model
    stock = trunk(**(inputs := padded(TRIAL_ROWS, device)), use_cache=False)[0]
    tree, context, windows = TreePass(TRIAL_ROWS, device), context_length(model), []

    def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
        windows.append(min(scoring.window or context, context))
        return tree.attend(layer, query, key, value, scoring)

    try:
        _set_attention(model, ATTENTION)
        if _attention_of(model) != ATTENTION:
            raise CannotPack("attention that cannot be replaced")
        packed = tree.states(trunk, attend)[[place for path in tree.paths for place in path]]
        if windows != _stated_windows(model, len(windows)):
            raise CannotPack("a window that its attention is not told of")
        stepped = _stepped(trunk, TRIAL_ROWS[0][:2], TRIAL_ROWS[0][2:], device)
        expected = torch.cat([stock[inputs["attention_mask"].bool()], stock[0, 2 : len(TRIAL_ROWS[0])]])
        if _agree(torch.cat([packed, stepped]), expected):
            vars(model)["tiller_stock_attention"] = stock_attention
            return None
        obstacle = "layers that cannot share a prompt"
    except CannotPack as error:
        obstacle = str(error)
    except RuntimeError as error:
        if device.type == "cpu":
            raise
        obstacle = f"a fast path that fails on this device ({first_line(error)})"
    _set_attention(model, stock_attention)
    return obstacle


def _stepped(trunk: nn.Module, prompt: Tokens, tokens: Tokens, device: torch.device) -> Tensor:
    """The states after each of the tokens, as the sampler would find them here. CUDA replays the later ones."""
    each_token, room = torch.tensor(tokens, device=device)[:, None], len(prompt) + len(tokens)
    if device.type == "cpu":
        (decoding := Decoding(trunk, 1, 1, room, device)).read(each_token.new_zeros(1), [prompt])
        return torch.cat([decoding.advance(each[None], each[None] > 0) for each in each_token])
    (steady := SteadyDecoding(trunk, 1, 1, room, device, can_replay(device))).begin([prompt])
    steady.narrow(torch.ones(1, 1, dtype=torch.bool), len(tokens))
    return torch.cat([steady.step(each).clone() for each in each_token])


def _agree(found: Tensor, stock: Tensor) -> bool:
    return found.shape == stock.shape and bool((found - stock).abs().max() <= TOLERANCE * stock.abs().max())


def _set_attention(model: Any, name: str) -> None:
    with quiet():
        model.set_attn_implementation(name)


def _attention_of(model: Any) -> str:
    return str(model.config._attn_implementation)  # noqa: SLF001 (transformers has no public way to read it)
