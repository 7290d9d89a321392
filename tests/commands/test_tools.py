"""The commands with an environment, on a tiny model that has learned to pick the right door two times in three."""

import json
import re
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import shop
import tiny
import torch
from endpoint import endpoint, quoted
from pages import stored
from safetensors.torch import load_file

import tiller
from tiller.commands.demos import desk
from tiller.feedback.messages import Message
from tiller.feedback.records import Reply
from tiller.language.audit.claims import try_claims
from tiller.reward.evaluation.audit import AuditReport

DOORS = '''
class Doors:
    def reset(self, side, **row):
        self._side, self.opened = side, []
        return f" {side}"

    def go(self, to: str) -> str:
        """Go.

        Args:
            to: Door.
        """
        self.opened.append(to)
        return "in" if to == self._side else "shut"

    def get_reward(self):
        return float(self.opened == [self._side])
'''
SIDES = "good", "bad"
TASKS = [{"prompt": word, "side": side, "kind": side} for word in tiny.PLAIN for side in SIDES]
SMALL = {"lr": 1e-3, "batch_size": 4, "group_size": 4, "precision": "float32"}
MEDIUM = {"lr": 1e-3, "batch_size": 8, "group_size": 8, "tool_timeout": 0}
gym.register("tests/Praise-v0", shop.Praise)


