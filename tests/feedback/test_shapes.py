import datetime
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import openpyxl
import pytest
from reading import read, said

from tiller import TillerError
from tiller.feedback.messages import Message
from tiller.feedback.reading.judgements import read_judgements
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import Reply

PAIR = {"prompt": "Hi", "response_a": "Yes", "response_b": ""}
YES = {"prompt": "Hi", "response": "Yes"}


@pytest.mark.parametrize(
    ("words", "wins"),
    [
        ("A|a| Left |model_a|response_a", 1),
        ("B|right|2", 0),
        ("Tie|draw|tie (bothbad)", 0.5),
        ("can't tell|Skip", None),
    ],
)
def test_winners_as_people_write_them(words, wins):
    found, _ = read([PAIR | {"Winner": word} for word in words.split("|")])
    assert {each.value["first_wins"] for each in found} == {wins}
    assert found[0].items == (Reply("Hi", "Yes"), Reply("Hi", ""))


@pytest.mark.parametrize(
    ("given", "meant"),
    [([True, "NO", "Neutral"], "good bad neutral"), ([1, 0], "good bad"), ([1.0, 0, "-1"], "good neutral bad")],
)
def test_labels_as_people_write_them(given, meant):
    assert said([YES | {"label": each} for each in given]) == [("label", {"label": each}) for each in meant.split()]


def test_strength_in_words_and_numbers():
    assert [
        value["strength"] for _, value in said([PAIR | {"winner": "a", "strength": each} for each in ("Much", "0,5")])
    ] == [1, 0.5]


def test_numeric_columns_are_ratings_with_gaps_and_ids_are_not():
    rows = [
        YES | {"id": 7, "Topic": "pets", "Wit": wit, "Score": score}
        for wit, score in (("２,５", 1), ("n/a", 2), ("", ""))
    ]
    found, summary = read(rows)
    assert [each.value["ratings"] for each in found] == [{"wit": 2.5, "overall": 1}, {"overall": 2}]
    assert (summary.unanswered, found[0].metadata) == (1, {"id": 7, "Topic": "pets"})
    assert said(rows, ignore=["wit"])[0] == ("rating", {"ratings": {"overall": 1}})


def test_one_row_may_say_several_things():
    kinds = [
        kind for kind, _ in said([YES | {"label": "bad", "rating": 1, "comment": "curt", "corrected": "Yes, gladly"}])
    ]
    assert kinds == ["label", "correction", "rating", "critique"]


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Hi", "output": "Yes"},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]},
    ],
)
def test_alpaca_and_sharegpt_are_demonstrations(row):
    (found,), _ = read([row])
    assert (found.kind, found.items) == ("demonstration", (Reply((Message("user", "Hi"),), "Yes"),))


def test_arena_sides_keep_their_own_earlier_turns():
    row = {"prompt": '["1", "2"]', "response_a": '["a1", "a2"]', "response_b": '["b1", null]'}
    (found,), _ = read([row | {"winner_model_a": "0", "winner_model_b": "0", "winner_tie": "1"}])
    assert [[*(turn.content for turn in item.prompt), item.text] for item in found.items] == [
        ["1", "a1", "2", "a2"],
        ["1", "b1", "2", ""],
    ]
    assert found.value == {"first_wins": 0.5}


def test_label_studio_skips_what_was_cancelled_or_unanswered():
    def task(*annotations):
        return {"id": 1, "data": {"prompt": "Hi", "answer1": "x", "answer2": "y"}, "annotations": list(annotations)}

    def answer(who, side):
        return {
            "completed_by": who,
            "was_cancelled": False,
            "result": [{"type": "pairwise", "value": {"selected": side}}],
        }

    found, summary = read(
        [task(answer(1, "left"), answer({"id": 2}, "right")), task(answer(1, "left") | {"was_cancelled": True}), task()]
    )
    assert [(each.origin.labeller, each.value["first_wins"]) for each in found] == [("1", 1), ("2", 0)]
    assert summary.unanswered == 2


def test_other_columns_can_be_mapped():
    Path("a.csv").write_text("Survey\nQ;Old;New;Pick;Who\nHi;Yes;;left;ann\n")
    columns = {"prompt": "q", "response_a": "Old", "response_b": "New", "winner": "PICK", "labeller": "Who"}
    (found,), _ = read("a.csv", columns=columns)
    assert (found.items, found.origin.labeller) == ((Reply("Hi", "Yes"), Reply("Hi", "")), "ann")
    with pytest.raises(TillerError, match="no column 'Vote 2'"):
        read("a.csv", columns=columns | {"winner": "Vote 2"})


def test_a_workbook_reads_like_a_clean_file():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Votes")
    for row in ["Our votes"], [], [None, "Prompt", "Response A", "Response B", "Date", "WINNER"], []:
        sheet.append(row)
    sheet.append([None, "Hi", "=1+1", None, datetime.date(2026, 4, 3), "a"])
    sheet["C5"].data_type = "s"  # as when it is typed after an apostrophe
    sheet.append([None, "Hi", 42, "No"])
    book.save("a.xlsx")
    (found,), summary = read("a.xlsx")
    assert found.items == (Reply("Hi", "=1+1"), Reply("Hi", "")) and found.origin.time.startswith("2026-04-03")
    assert summary.unanswered == 1 and found.where.endswith("sheet Votes, row 5")


