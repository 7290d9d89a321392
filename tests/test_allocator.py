import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import time, psutil
from tiller import allocator

def held():
    return psutil.Process().memory_info().rss // 2**20 - start

def use(megabytes):
    return len(b"x" * (megabytes * 2**20))

allocator.SPARE_BYTES, allocator.SECONDS_BETWEEN_LOOKS = 100 * 2**20, 0.01
start = psutil.Process().memory_info().rss // 2**20
use(200)
print(held())
allocator.keep_freed_memory()
deadline = time.monotonic() + 30
while held() > 10 and time.monotonic() < deadline:
    time.sleep(0.01)
print(held())
time.sleep(0.2)
use(50)
time.sleep(0.2)
print(held())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_freed_memory_is_kept_only_up_to_a_limit():
    with_no_limit = os.environ | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=with_no_limit, text=True)
    unlimited, over_the_limit, under_the_limit = map(int, printed.split())
    assert unlimited > 190
    assert over_the_limit <= 10
    assert under_the_limit > 40
