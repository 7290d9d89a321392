"""The checks of a reward model against feedback, which are the same in every domain."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Protocol

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from tiller.console import notice
from tiller.errors import TillerError, brief
from tiller.feedback.agreement import agreement, first_side_picks, judge_agreement
from tiller.feedback.mapping.names import UNJUDGED
from tiller.feedback.reading.selection import OWN_FIELDS, field_of
from tiller.feedback.records import OVERALL, Item, Judgement, winners_and_losers
from tiller.feedback.scales import on_one_scale
from tiller.feedback.splits import fingerprints
from tiller.maths.statistics import calibration, share_interval
from tiller.monitoring import plots
from tiller.monitoring.diagnosis import FEWEST_COMPARISONS, of_accuracy
from tiller.monitoring.findings import Finding, about, finding, for_a_written_reward
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.assessment import Judgements, Predictions, assess, predictions
from tiller.reward.evaluation.reward_bench import is_reward_bench, reward_bench
from tiller.reward.model import ScoringReward
from tiller.runs.folder import Run

MOST_OVERLAP = 0.1
LENGTH_ALONE, MOSTLY_LENGTH, MORE_THAN_LABELLERS = 0.9, 0.75, 0.15
MOST_CALIBRATION_ERROR = 0.1
LEAST_ALPHA = 0.4
MOST_FOR_ONE_SIDE = 0.58
DISPUTES_SHOWN, MOST_GROUPS = 8, 25
CLEARLY_SOUND = 0.65


@dataclass
class AuditReport:
    """What an audit gathers: figures, findings, and images by their titles."""

    figures: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    plots: dict[str, str | None] = field(default_factory=dict)
    pictures: dict[str, str] = field(default_factory=dict)
    disputes: list[tuple[float, Judgement[Any], Item, Item]] = field(default_factory=list)
    is_held_out: bool = True
    """Whether its figures are from feedback that the model was not fitted to."""

    def note(self, code: str, evidence: str) -> None:
        self.findings.append(finding(code, evidence))

    def has(self, code: str) -> bool:
        return any(each["code"] == code for each in self.findings)


class Auditor(Protocol):
    """A reward model with the checks that are particular to its domain."""

    @property
    def model(self) -> ScoringReward[Any]:
        """The reward to audit."""

    def examine(self, report: AuditReport, judgements: Judgements, reward: Mapping[str, float]) -> None:
        """Run the domain's own checks, and add their figures and findings to the `report`.

        `reward` holds the scores that are known already, by the item's key.
        """


def audit_reward(auditor: Auditor, given: Judgements, run: Run | None, by: str | None = None) -> AuditReport:
    """Check a reward against feedback: its accuracy, length bias and calibration, and the labellers' agreement.

    Args:
        auditor: The reward, with its domain's own checks.
        given: The feedback to check it against.
        run: The run that fitted the model, if that is known. It shows which judgements are held out.
        by: A field to break the figures down by.
    """
    model, report = auditor.model, AuditReport()
    if by and all(field_of(each, by) is None for each in given):
        fields = dict.fromkeys([*OWN_FIELDS, *(name for each in given for name in each.metadata)])
        raise TillerError(f"--by {by}: the data has no such field, only {brief(list(fields), 300)}")
    model.check(given)
    items, reward = distinct_items(given), {}
    if blank := sum(each.kind == UNJUDGED for each in given):
        report.figures["without_a_verdict"] = blank
        notice(f"{blank:,} of the {len(given):,} rows have no verdict, and are left out of the accuracy.")
    if judgements := on_one_scale([each for each in given if each.kind not in ("demonstration", UNJUDGED)]):
        scores = model.scores(items, "scoring")
        reward = dict(zip((item.key for item in items), model.aggregation.of(scores.total).tolist(), strict=True))
        seen = run.read("seen") if run else None
        is_fitted = model.log_odds is not None
        held_out = unseen_part(report, judgements, set(seen["families"]) if seen else None) if is_fitted else judgements
        predicted = {**predictions(items, model.objective_names, scores), OVERALL: reward}
        check_predictions(report, held_out, predicted, model.log_odds)
        check_labellers(report, judgements)
        if is_reward_bench(judgements):
            report.figures["reward_bench"], by = reward_bench(judgements, reward), by or "subset"
        if by:
            report.figures["by"] = {by: _broken_down(held_out, predicted, by)}
    rated = report.figures.get("kinds", {}).get("rating")
    if any(each.kind != "demonstration" for each in given) and not ("accuracy" in report.figures or rated):
        cause = "no judgement says that one thing is better than another" if judgements else "no row has a verdict"
        report.note("not_checked", f"Its accuracy could not be measured, since {cause}")
    _recall_its_own_test(report, run)
    auditor.examine(report, given, reward)
    report.disputes = disputes(judgements, reward)
    if model.log_odds is None:
        report.findings = list(map(for_a_written_reward, report.findings))
    return report


def unseen_part(report: AuditReport, judgements: Judgements, seen: set[str] | None) -> Judgements:
    """The judgements that share no prompt or episode with the training data, or all if too few are left."""
    if seen is None:
        report.figures["overlap"] = "unknown: the model's training data was not recorded"
        return judgements
    fresh = [each for each in judgements if seen.isdisjoint(fingerprints(each))]
    share = report.figures["overlap"] = 1 - len(fresh) / len(judgements)
    evidence = f"{share:.0%} of the judgements share a prompt or an episode with the training data"
    if len(fresh) < min(FEWEST_COMPARISONS, len(judgements) / 10):
        report.note("overlap", f"{evidence}, so these figures are not held out, and flatter the model")
        report.is_held_out = False
        return judgements
    if share > MOST_OVERLAP:
        report.note("overlap", f"{evidence}, so accuracy is measured on the other {len(fresh)}")
    return fresh


def check_predictions(
    report: AuditReport, judgements: Judgements, predicted: Predictions, log_odds: float | None
) -> None:
    """`log_odds` is what a difference of 1 in the predictions meant when the model was fitted, if it was."""
    figures, reward = assess(judgements, predicted), predicted[OVERALL]
    report.figures = {**figures, "chance": 0.5 if "accuracy" in figures else None, **report.figures}
    pairs = [pair for each in judgements for pair in winners_and_losers(each)]
    _check_length(report, pairs, reward)
    if not report.has("length_only"):
        report.findings += of_accuracy(figures, strict=True)
    if len(pairs) >= FEWEST_COMPARISONS and log_odds is not None:
        _check_calibration(report, log_odds * np.array([reward[won.key] - reward[lost.key] for won, lost in pairs]))


def check_labellers(report: AuditReport, judgements: Judgements) -> None:
    agreed = report.figures["agreement"] = agreement(judgements)
    report.figures |= judge_agreement(judgements)
    report.figures["alpha"] = next((each["alpha"] for each in agreed.values()), None)
    for name, each in agreed.items():
        if each["repeated"] >= FEWEST_COMPARISONS and each["alpha"] is not None and each["alpha"] < LEAST_ALPHA:
            report.note("low_agreement", f"Krippendorff's α for each {name} is only {each['alpha']:.2f}")
    picks = first_side_picks(judgements)
    if picks:
        report.figures["first_side_wins"] = {name: fmean(own) for name, own in sorted(picks.items())}
    for name, own in picks.items():
        share = max(fmean(own), 1 - fmean(own))
        if share_interval(share, len(own))[0] > MOST_FOR_ONE_SIDE:
            side = "first" if fmean(own) > 0.5 else "second"
            report.note("position_bias", f"In {share:.0%} of {len(own)} comparisons, {name} chose the {side} side")


def disputes(judgements: Judgements, reward: Mapping[str, float]) -> list[tuple[float, Judgement[Any], Item, Item]]:
    """The comparisons that the model contradicts most, each with its gap, winner and loser."""
    gaps = [
        (reward[lost.key] - reward[won.key], each, won, lost)
        for each in judgements
        for won, lost in winners_and_losers(each)
    ]
    distinct = {(won.key, lost.key): (gap, each, won, lost) for gap, each, won, lost in gaps if gap > 0}
    return sorted(distinct.values(), key=lambda entry: -entry[0])[:DISPUTES_SHOWN]


def _broken_down(judgements: Judgements, predicted: Predictions, name: str) -> dict[str, Any]:
    """The figures for each of the field's commonest values."""
    groups: dict[str, list[Judgement[Any]]] = defaultdict(list)
    for each in judgements:
        groups[field_of(each, name) or "(none)"].append(each)
    commonest = sorted(groups, key=lambda value: -len(groups[value]))[:MOST_GROUPS]
    if len(groups) > MOST_GROUPS:
        notice(f"{name} has {len(groups):,} values, and the figures are given for the {MOST_GROUPS} commonest.")
    return {value: _main_figures(groups[value], predicted) for value in commonest}


