"""A store that several processes use at once, that lies on a network disk, or that is damaged."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from crowd import Crowd
from endpoint import endpoint
from pages import stored

import tiller
from tiller import TillerError
from tiller.feedback.store.connection import Store
from tiller.runs import databases

PAGE = 4096


def numbered(count):
    return [{"prompt": f"p{at}", "chosen": f"good {at}", "rejected": f"dull {at}"} for at in range(count)]


def prompts_in(path):
    return [each.items[0].prompt for each in stored(path)]


def journal_of(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA journal_mode").fetchone()[0]


@pytest.fixture
def mount(monkeypatch):
    def as_a_disk(kind, options="rw"):
        disk = SimpleNamespace(mountpoint=str(Path.cwd()), fstype=kind, opts=options)
        monkeypatch.setattr(databases.psutil, "disk_partitions", lambda all: [disk])

    return as_a_disk


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "journal"), [(0, "WAL"), (1, "DELETE")])
def test_random_commands_and_kills_beside_a_server_lose_nothing(seed, journal):
    with endpoint() as server:
        crowd = Crowd(Path.cwd(), random.Random(seed), server, journal)
        for _ in range(3 if journal == "WAL" else 1):
            crowd.play_a_round()
            assert crowd.faults() == {}
    assert len(crowd.answers) >= 3 and crowd.counts["commands"]


@pytest.mark.parametrize(
    "read",
    [
        lambda: tiller.show("f.db"),
        lambda: tiller.import_feedback("f.db", store="other.db"),
        lambda: tiller.import_feedback("f.db", store="f.db"),
        lambda: tiller.export("f.db", out="all.jsonl"),
        lambda: tiller.score(tiny.kindness, data="f.db"),
        lambda: tiller.erase("f.db", labeller="bo"),
    ],
)
def test_no_reading_of_a_store_drops_the_locks_that_this_process_holds(read):
    tiller.import_feedback(numbered(3), store="f.db", labeller="ann")
    tiller.import_feedback(tiny.pairs(1), store="f.db", labeller="bo")
    with Store(Path("f.db")):
        read()
        look = "import sqlite3; db = sqlite3.connect('f.db'); db.execute('SELECT 1 FROM items').fetchall(); db.close()"
        subprocess.run([sys.executable, "-c", look], check=True)
        assert Path("f.db-wal").exists()  # the last one to leave deletes it


def test_on_a_network_disk_nothing_is_shared_through_memory(mount):
    tiller.import_feedback(numbered(2), store="moved.db")
    assert journal_of("moved.db") == "wal"
    mount("nfs4")
    with endpoint() as server:
        for name in "moved.db", "new.db":
            tiller.import_feedback(numbered(3), store=name)
            assert tiller.label(name, teacher="llm:m", **server.options).in_store == 6
            assert journal_of(name) == journal_of(f"{name}.server-answers.sqlite") == "delete"


@pytest.mark.parametrize("disk", [("fuse.sshfs", "rw"), ("nfs", "rw,nolock")])
def test_a_disk_without_locks_is_read_and_never_written(mount, disk):
    tiller.import_feedback(numbered(2), store="f.db")
    before = Path("f.db").read_bytes()
    mount(*disk)
    assert prompts_in("f.db") == ["p0", "p1"]
    for write in lambda: tiller.import_feedback(numbered(3), store="f.db"), lambda: tiller.undo("f.db", last=1):
        with pytest.raises(TillerError, match="network disk"):
            write()
    assert Path("f.db").read_bytes() == before and list(Path().glob("f.db*")) == [Path("f.db")]


def test_several_ranks_may_not_write_a_store(cli, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    status, _, errors = cli("import", tiny.write_rows("a.jsonl", numbered(1)), "--store", "f.db")
    assert status == 2 and "torchrun" in errors and not Path("f.db").exists()


@pytest.mark.parametrize("seed", range(6))
def test_a_damaged_store_is_named_left_alone_and_recovered(seed):
    tiller.import_feedback(data := numbered(600), store="f.db")
    with closing(sqlite3.connect("f.db")) as db:
        query = "SELECT pageno, ncell FROM dbstat WHERE pagetype = 'leaf' AND name = ?"
        number, rows = random.Random(seed).choice(db.execute(query, [["judgements", "items"][seed % 2]]).fetchall())
    with Path("f.db").open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(random.Random(seed).randbytes(PAGE) if seed < 4 else bytes(PAGE))
    before = Path("f.db").read_bytes()
    for _ in range(2):
        with pytest.raises(TillerError, match=r"is damaged.*f\.recovered\.db"):
            tiller.show("f.db")
    kept = prompts_in("f.recovered.db")
    assert Path("f.db").read_bytes() == before and 600 - rows <= len(kept) < 600
    assert tiller.import_feedback(data, store="f.recovered.db").imported == 600 - len(kept)


def test_recovery_says_when_undone_judgements_may_stand_again():
    tiller.import_feedback(numbered(5), store="f.db")
    tiller.undo("f.db", last=2)
    with closing(sqlite3.connect("f.db")) as db:
        (number,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'undos'").fetchone()
    with Path("f.db").open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(bytes(PAGE))
    with pytest.raises(TillerError, match=r"record of undos is damaged too: [^.]*$"):
        tiller.show("f.db")


@pytest.mark.parametrize("spoilt", [b"good \xff", b'good "'])
def test_one_spoilt_reply_costs_only_its_own_judgement(spoilt):
    tiller.import_feedback(numbered(5), store="f.db")
    Path("f.db").write_bytes(Path("f.db").read_bytes().replace(b"good 3", spoilt))
    with pytest.raises(TillerError, match="is damaged"):
        tiller.export("f.db", out="all.jsonl")
    assert prompts_in("f.recovered.db") == ["p0", "p1", "p2", "p4"]


def test_a_store_that_was_cut_short_gives_back_its_beginning():
    tiller.import_feedback(numbered(300), store="f.db")
    size = Path("f.db").stat().st_size
    tiller.import_feedback(numbered(600), store="f.db")
    with Path("f.db").open("r+b") as file:
        file.truncate(size)
    with pytest.raises(TillerError, match="is damaged"):
        tiller.export("f.db", out="all.jsonl")
    assert len(prompts_in("f.recovered.db")) >= 300 and not Path("all.jsonl").exists()
