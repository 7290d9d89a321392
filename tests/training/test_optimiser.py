import pytest
import torch
from torch.testing import assert_close

from tiller.training.optimiser import Optimiser


@pytest.mark.parametrize("most", [0.5, 100.0])
def test_it_takes_the_steps_of_stock_adamw_with_each_group_clipped_alone(most):
    torch.manual_seed(0)
    ours = [torch.randn(3, 4, requires_grad=True) for _ in range(3)]
    stock = [each.detach().clone().requires_grad_() for each in ours]
    optimiser = Optimiser((ours[:2], 0.1), (ours[2:], 0.02), max_grad_norm=most, weight_decay=0.3)
    adamw = torch.optim.AdamW([{"params": stock[:2], "lr": 0.05}, {"params": stock[2:], "lr": 0.01}], weight_decay=0.3)
    for step in range(4):
        for at in range(step % 2, 3):  # the first weight sits every other step out
            ours[at].grad = (step + 1) * torch.randn(3, 4)
            stock[at].grad = ours[at].grad.clone()
        norms = [torch.nn.utils.clip_grad_norm_(group["params"], most) for group in adamw.param_groups]
        adamw.step()
        adamw.zero_grad()
        assert optimiser.step(rate_scale=0.5) == pytest.approx(float(norms[0]))
        assert_close(ours, stock)
