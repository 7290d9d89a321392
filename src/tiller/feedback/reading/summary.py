"""What was understood of one source."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.records import Judgement, labeller_key

FAULTS_NAMED = 10
NAMES_LISTED = 20


@dataclass
class ReadSummary:
    """What was understood of one source, what was left out, and its bad rows. Its text is shown to the user."""

    source: str
    formats: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    """From a column or path to its role."""
    values: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, None] = field(default_factory=dict)
    left_out: dict[str, None] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    objectives: dict[str, None] = field(default_factory=dict)
    labellers: set[str] = field(default_factory=set)
    unanswered: int = 0
    bad: int = 0
    faults: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(
            f"{count:,} {kind}{'s' * (count != 1 and kind != 'unjudged')}" for kind, count in self.kinds.items()
        )
        parts = [f"{self.source}: {', and also '.join(self.formats) or 'nothing understood'}", counts]
        parts.append(f"objectives {', '.join(self.objectives)}" if self.objectives else "")
        parts.append(f"{count} labeller{'s' * (count > 1)}" if (count := len(self.labellers - {""})) else "")
        parts.append(f"{self.unanswered:,} unanswered or cancelled" if self.unanswered else "")
        more = len(self.metadata) - NAMES_LISTED
        details = {
            "columns": " ".join(f"{role}={_quoted(column)}" for column, role in self.columns.items()),
            "values": " ".join(f"{_quoted(code)}={meaning}" for code, meaning in self.values.items()),
            "kept as metadata": ", ".join(list(self.metadata)[:NAMES_LISTED]) + f" and {more} more" * (more > 0),
            "left out": "; ".join(self.left_out),
        }
        return "\n".join(
            ["; ".join(filter(None, parts)), *(f"  {name}: {text}" for name, text in details.items() if text)]
        )

    def as_json(self) -> dict[str, Any]:
        lists = {"formats": self.formats, "metadata": list(self.metadata), "left_out": list(self.left_out)}
        return {"source": self.source, "columns": self.columns, "values": self.values, **lists}

    def count(self, judgement: Judgement[Any]) -> None:
        self.kinds[judgement.kind] += 1
        self.labellers.add(labeller_key(judgement.origin.labeller))
        if "ratings" in judgement.value:
            self.objectives |= dict.fromkeys(judgement.value["ratings"])
        if "objective" in judgement.value:
            self.objectives[judgement.value["objective"]] = None
        if judgement.metadata:
            self.metadata |= dict.fromkeys(judgement.metadata)

    def blame(self, error: TillerError) -> None:
        """Count a bad row, and keep its message if it is among the first."""
        self.bad += 1
        self.faults += [str(error)][: FAULTS_NAMED - len(self.faults)]

    def require_no_faults(self, advice: str = "") -> None:
        if self.bad:
            more = [f"… and {self.bad - len(self.faults)} more bad rows"] if self.bad > len(self.faults) else []
            raise TillerError("\n".join([*self.faults, *more, *filter(None, [advice])]))


def _quoted(name: str) -> str:
    return name if name.replace("_", "").isalnum() else shlex.quote(name)
