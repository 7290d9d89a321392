"""`tiller report`."""

from pathlib import Path

from tiller.commands.result import Result
from tiller.runs.folder import Run
from tiller.runs.report import write_report
from tiller.settings.options import as_list
from tiller.settings.runs import Report


def main(settings: Report) -> Result:
    runs = [Run.open(name) for name in as_list(settings.runs)]
    page = Path(settings.out or runs[0].path / ("report.html" if len(runs) == 1 else "comparison.html")).resolve()
    page = page / "report.html" if page.is_dir() else page
    write_report(runs, page)
    return Result({"report": str(page)})
