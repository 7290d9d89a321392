"""A run's verdict, the evidence for it, and the findings that explain one that is not good."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, cast

from tiller.errors import TillerError
from tiller.monitoring.alarms import WINDOW, strongest_first
from tiller.monitoring.evidence import EvidenceRecord, Verdict, records_of, verdict_of
from tiller.monitoring.facts import Facts, progress_of
from tiller.monitoring.findings import Finding, about, advice_in, apply_rules, causes_first, finding
from tiller.monitoring.measurements import Measurement
from tiller.runs.folder import AGENT_COMMANDS, TEXT_COMMANDS, Log, Run
from tiller.runs.models import locate_model, names_a_model
from tiller.settings.options import as_list

FEWEST_COMPARISONS = 30
FEWEST_DECIDED = 15
HARDLY_CHANCE = 0.55
WEAK_CORRELATION = 0.3
SEEDS_APART = 0.5
OF_THE_TEST_ITSELF = "not_checked", "too_little_data", "overlap", "miscalibrated", "unfinished"
"""These findings about a reward say nothing of a policy that trained on it."""
NEVER_GOOD = "agreement", "cost"
ASK_PEOPLE = "Say whether it does what you want, which takes about five answers: tiller label reviews.db --review {run}"
PLAY_IT = "Play it in a simulator, or on the robot: tiller eval {run} --env YOUR-TASK"
USE_IT = {False: "Load it with tiller.load_policy({run!r})", True: "Save it with tiller merge {run} --out my-model"}
"""The next step for a good policy, by whether it is a language model."""


@dataclass(frozen=True)
class Diagnosis:
    """What is known of how a run went: its verdict, the evidence for that, the findings, and what to do next."""

    verdict: Verdict | None
    """None for a run that trains no policy."""
    evidence: Sequence[tuple[str, Measurement]] = ()
    """Each measurement with its source, such as "eval"."""
    findings: Sequence[Finding] = ()
    next_step: str = ""

    def as_result(self) -> dict[str, Any]:
        """Return the keys that a diagnosis adds to a command's result."""
        if self.verdict is None:
            return {"findings": list(self.findings)}
        hidden = "to_settle", "is_short", "is_clearly_short"
        evidence = [
            {"source": source, **{name: value for name, value in asdict(each).items() if name not in hidden}}
            for source, each in self.evidence
        ]
        return {
            "verdict": self.verdict,
            "evidence": evidence,
            "findings": list(self.findings),
            "next_step": self.next_step,
        }


def diagnose(run: Run, result: Mapping[str, Any] | None = None, newest: EvidenceRecord | None = None) -> Diagnosis:
    """Work out a run's verdict and findings from its folder. Nothing is written.

    Args:
        run: A run of any command, finished or not.
        result: The figures of a run that is about to finish, and so has not stored them yet.
        newest: Evidence that should count although it is not in the run yet.
    """
    troubles = [finding("damaged", f"{folder.name} cannot be opened") for folder in run.damaged_parts()]
    log = run.read_metrics()
    try:
        result, records = result or run.read("result") or {}, records_of(run, log, newest)
        run.read("eval")
        troubles += [] if result else [finding("unfinished", "It has no result yet")]
    except TillerError as error:
        result, records = {}, [newest] if newest else []
        troubles.append(finding("damaged", str(error)))
    if run.command == "fit":
        found = Diagnosis(None, _evidence(records), _of_a_reward(result, records))
    elif run.seeds() or run.settings.get("seeds", 1) > 1:
        found = _of_several_seeds(run, is_finished=bool(result))
    elif run.command in (*TEXT_COMMANDS, *AGENT_COMMANDS):
        found = _of_a_policy(run, log, result, records)
    else:
        found = _of_its_parts(run)
    findings = causes_first([*found.findings, *troubles])
    return replace(found, findings=findings, next_step=_next_step(run, found, findings, bool(result)))


def of_a_plain_model(record: EvidenceRecord) -> Diagnosis:
    """Diagnose a model or an agent that has no run, by this one test."""
    verdict = verdict_of(record.measurements)
    hints = (each.to_settle for each in record.measurements if each.to_settle and "{run}" not in each.to_settle)
    next_step = next(hints, "Give eval a --judge, or a check as its --reward") if verdict == "unproven" else ""
    return Diagnosis(verdict, _evidence([record]), cast(Sequence[Finding], record.findings), next_step)


