"""What `--env` and `--tool` name, and one episode's dealings with it.

An environment has one of two shapes. In TRL's, each public method is a tool, and `get_reward` gives the outcome. In
Gymnasium's, each reply is an action for `step`, and the outcome is the sum of the rewards.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tiller.errors import RewardError, TillerError, brief, place_of
from tiller.feedback.messages import Message, as_fields
from tiller.functions import import_function, is_function_name
from tiller.language.episodes.tools import Tool, Toolbox, methods_of, schemas_of
from tiller.language.episodes.workers import TimedOut, Worker
from tiller.runs.folder import PYTHON_OBJECT, is_python_object
from tiller.settings.options import as_list

LIMITS = {"max_turns": 10, "tool_timeout": 60.0, "max_tool_output": 4000}
OPTIONS = "env", "env_option", "tool", *LIMITS
SECONDS_TO_START = 600
"""At least, for making an environment, which may load a data set or start a server."""


class Response(NamedTuple):
    """What follows a turn of the model."""

    messages: list[Message]
    is_over: bool


class Instance(NamedTuple):
    environment: Any
    worker: Worker


@dataclass(eq=False)
class World:
    """What `--env` and `--tool` describe: how to make an environment, the tools, and the limits on an episode.

    All the episodes of a run share one. A `Session` is a single episode's use of it.
    """

    name: str
    make: Callable[[], Any] | None
    """Makes an environment. It is None if there are only tools."""
    functions: Sequence[Tool]
    """The tools that `--tool` names, apart from the environment's own."""
    max_turns: int
    tool_timeout: float
    max_tool_output: int
    schemas: list[Any] = field(default_factory=list)
    """The JSON schema of each tool, which `try_out` finds."""
    has_outcome: bool = False
    """Whether the environment gives a reward of its own, which `try_out` finds."""
    errors_told: set[tuple[str, ...]] = field(default_factory=set)
    pool: dict[int, Instance] = field(default_factory=dict)
    """As in TRL, an environment is made once and reset often. Each serves one place in a batch."""

    def try_out(self, row: Mapping[str, Any]) -> None:
        """Learn its shape from one that is then thrown away, so that a mistake shows before a model is loaded."""
        session = Session(self, {}, 0)
        session.begin(row, 0)
        self.schemas = schemas_of(session.toolbox.tools)
        self.has_outcome = session.is_a_game or callable(getattr(session.environment, "get_reward", None))

    @property
    def tool_names(self) -> list[str]:
        return [each["function"]["name"] for each in self.schemas]


