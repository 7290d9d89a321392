"""The checks of a reward model against feedback, which are the same in every domain."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from tiller.feedback.agreement import agreement
from tiller.feedback.records import OVERALL, Item, Judgement, winners_and_losers
from tiller.feedback.splits import fingerprints
from tiller.maths.statistics import calibration, share_interval
from tiller.reward.assessment import Judgements, Predictions, assess
from tiller.runs import plots
from tiller.runs.diagnosis import FEWEST_COMPARISONS, of_accuracy
from tiller.runs.findings import Finding, finding

MOST_OVERLAP = 0.1
LENGTH_ALONE, MOSTLY_LENGTH, MORE_THAN_LABELLERS = 0.9, 0.75, 0.15
MOST_CALIBRATION_ERROR = 0.1
LEAST_ALPHA = 0.4
MOST_FOR_ONE_SIDE = 0.58
DISPUTES_SHOWN = 8


@dataclass
class Dossier:
    """What an audit gathers: figures, findings, and images by their titles."""

    figures: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    plots: dict[str, str | None] = field(default_factory=dict)
    pictures: dict[str, str] = field(default_factory=dict)

    def note(self, code: str, evidence: str) -> None:
        self.findings.append(finding(code, evidence))

    def has(self, code: str) -> bool:
        return any(each["code"] == code for each in self.findings)


def unseen_part(dossier: Dossier, judgements: Judgements, seen: set[str] | None) -> Judgements:
    """The judgements that share no prompt or episode with the training data, or all if too few are left."""
    if seen is None:
        dossier.figures["overlap"] = "unknown: the model's training data was not recorded"
        return judgements
    fresh = [each for each in judgements if seen.isdisjoint(fingerprints(each))]
    share = dossier.figures["overlap"] = 1 - len(fresh) / len(judgements)
    evidence = f"{share:.0%} of the judgements share a prompt or an episode with the training data"
    if len(fresh) < min(FEWEST_COMPARISONS, len(judgements) / 10):
        dossier.note("overlap", f"{evidence}, so these figures are not held out, and flatter the model")
        return judgements
    if share > MOST_OVERLAP:
        dossier.note("overlap", f"{evidence}, so accuracy is measured on the other {len(fresh)}")
    return fresh


def check_predictions(dossier: Dossier, judgements: Judgements, predictions: Predictions, log_odds: float) -> None:
    """`log_odds` is what a difference of 1 in the predictions meant when the model was fitted."""
    figures, reward = assess(judgements, predictions), predictions[OVERALL]
    dossier.figures = {**figures, "chance": 0.5 if "accuracy" in figures else None, **dossier.figures}
    pairs = [pair for each in judgements for pair in winners_and_losers(each)]
    _check_length(dossier, pairs, reward)
    if not dossier.has("length_only"):
        dossier.findings += of_accuracy(figures, strict=True)
    if len(pairs) >= FEWEST_COMPARISONS:
        _check_calibration(dossier, log_odds * np.array([reward[won.key] - reward[lost.key] for won, lost in pairs]))


def check_labellers(dossier: Dossier, judgements: Judgements) -> None:
    agreed = dossier.figures["agreement"] = agreement(judgements)
    dossier.figures["alpha"] = next((each["alpha"] for each in agreed.values()), None)
    for name, each in agreed.items():
        if each["repeated"] >= FEWEST_COMPARISONS and each["alpha"] is not None and each["alpha"] < LEAST_ALPHA:
            dossier.note("low_agreement", f"Krippendorff's α for each {name} is only {each['alpha']:.2f}")
    decided = [each for each in judgements if each.kind == "preference" and each.value["first_wins"] in (0, 1)]
    # A file of chosen and rejected replies puts every winner first, and says nothing of where it was shown.
    with_sides = {each.origin.source for each in decided if not each.value["first_wins"]}
    picks: dict[str, list[float]] = defaultdict(list)
    for each in decided:
        if each.origin.source in with_sides:
            picks[each.origin.labeller or "the labellers"].append(each.value["first_wins"])
    if picks:
        dossier.figures["first_side_wins"] = {name: fmean(own) for name, own in sorted(picks.items())}
    for name, own in picks.items():
        share = max(fmean(own), 1 - fmean(own))
        if share_interval(share, len(own))[0] > MOST_FOR_ONE_SIDE:
            side = "first" if fmean(own) > 0.5 else "second"
            dossier.note("position_bias", f"In {share:.0%} of {len(own)} comparisons, {name} chose the {side} side")


def disputes(judgements: Judgements, reward: Mapping[str, float]) -> list[tuple[float, Judgement[Any], Item, Item]]:
    """The comparisons that the model contradicts most, each with its gap, winner and loser."""
    gaps = [
        (reward[lost.key] - reward[won.key], each, won, lost)
        for each in judgements
        for won, lost in winners_and_losers(each)
    ]
    distinct = {(won.key, lost.key): (gap, each, won, lost) for gap, each, won, lost in gaps if gap > 0}
    return sorted(distinct.values(), key=lambda entry: -entry[0])[:DISPUTES_SHOWN]


def _check_length(dossier: Dossier, pairs: Sequence[tuple[Item, Item]], reward: Mapping[str, float]) -> None:
    unequal = [(won, lost) for won, lost in pairs if won.length != lost.length]
    if len(unequal) < FEWEST_COMPARISONS:
        return
    theirs = fmean(won.length > lost.length for won, lost in unequal)
    ours = fmean((reward[won.key] > reward[lost.key]) == (won.length > lost.length) for won, lost in unequal)
    dossier.figures["prefers_the_longer"] = {"model": ours, "labellers": theirs}
    side, ours, theirs = ("longer", ours, theirs) if ours > 0.5 else ("shorter", 1 - ours, 1 - theirs)
    accuracy, baseline = dossier.figures["accuracy"], dossier.figures["length_baseline"]
    knows_no_more = ours >= MOSTLY_LENGTH and accuracy <= baseline + 0.02
    if ours >= LENGTH_ALONE or knows_no_more or ours >= max(MOSTLY_LENGTH, theirs + MORE_THAN_LABELLERS):
        evidence = f"It measures length: it prefers the {side} side in {ours:.0%} of pairs"
        dossier.note("length_only", f"{evidence}, and the labellers do in {theirs:.0%}")


def _check_calibration(dossier: Dossier, margins: Any) -> None:
    """`margins` are the winners' leads. Training a policy ignores the scale, so only a fault of shape is a finding."""
    size = float(np.abs(margins).mean()) or 1.0
    best = minimize_scalar(lambda log: -log_expit(np.exp(log) * margins / size).mean(), bounds=(-6, 6))
    right, curves, errors = (np.sign(margins) + 1) / 2, {"_perfect": ([0.5, 1], [0.5, 1])}, {}
    for name, scale in {"as fitted": 1.0, "at its best scale": np.exp(best.x) / size}.items():
        errors[name], means = calibration(expit(scale * np.abs(margins)), right)
        curves[name] = [chance for chance, _ in means], [outcome for _, outcome in means]
    dossier.figures["calibration_error"] = errors["as fitted"]
    rescaled = dossier.figures["calibration_error_at_best_scale"] = errors["at its best scale"]
    dossier.plots["Reliability"] = plots.lines("the model's confidence", "share right", curves)
    if rescaled > MOST_CALIBRATION_ERROR + len(margins) ** -0.5 and not dossier.findings:
        dossier.note("miscalibrated", f"Even at its best scale, its confidence is out by {rescaled:.0%} on average")
