"""What `--env` names, opened and checked."""

import ctypes.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import (
    FrameStackObservation,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordEpisodeStatistics,
    TimeLimit,
)
from threadpoolctl import threadpool_limits

from tiller.agents.envs.descriptions import describe
from tiller.agents.envs.hooks import EnvHooks, HasHooks
from tiller.agents.envs.planning import FiniteModel
from tiller.agents.envs.recorded import RecordedSpace
from tiller.agents.envs.spaces import FlatSpace
from tiller.console import notice
from tiller.errors import TillerError, brief, first_line
from tiller.feedback.records import content_key
from tiller.runs.folder import Run, is_python_object
from tiller.settings.options import AFTER_A_PATH, is_module

Env = gym.Env[Any, Any]
STEPS_IN_AN_ENDLESS_EPISODE = 1000
EPISODES_PROBED = 12
SHORTEST_CLIP, LONGEST_CLIP = 5, 50
EXTRAS = "box2d", "mujoco"
HARMLESS = TimeLimit, OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics
"""Under any other wrapper, the dynamics and rewards that an environment lists may no longer be the true ones."""


class _Probe(NamedTuple):
    """What one episode of random play showed."""

    length: int
    truncated: bool
    info_names: set[str]


class EnvSpec:
    """One environment: how to make copies of it, its spaces, and what is known about its episodes.

    Args:
        source: A Gymnasium id, `module:id`, the path of a grid's map, or a function that returns a new environment.
        options: Keyword arguments for the environment's constructor.
        step_limit: The step at which to truncate an episode, in place of the environment's own limit.
        frames: How many of the latest observations to stack into one.
    """

    def __init__(
        self, source: Any, options: Mapping[str, Any] | None = None, step_limit: int | None = None, frames: int = 1
    ) -> None:
        self._source, self._options, self.asked_limit, self._frames = source, dict(options or {}), step_limit, frames
        self.name = str(source) if isinstance(source, str | Path) else "the environment"
        self._fingerprints: set[str] = set()
        self._probes: dict[int, _Probe] = {}
        self.costs: Sequence[str] = ()
        """Names that a step's `info` is searched for."""
        self.example = self.make()
        self.observations = FlatSpace(self.example.observation_space)
        self.actions = FlatSpace(self.example.action_space)
        inner, wrappers = self.example.unwrapped, list(_wrappers(self.example))
        hooks = inner.tiller_hooks() if isinstance(inner, HasHooks) else EnvHooks()
        self._is_bare = all(isinstance(each, HARMLESS) for each in wrappers)
        self.hooks = hooks if self._is_bare else EnvHooks()

        limits = [vars(each)["_max_episode_steps"] for each in wrappers if isinstance(each, TimeLimit)]
        own_limit = min(limits, default=hooks.step_limit)
        self.has_limit = bool(step_limit or own_limit)
        self.step_limit: int = step_limit or own_limit or STEPS_IN_AN_ENDLESS_EPISODE
        if step_limit and isinstance(source, str | Path):
            self._options[hooks.step_limit_option] = step_limit

    def make(self, render: bool = False) -> Env:
        """Make a new copy. With `render`, it draws itself as an RGB array."""
        if render:
            _draw_without_a_screen()
        env = self._make_plain(render)
        if isinstance(inner := env.unwrapped, HasHooks):  # each copy reads its map again
            self._fingerprints.add(content_key(inner.tiller_hooks().fingerprint()))
            if len(self._fingerprints) > 1:
                raise TillerError(
                    f"the map of {self.name} was edited while in use; put it back, and go on with tiller resume"
                )
        if render:
            _follow_the_body(env, self._options)
        for each in _wrappers(env):
            if isinstance(each, TimeLimit) and self.asked_limit:
                vars(each)["_max_episode_steps"] = self.asked_limit
        return FrameStackObservation(env, self._frames) if self._frames > 1 else env

    def _make_plain(self, render: bool) -> Env:
        source, options = self._source, self._options
        if not isinstance(source, str | Path):
            if isinstance(source, gym.Env) or not callable(source):
                raise TillerError(f"give the environment's id, or a function that makes a new one, not {brief(source)}")
            env = source(**options)
            if not isinstance(env, gym.Env):
                raise TillerError(f"the environment's function returned {brief(env)}, which is no gymnasium.Env")
            return env
        options = {**options, "render_mode": "rgb_array"} if render else options
        module = Path(AFTER_A_PATH.sub("", str(source)))
        if module.suffix == ".py":
            raise TillerError(f"--env takes a module's name and an id that it registers, as in {module.stem}:MyTask-v0")
        if Path(source).is_file():
            source, options = "tiller/GridWorld-v0", {**options, "map": Path(source)}
        elif module != Path(source):
            _make_importable(module)
            source = module.name + str(source).removeprefix(str(module))
        elif Path(source).suffix.lower() in (".txt", ".map") or Path(source).is_absolute():
            raise TillerError(f"there is no map file {source}")
        try:
            return gym.make(str(source), disable_env_checker=True, **options)
        except gym.error.DependencyNotInstalled as error:
            extra = next((name for name in EXTRAS if name in str(error).lower()), None)
            advice = f'pip install "gymnasium[{extra}]"' if extra else first_line(error)
            raise TillerError(f"{source} needs a package that is not installed: {advice}") from None
        except gym.error.NameNotFound as error:
            hint = "" if ":" in str(source) else f" For one of your own, name its module too, as in my_envs:{source}"
            raise TillerError(f"cannot make the environment {self.name}: {first_line(error)}{hint}") from None
        except (gym.error.Error, ImportError, TypeError, ValueError) as error:
            raise TillerError(f"cannot make the environment {self.name}: {first_line(error)}") from None

    @property
    def identity(self) -> str:
        """A name for the task that is the same however the user named it. It includes a digest of any map."""
        inner, fingerprint = self.example.unwrapped, self.hooks.fingerprint()
        name = inner.spec.id if inner.spec else type(inner).__name__
        return f"{name} (layout {content_key(fingerprint)[:6]})" if fingerprint else name

    def pin_to(self, run: Run) -> None:
        """Record this environment in a new run. For a resumed run, raise an error if it began in another."""
        if fingerprint := self.hooks.fingerprint():
            run.pin_data("env", self.name, [fingerprint])
        spaces = self.example.observation_space, self.example.action_space
        own = {"name": self.identity, "spaces": content_key(list(map(describe, spaces)))}
        pinned = run.config.setdefault("environment", own)
        if pinned["spaces"] == own["spaces"] and pinned != own and not self.example.unwrapped.spec:
            notice(f"{run.path} was begun in {pinned['name']}, and goes on in {own['name']}.")  # a class may be renamed
            run.config["environment"] = own
        elif pinned != own:
            other = own["name"] if own["name"] != pinned["name"] else "one with other observations or actions"
            raise TillerError(f"{run.path} was begun in {pinned['name']}, and cannot go on in {other}; start a new run")

    @property
    def solved_at(self) -> float | None:
        """The return at which Gymnasium calls the task solved, if nothing about the task has been changed."""
        own = self.example.spec
        registered = own and gym.registry.get(own.id)
        if not (own and registered) or self.step_limit != registered.max_episode_steps:
            return None
        keeps_rewards = all(isinstance(each, (*HARMLESS, FrameStackObservation)) for each in _wrappers(self.example))
        is_as_registered = {**own.kwargs, "render_mode": None} == {**registered.kwargs, "render_mode": None}
        return registered.reward_threshold if keeps_rewards and is_as_registered else None

    @property
    def can_draw(self) -> bool:
        return "rgb_array" in self.example.metadata.get("render_modes", ())

    @cached_property
    def episode_steps(self) -> int:
        """How long an episode can last. An environment that states no limit may still cut its episodes itself."""
        if self.has_limit:
            return self.step_limit
        first = self._probe(0)
        return first.length if first.truncated or self.has_fixed_horizon else self.step_limit

    @cached_property
    def has_fixed_horizon(self) -> bool:
        """Whether episodes always terminate at the same step, as far as random play shows."""
        return all(not each.truncated and each.length == self._probe(0).length for each in self._all_probes())

    @property
    def can_terminate(self) -> bool:
        """Whether the task is known to have a terminal state, from its dynamics or else from random play."""
        if self.model:
            return bool(self.model.terminated.any())
        return not all(each.truncated for each in self._all_probes())

    @property
    def info_names(self) -> set[str]:
        """The keys of `info`, as far as random play shows."""
        return {name for each in self._all_probes() for name in each.info_names}

    def _all_probes(self) -> Iterator[_Probe]:
        return map(self._probe, range(EPISODES_PROBED))

    def _probe(self, seed: int) -> _Probe:
        if seed not in self._probes:
            self._probes[seed] = self._play_at_random(seed)
        return self._probes[seed]

    def _play_at_random(self, seed: int) -> _Probe:
        info_names: set[str] = set()
        with suppress(Exception), closing(self.make()) as env:  # training will meet any error too, and name it
            env.action_space.seed(seed)
            _, info = env.reset(seed=seed)
            for time in range(1, self.step_limit + 1):
                mask = info.get("action_mask") if isinstance(env.action_space, gym.spaces.Discrete) else None
                action = env.action_space.sample(None if mask is None else np.int8(mask))
                _, _, terminated, truncated, info = env.step(action)
                info_names.update(info)
                if terminated or truncated:
                    return _Probe(time, bool(truncated), info_names)
        return _Probe(self.step_limit, True, info_names)

    @property
    def clip_steps(self) -> int:
        return self.hooks.clip_steps or usual_clip_steps(self.episode_steps)

    @cached_property
    def model(self) -> FiniteModel | None:
        """The dynamics, if the hooks give them or the environment lists them in `P`, as the toy text ones do."""
        if model := self.hooks.finite_model():
            return model
        inner = self.example.unwrapped
        is_whole = self._is_bare and not getattr(inner, "fickle_passenger", False)  # Taxi leaves that out of `P`
        table = getattr(inner, "P", None) if is_whole else None
        if isinstance(table, dict) and len(table) == self.observations.count and self.observations.low.tolist() == [0]:
            rows = {state: [row[action] for action in sorted(row)] for state, row in table.items()}
            return FiniteModel.tabulate(len(table), int(self.actions.count), rows)
        return None

    def require_spaces(self, observations: FlatSpace, actions: FlatSpace, owner: str) -> None:
        require_spaces((self.observations, self.actions), (observations, actions), owner)


