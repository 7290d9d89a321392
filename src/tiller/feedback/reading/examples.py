"""Reading the replies that `sft` imitates."""

from dataclasses import replace

from tiller.console import notice
from tiller.errors import TillerError, brief
from tiller.feedback.files.options import FileOptions
from tiller.feedback.files.rows import Row
from tiller.feedback.files.sources import source_name
from tiller.feedback.formats.lossless import as_lossless
from tiller.feedback.formats.trl import completion, is_worth_imitating
from tiller.feedback.mapping.advice import signs_of_verdicts
from tiller.feedback.mapping.judgements import as_example
from tiller.feedback.mapping.names import CORRECTION, LABEL, RATING_PREFIX
from tiller.feedback.messages import Message, as_fields, as_text, plain
from tiller.feedback.parsing.text import COLUMNS
from tiller.feedback.reading.inputs import pin, sources
from tiller.feedback.reading.judgements import origin_of
from tiller.feedback.reading.mapped import MappedRows
from tiller.feedback.reading.options import ReadOptions
from tiller.feedback.reading.prompts import rows_or_judgements
from tiller.feedback.reading.selection import select
from tiller.feedback.reading.summary import ReadSummary
from tiller.feedback.records import JUDGED_TURNS, OVERALL, Judgement, Reply, context_turns
from tiller.runs.folder import Run
from tiller.settings.feedback import ReadingVerdicts

IN_ANY_SPELLING = {*COLUMNS, *LABEL, *CORRECTION}


def read_examples(run: Run, option: str, settings: ReadingVerdicts) -> list[tuple[str, Reply]]:
    """Each with its place. An earlier turn that is only context has a weight of 0."""
    options = ReadOptions.among(vars(settings), purpose="examples")
    every: list[Judgement[Reply]] = []
    names = []
    for at, source in enumerate(sources(getattr(settings, option))):
        files = options.for_files(IN_ANY_SPELLING)
        rows, stored = rows_or_judgements(run, source, files)
        if stored is None:
            every += _in_rows(rows, options, files, ReadSummary(source_name(source)))
            content = copy = [dict(row.cells) for row in rows]
        else:
            own = [each for each in stored if isinstance(each.items[0], Reply) and is_worth_imitating(each)]
            if not own:
                raise TillerError(f"{source} holds no demonstrations, corrections or good labels of text")
            every += own
            content = [{"prompt": plain(each.items[0].prompt), "completion": completion(each.items[0])} for each in own]
            copy = list(map(as_lossless, own))
        names.append(pin(run, f"{option}-{at}", source, content, copy))
    if names:
        run.settings[option] = names[0] if len(names) == 1 else names
    return [(each.where, _with_weights(each)) for each in select(every, settings.where if every else None)]


def _in_rows(rows: list[Row], options: ReadOptions, files: FileOptions, summary: ReadSummary) -> list[Judgement[Reply]]:
    mapped = MappedRows(rows.__iter__, options, files, summary)
    found, labelled_bad = [], 0
    for given in mapped.rows():
        layout, row, metadata = mapped.with_roles(given)
        if layout is None:
            raise given.missing(
                "'text', 'messages', or a prompt with a 'completion' or 'response'; --columns names others"
            )
        example = as_example(row, mapped.mapping)
        if example and example.value.get("label") == "bad":
            labelled_bad += 1
        elif example:
            rated = {
                name.removeprefix(RATING_PREFIX): cell
                for name, cell in row.cells.items()
                if name.startswith(RATING_PREFIX)
            }
            metadata |= {"rating" if name == OVERALL else name: cell for name, cell in rated.items()} | dict(
                example.metadata
            )
            found.append(replace(example, origin=origin_of(row, options.origin), where=row.where, metadata=metadata))
    if not found:
        raise TillerError("every row is labelled bad or has no reply, so there is nothing to imitate")
    if labelled_bad:
        notice(f"Left out {labelled_bad} rows that are labelled bad.")
    summary.kinds["example"] = len(found)
    summary.metadata = dict.fromkeys(name for name in mapped.mapping.survey.columns if name not in mapped.mapping.used)
    notice(f"Read {summary}")
    rated_columns = [column for column, role in mapped.mapping.used.items() if role.startswith("rating")]
    if doubtful := [*rated_columns, *signs_of_verdicts(mapped.mapping)]:
        notice(
            f"sft imitates every one of these replies, whatever its {brief(', '.join(doubtful))}; --where picks rows."
        )
    return found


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
