"""A teacher that knows the true reward, and the ways in which it errs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour, Question, RewardOf, StepRewards
from tiller.feedback.records import OVERALL, Judgement, Origin, preference, rating
from tiller.teachers.teacher import ImmediateTeacher

NOISE, MYOPIA, POOR, CLOSE = 0.25, 0.9, 0.25, 0.2
Answers = list[Judgement[Any] | None]
ShownRewards = Sequence[Sequence[StepRewards]]
"""For each question, the true rewards of each thing that it shows."""


@dataclass(frozen=True)
class TeacherNoise:
    """How a simulated teacher errs. Each threshold is relative to the returns on show, so any reward's scale suits."""

    noise: float = 0.0
    """P(first wins) = σ((R₁ − R₂) / (noise · standard deviation of the returns))."""
    mistakes: float = 0.0
    """The chance of giving the opposite answer."""
    memory: float = 1.0
    """A step counts this much for each later one."""
    poor: float = 0.0
    """No answer is given if both returns are below this quantile."""
    close: float = 0.0
    """Returns within this many standard deviations are a tie."""

    def compare(
        self, pairs: Sequence[tuple[StepRewards, StepRewards]], random: np.random.Generator
    ) -> list[float | None]:
        """For each pair, 1 if the first wins, 0 if the second does, ½ for a tie, or None for no answer."""
        returns = np.array([[self._remembered(side) for side in pair] for pair in pairs]).reshape(-1, 2)
        if not len(returns):
            return []
        gaps, std = returns[:, 0] - returns[:, 1], returns.std()
        chances = expit(gaps / (self.noise * std)) if self.noise and std else (gaps > 0).astype(float)
        wins = (random.random(len(gaps)) < chances) ^ (random.random(len(gaps)) < self.mistakes)
        tied = np.abs(gaps) <= max(self.close, 1e-9) * std
        skipped = returns.max(1) < np.quantile(returns, self.poor)
        return [
            None if skip else 0.5 if tie else float(win) for win, tie, skip in zip(wins, tied, skipped, strict=True)
        ]

    def _remembered(self, rewards: StepRewards) -> float:
        return float(np.dot(rewards, self.memory ** np.arange(len(rewards))[::-1]))


TEACHERS = {
    "oracle": TeacherNoise(),
    "noisy": TeacherNoise(noise=NOISE),
    "mistaken": TeacherNoise(mistakes=0.1),
    "myopic": TeacherNoise(memory=MYOPIA),
    "skipping": TeacherNoise(poor=POOR),
    "tie-prone": TeacherNoise(close=CLOSE),
}


def task_rewards(shown: Sequence[Behaviour]) -> list[StepRewards]:
    """Return the environment's own reward for each step of each clip."""
    return [each.true_rewards for each in shown]


class SimulatedTeacher(ImmediateTeacher):
    """A teacher that answers by a true reward.

    Args:
        origin: What its judgements are stored under.
        true_reward: From behaviour to the reward for each of its steps. By default it is the environment's own.
        noise: How it errs in comparisons. By default it never does.
    """

    def __init__(self, origin: Origin, true_reward: RewardOf = task_rewards, noise: TeacherNoise | None = None) -> None:
        super().__init__(origin)
        self.true_reward, self._noise = true_reward, noise or TeacherNoise()

    def answer(self, questions: Sequence[Question], random: np.random.Generator) -> Answers:
        if not questions:
            return []
        shown = {id(each): each for question in questions for each in question.shown}  # each is scored once
        rewards = dict(zip(shown, self.true_reward(list(shown.values())), strict=True))
        returns = [[rewards[id(each)] for each in question.shown] for question in questions]
        (kind,) = {question.kind for question in questions}
        match kind:
            case "preference":
                outcomes = self._noise.compare([(first, second) for first, second in returns], random)
                pairs = ([each.item for each in question.shown] for question in questions)
                return [preference(a, b, wins) for (a, b), wins in zip(pairs, outcomes, strict=True)]
            case "ranking":
                return list(map(_ranking, questions, returns))
            case "rating":
                return list(map(_rating, questions, returns))
            case "label":
                return _labels(questions, returns)
        raise TillerError(f"a simulated {kind} needs a grid, where the teacher knows the best policy")


def _ranking(question: Question, rewards: Sequence[StepRewards]) -> Judgement[Any]:
    best_first = sorted(range(len(rewards)), key=lambda at: -sum(rewards[at]))
    return Judgement("ranking", tuple(question.shown[at].item for at in best_first), {})


def _rating(question: Question, rewards: Sequence[StepRewards]) -> Judgement[Any]:
    (shown,) = question.shown
    return rating(shown.item, shown.true_ratings or {OVERALL: sum(rewards[0])})


def _labels(questions: Sequence[Question], returns: ShownRewards) -> Answers:
    """Good is a standard deviation above the mean, and bad is half of one below it."""
    totals = np.array([sum(rewards) for (rewards,) in returns])
    low, high = totals.mean() - totals.std() / 2, totals.mean() + totals.std()
    labels = ["good" if total > high else "bad" if total < low else "neutral" for total in totals]
    return [
        Judgement("label", (question.shown[0].item,), {"label": label})
        for question, label in zip(questions, labels, strict=True)
    ]
