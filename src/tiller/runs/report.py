"""One HTML file about some runs, which needs no network."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment

from tiller.runs import plots
from tiller.runs.files import atomic
from tiller.runs.folder import Run, is_run
from tiller.runs.summary import as_rows, show

CURVES = {
    "reward": "Reward",
    "true_reward": "The task's own reward",
    "greedy_return": "Greedy return",
    "kl": "KL to the reference",
    "accuracy": "Accuracy on answers not yet learned from",
    "loss": "Loss",
    "validation_loss": "Validation loss",
    "margin": "Margin of the preferred reply",
    "entropy": "Entropy",
    "length": "Length",
    "repetition": "Repetition",
    "distinct": "Share of distinct replies",
    "value_loss": "Critic's loss",
    "td_error": "Size of the TD error",
    "grad_norm": "Gradient norm",
}
PARTS = "reward", "policy"
SAMPLES_SHOWN = 8


def write_report(runs: Sequence[Run], page: Path, result: Mapping[str, Any] | None = None) -> None:
    """`result` is that of a single run which is about to finish."""
    if len(runs) > 1:
        title, sections = "Comparison", [_comparison(runs)]
    else:
        (run,) = runs
        parts = [Run.open(run.path / name) for name in PARTS if is_run(run.path / name)]
        title, sections = run.path.name, [_section(run, result), *(_section(part, None) for part in parts)]
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((files(__package__) / "report.html.jinja").read_text(encoding="utf-8"))
    with atomic(page) as draft:
        draft.write_text(template.render(title=title, sections=sections), encoding="utf-8")


def _section(run: Run, result: Mapping[str, Any] | None) -> dict[str, Any]:
    result = result or run.read("result")
    evaluation = run.read("eval") or {}
    samples = [sample for sample in run.read_log("samples") if "reply" in sample]
    return {
        "heading": f"tiller {run.command}",
        "unfinished": result is None,
        "tables": [("Result", _figures(result)), ("Evaluation", _figures(evaluation))],
        "curves": _curves({run.path.name: _logs(run)}, run.settings.get("algo") == "q-learning"),
        "is_band": bool(run.seeds()),
        "pictures": [
            (file.stem.replace("-", " ").capitalize(), plots.data_address(file.read_bytes(), file.suffix[1:]))
            for file in sorted(run.figures.glob("[!.]*"), reverse=True)
            if file.suffix in (".png", ".gif")
        ],
        "examples": evaluation.get("examples", []),
        "early_and_late": list(zip(samples[: len(samples) // 2][:SAMPLES_SHOWN], samples[::-1], strict=False)),
        "settings": [(name, show(value)) for name, value in run.settings.items() if value not in (None, [], ())],
    }


def _comparison(runs: Sequence[Run]) -> dict[str, Any]:
    names = [run.path.name for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.path) for run in runs]
    results = [dict(_figures(run.read("result")) + _figures(run.read("eval"), "eval: ")) for run in runs]
    settings = [{name: show(value) for name, value in run.settings.items() if name != "out"} for run in runs]

    def across(columns: Sequence[Mapping[str, str]]) -> list[list[str]]:
        return [
            [key, *(column.get(key, "–") for column in columns)] for key in dict.fromkeys(k for c in columns for k in c)
        ]

    differing = [row for row in across(settings) if len(set(row[1:])) > 1]
    return {
        "heading": ", ".join(names),
        "tables": [
            ("Results", [["", *names], *across(results)]),
            ("Settings that differ", differing and [["", *names], *differing]),
        ],
        "curves": _curves({name: _logs(run) for name, run in zip(names, runs, strict=True)}),
    }


def _figures(result: Mapping[str, Any] | None, prefix: str = "") -> list[tuple[str, str]]:
    return as_rows({key: value for key, value in (result or {}).items() if key not in ("run", "report")}, prefix)


def _logs(run: Run) -> list[plots.Log]:
    return [each.read_log("metrics") for each in run.seeds() or [run]]


def _curves(groups: Mapping[str, Sequence[plots.Log]], by_episode: bool = False) -> list[tuple[str, str]]:
    logged = {name for logs in groups.values() for log in logs for line in log for name in line}
    x = "step" if "env_steps" not in logged else "episodes" if by_episode else "env_steps"
    if all(line.get("true_reward") == line.get("reward") for logs in groups.values() for log in logs for line in log):
        logged.discard("true_reward")
    titles = CURVES | {
        name: name.replace("reward/", "Reward: ") for name in sorted(logged) if name.startswith("reward/")
    }
    images = [(title, plots.curve(groups, x, name)) for name, title in titles.items() if name in logged]
    if "kl" in logged:
        images.insert(2, ("Reward against KL", plots.reward_against_kl(groups)))
    return [(title, image) for title, image in images if image]
