"""Lists and objects that a table holds as text: in JSON, or in Python's own quoting, as pandas writes them.

Python's quoting is respelt as JSON, and `json` parses it. `ast.literal_eval` does not serve: it refuses a NumPy array
of messages, joins an array of texts into one text, and takes some 300 times a hostile cell's size in memory.
"""

import json
import re
from contextlib import suppress
from typing import Any

PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|True|False|None|[()]|\}\s+\{""", re.DOTALL)
IN_JSON = {"True": "true", "False": "false", "None": "null", "(": "[", ")": "]"}
OPENING = re.compile(r"\s*[\[{]")


def parse_structure(value: Any) -> Any:
    """Return the list or object that a text spells out. Any other value comes back as it is."""
    if isinstance(value, str) and OPENING.match(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, RecursionError):
            return json.loads(PYTHON_TOKEN.sub(_in_json, value))
    return value


def _in_json(match: re.Match[str]) -> str:
    token = match[0]
    if token[0] == "}":  # NumPy puts no commas between a list's entries
        return "},{"
    if token in IN_JSON:
        return IN_JSON[token]
    if len(token) < 2 or token[0] != token[-1] or re.search(r"""\\[^\\'"nrtxuU]""", token.replace("\\\\", "")):
        raise ValueError("not a string as Python writes one")
    return json.dumps(token[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape"))
