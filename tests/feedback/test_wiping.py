import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from tiller.runs.databases import wipe_free_space


def test_a_wipe_waits_for_another_connections_checkpoint():
    path = Path("f.db")
    db, reader, other = (sqlite3.connect(path, isolation_level=None, check_same_thread=False) for _ in range(3))
    db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES ('secret')")
    reader.executescript("BEGIN; SELECT * FROM t")
    db.execute("DELETE FROM t")
    rivals = [threading.Thread(target=other.execute, args=["PRAGMA wal_checkpoint(FULL)"])]
    rivals += [threading.Timer(0.6, reader.close)]  # until then, the other checkpoint waits and holds its lock

    def get_in_first(statement):
        if "wal_checkpoint" in statement and not rivals[0].ident:
            for each in rivals:
                each.start()
            time.sleep(0.3)

    db.set_trace_callback(get_in_first)
    with closing(db):
        wipe_free_space(db, path)
        for each in rivals:
            each.join()
        assert not any(b"secret" in each.read_bytes() for each in Path().glob("f.db*"))
    other.close()
