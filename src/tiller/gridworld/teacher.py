"""The grid's simulated teacher. It rates three objectives and knows the best policy, so it can answer every kind."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tiller.agents.envs.simulation import ORIGIN, Simulation
from tiller.feedback.parsing.clips import as_whole_episode
from tiller.feedback.questions import Behaviour, Question
from tiller.feedback.records import Clip, Judgement
from tiller.gridworld.layout import MOVES
from tiller.gridworld.solver import RATED, ExactGrid
from tiller.teachers.simulated import Answers, SimulatedTeacher

DESCRIPTIONS = {
    "progress": "getting closer to the goal, heading in the right direction",
    "safety": "staying clear of obstacles, avoiding danger",
    "efficiency": "finishing the task quickly, not wasting time",
}
MOST_CORRECTIONS_ASKED = 10**6


class Walker:
    """Plays in the grid's finite model, either at random or as the teacher would."""

    def __init__(self, exact: ExactGrid, gamma: float, random: np.random.Generator) -> None:
        self._exact, self._random = exact, random
        self._ratings, self._states = exact.ratings(), exact.observations.every()
        values = exact.model.solve(exact.rated_rewards(), gamma)
        self._is_best = np.isclose(values, values.max(1, keepdims=True), rtol=0, atol=1e-7)

    def walk(self, start: int, length: int, best: bool, first_action: int | None = None) -> Behaviour:
        """Play up to `length` steps from the state `start`: optimal ones if `best`, and otherwise random ones."""
        model, states, actions, ended = self._exact.model, [start], list[int](), False
        while len(actions) < length and not ended:
            options = np.flatnonzero(self._is_best[states[-1]] | (not best))
            action = first_action if first_action is not None and not actions else self._random.choice(options)
            chances = model.chances[states[-1], action]
            outcome = states[-1], action, self._random.choice(len(chances), p=chances) if len(chances) > 1 else 0
            states.append(model.next_states[outcome])
            actions.append(action)
            ended = bool(model.terminated[outcome])
        clip, ratings = Clip(self._states[states], np.array(actions, float)[:, None], ended), self._ratings[states[1:]]
        by_objective = dict(zip(RATED, ratings.sum(0).tolist(), strict=True))
        return Behaviour(clip, true_rewards=ratings.sum(1).tolist(), true_ratings=by_objective)

    def start_of(self, shown: Behaviour) -> int:
        assert isinstance(shown.item, Clip)
        return int(self._exact.observations.numbers(shown.item.observations[:1])[0])

    def progress_made(self, shown: Behaviour) -> float:
        """Return how much nearer to the goal a clip of one step came."""
        return shown.true_ratings["progress"] - float(self._ratings[self.start_of(shown), RATED.index("progress")])


class GridTeacher(SimulatedTeacher):
    def __init__(self, walker: Walker, clip_steps: int, step_limit: int) -> None:
        super().__init__(ORIGIN)
        self._walker, self._clip_steps, self._step_limit = walker, clip_steps, step_limit

    def answer(self, questions: Sequence[Question], random: np.random.Generator) -> Answers:
        own = {"critique": self._critique, "correction": self._correction, "demonstration": self._demonstration}
        if questions and questions[0].kind in own:
            return [own[question.kind](question.shown[0]) for question in questions]
        return super().answer(questions, random)

    def _critique(self, shown: Behaviour) -> Judgement[Any] | None:
        gain, ratings = self._walker.progress_made(shown), shown.true_ratings
        remarks = {
            "a good step closer to the goal": gain > 0,
            "heading in the wrong direction": gain < 0,
            "it crashed into a dangerous obstacle": ratings["safety"] < 0,
            "it finished the task nicely": ratings["efficiency"] > 0,
            "a waste of time": gain == 0 and ratings["efficiency"] < 0,
        }
        text = ", and ".join(words for words, applies in remarks.items() if applies)
        return Judgement("critique", (shown.item,), {"text": text})

    def _correction(self, shown: Behaviour) -> Judgement[Any] | None:
        """From the same start, it plays the clip again as it should have gone. One that it cannot better is skipped."""
        edited = self._walker.walk(self._walker.start_of(shown), self._clip_steps, best=True)
        if sum(edited.true_rewards) <= sum(shown.true_rewards) + 1e-9:
            return None
        return Judgement("correction", (edited.item, shown.item), {})

    def _demonstration(self, shown: Behaviour) -> Judgement[Any] | None:
        clip = self._walker.walk(self._walker.start_of(shown), self._step_limit, best=True).item
        assert isinstance(clip, Clip)
        return Judgement("demonstration", (as_whole_episode(clip),), {})


class GridSimulation(Simulation):
    """The `Simulation` of a grid, whose clips begin in any cell."""

    descriptions = DESCRIPTIONS

    def __init__(self, exact: ExactGrid, clip_steps: int, step_limit: int, gamma: float, seed: int) -> None:
        super().__init__(clip_steps, seed)
        self._exact, self._walker = exact, Walker(exact, gamma, self.random)
        self.teacher = GridTeacher(self._walker, clip_steps, step_limit)

    def questions(self, kind: str) -> Iterator[Question]:
        walker, steps = self._walker, self.clip_steps
        if kind == "preference":
            for at, question in enumerate(super().questions(kind)):
                first, second = question.shown
                if at % 2:  # two ways from one start show which way to go; two starts, where to be
                    second = walker.walk(walker.start_of(first), steps, best=False)
                yield Question(kind, (first, second))
        elif kind == "correction":
            for _ in range(MOST_CORRECTIONS_ASKED):
                yield Question(kind, (walker.walk(self.random.choice(self._exact.model.acting), steps, best=False),))
        elif kind == "demonstration":
            while True:
                for start in self.random.permutation(self._exact.free_starts):
                    yield Question(kind, (walker.walk(start, 1, best=False, first_action=0),))
        else:
            yield from super().questions(kind)

    def clips(self, length: int) -> Iterator[Behaviour]:
        """Yield random clips. Every move begins one before any begins a second."""
        moves = np.array([(state, action) for state in self._exact.model.acting for action in range(len(MOVES))])
        while True:
            for state, action in self.random.permutation(moves):
                yield self._walker.walk(state, length, best=False, first_action=action)
