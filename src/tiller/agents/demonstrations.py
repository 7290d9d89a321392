"""Reading feedback about an environment. A trained agent's run may be given as data, and then plays episodes."""

from collections.abc import Sequence
from dataclasses import replace

from tiller.agents.envs.recorded import RecordedTask
from tiller.agents.envs.spaces import require_clips
from tiller.agents.envs.spec import EnvSpec, open_env
from tiller.agents.envs.vector import VecEnv
from tiller.agents.networks.storage import open_agent
from tiller.errors import TillerError
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import Clip, Judgement
from tiller.runs.folder import Run
from tiller.settings.feedback import ReadingFeedback

AgentTask = EnvSpec | RecordedTask


def read_clip_feedback(
    run: Run | None, option: str, settings: ReadingFeedback, keep_unjudged: bool = False
) -> list[Judgement[Clip]]:
    """Read the judgements that the setting `option` names, with each clip's steps as flat vectors."""
    return _as_vectors(read_feedback(run, option, settings, Clip, keep_unjudged, play_episodes))


def task_and_feedback(run: Run, settings: ReadingFeedback) -> tuple[AgentTask, list[Judgement[Clip]]]:
    """Read `--data`, and check it against the task.

    Returns:
        The environment that the settings name, or with none a `RecordedTask`, and the judgements.
    """
    spec = None if run.settings["env"] is None else open_env(vars(settings), run)
    if not spec and (
        unused := [name for name in ("env_option", "max_episode_steps", "frame_stack") if vars(settings)[name]]
    ):
        raise TillerError(f"--{unused[0].replace('_', '-')} goes with --env")
    given = read_feedback(run, "data", settings, Clip, demonstrate=play_episodes)
    task, given = spec or RecordedTask(given), _as_vectors(given)
    require_clips(given, task.observations, task.actions)
    return task, given


def play_episodes(name: str, episodes: int) -> list[Clip]:
    """Play the greedy policy of the run `name` in its own environment, and return each episode as a clip."""
    policy, run = open_agent(name)
    assert run
    envs = VecEnv.of(open_env(run.settings), 0, "demonstration", 1)
    return [clip for _ in range(episodes) for clip, _ in envs.play_episodes(policy.acting()).clips()]


def _as_vectors(judgements: Sequence[Judgement[Clip]]) -> list[Judgement[Clip]]:
    return [replace(each, items=tuple(item.as_vectors() for item in each.items)) for each in judgements]
