"""A picture of what an agent has learned, for its report."""

import numpy as np
from matplotlib.figure import Figure

from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.storage import Policy
from tiller.monitoring.plots import save_picture
from tiller.runs.folder import Run

STAGES_PICTURED = 6
EPISODES_TRACED, MOST_OBSERVATIONS, MOST_ACTIONS, ACROSS = 3, 17, 6, 4


def picture(run: Run, spec: EnvSpec, policy: Policy, episodes: int) -> None:
    """Save a picture in the run: the policy in every state if the environment can draw that, or else some episodes."""
    if actions := spec.hooks.snapshot(policy.acting()):
        logged = [*run.read_log("samples"), {"episodes": episodes, "policy": actions}]
        shown = (logged[at] for at in np.linspace(0, len(logged) - 1, STAGES_PICTURED).round().astype(int))
        if figure := spec.hooks.draw_policies({f"episode {stage['episodes']:,}": stage["policy"] for stage in shown}):
            save_picture(figure, run.figures / "the-greedy-policy-and-its-path.png")
    elif not spec.observations.has_images:
        save_picture(_traces(spec, policy), run.figures / "three-episodes-of-the-trained-agent.png")


def _traces(spec: EnvSpec, policy: Policy) -> Figure:
    played = VecEnv.of(spec, 0, "traces", EPISODES_TRACED).play_episodes(policy.acting())
    steps = played.transitions
    columns = {f"observation {at}": each for at, each in enumerate(steps.observations.T[:MOST_OBSERVATIONS])}
    columns |= {f"action {at}": each for at, each in enumerate(steps.actions.T[:MOST_ACTIONS])}
    across = min(ACROSS, len(columns))
    down = -(-len(columns) // across)
    figure = Figure(figsize=(2.7 * across, 1.7 * down + 0.3), layout="constrained")
    figure.supxlabel("step", fontsize="medium")
    for at, (title, values) in enumerate(columns.items(), 1):
        axes = figure.add_subplot(down, across, at)
        axes.set_title(title, fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
        for copy in range(EPISODES_TRACED):
            axes.plot(values[played.copy == copy], linewidth=1)
    return figure
