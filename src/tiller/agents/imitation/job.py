"""What `tiller clone` does."""

import math
from functools import partial
from typing import Any

import torch

from tiller.agents.algorithms.evaluator import EPISODES_TESTED, EpisodeEvaluator
from tiller.agents.demonstrations import task_and_feedback
from tiller.agents.envs.spec import EnvSpec, one_thread
from tiller.agents.envs.transitions import steps_of
from tiller.agents.imitation.cloning import RATE, Cloning, demonstrated
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Architecture
from tiller.agents.networks.storage import save_policy
from tiller.agents.verdict.measuring import measure_task_success
from tiller.errors import TillerError
from tiller.feedback.splits import split
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.agents import Clone
from tiller.training.optimiser import Optimiser
from tiller.training.runner import train
from tiller.training.supervised import SupervisedLoop, measure

UPDATES = 4000


@one_thread()
def clone_agent(settings: Clone, run: Run) -> dict[str, Any]:
    """Train an agent to copy the demonstrations in `--data`, save it in `run`, and return the figures."""
    spec, given = task_and_feedback(run, settings)
    if not (shown := demonstrated(given)):
        raise TillerError("the data holds no demonstrations or corrections to copy")
    training, test = ([each.items[0] for each in side] for side in split(shown, [], settings.held_out, settings.seed))
    count = sum(clip.length for clip in training)
    settings = run.decide(settings, lr=RATE, epochs=max(round(UPDATES / math.ceil(count / settings.batch_size)), 1))
    assert settings.lr and settings.epochs

    torch.manual_seed(settings.seed)
    agent = ActorCritic(spec.observations, spec.actions, Architecture.asked(settings.network))
    steps = steps_of(training + test)
    agent.move_to(settings.device)
    agent.adapt(steps.observations[:count])
    objective = Cloning(agent, steps.observations, steps.actions)
    optimiser = Optimiser((agent.actor_parameters(), settings.lr), max_grad_norm=settings.max_grad_norm)
    loop = SupervisedLoop(
        objective, {at: at for at in range(count)}, optimiser, settings.batch_size, settings.epochs, settings.seed
    )
    position = train(run, loop, loop.steps, partial(save_policy, agent))
    with atomic(run.model) as draft:
        save_policy(agent, draft)
    tested = (
        EpisodeEvaluator(spec, settings.seed, "test", EPISODES_TESTED).measure(agent)
        if isinstance(spec, EnvSpec)
        else {}
    )
    measure_task_success(run, spec, agent, None, tested)
    return {
        **tested,
        **spec.hooks.evaluate_exactly(agent.acting(), None, None),
        "trained_on": len(training),
        "held_out": len(test),
        "held_out_loss": measure(objective, range(count, len(steps))).get("loss"),
        "seconds": position.seconds,
    }
