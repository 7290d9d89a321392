"""Clips of a policy for a teacher to judge, with films where the environment can draw itself."""

import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from tiller.control.collection import as_clips, play
from tiller.control.evaluation import frame_of
from tiller.control.runner import Runner
from tiller.control.spaces import Array
from tiller.control.world import World
from tiller.feedback.questions import Behaviour, Film

COPIES, CLIPS_AN_EPISODE = 8, 4
MOST_FRAMES, WIDEST_FRAME = 100, 320
CLIP_STEPS, GRID_CLIP_STEPS = 25, 3
Act = Callable[[Array], Array]


def clip_steps(world: World) -> int:
    return GRID_CLIP_STEPS if world.grid else CLIP_STEPS


def draw_clips(world: World, act: Act, count: int, length: int, seed: int, filmed: bool) -> list[Behaviour]:
    """At least `count` clips of `length` steps, or of what an episode has left, and a few at most from each episode."""
    random, found = np.random.default_rng(seed), list[Behaviour]()
    gap = math.ceil(world.step_limit / length / CLIPS_AN_EPISODE)
    copies = min(COPIES, math.ceil(count / CLIPS_AN_EPISODE))
    cameras = [_Camera(world, seed, copy, length, filmed) for copy in range(copies)]
    while len(found) < count:
        for camera in cameras:
            camera.films, camera.wanted = {}, range(random.integers(gap), world.step_limit, gap)
        played = play(cameras, act)
        paid = played.task_rewards
        for clip, rows in as_clips(played, length):
            camera, number = cameras[played.copy[rows[0]]], int(played.time[rows[0]]) // length
            if number in camera.wanted:
                found.append(Behaviour(clip, camera.films.get(number), paid[rows].tolist()))
    for camera in cameras:
        camera.env.close()
    return found


def draw_episode(world: World, act: Act, seed: int) -> Behaviour:
    return draw_clips(world, act, 1, world.step_limit, seed, filmed=True)[0]


class _Camera(Runner):
    """Films as it plays, because not every simulator can be brought back to a state to draw it later."""

    def __init__(self, world: World, seed: int, copy: int, length: int, filmed: bool) -> None:
        super().__init__(world, seed, "questions", copy, render=filmed and world.can_draw)
        self._rolling, self._length = filmed and self.env.render_mode == "rgb_array", length
        self._stride, self._frames = math.ceil(length / MOST_FRAMES), list[Image.Image]()
        self.wanted = range(0)
        self.films: dict[int, Film] = {}

    def step(self, action: Any) -> tuple[float, bool, bool, Mapping[str, float]]:
        number, time = divmod(self.time, self._length)
        if not (self._rolling and number in self.wanted):
            return super().step(action)
        if time % self._stride == 0:
            self._frames.append(frame_of(self, WIDEST_FRAME))
        outcome = super().step(action)
        if outcome[1] or outcome[2] or time + 1 == self._length:
            rate = self.env.metadata.get("render_fps", 30) / self._stride
            self.films[number], self._frames = _as_film([*self._frames, frame_of(self, WIDEST_FRAME)], rate), []
        return outcome


def _as_film(frames: list[Image.Image], rate: float) -> Film:
    across, (width, height) = math.ceil(len(frames) ** 0.5), frames[0].size
    sheet, content = Image.new("RGB", (across * width, math.ceil(len(frames) / across) * height)), io.BytesIO()
    for at, frame in enumerate(frames):
        sheet.paste(frame, (at % across * width, at // across * height))
    sheet.save(content, "JPEG", quality=85)
    return Film(content.getvalue(), len(frames), across, rate)
