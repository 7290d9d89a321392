"""The processes of a `torchrun` job. Outside one, everything here acts as for a single process.

Every rank knows the whole batch and works on a share of it, so results do not depend on how many there are.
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
    """How many processes torchrun started."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def leads() -> bool:
    """Whether this is the rank that writes."""
    return own == 0


def speaks() -> bool:
    """Whether this process prints the result, which it does after it has left the others."""
    return launched() == 1 or os.environ["RANK"] == "0"


@contextmanager
def joined() -> Iterator[None]:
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


def line_for_a_thread() -> Callable[[], None]:
    """Returns what another thread must call first, so that its messages are not taken for this one's."""
    from torch import distributed

    group = distributed.new_group(backend="gloo") if count > 1 else None
    return lambda: setattr(_thread, "group", group)


def add_up(value: "Tensor") -> "Tensor":
    """Sum over the ranks, in place."""
    if count > 1:
        from torch import distributed

        distributed.all_reduce(value, group=getattr(_thread, "group", None))
    return value


def gather(value: Any) -> list[Any]:
    """Every rank's value, in order. It travels as JSON, since torch's own way is pickle."""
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
    """If a reward fails on one rank it fails on all, so that they can save together."""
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
    every = gather(values)
    return {name: sum(each.get(name, 0.0) for each in every) for some in every for name in some}


def anyone(holds: bool) -> bool:
    return any(gather(holds))


def wait() -> None:
    gather(None)


def share(total: int, rank: int | None = None) -> slice:
    rank = own if rank is None else rank
    return slice(total * rank // count, total * (rank + 1) // count)


def share_out(examples: Sequence[T], cut: Callable[[Sequence[T]], list[list[T]]]) -> list[tuple[list[T], bool]]:
    """This rank's micro-batches, each with whether it counts.

    A sharded model needs every rank in every pass, so one with fewer than the others repeats an example to no effect.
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
