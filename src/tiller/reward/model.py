"""What the rest of Tiller needs of a reward model, in any domain."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tiller.feedback.records import Judgement, T
from tiller.reward.aggregation import Aggregation
from tiller.reward.head import Scores
from tiller.settings.rewards import Fit


class ScoringReward(Protocol[T]):
    """A reward that can score items, which is all that an audit needs. The items are replies or clips."""

    aggregation: Aggregation
    """How its objectives and ensemble members are combined into one score."""

    @property
    def objective_names(self) -> Sequence[str]:
        """The names of its objectives, in the order of the last axis of `Scores.objectives`."""

    @property
    def log_odds(self) -> float | None:
        """The log-odds of a preference that a difference of 1 in score stands for, or None if it was never fitted."""

    def check(self, judgements: Sequence[Judgement[T]]) -> None:
        """Raise an error that names the first judgement whose items this model cannot score."""

    def scores(self, items: Sequence[T], label: str | None = None) -> Scores:
        """Score the items, with no gradients.

        Args:
            items: Replies or clips.
            label: The title of a progress bar, or None for no bar.

        Returns:
            Each member's `total`, `[members, items]`, and its `objectives`, `[members, items, objectives]`.
        """


class RewardModel(ScoringReward[T], Protocol[T]):
    """A reward that was learned from feedback. The online loop refits it as answers come in."""

    @property
    def log_odds(self) -> float:
        """The log-odds of a preference that a difference of 1 in score stands for."""

    def scores(self, items: Sequence[T], label: str | None = None, cached: bool = False) -> Scores:
        """Score the items, as `ScoringReward.scores` does.

        With `cached`, a model may keep costly features of these items, because they are likely to be fitted to.
        """

    def refit(self, judgements: Sequence[Judgement[T]], settings: Fit) -> bool:
        """Fit the model afresh and in place, quickly enough to do so between a policy's updates.

        Args:
            judgements: All the feedback so far, and not only what is new.
            settings: How to fit, such as the size of the ensemble and the seed.

        Returns:
            True, or False if the judgements give nothing to learn from. The model is then unchanged.
        """

    def save(self, folder: Path) -> None:
        """Write the model into `folder`, in the form that `tiller.load_reward` opens."""