def _evidence(records: Sequence[EvidenceRecord]) -> list[tuple[str, Measurement]]:
    return [(record.source, each) for record in records for each in record.measurements]


def _noted(records: Sequence[EvidenceRecord]) -> list[Finding]:
    return [cast(Finding, each) for record in records for each in record.findings]


def _of_a_policy(run: Run, log: Log, result: Mapping[str, Any], records: Sequence[EvidenceRecord]) -> Diagnosis:
    evidence, found = _evidence(records), _noted(records)
    for reward in map(diagnose, _rewards_of(run)):
        evidence += reward.evidence
        found += about(
            "In its reward model", (each for each in reward.findings if each["code"] not in OF_THE_TEST_ITSELF)
        )
    measurements = [each for _, each in evidence]
    verdict = "bad" if any("diverged" in line for line in log) else verdict_of(measurements)
    if verdict == "good":
        return Diagnosis(verdict, evidence)
    facts = Facts.of(run, log, result, measurements, verdict)
    samples = run.read_log("samples") if any(facts["shortcut"].values[-1:] >= 1) else []  # they name the phrase
    alarms = strongest_first(facts.log, run.settings, samples) if len(facts.log) >= WINDOW else []
    found = [*apply_rules(facts), *found, *(finding(each.code, each.evidence) for each in alarms if each.pressure >= 1)]
    return Diagnosis(verdict, evidence, _first_of_each_code(found))


def _rewards_of(run: Run) -> list[Run]:
    """The runs that fitted what it trained on, as far as they can still be opened."""
    makers = []
    for name in filter(names_a_model, as_list(run.settings.get("reward"))):
        with suppress(TillerError):
            makers.append(locate_model(name, "reward")[1])
    return [each for each in makers if each and each.command == "fit"]


def _of_a_reward(result: Mapping[str, Any], records: Sequence[EvidenceRecord]) -> list[Finding]:
    own = [finding("unreadable_text", result["unreadable"])] if "unreadable" in result else of_accuracy(result)
    return _first_of_each_code([*own, *_of_ties(result), *_noted(records)])


def _of_its_parts(run: Run) -> Diagnosis:
    """Diagnose a loop or a demo, which has the verdict of its policy."""
    found = Diagnosis("unproven")
    for part in run.parts():
        own = diagnose(part)
        findings = [each for each in own.findings if each["code"] != "unfinished"]
        found = replace(own, verdict=own.verdict or "unproven", findings=findings)
    return found


def _of_several_seeds(run: Run, is_finished: bool) -> Diagnosis:
    """Diagnose a run of `--seeds`. It is good only if every seed is, and bad if most are."""
    seeds = {seed.name: diagnose(seed) for seed in run.seeds()}
    verdicts = [each.verdict for each in seeds.values()]
    evidence = [(f"{name}, {source}", each) for name, own in seeds.items() for source, each in own.evidence]
    if is_finished and set(verdicts) == {"good"}:
        return Diagnosis("good", evidence)
    found = [each for name, own in seeds.items() for each in about(name, own.findings) if each["code"] != "unfinished"]
    verdict: Verdict = "bad" if verdicts.count("bad") > len(verdicts) / 2 else "unproven"
    mixed = f"Of {len(verdicts)} seeds, {verdicts.count('good')} are good and {verdicts.count('bad')} bad"
    apart = [finding("seeds_disagree", mixed)] if {"good", "bad"} <= set(verdicts) else of_seeds(run.seeds())
    to_settle = next((each.next_step for each in seeds.values() if each.verdict != "good"), "")
    return Diagnosis(verdict, evidence, _first_of_each_code(found) + apart, to_settle)


