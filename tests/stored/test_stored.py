"""What a release stored opens, whole, in this one."""

import json
import shutil
from pathlib import Path

import make
import pytest

import tiller


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("format-*.zip")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_it_opens_says_the_same_and_goes_on(archive):
    shutil.unpack_archive(archive)
    now, then_read = make.readings(), json.loads(Path("readings.json").read_text())
    for name, then in then_read.items():
        assert now[name] == (then if name == "align" else pytest.approx(then, abs=1e-3)), name
    assert tiller.export("feedback.db", out="again.jsonl").rows == 32
    for export in "export.jsonl", "export.csv":
        assert tiller.import_feedback(export, store="feedback.db").duplicates == 32
    for run in sorted(make.LENGTHS.keys() & then_read.keys()):
        steps = make.LENGTHS[run]
        before = Path(run, "metrics.jsonl").read_text()
        assert tiller.resume(run, steps=2 * steps)["steps"] >= 2 * steps
        assert Path(run, "metrics.jsonl").read_text().startswith(before)
