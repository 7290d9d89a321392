"""Writes that a kill or a full disk cannot leave half done."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from platformdirs import user_cache_path

from tiller import ranks
from tiller.errors import TillerError


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a folder at. It takes `target`'s name only once it is whole and on disk."""
    if not ranks.leads():  # it goes through the same motions, since a sharded model is saved by all ranks together
        with TemporaryDirectory() as scratch:
            yield Path(scratch, target.name)
        return
    draft, former = target.with_name(f".{target.name}.partial"), target.with_name(f".{target.name}.former")
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if target.is_dir() and draft.is_dir():  # a folder cannot be renamed over another
            remove(former)
            target.replace(former)
        draft.replace(target)
        remove(former)
    except Exception as error:
        if "(os error" in str(error):  # from safetensors or tokenizers, which raise kinds of their own
            raise OSError(f"cannot write {target}: {error}") from None
        raise
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if not ranks.leads():
        return
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object that Tiller wrote, unless its format is newer than this release knows."""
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
    return Path(os.environ.get("TILLER_CACHE") or user_cache_path("tiller"))


def is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK)
