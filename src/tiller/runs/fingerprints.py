"""Digests of the models, rewards and files that a run was given, by which `resume` knows that they have not changed."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.functions import is_function_name
from tiller.runs.models import locate_model
from tiller.settings.options import as_list

MODELS = "model", "ref_model", "init", "reward_backbone"
REWARDS = "reward", "judge", "teacher", "truth", "tool", "env"
BLOCK, MOST_BLOCKS = 2**18, 64
"""A larger file is sampled evenly. Training changes weights all through it."""


def fingerprints_of(settings: Mapping[str, Any]) -> dict[str, list[str | None]]:
    """Hash each model, reward and function file that the settings name, giving a list for each option.

    An object from Python has None. An agent's environment is left out, since it is pinned where it is opened.
    """
    return {
        option: [_of_a_name(each, "reward" if option in REWARDS else "policy") for each in as_list(settings[option])]
        for option in (*MODELS, *REWARDS)
        if settings.get(option) is not None and (option != "env" or is_function_name(settings[option]))
    }


def _of_a_name(name: object, part: str) -> str | None:
    if not isinstance(name, str):
        return None
    digest = hashlib.sha256()
    if is_function_name(name):
        file, _, function = name.rpartition(":")
        files, words = [Path(file)], function
    else:
        files, words = [], name.partition("#")[0]  # a hub name, a check or a server, but never its token
        with suppress(TillerError, OSError):
            if (folder := Path(locate_model(name, part)[0])).is_dir():
                files, words = sorted(folder.glob("*.safetensors")), ""
    digest.update(words.encode())
    for path in filter(Path.is_file, files):
        with path.open("rb") as file_:
            size = path.stat().st_size
            for start in range(0, size, max(BLOCK, size // MOST_BLOCKS)):
                file_.seek(start)
                digest.update(file_.read(BLOCK))
    return digest.hexdigest()
