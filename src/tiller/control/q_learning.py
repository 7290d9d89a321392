"""Tabular Q-learning (Watkins, 1989)."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tiller.control.runner import Runner
from tiller.control.spaces import Array, Coding
from tiller.control.transitions import Payer, Tally, Transitions
from tiller.control.world import World
from tiller.errors import RewardError, TillerError, brief
from tiller.optimise.batching import random_numbers
from tiller.runs.training import Update

MOST_ENTRIES = 10_000_000
FEWEST_STEPS_AN_UPDATE, MOST_STEPS_AN_UPDATE = 100, 4096


class QTable(nn.Module):
    values: Tensor

    def __init__(self, observations: Coding, actions: Coding) -> None:
        super().__init__()
        for what, coding in ("observations", observations), ("actions", actions):
            if math.isinf(coding.count):
                raise TillerError(f"q-learning needs finite {what}, not {brief(coding.space)}; try --algo ppo")
        if observations.count * actions.count > MOST_ENTRIES:
            raise TillerError(f"a Q-table for this environment is over the limit of {MOST_ENTRIES:,} entries; try ppo")
        self.observations, self.actions = observations, actions
        self.register_buffer("values", torch.zeros(int(observations.count), int(actions.count), dtype=torch.float64))

    def acting(self, random: np.random.Generator | None = None) -> Callable[[Array], Array]:
        """The table's policy is the greedy one, so there is nothing to draw."""
        actions, values = self.actions.every(), self.values.numpy()
        return lambda observations: actions[values[self.observations.numbers(observations)].argmax(1)]


class QLearning:
    """Q(s, a) ← Q(s, a) + α·(r + γ·max_a′ Q(s′, a′) − Q(s, a)), acting at random with chance ε and else greedily."""

    def __init__(
        self, table: QTable, world: World, payer: Payer | None, alpha: float, gamma: float, epsilon: float, seed: int
    ) -> None:
        self._table, self._world, self._payer = table, world, payer
        self._alpha, self._gamma, self._epsilon, self._seed = alpha, gamma, epsilon, seed
        self._runner = Runner(world, seed, "training")
        self._states, self._actions = world.observations.every(), world.actions.every()
        self._rows: dict[int, list[float]] = {}
        self._learned_reward = lru_cache(2**20)(self._pay)
        self._revision = 0
        self.tally = Tally(1)
        self.taken: Transitions | None = None

    def update(self, step: int, steps_left: float, episodes_left: float) -> Update:
        """Early updates are short, so that the log shows the quick learning there."""
        length = int(min(max(self.tally.steps / 20, FEWEST_STEPS_AN_UPDATE), MOST_STEPS_AN_UPDATE, steps_left))
        if self._payer and self._payer.revision != self._revision:
            self._learned_reward.cache_clear()
            self._revision = self._payer.revision
        if step == 0:
            self._table.values += 0 if self._table.values.any() else self._first_value()
        random = random_numbers(self._seed, "exploring", step)
        runner, actions = self._runner, [self._world.actions.restore(action) for action in self._actions]
        state, values = self._observe()
        record, errors = [], 0.0
        for explore, pick in random.random((length, 2)).tolist():
            best = max(values)
            if explore >= self._epsilon and values.count(best) == 1:
                action = values.index(best)
            else:
                options = [at for at, value in enumerate(values) if explore < self._epsilon or value == best]
                action = options[int(pick * len(options))]
            paid, terminated, truncated, shaping = runner.step(actions[action])
            reached, next_values = self._observe()
            reward = paid if self._payer is None else self._learned_reward(state, action, reached, terminated, paid)

            # A time limit does not end the future, so only termination drops the last term.
            error = reward + (0.0 if terminated else self._gamma * max(next_values)) - values[action]
            values[action] += self._alpha * error

            errors += abs(error)
            record.append((reward, paid, shaping, terminated or truncated, (state, action, reached, terminated)))
            state, values = reached, next_values
            if terminated or truncated:
                runner.reset()
                state, values = self._observe()
                if (episodes_left := episodes_left - 1) <= 0:
                    break
        rewards, payments, parts, ends, moves = zip(*record, strict=True)
        self.taken = self._transitions(moves) if self._payer else None
        self.tally.add(0, np.array(rewards), np.array(payments), parts, np.array(ends))
        self._write_back()
        return Update({**self.tally.metrics(), "td_error": errors / len(record)})

    def _first_value(self) -> float:
        """A learned reward's 0 is arbitrary. From too low a start, the agent keeps the first paying habit it finds."""
        if self._payer is None or (model := self._world.model) is None:
            return 0.0
        steps, places = model.transitions(self._world.observations, self._world.actions)
        going_on = self._payer(steps, model.rewards[places])[~steps.terminated]
        best = going_on.max(initial=0.0 if steps.terminated.any() else -math.inf)
        return float(best * min(1 / max(1 - self._gamma, 1e-9), self._world.step_limit))

    def _observe(self) -> tuple[int, list[float]]:
        """The state's number and its row. Rows in use are held as lists, which Python reads far faster than tensors."""
        state = self._world.observations.number(self._runner.observation)
        if (row := self._rows.get(state)) is None:
            if not 0 <= state < len(self._states):
                raise RewardError(f"{self._world.name} gave {brief(self._runner.observation)}, outside its own space")
            row = self._rows[state] = self._table.values.numpy()[state].tolist()
        return state, row

    def _write_back(self) -> None:
        self._table.values.numpy()[list(self._rows)] = list(self._rows.values())
        self._rows.clear()

    def _pay(self, state: int, action: int, reached: int, terminated: bool, paid: float) -> float:
        assert self._payer
        return float(self._payer(self._transitions([(state, action, reached, terminated)]), np.array([paid]))[0])

    def _transitions(self, moves: Sequence[tuple[int, int, int, bool]]) -> Transitions:
        states, actions, reached, terminated = np.array(moves).T
        return Transitions(self._states[states], self._actions[actions], self._states[reached], terminated > 0)

    def state_dict(self) -> dict[str, Any]:
        return {"table": self._table.values, "runner": self._runner.state_dict(), "tally": self.tally.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._table.values.copy_(state["table"])
        self.tally.load_state_dict(state["tally"], [self._runner.load_state_dict(state["runner"])])
