"""SciPy's L-BFGS, for a function of a tensor."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

LEAST_GAIN = {torch.float32: 1e-6, torch.float64: 1e-14}
_thread_pools = cache(ThreadpoolController)


def minimise(objective: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, iterations: int) -> Tensor:
    """Find argmin_x f(x) for a smooth f, by the quasi-Newton method L-BFGS.

    Args:
        objective: From x, `[n]` on the CPU, to the scalar f(x) and its gradient, `[n]`.
        start: `[n]`. Where the search begins. Its type is that of every x.
        iterations: The most iterations. It stops sooner once one gains no more than rounding could hide.

    Returns:
        `[n]`. The best x that was found.
    """

    def in_numpy(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        loss, gradient = objective(torch.tensor(values).to(start))
        return loss.item(), gradient.double().numpy()

    options = {"maxiter": iterations, "ftol": LEAST_GAIN[start.dtype], "gtol": 1e-7}
    with _thread_pools().limit(limits=1, user_api="blas"):  # SciPy's idle threads would spin on PyTorch's cores
        found = minimize(in_numpy, start.double().numpy(), jac=True, method="L-BFGS-B", options=options)
    return torch.tensor(found.x).to(start)
