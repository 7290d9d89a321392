"""How likely a piece of feedback is, given rewards. Each function returns a negative log-likelihood."""

from torch import Tensor
from torch.nn.functional import logsigmoid


def bradley_terry(
    first: Tensor, second: Tensor, first_wins: Tensor | float = 1.0, margin: Tensor | float = 0.0
) -> Tensor:
    """L = −p·log σ(r₁ − r₂ − m) − (1 − p)·log σ(r₂ − r₁ − m) (Bradley and Terry, 1952).

    p is 1 or 0 for a win and ½ for a tie, which pulls the two rewards together. A margin m asks that a strong
    preference be won by more (Touvron et al., 2023).
    """
    gap = first - second
    return -(first_wins * logsigmoid(gap - margin) + (1 - first_wins) * logsigmoid(-gap - margin))
