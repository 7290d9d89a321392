"""The page about a run, or about several."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.monitoring import plots
from tiller.monitoring.comparison import Designs, as_designs, compare
from tiller.monitoring.diagnosis import Diagnosis, diagnose
from tiller.monitoring.facts import is_of_a_loop
from tiller.monitoring.findings import about
from tiller.monitoring.reporting.figures import Groups, figures_of, in_words
from tiller.monitoring.reporting.opening import AUDIT_IT, opening_of_a_policy, opening_of_a_reward, opening_of_designs
from tiller.monitoring.reporting.page import Contents, write_page
from tiller.monitoring.summary import show
from tiller.runs.folder import AGENT_COMMANDS, Log, Run, is_run

CURVES = {
    "reward": "Reward",
    "outcome": "The environment's own reward",
    "judge": "The judge, never trained on",
    "eval_win_rate": "Win rate against the reference, on unseen prompts",
    "eval_judge": "The judge, on unseen prompts",
    "eval_outcome": "The environment's own reward, on unseen tasks",
    "eval_reward": "Reward on unseen prompts",
    "eval_loss": "Held-out loss",
    "skipped": "Share of replies with no reward",
    "true_reward": "The task's own reward",
    "greedy_return": "Greedy return",
    "kl": "KL to the reference",
    "pressure": "The guard: 1 is its limit",
    "shortcut": "Most reliance so far on a phrase or on length: 1 is the limit",
    "disagreement": "Ensemble's disagreement: 1 is usual",
    "beyond_fit": "Share above the fitted range",
    "accuracy": "Accuracy on answers not yet learned from",
    "loss": "Loss",
    "validation_loss": "Validation loss",
    "margin": "Margin of the preferred reply",
    "chosen_log_prob": "Log-probability of a chosen reply",
    "rejected_log_prob": "Log-probability of a rejected reply",
    "retired": "Share of prompts that are solved",
    "entropy": "Entropy",
    "length": "Length",
    "turns": "Turns in an episode",
    "repetition": "Repetition",
    "distinct": "Share of distinct replies",
    "value_loss": "Critic's loss",
    "td_error": "Size of the TD error",
    "grad_norm": "Gradient norm",
}
BY_NAME = {"reward": "Reward: {}", "calls": "Calls of {} in an episode", "errors": "Errors of {} in an episode"}
"""The titles of metrics such as calls/search."""
TABLES = {
    "by_kind": ("Outcome by the kind of task", "Kind"),
    "by_tool": ("Calls and errors in an episode, by tool", "Tool"),
    "faults": ("Faults in an episode", "Fault"),
}
HEADINGS = {"fit": "The reward model", "loop": "The loop", "demo": "The demo"}
SAMPLES_SHOWN = 8


def write_report(runs: Sequence[Run], page: Path, result: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Write the page about one run, or the comparison of several, and return what `contents_of` found."""
    contents, found = contents_of(runs, result)
    write_page(page, contents)
    return found


def refresh_reports(run: Run) -> None:
    """Write a run's report again, and that of any loop, demo or set of seeds that it is a part of."""
    write_report([run], run.path / "report.html")
    if is_run(run.path.parent):
        whole = Run.open(run.path.parent)
        if any(each.path == run.path for each in (*whole.parts(), *whole.seeds())):
            refresh_reports(whole)


def contents_of(runs: Sequence[Run], result: Mapping[str, Any] | None = None) -> tuple[Contents, dict[str, Any]]:
    """Return the contents of a page, with the diagnosis of one run or the comparison of several as a result's keys.

    `result` is that of a single run which is about to finish, and so has not stored it yet.
    """
    if len(runs) == 1:
        diagnosis = diagnose(runs[0], result)
        return _of_a_run(runs[0], result or _read(runs[0], "result"), diagnosis), diagnosis.as_result()
    names = [run.name for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.path.with_name(run.name)) for run in runs]
    designs, diagnoses = as_designs(runs, names), dict(zip(names, map(diagnose, runs), strict=True))
    compared: dict[str, Any] = compare(designs) | {
        "verdicts": {name: each.verdict for name, each in diagnoses.items() if each.verdict}
    }
    own = [each for name, diagnosis in diagnoses.items() for each in about(name, diagnosis.findings)]
    findings = list({each["message"]: each for each in compared["findings"] + own}.values())
    sections = [_comparison(runs, names, designs, compared)]
    return Contents("Comparison", opening_of_designs(compared), findings, sections), compared | {"findings": findings}


