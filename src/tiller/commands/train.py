"""`tiller train`."""

from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from tiller.commands.agents import against_optimum, open_agent, open_judge, open_pay, open_world
from tiller.commands.dispatch import complete
from tiller.console import notice
from tiller.control.agent import Agent
from tiller.control.evaluation import Examiner
from tiller.control.grid.pictures import policy_stages
from tiller.control.methods import DEFAULTS, default_steps, make_session
from tiller.control.policy import Chooser, save_chooser
from tiller.control.q_learning import QTable
from tiller.control.session import MOST_STATES_PICTURED
from tiller.control.world import World, one_thread
from tiller.errors import TillerError
from tiller.maths.statistics import mean_interval
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.runs.plots import save_picture
from tiller.runs.training import Coaching, train
from tiller.settings.agents import Train

EPISODES_TESTED = 20
STAGES_PICTURED = 6
LEAST_LOG_SPREAD = -1.5


@one_thread()
def main(settings: Train, run: Run, coach: Coaching | None = None) -> dict[str, Any]:
    settings = run.decide(settings, **DEFAULTS[settings.algo] | ({"lr": settings.alpha} if settings.alpha else {}))
    if settings.algo == "q-learning" and (settings.lr or 0) > 1:
        raise TillerError("q-learning's step size, --lr, is at most 1")
    world = open_world(vars(settings), run)
    pay, chooser = open_pay(vars(settings), world), _starting_point(settings, world)
    settings = run.decide(settings, steps=None if settings.episodes else default_steps(chooser))
    if settings.seeds > 1:
        return _several(settings, run)

    session = make_session(settings, world, chooser, pay, open_judge(settings.judge, world))
    learner = coach(session, session.total, run, world, chooser, pay) if coach else session
    position = train(run, learner, session.total, partial(save_chooser, chooser))
    with atomic(run.model) as draft:
        save_chooser(chooser, draft)
    log = run.read_metrics()
    last = log[-1]
    figures = Examiner(world, settings.seed, "test", EPISODES_TESTED).measure(chooser, pay)
    if settings.target_return is not None:
        figures["target_reached"] = last.get("greedy_return", figures["return"]) >= settings.target_return
    _picture(run, world, chooser, int(last["episodes"]))
    figures |= against_optimum(vars(settings), world, chooser, pay)
    return {
        **figures,
        **position.verdict,
        "reward_clipped": fmean(line["reward_clipped"] for line in log) if settings.reward_clip else None,
        "steps": last["env_steps"],
        "episodes": last["episodes"],
        "seconds": position.seconds,
    }


def _starting_point(settings: Train, world: World) -> Chooser:
    torch.manual_seed(settings.seed)
    kind = QTable if settings.algo == "q-learning" else Agent
    if settings.init is None:
        return kind(world.observations, world.actions)
    chooser, _ = open_agent(settings.init)
    world.require_spaces(chooser.observations, chooser.actions, str(settings.init))
    if not isinstance(chooser, kind):
        raise TillerError(
            f"{settings.init} cannot start {settings.algo}: a table starts q-learning, and a network the others"
        )
    if isinstance(chooser, Agent):  # a clone of a steady demonstrator would hardly explore
        chooser.log_spread.data.clamp_(min=LEAST_LOG_SPREAD)
    return chooser


def _several(settings: Train, run: Run) -> dict[str, Any]:
    run.begin()
    results = []
    for seed in range(settings.seed, settings.seed + settings.seeds):
        results.append(complete(replace(settings, seeds=1, seed=seed, out=str(run.path / f"seed-{seed}"))))
        notice(f"Seed {seed}: return {results[-1]['return']:.4g}")
    returns = [result["return"] for result in results]
    return {
        "return": fmean(returns),
        "return_interval": mean_interval(returns),
        "median_return": median(returns),
        "returns": returns,
        **({"regrets": [result["regret"] for result in results]} if "regret" in results[0] else {}),
        "seconds": sum(result["seconds"] for result in results),
    }


def _picture(run: Run, world: World, chooser: Chooser, episodes: int) -> None:
    if world.exact is None or world.observations.count > MOST_STATES_PICTURED:
        return
    final = {"episodes": episodes, "policy": chooser.acting()(world.observations.every())[:, 0]}
    logged = [*run.read_log("samples"), final]
    shown = (logged[at] for at in np.linspace(0, len(logged) - 1, STAGES_PICTURED).round().astype(int))
    stages = {f"episode {stage['episodes']:,}": np.array(stage["policy"], int) for stage in shown}
    save_picture(policy_stages(world.exact, stages), run.figures / "the-greedy-policy-and-its-path.png")
