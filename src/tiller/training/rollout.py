"""What the policy loop needs of a domain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

SURE = 1e-3
"""In nats. The gradient of log p shrinks with 1 − p, so an action that is this sure has next to none."""


@dataclass(frozen=True)
class Rollout:
    """Experience as `[batch, time]` tensors on the CPU. A row is one episode, or several end to end."""

    rewards: Tensor
    mask: Tensor
    terminated: Tensor
    truncated: Tensor
    sampler_log_probs: Tensor
    """Of each action, under whatever drew it."""
    trainer_log_probs: Tensor | None = None
    """The same under the trainer's weights before this update. If there are none, the loop finds them as needed."""
    is_behind: bool = False
    """Whether it was drawn before the last update."""
    reference_log_probs: Tensor | None = None
    values: Tensor | None = None
    next_values: Tensor | None = None
    group_size: int = 1
    """This many neighbouring rows share a start, such as a prompt."""
    whole_rows: bool = False
    """Whether a minibatch must hold all of a row or none of it."""
    skipped: Tensor | None = None
    """The rows that no reward applies to. They teach nothing, and are no part of a baseline."""
    level: Tensor | None = None
    """The groups in which every row got the same reward, before any KL penalty."""
    actions: Tensor | None = None
    """Where they are whole numbers, such as tokens."""
    inputs: Any = None
    """Whatever `Actor.evaluate` needs to see the steps again."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    samples: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class Evaluation:
    """The current policy's view of some steps, with gradients. `steps` index the flattened rollout."""

    steps: Tensor
    log_probs: Tensor
    entropy: Tensor | None = None
    values: Tensor | None = None
    extra_loss: Tensor | None = None


class Actor(Protocol):
    """A policy together with the environment and the reward that it acts on."""

    def collect(self, step: int) -> Rollout:
        """Act, and have the behaviour scored."""

    def evaluate(self, rollout: Rollout, steps: Tensor) -> Iterator[Evaluation]:
        """Cover this rank's share of `steps`, in as many micro-batches as memory asks for."""
