"""A language model opened to sample from or to train, with its reference."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig
from transformers.pytorch_utils import Conv1D

from tiller.console import notice
from tiller.errors import TillerError
from tiller.language.kernels.fused import fuse_layers
from tiller.language.models import adapters, loading, low_rank, quantised, rounding, saving
from tiller.language.models.attention_backend import enable_packing, has_known_head, ignores_left_padding
from tiller.language.models.chat import Continuation, Encoder
from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.experts import holds_experts
from tiller.language.models.memory import fitted, largest_budget, place
from tiller.language.models.merging import merge
from tiller.language.models.weights import in_float32
from tiller.runs.files import atomic
from tiller.settings.options import as_list
from tiller.training.shards import is_sharded


def load_decoder(name: str, compute: Compute, frozen: bool = False) -> Decoder:
    """Open a causal language model on its device. If it is `frozen`, its weights take no gradients."""
    decoder = _opened(name, compute)[0]
    if frozen:
        decoder.model.requires_grad_(False)
    return _placed(decoder)


def _opened(name: str, compute: Compute) -> tuple[Decoder, Any]:
    """With the whole checkpoint. Its matrices are as they are stored, and if it is to be sharded, stay in its files."""
    trusts = compute.trust_remote_code
    model, whole, missing = loading.open_checkpoint(
        loading.writing_class(name, trusts), name, trusts, True, loading.quantised_on(name, compute)
    )
    saved_as = " ".join(model.config.architectures or [])
    if missing or "ForSequenceClassification" in saved_as or "ForMaskedLM" in saved_as:
        raise TillerError(f"{name} is not a causal language model, so it cannot write replies")
    stops = [*as_list(model.generation_config.eos_token_id), *as_list(getattr(model.config, "eos_token_id", None))]
    vocabulary = model.get_input_embeddings().num_embeddings
    tokenizer = loading.load_tokenizer(name, compute.trust_remote_code)
    encoder = Encoder(tokenizer, [token for token in stops if token < vocabulary], vocabulary)
    saved = model.generation_config
    temperature = saved.temperature if saved.do_sample and saved.temperature != 1 else None
    # Only the stop tokens are kept: a saved top-k or penalty would make the sampler differ from the trained policy.
    padding = encoder.stop_tokens[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    model.generation_config = GenerationConfig(
        bos_token_id=tokenizer.bos_token_id, eos_token_id=encoder.stop_tokens, pad_token_id=padding
    )
    for module in set(model.modules()) - set(_for_text(model)):
        for weight in module.parameters(recurse=False):
            weight.requires_grad_(False)
    nn.Module.to(model, "cpu" if compute.shard else compute.device)
    with in_float32(model):
        known_head = has_known_head(model)
        if not known_head:
            notice(f"{model.config.model_type} has an output layer of its own kind, so it takes the slower plain path.")
        packed = known_head and enable_packing(model)
        pads = not packed and ignores_left_padding(model)
    fuse_layers(model)
    return Decoder(model, encoder, compute, packed, known_head, pads, temperature), whole


def _placed(decoder: Decoder) -> Decoder:
    model, compute = decoder.model, decoder.compute
    place(model, compute, partial(_convert, decoder))
    if compute.device.type == "cpu" and not compute.shard:
        model.get_input_embeddings().sparse = True  # or each micro-batch would clear and add a whole table's gradient
    return replace(decoder, compute=fitted(model, compute, any(each.requires_grad for each in model.parameters())))


def _for_text(model: Any) -> list[nn.Module]:
    """All of it but the parts that read pictures or sound."""
    if model.config.get_text_config() is model.config:
        return list(model.modules())
    return [*model.get_decoder().modules(), *model.get_output_embeddings().modules()]


def _part_for_text(whole: Any, model: Any) -> Any:
    """None if all of it is."""
    if whole.config.get_text_config() is whole.config:
        return None
    return whole.get_decoder() if whole is model else model.base_model


def _convert(decoder: Decoder, part: nn.Module) -> None:
    """To float32. Layers and experts that never change can be at the working precision, which saves memory."""
    head, for_text = decoder.model.get_output_embeddings(), set(_for_text(decoder.model))
    for module in filter(for_text.__contains__, part.modules()):
        for weight in module.parameters(recurse=False):
            is_a_product = (isinstance(module, nn.Linear | Conv1D) and module is not head) or holds_experts(module)
            if not (is_sharded(weight) or quantised.holds(weight)):
                is_fixed = is_a_product and not weight.requires_grad
                weight.data = weight.data.to(decoder.compute.dtype if is_fixed else torch.float32)


class TrainableModel:
    """A language policy to train: its `decoder`, any adapter on it, its reference, and the way to save it.

    Args:
        name: A folder or a model on the hub.
        compute: Where and how it runs.
        lora_rank: The rank of a new LoRA adapter to train, or 0 to train all the weights.
        seed: Sets the adapter's first weights.
        alpha: LoRA's α, which by default is twice the rank.
        targets: The names of the layers to adapt. By default those are all linear layers but the output layer.
    """

    def __init__(
        self,
        name: str,
        compute: Compute,
        lora_rank: int,
        seed: int,
        alpha: float | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        self._name, self._lora = name, None
        decoder, self._whole = _opened(name, compute)
        if lora_rank:
            torch.manual_seed(seed)
            part = _part_for_text(self._whole, decoder.model)
            self._lora = adapters.add_lora(self._whole, lora_rank, "CAUSAL_LM", part, alpha, targets)
        self.decoder = _placed(decoder)
        if compute.bfloat16:
            rounding.dither(weight for weight in self.parameters() if weight.requires_grad)

    @property
    def has_an_adapter(self) -> bool:
        return self._lora is not None

    def parameters(self) -> Iterator[nn.Parameter]:
        yield from self.decoder.model.parameters()

    def reference(self, name: str | None, untrained: bool = True) -> Decoder:
        """The model `name`, or else this one as it was at the start. While it is `untrained`, a copy will do."""
        if name is not None and name != self._name:
            other = self._frozen(name)
            if other.encoder.tokenizer.get_vocab() != self.decoder.encoder.tokenizer.get_vocab():
                raise TillerError(
                    f"the reference {name} has another vocabulary than {self._name}, so KL has no meaning"
                )
            return other
        if self._lora:
            return replace(self.decoder, mode=self._lora.disable_adapter)
        if self.decoder.compute.shard or not untrained:
            return self._frozen(self._name)
        copy = replace(self.decoder, model=deepcopy(self.decoder.model).requires_grad_(False))
        _convert(copy, copy.model)
        return copy

    def fill_memory(self) -> int:
        """Take the largest token budget that fits."""
        decoder = self.decoder

        def run(sequences: int, length: int) -> Tensor:
            return decoder.score([Continuation((row,), (0,) * (length - 1)) for row in range(sequences)]).log_probs

        budget = largest_budget(decoder.model, decoder.compute, loading.context_length(decoder.model), run)
        self.decoder = replace(decoder, compute=replace(decoder.compute, token_budget=budget))
        return budget

    def _frozen(self, name: str) -> Decoder:
        return load_decoder(name, replace(self.decoder.compute, budget_is_given=True), frozen=True)

    def save_for_a_server(self, folder: Path) -> None:
        """The weights alone, as the passes see them."""
        saving.save_working_weights(folder, self._lora or self._whole, self.decoder.compute.dtype)

    def save(self, run_folder: Path, folder: Path) -> None:
        # In bfloat16, the nearest numbers are the very ones that the passes used.
        narrowing = rounding.to_nearest if self.decoder.compute.bfloat16 else rounding.at_random
        if saving.save_like(self._name, folder, self._lora or self._whole, narrowing):
            encoder = self.decoder.encoder
            saving.keep_chat_settings(folder, encoder.tokenizer, encoder.template.options, encoder.stop_tokens)
            if self._lora:
                self._complete_the_adapter(run_folder, folder)

    def _complete_the_adapter(self, run_folder: Path, folder: Path) -> None:
        """If the start was itself an adapter, the new one takes it in. Failing that, the run keeps a whole model."""
        trusts = self.decoder.compute.trust_remote_code
        base, is_quantised = loading.adapter_base(self._name), getattr(self.decoder.model, "is_quantized", False)
        if base and not low_rank.join(self._name, folder, self._whole):
            base, is_quantised = str(kept := run_folder / loading.BASE_FOLDER), False
            if not kept.exists():
                with atomic(kept) as draft:
                    merge(self._name, draft, trusts)
        if base:
            adapters.set_base(folder, base)
        if is_quantised and not quantised.is_by_bitsandbytes(loading.load_config(self._name, trusts)):
            quantised.record(folder, self.decoder.model)
