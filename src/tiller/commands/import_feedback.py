"""`tiller import`."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tiller.commands.demonstrating import demonstrate
from tiller.console import notice, progress
from tiller.errors import TillerError
from tiller.feedback.files.sources import source_name
from tiller.feedback.reading.inputs import sources, stream
from tiller.feedback.reading.selection import select
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.reading.trying import Advice
from tiller.feedback.records import Judgement, Origin, tidy_name
from tiller.feedback.store.adding import Added
from tiller.feedback.store.connection import Store
from tiller.feedback.wording import in_plain_words
from tiller.language.critiques.judgements import Critiques
from tiller.monitoring.summary import as_text
from tiller.result import Result
from tiller.settings.feedback import Import
from tiller.settings.options import as_list

JUDGEMENTS_PREVIEWED = 5
Judgements = Iterator[Judgement[Any]]


def main(settings: Import) -> Result:
    if settings.scale and (len(settings.scale) != 2 or settings.scale[0] >= settings.scale[1]):
        raise TillerError("--scale takes the lowest and the highest rating, as in --scale 1 5")
    if settings.store is None and not settings.dry_run:
        raise TillerError("import needs --store: the store, which is made if need be")
    given = sources(settings.files)
    summaries = [ReadSummary(source_name(source)) for source in given]
    if settings.sheet and not any(".xlsx" in summary.source.lower() for summary in summaries):
        raise TillerError("--sheet is for workbooks, and none of these files is one")
    opened = [_open(source, settings, summary) for source, summary in zip(given, summaries, strict=True)]
    figures, preview = (
        _rehearse(opened, summaries, settings) if settings.dry_run else (_store(opened, summaries, settings), [])
    )
    for summary in summaries:
        for fault in summary.faults:
            notice(f"Skipped {fault}")
    understood = [str(summary) for summary in summaries]
    more = {"understood": understood, "mapping": [summary.as_json() for summary in summaries]}
    text = "\n\n".join([*understood, *preview, as_text(figures)])
    return Result({**figures, **more, **({"preview": preview} if settings.dry_run else {})}, text)


def _open(source: Any, settings: Import, summary: ReadSummary) -> Judgements:
    origin = Origin(tidy_name(settings.labeller), settings.given_by, licence=settings.licence)
    try:
        judgements = stream(source, settings, summary, demonstrate, origin=origin, read_times=True)
    except Advice as error:
        raise TillerError(error.with_command(_command(source, settings))) from None
    return select(judgements, settings.where)


def _command(source: Any, settings: Import) -> list[str]:
    """The command so far, as a dry run."""
    if not isinstance(source, str | Path):
        return []
    words = [
        "tiller",
        "import",
        str(source),
        *(["--store", str(settings.store)] if settings.store else []),
        "--dry-run",
    ]
    for name in "columns", "values", "better":
        words += [f"--{name}", *map("=".join, pairs.items())] if (pairs := getattr(settings, name)) else []
    for name in "ignore", "fill_down", "sheet", "encoding":
        words += [f"--{name.replace('_', '-')}", *given] if (given := as_list(getattr(settings, name))) else []
    return words


def _store(opened: Sequence[Judgements], summaries: Sequence[ReadSummary], settings: Import) -> dict[str, Any]:
    path, critiques = Path(str(settings.store)).expanduser().resolve(), Critiques(settings)

    def with_words(judgements: Judgements, summary: ReadSummary) -> Judgements:
        for judgement in judgements:
            try:
                yield critiques.with_words(judgement)
            except TillerError as error:
                summary.kinds[judgement.kind] -= 1
                summary.blame(error)

    batches = (
        critiques.with_ratings(_checked(with_words(judgements, summary), summary, summaries, settings))
        for judgements, summary in zip(opened, summaries, strict=True)
    )
    with Store(path, create=True) as store:
        added = store.add(batches, [summary.source for summary in summaries])
        held, by_file = store.count(), store.sources()
    _say_what_changed(added)
    for summary in summaries:
        if (
            (earlier := by_file.get(summary.source, 0) - summary.kinds.total()) > 0
            and not settings.describe
            and Path(summary.source).is_file()
        ):
            notice(
                f"The store also holds {earlier:,} judgements from an earlier reading of {summary.source}. "
                "If those were misread, undo this file with tiller undo --source, and import it again."
            )
    figures = {"imported": added.imported, "duplicates": added.duplicates, "skipped": _skipped(summaries)}
    described = {"critiques_rated_by_a_model": critiques.placed, "critiques_not_placed": critiques.unplaced}
    changes = {"updated": added.updated, "not_updated": added.not_updated}
    return {**figures, **changes, "in_store": held, "store": str(path), **(described if settings.describe else {})}


def _rehearse(
    opened: Sequence[Judgements], summaries: Sequence[ReadSummary], settings: Import
) -> tuple[dict[str, Any], list[str]]:
    preview: list[str] = []
    count = 0
    for judgements, summary in zip(opened, summaries, strict=True):
        checked = _checked(judgements, summary, summaries, settings)
        first = list(islice(checked, JUDGEMENTS_PREVIEWED))
        preview += map(in_plain_words, first)
        count += len(first) + sum(1 for _ in checked)
    return {"would_read": count, "skipped": _skipped(summaries), "imported": 0}, preview


def _checked(
    judgements: Judgements, summary: ReadSummary, summaries: Sequence[ReadSummary], settings: Import
) -> Judgements:
    """Shows progress, and at the end refuses bad rows, or an import that has found nothing."""
    with progress("import", None) as show:
        for count, judgement in enumerate(judgements, 1):
            yield judgement
            if count % 1000 == 0 or judgement.kind == "critique":
                show(count, "")
    if not (settings.skip_bad and summary.kinds):
        summary.require_no_faults("Nothing was imported." + " Fix these rows, or add --skip-bad." * bool(summary.kinds))
    if summary is summaries[-1] and not any(each.kinds for each in summaries):
        advice = "No row is judged. If another column judges them, name it, as in --columns rating=NAME or winner=NAME."
        raise TillerError("\n".join([*map(str, summaries), advice]))


def _skipped(summaries: Sequence[ReadSummary]) -> int:
    return sum(summary.bad + summary.unanswered for summary in summaries)


def _say_what_changed(added: Added) -> None:
    if added.unnamed:
        notice(
            f"{added.unnamed:,} votes name no labeller and equal another file's, so they were taken for duplicates. "
            "To keep other people's, set their file aside with tiller undo STORE --source FILE, and import it again "
            "with --labeller NAME or --columns labeller=NAME."
        )
    elif added.with_other_metadata:
        notice(
            f"{added.with_other_metadata:,} duplicates differ in their metadata from the judgements in the store. "
            "If other people gave them, say who, with --columns labeller=NAME or --labeller, and import them again."
        )
    for term, count in added.updated.items():
        notice(f"Updated --{term.replace('_', '-')} for {count:,} judgements that were already in the store.")
    for term, count in added.not_updated.items():
        notice(
            f"Did not update --{term.replace('_', '-')} for {count:,} judgements that are in the store with another. "
            "To change it, undo the file that brought them, and import again."
        )
