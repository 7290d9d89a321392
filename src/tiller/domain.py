"""What the commands and the online loop need of a domain. Tiller has two: text, and agents in environments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from tiller.feedback.cleaning import RateCritiques
from tiller.feedback.questions import Behaviour, Groups, RewardOf
from tiller.feedback.records import Judgement
from tiller.runs.folder import Run
from tiller.settings.common import Hardware, Job
from tiller.settings.feedback import ReadingFeedback
from tiller.settings.people import Label, Loop
from tiller.settings.rewards import Audit, Fit
from tiller.settings.runs import Eval

if TYPE_CHECKING:  # they import PyTorch, which the labelling page can do without
    from tiller.monitoring.evidence import EvidenceRecord
    from tiller.reward.aggregation import Aggregation
    from tiller.reward.evaluation.audit import Auditor
    from tiller.reward.model import RewardModel
    from tiller.training.learner import Learner


class QuestionSource(Protocol):
    """A policy that can be asked about."""

    @property
    def context(self) -> Mapping[str, Any]:
        """What its questions need besides their items."""

    def draw(self, items: int, spare: bool, seed: int, alarmed: bool = False) -> Groups:
        """About this many `items` of fresh behaviour, or with `spare`, more to choose among.

        When `alarmed`, the policy may game its reward every time, so what it did before should be there to compare.
        """

    def shown(self, behaviour: Behaviour) -> Behaviour:
        """Behaviour of the latest draw, with what a person needs to judge it, such as a film."""

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        """Whole replies or episodes. Two policies with one seed get the same prompts or starts."""


class PolicyTraining(Protocol):
    """A policy that is ready to be trained in its run folder."""

    @property
    def learner(self) -> Learner: ...

    @property
    def total(self) -> int:
        """Its budget, in updates or in environment steps."""

    @property
    def explores(self) -> bool:
        """Whether training is of any use while the answers teach nothing."""

    def train(self, learner: Learner) -> dict[str, Any]:
        """Run `learner`, which is its own or wraps its own. Then save the policy, and return its figures."""


@runtime_checkable
class Measured(Protocol):
    """A training that can end by measuring its policy with a simulated teacher's own reward."""

    def measure_by(self, truth: RewardOf) -> None: ...


class OnlineDomain(Protocol):
    """The part of a domain that `tiller loop` needs."""

    @property
    def policy_settings(self) -> type[Job]:
        """The settings of the job that trains a policy. Those that the loop has too are passed on."""

    def environment_of(self, source: QuestionSource) -> str | None:
        """A name for where its policy acts. A store holds questions about one such place."""

    def loop_defaults(self, settings: Loop) -> dict[str, Any]: ...

    def true_reward(self, settings: Loop, truth: Any) -> RewardOf:
        """What a simulated teacher judges by: the user's `truth`, or if that is None, the task's own reward."""

    def untrained_reward(self, settings: Loop, fitting: Fit) -> tuple[RewardModel[Any], Fit]:
        """The reward model to begin with, and the settings to refit it by."""

    def start_training(
        self, settings: Loop, policy: Any, run: Run, earlier: Sequence[Judgement[Any]]
    ) -> tuple[PolicyTraining, QuestionSource, RewardModel[Any]]:
        """`policy` is of the type `policy_settings`. The reward model that is returned is the one trained on.

        `earlier` is the feedback that the user already had.
        """


class Domain(OnlineDomain, Protocol):
    """With the parts that `fit`, `score`, `audit`, `eval` and `label` need."""

    @property
    def name(self) -> str: ...

    def read_feedback(
        self, run: Run | None, option: str, settings: ReadingFeedback, keep_unjudged: bool = False
    ) -> list[Judgement[Any]]:
        """The judgements about this domain in the sources that the `option` names."""

    def fit(self, settings: Fit, run: Run, rate_critiques: RateCritiques) -> dict[str, Any]: ...

    def load_reward(
        self, name: str | Path, hardware: Hardware, aggregation: Aggregation, chat: bool | None = None
    ) -> RewardModel[Any]: ...

    def open_auditor(self, settings: Audit, run: Run | None) -> Auditor: ...

    def evaluate(self, settings: Eval, run: Run | None) -> tuple[dict[str, Any], EvidenceRecord]:
        """The figures, and what they show of the policy."""

    def open_source(self, name: object | None, run: Run | None, settings: Label) -> QuestionSource:
        """The policy `name`, which `run` made. With no name, the policy that the run began with."""

    def trained_reward(self, recorded: Mapping[str, Any], source: QuestionSource, hardware: Hardware) -> RewardOf:
        """The reward that a run's `recorded` settings name."""
