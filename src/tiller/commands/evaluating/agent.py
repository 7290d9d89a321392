"""`tiller eval` on an agent."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.commands.agents import against_optimum, open_agent, open_judge, open_pay, open_world
from tiller.control.evaluation import Examiner, write_gif
from tiller.control.transitions import Payer
from tiller.control.world import one_thread
from tiller.maths.statistics import mean_interval
from tiller.optimise.batching import random_numbers
from tiller.runs.folder import Run, is_python_object
from tiller.settings.options import as_list
from tiller.settings.runs import Eval


@one_thread()
def evaluate(settings: Eval, run: Run) -> dict[str, Any]:
    if seeds := run.seeds():  # the first one is filmed
        each = [
            evaluate(replace(settings, run=seed.path, gif=None if at else settings.gif), seed)
            for at, seed in enumerate(seeds)
        ]
        with suppress(PermissionError):
            for seed, figures in zip(seeds, each, strict=True):
                seed.write("eval", figures)
        returns = [figures["return"] for figures in each]
        return {
            "return": fmean(returns),
            "return_interval": mean_interval(returns),
            "returns": returns,
            "judge": fmean(figures["judge"] for figures in each) if "judge" in each[0] else None,
            "gif": each[0]["gif"],
        }
    chosen = dict(run.settings)
    if settings.env is not None:
        chosen |= {"env": settings.env, "env_option": None, "shaping": (), "random_starts": False}
    if settings.reward is not None or is_python_object(chosen.get("reward")):
        chosen |= {
            "reward": next(iter(as_list(settings.reward)), None),
            "objective": None,
            "reward_clip": (),
            "env_weight": 0,
        }
    world, (chooser, _) = open_world(chosen), open_agent(settings.run)
    world.require_spaces(chooser.observations, chooser.actions, str(settings.run))
    pay, gif = open_pay(chosen, world), Path(settings.gif).expanduser().resolve() if settings.gif else None
    if gif:
        write_gif(world, chooser, settings.seed, gif)

    def measure(payer: Payer | None) -> dict[str, Any]:
        random = None if settings.greedy else random_numbers(settings.seed, "eval")
        return Examiner(world, settings.seed, "eval", settings.episodes).measure(chooser, payer, random)

    judge = open_judge(settings.judge, world)
    task = {name: chosen.get(name) for name in ("env_option", "max_episode_steps", "random_starts")}
    judged_by = getattr(settings.judge, "__name__", str(settings.judge))
    return {
        **measure(pay),
        **({"judge": measure(judge)["learned_return"]} if judge else {}),
        "conditions": {"env": world.name, **task, "greedy": settings.greedy, "judge": judged_by},
        "episodes": settings.episodes,
        **against_optimum(chosen, world, chooser, pay),
        "gif": gif and str(gif),
    }
