"""A model that is given from Python as an object is saved to a folder, which then stands in for it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from tiller import ranks
from tiller.errors import TillerError
from tiller.runs.folder import Run
from tiller.settings.options import Settings, Takes, as_list

S = TypeVar("S", bound=Settings)
BACKBONES = "model", "reward_backbone"
"""Elsewhere a reward model from `load_reward` serves as it is."""


@contextmanager
def by_name(settings: S, run: Run | None = None) -> Iterator[S]:
    """A `run` keeps its copies, since it must resume from the very weights that it began with."""
    options = [each.name for each in settings.options() if each.takes(Takes.NAME) or each.takes(Takes.FILE)]
    given = {name: getattr(settings, name) for name in options}
    given = {name: value for name, value in given.items() if any(_is_a_model(name, each) for each in as_list(value))}
    if not given:
        yield settings
        return
    with TemporaryDirectory() as temporary:
        folder = run.path / "inputs" if run else Path(temporary)
        is_new, made = not folder.exists(), [each for each in folder.parents if not each.exists()]
        try:
            for name, value in given.items():
                parts = [_named(name, each, folder / f"{name}-{at}") for at, each in enumerate(as_list(value))]
                given[name] = parts if isinstance(value, list | tuple) else parts[0]
            ranks.wait()
            if run:
                run.settings.update(given)
            yield replace(settings, **given)
        finally:
            if run and is_new and not (run.path / "config.json").exists() and ranks.leads():  # it never began
                shutil.rmtree(folder, ignore_errors=True)
                for each in made:
                    with suppress(OSError):
                        each.rmdir()


def _is_a_model(option: str, value: Any) -> bool:
    return hasattr(value, "save_pretrained") or (option in BACKBONES and hasattr(value, "readout"))


def _named(option: str, value: Any, folder: Path) -> Any:
    if not _is_a_model(option, value):
        return value
    if ranks.leads():
        (_save_with_a_tokenizer if hasattr(value, "save_pretrained") else type(value).save)(value, folder)
    return str(folder)


def _save_with_a_tokenizer(given: Any, folder: Path) -> None:
    """`given` is a model of transformers or peft, or a pipeline, which brings its own tokenizer."""
    from tiller.language.models import loading

    model, tokenizer = (given.model, given.tokenizer) if hasattr(given, "tokenizer") else (given, None)
    if not hasattr(model, "state_dict"):
        raise TillerError(f"a {type(given).__name__} is no model")
    try:
        tokenizer = tokenizer or loading.load_tokenizer(model.name_or_path or "/", trust_remote_code=False)
    except TillerError:
        raise TillerError(
            f"this {type(model).__name__} does not say where its tokenizer is; "
            "give transformers.pipeline(TASK, model, tokenizer=...) in its place"
        ) from None
    with loading.quiet():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
