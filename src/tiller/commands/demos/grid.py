"""The grid demo: ratings of single steps teach three objectives, and Q-learning finds a safe way to the goal."""

from typing import Any

from tiller.agents.envs.spec import open_env
from tiller.agents.reward.random_play import open_simulation
from tiller.commands import fit, train
from tiller.commands.demos.asked import in_a_loop
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.store.connection import Store
from tiller.gridworld.hooks import GRID_GAMMA, GridHooks
from tiller.runs.folder import Run
from tiller.settings.agents import Train
from tiller.settings.options import resolve
from tiller.settings.rewards import Fit
from tiller.settings.runs import Demo
from tiller.training.jobs import complete

LABELS, LABELS_BY_HAND, STEPS = 500, 100, 80_000
GUIDELINES = "Prefer the clip that stays off the red cells. If both do, prefer the one that is nearer the green goal."
SHOWN = "regret", "discounted_return", "free_starts", "reach_the_goal", "by_a_shortest_safe_path"


def main(settings: Demo, run: Run) -> dict[str, Any]:
    spec = open_env(vars(settings), run)
    exact = spec.hooks.exact if isinstance(spec.hooks, GridHooks) else None
    if exact is None:
        raise TillerError(f"the grid demo needs a grid small enough to solve exactly, which {spec.name} is not")
    if settings.teacher == "human":
        task = {"env": settings.env, "algo": "q-learning", "random_starts": True, "steps": settings.steps or STEPS}
        figures = in_a_loop(settings, run, LABELS_BY_HAND, GUIDELINES, task)
        return {name: figures[name] for name in ("teacher", "labels", "accuracy", *SHOWN) if name in figures}
    moves = len(exact.states) * int(spec.actions.count)
    settings = run.decide(settings, labels=max(LABELS, moves))
    assert settings.labels
    feedback, reward, shared = (
        run.path / "feedback.db",
        run.path / "reward",
        {"env": settings.env, "seed": settings.seed},
    )

    notice(f"1/3 A simulated teacher rates {settings.labels} steps for progress, safety and efficiency.")
    run.begin()
    with Store(feedback, create=True) as store:
        store.add([open_simulation(spec, GRID_GAMMA, settings.seed).feedback(["rating"], settings.labels)])
    notice("2/3 A reward model learns each objective from those ratings alone.")
    fitted = complete(resolve(Fit, {"data": feedback, "out": reward, **shared}), fit.main)
    notice("3/3 Q-learning trains on their sum, from random starts.")
    training = {"algo": "q-learning", "reward": reward, "random_starts": True, "steps": settings.steps}
    trained = complete(resolve(Train, {**training, "out": run.path / "policy", **shared}), train.main)
    rated = fitted.get("kinds", {}).get("rating", {})
    return {
        "teacher": "simulated",
        "labels": settings.labels,
        "held_out_squared_error": {
            name: rated[name]["squared_error"] for name in fitted["objectives"] if name in rated
        },
        **{name: trained[name] for name in SHOWN if name in trained},
    }
