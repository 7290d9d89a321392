import random
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from scipy.io import wavfile

import tiller
from tiller import TillerError
from tiller.feedback.store.connection import Store
from tiller.language.critiques import reader
from tiller.language.reward.backbones.base import Backbone

TEST = tiny.pairs(100, seed=1)
FORMATS = {
    "ranking": lambda row: [{"prompt": row["prompt"], "ranking": [row["chosen"], " the plot", row["rejected"]]}],
    "label": lambda row: [{"text": row["chosen"], "label": "good"}, {"text": row["rejected"], "label": False}],
    "rating": lambda row: [{"text": row["chosen"], "rating": 5}, {"text": row["rejected"], "rating": 2}],
    "correction": lambda row: [{"prompt": row["prompt"], "response": row["rejected"], "corrected": row["chosen"]}],
}


@pytest.fixture
def fit(models):
    usual = {"model": models["bert"], "backbone": "frozen", "folds": 0}
    return lambda data, **options: tiller.fit(data=data, **usual | options)


def rated(count, seed=0):
    """Kindness on a scale of 100 with gaps, and plot on a scale of 1. Kind replies are also longer."""
    rng, rows = random.Random(seed), []
    for at in range(count):
        kind, plot = rng.random() < 0.5, rng.random() < 0.5
        reply = f" {rng.choice(tiny.KIND if kind else tiny.RUDE)} {'plot' if plot else 'film'}" + " is" * rng.randint(
            0, 2 + 2 * kind
        )
        prompt = " ".join([rng.choice(["the", "story"])] * 3 + rng.choices(["a", "and", "it", "was"], k=3))
        rows.append({"prompt": prompt, "response": reply, "kindness": 100 * kind if at % 4 else "", "plot": int(plot)})
    return rows


@pytest.mark.parametrize("kind", FORMATS)
def test_each_kind_alone_teaches_and_is_reported(fit, kind):
    result = fit([new for row in tiny.pairs(200) for new in FORMATS[kind](row)])
    assert list(result.kinds) == [kind] and tiller.score(result.run, data=TEST).accuracy > 0.85


def test_a_demonstration_beats_the_other_replies_to_its_prompt(fit):
    rows = tiny.pairs(200)
    shown = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in rows]
    others = [{"prompt": row["prompt"], "completion": row["rejected"], "label": "neutral"} for row in rows]
    result = fit([tiny.write_rows("shown.jsonl", shown), tiny.write_rows("others.jsonl", others)])
    assert result.kinds["demonstration"]["accuracy"] > 0.85


def test_cant_tell_is_counted_and_teaches_nothing(fit):
    rows = [{"response_a": row["chosen"], "response_b": row["rejected"], "winner": "A"} for row in tiny.pairs(40)]
    with_unsure, without = fit(rows + [rows[0] | {"winner": "Can't tell"}] * 50), fit(rows)
    assert with_unsure.could_not_tell == 50 and with_unsure.trained_on == without.trained_on


@pytest.mark.parametrize("backbone", ["frozen", "tuned"])
def test_objectives_keep_their_scales_and_fixed_weights_need_no_refit(fit, backbone):
    result = fit(rated(300), backbone=backbone, debias_length=False, epochs=5)
    assert all(result.kinds["rating"][name]["correlation"] > 0.75 for name in ("kindness", "plot"))
    asked = ["the the the a a a"] * 2, [" good film", " bad plot"]
    objectives = tiller.load_reward(result.run).objectives(*asked)
    assert objectives["kindness"] == pytest.approx([100, 0], abs=35) and objectives["plot"] == pytest.approx(
        [0, 1], abs=0.35
    )
    for muted, order in ("plot", 1), ("kindness", -1):
        first, second = tiller.load_reward(result.run, objective={muted: 0}).score(*asked)
        assert order * (first - second) > 1
    assert np.std(tiller.score(result.run, data=rated(300), objective={"plot": 7}).scores) == pytest.approx(1, abs=0.1)


