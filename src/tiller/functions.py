"""Python functions that a user names as `file.py:function`.

A file is imported as a submodule of this one, under a name that spells out its path. A worker of a process pool that
is sent one of its functions can then import it too, whatever the file is called.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from tiller.errors import TillerError

__path__: list[str] = []
PREFIX = f"{__name__}.file_"
_sources: dict[str, bytes] = {}


def is_function_name(name: object) -> bool:
    return isinstance(name, str) and (name.endswith(".py") or name.rpartition(":")[0].endswith(".py"))


def import_function(name: str) -> Callable[..., Any]:
    """The function that `file.py:function` names. The file may import its neighbours."""
    file, _, attribute = name.rpartition(":")
    if name.endswith(".py"):
        raise TillerError(f"name the function too, as in {name}:reward")
    if not Path(file).is_file():
        raise TillerError(f"there is no file {file}")
    function: Callable[..., Any] | None = getattr(_module(Path(file).absolute()), attribute, None)
    if not callable(function):
        raise TillerError(f"{file} has no function {attribute!r}")
    return function


def _module(file: Path) -> ModuleType:
    """It runs once for all its functions, and again only after an edit."""
    name, source = PREFIX + os.fsencode(file).hex(), file.read_bytes()
    if _sources.get(name) != source:
        spec = _UserFiles.find_spec(name)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        _sources.pop(name, None)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            raise TillerError(f"importing {file} raised {type(error).__name__}: {error}") from error
        _sources[name] = source
    return sys.modules[name]


class _UserFiles:
    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith(PREFIX):
            return None
        file = Path(os.fsdecode(bytes.fromhex(fullname.removeprefix(PREFIX))))
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        return importlib.util.spec_from_file_location(fullname, file)


sys.meta_path.append(_UserFiles())
