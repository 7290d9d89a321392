"""A/B tests: runs that differ only in their seed are one design, and designs meet on a measure that all share."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from tiller.errors import TillerError
from tiller.maths.statistics import difference_interval, mean_interval
from tiller.monitoring.diagnosis import of_seeds
from tiller.monitoring.facts import curve_of
from tiller.monitoring.findings import Finding, about, finding
from tiller.runs.folder import Run

FEWEST_SEEDS, AMPLE_SEEDS = 3, 10
NO_PART_OF_A_DESIGN = {"seed", "seeds", "out", "log_dir", "save_every", "keep_every", "port"}
UNDECIDED = "too few seeds to tell"
Designs = Mapping[str, Sequence[Run]]


def as_designs(runs: Sequence[Run], names: Sequence[str]) -> Designs:
    """Each design's policies, under the name of its first run. A seed that comes twice counts once."""
    alike: dict[str, tuple[str, dict[int, Run]]] = {}
    for run, name in zip(runs, names, strict=True):
        settings = {key: value for key, value in run.settings.items() if key not in NO_PART_OF_A_DESIGN}
        # Rows from Python are copied into each run's own folder, so their fingerprints must tell them apart.
        data = sorted(each["sha256"] for each in run.config.get("data", {}).values())
        design = json.dumps([settings, data, run.config.get("fingerprints")], sort_keys=True).replace(
            json.dumps(str(run.path))[1:-1], ""
        )
        _, seeds = alike.setdefault(design, (name, {}))
        for each in run.seeds() or run.parts()[-1:] or [run]:
            seeds.setdefault(each.settings.get("seed", 0), each)
    return {name: list(seeds.values()) for name, seeds in alike.values()}


def compare(designs: Designs) -> dict[str, Any]:
    """Each design against the first, as the mean over its seeds with Student's interval."""
    findings: list[Finding] = [each for name, runs in designs.items() for each in about(name, of_seeds(runs))]
    measured = {name: [dict(_measures(run)) for run in runs] for name, runs in designs.items()}
    every = [measures for runs in measured.values() for measures in runs]
    common = next((key for key in every[0] if all(key in measures for measures in every)), None)
    edited = _edited_map([run for runs in designs.values() for run in runs])
    if common is None or edited:
        if not edited and any(not (run.path / "result.json").exists() for runs in designs.values() for run in runs):
            return {"findings": [*findings, finding("unfinished", "They can be compared once all have finished")]}
        evidence = edited or "No true measure was taken of all these runs on one task"
        return {"findings": [finding("no_common_measure", evidence), *findings]}
    values = {name: [measures[common] for measures in runs] for name, runs in measured.items()}
    rows: dict[str, dict[str, Any]] = {
        name: {"seeds": len(own), "mean": fmean(own), "interval": mean_interval(own)} for name, own in values.items()
    }
    (first, base), *others = values.items()
    for name, own in others:
        fewest, difference = min(len(own), len(base)), fmean(own) - fmean(base)
        interval = difference_interval(own, base) if fewest >= FEWEST_SEEDS else None
        if interval and interval[0] * interval[1] > 0:
            outcome = f"{'better' if difference > 0 else 'worse'} than {first}"
        elif fewest >= AMPLE_SEEDS or (fewest >= FEWEST_SEEDS and len({*own, *base}) == 1):
            outcome = f"no different from {first}"
        else:
            outcome = UNDECIDED
            evidence = f"With {len(own)} and {len(base)} seeds, chance could explain a difference of {difference:.3g}"
            findings += about(f"{name} against {first}", [finding("too_few_seeds", evidence)])
        rows[name] |= {"difference": difference, "difference_interval": interval, "verdict": outcome}
    return {"measure": common[0], "designs": rows, "findings": findings}


def _edited_map(runs: Sequence[Run]) -> str | None:
    """Say so if a map was edited between runs. No setting shows that, so its effect would be put down to another."""
    layouts: dict[str, str] = {}
    for run in runs:
        if pinned := run.config.get("data", {}).get("env"):
            named = json.dumps([run.settings["env"], run.settings.get("env_option")], sort_keys=True)
            if layouts.setdefault(named, pinned["sha256"]) != pinned["sha256"]:
                return f"The map of {run.settings['env']} was edited between these runs, so their tasks differ"
    return None


def _measures(run: Run) -> Iterator[tuple[tuple[str, str], float]]:
    """Yield each figure by which a run can be compared, best first, under its name and the conditions of its test."""

    def under(*names: str) -> str:
        """A file counts by what it held when it was read, and not by its name."""
        pinned = sorted((key.partition("-")[0], each["sha256"]) for key, each in run.config.get("data", {}).items())
        given = {name: run.settings.get(name) for name in names}
        given |= {
            name: digests
            for name, digests in run.config.get("fingerprints", {}).items()
            if name in names and all(digests)
        }
        given |= {name: [digest for key, digest in pinned if key == name] for name, _ in pinned if name in names}
        return json.dumps(given, sort_keys=True)

    with suppress(TillerError):  # the diagnosis names a damaged file
        evaluated, result = run.read("eval") or {}, run.read("result") or {}
        conditions = json.dumps(evaluated.get("conditions"), sort_keys=True)
        if "judge" in evaluated:
            yield ("the judge's score in eval", conditions), evaluated["judge"]
        if len(judged := curve_of(run.read_metrics(), "judge").tail):
            yield ("the judge's score late in training", under("judge", "env")), float(judged.mean())
        if "return" in evaluated:
            yield ("the task's own return in eval", conditions), evaluated["return"]
        task = under("env", "env_option", "max_episode_steps", "random_starts")
        if "return" in result:
            yield ("the task's own return", task), result["return"]
        if len(earned := curve_of(run.read_metrics(), "true_reward").tail):
            yield ("the task's own return in the latest updates", task), float(earned.mean())
        if run.command == "fit" and "accuracy" in result:
            yield (
                ("held-out accuracy", under("eval_data" if run.settings.get("eval_data") else "data")),
                result["accuracy"],
            )
