"""What an audit prints, and its page."""

from pathlib import Path
from typing import Any

from tiller.errors import brief
from tiller.feedback.messages import plain
from tiller.feedback.records import Item, Reply
from tiller.monitoring.findings import causes_first
from tiller.monitoring.reporting.figures import figures_of
from tiller.monitoring.reporting.opening import opening_of_a_reward
from tiller.monitoring.reporting.page import Contents, write_page
from tiller.reward.evaluation.audit import AuditReport


def write_audit(report: AuditReport, page: Path, title: str) -> dict[str, Any]:
    """Write the audit's HTML page, and return its result."""
    disputed = [{"where": each.where, "gap": gap, **_sides(won, lost)} for gap, each, won, lost in report.disputes]
    section: dict[str, Any] = {
        "heading": "What was measured",
        "figures": [("Figures", figures_of(report.figures, ["audit"]))],
        "curves": [(name, image) for name, image in report.plots.items() if image],
        "pictures": report.pictures.items(),
        "texts": [("The judgements that the model disputes most", [_for_the_page(each) for each in disputed])],
    }
    findings = causes_first(report.findings)
    opening = opening_of_a_reward(
        report.figures, findings, "Train a policy on it, and see its verdict", {}, report.is_held_out
    )
    pictures = opening.pictures or [*section["curves"], *section["pictures"]][:1]
    write_page(page, Contents(title, opening._replace(pictures=pictures), findings, [section]))
    return {**report.figures, "disputed": disputed, "findings": findings, "report": str(page)}


def _sides(won: Item, lost: Item) -> dict[str, Any]:
    if isinstance(won, Reply) and isinstance(lost, Reply):
        return {"prompt": plain(won.prompt), "chosen": won.in_words, "rejected": lost.in_words}
    return {name: brief(item.as_json()["observations"], 200) for name, item in (("chosen", won), ("rejected", lost))}


def _for_the_page(dispute: dict[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in dispute.items() if name not in ("where", "gap")}
    return {"judgement": f"{Path(dispute['where']).name}\nThe rejected one leads by {dispute['gap']:.3g}", **rest}
