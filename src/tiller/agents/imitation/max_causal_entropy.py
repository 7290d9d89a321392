"""Maximum-causal-entropy inverse RL for a finite environment (Ziebart, 2010).

A demonstrator is taken to act by π(a|s) = exp(Q(s,a) − V(s)), with V(s) = log Σ_a exp Q(s,a) and Q = r + γ·E[V(s′)].
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import log_softmax
from torch import Tensor

from tiller.agents.envs.planning import FiniteModel
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Transitions
from tiller.agents.reward.network import RewardNetwork
from tiller.reward.head import RewardHead

TOLERANCE, MOST_ROUNDS = 1e-7, 100


class SoftPlanner:
    """Solves for several rewards at once, as if their copies of the environment were one large one."""

    def __init__(self, model: FiniteModel, gamma: float, members: int) -> None:
        states, self._actions, outcomes = model.chances.shape
        going_on = (gamma * model.chances * ~model.terminated).ravel()
        places = np.arange(states * self._actions).repeat(outcomes), model.next_states.ravel()
        one = sparse.csr_matrix((going_on, places), shape=(states * self._actions, states))
        self._discounted = sparse.block_diag([one] * members, "csr")
        self._values = np.zeros(states * members)

    def solve(self, rewards: Array) -> tuple[Array, Any]:
        """log π for `[states, actions]` rewards, by soft policy iteration, and the factors of I − γ·P_π."""
        for _ in range(MOST_ROUNDS):
            log_policy = self._improve(rewards)
            policy, count = np.exp(log_policy), len(rewards)
            choosing = sparse.csr_matrix((policy.ravel(), np.arange(policy.size), np.arange(count + 1) * self._actions))
            factors = splu((sparse.identity(count) - choosing @ self._discounted).tocsc())
            self._values, before = factors.solve((policy * (rewards - log_policy)).sum(1)), self._values
            if np.abs(self._values - before).max() <= TOLERANCE * (1 + np.abs(before).max()):
                break
        return self._improve(rewards), factors

    def occupancy(self, starts: Array, log_policy: Array, factors: Any) -> Array:
        """ρ(s, a) = Σ_t γ^t·P(s_t = s, a_t = a), from this weight on each first state."""
        visits: Array = factors.solve(starts, "T")[:, None] * np.exp(log_policy)
        return visits

    def reward_gradient(self, upstream: Array, log_policy: Array, factors: Any) -> Array:
        """Turn a gradient with respect to log π into one with respect to the rewards, both `[states, actions]`.

        log π = r + γ·E[V(s′)] − V(s), and ∂V(s)/∂r is the occupancy from s. Along whole demonstrations, the gradient is
        their own visits less those that the policy would make.
        """
        starts = self._discounted.T @ upstream.ravel() - upstream.sum(1)
        gradient: Array = upstream + self.occupancy(starts, log_policy, factors)
        return gradient

    def _improve(self, rewards: Array) -> Array:
        log_policy: Array = log_softmax(rewards + (self._discounted @ self._values).reshape(rewards.shape), axis=1)
        return log_policy


class _SoftPolicy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rewards: Tensor, planner: SoftPlanner) -> Tensor:
        ctx.planner, ctx.solution = planner, planner.solve(rewards.detach().flatten(0, 1).double().numpy())
        return torch.from_numpy(ctx.solution[0]).to(rewards).view_as(rewards)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.planner.reward_gradient(upstream.flatten(0, 1).double().numpy(), *ctx.solution)
        return torch.from_numpy(gradient).to(upstream).view(upstream.shape), None


def soft_log_policy(rewards: Tensor, planner: SoftPlanner) -> Tensor:
    """Turn rewards into the soft-optimal log π, both `[members, states, actions]`, with the exact gradient."""
    log_policy: Tensor = _SoftPolicy.apply(rewards, planner)  # type: ignore[no-untyped-call]
    return log_policy


class MaxCausalEntropy:
    """The log-likelihood of clips as demonstrations, under a reward network."""

    def __init__(self, model: FiniteModel, network: RewardNetwork, gamma: float) -> None:
        self._model, self.network, self._gamma = model, network, gamma
        steps, (state, action, outcome) = model.transitions(network.observations, network.actions)
        self._score = network.scorer(steps)
        self._moves = torch.from_numpy(state * model.chances.shape[1] + action)
        self._chances = torch.from_numpy(model.chances[state, action, outcome]).float()
        self._planners: dict[int, SoftPlanner] = {}

    def of(self, steps: Transitions, lengths: Sequence[int]) -> Callable[[RewardHead, Tensor], Tensor]:
        """From a head and a scale for its reward to Σ_t log π(a_t|s_t) of each clip, `[members, clips]`."""
        states = self.network.observations.numbers(steps.observations)
        actions = self.network.actions.numbers(steps.actions)
        owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
        shape = self._model.chances.shape[:2]

        def imitate(head: RewardHead, scale: Tensor) -> Tensor:
            if head.members not in self._planners:
                self._planners[head.members] = SoftPlanner(self._model, self._gamma, head.members)
            expected = scale * self._score(head).total * self._chances
            rewards = (
                expected.new_zeros(head.members, shape[0] * shape[1])
                .index_add(1, self._moves, expected)
                .view(-1, *shape)
            )
            log_probs = soft_log_policy(rewards, self._planners[head.members])[:, states, actions]
            return expected.new_zeros(head.members, len(lengths)).index_add(1, owner, log_probs)

        return imitate
