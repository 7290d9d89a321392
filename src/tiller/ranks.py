"""The processes of a `torchrun` job, which are called ranks. Outside such a job there is one rank.

Every rank knows the whole batch and works on a share of it, so apart from rounding, results do not depend on how many
there are. A function that exchanges values must be called by every rank, in the same order.
"""

import atexit
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from tiller.errors import RewardError, TillerError, first_line

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
LOST_TOUCH = re.compile(r"Connection (closed|reset)|Broken pipe|Timed out|remote process exited", re.IGNORECASE)
count, own = 1, 0
_thread = threading.local()


def launched() -> int:
    """Return how many processes torchrun started, or 1 without torchrun."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def leads() -> bool:
    """Whether this is the first rank, which alone writes files."""
    return own == 0


def speaks() -> bool:
    """Whether this process prints the result, which it does after it has left the others."""
    return launched() == 1 or os.environ["RANK"] == "0"


@contextmanager
def joined() -> Iterator[None]:
    """Connect to the job's other ranks for the length of the block, and explain the error if one of them dies."""
    global count, own
    if launched() == 1:
        yield
        return
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()  # Windows has none
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        # Its threads would outlive the interpreter, and now and then abort a job that had finished.
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    count, own = distributed.get_world_size(), distributed.get_rank()
    try:
        yield
        wait()
    except RuntimeError as error:
        if not LOST_TOUCH.search(str(error)):
            raise
        raise TillerError(
            "another process of this job has died or cannot be reached; "
            f"fix that, then run tiller resume under torchrun ({first_line(error)[:160]})"
        ) from None
    finally:
        count, own = 1, 0


def channel_for_a_thread() -> Callable[[], None]:
    """Open a second channel between the ranks, so that another thread's messages do not mix with this one's.

    Returns:
        A function that the other thread must call before it exchanges anything.
    """
    from torch import distributed

    group = distributed.new_group(backend="gloo") if count > 1 else None
    return lambda: setattr(_thread, "group", group)


def add_up(value: "Tensor") -> "Tensor":
    """Sum a tensor over the ranks in place, and return it."""
    if count > 1:
        from torch import distributed

        distributed.all_reduce(value, group=getattr(_thread, "group", None))
    return value


def gather(value: Any) -> list[Any]:
    """Return every rank's value, in the ranks' order. It travels as JSON, since torch's own way is pickle."""
    if count == 1:
        return [value]
    import torch

    data = json.dumps(value).encode()
    sizes = add_up(len(data) * (torch.arange(count) == own)).tolist()
    pieces = (joint := torch.zeros(sum(sizes), dtype=torch.uint8)).split(sizes)
    pieces[own].copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
    add_up(joint)
    return [json.loads(piece.numpy().tobytes()) for piece in pieces]


def gather_results(work: Callable[[], Any]) -> list[Any]:
    """Call `work` on each rank and `gather` the results.

    A `RewardError` on one rank is raised on all of them, so that they can save a checkpoint together.
    """
    if count == 1:
        return [work()]
    try:
        outcome = {"result": work()}
    except RewardError as error:
        outcome = {"error": str(error)}
    outcomes = gather(outcome)
    if errors := [each["error"] for each in outcomes if "error" in each]:
        raise RewardError(errors[0])
    return [each["result"] for each in outcomes]


def add_up_named(values: dict[str, float]) -> dict[str, float]:
    """Sum each named number over the ranks. A rank that lacks a name adds 0."""
    every = gather(values)
    return {name: sum(each.get(name, 0.0) for each in every) for some in every for name in some}


def anyone(holds: bool) -> bool:
    """Whether the condition holds on any rank."""
    return any(gather(holds))


def wait() -> None:
    """Block until every rank has got this far."""
    gather(None)


def share(total: int, rank: int | None = None) -> slice:
    """Return the slice of `total` things that a rank works on, which by default is this rank."""
    rank = own if rank is None else rank
    return slice(total * rank // count, total * (rank + 1) // count)


def share_out(examples: Sequence[T], cut: Callable[[Sequence[T]], list[list[T]]]) -> list[tuple[list[T], bool]]:
    """Take this rank's share of the examples, and `cut` it into micro-batches.

    A sharded model needs every rank in every pass. So a rank with fewer micro-batches than the others gets extra ones,
    whose results must be ignored.

    Returns:
        Each micro-batch, with whether it counts.
    """
    return _in_step([cut(examples[share(len(examples), rank)]) for rank in range(count)])


def deal_out(batches: Sequence[list[T]]) -> list[tuple[list[T], bool]]:
    """Give whole micro-batches to the ranks in turn, and return this rank's as `share_out` does.

    Rounding depends on what else is in a micro-batch. These are the same for any number of ranks, so the results are
    equal to the last bit. `share_out` spreads a small batch more evenly.
    """
    return _in_step([batches[rank::count] for rank in range(count)])


def _in_step(by_rank: Sequence[Sequence[list[T]]]) -> list[tuple[list[T], bool]]:
    """Pad this rank's micro-batches to the largest number that any rank has."""
    longest = max(by_rank, key=len)
    return [(part, True) for part in by_rank[own]] + [(part[:1], False) for part in longest[len(by_rank[own]) :]]
