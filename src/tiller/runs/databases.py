"""Opening an SQLite file so that several processes can share it, on whatever disk it lies.

Nothing but SQLite may open such a file. POSIX drops all of a process's locks on a file when any one descriptor of it
is closed, and the next process then takes the write-ahead log for abandoned, and deletes it.
"""

import os
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import psutil

from tiller.errors import TillerError

SECONDS_TO_WAIT, SECONDS_FOR_A_SWITCH = 120, 10
WITH_LOCKS = "nfs nfs4 cifs smb3 smbfs afpfs lustre gpfs ceph glusterfs beegfs wekafs panfs 9p drvfs virtiofs grpcfuse"
WITHOUT_LOCKS = "sshfs rclone s3fs gcsfuse goofys mountpoint-s3 blobfuse blobfuse2 drive davfs webdav afs vboxsf"
LOCKS_OFF = {"nolock", "nolocks", "locallocks", "local_lock=all", "local_lock=posix", "nobrl", "localflock", "noflock"}
_pauses = random.SystemRandom()  # ranks are seeded alike, and must not retry in step


class Disk(NamedTuple):
    kind: str
    is_shared: bool
    """Other machines may see it. They share no memory, which a write-ahead log needs."""
    has_locks: bool
    """A lock that one of them takes holds for all."""


def disk_of(path: Path) -> Disk:
    path = path.resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if path.is_relative_to(each.mountpoint)]
    if not mounts:
        return Disk("unknown", is_shared=bool(path.drive), has_locks=True)  # Windows lists no \\server\share
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    kind, options = mount.fstype.lower().removeprefix("fuse."), set(mount.opts.split(","))
    if kind in WITHOUT_LOCKS.split() or options & LOCKS_OFF:
        return Disk(kind, is_shared=True, has_locks=False)
    return Disk(kind, is_shared=kind in WITH_LOCKS.split() or "remote" in options, has_locks=True)


def why_not_writable(path: Path) -> str:
    """Say why a database at `path` cannot safely be written to, or return "" if it can."""
    if not (disk := disk_of(path)).has_locks:
        return f"it is on a network disk ({disk.kind}) whose locks do not keep writers apart; use a local disk"
    if not all(os.access(each, os.W_OK) for each in (path, path.resolve().parent) if each.exists()):
        return "you may not write to it, or to its folder"
    return ""


def is_database(path: Path) -> bool:
    """Say whether a file is an SQLite database, even a damaged one. Only SQLite opens it to see."""
    if not path.is_file():
        return False
    try:
        with closing(_open(path, "mode=ro&immutable=1")) as db:
            return bool(db.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT


def is_damage(error: BaseException | None) -> bool:
    """Say whether an error means that a database's file is corrupt."""
    is_no_text = isinstance(error, sqlite3.OperationalError) and str(error).startswith("Could not decode")
    return is_no_text or (getattr(error, "sqlite_errorcode", 0) or 0) & 0xFF == sqlite3.SQLITE_CORRUPT


def connect(path: Path) -> sqlite3.Connection:
    """Open a database for writing, and make it if need be.

    A new file on a local disk gets a write-ahead log, so that readers never keep a writer waiting. On a shared disk it
    has a rollback journal, and keeps that wherever it goes, since another machine may have it open.
    """
    is_shared, began = disk_of(path).is_shared, time.monotonic()
    while True:  # SQLite does not wait for the lock that a change of journal needs
        db = _open(path, "mode=rwc", seconds=0)
        try:
            _choose_journal(db, is_shared)
            break
        except sqlite3.Error as error:
            if is_damage(error):  # the caller will meet it too, and may still read some of the file
                break
            db.close()
            waited = time.monotonic() - began
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > SECONDS_TO_WAIT:
                raise
        if is_shared and waited > SECONDS_FOR_A_SWITCH and _beside(path, "-wal").exists():
            raise TillerError(f"{path} is on a network disk, and in use on another machine; run this command there")
        time.sleep(_pauses.uniform(0.005, 0.05))
    db.execute(f"PRAGMA busy_timeout = {1000 * SECONDS_TO_WAIT}")
    return db


def private_copy(path: Path) -> sqlite3.Connection:
    """Open a temporary copy of a database that cannot be written to. SQLite deletes the copy when it is closed."""

    def state() -> tuple[int, bool]:
        return path.stat().st_mtime_ns, any(_beside(path, ending).exists() for ending in ("-wal", "-journal"))

    before = _, is_in_use = state()
    if not (is_in_use and disk_of(path).is_shared):
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        with closing(_open(path, "mode=ro" if is_in_use else "mode=ro&immutable=1")) as db:
            db.backup(copy)
        if is_in_use or state() == before:
            return copy
        copy.close()
    raise TillerError(f"{path} is in use elsewhere, and cannot be read safely from here until that command has ended")


def wipe_free_space(db: sqlite3.Connection, path: Path) -> None:
    """Rewrite a database and empty its log, so that what was deleted is gone from their bytes."""
    db.execute("VACUUM")
    began = time.monotonic()
    # SQLite waits for readers and writers itself, but gives up at once if another connection is checkpointing.
    while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() - began > SECONDS_TO_WAIT:
            raise TillerError(f"a reader keeps old pages of {path} alive; close it, and erase again")
        time.sleep(_pauses.uniform(0.005, 0.05))


def _open(path: Path, options: str, seconds: float = SECONDS_TO_WAIT) -> sqlite3.Connection:
    address = f"file:{quote(os.fsencode(path.resolve()))}?{options}"
    return sqlite3.connect(address, seconds, isolation_level=None, check_same_thread=False, uri=True)


def _beside(path: Path, ending: str) -> Path:
    return Path(f"{path.resolve()}{ending}")


def _choose_journal(db: sqlite3.Connection, is_shared: bool) -> None:
    if is_shared:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # an old log is then read with no shared memory
        db.execute("PRAGMA journal_mode = DELETE")
        db.execute("PRAGMA locking_mode = NORMAL")
    is_new = not db.execute("PRAGMA page_count").fetchall()[0][0]  # this read also ends the exclusive lock
    if is_new and not is_shared:
        db.execute("PRAGMA journal_mode = WAL")
