"""`tiller undo`."""

from pathlib import Path

from tiller.errors import TillerError, brief
from tiller.feedback.store.connection import Store
from tiller.feedback.store.undoing import undo
from tiller.result import Result
from tiller.settings.feedback import Undo


def main(settings: Undo) -> Result:
    if settings.source is None and settings.labeller is None and settings.last is None:
        raise TillerError("say what to undo, with --source, --labeller or --last")
    names = (
        None if settings.source is None else [str(settings.source), str(Path(settings.source).expanduser().resolve())]
    )
    with Store(Path(settings.store).expanduser()) as store:
        undone, kept = undo(store, settings.labeller, names, settings.last)
        if not undone and not kept:
            sources, labellers = brief(list(store.sources()), 300), brief(store.labellers(), 300)
            raise TillerError(f"nothing that stands matches; the sources are {sources}, the labellers {labellers}")
        return Result({"undone": undone, "held_by_other_sources": kept, "in_store": store.count()})
