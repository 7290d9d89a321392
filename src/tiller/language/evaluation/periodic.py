"""Evaluating a policy on unseen prompts as it trains, and keeping the best."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tiller import ranks
from tiller.console import notice
from tiller.errors import RewardError, TillerError
from tiller.feedback.messages import plain
from tiller.language.episodes.environments import World
from tiller.language.episodes.tasks import read_tasks
from tiller.language.evaluation.comparison import Measures, Replies, SamplingOptions, wins
from tiller.language.evaluation.evidence import MOST_SEEN, is_the_reward, measure_text
from tiller.language.generation.prompts import EncodedPrompt, columns_of, prepare
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import context_length
from tiller.language.models.trainable import TrainableModel
from tiller.language.reward.terms import mean_scores, require_columns, usage_of
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.language import Align, Direct
from tiller.training.batching import cycle
from tiller.training.learner import Learner, Update

EVALUATIONS, MOST_PROMPTS, SAMPLES_LOGGED = 5, 256, 2
DECIDERS = {"eval_win_rate": 1, "eval_judge": 1, "eval_outcome": 1, "eval_reward": 1, "eval_loss": -1}
"""The first of these that was measured says which model is best. Each has the sign of an improvement."""


@dataclass
class PeriodicEvaluator:
    """Scores a policy on `--eval-prompts` during training, and saves the best model so far."""

    run: Run
    policy: TrainableModel
    reference: Callable[[], Decoder]
    tasks: Sequence[EncodedPrompt]
    sampling: SamplingOptions
    measures: Measures
    every: int | None
    held_out_loss: Callable[[], float] | None
    are_unseen: bool

    def evaluate(self, step: int) -> Update:
        """The record of the best is in its own folder, so it holds even if the run goes back to a checkpoint."""
        after = Replies(self.policy.decoder, self.tasks, self.sampling, self.measures, None)
        metrics = self._metrics(after)
        if self.held_out_loss:
            metrics["eval_loss"] = self.held_out_loss()
        if self.measures:
            trained_on = ["reward", *["judge"] * is_the_reward(self.run.settings["judge"], self.run.settings)]
            found = measure_text(self._before, after, self.measures, self.are_unseen, trained_on)
            keep(self.run, EvidenceRecord("training", "", found), step)
        best = self.run.best()
        ranks.wait()
        name = best["by"] if best else next((name for name in DECIDERS if name in metrics), None)
        if name in metrics and (best is None or DECIDERS[name] * (metrics[name] - best["value"]) > 0):
            record = {"step": step, "by": name, "value": metrics[name], "reference": self._at_start.get(name)}
            with atomic(self.run.best_model) as draft:
                self.policy.save(self.run.path, draft)
                self.run.mark_best(draft, record)
        shown = after.batch.replies[:SAMPLES_LOGGED]
        return Update(metrics, [{"eval_prompt": plain(each.prompt), "reply": each.transcript} for each in shown])

    def figures(self) -> dict[str, Any]:
        if not (best := self.run.best()):
            return {}
        found = {"model": f"{self.run.path}@best", "step": best["step"], best["by"]: best["value"]}
        return {"best": found | {"of_the_reference": best["reference"]}, **usage_of(self.measures.get("judge", ()))}

    @cached_property
    def _before(self) -> Replies:
        return Replies(self.reference(), self.tasks, self.sampling, self.measures, None)

    @property
    def _at_start(self) -> dict[str, float]:
        return self._metrics(self._before) if self.measures else {}

    def _metrics(self, replies: Replies) -> dict[str, float]:
        figures = {name: value for name, value in replies.figures().items() if name in ("length", *self.measures)}
        if "judge" in self.measures and "judge" not in replies.totals:
            figures |= mean_scores({"win_rate": wins(self._before, replies, "judge", self.measures["judge"], None)})
        return {f"eval_{name}": value for name, value in figures.items()}


@dataclass(frozen=True)
class Evaluated:
    """A learner that is evaluated now and then, and after its last update."""

    learner: Learner
    evaluator: PeriodicEvaluator
    steps: int

    def update(self, step: int) -> Update | None:
        update, every = self.learner.update(step), self.evaluator.every or math.ceil(self.steps / EVALUATIONS)
        if update is None or ((step + 1) % every and step + 1 != self.steps):
            return update
        began = time.perf_counter()
        try:
            found = self.evaluator.evaluate(step + 1)
        except RewardError as error:  # the update is made, so it must be counted before the run stops
            return replace(update, failure=f"the evaluation failed: {error}")
        return replace(
            update,
            metrics={**update.metrics, **found.metrics},
            samples=[*update.samples, *found.samples],
            untimed=update.untimed + time.perf_counter() - began,
        )

    def state_dict(self) -> Mapping[str, Any]:
        return self.learner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.learner.load_state_dict(state)


def open_evaluator(
    settings: Align | Direct,
    run: Run,
    policy: TrainableModel,
    reference: Callable[[], Decoder],
    measures: Measures,
    trained_on: Collection[str],
    held_out_loss: Callable[[], float] | None = None,
    world: World | None = None,
) -> PeriodicEvaluator | None:
    """Make the evaluator that `--eval-prompts` asks for, or return None without that option.

    `trained_on` holds the identities of the training prompts.
    """
    if settings.eval_prompts is None:
        if settings.eval_every or settings.eval_greedy:
            raise TillerError("--eval-every and --eval-greedy go with --eval-prompts")
        return None
    assert settings.max_new_tokens
    # The other reading options describe the training data, which a file of prompts need not resemble.
    options = vars(settings) if isinstance(settings, Align) else {"encoding": settings.encoding}
    rows = read_tasks(run, [settings.eval_prompts], options, world, option="eval_prompts")
    limit = settings.max_seq_len and min(settings.max_seq_len, context_length(policy.decoder.model))
    tasks = prepare(rows, policy.decoder, bool(settings.chat), settings.max_new_tokens, limit, world)
    if len(tasks) > MOST_PROMPTS:
        notice(f"Each evaluation uses the same {MOST_PROMPTS} of the {len(tasks):,} --eval-prompts.")
        tasks = [tasks[at] for at in cycle(len(tasks), MOST_PROMPTS, settings.seed, 0)]
    known = set(trained_on)
    if seen := sum(task.identity in known for task in tasks):
        notice(f"{seen} of the {len(tasks)} --eval-prompts are in the training data, which flatters the evaluation.")
    measures = {name: terms for name, terms in measures.items() if terms}
    require_columns([term for terms in measures.values() for term in terms], columns_of(tasks))
    temperature = 0.0 if settings.eval_greedy else vars(settings).get("temperature", 1.0)
    sampling = SamplingOptions(settings.max_new_tokens, temperature, settings.seed)
    return PeriodicEvaluator(
        run,
        policy,
        reference,
        tasks,
        sampling,
        measures,
        settings.eval_every,
        held_out_loss,
        seen <= MOST_SEEN * len(tasks),
    )