class Session:
    """One episode's environment and tools. A fault of the environment itself raises `RewardError`."""

    def __init__(self, world: World, pool: dict[int, Instance], place: int) -> None:
        self._world, self._pool, self._place = world, pool, place
        self.environment: Any = None
        self.is_a_game, self._earned = False, 0.0

    def begin(self, row: Mapping[str, Any], seed: int) -> str:
        """Reset the environment for the task in this `row`, and return the text that it adds to the prompt."""
        world, known = self._world, self._pool.get(self._place)
        if known is None or known.worker.has_hung:  # a call that hung may still change its state
            worker = Worker(world.tool_timeout)
            known = Instance(world.make and self._asked("making it", world.make, worker, SECONDS_TO_START), worker)
            self._pool[self._place] = known
        self.environment, self._worker = known
        seen, tools = None, list(world.functions)
        if world.make:
            if not callable(reset := getattr(self.environment, "reset", None)):
                raise TillerError(f"{world.name} needs a reset method, which begins each episode")
            if getattr(self.environment, "done", False) is True:  # or every later episode would end at its first call
                with suppress(AttributeError):  # a property follows the state that `reset` clears
                    self.environment.done = False
            seen = self._asked("reset", partial(reset, **self._arguments_of(reset, row, seed)))
            self.is_a_game = isinstance(seen, tuple) and len(seen) == 2 and hasattr(self.environment, "step")
            tools += [] if self.is_a_game else methods_of(self.environment)
        self.toolbox = Toolbox(tools, self._worker, world.max_tool_output, world.errors_told)
        return self._as_text(seen[0] if self.is_a_game and seen else seen)

    def respond(self, turn: Message, is_malformed: bool) -> Response:
        if self.toolbox.tools and (is_malformed or "tool_calls" in as_fields(turn.details)):
            return Response(self.toolbox.answer(turn, is_malformed), getattr(self.environment, "done", False) is True)
        if not self.is_a_game:
            return Response([], True)
        stepped = self._asked("step", partial(self.environment.step, turn.in_words))
        if not isinstance(stepped, tuple) or len(stepped) != 5:
            raise self._broken(f"step should return (text, reward, terminated, truncated, info), not {brief(stepped)}")
        seen, reward, terminated, truncated, _ = stepped
        self._earned += self._as_number("step", reward)
        text, is_over = self.toolbox.shortened(self._as_text(seen)), bool(terminated or truncated)
        return Response([Message("user", text)] if text or not is_over else [], is_over)

    def outcome(self) -> float | None:
        if self.is_a_game:
            return self._earned
        given = self._asked("get_reward", self.environment.get_reward) if self._world.has_outcome else None
        return None if given is None else self._as_number("get_reward", given)

    def _arguments_of(self, reset: Callable[..., Any], row: Mapping[str, Any], seed: int) -> dict[str, Any]:
        """The row's columns, or those that it names. Gymnasium's `options` holds them all."""
        parameters = inspect.signature(reset).parameters
        given = dict(row)
        if "seed" in parameters:
            given["seed"] = seed if row.get("seed") is None else row["seed"]
            if "options" in parameters and "options" not in row:
                columns = {name: value for name, value in row.items() if name not in ("prompt", "seed")}
                return {"seed": int(given["seed"]), "options": columns or None}
        named = [each for each in parameters.values() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        for each in named:
            if each.default is each.empty and each.name not in given:
                raise TillerError(f"the reset of {self._world.name} takes {each.name}, but no prompt has that column")
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return {name: value for name, value in given.items() if takes_any or name in parameters}

    def _asked(self, what: str, function: Callable[[], Any], worker: Worker | None = None, seconds: float = 0) -> Any:
        try:
            return (worker or self._worker).run(function, seconds)
        except TimedOut as error:
            raise self._broken(f"{what} gave {error} (--tool-timeout)") from None
        except (Exception, SystemExit) as error:
            raise self._broken(f"{what} raised {type(error).__name__} at {place_of(error)}: {error}") from error

    def _as_text(self, seen: object) -> str:
        if seen is not None and not isinstance(seen, str):
            raise self._broken(f"it showed {brief(seen)}, and a language model can only be shown text")
        return seen or ""

    def _as_number(self, what: str, given: Any) -> float:
        if not hasattr(given, "__float__") or not math.isfinite(given):
            raise self._broken(f"{what} should give a finite number as the reward, not {brief(given)}")
        return float(given)

    def _broken(self, cause: str) -> RewardError:
        return RewardError(f"the environment {self._world.name} failed: {cause}")


def open_world(asked: Mapping[str, Any], *recorded: Mapping[str, Any]) -> World | None:
    """Return the environment and tools that the options name, or None if there are none.

    Args:
        asked: The command's own options, which come first.
        *recorded: The settings of runs to fall back on, in order.
    """
    names_one = next((each for each in (asked, *recorded) if each.get("env") or as_list(each.get("tool"))), None)
    if names_one is None:
        for name in OPTIONS:
            if asked.get(name):
                raise TillerError(f"--{name.replace('_', '-')} goes with --env or --tool")
        return None
    # A new environment keeps the run's tools and limits, but not the old one's options.
    layers = [asked, *recorded]
    chosen = {name: next((each[name] for each in layers if as_list(each.get(name))), None) for name in OPTIONS}
    source, options = chosen["env"], asked.get("env_option") if asked.get("env") else chosen["env_option"]
    for option in "env", "tool":
        for each in filter(is_python_object, as_list(chosen[option])):
            raise TillerError(f"the run got {each[PYTHON_OBJECT]} as a Python object; give it again as {option}=...")
    if options and source is None:
        raise TillerError("--env-option goes with --env")
    limits: dict[str, Any] = {name: usual if chosen[name] is None else chosen[name] for name, usual in LIMITS.items()}
    name = source.rpartition(":")[2] if isinstance(source, str) else getattr(source, "__name__", "the tools")
    make = None if source is None else partial(_maker(source), **options or {})
    return World(name, make, list(map(_function, as_list(chosen["tool"]))), **limits)


def _maker(source: Any) -> Callable[..., Any]:
    if is_function_name(source):
        return import_function(source)
    if isinstance(source, str):
        import gymnasium

        return partial(gymnasium.make, source, disable_env_checker=True)  # it would hold replies to a Text space
    if not callable(source):
        raise TillerError(f"each episode needs an environment of its own, so give its class, not {brief(source)}")
    return source  # type: ignore[no-any-return]


def _function(source: Any) -> Tool:
    if is_function_name(source):
        return import_function(source)
    if not callable(source):
        raise TillerError(f"--tool takes file.py:function, not {brief(source)}")
    return source  # type: ignore[no-any-return]
