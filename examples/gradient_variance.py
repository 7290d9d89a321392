"""How much each step of REINFORCE's derivation lowers the variance of the gradient, on CartPole.

A half-trained policy is held fixed, and every estimator sees the same batches of episodes.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from matplotlib.figure import Figure

import tiller
from tiller.agents.algorithms.actor import AgentActor
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.storage import read_policy
from tiller.console import track
from tiller.maths.losses import reinforce_loss
from tiller.training.algorithms import reinforce
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop

GAMMA, EPISODES, HALF_TRAINED = 0.99, 8, 250
ESTIMATORS = {
    "whole return": reinforce(GAMMA, reward_to_go=False, baseline="none"),
    "reward-to-go": reinforce(GAMMA, baseline="none"),
    "+ mean baseline": reinforce(GAMMA, baseline="mean"),
    "+ learned baseline": reinforce(GAMMA, baseline="value"),
}


def measure(batches: int, seed: int = 0) -> dict[str, float]:
    """The variance of each estimator, summed over the policy's weights, as a share of the first one's."""
    with tempfile.TemporaryDirectory() as folder:
        tiller.train(env="CartPole-v1", algo="reinforce", target_return=HALF_TRAINED, seed=seed, out=folder)
        agent = read_policy(Path(folder, "model"))
    agent.adapt = lambda observations: None  # the policy must not move, so nor may the scale of its inputs
    envs = VecEnv.of(EnvSpec("CartPole-v1"), seed + 1, "training", EPISODES)
    actor = AgentActor(agent, envs, None, None, GAMMA, uses_critic=True, seed=seed + 1)
    critic_only = Optimiser((agent.critic.parameters(), 3e-3), max_grad_norm=1.0)
    loop = PolicyLoop(actor, ESTIMATORS["+ learned baseline"], critic_only, epochs=4)
    for step in track(range(batches // 2), "fitting the critic"):
        loop.update(step)

    gradients = {name: [] for name in ESTIMATORS}
    for step in track(range(batches, 2 * batches), "measuring"):
        rollout = actor.collect(step)
        (seen,) = actor.evaluate(rollout, rollout.mask.flatten().nonzero()[:, 0])
        for name, algorithm in ESTIMATORS.items():
            loss = reinforce_loss(seen.log_probs, algorithm.advantage(rollout)[0][rollout.mask]).sum() / EPISODES
            parts = torch.autograd.grad(loss * actor.reward_scale, list(agent.actor.parameters()), retain_graph=True)
            gradients[name].append(torch.cat([part.flatten() for part in parts]))
    variances = {name: float(torch.stack(found).var(0).sum()) for name, found in gradients.items()}
    return {name: variance / variances["whole return"] for name, variance in variances.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("--out", default="gradient-variance.png")
    options = parser.parse_args()
    shares = measure(options.batches)
    figure = Figure(figsize=(6, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(shares), list(shares.values())), fmt="%.3f", padding=3)
    axes.set(xlabel="variance of the gradient, relative to the first", xlim=(0, 1.15))
    axes.invert_yaxis()
    figure.savefig(options.out, dpi=110)
    print("\n".join(f"{name:20}{share:.3f}" for name, share in shares.items()))


if __name__ == "__main__":
    main()
