"""Tabular Q-learning (Watkins, 1989)."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tiller.agents.envs.seeded import SeededEnv
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.statistics import EpisodeStatistics
from tiller.agents.envs.transitions import Transitions
from tiller.agents.networks.q_table import QTable
from tiller.agents.reward.functions import RewardFunction
from tiller.errors import RewardError, brief
from tiller.training.learner import Update
from tiller.training.seeds import random_numbers

FEWEST_STEPS_AN_UPDATE, MOST_STEPS_AN_UPDATE = 100, 4096


class QLearning:
    """Q(s, a) ← Q(s, a) + α·(r + γ·max_a′ Q(s′, a′) − Q(s, a)), acting at random with chance ε and else greedily."""

    longest_update = MOST_STEPS_AN_UPDATE

    def __init__(
        self,
        table: QTable,
        spec: EnvSpec,
        reward_function: RewardFunction | None,
        alpha: float,
        gamma: float,
        epsilon: float,
        seed: int,
    ) -> None:
        self._table, self._spec, self._reward_function = table, spec, reward_function
        self._alpha, self._gamma, self._epsilon, self._seed = alpha, gamma, epsilon, seed
        self._env = SeededEnv(spec, seed, "training")
        self._env.reset()
        self._states, self._actions = spec.observations.every(), spec.actions.every()
        self._rows: dict[int, list[float]] = {}
        self._learned_reward = lru_cache(2**20)(self._reward_of)
        self._revision: int | None = None
        self.statistics = EpisodeStatistics(1)
        self.taken: Transitions | None = None

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update:
        """Take some steps, and update the table after each.

        Early updates are short, so the log shows the quick start.
        """
        length = int(min(max(self.statistics.steps / 20, FEWEST_STEPS_AN_UPDATE), MOST_STEPS_AN_UPDATE, steps_left))
        if self._reward_function and self._reward_function.revision != self._revision:
            self._learned_reward.cache_clear()
            self._revision = self._reward_function.revision
        if step == 0 and not self._table.values.any():
            self._table.values += self._first_value()
        random = random_numbers(self._seed, "exploring", step)
        env, actions = self._env, [self._spec.actions.restore(action) for action in self._actions]
        state, values = self._observe()
        record, errors = [], 0.0
        for explore, pick in random.random((length, 2)).tolist():
            best = max(values)
            if explore >= self._epsilon and values.count(best) == 1:
                action = values.index(best)
            else:
                least = -sys.float_info.max if explore < self._epsilon else best
                options = [at for at, value in enumerate(values) if value >= least]
                action = options[int(pick * len(options))]
            _, env_reward, terminated, truncated, shaping = env.step(actions[action])
            value = values[action]  # the next mask may forbid it, if the state is the same
            reached, next_values = self._observe()
            reward = env_reward
            if self._reward_function is not None:
                reward = self._learned_reward(state, action, reached, terminated, env_reward)

            # A time limit does not end the future, so only termination drops the last term.
            error = reward + (0.0 if terminated else self._gamma * max(next_values)) - value
            values[action] += self._alpha * error

            errors += abs(error)
            record.append((reward, env_reward, shaping, terminated or truncated, (state, action, reached, terminated)))
            state, values = reached, next_values
            if terminated or truncated:
                self.statistics.successes += [] if env.success is None else [float(env.success)]
                env.reset()
                state, values = self._observe()
                if (episodes_left := episodes_left - 1) <= 0:
                    break
        rewards, env_rewards, terms, ends, moves = zip(*record, strict=True)
        self.taken = self._transitions(moves) if self._reward_function else None
        by_name = {name: np.array([each[name] for each in terms]) for name in terms[0]}
        self.statistics.add(0, np.array(rewards), np.array(env_rewards), by_name, np.array(ends))
        self._write_back()
        return Update({**self.statistics.metrics(), "td_error": errors / len(record)})

    def _first_value(self) -> float:
        """Return an optimistic first value for the table.

        A reward model's 0 is arbitrary. From too low a start, the agent keeps the first good way that it finds.
        """
        if self._reward_function is None or (model := self._spec.model) is None:
            return 0.0
        steps, places = model.transitions(self._spec.observations, self._spec.actions)
        going_on = self._reward_function(steps, model.rewards[places])[~steps.terminated]
        best = going_on.max(initial=0.0 if steps.terminated.any() else -math.inf)
        return float(best * min(1 / max(1 - self._gamma, 1e-9), self._spec.step_limit))

    def _observe(self) -> tuple[int, list[float]]:
        """The state's number and its row. Rows in use are held as lists, which Python reads far faster than tensors."""
        state = self._spec.observations.number(self._env.observation)
        if (row := self._rows.get(state)) is None:
            if not 0 <= state < len(self._states):
                raise RewardError(f"{self._spec.name} gave {brief(self._env.observation)}, outside its own space")
            row = self._rows[state] = self._table.values.numpy()[state].tolist()
        if self._env.mask is not None:  # a forbidden action is worth −∞, so the table needs no mask to act by
            self._table.expects_masks, best = True, max(row)
            allowed = self._table.allowed(self._env.mask).tolist()
            row[:] = [
                (best if value == -math.inf else value) if flag else -math.inf
                for value, flag in zip(row, allowed, strict=True)
            ]
        return state, row

    def _write_back(self) -> None:
        self._table.values.numpy()[list(self._rows)] = list(self._rows.values())
        self._rows.clear()

    def _reward_of(self, state: int, action: int, reached: int, terminated: bool, env_reward: float) -> float:
        assert self._reward_function
        return float(
            self._reward_function(self._transitions([(state, action, reached, terminated)]), np.array([env_reward]))[0]
        )

    def _transitions(self, moves: Sequence[tuple[int, int, int, bool]]) -> Transitions:
        states, actions, reached, terminated = np.array(moves).T
        return Transitions(self._states[states], self._actions[actions], self._states[reached], terminated > 0)

    def state_dict(self) -> dict[str, Any]:
        return {"table": self._table.values, "runner": self._env.state_dict(), "tally": self.statistics.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._table.values.copy_(state["table"])
        self.statistics.load_state_dict(state["tally"], [self._env.load_state_dict(state["runner"])])
