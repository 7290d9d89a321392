"""Whether two mathematical answers are equal. It runs in a process of its own, which can be ended at a time limit."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

from tiller.helper import serve

DIGITS = 12


def is_right(request: dict[str, Any]) -> bool:
    """The `given` text is a bare answer if it `is_marked` or has no words, and otherwise a reply to look for one in."""
    text, right = request["given"], _expression(request["right"])
    is_bare = request["is_marked"] or not re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{2}", text)
    given = _expression(text) if is_bare else parse(text, parsing_timeout=None)
    return bool(verify(right, given, float_rounding=DIGITS, timeout_seconds=None)) and not _tiny_and_apart(right, given)


def _expression(text: str) -> Any:
    """Only words within \\text{} are a unit, since math-verify would drop the m of 2m too."""
    bare = re.sub(r"^\\[(\[]|\\[)\]]$|(?<!\\)\$|\.$", "", text.strip())
    bare = re.sub(r"(?<=[\d}i)])(\s|\\[ ,;])*\\(text|mbox|mathrm)\{\s*[a-zA-Z][a-zA-Z /.]*\}(\^\{?\d\}?)?$", "", bare)
    usual = LatexExtractionConfig()
    config = replace(usual, normalization_config=replace(usual.normalization_config, units=False))
    return parse(rf"\boxed{{{bare}}}", [config], extraction_mode="first_match", parsing_timeout=None)


def _tiny_and_apart(right: Any, given: Any) -> bool:
    """math-verify takes any two numbers for equal if their difference is tiny."""
    with suppress(AttributeError, TypeError):
        ours, theirs = (each[0].doit().evalf(30) for each in (right, given))
        return bool(abs(ours) < 1e-6 and abs(ours - theirs) > 1e-9 * abs(ours))
    return False


if __name__ == "__main__":
    logging.disable()
    serve(lambda request: bool(request) and is_right(request))
