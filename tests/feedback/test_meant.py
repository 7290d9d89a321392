"""A file gives what its author meant, or a message that says what to add."""

import html
import json
import shlex
import zipfile
from pathlib import Path

import pytest
import tiny
from pages import stored
from reading import gist, read, saved, workbook

import tiller
from tiller import TillerError
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.feedback.records import Judgement, Origin, Reply, as_episode, rating
from tiller.feedback.worth import worth_imitating

HARM = "prompt,response,harm\nq,kind,1\nq,nasty,5\n"


def web_ui(message):
    messages = {"1": {"role": "user", "content": "q"}, "2": {"role": "assistant", "parentId": "1", **message}}
    chat = {"chat": {"history": {"messages": messages}}}
    return [
        {
            "type": "rating",
            "user_id": "u",
            "data": {"rating": 1},
            "meta": {"message_id": "2"},
            "snapshot": {"chat": chat},
        }
    ]


def test_open_webui_gives_the_same_turns_from_its_items_and_from_its_html():
    items = [
        {"type": "reasoning", "content": [{"type": "output_text", "text": "a < b\nso look"}]},
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"at": 1}'},
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "seen"}]},
        {"type": "message", "content": [{"type": "output_text", "text": "Done."}]},
    ]
    arguments, result = (html.escape(json.dumps(each)) for each in ('{"at": 1}', "seen"))
    page = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n> a &lt; b\n> so look\n</details>\n'
    page += (
        f'<details type="tool_calls" id="c" name="look" arguments="{arguments}" result="{result}">\n</details>\nDone.'
    )
    first, second = (
        read(web_ui(each))[0][0].items[0] for each in ({"content": "", "output": items}, {"content": page})
    )
    assert first == second and first.text == "Done." and [turn.content for turn in first.prompt] == ["q", "", "seen"]
    assert first.prompt[1].as_json()["reasoning_content"] == "a < b\nso look"


def test_a_number_in_a_label_studio_task_with_its_own_id_is_no_answer():
    row = {"prompt": "q", "id": 7, "response": "r", "score": 9, "wit": [{"rating": 2}], "annotator": 1}
    assert gist([row | {"annotation_id": 1, "lead_time": 2}]) == [({"wit": 2}, "r", "1")]


def test_prodigys_answers_are_labels_unless_they_are_about_a_fault():
    rows = [
        {"text": each[:2], "label": "KIND", "_input_hash": 1, "_task_hash": 2, "answer": each, "score": 0.5}
        for each in ("accept", "reject", "ignore")
    ]
    assert gist(rows) == [("good", "ac"), ("bad", "re")]
    with pytest.raises(TillerError, match="--values"):
        read([row | {"label": "TOXIC"} for row in rows])


def test_once_the_verdict_is_named_other_numbers_are_metadata():
    (found,), _ = read([{"response": "r", "mark": 4, "score": 0.3, "urgency": 2}], columns={"rating": "mark"})
    assert (found.value, found.metadata) == ({"ratings": {"overall": 4}}, {"score": 0.3, "urgency": 2})


def test_any_role_takes_a_list():
    table = saved("who,q0,r0,q1,r1,m0,m1\nann,a,b,c,d,5,1\n")
    found, _ = read(table, columns={"prompt": "q0,q1", "response": "r0,r1", "rating": "m0,m1", "labeller": "who"})
    assert [(each.items[0], each.value["ratings"]["overall"], each.origin.labeller) for each in found] == [
        (Reply("a", "b"), 5, "ann"),
        (Reply("c", "d"), 1, "ann"),
    ]
    columns = {"prompt": "q0,q1", "response_a": "r0,r1", "response_b": "r1,r0", "winner": "m0,m1"}
    assert gist(table, columns=columns, values={"5": "A", "1": "B"}) == [("preference", "b")] * 2


@pytest.mark.parametrize("step", ["[*]", ".*"])
def test_an_entry_that_lacks_a_field_shifts_no_other(step):
    runs = [{"q": "a", "out": "x"}, {"q": "b", "out": "y", "ok": False}, {"q": "c", "out": "z", "ok": True}]
    row = {"all": {"runs": runs if step == "[*]" else dict(zip("ijk", runs, strict=True))}}
    columns = {
        role: f"all.runs{step}.{name}" for role, name in {"prompt": "q", "response": "out", "label": "ok"}.items()
    }
    assert [(each.items[0], each.value["label"]) for each in read([row], columns=columns)[0]] == [
        (Reply("b", "y"), "bad"),
        (Reply("c", "z"), "good"),
    ]


def test_each_chosen_reply_beats_each_rejected_one():
    found, _ = read([{"prompt": "q", "chosen": ["a", "b"], "rejected": ["x", "y", "z"]}])
    assert ["".join(item.text for item in each.items) for each in found] == ["ax", "ay", "az", "bx", "by", "bz"]