@pytest.mark.parametrize(
    "dates",
    [
        ["2026-04-03"],
        ["3 April 2026"],
        ["03.04.2026"],
        ["03/04/2026", "25/04/2026"],
        ["4/3/26", "4/25/26"],
        [1775174400],
        [46115],
    ],
)
def test_dates_in_any_spelling(dates):
    assert read([YES | {"label": 1, "date": date} for date in dates])[0][0].origin.time.startswith("2026-04-03")


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([PAIR | {"winner": "C"}], "row 1: column 'winner' should be A, B"),
        ([PAIR | {"winner": 1}, PAIR | {"winner": 0}], "could mean either side"),
        ([PAIR | {"pick": "a"}], "--columns winner="),
        ([YES | {"label": 4}], "--columns rating=label"),
        ([YES | {"wit": wit} for wit in (1, 2, "four")], "row 3: column 'wit' should be a number"),
        ([YES | {"label": 1, "date": "03/04/2026"}], "--day-first"),
        ([{"prompt": "Hi", "ranking": [2, 0, 1]}], "best first"),
        ([{"tiller_feedback": 99}], "upgrade"),
        ([{"tiller_feedback": 1, "kind": "label", "items": [{"prompt": "", "reply": ""}], "value": {}}], "not a whole"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(rows, complaint):
    with pytest.raises(TillerError, match=complaint):
        read(rows)


def episodes(source):
    return [
        (each.items[0].observations.tolist(), each.items[0].actions.tolist(), each.items[0].terminated)
        for each in read(source)[0]
    ]


def test_demonstrations_read_alike_from_npz_and_csv():
    expected = [([[0, 0], [0, 1], [1, 1]], [[0], [2]], True), ([[3, 3], [2, 3]], [[3]], False)]
    np.savez("a.npz", obs=[[0, 0], [0, 1], [1, 1], [3, 3], [2, 3]], acts=[0, 2, 3], indices=[2], terminal=[True, False])
    Path("a.csv").write_text(
        "Episode,obs_0,obs_1,Action,Reward,Done\n1,0,0,0,-1,0\n1,0,1,2,9,0\n1,1,1,,,1\n2,3,3,3,-1,0\n2,2,3,,,0\n"
    )
    Path("b.csv").write_text(
        "state;action;next state;terminated\n[0 0];0;[0 1];no\n[0 1];2;[1 1];yes\n[3 3];3;[2 3];no\n"
    )
    assert episodes("a.npz") == episodes("a.csv") == episodes("b.csv") == expected


def test_an_npz_that_needs_pickle_is_refused():
    np.savez("a.npz", obs=np.array([{}, {}]), acts=[0], indices=[])
    with pytest.raises(TillerError, match=r"cannot read a\.npz"):
        read("a.npz")


def test_an_npz_that_claims_more_than_it_holds_is_refused():
    with zipfile.ZipFile("a.npz", "w") as archive:
        for name in "obs", "acts", "indices":
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**55,)})
    with pytest.raises(TillerError, match=r"cannot read a\.npz"):
        read("a.npz")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"observations": np.float32([[1, 0, 0], [0, 1, 2]]), "actions": np.float32([[0.5]]), "rewards": [0.0]}
    buffer = EpisodeBuffer(id=0, **steps, terminations=[False], truncations=[True], infos={})
    minari.create_dataset_from_buffers("swing-v0", [buffer], env=gym.make("Pendulum-v1"))
    assert episodes("minari:swing-v0") == episodes("swing-v0") == [([[1, 0, 0], [0, 1, 2]], [[0.5]], False)]


def test_a_winner_of_0_or_1_is_never_guessed():
    summary = ReadSummary("test")
    rows = [{"response_1": "x", "response_2": "y", "winner": winner} for winner in (0, 1)]
    assert list(read_judgements(rows, ReadOptions(), summary)) == [] and summary.bad == 2


@pytest.mark.parametrize(
    ("row", "item"),
    [
        ({"prompt": "Hi", "text": "Yes"}, Reply("Hi", "Yes")),
        ({"prompt": "Hi", "text": "Hi. Yes"}, Reply("", "Hi. Yes")),
        ({"question": "Who?", "context": "Bo did.", "answer": "Bo"}, Reply("Who?\n\nBo did.", "Bo")),
    ],
)
def test_no_part_of_a_prompt_is_lost(row, item):
    assert read([row | {"label": "good"}])[0][0].items == (item,)


def test_a_column_is_either_learned_from_or_kept_as_metadata():
    assert said([YES | {"label": "good", "wit": 4}]) == [
        ("label", {"label": "good"}),
        ("rating", {"ratings": {"wit": 4}}),
    ]
    extras = {"wit": 4, "comment": "close", "context": "none"}
    (found,), summary = read([PAIR | {"winner": "A"} | extras])
    assert found.metadata == extras and "kept as metadata: wit, comment, context" in str(summary)


@pytest.mark.parametrize("marker", ["episode", "episode_id", "terminated"])
def test_the_reward_in_a_log_of_steps_is_no_rating(marker):
    rows = [{"obs": at, "action": 0, "next_obs": at + 1, "reward": -1, marker: 0} for at in range(3)]
    assert said(rows) == [("demonstration", {})]
