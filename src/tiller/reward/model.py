"""What the rest of Tiller needs of a reward model, in any domain."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tiller.feedback.records import Judgement, T
from tiller.reward.aggregation import Aggregation
from tiller.reward.head import Scores
from tiller.settings.rewards import Fit


class ScoringReward(Protocol[T]):
    """As much as an audit needs."""

    aggregation: Aggregation

    @property
    def objective_names(self) -> Sequence[str]: ...

    @property
    def log_odds(self) -> float | None:
        """What a difference of 1 between two scores meant for a comparison when it was fitted, if it was."""

    def check(self, judgements: Sequence[Judgement[T]]) -> None:
        """Raise an error that names the first judgement whose items this model cannot score."""

    def scores(self, items: Sequence[T], label: str | None = None) -> Scores:
        """By member and objective. A `label` shows progress."""


class RewardModel(ScoringReward[T], Protocol[T]):
    @property
    def log_odds(self) -> float: ...

    def scores(self, items: Sequence[T], label: str | None = None, cached: bool = False) -> Scores:
        """`cached` keeps costly features for next time."""

    def refit(self, judgements: Sequence[Judgement[T]], settings: Fit) -> bool:
        """Fit it afresh, in place and quickly. Returns False, and changes nothing, if these teach nothing."""

    def save(self, folder: Path) -> None: ...
