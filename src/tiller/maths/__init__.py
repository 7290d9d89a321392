"""The equations of RLHF as pure functions, each with its formula, its arguments' shapes and its result.

`[batch, time]` tensors are padded on the right, and `[...]` is any shape that the arguments share. Logarithms are
natural, so entropy and KL are in nats. In the formulas, π is the policy, π_ref the reference policy that it started
from, and σ the logistic function.
"""
