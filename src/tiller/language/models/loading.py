"""Opening models by name."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub.errors import HFValidationError, StrictDataclassError
from safetensors import SafetensorError, safe_open
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
)
from transformers.utils.hub import cached_file

from tiller.allocator import return_freed_memory
from tiller.console import notice
from tiller.errors import TillerError, first_line
from tiller.language.models import adapters, low_rank, quantised, weights
from tiller.language.models.compute import Compute
from tiller.runs.folder import Run, is_run

BASE_FOLDER = "base"
"""Beside an adapter, the weights that it adapts, when they exist nowhere else."""
NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
NO_SAFETENSORS = re.compile(r"(no|a) file named model\.safetensors")
HEADS = ".score.weight", ".classifier.weight", ".classifier.out_proj.weight"


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' warnings and progress bars within the block.

    Tiller checks for itself what transformers warns of, such as a head with no weights.
    """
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
    """Whether TRL's RewardTrainer made this model.

    TRL leaves a tag in the model card, and its settings in a pickle, which is only searched and never loaded.
    """
    marks = {"README.md": b"- reward-trainer", "training_args.bin": b"RewardConfig"}
    return any(mark in Path(path).read_bytes() for file, mark in marks.items() if (path := _file(name, file)))


def load_config(name: str, trust_remote_code: bool) -> Any:
    """Read the transformers config of a model, or of an adapter's base model."""
    name = adapter_base(name) or name
    with _opening(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)


def load_tokenizer(name: str, trust_remote_code: bool) -> Any:
    """Open the tokenizer of a folder or a hub model. An adapter that has none uses its base model's."""
    if (base := adapter_base(name)) and not _file(name, "tokenizer_config.json"):
        name = base
    with _opening(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TillerError(f"{name} has no tokenizer; save one there with tokenizer.save_pretrained")
    return tokenizer


class Checkpoint(NamedTuple):
    model: Any
    whole: Any
    """In its own class. That is `model`, or a multimodal model that has `model`'s layers as its part for text."""
    missing: list[str]
    """The weights that its files lacked."""


def is_quantised(name: str, trust_remote_code: bool) -> bool:
    """Whether it was saved by bitsandbytes, or is an adapter that was trained on quantised weights."""
    if adapter_base(name) and _file(name, quantised.RECORD):
        return True
    return quantised.is_by_bitsandbytes(load_config(name, trust_remote_code))


def quantised_on(name: str, compute: Compute) -> torch.device | None:
    """Where to open it quantised, if that is asked for or it is so already."""
    return compute.device if compute.quantise or is_quantised(name, compute.trust_remote_code) else None


def load_model(auto_class: Any, name: str, trust_remote_code: bool, **config: Any) -> tuple[Any, list[str]]:
    """Call `open_checkpoint`, and return only the model and the names of the weights that its files lacked."""
    opened = open_checkpoint(auto_class, name, trust_remote_code, **config)
    return opened.model, opened.missing


def open_checkpoint(
    auto_class: Any,
    name: str,
    trust_remote_code: bool,
    as_stored: bool = False,
    quantised_on: torch.device | None = None,
    **config: Any,
) -> Checkpoint:
    """With dropout off and any adapter folded in. It is in float32, but for the matrices of one `as_stored`.

    A quantised model is turned back into plain weights, unless it is wanted `quantised_on` some device.
    """
    base = adapter_base(name)
    stored = adapter_rows(name) if base else {}
    # An adapter does not record how many labels its head has; its weights show it.
    if heads := [rows for key, rows in stored.items() if key.endswith(HEADS)]:
        config["num_labels"] = heads[0]
    if quantised_on or is_quantised(name, trust_remote_code):
        model, report = _quantised(auto_class, name, trust_remote_code, quantised_on, config)
    else:
        model, report = _from_files(auto_class, base or name, trust_remote_code, as_stored and not base, config)
    missing = sorted({*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])})
    whole = _around(model, base or name, trust_remote_code, as_stored=not base)
    adapted = max(model, whole, key=lambda each: adapters.fit_of(stored, each))
    if base and quantised_on and (pairs := low_rank.read(name, adapted)):
        low_rank.attach(adapted, pairs)
    elif base:
        if quantised_on:
            notice(f"{name} is more than a plain LoRA adapter, so it is folded into weights that are not quantised.")
            quantised.undo(model)
        with _opening(name):
            adapters.fold_in(adapted, name, stored)
        _share_the_head(adapted, whole if adapted is model else model)
        missing = [key for key in missing if not any(other.endswith(key) for other in stored)]
    for weight in model.parameters():
        weight.requires_grad_(not quantised.holds(weight))
    return Checkpoint(model.eval(), whole.eval(), missing)


