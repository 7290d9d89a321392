"""Between a policy's updates: ask, take the answers, and refit the reward model."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from tiller.commands.asking.questions import Source, compose
from tiller.commands.fit import remember, teachable
from tiller.errors import NothingToLearn, TillerError
from tiller.feedback.questions import Behaviour, Board
from tiller.feedback.records import OVERALL, Item, Judgement, Origin, preference
from tiller.feedback.teachers import TEACHERS, Rewards, Temperament
from tiller.optimise.batching import derive_seed, random_numbers
from tiller.reward.assessment import assess
from tiller.reward.evidence import distinct_items
from tiller.runs.folder import Run
from tiller.runs.training import Learner, Update
from tiller.settings.people import Loop
from tiller.settings.rewards import Fit
from tiller.web.desk import Brief

ASKING_SHARE = 0.7
"""The last round of questions comes this far into training, so that the policy has time to learn from it."""
FEWEST_WAITING, MOST_AT_ONCE = 4, 8
SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_VIEWS = 0.2, 8
CURVES = {
    "reward": "Learned reward",
    "true_reward": "The task's own reward",
    "kl": "KL",
    "accuracy": "Answers foreseen",
}
MOST_POINTS = 120


class Pupil(Protocol):
    """A policy and its reward model, in either domain."""

    source: Source
    truth: Callable[[Sequence[Behaviour]], Sequence[Rewards]]

    def totals(self, items: Sequence[Any]) -> Any:
        """Each member's reward for each item, `[members, items]`."""

    def refit(self, judgements: Sequence[Judgement[Any]]) -> bool:
        """Fit a new reward model, pay the policy with it, and save it. False if these teach nothing."""


