"""A user's functions as tools: how they are described to a model, and what it is told of each call.

A call only ever picks one of these functions by its name, and gives it JSON values. No text of a model is run as code.
"""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from transformers.utils import get_json_schema

from tiller.console import notice
from tiller.errors import RewardError, TillerError, brief, first_line, place_of
from tiller.feedback.messages import Message, as_fields, as_text
from tiller.feedback.parsing.conversations import read_tools
from tiller.language.episodes.workers import TimedOut, Worker

Tool = Callable[..., Any]
NOT_TOOLS = "reset", "get_reward"
FAULTS = "malformed_calls", "unknown_calls", "timeouts", "cut_results"
MALFORMED = "the call could not be read; give the tool's name and its arguments in the form that was shown"


def methods_of(environment: object) -> list[Tool]:
    """Its public methods, in the order of their names."""
    names = (name for name, _ in inspect.getmembers(type(environment), inspect.isfunction))
    return [getattr(environment, name) for name in names if not name.startswith("_") and name not in NOT_TOOLS]


def schemas_of(tools: Sequence[Tool]) -> list[Any]:
    schemas = []
    for tool in tools:
        try:
            schemas.append(get_json_schema(tool))
        except Exception as error:
            raise TillerError(
                f"the tool {getattr(tool, '__name__', brief(tool))} needs a type hint for each argument, and a "
                f"docstring that describes each under 'Args:' ({first_line(error)})"
            ) from None
    for name, count in Counter(tool.__name__ for tool in tools).items():
        if count > 1:
            raise TillerError(f"{count} tools are called {name}; rename one")
    return read_tools(schemas) or []


@dataclass
class Toolbox:
    """The tools of one episode."""

    tools: Sequence[Tool]
    worker: Worker
    most_characters: int
    told: set[tuple[str, ...]]
    """The errors that the user has heard of, from this episode or another."""
    counts: Counter[str] = field(default_factory=Counter)
    """Each of the `FAULTS`, and `calls/NAME` and `errors/NAME` for each tool."""

    def answer(self, turn: Message, is_malformed: bool) -> list[Message]:
        """A result for each of the turn's calls, which run one after another."""
        calls = [each["function"] for each in as_fields(turn.details).get("tool_calls", ())]
        results = [(call["name"], self._result(call["name"], json.loads(call["arguments"]))) for call in calls]
        if is_malformed:
            self.counts["malformed_calls"] += 1
            results.append(("unknown", _as_error(MALFORMED)))
        return [Message("tool", self.shortened(text), as_text({"name": name})) for name, text in results]

    def shortened(self, text: str) -> str:
        if (more := len(text) - self.most_characters) <= 0:
            return text
        self.counts["cut_results"] += 1
        return f"{text[: self.most_characters]}\n[{more:,} more characters were cut]"

    def _result(self, name: str, arguments: Any) -> str:
        tools = {tool.__name__: tool for tool in self.tools}
        if name not in tools:
            self.counts["unknown_calls"] += 1
            return _as_error(f"there is no tool {brief(name)}; the tools are {', '.join(tools)}")
        self.counts[f"calls/{name}"] += 1
        try:
            inspect.signature(tools[name]).bind(**arguments)
        except TypeError as error:
            self.counts[f"errors/{name}"] += 1
            return _as_error(f"wrong arguments for {name}: {error}")
        try:
            return str(self.worker.run(partial(tools[name], **arguments)))
        except TillerError as error:
            raise RewardError(f"the tool {name} says that it is broken: {error}") from error
        except (Exception, SystemExit) as error:
            self.counts.update([f"errors/{name}", *["timeouts"] * isinstance(error, TimedOut)])
            self._tell_the_user(name, error)
            return _as_error(str(error) or type(error).__name__)

    def _tell_the_user(self, name: str, error: BaseException) -> None:
        """Once for each place, since the words may change with every call."""
        cause = "gave no answer in time" if isinstance(error, TimedOut) else f"raised {type(error).__name__}"
        if (name, cause, place := place_of(error)) not in self.told:
            self.told.add((name, cause, place))
            detail = "" if isinstance(error, TimedOut) else f" at {place}: {brief(str(error), 200)}"
            notice(f"The tool {name} {cause}{detail}. The model is told, and such calls are counted as errors.")


def _as_error(cause: str) -> str:
    """As TRL writes one."""
    return str({"error": cause})
