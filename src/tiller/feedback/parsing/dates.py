"""Dates and times as people and forms write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser

from tiller.console import notice_once
from tiller.errors import brief
from tiller.feedback.files.rows import Row
from tiller.feedback.files.sheets.number_formats import underlying
from tiller.feedback.parsing.cells import is_number

SPREADSHEET_EPOCH = datetime(1899, 12, 30)
FIRST_SPREADSHEET_DAY, LAST_SPREADSHEET_DAY = 20_000, 80_000
NUMERIC_DATE = re.compile(r"\s*(\d{1,2})([/.\-])(\d{1,2})\2\d{2,4}\b")
HOURS_AHEAD = {
    **{"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}
"""CST, IST and BST each name several zones."""


def day_comes_first(dates: Iterable[Any]) -> bool | None:
    """Say whether these dates have the day first, or None unless they show it and agree. Dotted dates always have."""
    matches = filter(None, (NUMERIC_DATE.match(str(underlying(date))) for date in dates))
    telling = (match for match in matches if match[2] == "." or max(int(match[1]), int(match[3])) > 12)
    shown = {match[2] == "." or int(match[1]) > 12 for match in telling}
    return shown.pop() if len(shown) == 1 else None


def moment(row: Row, name: str, day_first: bool | None) -> str:
    """Read a cell as an ISO 8601 time. A bare number is, by its size, a spreadsheet's days or Unix (milli)seconds."""
    value = str(underlying(row.cells[name])).strip()
    numeric = NUMERIC_DATE.match(value)
    if numeric and day_first is None:
        day_first = day_comes_first([value])
        if day_first is None and int(numeric[1]) != int(numeric[3]):
            raise row.error(
                f"the date {value!r} could have its day or its month first; say --day-first or --no-day-first"
            )
    with suppress(ValueError, OverflowError, OSError):
        if is_number(value) and (seconds := row.number(name)) > 1e8:
            return datetime.fromtimestamp(seconds / (1000 if seconds > 1e11 else 1), UTC).isoformat()
        if is_number(value) and FIRST_SPREADSHEET_DAY < (days := row.number(name)) < LAST_SPREADSHEET_DAY:
            return (SPREADSHEET_EPOCH + timedelta(days)).isoformat()
        if 6 <= len(value) < 100:
            return _parsed(value, bool(numeric and day_first)).isoformat()
    raise row.bad_cell(name, f"should be a date, not {brief(value)}", "to leave it out, say --ignore {}")


def _parsed(text: str, day_first: bool) -> datetime:
    with suppress(ValueError):  # the usual form needs no general parser
        return datetime.fromisoformat(text)
    # People mean an hour ahead by GMT+1. dateutil follows POSIX, in which it is an hour behind.
    text = re.sub(r"(?i)(GMT|UTC)\s*(?=[+\-−]\d)|\([^)]*\)$", "", text).replace("−", "-")
    found: datetime = parser.parse(text, dayfirst=day_first, default=datetime(2000, 1, 1), tzinfos=_offset)
    return found


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if seconds is None and zone and zone not in HOURS_AHEAD:
        notice_once(f"The time zone {zone} has no one meaning, so those times are stored as written, without a zone.")
    return 3600 * HOURS_AHEAD[zone] if seconds is None and zone in HOURS_AHEAD else seconds
