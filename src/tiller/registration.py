"""Making `tiller/GridWorld-v0` known to Gymnasium, without making every `import tiller` pay for importing it."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

GRID = "tiller/GridWorld-v0"


def register_grid() -> None:
    if "gymnasium" in sys.modules:
        sys.modules["gymnasium"].register(GRID, "tiller.control.grid.env:GridWorld")
    else:
        sys.meta_path.insert(0, _RegisterOnImport())


class _RegisterOnImport:
    """Finds Gymnasium as usual, and registers the grid once it has loaded."""

    _searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "gymnasium" or self._searching:
            return None
        self._searching = True
        spec = find_spec(name)
        self._searching = False
        if spec and spec.loader:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                register_grid()

            loader.exec_module = load_and_register
        return spec
