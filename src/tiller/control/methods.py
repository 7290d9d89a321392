"""The three ways to train an agent, with defaults that serve across tasks."""

from typing import Any

from tiller.control.actor import ControlActor
from tiller.control.agent import Agent
from tiller.control.evaluation import Examiner
from tiller.control.policy import Chooser
from tiller.control.q_learning import MOST_STEPS_AN_UPDATE, QLearning, QTable
from tiller.control.reward_model import LearnedPay
from tiller.control.session import Method, PolicyGradient, Session
from tiller.control.transitions import Payer
from tiller.control.watching import EPISODES_JUDGED, Watch
from tiller.control.world import World
from tiller.optimise import algorithms
from tiller.optimise.optimiser import Optimiser
from tiller.optimise.policy_loop import PolicyLoop
from tiller.settings.agents import Train

DEFAULTS: dict[str, dict[str, Any]] = {
    "q-learning": {"lr": 0.1, "gamma": 0.95},
    "reinforce": {"lr": 4e-3, "gamma": 0.99},
    "ppo": {"lr": 1e-3, "gamma": 0.997},
}
STEPS = 600_000
FEWEST_TABLE_STEPS, MOST_TABLE_STEPS = 80_000, 8_000_000


def default_steps(chooser: Chooser) -> int:
    if isinstance(chooser, Agent):
        return STEPS
    # Each entry needs more visits in a larger table, because values have further to travel.
    return min(max(int(25 * chooser.values.numel() ** 1.5), FEWEST_TABLE_STEPS), MOST_TABLE_STEPS)


def make_session(
    settings: Train, world: World, chooser: Chooser, payer: LearnedPay | None, judge: Payer | None = None
) -> Session:
    """`settings` have their defaults filled in."""
    assert settings.lr is not None and settings.gamma is not None
    method: Method
    if isinstance(chooser, QTable):
        method = QLearning(chooser, world, payer, settings.lr, settings.gamma, settings.epsilon, settings.seed)
        longest = MOST_STEPS_AN_UPDATE
    else:
        method = _policy_gradient(settings, settings.lr, settings.gamma, world, chooser, payer)
        longest = settings.envs * settings.rollout_steps
        longest = longest if settings.algo == "ppo" else settings.episodes_per_update * world.step_limit
    watch = Watch(chooser, payer, judge, Examiner(world, settings.seed, "judge", EPISODES_JUDGED) if judge else None)
    return Session(
        method, chooser, world, settings.steps, settings.episodes, settings.target_return, longest, watch, settings.seed
    )


def _policy_gradient(
    settings: Train, rate: float, gamma: float, world: World, agent: Agent, payer: Payer | None
) -> Method:
    if settings.algo == "ppo":
        algorithm = algorithms.ppo(gamma, settings.gae_lambda, settings.clip)
        copies, steps, epochs, minibatches = (
            settings.envs,
            settings.rollout_steps,
            settings.epochs,
            settings.minibatches,
        )
    else:
        algorithm = algorithms.reinforce(gamma, settings.reward_to_go, settings.baseline, settings.normalise)
        copies, steps, epochs, minibatches = settings.episodes_per_update, 0, 1, 1
    actor = ControlActor(agent, world, copies, steps or None, payer, gamma, algorithm.needs_critic, settings.seed)
    groups = ([*agent.policy.parameters(), agent.log_spread], rate), (agent.critic.parameters(), rate)
    optimiser = Optimiser(*groups, max_grad_norm=settings.max_grad_norm)
    loop = PolicyLoop(actor, algorithm, optimiser, settings.seed, epochs, minibatches, settings.entropy_bonus)
    return PolicyGradient(actor, loop)