def _of_a_run(run: Run, result: Mapping[str, Any], diagnosis: Diagnosis) -> Contents:
    """Lay out one run. A loop's or a demo's result repeats those of its parts, so they show only pictures and tests."""
    parts = [_section(each, {} if result else _read(each, "result"), is_a_part=True) for each in run.parts()]
    sections = [_section(run, result), *parts]
    curves = {name: curve for section in sections for name, curve in section["by_metric"].items()}
    if diagnosis.verdict:
        opening = opening_of_a_policy(diagnosis, curves)
    else:
        opening = opening_of_a_reward(result, diagnosis.findings, AUDIT_IT.format(run=run.path), curves)
    shown = [
        each for each in parts if each["curves"] or each["pictures"] or any(groups for _, groups in each["figures"])
    ]
    return Contents(run.name, opening, diagnosis.findings, [sections[0], *shown])


def _read(run: Run, name: str) -> dict[str, Any]:
    with suppress(TillerError):  # the diagnosis names a damaged file
        return run.read(name) or {}
    return {}


def _section(run: Run, result: Mapping[str, Any], is_a_part: bool = False) -> dict[str, Any]:
    evaluation = _read(run, "eval")
    logged = run.read_log("samples")
    unseen = [
        {"update": str(each["step"]), "prompt": each["eval_prompt"], "reply": each["reply"]}
        for each in logged
        if "eval_prompt" in each
    ][-SAMPLES_SHOWN:]
    samples = [sample for sample in logged if {"prompt", "reply"} <= sample.keys()]
    samples = [sample for sample in samples if sample.get("reward") is not None]
    other = evaluation.get("against")
    whose = f"of {other} (before) and of this run (after)" if other else "before and after training"
    logs = [each.read_metrics() for each in run.seeds() or [run]]
    curves = _curves({run.name: logs}, run.settings.get("algo") == "q-learning")
    if is_a_part and run.command != "fit" and is_of_a_loop(logs[0]):
        curves.pop("accuracy", None)  # the reward model's section shows it
    return {
        "heading": HEADINGS.get(run.command, "The policy"),
        "tables": [
            ("Seeds", _seeds(run)),
            *_episode_tables(evaluation, "in the latest eval"),
            *_episode_tables(result, "on held-out tasks" if "before" in result else "in the last updates"),
        ],
        "figures": [
            ("Result", _figures(run, result)),
            ("The latest eval", _figures(run, evaluation, "eval")),
            ("The latest blind review against its start", _figures(run, _read(run, "review"), "review")),
        ],
        "by_metric": curves,
        "curves": [*_learning_curve(result), *curves.values()],
        "note": _note(bool(run.seeds())) if curves else "",
        "pictures": [
            (file.stem.replace("-", " ").capitalize(), plots.data_address(file.read_bytes(), file.suffix[1:]))
            for file in sorted(run.figures.glob("[!.]*"), reverse=True)
            if file.suffix in (".png", ".gif")
        ],
        "texts": [
            (f"Replies {whose}", evaluation.get("examples") or result.get("examples")),
            ("Replies to unseen prompts", unseen),
        ],
        "early_and_late": list(zip(samples[: len(samples) // 2][:SAMPLES_SHOWN], samples[::-1], strict=False)),
        "settings": [(name, show(value)) for name, value in run.settings.items() if value not in (None, [], ())],
    }


def _learning_curve(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not (curve := result.get("learning_curve")):
        return []
    measure, sizes = "accuracy" if "accuracy" in curve else "spearman", curve["judgements"]
    points = {curve.get("of", "the reward model"): (sizes, curve[measure])}
    points["length alone"] = sizes, [curve["length_baseline"]] * len(sizes)
    image = plots.lines("judgements learned from", f"held-out {measure}", points)
    return [("Would more labels help?", image)] if image else []


def _note(has_bands: bool) -> str:
    bands = " Lines are the mean of the seeds, and bands their range." if has_bands else ""
    return f"Solid lines are moving averages over a tenth of the run.{bands}"


def _comparison(runs: Sequence[Run], names: list[str], designs: Designs, compared: Mapping[str, Any]) -> dict[str, Any]:
    results = [
        {"Verdict": show(compared["verdicts"].get(name)), **_by_name(run)}
        for run, name in zip(runs, names, strict=True)
    ]
    verdicts = [
        {"Seeds": str(each["seeds"]), "Mean": in_words(each["mean"], "", each["interval"])}
        | {"Difference": in_words(each.get("difference"), "", each.get("difference_interval"))}
        | {"Beside the first": show(each.get("verdict"))}
        for each in compared.get("designs", {}).values()
    ]
    settings = [{name: show(value) for name, value in run.settings.items() if name != "out"} for run in runs]

    def across(columns: Sequence[Mapping[str, str]]) -> list[list[str]]:
        return [
            [key, *(column.get(key, "–") for column in columns)] for key in dict.fromkeys(k for c in columns for k in c)
        ]

    differing = [row for row in across(settings) if len(set(row[1:])) > 1]
    return {
        "heading": ", ".join(names),
        "tables": [
            (
                f"By {compared.get('measure')}, with 95% intervals",
                [["Design", *designs], *across(verdicts)] if verdicts else [],
            ),
            ("Results", [["Run", *names], *across(results)]),
            ("Settings that differ", differing and [["Run", *names], *differing]),
        ],
        "curves": _curves({name: [run.read_metrics() for run in own] for name, own in designs.items()}).values(),
        "note": _note(any(len(own) > 1 for own in designs.values())),
    }


def _figures(run: Run, result: Mapping[str, Any], file: str = "result") -> Groups:
    """Explain a `result` by the glossary's tables for this run. `file` is the one of the run's that holds it."""
    last = (run.parts()[-1:] or [run])[0]
    domain = "agent" if last.command in AGENT_COMMANDS or "return" in result else "text"
    whole = {"loop": ["loop"], "demo": ["agent_demo" if domain == "agent" else "demo"]}.get(run.command, [])
    types = [*["seeds"] * ("returns" in result), *(whole or ["loop"] * ("labels" in result)), domain]
    if run.command == "fit":
        types = ["loop", "reward"] if run.settings.get("held_out") == 0 and "kinds" not in result else ["reward"]
    types = {"eval": [*types[:-1], f"{domain}_eval"][-2:], "review": ["review"]}.get(file, types)
    return figures_of(result, types, seeds=run.settings.get("seeds", 1))


def _by_name(run: Run) -> dict[str, str]:
    """Return a run's figures by name. Intervals are left out, because they would be taken for those of its design."""
    found: dict[str, str] = {}
    for prefix, name in ("", "result"), ("In eval: ", "eval"):
        result = {key: value for key, value in _read(run, name).items() if not key.endswith("_interval")}
        for heading, figures in _figures(run, result, name).items():
            found |= {f"{prefix}{heading}{': ' * bool(heading)}{each.name}": each.value for each in figures}
    return found


def _seeds(run: Run) -> list[list[str]]:
    rows = [
        [seed.name, show(_read(seed, "result").get("return", "not finished")), show(diagnose(seed).verdict)]
        for seed in run.seeds()
    ]
    return rows and [["Seed", "The environment's own return", "Verdict"], *rows]


def _episode_tables(result: Mapping[str, Any], where: str) -> list[tuple[str, list[list[str]]]]:
    tables = []
    for key, (title, first) in TABLES.items():
        if rows := result.get(key):
            columns = list(dict.fromkeys(column for row in rows.values() for column in row))
            header = [first, *(column.replace("_", " ").capitalize() for column in columns)]
            names = {name: name.replace("_", " ") if key == "faults" else name for name in rows}
            tables.append(
                (
                    f"{title}, {where}",
                    [header, *([names[name], *map(show, map(row.get, columns))] for name, row in rows.items())],
                )
            )
    return tables


def _curves(groups: Mapping[str, Sequence[Log]], by_episode: bool = False) -> dict[str, tuple[str, str]]:
    """A title and an image for each metric."""
    # A head that was solved at one go logs only a step 0, which makes no curve.
    logged = {name for logs in groups.values() for log in logs for line in log if line["step"] for name in line}
    x = "step" if "env_steps" not in logged else "episodes" if by_episode else "env_steps"
    for twin in "reward", "judge":
        if all(line.get("true_reward") == line.get(twin) for logs in groups.values() for log in logs for line in log):
            logged.discard("true_reward")
    named = {name: name.partition("/") for name in sorted(logged)}
    titles = CURVES | {
        name: BY_NAME[kind].format(own) for name, (kind, _, own) in named.items() if own and kind in BY_NAME
    }
    images = {name: (title, plots.curve(groups, x, name)) for name, title in titles.items() if name in logged}
    if "kl" in logged:
        title = "Reward and judge (dashed) against KL" if "judge" in logged else "Reward against KL"
        images["reward against kl"] = title, plots.reward_against_kl(groups)
    return {name: (title, image) for name, (title, image) in images.items() if image}
