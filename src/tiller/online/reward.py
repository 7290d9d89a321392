"""The online loop's reward model, which is tested on each round's answers and then refitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tiller.errors import NothingToLearn
from tiller.feedback.cleaning import RateCritiques, clean_feedback
from tiller.feedback.records import OVERALL, Item, Judgement, from_where_they_part, winners_and_losers
from tiller.feedback.splits import record_seen
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.assessment import assess
from tiller.reward.model import RewardModel
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit


@dataclass
class OnlineReward:
    model: RewardModel[Any]
    settings: Fit
    run: Run
    rate_critiques: RateCritiques
    earlier: Sequence[Judgement[Any]] = ()
    """Feedback that the user had before the loop, which is fitted to as well."""
    is_fitted: bool = False

    def totals(self, items: Sequence[Item]) -> NDArray[Any]:
        """Each member's reward for each item, `[members, items]`."""
        return self.model.scores(items, cached=True).total.numpy()

    def test(self, fresh: Sequence[Judgement[Any]]) -> dict[str, float]:
        """Return the accuracy on answers that the model has not been fitted to yet, if there are any to test on."""
        compared = [each for each in fresh if each.kind in ("preference", "ranking", "correction")]
        compared = list(map(from_where_they_part, compared))
        if not (self.is_fitted and compared):
            return {}
        items = distinct_items(compared)
        rewards = dict(zip((item.key for item in items), self.totals(items).mean(0).tolist(), strict=True))
        figures = assess(compared, {OVERALL: rewards})
        if "accuracy" not in figures:
            return {}
        decided = sum(bool(winners_and_losers(each)) for each in compared)
        return {"accuracy": figures["accuracy"], "length_baseline": figures["length_baseline"], "compared": decided}

    def refit(self, given: Sequence[Judgement[Any]]) -> None:
        """Fit afresh to the answers `given` and the earlier feedback, and save the model if they teach anything."""
        given = [from_where_they_part(each) if len(each.items) > 1 else each for each in given]
        try:
            usable = clean_feedback([*self.earlier, *given], self.settings, self.rate_critiques)[0]
        except NothingToLearn:
            usable = []
        record_seen(self.run, usable)
        if usable and self.model.refit(usable, self.settings):
            self.is_fitted = True
            with atomic(self.run.model) as draft:
                self.model.save(draft)