def _main_figures(judgements: Judgements, predicted: Predictions) -> dict[str, Any]:
    figures = assess(judgements, predicted)
    main = {
        name: value for name, value in figures.items() if name in ("accuracy", "accuracy_interval", "length_baseline")
    }
    rated = figures["kinds"].get("rating", {}).items()
    ranks = {f"spearman_of_{name}": each["spearman"] for name, each in rated if isinstance(each, Mapping)}
    return {"judgements": len(judgements), **main, **ranks}


def _check_length(report: AuditReport, pairs: Sequence[tuple[Item, Item]], reward: Mapping[str, float]) -> None:
    unequal = [(won, lost) for won, lost in pairs if won.length != lost.length]
    if len(unequal) < FEWEST_COMPARISONS:
        return
    theirs = fmean(won.length > lost.length for won, lost in unequal)
    ours = fmean((reward[won.key] > reward[lost.key]) == (won.length > lost.length) for won, lost in unequal)
    report.figures["prefers_the_longer"] = {"model": ours, "labellers": theirs}
    side, ours, theirs = ("longer", ours, theirs) if ours > 0.5 else ("shorter", 1 - ours, 1 - theirs)
    accuracy, baseline = report.figures["accuracy"], report.figures["length_baseline"]
    knows_no_more = ours >= MOSTLY_LENGTH and accuracy <= baseline + 0.02
    if ours >= LENGTH_ALONE or knows_no_more or ours >= max(MOSTLY_LENGTH, theirs + MORE_THAN_LABELLERS):
        evidence = (
            f"On this data it cannot be told from a count of length: it prefers the {side} side in {ours:.0%} of pairs"
        )
        report.note("length_only", f"{evidence}, and the labellers do in {theirs:.0%}")


