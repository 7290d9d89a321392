"""Where a language model runs, at what precision, and in how large pieces."""

from dataclasses import dataclass, replace

import torch

from tiller import ranks
from tiller.devices import choose_device
from tiller.language.kernels.private_ops import cpu_has_bfloat16
from tiller.settings.common import Hardware, Scaling


@dataclass(frozen=True)
class Compute:
    """The device, precision and memory settings with which a language model runs."""

    device: torch.device
    bfloat16: bool
    token_budget: int
    """The most tokens in one micro-batch."""
    trust_remote_code: bool = False
    shard: bool = False
    recompute: bool = False
    """Whether to use gradient checkpointing."""
    budget_is_given: bool = True
    """Whether the token budget is fixed. Otherwise it may be lowered to suit the model and the free memory."""
    quantise: bool = False
    """Whether to open a plain checkpoint in 4 bits."""

    @classmethod
    def choose(cls, settings: Hardware) -> "Compute":
        """Settle whatever the settings leave to "auto", for a model that is only run."""
        device = choose_device(settings.device)
        bfloat16 = _has_bfloat16(device) if settings.precision == "auto" else settings.precision == "bfloat16"
        budget = settings.token_budget or (8192 if device.type == "cuda" else 1024)
        return cls(device, bfloat16, budget, settings.trust_remote_code, budget_is_given=bool(settings.token_budget))

    @classmethod
    def for_training(cls, settings: Scaling) -> "Compute":
        """Do as `choose` does, and add the options that save memory in training.

        In one process there is nothing to shard over, so a sharded run can be resumed there too.
        """
        shard = settings.shard and ranks.count > 1
        quantise, asked = bool(settings.quantise), settings.gradient_checkpointing
        recompute = quantise if asked is None else asked  # or activations would take more room than the weights
        return replace(cls.choose(settings), shard=shard, recompute=recompute, quantise=quantise)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bfloat16 else torch.float32

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def fixed_shapes(self) -> bool:
        """Whether the sampler changes its rows only now and then. On a GPU, finding the finished ones means a wait."""
        return self.device.type != "cpu" or self.shard

    def as_recorded(self) -> dict[str, object]:
        """Return what a run keeps as "hardware" in its config."""
        return {"device": str(self.device), "precision": self.precision, "token_budget": self.token_budget}

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def prompt_cost(self, tokens: int) -> int:
        """What a prompt counts towards the budget. The cap leaves a long one room for replies to share it."""
        return min(tokens, self.token_budget // 2)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and cpu_has_bfloat16()
