"""SciPy's L-BFGS, for a function of a tensor."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

_thread_pools = cache(ThreadpoolController)


def minimise(objective: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, iterations: int) -> Tensor:
    """Find argmin_x f(x) for a smooth f, by the quasi-Newton method L-BFGS.

    Args:
        objective: From x, `[n]` in float32 on the CPU, to the scalar f(x) and its gradient, `[n]`.
        start: `[n]`. Where the search begins.
        iterations: The most iterations. It stops sooner once one gains less than about a millionth.

    Returns:
        `[n]`. The best x that was found.
    """

    def in_numpy(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        loss, gradient = objective(torch.tensor(values).float())
        return loss.item(), gradient.double().numpy()

    options = {"maxiter": iterations, "ftol": 1e-6, "gtol": 1e-7}  # a smaller gain is lost in float32's rounding
    with _thread_pools().limit(limits=1, user_api="blas"):  # SciPy's idle threads would spin on PyTorch's cores
        found = minimize(in_numpy, start.double().numpy(), jac=True, method="L-BFGS-B", options=options)
    return torch.tensor(found.x).float()
