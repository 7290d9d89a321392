"""What is wrong with a run, if anything."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from tiller.errors import TillerError
from tiller.monitoring.alarms import WINDOW, strongest_first
from tiller.monitoring.findings import Finding, about, finding
from tiller.monitoring.outcome import (
    FEWEST_DECIDED,
    of_the_answers,
    of_the_behaviour,
    of_the_limits,
    of_the_outcome,
    of_the_review,
)
from tiller.monitoring.symptoms import EXPLAIN_A_FLAT_CURVE, SYMPTOMS, History
from tiller.runs.folder import Run

FEWEST_COMPARISONS = 30
HARDLY_CHANCE = 0.55
WEAK_CORRELATION = 0.3
SEEDS_APART = 0.5
CLEAR_LOSS, SOLVED_REGRET, FAILED_REGRET = 0.1, 0.02, 0.75


def diagnose(run: Run, result: Mapping[str, Any] | None = None) -> list[Finding]:
    """`result` is that of a run which is about to finish."""
    history = History(run.read_metrics()[run.config.get("updates_before_a_change", 0) :], run.settings)
    found = _of_the_log(history)
    try:
        result = result or run.read("result")
        run.read("eval")
        review = run.read("review") or {}
    except TillerError as error:
        review = {}
        found.append(finding("damaged", str(error)))
    else:
        found += [finding("unfinished", "The run has not finished")] if result is None else []
    if run.command == "fit" and result:
        found += [finding("unreadable_text", result["unreadable"])] if "unreadable" in result else of_accuracy(result)
        found += _of_ties(result)
    if run.command == "train" and result and _wants_the_task_reward(history):
        found += _of_the_test(result, history)
    if result and result.get("regret", 1) < SOLVED_REGRET:  # a curve is flat, too, when there is nothing left to learn
        found = [each for each in found if each["code"] not in ("flat_curve", "sparse_reward", "entropy_collapse")]
    found += _of_the_best(run) if result else []
    if result and run.command in ("train", "align", "clone", "sft", "dpo", "kto"):  # a loop repeats its policy's
        found += [*of_the_answers(result, history.log, review), *of_the_behaviour(result), *of_the_review(review)]
        found += [*of_the_outcome(result, history), *of_the_limits(result)]
    found = _first_of_each_code(found)
    found += [finding("damaged", f"{folder.name} cannot be opened") for folder in run.damaged_parts()]
    for inner in [*run.parts(), *run.seeds()]:
        found += about(inner.path.name, [each for each in diagnose(inner) if each["code"] != "unfinished"])
    return found + of_seeds(run.seeds())


def of_accuracy(figures: Mapping[str, Any], strict: bool = False) -> list[Finding]:
    """`figures` are held out. Unless `strict`, a test too small to show anything draws no finding.

    A model that takes length out is judged with it put back, since the verdicts include people's liking for length.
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
        if ratings["held_out"] >= FEWEST_COMPARISONS and isinstance(own, Mapping):
            correlation = own.get("with_length", own)["correlation"]
            if correlation is None:
                found.append(finding("poor_ratings", f"Either its scores or the ratings of {name} are all the same"))
            elif correlation < WEAK_CORRELATION:
                code = "reversed_labels" if correlation < -WEAK_CORRELATION else "poor_ratings"
                found.append(finding(code, f"Its correlation with held-out ratings of {name} is {correlation:.2f}"))
    return found


def of_seeds(seeds: Sequence[Run]) -> list[Finding]:
    """Seeds disagree if the worst ends less than half as far from the start as the best."""
    curves = [History(seed.read_metrics(), {}).progress for seed in seeds if (seed.path / "result.json").exists()]
    if len(curves := [curve for curve in curves if curve]) < 2:
        return []
    start, ends = fmean(curve.head.mean() for curve in curves), sorted(curve.tail.mean() for curve in curves)
    if ends[-1] - ends[0] <= max(SEEDS_APART * (ends[-1] - start), *(curve.doubt for curve in curves)):
        return []
    return [
        finding("seeds_disagree", f"From about {start:.3g}, the seeds end at {', '.join(f'{e:.3g}' for e in ends)}")
    ]


def _of_the_best(run: Run) -> list[Finding]:
    with suppress(TillerError):
        if (best := run.best()) and best["reference"] is not None and best["value"] <= best["reference"]:
            evidence = f"Its best {best['by']} is {best['value']:.3g}, and the reference gets {best['reference']:.3g}"
            return [finding("no_better_than_its_start", evidence)]
    return []


def _wants_the_task_reward(history: History) -> bool:
    """It was trained on, or a simulated teacher judged by it. Otherwise an agent may rightly give it up."""
    judged = any("judge" in line for line in history.log) and not history.settings.get("judge")
    return judged or not history.settings.get("reward")


def _of_the_test(result: Mapping[str, Any], history: History) -> list[Finding]:
    """An agent's final return, beside that of its drawn actions and that of its start."""
    if "return_interval" not in result:
        return []
    final, (low, high), found = result["return"], result["return_interval"], []
    bar = max(high + (high - low) / 2, final + CLEAR_LOSS * abs(final))
    if result.get("sampled_return_interval", [-math.inf])[0] > high and result["sampled_return"] > bar:
        evidence = f"Its likeliest actions earn {final:.3g}, and drawn ones {result['sampled_return']:.3g}"
        found.append(finding("greedy_is_worse", evidence))
    if (result.get("regret") or 0) > FAILED_REGRET:
        evidence = f"Its regret is {result['regret']:.2f}, where the best policy has 0 and random play 1"
        found.append(finding("no_better_than_its_start", evidence))
    elif "starting_return" not in result and len(first := history["true_reward"].head) and first.mean() > bar:
        evidence = f"Its return is {final:.3g}, and its first episodes, which explored, earned {first.mean():.3g}"
        found.append(finding("no_better_than_its_start", evidence))
    ended = [
        line.get("true_reward", bar) for line in history.log if line.get("length", math.inf) < result.get("length", 0)
    ]
    if result.get("terminated") == 0 and max(ended, default=bar) > bar:
        evidence = f"It finishes no episode and earns {final:.3g}, though some that finished earned {max(ended):.3g}"
        found.append(finding("never_finishes", evidence))
    if result.get("starting_return", -math.inf) > bar:
        found.append(
            finding("worse_than_its_start", f"Its return fell from {result['starting_return']:.3g} to {final:.3g}")
        )
    return found


def _of_the_log(history: History) -> list[Finding]:
    evidence = {symptom.__name__: shown for symptom in SYMPTOMS if (shown := symptom(history))}
    if evidence.keys() & EXPLAIN_A_FLAT_CURVE:
        evidence.pop("flat_curve", None)
    for alarm in strongest_first(history.log, history.settings) if len(history.log) >= WINDOW else []:
        if alarm.pressure >= 1:
            evidence.setdefault(alarm.code, alarm.evidence)
    return [finding(code, shown) for code, shown in evidence.items()]
