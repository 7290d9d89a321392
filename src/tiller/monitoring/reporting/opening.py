"""What a page opens with: how things stand in plain words, the picture that shows it, and the next step."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tiller.monitoring import plots
from tiller.monitoring.comparison import UNDECIDED
from tiller.monitoring.diagnosis import Diagnosis
from tiller.monitoring.findings import RULES, Finding, advice_in
from tiller.monitoring.measurements import Measurement
from tiller.monitoring.reporting.figures import in_words
from tiller.monitoring.summary import NO_EVIDENCE

Pictures = Sequence[tuple[str, str]]
Curves = Mapping[str, tuple[str, str]]
"""A title and an image, by metric."""
MOST_PICTURES = 2
USUAL_METRICS = "eval_win_rate", "outcome", "judge", "reward", "validation_loss", "loss"
HEADLINES = {
    "good": "Good: it does what was wanted",
    "bad": "Bad: it does not do what was wanted",
    "unproven": "Unproven: nothing yet shows whether it is good",
}
AUDIT_IT = "Test it on other feedback before you train on it: tiller audit {run}"


class Opening(NamedTuple):
    headline: str
    tone: Literal["good", "bad", "unproven", "warning"]
    sentences: Sequence[str]
    next_step: str
    pictures: Pictures = ()
    evidence: Sequence[tuple[str, Measurement]] = ()


def opening_of_a_policy(diagnosis: Diagnosis, curves: Curves) -> Opening:
    assert diagnosis.verdict
    evidence = sorted(diagnosis.evidence, key=lambda entry: entry[1].says == "undecided")
    sentences = [NO_EVIDENCE] * (diagnosis.verdict == "unproven" and not diagnosis.evidence)
    pictures = _pictures(diagnosis.findings, curves, ())
    return Opening(HEADLINES[diagnosis.verdict], diagnosis.verdict, sentences, diagnosis.next_step, pictures, evidence)


def opening_of_a_reward(
    figures: Mapping[str, Any], findings: Sequence[Finding], next_step: str, curves: Curves, is_held_out: bool = True
) -> Opening:
    """Open a page about a reward model with its accuracy and its first finding.

    Only a policy can be good, so at best this says that no fault was found, and then gives `next_step`.
    """
    sentences = []
    if "accuracy" in figures and "length_baseline" in figures:
        right = in_words(figures["accuracy"], "%", figures.get("accuracy_interval"))
        which = "had not seen" if is_held_out else "was fitted to, which flatters it"
        sentences.append(
            f"The reward agrees with {right} of the judgements that it {which}. "
            f"Length alone gets {in_words(figures['length_baseline'], '%')}."
        )
    pictures = _pictures(findings, curves, _against_length(figures, is_held_out))
    if not findings:
        return Opening("These checks found no fault in the reward", "unproven", sentences, next_step, pictures)
    return Opening(RULES[findings[0]["code"]].headline, "warning", sentences, advice_in(findings[0]), pictures)


def opening_of_designs(compared: Mapping[str, Any]) -> Opening:
    designs, findings = compared.get("designs", {}), compared["findings"]
    decided = [
        f"{name} is {each['verdict']}" for name, each in designs.items() if each.get("verdict", UNDECIDED) != UNDECIDED
    ]
    opening = Opening(
        "; ".join(decided) or (RULES[findings[0]["code"]].headline if findings else "These runs are of one design"),
        "warning" if findings else "unproven",
        [],
        advice_in(findings[0]) if findings else "Keep the design that is better. If none is, keep the simpler",
    )
    if not designs:
        return opening
    means = {name: (each["mean"], each["interval"]) for name, each in designs.items()}
    listed = ", ".join(f"{name} gets {in_words(mean, '', interval)}" for name, (mean, interval) in means.items())
    picture = "The mean of the seeds, with a 95% interval", plots.intervals(compared["measure"], means)
    return opening._replace(sentences=[f"By {compared['measure']}, {listed}."], pictures=[picture])


def _pictures(findings: Sequence[Finding], curves: Curves, otherwise: Pictures) -> Pictures:
    """Choose the curves that show the first finding, or if there are none, `otherwise` and the main curve."""
    own = [curves[name] for each in findings[:1] for name in RULES[each["code"]].curves if name in curves]
    return (own or [*otherwise, *[curves[name] for name in USUAL_METRICS if name in curves][:1]])[:MOST_PICTURES]


def _against_length(result: Mapping[str, Any], is_held_out: bool) -> Pictures:
    if "accuracy_interval" not in result or "length_baseline" not in result:
        return []
    rows = {"the model": (result["accuracy"], result["accuracy_interval"])}
    rows |= {"length alone": (result["length_baseline"], None), "a coin": (0.5, None)}
    return [
        (
            f"Right on {'unseen' if is_held_out else 'its own'} feedback, with a 95% interval",
            plots.intervals("share right", rows),
        )
    ]
