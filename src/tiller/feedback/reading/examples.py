"""Reading the replies that `sft` imitates."""

import math
import re
from dataclasses import replace
from fractions import Fraction
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.files.sources import source_name
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.formats.trl import completion
from tiller.feedback.mapping.names import KNOWN
from tiller.feedback.messages import Message, as_fields, as_text, plain
from tiller.feedback.reading.inputs import SourceRead, pin_sources, sources
from tiller.feedback.reading.judgements import judgements_in_rows
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.prompts import rows_or_judgements
from tiller.feedback.reading.selection import select
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import JUDGED_TURNS, OVERALL, Judgement, Reply, context_turns
from tiller.feedback.worth import worth_imitating
from tiller.runs.folder import Run
from tiller.settings.feedback import ReadingVerdicts


def read_examples(run: Run, option: str, settings: ReadingVerdicts) -> list[tuple[str, Reply]]:
    """Read the replies worth imitating from the sources in the setting `option`, and record those in the run.

    Returns:
        Each reply after its place in its file. An earlier turn that is only context has a weight of 0.
    """
    options = ReadOptions.among(vars(settings), purpose="examples")
    every: list[Judgement[Reply]] = []
    read = []
    for source in sources(getattr(settings, option)):
        files = options.for_files(KNOWN)
        rows, stored = rows_or_judgements(run, source, files)
        summary = ReadSummary(source_name(source))
        found = stored if stored is not None else _in_rows(rows, options, summary)
        summary.require_no_faults()
        found = list(
            select((_with_ratings(each) for each in found if isinstance(each.items[0], Reply)), settings.where)
        )
        if not (own := worth_imitating(found)):
            raise TillerError(
                f"{summary.source} holds no demonstrations, corrections or replies that were judged good, "
                "as by 4 of 5; if its scale is another, import it with --scale first. "
                "To imitate every reply of a file, name their column, as in --columns demonstration=response"
            )
        if stored is None:
            notice(f"Read {summary}")
            content = copy = [dict(row.cells) for row in rows]
        else:
            content = [{"prompt": plain(each.items[0].prompt), "completion": completion(each.items[0])} for each in own]
            copy = list(map(as_lossless, own))
        if left_out := len({each.items[0].key for each in found} - {each.items[0].key for each in own}):
            notice(f"Left out {left_out:,} replies that were not judged good.")
        every += own
        read.append(SourceRead(source, content, copy))
    pin_sources(run, option, read)
    if read:
        run.note_licences(each.origin.licence for each in every)
    return [(each.where, _with_weights(each)) for each in every]


def _in_rows(rows: list[Row], options: ReadOptions, summary: ReadSummary) -> list[Judgement[Reply]]:
    """Two sorts of column are no verdict on a row's reply: those of a pair beside it, and what `tiller score` wrote."""
    columns = {name for row in rows for name in row.cells}
    others = (
        {name for name in columns if re.search("chosen|rejected", name)} if {"chosen", "rejected"} <= columns else set()
    )
    others |= {"score"} if _come_from_a_reward([row.cells.get("score") for row in rows]) else set()
    marked = [replace(row, context=row.context | others) for row in rows]
    return list(judgements_in_rows(lambda _: marked.__iter__, options, summary))


def _come_from_a_reward(scores: list[Any]) -> bool:
    """Say whether `tiller score` wrote them. A check keeps only 1.0, and a model's scores are no simple fractions."""
    if not all(isinstance(each, float) and math.isfinite(each) for each in scores):
        return False
    return set(scores) == {1.0} or any(float(Fraction(each).limit_denominator(10_000)) != each for each in scores)


def _with_ratings(judgement: Judgement[Reply]) -> Judgement[Reply]:
    """Copy a judgement's ratings into its metadata, so that `--where` can select by them."""
    rated = {
        "rating" if name == OVERALL else name: f"{given:g}"
        for name, given in judgement.value.get("ratings", {}).items()
    }
    return replace(judgement, metadata={**rated, **judgement.metadata})


def _with_weights(judgement: Judgement[Reply]) -> Reply:
    """A demonstration is imitated whole. A label or a correction vouches for the last answer alone."""
    reply = judgement.items[0]
    if isinstance(reply.prompt, str):
        return reply
    if judgement.kind == "demonstration" and JUDGED_TURNS not in judgement.metadata:
        return reply
    context = context_turns(judgement)
    weighted = (
        _as_context(turn) if at < context and turn.role == "assistant" else turn for at, turn in enumerate(reply.prompt)
    )
    return replace(reply, prompt=tuple(weighted))


def _as_context(turn: Message) -> Message:
    return turn._replace(details=as_text({"weight": 0, **as_fields(turn.details)}))
