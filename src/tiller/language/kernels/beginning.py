"""A beginning that many micro-batches share, such as a list of tools, goes through the model once for all of them.

Later tokens see it only through its keys and values. So each micro-batch reads copies of those, in which their
gradients add up, and one backward pass at the end carries the sums on. By the chain rule, nothing changes.
"""

from collections.abc import Sequence
from os.path import commonprefix

import torch
from torch import Tensor, nn

from tiller.language.kernels.attention import AttentionConfig
from tiller.language.kernels.prefix_tree import TreePass
from tiller.language.models.chat import Tokens

WORTH_SHARING = 64


def common_beginning(prompts: Sequence[Tokens]) -> Tokens:
    """Return the tokens that all prompts begin with, or none if they are too few to be worth sharing.

    Each prompt keeps at least one token of its own.
    """
    tokens = tuple(commonprefix([each[:-1] for each in prompts]))
    return tokens if len(tokens) >= WORTH_SHARING else ()


class Beginning:
    """The keys and values of a shared beginning. Call `read_on` for each micro-batch, and then `backward` once."""

    def __init__(self, trunk: nn.Module, tokens: Tokens, device: torch.device) -> None:
        self.length, self._trunk, self._device = len(tokens), trunk, device
        self._own: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        tree = TreePass([tokens], device)

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
            self._own.setdefault(layer, (key, value))  # a block that is recomputed comes by again
            return tree.attend(layer, query, key, value, scoring)

        tree.states(trunk, attend)
        self._copies = {
            layer: [each.detach().requires_grad_(each.requires_grad) for each in both]
            for layer, both in self._own.items()
        }

    def read_on(self, sequences: Sequence[Tokens]) -> tuple[Tensor, list[list[int]]]:
        """The last hidden states of the tokens that follow it, and each sequence's places among them."""
        tree = TreePass(sequences, self._device, [self.length] * len(sequences))

        def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scoring: AttentionConfig) -> Tensor:
            query = torch.cat([query.new_zeros(self.length, *query.shape[1:]), query])
            key, value = (torch.cat(both) for both in zip(self._copies[layer], (key, value), strict=True))
            return tree.attend(layer, query, key, value, scoring)[self.length :]

        return tree.states(self._trunk, attend), [[at - self.length for at in path] for path in tree.paths]

    def backward(self) -> None:
        pairs = (pair for layer, both in self._own.items() for pair in zip(both, self._copies[layer], strict=True))
        if reached := [(own, copy.grad) for own, copy in pairs if copy.grad is not None]:
            torch.autograd.backward([own for own, _ in reached], [gradient for _, gradient in reached])
