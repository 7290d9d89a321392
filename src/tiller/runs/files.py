"""Writes that a kill or a full disk cannot leave half done."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from tiller import ranks
from tiller.errors import TillerError

DRAFTS = ".tiller-draft"


@contextmanager
def atomic(target: Path, new: bool = False) -> Iterator[Path]:
    """Write a file or folder as `drafted` does, from every rank at once. Only the first rank's draft is kept."""
    if ranks.leads():
        with drafted(target, new) as draft:
            yield draft
    else:  # it goes through the same motions, since a sharded model is saved by all ranks together
        with TemporaryDirectory() as scratch:
            yield Path(scratch, target.name)


@contextmanager
def drafted(target: Path, new: bool = False) -> Iterator[Path]:
    """Yields a path to write a file or a folder at. It takes `target`'s name only once it is whole and on disk.

    A `new` one replaces nothing, even if another command has made `target` meanwhile.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    sweep_drafts(target.parent)
    workplace = Path(mkdtemp(DRAFTS, ".", target.parent))
    draft = workplace / "draft" / target.name
    try:
        with FileLock(workplace / "lock"):
            draft.parent.mkdir()
            yield draft
            for file in draft.rglob("*") if draft.is_dir() else [draft]:
                if file.is_file():
                    with file.open("rb+") as written:
                        os.fsync(written.fileno())
            if new:
                _deliver_new(draft, target)
            else:
                if target.is_dir() and draft.is_dir():  # a folder cannot be renamed over another
                    (workplace / "former").mkdir()
                    target.replace(workplace / "former" / target.name)
                draft.replace(target)
    except Exception as error:
        if "(os error" in str(error):  # from safetensors or tokenizers, which raise kinds of their own
            raise OSError(f"cannot write {target}: {error}") from None
        raise
    finally:
        _clear(workplace)


def sweep_drafts(folder: Path) -> None:
    """Remove the drafts of commands that were killed. A living one locks its draft before it begins it."""
    for workplace in {each.parent for each in folder.glob(f".*{DRAFTS}/*") if each.is_dir()}:
        with suppress(OSError):  # as when the lock is taken, or the draft is another user's
            with FileLock(workplace / "lock", timeout=0):
                pass
            _clear(workplace)


def _deliver_new(draft: Path, target: Path) -> None:
    try:
        if draft.is_dir():
            with suppress(FileNotFoundError):
                target.rmdir()
            draft.rename(target)
        else:
            target.touch(exist_ok=False)
            draft.replace(target)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        raise TillerError(f"another command has made {target} meanwhile; choose another --out") from None


def _clear(workplace: Path) -> None:
    """A folder that was moved aside, and then not replaced, goes back."""
    for former in workplace.glob("former/*"):
        if (workplace / "draft" / former.name).exists() and not (workplace.parent / former.name).exists():
            former.replace(workplace.parent / former.name)
    shutil.rmtree(workplace, ignore_errors=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. Only the first rank does so."""
    if not ranks.leads():
        return
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    """Write a JSON file whole or not at all. Only the first rank's is kept."""
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object that Tiller wrote, and refuse it if its "format" is above `newest`."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        too_new = content["format"] > newest
    except (ValueError, KeyError, TypeError) as error:
        raise TillerError(f"{path} is damaged, or was not written by Tiller ({error})") from None
    if too_new:
        raise TillerError(
            f"{path} has format {content['format']}, and this Tiller reads up to {newest}; upgrade Tiller"
        )
    return content


def cache_folder() -> Path:
    """Return `TILLER_CACHE`, or else Tiller's folder in the user's cache."""
    return Path(os.environ.get("TILLER_CACHE") or user_cache_path("tiller"))


def is_writable(folder: Path) -> bool:
    """Say whether this user may make files in an existing folder."""
    return os.access(folder, os.W_OK)
