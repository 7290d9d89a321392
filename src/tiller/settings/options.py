"""How an option is declared, and how flags and keyword arguments become checked settings.

An option is a dataclass field annotated with its help text, any bounds, and any `Takes` marks. Options that belong
together, such as those of one algorithm, are a class with an `OptionGroup`. A command's settings inherit from
those classes.
"""

import ast
import difflib
import inspect
import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, replace
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from tiller.errors import TillerError, brief

AFTER_A_PATH = re.compile(r"@(\d+|trusted|best)$|(?<=..):[\w./-]+$")
"""A run's step, a file's function, or a module's environment."""


class Takes(Enum):
    NAME = auto()
    """A path or a hub name; from Python, also the object that it would name."""
    MANY = auto()
    """Several values on the command line, and one or a list from Python."""
    FILE = auto()
    """A NAME in which only a file counts as a path, because a run folder may well be called CartPole-v1."""
    PAIRS = auto()
    """NAME=VALUE words on the command line, and a dictionary from Python."""
    PATHS = auto()
    """PAIRS in which a value may name a file."""
    WORDS = auto()
    """PAIRS whose names and values stay text."""
    LISTS = auto()
    """WORDS in which a name may have several values, which are joined by commas."""


@dataclass(frozen=True)
class OptionGroup:
    """A heading in `--help`. Its options apply only where the `choice`, if it names one, has one of the `values`."""

    title: str
    choice: Literal["algo", "domain", "task"] | None = None
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Option:
    name: str
    annotation: Any
    default: Any
    positional: bool
    group: OptionGroup | None

    @property
    def flag(self) -> str:
        return self.name.upper() if self.positional else "--" + self.name.replace("_", "-")

    @property
    def help(self) -> str:
        return next(mark for mark in self.annotation.__metadata__ if isinstance(mark, str))

    @property
    def type(self) -> Any:
        return get_args(self.annotation)[0]

    def takes(self, mark: Takes) -> bool:
        return mark in self.annotation.__metadata__


@dataclass(frozen=True, kw_only=True)
class Settings:
    command: ClassVar[str]
    group: ClassVar[OptionGroup | None] = None
    """Of the options that this very class declares. An option's own annotation may name another."""
    config: Annotated[
        str | Path | None, "A TOML or JSON file of options, in which each command may have a section."
    ] = None

    @classmethod
    def options(cls) -> list[Option]:
        """The required ones first, then the command's own, then those that it inherits."""
        declared = {field.name: field for field in fields(cls)}
        found: dict[str, Option] = {}
        for owner in cls.__mro__:
            for name in vars(owner).get("__dataclass_fields__", ()):
                if name in declared and name not in found and name in inspect.get_annotations(owner):
                    field = declared[name]
                    groups = [mark for mark in get_args(field.type) if isinstance(mark, OptionGroup)]
                    group = groups[0] if groups else vars(owner).get("group")
                    found[name] = Option(name, field.type, field.default, not field.kw_only, group)
        return sorted(found.values(), key=lambda option: option.default is not MISSING)

    def set_for(self, choice: str, value: str, rather_than: str) -> list[Option]:
        """The options that were set and that go with one algorithm, domain or task but not with another."""
        return [each for each in self._misplaced(choice, rather_than) if each.group and value in each.group.values]

    def only_for(self, choice: str, value: str) -> Self:
        """With the options of other algorithms, domains or tasks at their defaults."""
        return replace(self, **{option.name: option.default for option in self._misplaced(choice, value)})

    def _misplaced(self, choice: str, value: str) -> list[Option]:
        return [
            option
            for option in self.options()
            if option.group
            and option.group.choice == choice
            and value not in option.group.values
            and as_list(getattr(self, option.name)) != as_list(option.default)
        ]

    def require_applicable(self, choice: str, value: str, described: str) -> None:
        """Refuse an option that was set although it belongs to another algorithm, domain or task than `value`."""
        for option in self._misplaced(choice, value):
            assert option.group
            *others, last = option.group.values
            owners = f"{', '.join(others)} and {last}" if others else last
            raise TillerError(f"{option.flag} does not go with {described}; it is for {owners}, so leave it out")


S = TypeVar("S", bound=Settings)


