"""Reading the feedback that a command's options name."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.sources import source_name
from tiller.feedback.formats.episodes import demonstrations
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.reading.judgements import read_judgements
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.selection import select
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import Clip, Judgement, Origin, Reply, T, as_meant, from_where_they_part
from tiller.runs.folder import Run, is_run
from tiller.settings.feedback import ReadingFeedback

ABOUT = {Reply: "text", Clip: "an environment"}
Demonstrate = Callable[[str, int], list[Clip]]
"""From a trained agent's run folder to so many episodes that it plays."""


class SourceRead(NamedTuple):
    """What a run needs in order to resume from one source."""

    source: Any
    content: Iterable[Mapping[str, Any]]
    """What was read of it, which must be the same when the run is resumed."""
    copy: Iterable[Mapping[str, Any]]
    """The rows to save in the run, if the source came from Python and has no file."""


def sources(value: Any) -> list[Any]:
    """List the sources in a data option, which holds one or several. A source is a name, or rows from Python."""
    several = isinstance(value, list | tuple) and value and all(isinstance(part, str | Path) for part in value)
    return [] if value is None else list(value) if several else [value]


def stream(
    source: Any, settings: ReadingFeedback, summary: ReadSummary, demonstrate: Demonstrate | None = None, **options: Any
) -> Iterator[Judgement[Any]]:
    """Read one source's judgements lazily.

    Args:
        summary: Is filled with what was understood, and with any bad rows, as the reading goes on.
        demonstrate: Plays a trained agent, whose run folder stands for demonstrations by it.
        options: Fields of `ReadOptions` that override the settings.
    """
    read_options = ReadOptions.among(vars(settings), **options)
    if not _names_a_run(source):
        return read_judgements(source, read_options, summary)
    if demonstrate is None:
        raise TillerError(f"{source} is a run, which holds no feedback about text; feedback about an agent needs --env")
    origin = Origin(f"the policy {Path(source).name}", "model", source=source, licence=read_options.origin.licence)
    found = [
        replace(each, origin=origin) for each in demonstrations(demonstrate(source, settings.demonstrations), source)
    ]
    summary.formats, summary.kinds["demonstration"] = ["a trained agent's episodes"], len(found)
    return iter(found)


def first_judgement(source: Any, settings: ReadingFeedback) -> Judgement[Any] | None:
    """Peek at what a source is about. Returns None if it cannot be read, which a full reading will explain."""
    with suppress(TillerError):
        return next(stream(source, settings, ReadSummary(source_name(source)), is_a_glance=True), None)
    return None


def read_feedback(
    run: Run | None,
    option: str,
    settings: ReadingFeedback,
    about: type[T],
    keep_unjudged: bool = False,
    demonstrate: Demonstrate | None = None,
) -> list[Judgement[T]]:
    """Read and select all the judgements in an option's sources, and tell the user what was understood.

    Args:
        run: Records the sources' fingerprints, and a copy of any that have no file.
        option: The name of the setting that holds the sources, such as "data".
        about: `Reply` or `Clip`. Judgements about the other are left out.
        keep_unjudged: Whether items that nobody judged are returned too, with the kind "unjudged".
        demonstrate: As in `stream`.
    """
    every: list[Judgement[Any]] = []
    read = []
    for source in sources(getattr(settings, option)):
        summary = ReadSummary(source_name(source))
        found = list(stream(source, settings, summary, demonstrate, purpose="items" if keep_unjudged else "verdicts"))
        summary.require_no_faults()
        if (reviews := sum("review" in each.value for each in found)) and not settings.include_reviews:
            notice(f"Left out {reviews} answers from blind reviews; --include-reviews uses them.")
            found = [each for each in found if "review" not in each.value]
        own = [each for each in found if isinstance(each.items[0], about)]
        if not own:
            raise TillerError(f"there is no feedback about {ABOUT[about]} in {summary}")
        if len(own) < len(found):
            summary.left_out[f"{len(found) - len(own)} judgements that are not about {ABOUT[about]}"] = None
        notice(f"Read {summary}")
        every += map(as_meant, own)
        read.append(SourceRead(source, map(_what_it_says, own), map(as_lossless, own)))
    pin_sources(run, option, read)
    if every and settings.where:
        total, every = len(every), list(select(every, settings.where))
        notice(f"--where keeps {len(every):,} of the {total:,}.")
    if run and read:
        run.note_licences(each.origin.licence for each in every)
    if about is Clip:
        return every
    return [from_where_they_part(each) if len(each.items) > 1 else each for each in every]  # type: ignore[misc]


def pin_sources(run: Run | None, option: str, read: Sequence[SourceRead]) -> None:
    """Record an option's sources and their fingerprints in the run. A resumed run refuses any that has changed."""
    if not (run and read):
        return
    names = []
    for at, (source, content, copy) in enumerate(read):
        key = f"{option}-{at}"
        names.append(str(source) if isinstance(source, str | Path) else run.keep_copy(key, copy))
        run.pin_data(key, names[-1], content)
    run.settings[option] = names[0] if len(names) == 1 else names


def _what_it_says(judgement: Judgement[Any]) -> dict[str, Any]:
    keys = [item.key for item in judgement.items]
    return {"kind": judgement.kind, "items": keys, **judgement.value, "by": judgement.origin.labeller}


def _names_a_run(source: Any) -> bool:
    if not isinstance(source, str):
        return False
    return is_run(Path(source if Path(source).exists() else source.rpartition("@")[0]))
