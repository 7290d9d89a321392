"""What the policy loop needs of a domain: an `Actor` that collects a `Rollout`, and gives `Evaluation`s of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

SURE = 1e-3
"""In nats. The gradient of log p shrinks with 1 − p, so an action that is this sure has next to none."""


@dataclass(frozen=True)
class Rollout:
    """One batch of experience. All of its tensors are on the CPU, and have no gradients.

    A row is one episode, or several end to end, padded on the right. For a language model a row is one reply, and a
    step is one token.
    """

    rewards: Tensor
    """`[batch, time]`. The reward of each step, and 0 on padding. The loop takes off any KL penalty itself."""
    mask: Tensor
    """`[batch, time]`, bool. True on real steps, and false on padding."""
    terminated: Tensor
    """`[batch, time]`, bool. True where the step led to a terminal state, so that no reward can follow."""
    truncated: Tensor
    """`[batch, time]`, bool. True where the episode was cut off, as by a time limit, and could have gone on."""
    sampler_log_probs: Tensor
    """`[batch, time]`. The log-probability of each action under whatever drew it."""
    trainer_log_probs: Tensor | None = None
    """`[batch, time]`. The same under the trainer's weights before this update.

    If it is None, the loop works it out when it needs it. An actor that draws with the trainer's own weights may give
    the very tensor `sampler_log_probs`, and then no importance weight is applied.
    """
    is_stale: bool = False
    """Whether it was drawn before the last update, by weights that are one update old."""
    reference_log_probs: Tensor | None = None
    """`[batch, time]`. The same under the reference policy. Without it there is no KL penalty."""
    values: Tensor | None = None
    """`[batch, time]`. The critic's value of the state before each step, if there is a critic."""
    next_values: Tensor | None = None
    """`[batch, time]`. The critic's value of the state after each step."""
    group_size: int = 1
    """This many neighbouring rows form a group: they share a start, such as a prompt. It divides `batch`."""
    whole_rows: bool = False
    """Whether a minibatch must hold all of a row or none of it."""
    skipped: Tensor | None = None
    """`[batch]`, bool. The rows that no reward applies to. They are not trained on, and are in no baseline."""
    tied: Tensor | None = None
    """`[groups]`, bool. The groups whose rows all got the same reward, before any KL penalty. The loop sets it."""
    actions: Tensor | None = None
    """`[batch, time]`. The actions, if they are whole numbers such as tokens. Only `algorithms.damped` needs them."""
    inputs: Any = None
    """Whatever `Actor.evaluate` needs to see the steps again, such as observations. The loop never reads it."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The actor's own numbers to log, such as the mean reward."""
    samples: Sequence[Mapping[str, Any]] = ()
    """Examples of the behaviour, to log beside them."""


@dataclass(frozen=True)
class Evaluation:
    """What the policy, with its present weights, says of one micro-batch of a rollout's steps.

    All but `steps` carry gradients, and may be on any device.
    """

    steps: Tensor
    """`[steps]`, on the CPU. Which steps these are, as indices into the flattened `[batch, time]`."""
    log_probs: Tensor
    """`[steps]`. The log-probability of the action that was taken."""
    entropy: Tensor | None = None
    """`[steps]`. The policy's entropy in each state. An entropy bonus needs it."""
    values: Tensor | None = None
    """`[steps]`. The critic's value of each state, if there is a critic."""
    extra_loss: Tensor | None = None
    """`[steps]`. Any further loss to add, such as the balancing loss of a mixture of experts."""


class Actor(Protocol):
    """A policy together with the environment and the reward that it acts on.

    It is all that `PolicyLoop` knows of a domain, so every algorithm works with every actor.
    """

    def collect(self, step: int) -> Rollout:
        """Run the policy, have its behaviour scored, and return the experience.

        Args:
            step: How many updates came before. Random choices should depend only on this and the seed.

        Returns:
            The whole batch, which is the same on every rank.
        """

    def evaluate(self, rollout: Rollout, steps: Tensor) -> Iterator[Evaluation]:
        """Run the policy again on steps that it took, with its present weights.

        Args:
            rollout: What `collect` returned. The loop may have changed its rewards and mask, but not its `inputs`.
            steps: `[steps]`. The steps wanted, as indices into the flattened `[batch, time]`.

        Yields:
            Micro-batches that together cover this rank's share of `steps`, each step once. The loop is done with each
            one before it asks for the next, so only one is in memory at a time.
        """
