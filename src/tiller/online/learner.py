"""Between a policy's updates: ask the teacher, wait for the answers, and refit the reward model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from tiller.console import notice_once
from tiller.domain import PolicyTraining, QuestionSource
from tiller.errors import TillerError
from tiller.feedback.questions import Question
from tiller.feedback.records import Judgement
from tiller.labelling.queue import QuestionQueue
from tiller.online.questions import compose
from tiller.online.reward import OnlineReward
from tiller.runs.folder import Run
from tiller.settings.people import Loop
from tiller.teachers.simulated import TEACHERS
from tiller.teachers.teacher import LabelRequest, Teacher
from tiller.training.learner import Update

ASKING_SHARE = 0.7
"""The last round of questions comes this far into training, so that the policy has time to learn from it."""
SECONDS_BETWEEN_LOOKS = 0.2
UPDATES_TO_UNLEARN = 9
"""A shortcut's alarm brings the next round forward, and another each time that it has stood for so long again."""


class Schedule(NamedTuple):
    """How many answers each round asks for, and when it is due.

    The rounds are spaced evenly. Once a loop is extended, they are spaced from where it then stood, which the fields
    that end in `_before` record.
    """

    labels: int
    rounds: int
    rounds_before: int = 0
    labels_before: int = 0
    done_before: int = 0

    def labels_by(self, round_: int) -> int:
        """Return the answers wanted in all by the end of a round.

        The very first round is twice the size of the others, because it has nothing to build on.
        """
        if round_ <= self.rounds_before:
            return self.labels_before
        extra = 0 if self.rounds_before else 1
        parts, whole = (each - self.rounds_before + extra for each in (round_, self.rounds))
        return self.labels_before + math.ceil((self.labels - self.labels_before) * parts / whole)

    def round_due(self, done: int, total: int) -> int:
        """Return the latest round that is due once the policy has spent `done` of its `total` budget."""
        share, first = (done - self.done_before) / (total - self.done_before), self.rounds_before + 1
        return min(self.rounds, first + int(share / ASKING_SHARE * (self.rounds - first)))

    def extended(self, labels: int, finished_round: int, done: int) -> "Schedule":
        """Return the schedule for a new total of `labels`. The new rounds are about as large as the old."""
        asked = self.labels_by(min(finished_round, self.rounds))
        more = max(1, round((labels - asked) * self.rounds / self.labels))
        return Schedule(labels, finished_round + more, finished_round, asked, done)


class Phase(Enum):
    ASKING = auto()
    """A round is open, and the policy waits for its answers."""
    TRAINING = auto()
    """The reward model has learned from the latest round, and the policy trains on it."""


