"""Films of a policy, for a person to judge or to look at."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tiller.agents.envs.seeded import SeededEnv, StepResult
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act, Transitions
from tiller.agents.envs.vector import VecEnv
from tiller.errors import TillerError, first_line
from tiller.feedback.films import WIDEST_FRAME, as_film
from tiller.feedback.questions import Behaviour, Film
from tiller.runs.files import atomic

MOST_FRAMES = 100
MOST_GIF_FRAMES, WIDEST_GIF, SHORTEST_GIF_PAUSE = 300, 400, 20
MUJOCO_ADVICE = "With no screen, MuJoCo draws through OSMesa or EGL; on Debian or Ubuntu: sudo apt install libosmesa6"


@dataclass(frozen=True)
class Place:
    """Where a clip came from: enough to play its episode again in a `SeededEnv`."""

    seed: int
    copy: int
    episode: int
    steps: range


def film_clip(spec: EnvSpec, act: Act, place: Place, before: Transitions | None = None) -> Behaviour:
    """Play an episode as far as a clip, and film that. Drawing is slow, so only clips that are shown get a film.

    The actions taken `before` are taken again while they lead to the same observations. In an environment that does
    not repeat itself the policy then takes over, and the clip is whatever the film shows.
    """
    camera, time = _Camera(spec, place), 0

    def again(seen: Array, masks: Array | None = None) -> Array:
        nonlocal time
        is_same = before is not None and time < len(before) and np.array_equal(seen[0], before.observations[time])
        time += 1
        return before.actions[time - 1 : time] if before and is_same else act(seen, masks)

    played = VecEnv(spec, [lambda: camera]).play_episodes(again)
    camera.close()
    rows = np.arange(len(played.time))
    if len(rows) <= place.steps.start:  # it ended sooner this time
        return film_clip(spec, act, replace(place, steps=range(len(place.steps))))
    shown = rows[place.steps.start :]
    return Behaviour(played.clip(shown, played.name(rows)), camera.film, played.task_rewards[shown].tolist())


def film_episode(spec: EnvSpec, act: Act, seed: int) -> Behaviour:
    """Play one whole episode, and return it with its film."""
    return film_clip(spec, act, Place(seed, 0, 0, range(spec.step_limit)))


def can_film(spec: EnvSpec) -> bool:
    return spec.can_draw or spec.observations.has_images


class _Camera(SeededEnv):
    """Films the steps of a place, and cuts the episode there."""

    def __init__(self, spec: EnvSpec, place: Place) -> None:
        super().__init__(spec, place.seed, "questions", place.copy, render=spec.can_draw)
        self._rolling = self.env.render_mode == "rgb_array" or spec.observations.has_images
        self.episode, self._steps = place.episode - 1, place.steps
        self._stride, self._frames, self._seen = 1, list[Image.Image](), list[Any]()
        self.film: Film | None = None

    def step(self, action: Any) -> StepResult:
        if self._rolling and self.time in self._steps:
            self._seen.append(self.observation)
            # Frames are thinned only once there are too many, so an episode that ends early keeps them all.
            if len(self._seen) > MOST_FRAMES * self._stride:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
            if self.time in self._steps[:: self._stride]:
                self._frames.append(self._frame())
        observation, reward, terminated, truncated, shaping = super().step(action)
        truncated |= self.time == self._steps.stop
        if self._frames and (terminated or truncated):
            self._seen.append(self.observation)
            film = as_film([*self._frames, self._frame()], _frames_a_second(self) / self._stride)
            self.film = replace(film, stride=self._stride, legend=self.env_spec.hooks.legend())
        return observation, reward, terminated, truncated, shaping

    def _frame(self) -> Image.Image:
        return self.env_spec.hooks.annotate(frame_of(self, WIDEST_FRAME), self._seen)


def write_gif(spec: EnvSpec, act: Act, seed: int, path: Path) -> None:
    """Save one episode of the policy `act` as a GIF. A long episode is sped up."""
    if not can_film(spec):
        raise TillerError(f"{spec.name} cannot draw itself (it has no rgb_array render mode), so there is no GIF")
    env, frames, ended = SeededEnv(spec, seed, "gif", render=spec.can_draw), [], False
    step_pause = 1000 / _frames_a_second(env)
    stride = math.ceil(SHORTEST_GIF_PAUSE / step_pause)  # browsers slow down a GIF with shorter pauses
    pause = round(stride * step_pause)
    env.reset()
    for time in range(spec.step_limit + 1):
        if ended or time % stride == 0:
            frames.append(frame_of(env, WIDEST_GIF))
        if ended:
            break
        if len(frames) > MOST_GIF_FRAMES:
            frames, stride = frames[::2], 2 * stride
        _, _, terminated, truncated, _ = env.step(env.choose(act))
        ended = terminated or truncated
    env.close()
    with atomic(path) as draft:
        frames[0].save(draft, "GIF", save_all=True, append_images=frames[1:], duration=pause, loop=0)


def frame_of(env: SeededEnv, widest: int) -> Image.Image:
    """Return a picture at most `widest` pixels across: what the environment draws, or else what the agent sees."""
    try:
        pixels: Array | Any = env.render() if env.render_mode == "rgb_array" else None
    except Exception as error:
        advice = f". {MUJOCO_ADVICE}" if hasattr(env.unwrapped, "mujoco_renderer") else ""
        raise TillerError(f"{env.env_spec.name} could not draw itself ({first_line(error)}){advice}") from error
    if pixels is None and env.env_spec.observations.has_images:
        return ImageOps.contain(_seen_by(env), (widest, widest), Image.Resampling.NEAREST)
    if pixels is None:
        raise TillerError('for a GIF, the function must make the environment with render_mode="rgb_array"')
    image = _as_image(np.asarray(pixels), env.env_spec.name)
    image.thumbnail((widest, widest), Image.Resampling.BILINEAR)
    return image


def _as_image(pixels: Array, name: str) -> Image.Image:
    """Turn an array into an RGB image. Floats that are all at most 1 run from 0 to 1, and other numbers to 255."""
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise TillerError(f"{name} drew an array of shape {pixels.shape}, where a frame is height × width × 3")
    if pixels.dtype.kind in "fb" and np.nanmax(pixels) <= 1:
        pixels = 255.0 * pixels
    pixels = np.nan_to_num(pixels).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).convert("RGB")


def _seen_by(env: SeededEnv) -> Image.Image:
    """The first image of the observation: its last three channels if they come in threes, and else its last."""
    space = env.env_spec.observations
    image = next(iter(space.images))
    values = space.flatten(env.observation)[image.columns].reshape(image.shape).transpose(image.axes)
    channels = (values.reshape(image.channels, *image.sides).astype(float) - image.low) / image.span
    shown = channels[-3:] if image.channels % 3 == 0 else channels[[-1, -1, -1]]
    return Image.fromarray((255 * shown.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0))


def _frames_a_second(env: SeededEnv) -> float:
    return float(env.metadata.get("render_fps") or 30)