def _check_calibration(report: AuditReport, margins: Any) -> None:
    """`margins` are the winners' leads. Training a policy ignores the scale, so only a fault of shape is a finding."""
    size = float(np.abs(margins).mean()) or 1.0
    best = minimize_scalar(lambda log: -log_expit(np.exp(log) * margins / size).mean(), bounds=(-6, 6))
    right, curves, errors = (np.sign(margins) + 1) / 2, {"_perfect": ([0.5, 1], [0.5, 1])}, {}
    for name, scale in {"as fitted": 1.0, "at its best scale": np.exp(best.x) / size}.items():
        errors[name], means = calibration(expit(scale * np.abs(margins)), right)
        curves[name] = [chance for chance, _ in means], [outcome for _, outcome in means]
    report.figures["calibration_error"] = errors["as fitted"]
    rescaled = report.figures["calibration_error_at_best_scale"] = errors["at its best scale"]
    report.plots["Reliability"] = plots.lines("the model's confidence", "share right", curves)
    if rescaled > MOST_CALIBRATION_ERROR + len(margins) ** -0.5 and not report.findings:
        report.note("miscalibrated", f"Even at its best scale, its confidence is out by {rescaled:.0%} on average")


def _recall_its_own_test(report: AuditReport, run: Run | None) -> None:
    """A model that was fitted to noise can agree with other labels by luck."""
    accuracy = report.figures.get("accuracy_interval", [0])[0]
    with suppress(TillerError):
        if run and accuracy < CLEARLY_SOUND and not (report.has("chance_accuracy") or report.has("length_only")):
            own = [each for each in of_accuracy(run.read("result") or {}) if each["code"] == "chance_accuracy"]
            report.findings += about("In its own fit", own)
