"""Reading what a command's options name."""

import importlib.util
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.feedback import exchange
from tiller.feedback.records import Reply, plain
from tiller.feedback.rows import Row
from tiller.feedback.store import Store, is_store
from tiller.feedback.tables import read_rows
from tiller.runs.folder import Run


def sources(value: Any) -> list[Any]:
    """A data option holds one source or several, and a source is a name or rows from Python."""
    several = isinstance(value, list | tuple) and value and all(isinstance(part, str | Path) for part in value)
    return [] if value is None else list(value) if several else [value]


def read_input(
    run: Run | None, option: str, given: list[Any], known: Collection[str], examples: bool = False
) -> list[Row]:
    """The rows of an option's sources. A run takes their fingerprints, and a copy of any that have no file.

    A store, or its lossless export, gives its prompts, or with `examples`, the replies that are worth imitating.
    """
    every: list[Row] = []
    names = []
    for at, source in enumerate(given):
        rows = _rows(run, source, known, examples)
        every += rows
        if run:
            cells, key = [row.cells for row in rows], f"{option}-{at}"
            names.append(str(source) if isinstance(source, str | Path) else run.keep_copy(key, cells))
            run.pin_data(key, names[-1], cells)
    if run and names:
        run.settings[option] = names[0] if len(names) == 1 else names
    return every


def _rows(run: Run | None, source: Any, known: Collection[str], examples: bool) -> list[Row]:
    if isinstance(source, str | Path) and is_store(Path(source)):
        with Store(Path(source)) as store:
            judgements = list(store.judgements())
    else:
        rows = list(read_rows(source, known))
        if not exchange.is_lossless(rows[0]):
            return rows
        judgements = list(map(exchange.from_lossless, rows))
    if run:
        run.note_licences(each.origin.licence for each in judgements)
    if examples:
        rows = [Row(each.where, cells) for each in judgements for cells in exchange.as_trl(each, "examples")]
    else:
        places = {each.items[0].prompt: each.where for each in judgements if isinstance(each.items[0], Reply)}
        rows = [Row(where, {"prompt": plain(prompt)}) for prompt, where in places.items() if prompt]
    if not rows:
        raise TillerError(
            f"{source} holds no {'demonstrations, corrections or good labels of text' if examples else 'prompts'}"
        )
    return rows


def is_function_name(name: object) -> bool:
    return isinstance(name, str) and (name.endswith(".py") or name.rpartition(":")[0].endswith(".py"))


def import_function(name: str) -> Callable[..., Any]:
    """The function that `file.py:function` names. The file may import its neighbours."""
    file, _, attribute = name.rpartition(":")
    if name.endswith(".py"):
        raise TillerError(f"name the function too, as in {name}:reward")
    spec = importlib.util.spec_from_file_location(f"tiller_user_{Path(file).stem}", file)
    if not Path(file).is_file() or spec is None or spec.loader is None:
        raise TillerError(f"there is no file {file}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(Path(file).parent) not in sys.path:
        sys.path.append(str(Path(file).parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise TillerError(f"importing {file} raised {type(error).__name__}: {error}") from error
    function: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(function):
        raise TillerError(f"{file} has no function {attribute!r}")
    return function
