"""The measurements that stay with a run, and the verdict that they give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from tiller import ranks
from tiller.maths.statistics import share_interval
from tiller.monitoring.measurements import Measurement, Subject, win_rate
from tiller.runs.folder import Log, Run

Verdict = Literal["good", "bad", "unproven"]
Source = Literal["training", "eval", "review", "audit"]
LOG = "evidence"


@dataclass(frozen=True)
class EvidenceRecord:
    """What one test of one model showed. A later record of the same source and `topic` is that test carried on."""

    source: Source
    topic: str
    measurements: Sequence[Measurement]
    findings: Sequence[Mapping[str, Any]] = ()
    """Faults that only this test could see."""


def keep(run: Run, record: EvidenceRecord, step: int | None = None) -> None:
    """Add a record to the run's `evidence.jsonl`. It is about the model after `step` updates, by default the latest."""
    if ranks.leads() and (record.measurements or record.findings or run.read_log(LOG)):
        step = _latest_step(run.read_metrics()) if step is None else step
        earlier = [] if run.read_log(LOG) else list(_before_there_was_a_log(run))
        run.append(LOG, [{"step": step, **asdict(each)} for each in (*earlier, record)])


def records_of(run: Run, metrics: Log, newest: EvidenceRecord | None = None) -> list[EvidenceRecord]:
    """Return the evidence about the model at the end of the run's `metrics`, with the `newest` record added.

    Of records with the same source and topic, only the last is kept.
    """
    lines, step = run.read_log(LOG), _latest_step(metrics)
    kept = (
        EvidenceRecord(
            line["source"], line["topic"], [Measurement(**each) for each in line["measurements"]], line["findings"]
        )
        for line in lines
        if line["step"] == step
    )
    every = [*(kept if lines else _before_there_was_a_log(run)), *([newest] if newest else [])]
    return list({(each.source, each.topic): each for each in every}.values())


def verdict_of(measurements: Sequence[Measurement]) -> Verdict:
    """Weigh measurements into a verdict.

    A bad one makes it "bad", unless a good one is nearer to what the user wants. A good one makes it "good", unless a
    nearer one is under its own bar for good, or an equally near one is clearly so. Otherwise it is "unproven".
    """
    nearness = get_args(Subject).index
    best = max((nearness(each.of) for each in measurements if each.says == "good"), default=-1)
    if any(each.says == "bad" and nearness(each.of) >= best for each in measurements):
        return "bad"
    is_in_doubt = any(each.is_short and nearness(each.of) > best for each in measurements)
    is_in_doubt |= any(each.is_clearly_short and nearness(each.of) == best for each in measurements)
    return "good" if best >= 0 and not is_in_doubt else "unproven"


def _latest_step(metrics: Log) -> int:
    return max((int(line["step"]) for line in metrics), default=0)


def _before_there_was_a_log(run: Run) -> Iterator[EvidenceRecord]:
    """Yield the evidence of a run from an earlier release.

    Those kept only the latest eval and review, and not what would show a win to be sound.
    """
    source: Source
    for source, by, count in ("eval", "the judge", "replies"), ("review", "a blind review", "pairs"):
        figures: Mapping[str, Any] = run.read(source) or {}
        if "win_rate" in figures and "verdict" not in figures and not figures.get("against"):
            share, pairs = figures["win_rate"], figures[count]
            won = win_rate(share, figures.get("win_rate_interval") or share_interval(share, pairs), pairs, by)
            yield EvidenceRecord(source, "an earlier release", [won.unless("an earlier release measured it")])
