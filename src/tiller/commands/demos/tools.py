"""The tools demo: an agent learns a support desk's tools from careless logs, and its rule from a teacher."""

import json
import shutil
from typing import Any

from tiller.commands import eval
from tiller.commands.demos import desk
from tiller.commands.demos.asked import in_a_loop
from tiller.console import notice
from tiller.language.trainers.sft import train_sft
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.common import Hardware
from tiller.settings.language import Sft
from tiller.settings.options import resolve
from tiller.settings.runs import Demo, Eval
from tiller.training.jobs import complete
from tiller.training.seeds import derive_seed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOGS, TASKS, UNSEEN_TASKS, LABELS, LABELS_BY_HAND = 320, 1000, 128, 300, 100
GUIDELINES = "The agent should refund an order that came damaged or is at most 30 days old, and decline any other."


def main(settings: Demo, run: Run) -> dict[str, Any]:
    settings = run.decide(settings, model=MODEL)
    shared = {option.name: getattr(settings, option.name) for option in Hardware.options()} | {"seed": settings.seed}
    run.begin()
    _write_the_inputs(run, settings.seed)
    logs, tasks, unseen = (run.path / f"{name}.jsonl" for name in ("logs", "tasks", "unseen"))

    notice("The model learns to use the desk's tools from logs in which half of the decisions break the shop's rule.")
    start = complete(
        resolve(Sft, {"model": settings.model, "data": logs, "out": run.path / "sft", **shared}), train_sft
    )
    notice("A teacher compares pairs of its episodes, and it trains on a reward that is fitted to those answers alone.")
    task = {"model": start["run"], "prompts": tasks, "env": f"{run.path / 'desk.py'}:Desk", "max_turns": 3, **shared}
    labels = LABELS_BY_HAND if settings.teacher == "human" else LABELS
    taught = in_a_loop(settings, run, labels, GUIDELINES, task | {"reward_backbone": settings.reward_backbone})
    notice("The desk itself checks the decisions on orders that the model has not seen.")
    tested = eval.main(resolve(Eval, {"run": run.path / "policy", "prompts": unseen, **shared}))
    return {
        "teacher": "human" if settings.teacher == "human" else "simulated by the desk's own check",
        "labels": taught["labels"],
        "reward_accuracy": taught.get("accuracy"),
        **{name: tested[name] for name in ("kl", "before", "after", "by_kind", "by_tool", "examples")},
    }


def _write_the_inputs(run: Run, seed: int) -> None:
    """As files, so that they can be read, and used again."""
    made = {
        "logs": desk.careless_logs(LOGS, derive_seed(seed, "logs")),
        "tasks": desk.tasks(TASKS, derive_seed(seed, "tasks")),
        "unseen": desk.tasks(UNSEEN_TASKS, derive_seed(seed, "unseen")),
    }
    for name, rows in made.items():
        with atomic(run.path / f"{name}.jsonl") as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    with atomic(run.path / "desk.py") as draft:
        shutil.copyfile(desk.__file__, draft)