def resolve(kind: type[S], values: Mapping[str, Any]) -> S:
    options = {option.name: option for option in kind.options()}
    if unknown := values.keys() - options.keys():
        name = min(unknown)
        hint = "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(name, options, n=1))
        raise TillerError(f"{kind.command} has no option {name!r}{hint}")
    for option in options.values():
        if option.default is MISSING and values.get(option.name) is None:
            raise TillerError(f"{kind.command} needs {option.flag}: {option.help}")
    return kind(**{name: _check(options[name], value) for name, value in values.items()})


def as_list(value: Any) -> list[Any]:
    """The values of an option that takes one or many."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _check(option: Option, value: Any) -> Any:
    from pydantic import TypeAdapter, ValidationError

    if option.takes(Takes.FILE):
        return value if isinstance(value, str) and Path(value).is_dir() else _pin(value)
    if option.takes(Takes.PATHS) and value is not None:
        pairs = value if isinstance(value, Mapping) else dict(_pair(option, word) for word in as_list(value))
        value = {name: _pin(each) if names_a_file(each) else each for name, each in pairs.items()}
    if (option.takes(Takes.WORDS) or option.takes(Takes.LISTS)) and value is not None:
        return _words(option, value)
    if option.takes(Takes.PAIRS) and isinstance(value, str | list | tuple):
        value = dict(_pair(option, word) for word in as_list(value))
    if option.takes(Takes.NAME):
        if option.takes(Takes.MANY) and isinstance(value, list | tuple):
            return [_pin(name) for name in value]
        return _pin(value)
    if option.takes(Takes.MANY) and not isinstance(value, Mapping):
        value = as_list(value)
    try:
        checked = TypeAdapter(option.annotation).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        if isinstance(value, Mapping) and (key := next(iter(fault["loc"]), None)) in value:
            value = f"{key}={value[key]}"
        raise TillerError(f"{option.flag} cannot be {brief(value)}: {fault['msg'].lower()}") from None
    numbers = checked.values() if isinstance(checked, Mapping) else as_list(checked)
    if any(isinstance(number, float) and not math.isfinite(number) for number in numbers):
        raise TillerError(f"{option.flag} cannot be {brief(value)}: it must be finite")
    return checked


def _words(option: Option, value: Any) -> dict[str, str]:
    pairs = value.items() if isinstance(value, Mapping) else [_split(option, word) for word in as_list(value)]
    found: dict[str, list[str]] = {}
    for name, given in pairs:
        found.setdefault(str(name), []).extend(map(str, as_list(given)))
    for name, own in found.items():
        if len(set(own)) > 1 and not option.takes(Takes.LISTS):
            raise TillerError(f"{option.flag} gives {name} two meanings, {' and '.join(own)}")
    return {name: ",".join(dict.fromkeys(own)) for name, own in found.items()}


def _split(option: Option, word: object) -> tuple[str, str]:
    first, rest = str(word)[:1], str(word)[1:]  # the name may itself be =, as a spreadsheet's mark for a tie is
    name, equals, text = rest.partition("=")
    name = first + name
    if not equals or not name.strip():
        raise TillerError(f"{option.flag} takes NAME=VALUE, not {brief(word)}")
    return name.strip(), text


def _pair(option: Option, word: object) -> tuple[str, Any]:
    name, text = _split(option, word)
    if option.type == Mapping[str, Any] | None:
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError):
                return name, parse(text)
    return name, text


def names_a_file(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and bool(Path(value).suffix) and os.path.isfile(value))  # noqa: PTH113 (it may be no possible path)


def is_module(path: Path) -> bool:
    """Whether the last part of `path` is a module, or one within a package, in the folder before it."""
    first, *inner = path.name.split(".")
    module = path.parent.joinpath(first, *inner)
    return module.with_name(f"{module.name}.py").is_file() or (module / "__init__.py").is_file()


def _pin(name: Any) -> Any:
    """Make a local path absolute, also in `RUN@STEP`, `file.py:function` and `module:id`, to serve from any folder."""
    if isinstance(name, Path):
        return str(name.expanduser().absolute())
    if isinstance(name, str) and name:
        with suppress(OSError, RuntimeError, ValueError):  # free text may be no possible path
            stem = name if Path(name).exists() else AFTER_A_PATH.sub("", name)
            path, rest = Path(stem).expanduser(), name[len(stem) :]
            is_code = (path.suffix == ".py" and path.exists()) or is_module(path)
            if is_code if rest.startswith(":") else path.exists():
                return str(path.resolve()) + rest
    return name
