"""Whether two mathematical answers are equal. It runs in a process of its own, which can be ended at a time limit."""

import logging
import re
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

from tiller.helper import serve

DIGITS = 12
"""At its own six, math-verify takes any two tiny numbers for equal."""


def is_right(request: dict[str, Any]) -> bool:
    """The `given` text is a bare answer if it `is_marked`, and otherwise a reply to look for one in."""
    given = _expression(request["given"]) if request["is_marked"] else parse(request["given"], parsing_timeout=None)
    return bool(verify(_expression(request["right"]), given, float_rounding=DIGITS, timeout_seconds=None))


def _expression(text: str) -> Any:
    bare = re.sub(r"^\\[(\[]|\\[)\]]$|(?<!\\)\$", "", text.strip())
    return parse(rf"\boxed{{{bare}}}", [LatexExtractionConfig()], extraction_mode="first_match", parsing_timeout=None)


if __name__ == "__main__":
    logging.disable()
    serve(lambda request: bool(request) and is_right(request))