def _quantised(
    auto_class: Any, name: str, trust_remote_code: bool, device: torch.device | None, config: Mapping[str, Any]
) -> Any:
    """Each layer is quantised as it is read, so the device never holds the plain weights."""
    if not quantised.import_safely():
        raise TillerError(f"{name} in 4 or 8 bits needs bitsandbytes: pip install bitsandbytes")
    return_freed_memory()
    options: dict[str, Any] = {"device_map": {"": device or "cpu"}}
    base = adapter_base(name) or name
    if not quantised.is_by_bitsandbytes(stated := load_config(base, trust_remote_code)):
        way = quantised.in_four_bits(stated, "Classification" in auto_class.__name__)
        if "Classification" not in auto_class.__name__ and (recorded := base != name and _file(name, quantised.RECORD)):
            way = json.loads(Path(recorded).read_text(encoding="utf-8"))
        options["quantization_config"] = BitsAndBytesConfig(**way)
    model, report = _from_files(auto_class, base, trust_remote_code, True, {**config, **options})
    plain = [weight for weight in model.parameters() if weight.dim() < 3 and not quantised.holds(weight)]
    for convert in torch.clone, torch.Tensor.float:  # a copy first lets go of the mapped file, before anything grows
        for weight in plain:
            weight.data = convert(weight.data)
    quantised.follow_autocast(model)
    return model if device else quantised.undo(model), report


def writing_class(name: str, trust_remote_code: bool) -> Any:
    """transformers has no class for the text alone of some multimodal models, so those are opened whole."""
    kind = type(load_config(name, trust_remote_code))
    is_only_whole = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and kind not in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForImageTextToText if is_only_whole else AutoModelForCausalLM


def own_class(config: Any) -> Any:
    """None if it is not one of transformers'."""
    return getattr(transformers, (config.architectures or ["None"])[0], None)


def _around(model: Any, name: str, trust_remote_code: bool, as_stored: bool) -> Any:
    """transformers opens only the part for text of some multimodal models. The rest stays in its files."""
    config = load_config(name, trust_remote_code)
    if type(config) is type(model.config) or not (model.can_generate() and own_class(config)):
        return model
    whole = _from_files(own_class(config), name, trust_remote_code, as_stored, {})[0].requires_grad_(False)
    decoder = whole.get_decoder()
    inner = decoder.base_model if decoder.get_output_embeddings() is not None else decoder
    whole.set_submodule(next(path for path, part in whole.named_modules() if part is inner), model.base_model)
    _share_the_head(model, whole)
    return whole


def _share_the_head(source: Any, other: Any) -> None:
    if other is not source:
        other.set_output_embeddings(source.get_output_embeddings())
        own = source.config.get_text_config()
        other.config.get_text_config().vocab_size = own.vocab_size
        other.config.tie_word_embeddings = other.config.get_text_config().tie_word_embeddings = (
            source.config.tie_word_embeddings
        )


def _from_files(auto_class: Any, name: str, trust_remote_code: bool, as_stored: bool, config: Mapping[str, Any]) -> Any:
    """A checkpoint that is quantised in another way than bitsandbytes' serves if transformers can undo that."""
    stated = load_config(name, trust_remote_code)
    foreign = not quantised.is_by_bitsandbytes(stated) and getattr(stated, "quantization_config", None)
    try:
        with _opening(name), _without_conversion_service():
            dtype = weights.stored_type(name) if as_stored and not foreign else torch.float32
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
        if not (foreign and getattr(model, "is_quantized", False)):
            return model, report
    except (ImportError, RuntimeError, TillerError) as error:
        if not foreign:
            if NO_SAFETENSORS.search(str(error)):
                raise TillerError(
                    f"{name} has no safetensors weights, and Tiller reads no pickle (.bin) files. If you trust it, "
                    "open it in transformers, save it with save_pretrained(FOLDER), and name that folder"
                ) from None
            raise
    raise TillerError(
        f"{name} is quantised ({dict(foreign)['quant_method']}), and Tiller needs plain weights or bitsandbytes'. "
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


def adapter_rows(name: str) -> dict[str, int]:
    if (path := _file(name, "adapter_model.safetensors")) is None:
        raise TillerError(f"{name} has no adapter_model.safetensors, and Tiller reads no pickle (.bin) files")
    with _opening(name), safe_open(path, "pt") as file:
        return {key: shape[0] for key in list(file.keys()) if (shape := file.get_slice(key).get_shape())}


def context_length(model: Any) -> int:
    """The most tokens that the model has positions for."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)  # RoBERTa counts positions from just after it
    return 2**31 if not limit or limit < 0 else int(limit) - (0 if padding is None else padding + 1)
