"""Which rows an update may leave out."""

from types import SimpleNamespace

import pytest
import torch

from tiller.training.policy_loop import _have_an_advantage


def trained(*advantages):
    rollout = SimpleNamespace(mask=torch.ones(len(advantages), 1, dtype=torch.bool))
    return _have_an_advantage(rollout, torch.tensor(advantages)[:, None]).tolist()


def test_rounding_error_is_no_advantage_in_any_unit():
    assert trained(1.0, -0.01, 1e-7, 0.0) == trained(1e-9, -1e-11, 1e-16, 0.0) == [True, True, False, False]
    assert trained(0.0, 0.0) == [False, False]


@pytest.mark.parametrize("broken", [torch.nan, torch.inf, -torch.inf])
def test_an_advantage_that_is_not_finite_reaches_the_optimiser(broken):
    assert trained(1.0, broken)[1]
