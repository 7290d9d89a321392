"""What a command returns."""

from collections.abc import Mapping
from typing import Any


class Result(dict[str, Any]):
    """What a command returns: a dictionary with the same keys that `--json` prints.

    Read it by key or by attribute, as in `result["verdict"]` or `result.run`. `str(result)` is the text that the
    command prints for people.
    """

    def __init__(self, values: Mapping[str, Any], text: str | None = None) -> None:
        super().__init__(values)
        self._text = text

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __str__(self) -> str:
        from tiller.monitoring.summary import as_text

        return as_text(self) if self._text is None else self._text
