"""Taking an erased labeller's name and texts out of the records that a run keeps."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import escape

from tiller.runs.files import drafted

ERASED = "[erased]"
BY_LABELLER = "labellers", "predicted_by_others", "first_side_wins"
QUOTING = "prompt", "eval_prompt", "content", "reply", "before", "after"
RECORDS = "result*.json", "eval*.json", "review*.json", "samples.jsonl"


@dataclass(frozen=True)
class Traces:
    """What an erased labeller may have left in a run: their `name`, in any spelling, and the `texts` that are gone."""

    name: str
    is_the_name: Callable[[str], bool]
    texts: Collection[str]

    def remove_from_records(self, folder: Path) -> bool:
        """Remove them from a run's results and samples. Returns whether any file held a trace."""
        changed = False
        for path in (path for pattern in RECORDS for path in folder.glob(pattern)):
            content = path.read_text(encoding="utf-8")
            is_lines = path.suffix == ".jsonl"
            # What follows the last line break was cut short by a kill.
            records = [json.loads(each) for each in (content.split("\n")[:-1] if is_lines else [content])]
            if (cleaned := self._without(records)) != records:
                lines = (json.dumps(each, indent=None if is_lines else 2) + "\n" for each in cleaned)
                with drafted(path) as draft:
                    draft.write_text("".join(lines), encoding="utf-8")
                changed = True
        return changed

    def show_in(self, page: str) -> bool:
        """Say whether an HTML page holds the name or any of the texts."""
        is_named = self.name.strip() and re.search(rf"(?<![\w<-]){re.escape(escape(self.name))}(?![\w=-])", page, re.I)
        return bool(is_named) or any(escape(text) in page for text in self.texts)

    def _without(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [self._without(each, key) for each in value]
        if isinstance(value, dict):
            kept = [name for name in value if not (key in BY_LABELLER and self.is_the_name(name))]
            return {name: self._without(value[name], name) for name in kept}
        return ERASED if key in QUOTING and isinstance(value, str) and value in self.texts else value