def open_env(settings: Mapping[str, Any], run: Run | None = None) -> EnvSpec:
    """Open the environment that a command's settings name. With a `run`, also call `EnvSpec.pin_to`."""
    source, options, step_limit = settings["env"], settings.get("env_option") or {}, settings.get("max_episode_steps")
    if source is None:
        raise TillerError("this run was made from recorded episodes, so name the environment to play in with --env")
    if is_python_object(source):
        raise TillerError("this run got its environment from a Python function; give it again as env=...")
    spec = EnvSpec(source, options, step_limit, settings.get("frame_stack") or 1)
    if further := spec.hooks.options_for(settings):
        spec = EnvSpec(source, further, step_limit)
    spec.costs = list(settings.get("limit") or ())
    if run:
        spec.pin_to(run)
    return spec


def usual_clip_steps(episode_steps: int) -> int:
    """An eighth of an episode, within what a person can take in."""
    return min(max(episode_steps // 8, SHORTEST_CLIP), LONGEST_CLIP)


def _make_importable(module: Path) -> None:
    """A module of the user's own has its folder before its name. Any other may be in the current folder too."""
    if module.is_absolute() and not is_module(module):
        raise TillerError(f"there is no module {module}.py; give the environment's new place with --env")
    if (folder := str(module.absolute().parent)) not in sys.path:
        sys.path.insert(0 if module.is_absolute() else len(sys.path), folder)


def _draw_without_a_screen() -> None:
    for driver in "SDL_VIDEODRIVER", "SDL_AUDIODRIVER":
        os.environ.setdefault(driver, "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if ctypes.util.find_library("OSMesa") else "egl")


def _follow_the_body(env: Env, options: Mapping[str, Any]) -> None:
    """Gymnasium 1.4 passes over a MuJoCo model's tracking camera, so a body that runs would leave the picture."""
    renderer = getattr(env.unwrapped, "mujoco_renderer", None)
    if renderer and renderer.camera_id == -1 and not any("camera" in name for name in options):
        with suppress(KeyError):  # it has none
            renderer.camera_id = renderer.model.camera("track").id


def _wrappers(env: Env) -> Iterator[Env]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


@contextmanager
def one_thread(unless: bool = False) -> Iterator[None]:
    """Run PyTorch and BLAS on one thread, since sharing a small network's work costs more than it saves.

    With `unless`, PyTorch keeps its threads.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(before if unless else 1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def require_spaces(own: Sequence[FlatSpace], given: Sequence[FlatSpace], owner: str) -> None:
    """Raise an error unless an environment's `own` spaces suit those `given` for the model that `owner` names.

    Each holds the observation space and then the action space.
    """
    for what, ours, theirs in zip(("observations", "actions"), own, given, strict=True):
        if isinstance(theirs, RecordedSpace):
            if not theirs.suits(ours, what == "actions"):
                raise TillerError(
                    f"{owner} was made from clips whose {what} look like {brief(theirs.space, 200)}, and here they are "
                    f"{brief(ours.space, 200)}. If that is the same task, check --env-option, "
                    "or make it again with --env"
                )
        elif describe(theirs.space) != describe(ours.space):
            hint = ". If it was trained with --frame-stack, give that here too" if what == "observations" else ""
            raise TillerError(
                f"{owner} was made for other spaces: its {what} are {brief(theirs.space, 200)}, "
                f"and this environment's are {brief(ours.space, 200)}{hint}"
            )
