"""glibc returns each large freed block to the kernel, and pays page faults to get it back for the next tensor."""

import ctypes
import gc
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
SPARE_BYTES, SECONDS_BETWEEN_LOOKS = 2**30, 1.0
_tuned: list[ctypes.CDLL] = []


def keep_freed_memory() -> None:
    """For the command line only: a library should not retune its host's allocator."""
    if platform.libc_ver()[0] == "glibc" and not _tuned:
        _tuned.append(libc := ctypes.CDLL("libc.so.6"))
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        threading.Thread(target=_limit_what_is_kept, args=[libc], daemon=True).start()


def _limit_what_is_kept(libc: ctypes.CDLL) -> None:
    """An aligned tensor does not fit the hole that its twin left, so the heap can grow by a gradient on every step."""
    process, most_needed = psutil.Process(), 0
    while True:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        if process.memory_info().rss > most_needed + SPARE_BYTES:
            libc.malloc_trim(0)
            most_needed = max(most_needed, process.memory_info().rss)


def return_freed_memory() -> None:
    """Undoes that for large blocks. Each pass over quantised weights frees their full size, in blocks that fragment."""
    for libc in _tuned:
        libc.mallopt(M_MMAP_MAX, 2**16)
        libc.mallopt(M_MMAP_THRESHOLD, 2**22)


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """For work that builds many objects and keeps them all. The collector would go through them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