@dataclass
class OnlineLearner:
    """Wraps a policy's learner, and moves between two phases:

        ASKING    → TRAINING   when the round's answers are in, and the reward model is refitted to them
        ASKING    → ASKING     with the next round, if the answers so far teach nothing and the policy cannot explore
        TRAINING  → ASKING     when enough of the budget is spent for the next round, or a shortcut is found

    The reward model is fitted afresh from the store each time, so a checkpoint need not hold it.
    """

    training: PolicyTraining
    source: QuestionSource
    reward: OnlineReward
    teacher: Teacher
    queue: QuestionQueue
    run: Run
    settings: Loop
    labels_at_first: int
    """The answers that the loop asked for before any extension. A checkpoint with no schedule was made for so many."""

    def __post_init__(self) -> None:
        assert self.settings.rounds
        self._schedule = Schedule(self.settings.labels, self.settings.rounds)
        self._phase = Phase.ASKING
        self._round, self._finished_round = 1, 0
        self._done = self._labels = self._suspects = self._updates_with_a_shortcut = 0
        self._answers: Sequence[Judgement[Any]] = ()
        if self.reward.earlier:
            self.reward.refit([])

    def update(self, step: int) -> Update | None:
        """Make one update of the policy, or return None if the loop must first wait for answers or ask again."""
        if self._phase is Phase.TRAINING and (due := self._round_due(step)) > self._round:
            self._phase, self._round = Phase.ASKING, due
        if not self.teacher.ask(self.queue, self._request(step)):
            time.sleep(SECONDS_BETWEEN_LOOKS)
            return None
        if self._phase is Phase.TRAINING:
            return self._train(step, {})

        metrics = self._finish_round(step)
        if self._can_train(self._round):
            self._phase = Phase.TRAINING
            return self._train(step, metrics)
        if self._round == self._schedule.rounds:
            self.run.log(step + 1, {"useless_labels": self._labels})
            raise TillerError(
                "no answer says that anything is better than anything else, so there is nothing to learn yet; "
                f"ask on with: tiller resume {self.run.path.parent} --labels {2 * self.settings.labels}"
            )
        self._round += 1
        return None

    def _can_train(self, finished_round: int) -> bool:
        return self.reward.is_fitted or (self.training.explores and finished_round < self._schedule.rounds)

    def _round_due(self, step: int) -> int:
        """Return the round to be in. Whatever is left of the rounds comes before the last update."""
        done, total = self._done, self.training.total
        if done and done + done / step >= total:
            return self._schedule.rounds
        is_urgent = self._updates_with_a_shortcut % UPDATES_TO_UNLEARN == 1 and self._round < self._schedule.rounds
        return max(self._schedule.round_due(done, total), self._round + is_urgent)

    def _request(self, step: int) -> LabelRequest:
        return LabelRequest(
            round=self._round,
            before=self._schedule.labels_by(self._finished_round),
            wanted=self._schedule.labels_by(self._round),
            total=self.settings.labels,
            compose=self._compose,
            seed=self.settings.seed,
            source=self.source,
            run=self.run,
            step=step,
        )

    def _compose(self, count: int, asked_before: int, seed: int) -> list[Question]:
        settings = self.settings
        if settings.choose == "random":
            return compose(self.source, settings, count, None, seed, asked_before)
        if not self.reward.is_fitted:
            return compose(self.source, settings, count, None, seed, asked_before, answers=self._answers)
        alarmed = any("trusted" in line for line in self.run.read_metrics() if line["labels"] == self._labels)
        ensemble = self.reward.totals if alarmed or settings.ensemble > 1 else None
        questions = compose(self.source, settings, count, ensemble, seed, asked_before, alarmed, self._answers)
        if alarmed:
            self._suspects += math.ceil(len(questions) / 2)
        return questions

    def _finish_round(self, step: int) -> dict[str, float]:
        given = self._answers = self.teacher.judgements(self.queue, self._schedule.labels_by(self._round))
        if len(given) < (wanted := self._schedule.labels_by(self._round)) / 2:
            notice_once(f"Only {len(given)} of {wanted} questions have answers. The policy may always do the same.")
        metrics = self.reward.test(given[self._labels :])
        self.reward.refit(given)
        self._finished_round, self._labels = self._round, len(given)
        self.reward.run.log(step + 1, {"labels": len(given), **metrics})
        return metrics

    def _train(self, step: int, of_the_round: Mapping[str, float]) -> Update:
        update = self.training.learner.update(step)
        assert update
        self._done = step + 1 if update.done is None else update.done
        metrics = {**update.metrics, **of_the_round, "labels": self._labels}
        is_alarmed = metrics.get("shortcut", 0) >= 1 and self.run.settings["guard"] != "off"
        self._updates_with_a_shortcut = self._updates_with_a_shortcut + 1 if is_alarmed else 0
        if self._suspects:
            metrics["asked_about_suspects"], self._suspects = self._suspects, 0
        if "true_reward" in metrics and self._teacher_holds_the_task_reward():
            metrics["judge"] = metrics["true_reward"]
        return replace(update, metrics=metrics)

    def _teacher_holds_the_task_reward(self) -> bool:
        settings = self.settings
        is_named = isinstance(settings.teacher, str) and settings.teacher in TEACHERS
        return is_named and settings.truth is None and settings.judge is None

    def state_dict(self) -> dict[str, Any]:
        """Return the policy's state with the loop's own. The keys are fixed by the run folder's format."""
        own = {"coach": [self._finished_round, self._done, self._labels], "schedule": list(self._schedule)}
        return {**self.training.learner.state_dict(), **own, "updates_with_a_shortcut": self._updates_with_a_shortcut}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.training.learner.load_state_dict(state)
        self._finished_round, self._done, self._labels = state.get("coach", (0, 0, 0))
        self._updates_with_a_shortcut = state.get("updates_with_a_shortcut", 0)
        self._schedule = Schedule(*state.get("schedule", (self.labels_at_first, self._schedule.rounds)))
        if self._schedule.labels != self.settings.labels:
            self._schedule = self._schedule.extended(self.settings.labels, self._finished_round, self._done)
        log = self.reward.run.read_log("metrics")
        kept = [line["step"] for line in log if line.get("labels", 0) <= self._labels]
        self.reward.run.drop_logs_after(max(kept, default=0))
        # Answers that came after the checkpoint's last round must still be new to the model when it is tested on them.
        self._answers = self.teacher.judgements(self.queue, self._labels)[: self._labels]
        self.reward.refit(self._answers)
        if self._finished_round and self._can_train(self._finished_round):
            self._phase, self._round = Phase.TRAINING, self._finished_round
        else:
            self._phase, self._round = Phase.ASKING, min(self._finished_round + 1, self._schedule.rounds)
