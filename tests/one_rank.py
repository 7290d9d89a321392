"""One rank of a job whose other ranks are a fake process group, which allocates memory and sends nothing."""

import gc
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from unittest.mock import patch

import torch
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

from tiller import ranks


@contextmanager
def one_of(count):
    distributed.init_process_group("fake", rank=0, world_size=count, store=FakeStore())
    try:
        with patch.object(ranks, "count", count), patch.object(ranks, "gather", lambda value: [value]):
            yield
    finally:
        distributed.destroy_process_group()


def peak_of(work, folder):
    """The most bytes that tensors made by `work` held at once. The model's file is only mapped, and does not count."""
    mapped = Path(folder, "model.safetensors").stat().st_size
    gc.collect()  # or what earlier work left would be freed in here, and count against it
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(accumulate(change for change in changes if abs(change) != mapped))
