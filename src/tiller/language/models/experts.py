"""Mixtures of experts. Their balancing loss keeps the router from sending every token to the same few."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def holds_experts(module: nn.Module) -> bool:
    return type(module).__name__.endswith("Experts")


def adapted_experts(model: nn.Module) -> list[nn.Module]:
    """peft forms W + B·A for these in each pass. Kept for the gradient, that would be a second copy of the model."""
    wrappers: list[Any] = [each for each in model.modules() if hasattr(each, "parameter_name")]
    inner = {each.base_layer for each in wrappers}
    return [each for each in wrappers if each not in inner and holds_experts(each.get_base_layer())]


@contextmanager
def balancing(model: Any) -> Iterator[list[Tensor]]:
    """Each pass in this block that has gradients adds its weighted balancing loss to the list."""
    losses, weight = list[Tensor](), balancing_weight(model) if torch.is_grad_enabled() else 0.0

    def ask(_: Any, inputs: Any, options: dict[str, Any]) -> Any:
        return inputs, options | {"output_router_logits": True}

    def note(_: Any, inputs: Any, options: dict[str, Any], output: Any) -> None:
        mask, chosen = options.get("attention_mask"), model.config.get_text_config().num_experts_per_tok
        real = slice(None) if mask is None else mask.flatten().bool()
        if routed := [each.flatten(0, -2)[real] for each in getattr(output, "router_logits", None) or ()]:
            losses.append(weight * balancing_loss(routed, chosen))

    with ExitStack() as hooks:
        if weight:
            hooks.enter_context(model.base_model.register_forward_pre_hook(ask, with_kwargs=True))
            hooks.enter_context(model.base_model.register_forward_hook(note, with_kwargs=True))
        yield losses


def balancing_weight(model: Any) -> float:
    """As the model's own settings give it. It is 0 for a dense model."""
    config = model.config.get_text_config()
    is_a_mixture = getattr(config, "num_experts_per_tok", None) and hasattr(config, "output_router_logits")
    return float(getattr(config, "router_aux_loss_coef", 0.0)) if is_a_mixture else 0.0


def balancing_loss(router_logits: Sequence[Tensor], chosen: int) -> Tensor:
    """E · Σ_e f_e·P_e (Fedus et al., 2021), over all layers at once as in transformers.

    Of E experts, f_e is how often a token chooses e, and P_e is the mean chance that the router gives it.
    router_logits: `[tokens, experts]` for each layer. Each token goes to so many `chosen` experts.
    """
    chances = torch.cat(list(router_logits)).float().softmax(-1)
    picks = torch.zeros_like(chances).scatter_(1, chances.topk(chosen).indices, 1.0)
    return chances.shape[1] * picks.mean(0) @ chances.mean(0)
