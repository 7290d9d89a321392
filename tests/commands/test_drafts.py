"""Two commands never share a draft, and a killed one's is cleared away."""

import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import tiller
from tiller.commands import export
from tiller.runs.files import drafted

KILLED = """
import os, pathlib
from tiller.runs.files import drafted
with drafted(pathlib.Path("out.txt")) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_of_two_exports_to_one_file_one_delivers_its_own_and_the_other_fails(monkeypatch):
    for name, count in ("slow.db", 2), ("quick.db", 5):
        tiller.import_feedback(tiny.pairs(count), store=name)
    usual = export.atomic

    def overtaken(*arguments, **options):
        monkeypatch.setattr(export, "atomic", usual)
        tiller.export("quick.db", out="all.jsonl")
        return usual(*arguments, **options)

    monkeypatch.setattr(export, "atomic", overtaken)
    with pytest.raises(tiller.TillerError, match="another command has made"):
        tiller.export("slow.db", out="all.jsonl")
    assert len(tiny.log(".", "all")) == 5


@pytest.mark.parametrize("is_a_folder", [False, True])
def test_drafts_that_overlap_stay_apart(is_a_folder):
    def write(draft, text):
        if is_a_folder:
            draft.mkdir()
        (draft / "part" if is_a_folder else draft).write_text(text)

    target = Path("out")
    delivered = target / "part" if is_a_folder else target
    with drafted(target) as first:
        write(first, "first")
        with drafted(target) as second:
            write(second, "second")
        assert delivered.read_text() == "second"
    assert delivered.read_text() == "first" and list(Path().iterdir()) == [target]


def test_the_next_write_removes_the_draft_of_a_killed_command():
    subprocess.run([sys.executable, "-c", KILLED])
    assert [path.read_text() for path in Path().rglob("out.txt")] == ["half"] and not Path("out.txt").exists()
    with drafted(Path("other.txt")) as draft:
        draft.touch()
    assert list(Path().iterdir()) == [Path("other.txt")]
