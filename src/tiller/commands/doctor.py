"""`tiller doctor`."""

import platform
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from tiller.console import track
from tiller.errors import first_line
from tiller.language import self_test
from tiller.language.models import quantised
from tiller.language.models.compute import Compute
from tiller.language.models.memory import free_memory
from tiller.language.models.trainable import TrainableModel
from tiller.language.self_test import Gap
from tiller.language.trainers.align import Alignment
from tiller.result import Result
from tiller.runs.folder import Run
from tiller.runs.models import locate_model
from tiller.settings.language import Align, Doctor
from tiller.settings.options import resolve

PACKAGES = "tiller-rl", "torch", "transformers", "peft", "accelerate", "bitsandbytes", "gymnasium"
BYTES_A_PARAMETER = {"all weights": (17.7, 17.3), "LoRA": (4.2, 2.6), "4 bits": (1.5, 1.5)}
"""In float32 and in bfloat16, from `benchmarks/scaling.py`."""
SHARE_FOR_WEIGHTS = 0.75
STEPS, VOWELS = 12, "aeiou"


def main(settings: Doctor) -> Result:
    compute, speed = Compute.choose(settings), dict[str, float]()
    named = None if settings.model is None else locate_model(str(settings.model), "policy")[0]
    fits = {
        way: SHARE_FOR_WEIGHTS * free_memory(compute.device) / each[compute.bfloat16]
        for way, each in BYTES_A_PARAMETER.items()
    }
    own = TrainableModel(named, compute, quantised.USUAL_RANK, 0) if named else None
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small = self_test.random_model(folder / "small", self_test.SMALL, spread=0.08)

        def timed() -> Iterator[Gap]:
            policy = own or TrainableModel(self_test.random_model(folder / "timed", self_test.TIMED), compute, 0, 0)
            speed.update(self_test.tokens_a_second(policy))
            yield from ()

        compared = partial(self_test.against_the_stock_model, small)
        trials: dict[str, Callable[[], Iterable[Gap]]] = {
            "float32": partial(compared, replace(compute, bfloat16=False), 0),
            **({"bfloat16": partial(compared, compute, 0)} if compute.bfloat16 else {}),
            "LoRA": partial(compared, compute, 4),
            **({"4 bits": partial(compared, replace(compute, quantise=True), 4)} if quantised.import_safely() else {}),
            **({"your model": partial(self_test.against_its_stock_attention, own.decoder)} if own else {}),
            "learning": partial(_learning, small, folder, settings),
            "speed": timed,
        }
        checks = [check for name in track(list(trials), "checking") for check in _tried(name, trials[name])]
    report = {
        "passed": all(each["passed"] for each in checks),
        "versions": _versions(),
        "device": _device(compute),
        "checks": checks,
        "timed_model": f"{own.decoder.model.config.model_type} with LoRA"
        if own
        else "a random Llama of 135M, with all weights trained",
        "tokens_per_second": speed,
        "parameters_that_fit": fits,
    }
    return Result(report, _as_text(report))


def _tried(name: str, trial: Callable[[], Iterable[Gap]]) -> list[dict[str, Any]]:
    """With whatever Tiller had to say about it, if it fails."""
    checks = list[dict[str, Any]]()
    with redirect_stderr(said := StringIO()):
        try:
            for gap in trial():
                found = {"off_by": gap.found, "most": gap.most, "passed": gap.found <= gap.most}
                checks.append({"name": f"{name}: {gap.name}", **found})
        except Exception as error:  # the report is for just such a fault
            checks.append({"name": name, "passed": False, "error": f"{type(error).__name__}: {first_line(error)}"})
    for check in checks:
        if not check["passed"] and (lines := [each for each in said.getvalue().splitlines() if "slower" in each]):
            check.setdefault("error", lines[0])
    return checks


def _learning(model: str, folder: Path, settings: Doctor) -> Iterator[Gap]:
    """A fifth of a random model's letters are vowels. A run that pays for them must get to more than half."""

    def vowels(completions: Sequence[str], **columns: Any) -> list[float]:
        return [sum(map(text.count, VOWELS)) / 8 for text in completions]

    task = {"model": model, "prompts": list(string.ascii_lowercase), "reward": vowels, "max_new_tokens": 8}
    way = {"reward_kind": "model", "kl_beta": 0, "lr": 1e-3, "steps": STEPS, "held_out": 0, "out": folder / "run"}
    job = resolve(Align, task | way | {"device": settings.device, "precision": settings.precision})
    learner = Alignment(job, Run.plan(job)).learner
    rewards = [learner.update(step).metrics["reward"] for step in range(STEPS)]
    yield Gap("letters that are not vowels", 1 - sum(rewards[-3:]) / 3, 0.5)


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": platform.platform(terse=True)}
    for name in PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _device(compute: Compute) -> dict[str, Any]:
    device = compute.device
    if device.type == "cuda":
        name = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}"
    else:
        name = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}"
    return {"name": f"{device} ({name})", "precision": compute.precision, "free_gb": free_memory(device) / 1e9}


def _as_text(report: dict[str, Any]) -> str:
    device, width = report["device"], max(len(each["name"]) for each in report["checks"])
    lines = [
        ", ".join(f"{name} {number}" for name, number in report["versions"].items()),
        f"{device['name']}, in {device['precision']}, with {device['free_gb']:.1f} GB free",
        "",
        "Each figure is how far the fast path is from the stock model: in nats, or for a gradient as a share of it.",
        "Learning is a short run that is paid for vowels, and shows the share of other letters that it still writes.",
    ]
    for each in report["checks"]:
        figures = f"{each['off_by']:.1g} (at most {each['most']:g})" if each.get("most") else ""
        verdict = "ok" if each["passed"] else "FAILED"
        lines.append(f"{verdict:6} {each['name']:{width}}  {figures} {each.get('error', '')}".rstrip())
    speeds = ", ".join(f"{what} {rate:,.0f}" for what, rate in report["tokens_per_second"].items())
    sizes = ", ".join(f"{count / 1e9:.2g}B with {way}" for way, count in report["parameters_that_fit"].items())
    lines += ["", f"Tokens a second ({report['timed_model']}): {speeds or 'not measured'}"]
    lines += [f"The largest model that should fit: {sizes}"]
    lines += ["Every check passed." if report["passed"] else "Some checks failed. Paste this into a bug report."]
    return "\n".join(lines)