def test_the_gate_learns_which_objective_a_prompt_asks_for(fit):
    rows = rated(400)
    for row in rows:
        asks_for_plot = row["prompt"].startswith("story")
        row["overall"] = row["plot"] if asks_for_plot else int(any(word in row["response"] for word in tiny.KIND))
    asked = [{"prompt": f"{word} {word} {word} a it was", "response": " good"} for word in ("story", "the")]
    story, other = tiller.score(fit(rows, debias_length=False).run, data=asked).weights
    assert story["plot"] > 0.7 and other["kindness"] > 0.7 and sum(story.values()) == pytest.approx(1)


def test_taking_out_verbosity_lowers_the_scores_correlation_with_length(fit):
    fresh = rated(200, seed=1)
    lengths = [len(row["response"]) for row in fresh]
    kept, taken_out = (
        np.corrcoef(tiller.score(fit(rated(300), debias_length=flag).run, data=fresh).scores, lengths)[0, 1]
        for flag in (False, None)
    )
    assert kept > 0.3 and abs(taken_out) < 0.15


def test_files_on_different_scales_are_brought_onto_one(fit):
    rows = tiny.pairs(120)
    files = [
        tiny.write_rows(
            f"{top}.jsonl",
            [
                {"text": row[side], "warmth": value}
                for row in part
                for side, value in (("chosen", top), ("rejected", 1))
            ],
        )
        for top, part in ((5, rows[:80]), (100, rows[80:]))
    ]
    warmth = tiller.score(fit(files, held_out=0).run, data=files[1]).kinds["rating"]["warmth"]
    assert warmth["correlation"] > 0.8
    reward = tiller.load_reward(fit(files).run)
    for side, expected in ("chosen", 5), ("rejected", 1):
        scores = reward.objectives([""] * 40, [row[side] for row in rows[80:]])["warmth"]
        assert sum(scores) / 40 == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("seed", range(2))
def test_unsound_labellers_are_found_and_cost_little(fit, seed):
    """A plot beats a film, but the contrary labeller judges most such pairs, so unweighted it is learned backwards."""
    rng, habits = random.Random(seed), {"ann": 1, "bo": 1, "cy": 1, "coin": 0.5, "contrary": 0}
    plots = [
        {"chosen": f" {first} plot plot {last}", "rejected": f" {first} film film {last}"}
        for first, last in rng.sample(list(product(tiny.PLAIN, repeat=2)), 100)
    ]
    judged = [*zip(tiny.pairs(400, seed), cycle(habits)), *zip(plots[:80], cycle(["contrary"] * 3 + ["ann"]))]
    rows = [
        {
            "a": row["chosen"],
            "b": row["rejected"],
            "winner": "A" if rng.random() < habits[who] else "B",
            "labeller": who,
        }
        for row, who in judged
    ]
    weighted, unweighted = (fit(rows, eval_data=plots[80:], weigh_labellers=flag) for flag in (True, False))
    assert list(weighted.labellers)[3:] == ["coin", "contrary"] and weighted.labellers["contrary"]["weight"] == 0
    assert weighted.labellers["coin"]["reliability"] == pytest.approx(0.5, abs=0.15)
    assert weighted.accuracy > 0.9 > 0.3 > unweighted.accuracy and not unweighted.labellers
    assert tiller.score(weighted.run, data=TEST).accuracy > 0.9


def test_an_ensemble_can_be_cautious_in_align(fit, models):
    run = fit(tiny.pairs(60), ensemble=4).run
    options = {"model": models["gpt2"], "prompts": tiny.prompts(4), "reward": run, "steps": 1, "max_new_tokens": 4}
    mean, cautious, least = (
        tiny.log(tiller.align(**options, **how).run, "samples")[0] for how in ({}, {"caution": 2}, {"combine": "min"})
    )
    (std,) = tiller.load_reward(run).uncertainty([mean["prompt"]], [mean["reply"]])
    assert std > 0.01 and cautious["reward"] == pytest.approx(mean["reward"] - 2 * std, abs=1e-3)
    assert least["reward"] < mean["reward"]
    with pytest.raises(TillerError, match="no reward has the objective 'wit'"):
        tiller.align(**options, objective={"wit": 1})


def test_a_refit_runs_only_new_replies_through_the_backbone(fit, monkeypatch):
    plain = {"held_out": 0, "penalise_padding": False, "precision": "float32"}
    first, read, features = fit(tiny.pairs(50), **plain), [], Backbone.features
    monkeypatch.setattr(
        Backbone, "features", lambda self, encoded, label: read.extend(encoded) or features(self, encoded, label)
    )
    second = fit(tiny.pairs(50) + tiny.pairs(1, seed=9), **plain)
    assert len(read) == 2 and second.trained_on == first.trained_on + 1


