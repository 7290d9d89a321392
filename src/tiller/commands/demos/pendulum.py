"""The pendulum demo: preferences between short clips teach a pendulum to swing up and stay there."""

from collections.abc import Mapping
from typing import Any

from tiller.agents.algorithms.evaluator import EPISODES_TESTED, EpisodeEvaluator
from tiller.agents.envs.filming import write_gif
from tiller.agents.envs.spec import open_env
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.storage import open_agent
from tiller.commands.demos.asked import in_a_loop
from tiller.runs.folder import Run
from tiller.settings.runs import Demo

TASK = {"env": "Pendulum-v1"}
LABELS, LABELS_BY_HAND = 200, 100
GUIDELINES = "Prefer the clip in which the pendulum spends more time near the top. Of two at the top, the stiller wins."


def main(settings: Demo, run: Run) -> dict[str, Any]:
    labels = LABELS_BY_HAND if settings.teacher == "human" else LABELS
    return before_and_after(settings, run, labels, GUIDELINES, TASK)


def before_and_after(settings: Demo, run: Run, labels: int, guidelines: str, task: Mapping[str, Any]) -> dict[str, Any]:
    """Run a loop on any `task`, which holds options of `loop`, and film the agent before and after it."""
    figures = in_a_loop(settings, run, labels, guidelines, task)
    spec, gifs = open_env(task), []
    policies = {"before": ActorCritic(spec.observations, spec.actions), "after": open_agent(run.path)[0]}
    for when, policy in policies.items():
        gifs.append(str(path := run.figures / f"{when}-training.gif"))
        write_gif(spec, policy.acting(), settings.seed, path)
    untrained = EpisodeEvaluator(spec, settings.seed, "test", EPISODES_TESTED).measure(policies["before"])
    return {
        **{name: figures.get(name) for name in ("teacher", "labels", "accuracy")},
        "before": {"return": untrained["return"]},
        "after": {"return": figures["return"]},
        "return": figures["return"],
        "gifs": gifs,
    }
