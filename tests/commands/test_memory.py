from dataclasses import replace

import pytest
import tiny
import torch
from torch.testing import assert_close

import tiller
from tiller.language.models import memory
from tiller.language.models.chat import Continuation
from tiller.language.models.decoder import Decoder
from tiller.language.models.trainable import TrainableModel

TEXTS = [{"text": row["chosen"]} for row in tiny.pairs(40)]


@pytest.mark.parametrize("name", ["gpt2", "llama", "recurrent"])
def test_checkpointing_keeps_less_and_gives_the_same_gradient(models, name):
    replies, found = [Continuation((9, 8, 7), tuple(range(at, at + 40))) for at in range(4)], []
    for recompute in False, True:
        policy = TrainableModel(models[name], replace(tiny.CPU, recompute=recompute), 0, 0)
        kept = memory.bytes_kept(lambda policy=policy: policy.decoder.score(replies).log_probs)
        policy.decoder.score(replies).log_probs.sum().backward()
        found.append((kept, [weight.grad for weight in policy.parameters()]))
    assert found[1][0] < found[0][0] / 2
    assert_close(found[1][1], found[0][1])


@pytest.mark.parametrize("command", ["sft", "fit"])
def test_the_budget_that_is_found_follows_the_free_memory(models, monkeypatch, command):
    options = {"model": models["llama"], "data": TEXTS if command == "sft" else tiny.pairs(20), "epochs": 0.1}
    budgets = []
    for free in 1e8, 1e9:
        monkeypatch.setattr(memory, "free_memory", lambda device, free=free: free)
        run = getattr(tiller, command)(**options, find_token_budget=True).run
        budgets.append(tiller.runs.folder.Run.open(run).settings["token_budget"])
    assert budgets[1] / budgets[0] == pytest.approx(10, rel=0.1)


def test_running_out_of_memory_gives_advice_and_a_run_that_goes_on(models, monkeypatch):
    score = Decoder.score

    def needs_too_much(self, continuations):
        if torch.is_grad_enabled() and not self.compute.recompute:
            torch.empty(2**60, dtype=torch.uint8)
        return score(self, continuations)

    monkeypatch.setattr(Decoder, "score", needs_too_much)
    with pytest.raises(tiller.TillerError, match=r"out of memory.*tiller resume .* --gradient-checkpointing"):
        tiller.sft(model=models["gpt2"], data=TEXTS, out="run")
    assert tiller.resume("run", token_budget=128, gradient_checkpointing=True)["steps"] == 3
