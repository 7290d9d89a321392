"""Judgements from any source, streamed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tiller.console import notice, notice_once
from tiller.errors import TillerError, brief
from tiller.feedback.files.options import FileOptions
from tiller.feedback.files.rows import BadCell, Row, spelling
from tiller.feedback.files.sources import Rows, open_rows, source_name
from tiller.feedback.formats.episodes import demonstrations, from_minari, from_npz, is_minari
from tiller.feedback.formats.lerobot import from_lerobot, is_lerobot
from tiller.feedback.formats.lossless import from_lossless, is_lossless
from tiller.feedback.mapping.advice import Unclear, caution, require_clear
from tiller.feedback.mapping.judgements import RowReader
from tiller.feedback.mapping.names import KNOWN
from tiller.feedback.parsing import cells
from tiller.feedback.parsing.clips import NEXT, OBSERVATION, episodes, located
from tiller.feedback.parsing.dates import moment
from tiller.feedback.reading.directions import turned, turned_objectives
from tiller.feedback.reading.mapped import MappedRows
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.reading.trying import advise
from tiller.feedback.records import Clip, Judgement, Origin, tidy_name
from tiller.feedback.store.connection import Store
from tiller.runs.databases import is_database

GIVERS = {
    "person": "person",
    "human": "person",
    "model": "model",
    "simulation": "simulation",
    "simulated": "simulation",
}


def read_judgements(source: Any, options: ReadOptions, summary: ReadSummary) -> Iterator[Judgement[Any]]:
    """Stream the judgements in a file, a store, a hub data set or rows from Python.

    A file that cannot be understood is refused at once. A bad row is noted in the summary, and the rest are still read,
    so that one message can name them all.
    """
    name, is_named = source_name(source), isinstance(source, str | Path)
    options = replace(options, origin=replace(options.origin, source=name))
    if is_named and is_database(Path(name)):
        summary.formats = ["a Tiller store"]
        return _counted(_with_terms(_stored(Path(name)), options), summary)
    if is_named and (recorded := _recorded(name)):
        summary.formats = ["episodes"]
        return _counted((replace(each, origin=options.origin) for each in recorded), summary)

    folder = Path(name).parent if is_named else Path()
    return judgements_in_rows(partial(open_rows, source), options, summary, folder)


def judgements_in_rows(
    rows: Callable[[FileOptions], Rows], options: ReadOptions, summary: ReadSummary, folder: Path = Path()
) -> Iterator[Judgement[Any]]:
    """Decide the columns' roles, and then stream the rows' judgements. Recordings are looked for in the `folder`."""

    def read(options: ReadOptions, own: ReadSummary) -> Iterator[Judgement[Any]]:
        files = options.for_files(KNOWN)
        mapped = MappedRows(rows(files), options, files, own)
        mapping, objectives = mapped.mapping, set[str]()
        if mapping.survey.columns and (options.purpose != "items" or not mapping.layouts):
            require_clear(mapping, own.source)
            objectives = set() if mapped.is_tillers_own else turned_objectives(mapping, options.better, own.source)
        needs_episodes = options.purpose == "verdicts" or set(mapping.used.values()).isdisjoint(NEXT)
        if needs_episodes and not mapping.has_verdicts and _is_a_log_of_steps(mapping.used):
            return _counted(_episodes(mapped, options, own, folder), own)
        if own is summary and not options.is_a_glance and (doubt := caution(mapping, own.source)):
            notice(doubt)
        reader = RowReader(mapping, folder, options.decimal or mapping.decimal)
        return _counted((turned(each, objectives) for each in _in_rows(mapped, reader, options, own)), own)

    try:
        return read(options, summary)
    except Unclear as unclear:
        raise advise(unclear, options, read) from None


def _recorded(name: str) -> Iterator[Judgement[Clip]] | None:
    if name.lower().endswith(".npz"):
        return from_npz(Path(name))
    if is_lerobot(name):
        return demonstrations(from_lerobot(Path(name)), name)
    return demonstrations(from_minari(name), name) if is_minari(name) else None


def _origin_of(row: Row, default: Origin) -> Origin:
    if row.cells.keys().isdisjoint(("labeller", "given_by", "licence")):
        return default
    stated = {part: tidy_name(row.text(part)) for part in ("labeller", "given_by", "licence") if row.filled(part)}
    giver = spelling(stated.get("given_by", default.given_by))
    if giver not in GIVERS:
        raise row.bad_cell("given_by", f"should be person, model or simulation, not {giver!r}")
    labeller, licence = stated.get("labeller", default.labeller), stated.get("licence", default.licence)
    return Origin(labeller, GIVERS[giver], default.time, default.source, licence)


def _counted(judgements: Iterable[Judgement[Any]], summary: ReadSummary) -> Iterator[Judgement[Any]]:
    for judgement in judgements:
        summary.count(judgement)
        yield judgement


def _stored(path: Path) -> Iterator[Judgement[Any]]:
    with Store(path) as store:
        yield from store.judgements()


def _with_terms(judgements: Iterable[Judgement[Any]], options: ReadOptions) -> Iterator[Judgement[Any]]:
    """Stored judgements keep their own terms. The options only fill in those that they lack."""
    for each in judgements:
        if options.origin.given_by not in ("person", each.origin.given_by):
            notice_once("--given-by does not change judgements that come from a store or its export.")
        if options.scale and list(each.value.get("scale") or options.scale) != list(options.scale):
            notice_once("--scale does not change the scale of ratings that come from a store or its export.")
        origin = replace(
            each.origin,
            licence=each.origin.licence or options.origin.licence,
            source=each.origin.source or options.origin.source,
        )
        yield replace(each, origin=origin, value=_scaled(each, each.value.get("scale") or options.scale, each.where))


def _is_a_log_of_steps(used: Mapping[str, str]) -> bool:
    return not used.keys().isdisjoint(OBSERVATION) and used.keys().isdisjoint(("clip", "actions"))


def _episodes(mapped: MappedRows, options: ReadOptions, summary: ReadSummary, folder: Path) -> Iterator[Judgement[Any]]:
    summary.formats = ["steps of episodes"]
    summary.left_out |= {
        f"the column {name!r}": None for name in mapped.mapping.survey.columns if name not in mapped.mapping.used
    }
    for row, clip in episodes(mapped.with_roles(row)[1] for row in mapped.rows()):
        yield Judgement("demonstration", (located(clip, folder),), {}, _origin_of(row, options.origin), row.where)


def _in_rows(
    mapped: MappedRows, reader: RowReader, options: ReadOptions, summary: ReadSummary
) -> Iterator[Judgement[Any]]:
    without_prompt = answered = 0
    for row in mapped.rows():
        try:
            if is_lossless(row):
                summary.formats += ["Tiller's own export"] * ("Tiller's own export" not in summary.formats)
                found = list(_with_terms([from_lossless(row)], options))
            else:
                found = _in_row(row, mapped, reader, options, summary)
        except BadCell as error:
            summary.blame(error.renamed(mapped.columns_by_role))
        except TillerError as error:
            summary.blame(error)
        else:
            summary.unanswered += not found
            answered += bool(found)
            without_prompt += bool(found) and mapped.lacks_its_prompt(row)
            yield from found
    problem = (
        f"{without_prompt:,} rows of {summary.source} have no prompt, though others have one. If they go on from "
        "the row above, name the column in --fill-down."
    )
    if without_prompt >= max(2, answered / 2):  # as when each prompt is written once, beside its first reply
        raise TillerError(f"{problem} If they have none, put them in a file of their own.")
    if without_prompt:
        notice(problem)


def _in_row(
    given: Row, mapped: MappedRows, reader: RowReader, options: ReadOptions, summary: ReadSummary
) -> list[Judgement[Any]]:
    layout, row, metadata = mapped.with_roles(given)
    if layout is None:
        if given.is_a_question:  # as with a labelling tool's task that nobody answered
            return []
        raise given.missing("a reply, such as 'response', 'messages', or 'chosen' and 'rejected'")
    if mapped.lacks_its_prompt(given) and row.cells.get("response") == "":
        summary.left_out["rows with neither a prompt nor a reply"] = None
        return []
    if not (found := reader.read(layout, row, metadata)):
        return []
    origin = _origin_of(row, options.origin)
    if options.read_times and "time" in row.cells and not cells.is_gap(row.cells["time"]):
        day_first = mapped.mapping.day_first if options.day_first is None else options.day_first
        origin = replace(origin, time=moment(row, "time", day_first))
    scale = options.scale or (row.structure("scale") if "scale" in row.cells else ())
    return [
        Judgement(
            each.kind,
            tuple(located(item, reader.folder) for item in each.items),
            _scaled(each, scale, row.where),
            origin,
            row.where,
            {**metadata, **each.metadata},
        )
        for each in found
    ]


def _scaled(judgement: Judgement[Any], scale: Any, where: str) -> Mapping[str, Any]:
    if judgement.kind != "rating" or not scale:
        return judgement.value
    if not isinstance(scale, list | tuple) or len(scale) != 2 or not all(isinstance(end, int | float) for end in scale):
        raise TillerError(f"{where}: a scale should be its lowest and its highest rating, not {brief(scale)}")
    low, high = scale
    for name, given in judgement.value["ratings"].items():
        if not low <= given <= high:
            raise TillerError(f"{where}: the rating {given:g} of {name} is outside --scale {low:g} {high:g}")
    return {**judgement.value, "scale": [low, high]}
