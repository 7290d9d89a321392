"""`tiller audit`."""

from tiller.commands import domains
from tiller.feedback.records import content_key
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.measurements import agreement_in
from tiller.monitoring.reporting.page import page_at
from tiller.result import Result
from tiller.reward.evaluation.audit import audit_reward
from tiller.reward.evaluation.audit_page import write_audit
from tiller.runs.files import is_writable
from tiller.runs.fingerprints import fingerprints_of
from tiller.runs.models import locate_model, name_of_reward, names_a_model, split_mark
from tiller.settings.options import as_list
from tiller.settings.rewards import Audit


def main(settings: Audit) -> Result:
    domain, run, given = domains.text(), None, settings.reward
    if names_a_model(given):
        domain, run = domains.of_reward(str(given)), locate_model(str(given), "reward")[1]
    settings.require_applicable("domain", domain.name, f"a reward model for {domain.name}")
    auditor = domain.open_auditor(settings, run)
    page = page_at(settings.out or (run.path if run else "."), "audit.html")
    report = audit_reward(auditor, domain.read_feedback(None, "data", settings, keep_unjudged=True), run, settings.by)
    if run and run.command == "fit" and not split_mark(str(given))[1] and is_writable(run.path):
        unseen = agreement_in(report.figures, "Its reward") if report.is_held_out else []
        keep(
            run,
            EvidenceRecord(
                "audit",
                content_key([report.figures.get("kinds"), fingerprints_of(vars(settings) | {"reward": None})]),
                unseen,
                report.findings,
            ),
        )
    return Result(write_audit(report, page, f"Audit of {' and '.join(map(name_of_reward, as_list(given)))}"))
