"""What first shows far down a file counts as much as what shows at its top."""

import csv
import json
from pathlib import Path

import pytest
from layouts import chat
from reading import read

from tiller import TillerError
from tiller.feedback.mapping.survey import MOST_SHAPES, MOST_VALUES


def with_sparse_notes(**cells):
    """Rows of which no two have the same columns."""
    notes = ({f"note_{bit}": "x" for bit in range(12) if at >> bit & 1} for at in range(MOST_SHAPES + 5))
    return [{"prompt": "q", "response": "a", **cells, **own} for own in notes]


def test_a_late_column_of_verdicts_is_read():
    found, _ = read([*with_sparse_notes(), {"prompt": "q", "response": "b", "rating": 4}])
    assert [(each.kind, each.items[0].text) for each in found] == [("rating", "b")]


def test_the_direction_of_a_late_scale_is_asked_about():
    with pytest.raises(TillerError, match="which way does the scale of toxicity run"):
        read([*with_sparse_notes(rating=3), {"prompt": "q", "response": "b", "toxicity": 4}])


def test_a_late_date_shows_that_the_day_comes_first():
    times = [*(f"03/04/2026 {at // 60}:{at % 60:02}" for at in range(MOST_VALUES + 5)), "25/04/2026 9:00"]
    found, _ = read([{"text": "a", "label": 1, "time": time} for time in times])
    assert found[0].origin.time == "2026-04-03T00:00:00"


def test_a_late_number_shows_the_decimal_mark():
    scores = [*(f"{at + 1},250" for at in range(999)), *(f"{at + 1},750" for at in range(9)), "2,5"]
    found, _ = read([{"text": "a", "score": score} for score in scores])
    assert found[0].value["ratings"] == {"overall": 1.25}


def test_a_late_rating_out_of_another_number_is_not_mixed_in():
    scores = [*(f"{at / 20}/100" for at in range(MOST_VALUES + 5)), "4/5"]
    with pytest.raises(TillerError, match="should be a number"):
        read([{"text": "a", "score": score} for score in scores])


def test_a_late_verdict_within_a_cell_is_noticed():
    judged = chat("q", "a")
    judged[1]["thumb"] = "down"
    with Path("a.csv").open("w", newline="") as file:
        cells = [json.dumps(chat("q", "a"))] * (MOST_VALUES + 5) + [json.dumps(judged)]
        csv.writer(file).writerows(zip(["messages", *cells]))
    with pytest.raises(TillerError, match="may hold judgements"):
        read("a.csv")
