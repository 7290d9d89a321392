"""`tiller clone`."""

import math
from functools import partial
from typing import Any

import torch

from tiller.commands.agents import against_optimum, open_world, require_clips
from tiller.commands.judgements import read_feedback, split
from tiller.commands.train import EPISODES_TESTED
from tiller.control.agent import Agent
from tiller.control.cloning import Cloning
from tiller.control.evaluation import Examiner
from tiller.control.policy import save_chooser
from tiller.control.reward_network import steps_of
from tiller.control.world import one_thread
from tiller.errors import TillerError
from tiller.feedback.records import Clip
from tiller.optimise.optimiser import Optimiser
from tiller.optimise.supervised import SupervisedLoop, measure
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.runs.training import train
from tiller.settings.agents import Clone

RATE, UPDATES = 3e-3, 4000


@one_thread()
def main(settings: Clone, run: Run) -> dict[str, Any]:
    world = open_world(vars(settings), run)
    shown = [
        each for each in read_feedback(run, "data", settings, Clip) if each.kind in ("demonstration", "correction")
    ]
    if not shown:
        raise TillerError("the data holds no demonstrations or corrections to copy")
    require_clips(shown, world.observations, world.actions)
    training, test = ([each.items[0] for each in side] for side in split(shown, [], settings.held_out, settings.seed))
    count = sum(clip.length for clip in training)
    settings = run.decide(settings, lr=RATE, epochs=max(round(UPDATES / math.ceil(count / settings.batch_size)), 1))
    assert settings.lr and settings.epochs

    torch.manual_seed(settings.seed)
    agent, steps = Agent(world.observations, world.actions), steps_of(training + test)
    agent.adapt(steps.observations[:count])
    objective = Cloning(agent, steps)
    optimiser = Optimiser(
        ([*agent.policy.parameters(), agent.log_spread], settings.lr), max_grad_norm=settings.max_grad_norm
    )
    loop = SupervisedLoop(
        objective, {at: at for at in range(count)}, optimiser, settings.batch_size, settings.epochs, settings.seed
    )
    position = train(run, loop, loop.steps, partial(save_chooser, agent))
    with atomic(run.model) as draft:
        save_chooser(agent, draft)
    return {
        **Examiner(world, settings.seed, "test", EPISODES_TESTED).measure(agent),
        **against_optimum(vars(settings), world, agent, None),
        "trained_on": len(training),
        "held_out": len(test),
        "held_out_loss": measure(objective, range(count, len(steps))).get("loss"),
        "seconds": position.seconds,
    }
