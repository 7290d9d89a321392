"""Weights in 4 bits, by bitsandbytes, under an adapter that is trained in full precision (Dettmers et al., 2023)."""

import json
import logging
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

RECORD = "quantization_config.json"
"""Beside an adapter that was trained on a quantised base, in the words of transformers' `BitsAndBytesConfig`."""
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
HEADS = ["score", "classifier", "pre_classifier", "pooler"]
USUAL_RANK, DEEP = 16, 16


def import_safely() -> bool:
    """Whether bitsandbytes is installed. It must be imported here first, and so before peft makes an adapter.

    On a CPU it would fetch compiled code from the hub as it is imported, if it could import `kernels`.
    """
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
        installed = sys.modules.pop("kernels", None)
        sys.modules["kernels"] = None  # type: ignore[assignment]
        try:
            import bitsandbytes  # noqa: F401
        finally:
            del sys.modules["kernels"]
            sys.modules.update({"kernels": installed} if installed else {})
    return "bitsandbytes" in sys.modules


def is_by_bitsandbytes(config: Any) -> bool:
    stated: Any = getattr(config, "quantization_config", None)
    return bool(stated) and dict(stated).get("quant_method", "bitsandbytes") == "bitsandbytes"


def in_four_bits(config: Any, is_a_classifier: bool) -> dict[str, Any]:
    """The arguments of `BitsAndBytesConfig`. Unless it is given a list, transformers spares only the output layer.

    Where heads share their keys and values, those layers are a twentieth of the weights and a third of the error.
    The first and last blocks make nearly a third of what is left.
    """
    text = config.get_text_config()
    shares = 0 < (getattr(text, "num_key_value_heads", None) or 0) < getattr(text, "num_attention_heads", 0)
    depth = getattr(text, "num_hidden_layers", 0)
    sensitive = [*["k_proj", "v_proj"] * shares, *[rf"\D*\.(0|{depth - 1})\."] * (depth >= DEEP)]
    spared = [*HEADS * is_a_classifier, *["lm_head"] * bool(sensitive), *sensitive]
    return NF4 | {"llm_int8_skip_modules": spared or None}


def record(folder: Path, model: Any) -> None:
    spared = {"llm_int8_skip_modules": model.config.quantization_config.llm_int8_skip_modules}
    (folder / RECORD).write_text(json.dumps(NF4 | spared, indent=2) + "\n")


def holds(weight: Tensor) -> bool:
    return not weight.is_floating_point()


def shape_of(weight: Tensor) -> torch.Size:
    """Return a weight's shape as it was before any quantising, which packs two numbers into each byte of one column."""
    return torch.Size(getattr(getattr(weight, "quant_state", None), "shape", weight.shape))


def undo(model: Any) -> Any:
    """In place, to the float32 weights that its passes saw."""
    logging.getLogger("transformers.integrations.bitsandbytes").setLevel(logging.ERROR)
    transposed = [path for path, layer in model.named_modules() if getattr(layer, "source_cls", None) is Conv1D]
    model.dequantize(torch.float32).float()
    for path in transposed:  # GPT-2's, which transformers leaves as plain linear layers that it cannot open again
        linear = model.get_submodule(path)
        model.set_submodule(path, layer := Conv1D(linear.out_features, linear.in_features))
        layer.weight, layer.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias
    return model


def leave_out(model: Any, paths: Iterable[str]) -> None:
    """Mark parts that are not saved as unquantised.

    transformers fills such a gap with random weights, and cannot if they are quantised.
    """
    if config := getattr(model.config, "quantization_config", None):
        config.llm_int8_skip_modules = [*(config.llm_int8_skip_modules or ()), *HEADS, *paths]


def follow_autocast(model: nn.Module) -> None:
    """Each layer works at the precision of the pass that it is in, whatever its checkpoint asked for."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # Or its first pass without a gradient would repack the weights into a form that has no backward pass.
            vars(layer).update(support_avx512bf16_for_cpu=False, compute_type_is_set=True)
            layer.register_forward_pre_hook(_set_the_type)


def _set_the_type(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    device = inputs[0].device.type
    layer.compute_dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