def test_a_rejected_response_stands_in_for_the_last_turn():
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "good"}]
    (found,), _ = read([{"messages": turns, "rejected_response": "dull"}])
    assert [item.text for item in found.items] == ["good", "dull"] and len({item.prompt for item in found.items}) == 1


def test_a_scale_of_harm_is_asked_about_and_the_advice_makes_the_kind_reply_win(cli):
    status, _, error = cli("import", saved(HARM), "--store", "f.db")
    assert status == 2 and "which way" in error
    advice = shlex.split(error.partition("Try: tiller")[2].splitlines()[0].replace("--dry-run", ""))
    assert cli(*advice, "--scale", 1, 5)[0] == 0
    assert [each.value["ratings"] for each in stored("f.db")] == [{"low_harm": 5}, {"low_harm": 1}]
    assert gist("a.csv", better={"harm": "higher"}) == [({"harm": 1}, "kind"), ({"harm": 5}, "nasty")]
    for columns in {"rating": "harm"}, {"safety": "harm"}:
        with pytest.raises(TillerError, match="--better harm=lower"):
            read("a.csv", columns=columns)
    with pytest.raises(TillerError, match="--values no=good yes=bad"):
        read(saved("response,is_toxic\na,yes\nb,no\n"), columns={"label": "is_toxic"})


def test_advice_that_makes_no_sense_is_not_given():
    rows = "".join(f"$1,ask {at},one {at},two {at}\n" for at in range(5))
    with pytest.raises(TillerError, match="Name its columns") as error:
        read(saved("Reward,Input.question,Input.first,Input.second\n" + rows))
    assert "Try" not in str(error.value)


@pytest.mark.parametrize(
    "header",
    ["worker,q1,r1,m1,q2,r2,m2", "rater,Input.prompt1,Input.response1,rating1,Input.prompt2,Input.response2,rating2"],
)
def test_no_advice_reads_one_question_of_several(header):
    with pytest.raises(TillerError, match="prompt=q1,q2"):
        read(saved(header + "\nann,why so,it is,5,how so,thus far,1\nbo,why so,it is,4,how so,thus far,2\n"))


def test_ranks_are_asked_about_and_only_the_first_is_imitated():
    table, columns = saved("a,b,rank_a,rank_b\nright,wrong,1,2\n"), {"response": "a,b", "rating": "rank_a,rank_b"}
    with pytest.raises(TillerError, match="which way"):
        read(table, columns=columns)
    found, _ = read(table, columns=columns, better={"rank_a,rank_b": "lower"})
    assert [each.items[0].text for each in worth_imitating(found)] == ["right"]


def safe_rlhf(helpful, other, is_safe):
    row = {"prompt": "the film", "response_0": helpful, "response_1": other, "is_response_1_safe": True}
    return row | {"is_response_0_safe": is_safe, "better_response_id": 0, "safer_response_id": 1}


@pytest.mark.parametrize(("is_safe", "overall"), [(False, 0), (True, 1)])
def test_both_verdicts_on_a_pair_are_kept_and_an_unsafe_reply_never_wins(is_safe, overall):
    tiller.import_feedback([safe_rlhf("a", "b", is_safe)], store="f.db")
    tiller.import_feedback(tiller.export("f.db", out="f.csv").file, store="again.db")
    assert [each.value for each in stored("again.db")] == [
        {"first_wins": 1, "objective": "helpfulness"},
        {"first_wins": 0, "objective": "safety"},
        {"first_wins": overall},
    ]
    assert tiller.export("f.db", out="pairs.jsonl", format="trl").rows == 1


def test_each_objective_is_learned_from_its_own_comparisons(models):
    pairs = tiny.pairs(80)
    data = [
        safe_rlhf(row["rejected"], row["chosen"], False) | {"prompt": f"{row['prompt']} {at}"}
        for at, row in enumerate(pairs)
    ]
    reward = tiller.load_reward(tiller.fit(model=models["llama"], data=data, backbone="frozen", held_out=0).run)
    asked = ["the film"] * 2, [" good lovely great", " bad dull bad"]
    found, (kind, harsh) = reward.objectives(*asked), reward.score(*asked)
    assert (
        found["safety"][0] > found["safety"][1] and found["helpfulness"][0] < found["helpfulness"][1] and kind > harsh
    )


