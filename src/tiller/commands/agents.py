"""What the commands for agents share: a run's world, its pay, and the verdict on its policy."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tiller.commands.inputs import import_function, is_function_name
from tiller.control.collection import as_clips, play
from tiller.control.grid.exact import RATED
from tiller.control.policy import CARD, Chooser, load_chooser
from tiller.control.reward_model import EnvRewardModel, LearnedPay
from tiller.control.runner import Runner
from tiller.control.spaces import Array, Coding
from tiller.control.transitions import Payer
from tiller.control.watching import FunctionPay
from tiller.control.world import World
from tiller.control.wrapper import open_env_reward
from tiller.errors import TillerError
from tiller.feedback.records import OVERALL, Clip, Judgement
from tiller.feedback.rows import Row
from tiller.reward.blend import Blend
from tiller.runs.folder import Run, is_python_object, locate_model

GRID_GAMMA = 0.95


def open_world(settings: Mapping[str, Any], run: Run | None = None) -> World:
    """A `run` takes the fingerprint of a map."""
    source, options = settings["env"], dict(settings.get("env_option") or {})
    if is_python_object(source):
        raise TillerError("this run got its environment from a Python function; give it again as env=...")
    world = World(source, options, settings.get("max_episode_steps"))
    on_grid = {name: settings[name] for name in ("shaping", "random_starts") if settings.get(name)}
    if on_grid and (world.grid is None or callable(source)):
        raise TillerError("--shaping and --random-starts are for a grid that is given by its id or its map")
    if on_grid or (world.grid and "shaping" in options):
        world = World(
            source,
            {"gamma": settings.get("gamma") or GRID_GAMMA} | options | on_grid,
            settings.get("max_episode_steps"),
        )
    if run and world.grid:
        layout = vars(world.grid.task.layout)
        run.pin_data(
            "env",
            world.name,
            [{name: sorted(part) if isinstance(part, frozenset) else part for name, part in layout.items()}],
        )
    return world


def open_pay(settings: Mapping[str, Any], world: World) -> LearnedPay | None:
    if settings.get("reward") is None:
        if settings.get("objective") or settings.get("reward_clip") or settings.get("env_weight"):
            raise TillerError("--objective, --reward-clip and --env-weight act on a learned reward; give --reward too")
        return None
    model = open_env_reward(settings["reward"], Blend.asked(settings))
    name = settings["reward"] if isinstance(settings["reward"], str) else ""
    world.require_spaces(model._network.observations, model._network.actions, f"the reward model {name}".strip())
    return LearnedPay(model, settings.get("reward_clip", ()), settings.get("env_weight", 0.0))


def open_judge(judge: Any, world: World) -> Payer | None:
    if is_function_name(judge) or callable(judge):
        return FunctionPay(judge if callable(judge) else import_function(judge), "judge")
    return open_pay({"reward": judge}, world)


def open_agent(name: object) -> tuple[Chooser, Run | None]:
    folder, run = locate_model(str(name), "policy")
    if not Path(folder, CARD).exists():
        cause = "it does not exist" if not Path(folder).exists() else "that comes from tiller train or tiller clone"
        raise TillerError(f"{name} holds no agent: {cause}")
    return load_chooser(Path(folder)), run


def demonstrate(name: str, episodes: int) -> list[Clip]:
    chooser, run = open_agent(name)
    assert run
    runners = [Runner(open_world(run.settings), 0, "demonstration")]
    return [as_clips(play(runners, chooser.acting()))[0][0] for _ in range(episodes)]


def require_clips(judgements: Iterable[Judgement[Clip]], observations: Coding, actions: Coding) -> None:
    for judgement in judgements:
        with Row(judgement.where, {}).blamed():
            for clip in judgement.items:
                observations.checked(clip.observations, "the observation")
                actions.checked(clip.actions, "the action")


def against_optimum(
    settings: Mapping[str, Any], world: World, chooser: Chooser, pay: LearnedPay | None
) -> dict[str, Any]:
    """On a grid, the exact verdict on the greedy policy."""
    if (exact := world.exact) is None:
        return {}
    rewards, measure = exact.model.rewards, "the task's own reward"
    if pay and (weights := teachers_weights(pay.model)) is not None:
        rewards, measure = exact.rated_rewards(weights), "the simulated teacher's reward"
    actions = chooser.acting()(world.observations.every())[:, 0].astype(int)
    return {**exact.verdict(actions, rewards, min(settings.get("gamma") or GRID_GAMMA, 0.999)), "measured_by": measure}


def teachers_weights(model: EnvRewardModel) -> Array | None:
    """On a grid, a learned reward is held to the simulated teacher's, unless it has other objectives than that."""
    names = model._network.head.names
    weights = dict(zip(names, model._fixed.tolist(), strict=True)) if model._fixed is not None else {}
    return np.array([weights.get(name, 1.0) for name in RATED]) if set(names) <= {*RATED, OVERALL} else None
