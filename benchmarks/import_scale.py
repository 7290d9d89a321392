"""The time and peak memory of `tiller import`: python benchmarks/import_scale.py [ROWS...]."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORDS = "the river city music old light garden story small winter road open paper green market letter morning"


def measure(count: int) -> str:
    rng, words = random.Random(0), WORDS.split()
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "pairs.jsonl")
        with data.open("w") as file:
            for _ in range(count):
                texts = {name: " ".join(rng.choices(words, k=30)) for name in ("prompt", "chosen", "rejected")}
                file.write(json.dumps(texts) + "\n")
        began = time.perf_counter()
        command = [sys.executable, "-m", "tiller", "import", data, "--store", Path(folder, "feedback.db")]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return f"| {count:,} | {time.perf_counter() - began:.1f} | {peak / 1e6:.0f} |"


if __name__ == "__main__":
    print("| Preferences | Seconds | Peak MB |\n|---|---|---|")
    for rows in sys.argv[1:] or [100_000, 1_000_000]:
        print(measure(int(rows)), flush=True)
