"""The `tiller` command: flags from the settings classes, results on standard output, mistakes without a traceback."""

import argparse
import io
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import MISSING
from difflib import get_close_matches
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

from tiller import __version__
from tiller.errors import TillerError
from tiller.settings.catalogue import COMMANDS
from tiller.settings.config_files import with_config
from tiller.settings.options import Option, Settings, Takes, resolve

FAILED_CHECK, MISTAKE = 1, 2
WRITES_A_STORE = "import", "label", "undo", "erase"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"error: {message}; see {self.prog} --help\n")


def program() -> int:
    """`main`, as the whole of a process."""
    from tiller.stopping import exit_after_sigterm

    exit_after_sigterm()
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no γ
        sys.stdout.reconfigure(errors="backslashreplace")
    top = _Parser(prog="tiller", description="Reinforcement learning from human feedback.")
    top.add_argument("--version", action="version", version=f"tiller {__version__}")
    verbs = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, kind in COMMANDS.items():
        verbs.add_parser(name, help=kind.__doc__)
    if not arguments or arguments[0] not in COMMANDS:
        top.parse_args(arguments or ["--help"])
    kind = COMMANDS[arguments[0]]
    given = _parse(kind, arguments[1:])
    as_json = given.pop("json")

    from tiller import ranks
    from tiller.allocator import keep_freed_memory
    from tiller.commands.dispatch import execute
    from tiller.console import notice, printable
    from tiller.stopping import INTERRUPTED

    keep_freed_memory()
    on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)  # it stops a command as Ctrl-C does
    try:
        if kind.command in WRITES_A_STORE and ranks.launched() > 1:
            raise TillerError(f"under torchrun each process would change the store; run tiller {kind.command} alone")
        with redirect_stdout(sys.stderr):  # a user's function or a library may print
            given = {name: value for name, value in given.items() if value not in (None, [])}
            result = execute(resolve(kind, with_config(kind, given)))
    except (TillerError, OSError) as error:
        notice(f"error: {error}")
        return MISTAKE
    except KeyboardInterrupt as interruption:
        notice(str(interruption) or "Stopped.")
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
    if ranks.speaks():
        _print_result(json.dumps(result) if as_json else printable(str(result)))
    return FAILED_CHECK if result.get("passed") is False else 0


def _print_result(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has had enough; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse(kind: type[Settings], words: Sequence[str]) -> dict[str, Any]:
    parser = make_parser(kind)
    # argparse would take the -1=B of --values for an option, unless it holds a space.
    given, unknown = parser.parse_known_intermixed_args([re.sub(r"^(?=-[\d.]+=)", " ", word) for word in words])
    if unknown:
        flag = unknown[0].partition("=")[0]
        owners = [name for name, other in COMMANDS.items() if flag in (option.flag for option in other.options())]
        close = get_close_matches(flag, [option.flag for option in kind.options()], n=1, cutoff=0.8)
        hint = "".join(f" (did you mean {each}?)" for each in close)
        hint = f" ({flag} is an option of {', '.join(owners)})" if owners else hint
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    return vars(given)


def make_parser(kind: type[Settings]) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"tiller {kind.command}", description=kind.__doc__, allow_abbrev=False)
    groups = [option.group for option in kind.options() if option.group]
    titles = dict.fromkeys(group.title for group in sorted(groups, key=lambda group: group.choice is None))
    sections = {title: parser.add_argument_group(title) for title in titles}
    for option in kind.options():
        section = sections[option.group.title] if option.group else parser
        section.add_argument(option.name if option.positional else option.flag, **describe_option(option))
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    needed = [option for option in kind.options() if option.positional or option.default is MISSING]
    words = [option.flag if option.positional else f"{option.flag} {option.name.upper()}" for option in needed]
    parser.usage = " ".join(["%(prog)s", *words, "[options]"])
    return parser


def describe_option(option: Option) -> dict[str, Any]:
    """argparse only splits the words. Defaults, types and bounds are left to `resolve`, which Python calls share."""
    has_default = option.default not in (MISSING, None, ())
    text = f"{option.help.removesuffix('.')} (default: {option.default})." if has_default else option.help
    description: dict[str, Any] = {"help": text.replace("%", "%%")}
    if option.type in (bool, bool | None):
        return description | {"action": argparse.BooleanOptionalAction}
    description["metavar"] = option.name.upper() if option.positional else option.name.upper().split("_")[-1]
    parts = get_args(option.type) if get_origin(option.type) is Union else [option.type]
    if not option.positional and {(get_args(part) or [part])[0] for part in parts} <= {int, float, type(None)}:
        description["metavar"] = "N"
    if choices := [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]:
        description["metavar"] = "|".join(choices + [description["metavar"]] * (str in parts))
    if option.positional:
        return description | {"nargs": "*" if option.takes(Takes.MANY) else "?"}
    several = option.takes(Takes.MANY) or option.takes(Takes.PAIRS)
    return description | ({"nargs": "+", "action": "extend"} if several else {})
