"""`tiller report`."""

from tiller.monitoring.reporting.page import page_at
from tiller.monitoring.reporting.report import write_report
from tiller.result import Result
from tiller.runs.finding import open_run
from tiller.settings.options import as_list
from tiller.settings.runs import Report


def main(settings: Report) -> Result:
    runs = list({(run.path, run.name): run for run in map(open_run, as_list(settings.runs))}.values())
    step = runs[0].name.removeprefix(runs[0].path.name).replace("@", "-")
    page = page_at(settings.out or runs[0].path, f"report{step}.html" if len(runs) == 1 else "comparison.html")
    return Result({**write_report(runs, page), "report": str(page)})
