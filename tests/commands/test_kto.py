import json
from pathlib import Path

import pytest
import tiny
import torch
import transformers as hf

import tiller
from tiller.feedback.records import Reply
from tiller.language.models.trainable import load_decoder
from tiller.language.trainers import kto
from tiller.language.trainers.objectives import KahnemanTversky, Labelled
from tiller.training.supervised import measure


def labels(count, seed=0, one_good_in=2):
    return [
        {
            "prompt": row["prompt"],
            "completion": row["rejected" if at % one_good_in else "chosen"],
            "label": not at % one_good_in,
        }
        for at, row in enumerate(tiny.pairs(count, seed))
    ]


@pytest.mark.parametrize("swapped", [False, True])
def test_the_loss_and_its_gradient_equal_trls(models, swapped):
    import trl
    from datasets import Dataset

    rows, names = labels(6, one_good_in=3), [models["gpt2"], "other"]
    other = hf.AutoModelForCausalLM.from_pretrained(names[0])
    with torch.no_grad():
        other.transformer.ln_f.weight.mul_(1.5)
    other.save_pretrained("other")
    hf.AutoTokenizer.from_pretrained(names[0]).save_pretrained("other")
    names = names[::-1] if swapped else names

    options = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    config = trl.KTOConfig(
        "trl", per_device_train_batch_size=6, desirable_weight=1.5, undesirable_weight=0.75, **options
    )
    numbered = Dataset.from_list([row | {"place": at} for at, row in enumerate(rows)])
    theirs = trl.KTOTrainer(*map(hf.AutoModelForCausalLM.from_pretrained, names), args=config, train_dataset=numbered)
    rows = [rows[at] for at in theirs.train_dataset["place"]]  # it shuffles them, and the order picks the neighbours
    expected = theirs.compute_loss(theirs.model, next(iter(theirs.get_train_dataloader())))
    expected.backward()

    for budget in 8, 512:
        policy, reference = (load_decoder(name, tiny.Compute(tiny.CPU.device, False, budget)) for name in names)
        examples = [
            Labelled(
                policy.encoder.reply(Reply(row["prompt"], row["completion"])),
                row["label"],
                1.5 if row["label"] else 0.75,
            )
            for row in rows
        ]
        found = measure(KahnemanTversky(policy, reference, examples, 0.1, 128), range(6), learn=True)
        assert found["loss"] == pytest.approx(expected.item(), abs=1e-5)
        assert (found["reference_point"] > 0) != swapped  # so the clamp is tried on both sides
        torch.testing.assert_close(
            policy.model.transformer.wpe.weight.grad, theirs.model.transformer.wpe.weight.grad, atol=1e-5, rtol=1e-3
        )


@pytest.mark.parametrize("one_good_in", [2, 8])
def test_it_learns_from_balanced_and_unbalanced_thumbs_but_the_opposite_from_reversed_ones(models, one_good_in):
    options = {"model": models["gpt2"], "eval_data": labels(60, 1), "lr": 0.003}
    data = labels(160, one_good_in=one_good_in)
    result = tiller.kto(data=data, **options)
    assert result.auc > 0.95
    assert tiller.kto(data=[{**row, "label": not row["label"]} for row in data], **options).auc < 0.05
    settings = json.loads(Path(result.run, "config.json").read_text())["settings"]
    assert [settings["good_weight"] * result.good, settings["bad_weight"] * result.bad] == pytest.approx([80, 80])


@pytest.mark.parametrize(
    ("marked", "about"),
    [({}, {'"name": "f"', "good"}), ({"wrong_turn": 4}, {'"name": "f"'}), ({"wrong_turn": 2}, {"dull"})],
)
def test_a_thumb_is_about_the_tool_call_too_or_about_the_turn_that_is_marked(models, monkeypatch, marked, about):
    seen = []
    monkeypatch.setattr(kto, "KahnemanTversky", lambda *given: seen.append(given) or KahnemanTversky(*given))
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    turns = [("user", "a"), ("assistant", "dull"), ("user", "it"), call, ("tool", "plot"), ("assistant", "good")]
    messages = [turn if isinstance(turn, dict) else {"role": turn[0], "content": turn[1]} for turn in turns]
    rows = [{"messages": messages, "label": each, **marked} for each in ("good", "bad")]
    tiller.kto(model=models["llama"], data=rows)
    policy, _, examples, *_ = seen[0]
    for example, wanted in zip(examples, ({'"name": "f"', "good"}, about), strict=True):
        scored = policy.encoder.tokenizer.decode([example.reply.reply[at] for at in example.reply.scored_places])
        assert {words for words in ('"name": "f"', "good", "dull", "plot") if words in scored} == wanted


def test_kto_and_dpo_point_to_each_other(models):
    tiller.import_feedback(labels(4), store="f.db")
    with pytest.raises(tiller.TillerError, match="use tiller kto"):
        tiller.dpo(model=models["gpt2"], data="f.db")
    with pytest.raises(tiller.TillerError, match="only 4 preferences; tiller dpo"):
        tiller.kto(model=models["gpt2"], data=tiny.pairs(4))


def test_without_a_judge_the_best_has_the_lowest_held_out_loss(models):
    options = {"eval_prompts": tiny.prompts(2, 9), "eval_every": 1, "held_out": 0.2, "lora_rank": 2}
    result = tiller.kto(model=models["gpt2"], data=labels(80), **options)
    assert result.best["eval_loss"] == min(line["eval_loss"] for line in tiny.log(result.run))
    assert tiller.merge(f"{result.run}@best", out="merged")
