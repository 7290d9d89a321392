"""The backflip demo: preferences teach Hopper what its own reward does not pay for (Christiano et al., 2017)."""

from typing import Any

import numpy as np

from tiller.agents.algorithms.evaluator import EPISODES_TESTED
from tiller.agents.envs.filming import frame_of, write_gif
from tiller.agents.envs.seeded import SeededEnv
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec, open_env
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.storage import open_agent
from tiller.commands.demos.asked import in_a_loop
from tiller.commands.demos.tumbling_hopper import HEIGHT, turned_back
from tiller.console import notice
from tiller.errors import TillerError
from tiller.runs.folder import Run
from tiller.settings.runs import Demo

TASK = {"env": "tiller/TumblingHopper-v0"}
LABELS, STEPS = 900, 120_000
CLIP_STEPS, CLIP_STEPS_BY_HAND = 60, 150
GUIDELINES = "Prefer the clip in which the hopper turns further backwards, to the left. Higher in the air is better."


def likes_backflips(observations: Array, actions: Array, next_observations: Array) -> Array:
    """The simulated teacher: turning backwards is good, and the more so high above the floor."""
    height = next_observations[:, HEIGHT]
    return np.asarray(turned_back(observations, next_observations) * (0.5 + height) + 0.002 * height)


def main(settings: Demo, run: Run) -> dict[str, Any]:
    spec, by_hand = open_env(TASK), settings.teacher == "human"
    can_draw = _can_draw(spec, required=by_hand)
    task = {**TASK, "steps": settings.steps or STEPS, "clip_steps": CLIP_STEPS_BY_HAND if by_hand else CLIP_STEPS}
    figures = in_a_loop(settings, run, LABELS, GUIDELINES, task | ({} if by_hand else {"truth": likes_backflips}))
    act, gif = open_agent(run.path)[0].acting(), run.figures / "backflip.gif"
    played = VecEnv.of(spec, settings.seed, "flips", EPISODES_TESTED).play_episodes(act)
    turns = np.bincount(played.copy, turned_back(played.transitions.observations, played.transitions.next_observations))
    if can_draw:
        write_gif(spec, act, settings.seed, gif)
    return {
        **{name: figures.get(name) for name in ("teacher", "labels", "accuracy")},
        "turns": float(turns.mean()),
        "episodes_with_a_turn": float((turns >= 1).mean()),
        "return": figures["return"],
        "gifs": [str(gif)] if can_draw else [],
    }


def _can_draw(spec: EnvSpec, required: bool) -> bool:
    """Found out now, and not after a quarter of an hour."""
    env = SeededEnv(spec, 0, "drawing", render=True)
    env.reset()
    try:
        frame_of(env, 8)
    except TillerError as error:
        if required:
            raise
        notice(f"{error}. The demo goes on with no GIF; tiller eval RUN --gif flip.gif can make one later.")
        return False
    env.close()
    return True
