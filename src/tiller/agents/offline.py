"""What `tiller train --data` does: improve on recorded episodes, with no simulator."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tiller.agents.algorithms.defaults import offline_defaults
from tiller.agents.algorithms.evaluator import EPISODES_TESTED, EpisodeEvaluator
from tiller.agents.algorithms.iql import ImplicitQLearning
from tiller.agents.demonstrations import task_and_feedback
from tiller.agents.envs.spec import EnvSpec, one_thread
from tiller.agents.envs.transitions import steps_of
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Architecture
from tiller.agents.networks.storage import save_policy
from tiller.agents.reward.endings import CENTRED
from tiller.agents.reward.learned import open_reward_function
from tiller.agents.verdict.measuring import measure_task_success
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Clip
from tiller.reward.dataset import distinct_items
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.runs.models import locate_model
from tiller.settings.agents import Train
from tiller.training.runner import train

NEED_A_SIMULATOR = "episodes", "target_return", "seeds", "init", "judge", "limit", "env_weight", "shaping"


def train_offline(settings: Train, run: Run) -> dict[str, Any]:
    """Train an agent by implicit Q-learning on the episodes of `--data`, save it, and return the run's figures."""
    _require_offline_options(settings)
    task, judgements = task_and_feedback(run, settings)
    episodes, reward = distinct_items(judgements), open_reward_function(vars(settings), task)
    assert reward
    _require_known_endings(settings.reward, episodes)
    steps = steps_of(episodes)
    if not steps.terminated.any() and len({each.length for each in episodes}) > 1:
        notice("No episode is marked as terminated, so each counts as cut short. Mark any that ended by themselves.")
    settings = run.decide(
        settings, algo="iql", **offline_defaults(task, max(each.length for each in episodes), len(steps))
    )
    assert settings.steps
    torch.manual_seed(settings.seed)
    agent = ActorCritic(task.observations, task.actions, Architecture.asked(settings.network))
    agent.move_to(settings.device)
    agent.adapt(steps.observations)
    with one_thread(unless=agent.is_large):
        rewards = reward(steps, np.zeros(len(steps)))
        if not np.ptp(rewards) and not steps.terminated.any():
            raise TillerError("the reward is the same for every recorded step, so no action is better than another")
        learner = ImplicitQLearning(agent, episodes, rewards, settings)
        notice(f"Training with iql for {settings.steps:,} gradient steps, on {len(steps):,} recorded steps.")
        position = train(run, learner, settings.steps, partial(save_policy, agent))
        with atomic(run.model) as draft:
            save_policy(agent, draft)
        tested = {}
        if isinstance(task, EnvSpec):
            tested = EpisodeEvaluator(task, settings.seed, "test", EPISODES_TESTED).measure(agent, reward)
        measure_task_success(run, task, agent, reward, tested)
    return {
        **tested,
        "recorded_return": _mean_return(episodes, rewards),
        "recorded_episodes": len(episodes),
        "recorded_steps": len(steps),
        "algo": "iql",
        "gradient_steps": position.done,
        "seconds": position.seconds,
    }


def _require_offline_options(settings: Train) -> None:
    if settings.reward is None:
        raise TillerError("train --data needs a --reward to improve on; to copy the episodes, use tiller clone")
    if settings.algo not in (None, "iql"):
        raise TillerError(f"--algo {settings.algo} needs a simulator, so leave out either that or --data")
    settings.require_applicable("algo", "iql", "--data")
    for option in settings.options():
        if option.name in NEED_A_SIMULATOR and getattr(settings, option.name) not in (option.default, []):
            raise TillerError(f"{option.flag} does not go with --data, which trains with no simulator")


def _require_known_endings(reward: object, episodes: Sequence[Clip]) -> None:
    """A reward that never saw an ending may pay more for hovering beside the goal than for reaching it."""
    longest = max(each.length for each in episodes)
    ended = sum(each.terminated and each.length < longest for each in episodes)
    fitted = locate_model(reward, "reward")[1] if isinstance(reward, str) else None
    if ended and fitted and (fitted.read("result") or {}).get("offset") == CENTRED:
        raise TillerError(
            f"{ended:,} of these episodes end early, but no clip that {reward} was fitted to does, so it cannot tell "
            "whether ending is good. Fit it again with --ending good or --ending bad, or on clips that include endings"
        )


def _mean_return(episodes: Sequence[Clip], rewards: Any) -> float:
    return fmean(each.sum() for each in np.split(rewards, np.cumsum([each.length for each in episodes])[:-1]))
