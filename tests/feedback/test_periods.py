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
    with pytest.raises(tiller.TillerError, match="put the year first"):
        picked(period)
