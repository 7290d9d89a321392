"""`tiller erase`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tiller.errors import TillerError, brief
from tiller.feedback.records import labeller_key
from tiller.feedback.store.connection import Store
from tiller.feedback.store.erasing import Erased, erasing, mentions_of
from tiller.feedback.store.recovery import recovered_copy_of
from tiller.judging import cache
from tiller.monitoring.summary import as_text
from tiller.result import Result
from tiller.runs.files import cache_folder, is_writable, sweep_drafts
from tiller.runs.finding import runs_near
from tiller.runs.folder import Run
from tiller.runs.redaction import Traces
from tiller.settings.feedback import Erase
from tiller.settings.options import as_list


def main(settings: Erase) -> Result:
    path, name = Path(settings.store).expanduser(), settings.labeller
    folders = list(dict.fromkeys([path.resolve().parent, path.parent.resolve(), Path.cwd()]))
    nearby = runs_near(folders)
    runs = [each for run in nearby if _has_read(run, path) for each in _with_its_parts(run)]
    with Store(path) as store:
        labellers = store.labellers()
        with erasing(store, name, settings.judged_by_others) as erased:
            traces = Traces(name, lambda other: labeller_key(other) == labeller_key(name), erased.texts)
            cleaned = [run for run in runs if is_writable(run.path) and _redact(run, traces)]
            audited = [*folders, *(each.path for run in nearby for each in _with_its_parts(run))]
            deleted = _delete_audits(audited, path, traces) if erased.was_known else []
            for folder in (*folders, *(run.path for run in runs)):
                sweep_drafts(folder)
            caches = cache.beside(path), cache_folder() / cache.FILE, *(run.path / cache.FILE for run in runs)
            for answers in caches if erased.was_known else ():
                cache.forget_words(answers)
        mentions, in_store = mentions_of(store, name), store.count()
    for run in cleaned:
        from tiller.monitoring.reporting.report import write_report  # it is slow to import

        write_report([run], run.path / "report.html")
    if not (erased.was_known or cleaned):
        raise TillerError(f"{settings.store} has nothing by {name!r}; its labellers are {brief(labellers, 300)}")

    stays = list(_what_stays(erased, name, mentions, path, runs))
    figures = {"erased": erased.judgements, "erased_of_others": erased.of_others, "in_store": in_store}
    lines = [as_text(figures), ""]
    lines += [f"Cleaned the records and report of {run.path}." for run in cleaned]
    lines += [f"Deleted {each}; tiller audit makes it again." for each in deleted]
    more = {"cleaned": [str(run.path) for run in cleaned], "deleted": list(map(str, deleted)), "stays": stays}
    return Result(figures | more, "\n".join([*lines, "What stays:", *(f"- {each}" for each in stays)]))


def _has_read(run: Run, store: Path) -> bool:
    named = [each for option in ("data", "prompts", "eval_prompts") for each in as_list(run.settings.get(option))]
    real = store.resolve()
    return real.parent == run.path or any(isinstance(each, str) and Path(each).resolve() == real for each in named)


def _with_its_parts(run: Run) -> list[Run]:
    return [*run.parts(), *run.seeds(), run]


def _redact(run: Run, traces: Traces) -> bool:
    """Returns whether its report must be made again. That is made from its records, and from those of its parts."""
    changed = traces.remove_from_records(run.path)
    pages = [*run.path.glob("report*.html"), *run.path.glob("comparison.html")]
    if changed or (run.parts() and any(traces.show_in(page.read_text("utf-8")) for page in pages)):
        for page in pages:
            page.unlink()
        return True
    return False


def _delete_audits(folders: Sequence[Path], store: Path, traces: Traces) -> list[Path]:
    """An audit quotes the judgements that the model disputes, and names their store."""
    deleted = []
    for page in dict.fromkeys(folder / "audit.html" for folder in folders):
        text = page.read_text("utf-8") if page.is_file() and is_writable(page.parent) else ""
        if f"{store.resolve().name}, judgement" in text and traces.show_in(text):
            page.unlink()
            deleted.append(page)
    return deleted


def _what_stays(erased: Erased, name: str, mentions: int, store: Path, runs: Sequence[Run]) -> Iterator[str]:
    if erased.shared:
        yield f"The replies or clips ({erased.shared:,}) that came with {name}'s judgements, and others judged too."
    if mentions:
        yield f"The name {name} in the metadata of {mentions:,} other judgements and questions."
    real = store.resolve()
    for other in real.parent.glob(f"*{real.suffix}"):
        if recovered_copy_of(other) == real:
            yield f"{other}, from which this store was recovered. It is damaged, so delete it."
    for run in runs:
        if not is_writable(run.path):
            yield f"All of {run.path}, which you may not write to."
        elif run.model.exists():
            yield f"What {run.model} has learned. Train it again if the request covers that."
    yield "The files that you imported, your exports and copies, any runs or pages in other folders, and open tabs."