def test_going_on_from_an_earlier_model_keeps_what_it_knew(fit, reward_run):
    shift = [{"chosen": f"{word} plot", "rejected": f"{word} film"} for word in tiny.PLAIN]
    fresh, continued = fit(shift, eval_data=TEST), fit(shift, eval_data=TEST, model=reward_run)
    assert continued.accuracy > 0.9 > fresh.accuracy and tiller.score(continued.run, data=shift).accuracy > 0.9


@pytest.fixture
def readers(models, monkeypatch):
    """Random weights know no meanings, so here words mean themselves, and the kind ones are praise."""
    vocabulary = [*tiny.PLAIN, "tone", "story"]
    monkeypatch.setattr(
        reader.CritiqueReader,
        "_embed",
        lambda self, text: torch.tensor([float(word in text.split()) for word in vocabulary]),
    )
    signs = dict.fromkeys(tiny.KIND, 3) | dict.fromkeys(tiny.RUDE, -3)
    classifier = type(
        "Stub", (), {"rewards": lambda self, replies: [sum(signs.get(word, 0) for word in replies[0].text.split())]}
    )
    monkeypatch.setattr(reader, "load_reward_model", lambda *_: classifier())
    return {"embedder": models["bert"], "describe": {"tone": "tone", "Plot": "story"}}


def test_critiques_keep_their_words_and_give_model_labelled_ratings(readers):
    said = ["good story, but awful tone", "lovely weather", "some tone", "good tone; bad tone"]
    result = tiller.import_feedback(
        [{"text": "x", "critique": text} for text in said], store="s.db", labeller="ann", **readers
    )
    assert (result.critiques_rated_by_a_model, result.critiques_not_placed) == (1, 3)
    with Store(Path("s.db")) as store:
        found = list(store.judgements())
    assert [each.value["text"] for each in found if each.origin.given_by == "person"] == said
    assert [each.value["ratings"] for each in found if each.origin.given_by == "model"] == [{"plot": 1, "tone": -1}]


def test_complaints_alone_teach_a_reward(fit, readers):
    rows = [
        {"text": row[side], "critique": words}
        for row in tiny.pairs(150)
        for side, words in (("rejected", "bad tone"), ("chosen", "dull story"))
    ]
    with pytest.raises(TillerError, match="--describe"):
        fit(rows)
    result = fit([*rows, {"text": "a", "critique": "hm"}], **readers)
    kind, rude = tiller.load_reward(result.run).objectives(["", ""], [" good great", " bad awful"])["tone"]
    assert result.critiques_not_placed == 1 and kind > rude + 0.3


def test_a_recording_is_found_beside_its_file_and_a_missing_one_is_a_bad_row():
    Path("in").mkdir()
    wavfile.write("in/note.wav", 16_000, np.zeros(100, np.int16))  # silence needs no model
    data = tiny.write_rows("in/rows.jsonl", [{"text": "x", "recording": name} for name in ("note.wav", "absent.wav")])
    with pytest.raises(TillerError, match=r"line 2: cannot read .*absent\.wav"):
        tiller.import_feedback(data, store="s.db")
    assert tiller.import_feedback(data, store="s.db", skip_bad=True).skipped == 1
    with Store(Path("s.db")) as store:
        assert next(store.judgements()).value["recording"] == "note.wav"


def test_whatever_takes_data_takes_a_store(fit, models):
    rows = [new | {"prompt": row["prompt"]} for row in tiny.pairs(6) for kind in FORMATS for new in FORMATS[kind](row)]
    store, quick = tiller.import_feedback(rows, store="s.db").store, {"model": models["gpt2"], "held_out": 0}
    assert fit(store, held_out=0).trained_on == 36
    assert tiller.sft(data=store, **quick).trained_on == 6  # each good reply once
    assert tiller.dpo(data=store, **quick).trained_on == 24
    assert tiller.align(model=models["gpt2"], prompts=store, reward=tiny.kindness, steps=1, max_new_tokens=2).steps == 1
