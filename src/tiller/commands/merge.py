"""`tiller merge`."""

from pathlib import Path

from tiller.console import notice
from tiller.errors import TillerError
from tiller.language.models.loading import adapter_base
from tiller.language.models.trainable import merge
from tiller.result import Result
from tiller.runs.files import atomic
from tiller.runs.models import locate_model
from tiller.settings.language import Merge


def main(settings: Merge) -> Result:
    out = Path(settings.out).expanduser().resolve()
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise TillerError(f"{out} is not empty; choose another --out")
    folder, _ = locate_model(settings.run, "policy")
    if not adapter_base(folder):
        notice(f"{settings.run} has no adapter, so its weights are saved as they are.")
    with atomic(out, new=True) as draft:
        merge(folder, draft, settings.trust_remote_code)
    return Result({"model": str(out)})
