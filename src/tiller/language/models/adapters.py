"""peft's adapters: adding one to train, and folding a saved one into its model."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tiller.errors import TillerError, first_line
from tiller.language.models import quantised

TOLERANCE = 1e-3
TRIAL_TOKENS = 8


def add_lora(
    model: Any,
    rank: int,
    task_type: str | None,
    only: nn.Module | None = None,
    alpha: float | None = None,
    targets: Sequence[str] = (),
) -> Any:
    """Adapt `model`, or `only` one part, in place. Returns peft's wrapper, which saves and switches off the adapter."""
    quantised.import_safely()
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    transposed = any(isinstance(module, Conv1D) for module in model.modules())
    part = next((path for path, module in model.named_modules() if module is only), None)
    head = model.get_output_embeddings()
    within = (only or model).named_modules()
    layers = [path for path, each in within if isinstance(each, nn.Linear | Conv1D) and each is not head]
    names = [name for each in targets for name in re.split(r"[,\s]+", each) if name not in ("", "all-linear")]
    for name in names:  # peft passes over a name that fits nothing, so long as another fits
        if not any(f".{path}".endswith(f".{name}") for path in layers):
            known = ", ".join(dict.fromkeys(path.rpartition(".")[2] for path in layers))
            raise TillerError(f"--lora-targets cannot be {name}; the layers that can be adapted are {known}")
    config = LoraConfig(
        r=rank,
        lora_alpha=alpha or 2 * rank,
        target_modules=names or "all-linear",
        exclude_modules=part and rf"(?!{re.escape(part)}\.).*",
        fan_in_fan_out=transposed,
        task_type=task_type,
    )
    try:
        adapted = get_peft_model(model, config).eval()
    except ValueError as error:
        raise TillerError(f"peft cannot adapt this model, so leave --lora-rank out: {first_line(error)}") from None
    for layer in model.modules():
        if hasattr(layer, "lora_A"):  # peft would widen each input to float32, for autocast to narrow it again
            layer.cast_input_dtype_enabled = False
    return adapted


def fold_trained(model: Any, lora: Any) -> None:
    """Quantised layers would round the adapter away, so they are turned back into plain ones first."""
    if not getattr(model, "is_quantized", False):
        lora.merge_and_unload()
        return
    changes = {
        path: each.get_delta_weight("default") for path, each in model.named_modules() if hasattr(each, "lora_A")
    }
    lora.unload()
    quantised.undo(model)
    for path, change in changes.items():
        layer = model.get_submodule(path)
        layer.weight.data += (change if isinstance(layer, nn.Linear) else change.T).detach()


def set_base(folder: Path, base: str) -> None:
    from peft import PeftConfig

    replace(PeftConfig.from_pretrained(str(folder)), base_model_name_or_path=base).save_pretrained(str(folder))


def fit_of(stored: Iterable[str], model: nn.Module) -> int:
    """How many of an adapter's tensors are named as this model's parts are."""
    parts = dict(model.named_modules())
    return sum(".".join(key.removeprefix("base_model.model.").split(".")[:2]) in parts for key in stored)


def fold_in(model: Any, name: str, stored: Mapping[str, int]) -> None:
    """Put the adapter `name` into `model`'s weights. `stored` gives the rows of each of the adapter's tensors.

    The result is tried against peft's own, unmerged model, so an adapter that cannot be folded in is refused.
    """
    quantised.import_safely()
    from peft import PeftConfig, PeftModel

    config = PeftConfig.from_pretrained(name)
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise TillerError(f"{name} changes the prompt, or acts on part of it, so it cannot be folded into the weights")
    head, configs = model.get_output_embeddings(), (model.config, model.config.get_text_config())
    was_tied = head is not None and head.weight is model.get_input_embeddings().weight
    stated = [getattr(each, "tie_word_embeddings", False) for each in configs]  # peft's merge unsets it
    added = _make_room_for_tokens(model, name, stored, getattr(config, "trainable_token_indices", None))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # peft warns of tied weights, which are seen to below
        adapted = PeftModel.from_pretrained(model, name).eval()
        if unused := _unused_keys(adapted, name):
            raise TillerError(
                f"{len(unused)} of the {len(stored)} weights of {name} fit no part of a {type(model).__name__}, "
                f"such as {unused[0]}. Check base_model_name_or_path in its adapter_config.json"
            )
        expected = _trial(adapted, added)
        _untie(adapted)
        adapted.merge_and_unload()
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    if head is not None:
        is_tied = was_tied and embeddings.weight.equal(head.weight)
        head.weight = embeddings.weight if is_tied else head.weight
        for each, before in zip(configs, stated, strict=True):
            each.tie_word_embeddings = before and is_tied
    if (gap := float((_trial(model, added) - expected).abs().max())) > TOLERANCE * max(float(expected.abs().max()), 1):
        raise TillerError(f"{name} cannot be folded into its model: that would change its outputs by up to {gap:.3g}")


def _unused_keys(adapted: Any, name: str) -> list[str]:
    """peft names them only when it loads an adapter again. It stores a whole layer twice, and reads one copy."""
    wrapped = {path for path, part in adapted.named_modules() if hasattr(part, "original_module")}
    passed_over = adapted.load_adapter(name, "default").unexpected_keys
    return [key for key in passed_over if re.split(r"\.(?:modules_to_save|token_adapter)\.", key)[0] not in wrapped]


def _make_room_for_tokens(model: Any, name: str, stored: Mapping[str, int], trainable: Any) -> list[int]:
    """An adapter does not record that tokens were added, but its weights show it. Returns those that it trained."""
    layer = model.get_input_embeddings()
    path = next(key for key, part in model.named_modules() if part is layer)
    whole = [rows for key, rows in stored.items() if re.search(rf"{re.escape(path)}(\.\w+)*\.weight$", key)]
    lists = trainable.values() if isinstance(trainable, Mapping) else [trainable or []]
    tokens = sorted({token for each in lists for token in each})
    size = whole[0] if whole else max([layer.num_embeddings, *(token + 1 for token in tokens)])
    if not whole and (lacking := set(range(layer.num_embeddings, size)) - set(tokens)):
        raise TillerError(
            f"{name} has no weights for {len(lacking)} tokens that were added to it; "
            "save it again with save_embedding_layers=True"
        )
    head = model.get_output_embeddings()
    if size > layer.num_embeddings and not whole and head is not None and head.weight is not layer.weight:
        raise TillerError(
            f"{name} has no output weights for the tokens that were added to it; "
            "save it again with save_embedding_layers=True"
        )
    if size != layer.num_embeddings:
        model.resize_token_embeddings(size, mean_resizing=False)
    return tokens


def _untie(model: nn.Module) -> None:
    """What is added to the embeddings must not reach the head that shares their weights, nor the other way round."""
    seen = set()
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            if module.weight.data_ptr() in seen:
                module.weight = nn.Parameter(module.weight.detach().clone())
            seen.add(module.weight.data_ptr())


@torch.no_grad()
def _trial(model: Any, tokens: list[int]) -> torch.Tensor:
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        return torch.zeros(1)
    ids = torch.tensor([[*tokens[:TRIAL_TOKENS], *range(4, 4 + TRIAL_TOKENS)]])
    output: torch.Tensor = model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]
    return output
