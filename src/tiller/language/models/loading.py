"""Opening models by name, and saving them so that transformers and peft open them alone."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HFValidationError, StrictDataclassError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer
from transformers.utils.hub import cached_file

from tiller import ranks
from tiller.errors import TillerError, first_line
from tiller.language.models import adapters, weights
from tiller.runs.folder import Run, is_run
from tiller.training.shards import is_sharded, write_whole

BASE_FOLDER = "base"
"""Beside an adapter, the weights that it adapts, when they exist nowhere else."""
NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
NO_SAFETENSORS = re.compile(r"(no|a) file named model\.safetensors")
HEADS = ".score.weight", ".classifier.weight", ".classifier.out_proj.weight"


@contextmanager
def quiet() -> Iterator[None]:
    """Tiller checks for itself what transformers warns of, such as a head with no weights."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    hook = (
        logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True}))
        if bars
        else None
    )
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.set_tqdm_hook(hook)


@contextmanager
def _opening(name: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (OSError, ValueError, HFValidationError, SafetensorError, StrictDataclassError) as error:
        if not Path(name).exists() and (Path(name).is_absolute() or name.startswith(".") or name.count("/") > 1):
            raise TillerError(f"there is no model folder {name}") from None
        what = "cannot open the model" if Path(name).exists() else "found no folder and no usable hub model called"
        raise TillerError(f"{what} {name}: {first_line(error)}") from None


def _file(name: str, file: str) -> str | None:
    with _opening(name):
        path: str | None = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return path


def adapter_base(name: str) -> str | None:
    """The model that the adapter `name` applies to, or None if `name` is a whole model."""
    if name.lower().endswith(".gguf"):
        raise TillerError(f"{name} is a GGUF file, which Tiller cannot train; name the model that it was made from")
    if (Path(name) / "config.json").is_file():
        return None
    if (path := _file(name, "adapter_config.json")) is None:
        return None
    beside = Path(name).parent / BASE_FOLDER
    stated = str(json.loads(Path(path).read_bytes())["base_model_name_or_path"])
    if Path(stated).name == BASE_FOLDER and beside.is_dir():
        return str(beside)
    maker = next(filter(is_run, Path(name).resolve().parents[:2]), None)  # it may have moved, with its project
    return str(Run.open(maker).followed(stated)) if maker else stated


def was_made_by_reward_trainer(name: str) -> bool:
    """TRL leaves a tag in the model card, and its settings in a pickle, which is only searched and never loaded."""
    marks = {"README.md": b"- reward-trainer", "training_args.bin": b"RewardConfig"}
    return any(mark in Path(path).read_bytes() for file, mark in marks.items() if (path := _file(name, file)))


def load_config(name: str, trust_remote_code: bool) -> Any:
    name = adapter_base(name) or name
    with _opening(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)


def load_tokenizer(name: str, trust_remote_code: bool) -> Any:
    if (base := adapter_base(name)) and not _file(name, "tokenizer_config.json"):
        name = base
    with _opening(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TillerError(f"{name} has no tokenizer; save one there with tokenizer.save_pretrained")
    return tokenizer


def load_model(
    auto_class: Any, name: str, trust_remote_code: bool, as_stored: bool = False, **config: Any
) -> tuple[Any, list[str]]:
    """The model with dropout off and any adapter folded in, and the weights that its files lacked.

    It is in float32, but for the matrices of one that is asked for `as_stored`.
    """
    base = adapter_base(name)
    stored = _adapter_rows(name) if base else {}
    # An adapter does not record how many labels its head has; its weights show it.
    if heads := [rows for key, rows in stored.items() if key.endswith(HEADS)]:
        config["num_labels"] = heads[0]
    model, report = _whole_model(auto_class, base or name, trust_remote_code, as_stored and not base, config)
    missing = sorted({*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])})
    if base:
        with _opening(name):
            model = adapters.folded_in(model, name, stored)
        missing = [key for key in missing if not any(other.endswith(key) for other in stored)]
    return model.eval().requires_grad_(True), missing


def _whole_model(
    auto_class: Any, name: str, trust_remote_code: bool, as_stored: bool, config: Mapping[str, Any]
) -> Any:
    """A quantised checkpoint serves if transformers can turn it back into plain weights."""
    quantised = getattr(load_config(name, trust_remote_code), "quantization_config", None)
    try:
        with _opening(name), _without_conversion_service():
            dtype = weights.stored_type(name) if as_stored and not quantised else torch.float32
            model, report = auto_class.from_pretrained(
                name,
                dtype=dtype,
                use_safetensors=True,
                use_kernels=False,  # by default transformers fetches compiled code from the hub, and runs it
                trust_remote_code=trust_remote_code,
                output_loading_info=True,
                **config,
            )
            if dtype != torch.float32:
                weights.widen_all_but_matrices(model)
        if not (quantised and getattr(model, "is_quantized", False)):
            return model, report
    except (ImportError, RuntimeError, TillerError) as error:
        if not quantised:
            if NO_SAFETENSORS.search(str(error)):
                raise TillerError(
                    f"{name} has no safetensors weights, and Tiller reads no pickle (.bin) files. If you trust it, "
                    "open it in transformers, save it with save_pretrained(FOLDER), and name that folder"
                ) from None
            raise
    raise TillerError(
        f"{name} is quantised ({dict(quantised).get('quant_method', 'bitsandbytes')}), and Tiller needs plain weights. "
        "Name the model that it was made from; for an adapter, put that in adapter_config.json as its base model"
    )


@contextmanager
def _without_conversion_service() -> Iterator[None]:
    """transformers would post the name of a hub model that has only .bin weights to a service that converts it."""
    before = os.environ.get(NO_CONVERSION)
    os.environ[NO_CONVERSION] = "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(NO_CONVERSION, None)
        else:
            os.environ[NO_CONVERSION] = before


def _adapter_rows(name: str) -> dict[str, int]:
    if (path := _file(name, "adapter_model.safetensors")) is None:
        raise TillerError(f"{name} has no adapter_model.safetensors, and Tiller reads no pickle (.bin) files")
    with _opening(name), safe_open(path, "pt") as file:
        return {key: shape[0] for key in list(file.keys()) if (shape := file.get_slice(key).get_shape())}


def save(folder: Path, model: Any, tokenizer: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    state, joined = None, folder / "joined.safetensors"
    if any(map(is_sharded, model.parameters())):  # they pass through a file, so that no process holds them all
        is_adapter = hasattr(model, "active_peft_config")
        every = model.state_dict(keep_vars=True)
        names = {id(each): name for name, each in every.items() if each.requires_grad or not is_adapter}
        write_whole(joined, {name: every[name] for name in names.values()})
        mapped = load_file(joined) if ranks.leads() else {}
        state = {name: mapped.get(names[id(each)]) for name, each in every.items() if id(each) in names}
    if not ranks.leads():
        return
    with quiet():
        # Tiller's adapters add no tokens, so peft need not ask the hub whether they did.
        options = {"save_embedding_layers": False} if hasattr(model, "active_peft_config") else {}
        model.save_pretrained(folder, state_dict=state, **options)
        tokenizer.save_pretrained(folder)
    joined.unlink(missing_ok=True)


def context_length(model: Any) -> int:
    """The most tokens that the model has positions for."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)  # RoBERTa counts positions from just after it
    return 2**31 if not limit or limit < 0 else int(limit) - (0 if padding is None else padding + 1)