class Coach:
    """Wraps a policy's learner. Round k of n opens once k/n of the labels are in, and until then the policy waits.

    A simulated teacher answers at once. A person gets the next round's questions while the policy trains on this one.
    The reward model is fitted afresh from the store each time, so a checkpoint need not hold it.
    """

    def __init__(
        self,
        settings: Loop,
        fitting: Fit,
        board: Board,
        reward_run: Run,
        teacher: Temperament | Brief,
        teacher_name: str,
    ) -> None:
        assert settings.rounds
        self._settings, self._fitting, self._board, self._rounds = settings, fitting, board, settings.rounds
        self._reward_run, self._teacher, self._teacher_name = reward_run, teacher, teacher_name
        self._round = self._done = self._known = self._suspects = 0
        self._fitted = False
        self._holds_own_reward = settings.teacher in list(TEACHERS) and settings.truth is settings.judge is None
        self._draws, self._viewed_at = 0, -math.inf
        self._history: list[Mapping[str, float]] = []

    def around(self, learner: Learner, total: int, pupil: Pupil, run: Run) -> "Coach":
        self._learner, self._total, self._pupil, self._run = learner, total, pupil, run
        return self

    def update(self, step: int) -> Update | None:
        due = min(self._rounds, 1 + int(self._done / self._total / ASKING_SHARE * (self._rounds - 1)))
        last = self._done and self._round < self._rounds and self._done + self._done / step >= self._total
        due, metrics = self._rounds if last else due, {}
        if isinstance(self._teacher, Brief):
            if not self._attend(self._teacher, due):
                time.sleep(SECONDS_BETWEEN_LOOKS)
                return None
        elif due > self._round:
            self._simulate(self._teacher, due)
        if due > self._round or not self._fitted:
            metrics = self._refit(due, step)
        if not self._fitted and isinstance(self._teacher, Brief) and due < self._rounds:
            self._round += 1  # nothing can be learned from the answers so far, so wait for more
            return None
        update = self._learner.update(step)
        assert update
        self._done = step + 1 if update.done is None else update.done
        if self._suspects:
            metrics["asked_about_suspects"], self._suspects = self._suspects, 0
        if self._holds_own_reward and "true_reward" in update.metrics:
            metrics["judge"] = update.metrics["true_reward"]
        update = replace(update, metrics={**update.metrics, **metrics, "labels": self._known})
        self._history.append({"step": step + 1, **update.metrics})
        return update

    def _labels_by(self, round_: int) -> int:
        """The first round is twice the size of the others, because it has nothing to build on."""
        return math.ceil(self._settings.labels * (min(round_, self._rounds) + 1) / (self._rounds + 1))

    def _compose(self, count: int, asked_before: int, seed: int) -> Any:
        settings = self._settings
        alarmed = any("trusted" in line for line in self._run.read_metrics() if line["labels"] == self._known)
        alarmed &= self._fitted and settings.choose != "random"
        chosen = alarmed or (self._fitted and settings.choose == "disagreement" and settings.ensemble > 1)
        questions = compose(
            self._pupil.source, settings, count, self._pupil.totals if chosen else None, seed, asked_before, alarmed
        )
        self._suspects += alarmed * math.ceil(len(questions) / 2)
        return questions

    def _simulate(self, habits: Temperament, due: int) -> None:
        """Everything here follows from the seed and the round, so doing it again after a kill adds nothing."""
        before, seed = self._labels_by(self._round) if self._round else 0, self._settings.seed
        questions = self._compose(self._labels_by(due) - before, before, seed)
        worth = self._pupil.truth([each for question in questions for each in question.shown]) if questions else []
        verdicts = habits.compare(list(zip(worth[::2], worth[1::2], strict=True)), random_numbers(seed, "teacher", due))
        origin = Origin(self._teacher_name, "simulation", source="tiller loop", licence=self._settings.licence or "")
        for at, (number, question, verdict) in enumerate(
            zip(self._board.post(questions), questions, verdicts, strict=True), before
        ):
            first, second = (each.item for each in question.shown)
            judgement = replace(preference(first, second, verdict), origin=origin)
            self._board.answer(f"simulated {at}", number, origin.labeller, judgement)

    def _attend(self, brief: Brief, due: int) -> bool:
        """Keep the page in questions and news. Returns whether the policy may train."""
        answered, waiting = len(self._board.answers()), len(self._board.unanswered())
        missing = self._labels_by(max(due, self._round)) - answered
        brief.state = f"Training waits for {missing} more answer{'s' * (missing > 1)}" if missing > 0 else "Training"
        if (
            waiting < FEWEST_WAITING + len({name for _, name in self._board.answers()[-99:]})
            and (room := self._settings.labels - answered) > waiting / 3
        ):
            self._draws += 1
            seed = derive_seed(self._settings.seed, "draw", self._draws)
            self._board.post(self._compose(min(room, MOST_AT_ONCE), self._board.posted(), seed))
        is_news = brief.revision == 0 or (self._history and self._viewed != len(self._history))
        if is_news and (missing > 0 or time.monotonic() - self._viewed_at > SECONDS_BETWEEN_VIEWS):
            self._show(brief)
        return missing <= 0

    def _show(self, brief: Brief) -> None:
        if not brief.revision:
            self._history = list(self._run.read_log("metrics"))
        points = {
            title: [(line["step"], line[name]) for line in self._history if name in line]
            for name, title in CURVES.items()
        }
        brief.curves = {title: line[:: 1 + len(line) // MOST_POINTS] for title, line in points.items() if line}
        (attempt,) = self._pupil.source.attempts(1, derive_seed(self._settings.seed, "view", len(self._history)))
        brief.samples, brief.film, brief.revision = [attempt.item], attempt.film, brief.revision + 1
        self._viewed, self._viewed_at = len(self._history), time.monotonic()

    def _refit(self, due: int, step: int) -> dict[str, float]:
        given = self._judgements(self._labels_by(due))
        metrics = self._foresight(given[self._known :]) if self._fitted else {}
        self._fit(given)
        self._round, self._known = max(due, self._round), len(given)
        if not self._fitted and due == self._rounds:
            raise TillerError("no answer says that anything is better than anything else, so there is nothing to learn")
        self._reward_run.log(step + 1, {"labels": len(given), **metrics})
        return metrics

    def _judgements(self, simulated: int) -> list[Judgement[Any]]:
        """A killed run may have left simulated answers that its checkpoint had not come to."""
        given = [each for each in self._board.store.judgements() if "review" not in each.value]
        return given if isinstance(self._teacher, Brief) else given[:simulated]

    def _fit(self, given: Sequence[Judgement[Any]]) -> None:
        try:
            usable = teachable(given, self._fitting)[0]
        except NothingToLearn:
            usable = []
        remember(self._reward_run, usable)
        self._fitted = (bool(usable) and self._pupil.refit(usable)) or self._fitted

    def _foresight(self, fresh: Sequence[Judgement[Any]]) -> dict[str, float]:
        """The reward model's accuracy on answers that it has not been fitted to yet."""
        compared = [each for each in fresh if each.kind in ("preference", "ranking", "correction")]
        items: list[Item] = distinct_items(compared)
        if not items:
            return {}
        rewards = dict(zip((item.key for item in items), self._pupil.totals(items).mean(0).tolist(), strict=True))
        figures = assess(compared, {OVERALL: rewards})
        return {name: figures[name] for name in ("accuracy", "length_baseline") if name in figures}

    def state_dict(self) -> dict[str, Any]:
        return {**self._learner.state_dict(), "coach": [self._round, self._done, self._known]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._learner.load_state_dict(state)
        self._round, self._done, self._known = state.get("coach", (0, 0, 0))
        kept = [line["step"] for line in self._reward_run.read_log("metrics") if line.get("labels", 0) <= self._known]
        self._reward_run.drop_logs_after(max(kept, default=0))
        self._fit(self._judgements(self._known))
