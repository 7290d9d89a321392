"""The sampler for GPUs, with a recording of its operations standing in for a CUDA graph."""

import random

import pytest
import tiny
import torch
from far_device import far_device
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tiller.language.generation.sampler import LocalSampler, noise_for
from tiller.language.kernels import cuda_graph
from tiller.language.models.compute import Compute
from tiller.language.models.trainable import TrainableModel, load_decoder
from tiller.training.seeds import seeded


class Recording(TorchDispatchMode):
    """As a graph does, it keeps the very tensors that it saw, reads no number back, and leaves no trace."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.name() in ("aten::_local_scalar_dense", "aten::nonzero"):
            raise RuntimeError("a graph cannot read a number back")
        if function.overloadpacket.__name__.endswith("_"):
            self.overwritten.append((args[0], args[0].clone()))
        self.calls.append((function, args, kwargs or {}, result := function(*args, **kwargs or {})))
        return result

    def replay(self, output):
        now, self.replays = {}, self.replays + 1

        def current(tensor):
            return now.get(id(tensor), tensor)

        for function, args, kwargs, result in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, current, (args, kwargs))
            now |= zip(map(id, tree_leaves(result)), tree_leaves(function(*args, **kwargs)), strict=True)
        return now[id(output)]


@pytest.fixture
def graphs(monkeypatch):
    captured = []

    def capture(step, pool):
        with Recording() as recording:
            output = step()
        for tensor, before in reversed(recording.overwritten):
            tensor.copy_(before)
        captured.append(recording)
        return lambda: recording.replay(output), pool

    monkeypatch.setattr(cuda_graph, "capture", capture)
    monkeypatch.setattr(cuda_graph, "can_replay", lambda device: True)
    return captured


def prompts_of(seed):
    rng = random.Random(seed)
    return [each for _ in range(9) for each in [tuple(rng.choices(range(6, 99), k=rng.randint(1, 9)))] * 3]


@pytest.mark.parametrize(("name", "rank"), [("llama", 0), ("llama", 2), ("gpt2", 0), ("windowed", 0)])
def test_graphs_are_kept_and_draw_from_the_new_weights(models, name, rank, graphs, monkeypatch):
    policy = TrainableModel(models[name], tiny.CPU, rank, 0)
    policy.decoder.encoder.stop_tokens += range(100, 108)
    sampler, counts = LocalSampler(policy.decoder), []
    for batch in 0, 1, 0:
        asked = prompts_of(batch), noise_for(27, 50, seeded(batch, "noise")), 1.0
        expected = sampler.sample(*asked)
        with monkeypatch.context() as patch:
            patch.setattr(Compute, "fixed_shapes", True)
            found = sampler.sample(*asked)
        assert found.continuations == expected.continuations
        assert_close(found.log_probs, expected.log_probs, atol=1e-4, rtol=0)
        counts.append(graphs[0].replays)
        for weight in filter(lambda each: each.requires_grad, policy.parameters()):
            weight.data += 1e-3 * torch.randn(weight.shape, generator=seeded(batch, "update"))
    assert len(graphs) > 1 and 0 < counts[0] < counts[1] < counts[2]


def test_finished_replies_stop_running_and_the_host_is_seldom_waited_for(models):
    with far_device() as far:
        decoder, rows = load_decoder(models["llama"], Compute(far.device, False, 512)), []
        decoder.encoder.stop_tokens += range(100, 108)
        decoder.model.get_input_embeddings().register_forward_hook(lambda _, given, __: rows.append(given[0].numel()))
        before = far.waits
        drawn = LocalSampler(decoder).sample(prompts_of(0), noise_for(27, 100, seeded(0, "noise")), 1.0)
    assert drawn.mask.shape[1] > 48 and rows[1] == 27 and rows[-1] == 8
    assert far.waits - before <= len(rows) / 16 + 4


def test_a_fast_path_that_fails_on_the_device_gives_way_to_the_plain_one(models, monkeypatch, capsys):
    def fail(*args):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr("tiller.language.kernels.decoding.masked_attention", fail)
    with far_device() as far:
        decoder = load_decoder(models["llama"], Compute(far.device, False, 512))
        drawn = LocalSampler(decoder).sample(prompts_of(0)[:3], noise_for(3, 4, seeded(0, "noise")), 1.0)
        assert_close(decoder.score(drawn.continuations).log_probs.cpu(), drawn.log_probs[drawn.mask], atol=1e-4, rtol=0)
    assert not decoder.packed and "fails on this device (no kernel image" in capsys.readouterr().err
