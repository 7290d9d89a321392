"""From settings to the learner of an algorithm."""

from tiller.agents.algorithms.actor import AgentActor
from tiller.agents.algorithms.evaluator import EpisodeEvaluator
from tiller.agents.algorithms.learner import EPISODES_JUDGED, AgentAlgorithm, AgentLearner, RewardMonitor
from tiller.agents.algorithms.limits import Limits
from tiller.agents.algorithms.policy_gradient import PolicyGradient
from tiller.agents.algorithms.q_learning import QLearning
from tiller.agents.algorithms.sac import Sac
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.q_table import QTable
from tiller.agents.networks.soft_actor import SoftActor
from tiller.agents.networks.storage import Policy
from tiller.agents.reward.functions import RewardFunction
from tiller.settings.agents import Train
from tiller.training import algorithms
from tiller.training.optimiser import Optimiser
from tiller.training.policy_loop import PolicyLoop


def make_learner(
    settings: Train,
    spec: EnvSpec,
    policy: Policy,
    reward: RewardFunction | None,
    judge: RewardFunction | None = None,
    trained_before: bool = False,
    limits: Limits | None = None,
) -> AgentLearner:
    """Make the learner that trains `policy` in place, by the algorithm that suits its type.

    Args:
        settings: The options, with their defaults filled in.
        spec: The environment.
        policy: The agent.
        reward: The reward to train on, or None for the environment's own.
        judge: A second reward, which is only logged.
        trained_before: Whether the policy has learned something already, which SAC's new critic must not undo.
        limits: Any costs to hold under a limit.
    """
    assert settings.lr is not None and settings.gamma is not None
    seed, limits = settings.seed, limits or Limits({})
    algorithm: AgentAlgorithm
    if isinstance(policy, QTable):
        algorithm = QLearning(policy, spec, reward, settings.lr, settings.gamma, settings.epsilon, seed)
    else:
        copies = settings.episodes_per_update if settings.algo == "reinforce" else settings.envs or 1
        envs = VecEnv.of(spec, seed, "training", copies, bool(settings.parallel))
        if isinstance(policy, SoftActor):
            algorithm = Sac(policy, envs, reward, settings, trained_before, limits)
        else:
            algorithm = _policy_gradient(settings, spec, policy, envs, reward, limits)
    monitor = RewardMonitor(
        policy, reward, judge, EpisodeEvaluator(spec, seed, "judge", EPISODES_JUDGED) if judge else None
    )
    return AgentLearner(
        algorithm, policy, spec, settings.steps, settings.episodes, settings.target_return, monitor, seed, limits
    )


def _policy_gradient(
    settings: Train, spec: EnvSpec, policy: ActorCritic, envs: VecEnv, reward: RewardFunction | None, limits: Limits
) -> PolicyGradient:
    assert settings.lr is not None and settings.gamma is not None
    if settings.algo == "ppo":
        assert settings.gae_lambda is not None
        algorithm = algorithms.ppo(settings.gamma, settings.gae_lambda, algorithms.clipped(settings.clip))
        steps, epochs, minibatches = settings.rollout_steps, settings.epochs or 1, settings.minibatches or 1
    else:
        assert settings.algo == "reinforce", f"{settings.algo} has no algorithm here"
        algorithm = algorithms.reinforce(settings.gamma, settings.reward_to_go, settings.baseline, settings.normalise)
        steps, epochs, minibatches = None, 1, 1  # one gradient step on one whole episode in each copy
    actor = AgentActor(policy, envs, steps, reward, settings.gamma, algorithm.needs_critic, settings.seed, limits)
    groups = (policy.actor_parameters(), settings.lr), (policy.critic.parameters(), settings.lr)
    optimiser = Optimiser(*groups, max_grad_norm=settings.max_grad_norm)
    loop = PolicyLoop(actor, algorithm, optimiser, settings.seed, epochs, minibatches, settings.entropy_bonus or 0)
    return PolicyGradient(actor, loop, envs.copies * (steps or spec.step_limit))
