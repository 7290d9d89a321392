"""`--config`: a TOML or JSON file of options, for one command or with a section for each."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.settings.catalogue import COMMANDS
from tiller.settings.options import Settings

OTHER_NAMES = {"sft_model": "model", "reward_model": "reward", "learning_rate": "lr"}


def with_config(kind: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """What is `given` wins over the command's section, and that over the options above the first section."""
    if given.get("config") is None:
        return dict(given)
    path = Path(given["config"])
    shared = _by_option(_read(path))
    sections = {name: shared.pop(name) for name in COMMANDS if isinstance(shared.get(name), dict)}
    known = {option.name for each in COMMANDS.values() for option in each.options()}
    for name in shared.keys() - known:
        if sections or isinstance(shared[name], dict):
            hint = "".join(
                f"; did you mean {each}?" for each in difflib.get_close_matches(name, [*COMMANDS, *known], 1)
            )
            raise TillerError(f"{path} has {name!r}, which is no command and no option of one{hint}")
    if sections:
        shared = {option.name: shared[option.name] for option in kind.options() if option.name in shared}
    return {**shared, **_by_option(sections.get(kind.command, {})), **given, "config": None}


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise TillerError(f"cannot read the config file {path}: {error}") from None
    if not isinstance(content, dict):
        raise TillerError(f"{path} must hold one object of option names and values")
    return content


def _by_option(content: Mapping[str, Any]) -> dict[str, Any]:
    names = {key: key.strip().lower().replace("-", "_") for key in content}
    return {OTHER_NAMES.get(names[key], names[key]): value for key, value in content.items()}
