"""`tiller export`."""

from pathlib import Path

from tiller.errors import TillerError
from tiller.feedback.exporting import write_export
from tiller.feedback.store.connection import Store
from tiller.result import Result
from tiller.runs.files import atomic
from tiller.runs.folder import is_run
from tiller.settings.feedback import Export


def main(settings: Export) -> Result:
    out = Path(settings.out).expanduser().resolve()
    if out.exists():
        raise TillerError(f"{out} exists; choose another --out")
    if out.suffix.lower() == ".onnx":
        return _policy(settings, out)
    if is_run(Path(settings.store).expanduser()):
        raise TillerError(
            f"{settings.store} is a run: end --out in .onnx for its agent, or name a store such as feedback.db"
        )
    suffix = Path(out.name.lower().removesuffix(".gz")).suffix
    form = settings.format if settings.format != "auto" else "csv" if suffix == ".csv" else "lossless"
    if suffix not in ((".csv",) if form == "csv" else (".jsonl", ".ndjson", ".json")):
        raise TillerError(f"--out should end in {'.csv' if form == 'csv' else '.jsonl'} for the format {form}")
    with Store(Path(settings.store).expanduser()) as store, atomic(out, new=True) as draft:
        written, left_out = write_export(store, draft, form, out.suffix.lower() == ".gz", settings.where)
        if not written:
            others = "; try another --format" if left_out else ""
            raise TillerError(f"{settings.store} has no judgements that fit the format {form}{others}")
    return Result({"rows": written, "left_out": left_out, "format": form, "file": str(out)})


def _policy(settings: Export, out: Path) -> Result:
    from tiller.agents.networks.onnx_export import export_onnx
    from tiller.agents.networks.storage import open_agent

    if settings.format != "auto" or settings.where:
        raise TillerError("--format and --where are for feedback, so leave them out for an .onnx file")
    policy = open_agent(Path(settings.store).expanduser(), settings.network)[0]
    with atomic(out, new=True) as draft:
        return Result({**export_onnx(policy, draft), "format": "onnx", "file": str(out)})
