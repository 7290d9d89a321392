"""`tiller merge`."""

from pathlib import Path
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.language.models.loading import adapter_base
from tiller.language.models.merging import merge
from tiller.language.models.saving import sample_as_trained
from tiller.result import Result
from tiller.runs.cards import write_card
from tiller.runs.files import atomic
from tiller.runs.finding import EarlierRun
from tiller.runs.folder import Run
from tiller.runs.models import locate_model, marked_step, split_mark
from tiller.settings.language import Merge


def main(settings: Merge) -> Result:
    out = Path(settings.out).expanduser().resolve()
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise TillerError(f"{out} is not empty; choose another --out")
    folder, run = locate_model(settings.run, "policy")
    mark = split_mark(settings.run)[1]
    results = _results(run, marked_step(run, mark)) if run else {}
    if run and mark is None and results.get("verdict") != "good":  # a measurement outweighs a warning sign
        _require_no_alarm(run)
    if not adapter_base(folder):
        notice(f"{settings.run} has no adapter, so its weights are saved as they are.")
    with atomic(out, new=True) as draft:
        merge(folder, draft, settings.trust_remote_code)
        if run and (temperature := run.settings.get("temperature")):
            sample_as_trained(draft, temperature)
        write_card(draft, adapter_base(folder) or folder, run, results)
    return Result({"model": str(out)})


def _require_no_alarm(run: Run) -> None:
    for trusted in (line["trusted"] for line in run.read_log("metrics")[-1:] if "trusted" in line):
        safe = f"{run.path}@trusted for the model of update {trusted}, from before it, or " if trusted else ""
        raise TillerError(
            f"the guard raised an alarm in {run.path}, so its final model may be gaming the reward; see its report. "
            f"Merge {safe}{run.path}@last to take the final one all the same"
        )


def _results(run: Run, step: int | None) -> dict[str, Any]:
    """Return the figures and the verdict of the model after `step` updates, or with None, of the final one."""
    from tiller.monitoring.diagnosis import diagnose

    if step is not None:
        earlier = EarlierRun(run, step)
        return {"update": step, **(earlier.read("eval") or {}), **diagnose(earlier).as_result()}
    return {**(run.read("result") or {}), **(run.read("eval") or {}), **diagnose(run).as_result()}
