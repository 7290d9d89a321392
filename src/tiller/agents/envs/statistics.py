"""Returns and lengths of episodes, which may span several updates."""

from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Experience

MOVING_AVERAGE_EPISODES = 100


class EpisodeStatistics:
    def __init__(self, copies: int) -> None:
        self.steps = self.episodes = 0
        self._under_way: list[dict[str, float]] = [{} for _ in range(copies)]
        self._recent: deque[float] = deque(maxlen=MOVING_AVERAGE_EPISODES)
        self._finished: list[dict[str, float]] = []
        self.successes: list[float] = []

    def add(
        self, copy: int, rewards: Array, env_rewards: Array, shaping: Mapping[str, Array], ends: Array, **more: Array
    ) -> None:
        """Count one copy's steps, given in order as arrays of `[steps]`.

        Args:
            copy: The number of the copy.
            rewards: The rewards that are trained on.
            env_rewards: The environment's rewards, with any shaping.
            shaping: Each shaping term within those.
            ends: Whether each step ended its episode.
            more: Other values to sum over each episode, by the name of their metric.
        """
        parts = {f"reward/{name}": values for name, values in shaping.items()}
        columns = {
            "reward": rewards,
            "true_reward": env_rewards - sum(parts.values()),
            "length": np.ones(len(ends)),
            **parts,
            **more,
        }
        starts = np.flatnonzero(np.concatenate([[True], ends[:-1]]))
        sums = [np.add.reduceat(values, starts).tolist() for values in columns.values()]
        episodes = [dict(zip(columns, totals, strict=True)) for totals in zip(*sums, strict=True)]
        episodes[0] = {name: total + self._under_way[copy].get(name, 0.0) for name, total in episodes[0].items()}
        self._under_way[copy] = {} if ends[-1] else episodes.pop()
        self._finished += episodes
        self._recent.extend(episode["reward"] for episode in episodes)
        self.steps += len(ends)
        self.episodes += len(episodes)

    def add_played(self, played: Experience, rewards: Array, **more: Array) -> None:
        ended = played.ended
        for copy in range(played.copy.max() + 1):
            own = np.flatnonzero(played.copy == copy)
            shaping = {name: values[own] for name, values in played.shaping.items()}
            self.add(
                copy,
                rewards[own],
                played.env_rewards[own],
                shaping,
                ended[own],
                **{name: each[own] for name, each in more.items()},
            )
        self.successes += played.success[~np.isnan(played.success)].tolist()

    def abandon(self, copies: Array) -> None:
        """Forget the unfinished episode of each copy that is flagged."""
        self._under_way = [{} if flag else sums for sums, flag in zip(self._under_way, copies, strict=True)]

    def metrics(self) -> dict[str, float]:
        """Means over the episodes that have finished since the last call."""
        finished, self._finished = self._finished, []
        means = {name: fmean(episode[name] for episode in finished) for name in (finished[0] if finished else ())}
        average = {"moving_average": fmean(self._recent)} if self._recent else {}
        if self.successes:
            means["success_rate"], self.successes = fmean(self.successes), []
        return {"env_steps": self.steps, "episodes": self.episodes, **means, **average}

    def state_dict(self) -> dict[str, Any]:
        return {"counts": [self.steps, self.episodes], "under_way": self._under_way, "recent": list(self._recent)}

    def load_state_dict(self, state: Mapping[str, Any], restored: Sequence[bool]) -> None:
        self.steps, self.episodes = state["counts"]
        self._under_way = [sums if kept else {} for sums, kept in zip(state["under_way"], restored, strict=True)]
        self._recent.extend(state["recent"])