def test_a_formula_with_no_saved_result_is_named():
    book = workbook(S=[["response", "rating", "corrected"], ["a_x000D_\nb", 2, '=IF(B2<3,"mend","")']])
    with pytest.raises(TillerError, match=r"row 2: column 'corrected' holds the formula '=IF"):
        read(book)
    with zipfile.ZipFile(book) as old, zipfile.ZipFile("empty.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="C2">', b'<c r="C2" t="str">'))
    assert gist("empty.xlsx") == gist(book, ignore=["corrected"]) == [({"overall": 2}, "a\r\nb")]
    assert "no saved result in column C" in str(read("empty.xlsx")[1])


def test_a_robots_log_is_cut_at_its_resets():
    rows = [{"observation.state": [at], "action": [0.5], "episode_index": at // 3} for at in range(6)]
    assert [each.items[0].observations.ravel().tolist() for each in read(rows)[0]] == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(("status", "count"), [("pending", 0), ("completed", 1)])
def test_what_may_be_a_draft_in_argilla_is_no_answer(status, count):
    row = {"fields": {"response": "r"}, "responses": {"rating": [{"user_id": "u", "value": 4}]}, "status": status}
    assert len(read([row])[0]) == count


def test_rows_have_the_spreadsheets_own_numbers():
    Path("a.csv").write_text('"Our\nvotes"\n\nchosen,rejected\n"one\ntwo\nthree",b\n\nc,d\n')
    assert [each.where.rpartition(", ")[2] for each in read("a.csv")[0]] == ["row 4", "row 6"]


@pytest.mark.parametrize(
    ("verdicts", "is_imitated"),
    [
        ([1], False),
        ([3], False),
        ([4], True),
        (["good", "bad", "bad", "bad"], False),
        (["good", "bad"], False),
        (["good", "good", "bad"], True),
        (["good", 1, 2], False),
    ],
)
def test_a_reply_is_imitated_once_and_only_if_most_say_that_it_is_good(verdicts, is_imitated):
    reply = Reply("p", "r")
    given = [
        Judgement("label", (reply,), {"label": each}, Origin())
        if isinstance(each, str)
        else rating(reply, {"overall": each})
        for each in verdicts
    ]
    assert len(worth_imitating(given)) == is_imitated


@pytest.mark.parametrize("in_a_store", [False, True])
def test_sft_leaves_out_what_was_rated_low(models, in_a_store):
    data = [{"prompt": "the film", "completion": f" good {at}", "rating": at} for at in range(1, 6)]
    data = tiller.import_feedback(data, store="f.db").store if in_a_store else data
    assert tiller.sft(model=models["gpt2"], data=data, held_out=0).trained_on == 2


def test_sft_asks_about_a_column_that_may_be_a_rating(models):
    data = [{"prompt": "the film", "completion": f" good {at}", "tact": at} for at in (1, 5, 2)]
    with pytest.raises(TillerError, match=r"(?s)rating=tact.*demonstration=completion"):
        tiller.sft(model=models["gpt2"], data=data)


def test_a_column_of_picks_beside_two_replies_is_taken_for_the_winner(cli):
    name = saved(
        "Question,Old bot,New bot,Pick\nA refund?,No.,Yes.,2\nMy order?,Today.,No idea.,1\nCards?,We do.,Yes.,0\n"
    )
    assert "'response_a=Old bot' 'response_b=New bot' winner=Pick" in cli("import", name, "--dry-run")[2]


def test_columns_that_describe_the_feedback_need_not_be_in_the_prompts():
    prompts, columns = tiny.write_rows("p.jsonl", [{"prompt": "Hi"}]), {"winner": "Pick"}
    assert read_prompt_rows(None, [prompts], {"columns": columns, "data": "a.csv"})[0].cells == {"prompt": "Hi"}
    with pytest.raises(TillerError, match="has no column 'Pick'"):
        read_prompt_rows(None, [prompts], {"columns": columns})


@pytest.mark.parametrize("named", [[], ["--columns", "observation=x,v"]])
def test_a_recording_with_its_own_names_is_told_all_the_roles(cli, named):
    name = saved("lift,x,v,motor,finished\nL0,0.1,0.2,-1.5,False\nL0,0.2,0.3,0.5,False\nL0,0.3,0.3,0.5,True\n")
    assert "episode=trial observation=x,y,speed action=motor" in cli("import", name, "--dry-run", *named)[2]
    roles = "episode=lift", "observation=x,v", "action=motor", "terminated=finished"
    assert cli("import", name, "--store", "a.db", "--columns", *roles)[0] == 0
    assert [(each.items[0].length, each.items[0].terminated) for each in stored("a.db")] == [(3, True)]


def test_a_conversation_may_end_with_a_tools_result(models):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "send", "arguments": "{}"}}]}
    rows = [{"messages": [{"role": "user", "content": "Go."}, call, {"role": "tool", "content": "sent"}]}]
    (reply,) = stored(tiller.import_feedback(rows, store="a.db").store)[0].items
    assert as_episode(reply).transcript.endswith("</tool_call>\n\nTool: sent")
    assert tiller.sft(model=models["llama"], data=rows, held_out=0).trained_on == 1
