"""`tiller watch`."""

from pathlib import Path

from tiller.errors import TillerError
from tiller.result import Result
from tiller.runs.finding import runs_under
from tiller.settings.runs import Watch
from tiller.watching.routes import make_app
from tiller.web.server import serve_until_interrupted


def main(settings: Watch) -> Result:
    if not (folder := Path(settings.folder).expanduser().resolve()).is_dir():
        raise TillerError(f"there is no folder {folder}")
    serve_until_interrupted(make_app(folder), settings.host, settings.port, "Watch at {}\nCtrl-C stops.")
    return Result({"runs": list(runs_under(folder))})