def _next_step(run: Run, found: Diagnosis, findings: Sequence[Finding], is_finished: bool) -> str:
    policy = (run.seeds()[:1] or run.parts()[-1:] or [run])[0]
    name = str(policy.path if run.seeds() else run.path.with_name(run.name))
    if found.verdict == "good":
        return USE_IT[policy.command in TEXT_COMMANDS].format(run=name)
    if findings and (found.verdict != "unproven" or not is_finished):
        return advice_in(findings[0])
    if run.seeds() or not found.verdict:
        return found.next_step
    is_offline = policy.command in AGENT_COMMANDS and policy.settings.get("env") is None
    open_tests = [each for _, each in found.evidence if each.says == "undecided" and each.measure not in NEVER_GOOD]
    latest = next((each.to_settle for each in reversed(open_tests)), "")
    return (latest or (PLAY_IT if is_offline and not open_tests else ASK_PEOPLE)).replace("{run}", name)


def of_accuracy(figures: Mapping[str, Any], strict: bool = False) -> list[Finding]:
    """Return the findings about a reward model's held-out `figures`, such as an accuracy no better than chance.

    Unless `strict`, a test too small to show anything draws no finding. A model that takes length out is tested with it
    put back, since the judgements include people's liking for length.
    """
    figures = {**figures, **figures.get("with_length", {})}
    found = _of_ratings(figures.get("kinds", {}).get("rating", {}))
    if "accuracy_interval" not in figures:
        return found
    (low, high), accuracy, baseline = figures["accuracy_interval"], figures["accuracy"], figures["length_baseline"]
    evidence = f"Its accuracy is {accuracy:.1%} ({low:.1%} to {high:.1%})"
    if high < 0.5:
        return [*found, finding("reversed_labels", f"{evidence}, which is clearly worse than a coin's")]
    if low < HARDLY_CHANCE and high - low > 2 / FEWEST_COMPARISONS**0.5 - 0.03:
        return found + ([finding("too_little_data", f"{evidence}, too wide to tell")] if strict else [])
    if low < (HARDLY_CHANCE if strict else 0.5):
        return [*found, finding("chance_accuracy", f"{evidence}, which is not clearly better than a coin's")]
    if accuracy <= baseline + 0.02 and baseline > HARDLY_CHANCE:
        rule = figures["length_baseline_rule"]
        return [*found, finding("no_better_than_length", f'{evidence}, and the rule "{rule}" gets {baseline:.1%}')]
    return found


def _first_of_each_code(findings: Sequence[Finding]) -> list[Finding]:
    by_code: dict[str, Finding] = {}
    for each in findings:
        by_code.setdefault(each["code"], each)
    return list(by_code.values())


def _of_ties(result: Mapping[str, Any]) -> list[Finding]:
    if list(result.get("kinds", ())) != ["preference"] or "accuracy" in result or result["held_out"] < FEWEST_DECIDED:
        return []
    return [finding("questions_taught_nothing", f"All {result['held_out']} held-out answers are ties")]


def _of_ratings(ratings: Mapping[str, Any]) -> list[Finding]:
    found = []
    for name, own in ratings.items():
        if ratings["held_out"] >= FEWEST_COMPARISONS and isinstance(own, Mapping) and "ratings_alike" not in own:
            correlation = own.get("with_length", own)["correlation"]
            if correlation is None:
                found.append(
                    finding("poor_ratings", f"Its scores for {name} are all the same, though the ratings differ")
                )
            elif correlation < WEAK_CORRELATION:
                code = "reversed_labels" if correlation < -WEAK_CORRELATION else "poor_ratings"
                found.append(finding(code, f"Its correlation with held-out ratings of {name} is {correlation:.2f}"))
    return found


def of_seeds(seeds: Sequence[Run]) -> list[Finding]:
    """Return a finding if the seeds disagree: if the worst ends less than half as far from the start as the best."""
    curves = [progress_of(seed.read_metrics()) for seed in seeds if (seed.path / "result.json").exists()]
    if len(curves := [curve for curve in curves if curve]) < 2:
        return []
    start, ends = fmean(curve.head.mean() for curve in curves), sorted(curve.tail.mean() for curve in curves)
    if ends[-1] - ends[0] <= max(SEEDS_APART * (ends[-1] - start), *(curve.margin for curve in curves)):
        return []
    return [
        finding("seeds_disagree", f"From about {start:.3g}, the seeds end at {', '.join(f'{e:.3g}' for e in ends)}")
    ]
