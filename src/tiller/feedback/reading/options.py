"""What the user says about a file, beyond what is in it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tiller.feedback.files.options import FileOptions
from tiller.feedback.mapping.named import names_in
from tiller.feedback.mapping.roles import Purpose
from tiller.feedback.records import Origin


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """From a role to the column or path that plays it, or to several, joined by commas."""
    values: Mapping[str, str] = field(default_factory=dict)
    better: Mapping[str, str] = field(default_factory=dict)
    """From a column to whether its lower or its higher numbers are the better."""
    ignore: Sequence[str] = ()
    fill_down: Sequence[str] = ()
    sheet: Sequence[str] = ()
    encoding: str | None = None
    decimal: str | None = None
    scale: Sequence[float] = ()
    day_first: bool | None = None
    origin: Origin = field(default_factory=Origin)
    read_times: bool = False
    """Only where they are needed, so that an odd date stops no training."""
    purpose: Purpose = "verdicts"
    is_a_glance: bool = False
    """The source will be read again, so nothing is said of it yet."""

    @classmethod
    def among(cls, settings: Mapping[str, Any], **more: Any) -> Self:
        """Pick the reading options out of a command's or a run's settings, and override them with `more`."""
        given = {each.name: settings[each.name] for each in fields(cls) if settings.get(each.name) is not None}
        given["read_times"] = "time" in (settings.get("where") or ())
        return cls(**given | more)

    def for_files(self, known: Collection[str], name_classes: bool = True) -> FileOptions:
        return FileOptions({*known, *names_in(self.columns)}, self.sheet, self.encoding, name_classes, self.fill_down)
