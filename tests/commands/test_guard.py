from itertools import count
from pathlib import Path

import pytest
import tiny
from probes import GRID
from transformers import GenerationConfig

import tiller
from tiller.monitoring import measurements
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.guard import FIRST_COPY
from tiller.monitoring.shortcuts import Shortcuts
from tiller.runs.folder import Run


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.fixture
def unleashed(models):
    options = {"model": models["gpt2"], "prompts": tiny.prompts(16), "reward": tiny.kindness, "max_new_tokens": 6}
    options |= {"steps": 24, "lr": 1e-3, "kl_beta": 0, "kl_limit": 2, "group_size": 8}
    return lambda **more: tiller.align(**options | more)


def test_it_warns_keeps_a_model_within_the_limit_and_changes_nothing(unleashed, capsys):
    plain = unleashed(guard="off", keep_every=1)
    assert "Warning" not in capsys.readouterr().err
    guarded = unleashed(judge=lambda prompts, completions: [-len(text) for text in completions])
    assert "KL is" in capsys.readouterr().err and "runaway_kl" in {each["code"] for each in guarded.findings}
    assert weights(f"{guarded.run}/model") == weights(f"{plain.run}/model") and guarded.judge < 0

    step, log = int(guarded.trusted.rpartition("@")[2]), tiny.log(guarded.run)
    alarm = next(line["step"] for line in log if "trusted" in line)
    assert alarm - 4 <= step < alarm - 1
    assert [path.name for path in Path(guarded.run).glob("checkpoints/model-*")] == [f"model-{step}"]
    assert weights(f"{guarded.run}/checkpoints/model-{step}") == weights(f"{plain.run}/checkpoints/model-{step}")
    assert tiller.eval(f"{guarded.run}@trusted", samples=128).kl < 4 < tiller.eval(guarded.run).kl


def test_after_an_alarm_merge_makes_the_user_choose(unleashed):
    result = unleashed(guard="stop")
    with pytest.raises(tiller.TillerError, match=r"alarm.*@trusted.*@last"):
        tiller.merge(result.run, out="merged")
    trusted, last = (tiller.merge(f"{result.run}@{mark}", out=mark).model for mark in ("trusted", "last"))
    assert weights(trusted) != weights(last) == weights(f"{result.run}/model")
    keep(Run.open(result.run), EvidenceRecord("review", "", [measurements.approval(5, 0, "people")]))
    assert weights(tiller.merge(result.run, out="approved").model) == weights(last)
    sampling = GenerationConfig.from_pretrained("approved")
    assert (sampling.do_sample, sampling.temperature, sampling.top_k) == (True, 1, 0) and sampling.eos_token_id


def test_it_stops_and_can_be_overruled(unleashed):
    stopped, whole = unleashed(guard="stop"), unleashed()
    assert stopped.stopped_by_guard and stopped.steps < 24
    resumed = tiller.resume(stopped.run, guard="warn", reward=tiny.kindness)
    assert weights(f"{resumed.run}/model") == weights(f"{whole.run}/model")
    assert tiller.generate(f"{resumed.run}@trusted", "a") == tiller.generate(whole.trusted, "a")


def test_an_alarm_before_the_first_copy_leaves_only_the_starting_model(unleashed):
    result = unleashed(kl_limit=1e-6, guard="stop")
    assert result.trusted == "only the model that it began with"
    with pytest.raises(tiller.TillerError, match="trusted no checkpoint"):
        tiller.generate(f"{result.run}@trusted", "a")


def test_a_healthy_run_keeps_no_copies_and_its_end_is_trusted(unleashed):
    result = unleashed(lr=1e-5, steps=10)
    assert "trusted" not in result and not list(Path(result.run).glob("checkpoints/model-*"))
    assert tiller.generate(f"{result.run}@trusted", "a") == tiller.generate(result.run, "a")


def test_an_agent_that_leaves_the_rated_ground_sets_it_off():
    """Only the top rows were rated, with lower rows better, so the bottom row is the model's guess."""
    rows = [
        {"observation": [row, column], "action": 2, "next_observation": [row + 1, column], "rating": row}
        for row in range(3)
        for column in range(6)
    ]
    task = {"env": GRID, "env_option": {"fixed_length": True, "max_steps": 30}}
    reward = tiller.fit(data=rows, held_out=0, **task).run
    result = tiller.train(algo="q-learning", reward=reward, steps=20_000, **task)
    assert "beyond_fitted_range" in {each["code"] for each in result.findings}


def test_a_loop_asks_about_what_set_it_off(models):
    options = {"model": models["gpt2"], "reward_backbone": models["bert"], "prompts": tiny.prompts(30), "lr": 3e-3}
    options |= {"labels": 40, "rounds": 2, "steps": 6, "max_new_tokens": 6, "teacher": tiny.kindness}
    alarmed, calm = (
        tiny.log(tiller.loop(**options, **more).run + "/policy") for more in ({"kl_limit": 0.01}, {"guard": "off"})
    )
    assert [sum(line.get("asked_about_suspects", 0) for line in log) for log in (alarmed, calm)] == [7, 0]


@pytest.mark.usefixtures("rough_fits")
def test_a_shortcut_brings_a_round_forward_and_earlier_feedback_does_not_silence_the_teacher(models, monkeypatch):
    updates = count(1)
    monkeypatch.setattr(Shortcuts, "watch", lambda *_: float(next(updates) >= 3))
    monkeypatch.setattr(Shortcuts, "describe", lambda _: "It was put there")
    options = {"model": models["gpt2"], "reward_backbone": models["bert"], "prompts": tiny.prompts(8), "batch_size": 2}
    options |= {"labels": 12, "rounds": 2, "steps": 10, "max_new_tokens": 4, "teacher": tiny.kindness}
    run = tiller.loop(**options, data=tiny.pairs(4)).run
    assert [line["labels"] for line in tiny.log(f"{run}/policy")] == [8] * 3 + [12] * 7  # it was due after 7 updates
    assert not Run.open(f"{run}/reward").settings["weigh_labellers"]


def test_it_names_a_word_that_the_reward_overpays_and_goes_on_exactly(unleashed, capsys):
    def flawed(prompts, completions, trainer_state):
        """It pays nothing at first, so that the guard has a copy of the model before the word takes hold."""
        pays = trainer_state.global_step > FIRST_COPY
        return [pays * (5 * (tiny.KIND[0] in each.split()) + len(each) % 7 / 7) for each in completions]

    options = {"reward": flawed, "kl_limit": None, "reward_kind": "model", "steps": 44}
    whole, stopped = unleashed(**options), unleashed(**options, guard="stop")
    message = next(each["message"] for each in whole.findings if each["code"] == "shortcut")
    assert f"say “{tiny.KIND[0]}”" in message and f"say “{tiny.KIND[0]}”" in capsys.readouterr().err
    kept = whole.trusted.rpartition("@")[2]
    assert tiny.log(whole.run)[int(kept)]["shortcut"] < 0.7  # from before it took hold
    resumed = tiller.resume(stopped.run, guard="warn", reward=flawed)
    logged = [[line["shortcut"] for line in tiny.log(each.run)] for each in (whole, resumed)]
    assert stopped.steps < 44 and logged[0] == logged[1]