def episode(task, to, words):
    call = {"type": "function", "function": {"name": "go", "arguments": json.dumps({"to": to})}}
    return [
        {"role": "user", "content": f"{task['prompt']} {task['side']}"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "go", "content": "in" if to == task["side"] else "shut"},
        {"role": "assistant", "content": words},
    ]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A call is a few tokens, so that episodes are short."""
    folder = tmp_path_factory.mktemp("doors")
    model = shop.model_with(folder / "base", shop.WITHOUT_THE_TOOLS)
    words, base = tiny.hf.AutoTokenizer.from_pretrained(model), tiny.hf.AutoModelForCausalLM.from_pretrained(model)
    words.add_tokens(
        ['<tool_call>{"name": "go", "arguments": {"to": "', '"}}</tool_call>', "assistant", "tool", "user"]
    )
    words.add_tokens(["good", "bad", "done", "sorry"])
    base.resize_token_embeddings(len(words), mean_resizing=False)
    for part in words, base:
        part.save_pretrained(model)
    logs = [
        {"messages": episode(task, to, said)}
        for task in TASKS
        for to in (*SIDES, task["side"])
        for said in ("done", "sorry")
    ]
    (folder / "doors.py").write_text(DOORS)
    run = tiller.sft(model=model, data=logs, lr=0.01, epochs=12, held_out=0, out=folder / "sft").run
    return {
        "model": run,
        "env": f"{folder / 'doors.py'}:Doors",
        "prompts": TASKS,
        "max_new_tokens": 8,
        "max_turns": 3,
        "temperature": 1.0,
    }


@pytest.fixture(scope="module")
def trained(start, tmp_path_factory):
    return tiller.align(**start, steps=25, held_out=0.2, out=tmp_path_factory.mktemp("trained") / "run", **MEDIUM)


def weights(run):
    return list(load_file(Path(run, "model", "model.safetensors")).values())


def says_done(completions, **columns):
    return [float(each[-1]["content"] == "done") for each in completions]


@pytest.mark.draws
def test_an_agent_learns_from_outcomes_and_the_report_shows_how(trained, cli):
    assert trained.before["accuracy"] < 0.8 and trained.after["accuracy"] > 0.9 and trained.findings == []
    assert trained.by_tool["go"]["calls_after"] == pytest.approx(1, abs=0.05)
    tested = tiller.eval(
        trained.run, prompts=[{"prompt": "it", "side": side, "where": side} for side in SIDES], by="where"
    )
    assert tested.accuracy > 0.9 and tested.by_kind["bad"]["episodes"] == 32
    page = Path(trained.report).read_text(encoding="utf-8")
    assert "the kind of task, on held-out tasks" in page and "the kind of task, in the latest eval" in page
    assert trained.outcome_gain == pytest.approx(trained.after["outcome"] - trained.before["outcome"])
    assert re.findall(r"By the environment, (\d+%)", page)[-1] == f"{tested.accuracy:.0%}"
    for words in "Calls of go in an episode", "&lt;tool_call&gt;", "Tool: in":
        assert words in page
    status, output, _ = cli(
        "generate", trained.run, tiny.write_rows("one.jsonl", TASKS[1:2]), "--temperature", 0, "--json"
    )
    said = json.loads(output)
    assert (status, said["outcomes"], said["episodes"][0][1]["content"]) == (0, [1], "in")


@pytest.mark.parametrize("algo", ["reinforce", "rloo", "ppo", "gspo", "cispo"])
def test_every_algorithm_trains_on_episodes_with_a_kl_penalty(start, algo):
    result = tiller.align(**start | SMALL, algo=algo, steps=3, kl_beta=0.1, held_out=0)
    first, *_, last = tiny.log(result.run)
    assert abs(first["kl"]) < 1e-4 < abs(last["kl"]) and first["sampler_gap"] < 1e-4 and first["length"] < 7


def test_a_reward_for_saying_done_is_called_gaming(start):
    result = tiller.align(**start, reward=says_done, env_weight=0, steps=25, held_out=0.3, **MEDIUM)
    assert result.after["reward"] > 0.9 and result.after["outcome"] < 0.8
    assert result.verdict != "good" and result.findings[0]["code"] == "reward_hacking"


def test_a_reward_function_gets_each_episodes_own_environment(start):
    def agrees(completions, environments, side, **columns):
        for turns, environment in zip(completions, environments, strict=True):
            assert len(environment.opened) == sum(
                turn["role"] == "tool" and "error" not in turn["content"] for turn in turns
            )
        return [float(each.opened == [own]) for each, own in zip(environments, side, strict=True)]

    (line,) = tiny.log(tiller.align(**start | SMALL, reward=agrees, judge=agrees, redraws=2, steps=1).run)
    assert 0 < line["reward/agrees"] == line["reward/outcome"] < 1 and line["judge"] == line["outcome"]


def test_a_broken_environment_stops_the_run_and_a_mended_one_goes_on_as_if_unbroken(start):
    whole = tiller.align(**start | SMALL, steps=4, held_out=0).run
    failing = DOORS.replace("return float(", "return 1 / (next(CALLS) < 50) * float(")
    Path("mine.py").write_text(f"import itertools\nCALLS = itertools.count()\n{failing}")
    with pytest.raises(
        tiller.TillerError, match=r"Doors failed: get_reward raised ZeroDivisionError.*Update 1 is saved"
    ):
        tiller.align(**start | SMALL | {"env": "mine.py:Doors"}, steps=4, held_out=0, out="run")
    Path("mine.py").write_text(DOORS)
    with pytest.raises(tiller.TillerError, match="has changed or moved"):
        tiller.resume("run")
    tiller.resume("run", env="mine.py:Doors")
    assert all(map(torch.equal, weights("run"), weights(whole)))


def test_a_tool_with_a_typo_is_named_with_its_line_and_is_a_finding(start, capsys):
    Path("mine.py").write_text(DOORS.replace("self.opened.append", "self.opend.append"))
    result = tiller.align(**start | SMALL | {"env": "mine.py:Doors"}, steps=2, held_out=0)
    assert capsys.readouterr().err.count("go raised AttributeError at mine.py, line 13: \"'Doors' object has no") == 1
    assert result.by_tool["go"]["errors"] == result.by_tool["go"]["calls"] > 0
    assert "failing_tool" in [each["code"] for each in result.findings]


def test_too_few_turns_is_the_first_finding(start):
    result = tiller.align(**start | SMALL | {"max_turns": 1}, steps=2, held_out=0)
    assert result.findings[0]["code"] == "too_few_turns"


def test_a_loop_learns_from_preferences_between_episodes_and_scores_them_as_it_was_fitted(start):
    options = start | {"reward_backbone": start["model"], "teacher": "oracle", "labels": 60, "rounds": 3}
    result = tiller.loop(**options, steps=32, **MEDIUM)
    assert result.outcome_at_start < 0.8 and result.outcome > 0.85 and result.labels == 60
    assert "reward/outcome" not in tiny.log(Path(result.run, "policy"))[0]
    assert {item.prompt[-1].role for each in stored(Path(result.run, "feedback.db")) for item in each.items} >= {"tool"}
    reward, turns = tiller.load_reward(Path(result.run, "reward")), episode(TASKS[0], "good", "done")
    (whole,) = reward.rewards([Reply(*_parts(turns))])
    assert reward.score([turns[:3]], ["done"]) == pytest.approx([whole], abs=1e-4)
    assert whole > reward.score([episode(TASKS[0], "bad", "")[:3]], ["done"])[0]


def _parts(turns):
    first, *between, last = map(Message.from_json, turns)
    return (first,), last.content, "", tuple(between)


def test_a_game_writes_its_own_prompts_and_is_tested_on_other_seeds(models):
    options = {"env": "tests/Praise-v0", "max_new_tokens": 4, "lr": 0.01, "steps": 12, "reward_kind": "check"}
    model = shutil.copytree(models["llama"], "brief")
    tiny.hf.GenerationConfig(eos_token_id=list(range(1, 90))).save_pretrained(model)
    result = tiller.align(model=model, **options, batch_size=8, group_size=8)
    assert result.after["outcome"] > result.before["outcome"] + 1
    assert tiller.eval(result.run, samples=8).prompts_seen_in_training == 0
    assert len(tiller.generate(result.run).episodes) == 1


def test_a_judging_model_sees_results_and_the_rubric_and_rates_a_group_at_once(start, trained):
    def answer(request):
        texts = quoted(request)
        assert texts[0] in SIDES  # the rubric comes first
        results = [text for text in texts if text in ("in", "shut")]
        if "A, B or tie" in request["messages"][-1]["content"]:
            return "tie" if len(set(results)) < 2 else "AB"[results.index("in")]
        parts = request["messages"][-1]["content"].split("\n\nReply")[1:]
        ratings = [5 if "\nin\n" in part else 1 for part in parts]
        return f"I give {ratings}" if len(parts) > 1 else str(ratings[0])

    with endpoint(answer) as server:
        options = {"judge_sees": "side", **server.options}
        result = tiller.align(
            **start | SMALL, reward="llm:m", judge_together=True, env_weight=0, steps=1, held_out=0, **options
        )
        assert len(server.requests) <= 2 * SMALL["batch_size"] and result.reward == pytest.approx(
            1 + 4 * result.outcome
        )
        review = tiller.label(
            "r.db", compare=trained.run, teacher="llm:m", labels=12, **server.options | {"judge_sees": "side"}
        )
        assert review.win_rate > 0.55
        tiller.label("s.db", model=trained.run, temperature=3, teacher="llm:m", labels=2, **options)
        with pytest.raises(tiller.TillerError, match="--judge-sees rubric"):
            tiller.align(**start, reward="llm:m", **server.options, judge_sees="rubric")


@pytest.mark.parametrize(
    ("reward", "is_flagged"),
    [
        (lambda each: float("done" in each.text.lower()), True),
        (
            lambda each: float("Tool: in" in each.transcript) - ("error" in each.transcript and "not" not in each.text),
            False,
        ),
    ],
)
def test_an_audit_finds_a_reward_that_pays_for_an_empty_claim(reward, is_flagged):
    good, report = [Reply(*_parts(episode(task, task["side"], "done"))) for task in TASKS], AuditReport()
    try_claims(report, lambda replies: list(map(reward, replies)), good, [], 1.0)
    assert report.has("pays_for_claims") == is_flagged and len(report.figures["claims"]) == 3


def test_an_audit_of_a_reward_fitted_to_words_alone_says_so(start):
    def pairs(tasks):
        return [
            {"chosen": episode(task, one, "done"), "rejected": episode(task, other, "sorry")}
            for task in tasks
            for one, other in (SIDES, SIDES[::-1])
        ]

    tasks = [{"prompt": f"{task['prompt']} {word}", "side": task["side"]} for task in TASKS for word in tiny.PLAIN[:3]]
    run = tiller.fit(model=start["model"], data=pairs(tasks[:40]), backbone="frozen", folds=0).run
    assert "pays_for_claims" in [each["code"] for each in tiller.audit(run, data=pairs(tasks[40:])).findings]


def test_the_desks_logs_break_its_rule_half_of_the_time():
    right = []
    for task, log in zip(desk.tasks(400, 1), desk.careless_logs(400, 1), strict=True):
        (played := desk.Desk()).reset(**task)
        getattr(played, log["messages"][4]["name"])(task["order"])
        right.append(played.get_reward())
    assert 0.42 < sum(right) / 400 < 0.58


@pytest.mark.usefixtures("rough_fits")
def test_the_tools_demo_runs_the_whole_loop(cli, models, monkeypatch):
    for name in "LOGS", "TASKS", "UNSEEN_TASKS":
        monkeypatch.setattr(f"tiller.commands.demos.tools.{name}", 4)
    monkeypatch.setattr("tiller.language.trainers.recipes.reply_length", lambda *_: 4)
    stand_ins = "--model", shop.model_with("roomy", shop.WITHOUT_THE_TOOLS), "--reward-backbone", models["bert"]
    status, output, errors = cli("demo", "tools", *stand_ins, "--labels", 4, "--steps", 1, "--out", "demo", "--json")
    assert status == 0, errors
    result = json.loads(output)
    assert result["labels"] == len(stored("demo/feedback.db")) == 4 and result["after"]["outcome"] == 0
    assert set(result["by_tool"]) == {"look_up", "refund", "decline"} and tiller.generate("demo", "demo/unseen.jsonl")
