"""Measuring an agent on episodes of its own, apart from training."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from tiller.control.collection import play
from tiller.control.policy import Chooser
from tiller.control.runner import Runner
from tiller.control.spaces import Array
from tiller.control.transitions import Payer
from tiller.control.world import World
from tiller.errors import TillerError
from tiller.maths.statistics import mean_interval
from tiller.runs.files import atomic

COPIES = 20
MOST_FRAMES, WIDEST_FRAME = 300, 400


class Examiner:
    """Every call plays new episodes. `purpose` keeps those that stop training apart from those that report on it."""

    def __init__(self, world: World, seed: int, purpose: str, episodes: int) -> None:
        self._episodes = episodes
        self._runners = [Runner(world, seed, purpose, copy) for copy in range(min(episodes, COPIES))]

    def skip_to(self, episode: int) -> None:
        for runner in self._runners:
            runner.episode = episode - 1
            runner.reset()

    def measure(
        self, chooser: Chooser, payer: Payer | None = None, random: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """`return` is the task's own, with no shaping. With no `random` the policy is greedy."""
        returns: list[float] = []
        learned, steps = 0.0, 0
        while left := self._episodes - len(returns):
            played = play(self._runners[:left], chooser.acting(random))
            returns += np.bincount(played.copy, played.task_rewards).tolist()
            learned += float(payer(played.transitions, played.paid).sum()) if payer else 0.0
            steps += len(played.paid)
        return {
            "return": fmean(returns),
            "return_interval": mean_interval(returns),
            **({"learned_return": learned / len(returns)} if payer else {}),
            "length": steps / len(returns),
        }


def write_gif(world: World, chooser: Chooser, seed: int, path: Path) -> None:
    """One greedy episode. A long one is sped up."""
    if not world.can_draw:
        raise TillerError(f"{world.name} cannot draw itself (it has no rgb_array render mode), so there is no GIF")
    runner, frames, stride, ended = Runner(world, seed, "gif", render=True), [], 1, False
    for time in range(world.step_limit + 1):
        if ended or time % stride == 0:
            frames.append(frame_of(runner, WIDEST_FRAME))
        if ended:
            break
        if len(frames) > MOST_FRAMES:
            frames, stride = frames[::2], 2 * stride
        action = chooser.acting()(np.array([world.observations.flatten(runner.observation)], dtype=float))[0]
        ended = any(runner.step(world.actions.restore(action))[1:3])
    runner.env.close()
    pause = max(20, round(1000 / world.example.metadata.get("render_fps", 30)))
    with atomic(path) as draft:
        frames[0].save(draft, "GIF", save_all=True, append_images=frames[1:], duration=pause, loop=0)


def frame_of(runner: Runner, widest: int) -> Image.Image:
    pixels: Array | Any = runner.env.render() if runner.env.render_mode == "rgb_array" else None
    if pixels is None:
        raise TillerError('for a GIF, the function must make the environment with render_mode="rgb_array"')
    image = Image.fromarray(pixels)
    image.thumbnail((widest, widest), Image.Resampling.BILINEAR)
    return image
