"""`--where` and `--by`: the fields of a judgement."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dateutil.parser import isoparse
from dateutil.relativedelta import relativedelta

from tiller.console import notice
from tiller.errors import TillerError, brief
from tiller.feedback.files.rows import spelling
from tiller.feedback.records import Judgement, T, labeller_key, verdict_of

FORMS = "time=2026-12, time=2026-12-01..2026-12-07 or time=2026-12-24T09:00.."
UNITS = {4: relativedelta(years=1), 7: relativedelta(months=1), 10: relativedelta(days=1)}
UNITS |= {13: relativedelta(hours=1), 16: relativedelta(minutes=1)}
"""What a date stands for, by its length."""
ONE_DIGIT = re.compile(r"(?<=\d[-T ])\d(?!\d)")
"""A month, day or hour without its leading zero."""
EARLIEST, LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
OWN_FIELDS = "kind", "verdict", "labeller", "given_by", "time", "source", "licence"
VALUES_NAMED = 20


class Period(NamedTuple):
    start: datetime
    end: datetime
    """The first moment after it."""

    @classmethod
    def named(cls, text: str) -> "Period":
        """A year, a month, a day or a time, or two with `..` between them, of which either may be left out."""
        first, dots, last = (each.strip() for each in ONE_DIGIT.sub(r"0\g<0>", text).partition(".."))
        last = last if dots else first
        with suppress(ValueError, OverflowError):
            if all(each[4:5] in ("", "-") for each in (first, last)):
                end = _moment(last) + UNITS.get(len(last), relativedelta(seconds=1)) if last else LATEST
                if (start := _moment(first) if first else EARLIEST) >= end:
                    raise TillerError(f"--where time={text} ends before it begins")
                return cls(start, end)
        raise TillerError(f"--where time cannot be {brief(text)}; write real dates as YYYY-MM-DD, as in {FORMS}")

    def holds(self, time: str) -> bool:
        with suppress(ValueError, OverflowError):
            return self.start <= _moment(time) < self.end
        return False


def _moment(text: str) -> datetime:
    """A time with no zone is taken as UTC, so that a selection is the same on every machine."""
    found: datetime = isoparse(text)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def field_of(judgement: Judgement[Any], name: str) -> str | None:
    """Return a judgement's field as text, or None if it has none of that name.

    The name is a metadata key, a dotted path within one, or one of `OWN_FIELDS`. The user's own column comes first.
    """
    value: Any = judgement.metadata
    if name not in value:
        name = next((own for own in value if spelling(own) == spelling(name)), name)
    if name in OWN_FIELDS and name not in value:
        return (
            judgement.kind
            if name == "kind"
            else verdict_of(judgement)
            if name == "verdict"
            else vars(judgement.origin)[name]
        )
    for key in [name] if name in value else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return as_words(value)


def as_words(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def select(judgements: Iterable[Judgement[T]], where: Mapping[str, str] | None) -> Iterator[Judgement[T]]:
    """Yield the judgements that meet every condition of `--where`, in any letter case.

    `lang=en,fr` takes either value. Finding none is an error, which says what the fields do hold.
    """
    if not where:
        yield from judgements
        return
    wanted = {name: {_key(part) for part in (given, *given.split(","))} for name, given in where.items()}
    seen: dict[str, dict[str, None]] = {name: {} for name in where}
    fields, count, undated, span = dict.fromkeys(OWN_FIELDS), 0, 0, list[str]()
    for judgement in judgements:
        own = {name: field_of(judgement, name) for name in where}
        if "time" in where and "time" not in judgement.metadata:
            undated += not own["time"]
            span = sorted(filter(None, [*span[:1], *span[-1:], own["time"]]))
            own["time"] = where["time"] if _is_within(own["time"] or "", where["time"]) else own["time"]
        if all(_matches(name, value, wanted[name]) for name, value in own.items()):
            count += 1
            yield judgement
        elif not count:
            fields |= dict.fromkeys(judgement.metadata)
            for name, value in own.items():
                seen[name] |= {value: None} if value is not None and len(seen[name]) < VALUES_NAMED else {}
    if not count:
        known = {name: f"{name} is one of {brief(list(values), 300)}" for name, values in seen.items() if values}
        known |= {"time": f"the times run from {span[0]} to {span[-1]}"} if span else {}
        unknown = [
            f"there is no field {name!r}, only {brief(list(fields), 300)}"
            for name, values in seen.items()
            if not values
        ]
        if any(name.rstrip("<>") == "time" != name for name in where):
            unknown = [f"give a stretch of time as {FORMS}"]
        raise TillerError(f"no judgement matches --where: {'; '.join(unknown or known.values())}")
    if undated:
        notice(f"{undated:,} judgements have no time, so --where leaves them out.")


def _is_within(time: str, periods: str) -> bool:
    return any(period.holds(time) for period in _periods(periods))


@cache
def _periods(text: str) -> list[Period]:
    return [Period.named(part) for part in text.split(",")]


def _matches(name: str, value: str | None, wanted: set[str]) -> bool:
    """A source may be given by its file's name alone."""
    if (
        name == "source"
        and value
        and _key(Path(value).name) in {Path(each).name for each in wanted if not Path(each).is_absolute()}
    ):
        return True
    return _key(value or "") in wanted


def _key(text: str) -> str:
    return labeller_key(text).removesuffix(".0")
