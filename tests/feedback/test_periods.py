"""`--where time=`."""

import pytest
import tiny

import tiller

TIMES = ["2026-11-30T23:59:59Z", "2026-12-01", "2026-12-07T23:30:00Z", "2026-12-07T23:30:00-02:00", "2027-01-01", None]


def picked(period):
    rows = [{"prompt": "p", "chosen": f"{at}", "rejected": "b", "timestamp": time} for at, time in enumerate(TIMES)]
    seen = set()

    def note(completions, **columns):
        seen.update(completions)
        return [0.0] * len(completions)

    tiller.score(note, data=tiny.write_rows("rows.jsonl", rows), where={"time": period})
    return "".join(sorted(seen - {"b"}))


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("2026", "0123"),
        ("2026-12", "123"),
        ("2026-12-01..2026-12-07", "12"),
        ("2026-12-08", "3"),
        ("2026-12-8", "3"),
        ("2026-12-7T9:00..2027-1", "234"),
        ("2026-12-07T23:30..", "234"),
        ("..2026-11", "0"),
        ("2026-11,2027", "04"),
    ],
)
def test_a_period_holds_all_of_both_its_ends(period, expected, capsys):
    assert picked(period) == expected
    assert "1 judgements have no time" in capsys.readouterr().err


@pytest.mark.parametrize("period", ["01/12/2026", "12-01", "last week", "2026-13"])
def test_any_other_spelling_is_refused(period):
    with pytest.raises(tiller.TillerError, match="YYYY-MM-DD"):
        picked(period)


def dated(*dates):
    rows = [{"prompt": f"p{at}", "chosen": "a", "rejected": "b", "time": each} for at, each in enumerate(dates)]
    tiller.import_feedback(tiny.write_rows("dated.jsonl", rows), store="dated.db")
    return "dated.db"


def test_a_store_is_shown_by_time_and_a_miss_says_when_there_is_any():
    store = dated("2026-11-30", "2026-12-01 10:00", "2026-12-20")
    assert tiller.show(store, where={"time": "2026-12"}).judgements == 2
    with pytest.raises(tiller.TillerError, match=r"run from 2026-11-30.* to 2026-12-20"):
        tiller.show(store, where={"time": "2025"})
    with pytest.raises(tiller.TillerError, match="ends before it begins"):
        tiller.show(store, where={"time": "2026-12-07..2026-12-01"})


def test_dates_in_both_orders_settle_no_other():
    with pytest.raises(tiller.TillerError, match=r"12/03/2026.*--day-first"):
        dated("25/12/2026", "12/25/2026", "12/03/2026")
