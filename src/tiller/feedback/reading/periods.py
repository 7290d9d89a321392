"""The stretches of time that `--where time=` takes."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from dateutil.parser import isoparse
from dateutil.relativedelta import relativedelta

from tiller.errors import TillerError, brief

FORMS = "time=2026-12, time=2026-12-01..2026-12-07 or time=2026-12-24T09:00.."
UNITS = {4: relativedelta(years=1), 7: relativedelta(months=1), 10: relativedelta(days=1)}
UNITS |= {13: relativedelta(hours=1), 16: relativedelta(minutes=1)}
"""What a date stands for, by its length."""
EARLIEST, LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Period(NamedTuple):
    start: datetime
    end: datetime
    """The first moment after it."""

    @classmethod
    def named(cls, text: str) -> "Period":
        """A year, a month, a day or a time, or two with `..` between them, of which either may be left out."""
        first, dots, last = (each.strip() for each in text.partition(".."))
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
