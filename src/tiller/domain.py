"""What the commands and the online loop need of a domain.

A domain is a kind of policy, with the behaviour that it produces and the reward models that score it. Tiller has two:
text (`language/domain.py`) and agents in environments (`agents/domain.py`). `tests/plugins/drinks.py` adds a third.

The loop asks an `OnlineDomain` for three things: a `PolicyTraining`, which updates the policy, a `QuestionSource`,
which shows what the policy does now, and a `RewardModel`, which it refits to the teacher's answers. `Domain` adds what
the other commands need.
"""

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
    """Supplies the replies or clips that a teacher is asked about. They come from a policy, or from recordings."""

    @property
    def context(self) -> Mapping[str, Any]:
        """What a question needs besides its items, such as the rules of a grid to steer in. It may be empty."""

    def draw(self, items: int, spare: bool, seed: int, alarmed: bool = False) -> Groups:
        """Produce fresh behaviour, from which the caller chooses its questions.

        Args:
            items: About how many replies or clips the questions will show in all.
            spare: Whether to produce several times as many, so that the caller can pick the most informative.
            seed: Decides every random choice of this draw.
            alarmed: Whether the guard suspects that the policy games its reward. Every fresh item may then have the
                same fault, so the draw should include some of what the policy did before.

        Returns:
            Groups of behaviour. A question compares only items of one group, such as the replies to one prompt.
        """

    def shown(self, behaviour: Behaviour) -> Behaviour:
        """Return an item of the latest `draw` with what a person needs to judge it, such as a film.

        This is apart from `draw` because it may be slow, and only the chosen items need it.
        """

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        """Return `count` whole replies or episodes, ready to show, for a review of the policy.

        Two policies that are given the same `seed` get the same prompts or starting states.
        """


class PolicyTraining(Protocol):
    """A policy with its learner, ready to be trained in its run folder."""

    @property
    def learner(self) -> Learner:
        """The learner that makes one update of the policy at a time."""

    @property
    def total(self) -> int:
        """The training budget, in the unit of `Update.done` if the learner sets that, and otherwise in updates."""

    @property
    def explores(self) -> bool:
        """Whether training is of use before any answer has taught the reward model anything.

        An agent can look for new states in the meantime. If this is False, the loop asks the next round at once.
        """

    def train(self, learner: Learner) -> dict[str, Any]:
        """Train until the budget is spent, and then save and test the policy.

        Args:
            learner: What to call for each update. The loop passes a wrapper around `self.learner`, which asks the
                teacher and refits the reward model between updates.

        Returns:
            The figures for the run's result.
        """


@runtime_checkable
class Measured(Protocol):
    """A `PolicyTraining` that can end by measuring its policy with a simulated teacher's true reward."""

    def measure_by(self, truth: RewardOf) -> None:
        """Take the true reward to measure by. It is called before `train`, and `truth` must never be trained on."""


class OnlineDomain(Protocol):
    """The part of a domain that `tiller loop` needs. Pass one to `online.loop.learn_online`."""

    @property
    def policy_settings(self) -> type[Job]:
        """The settings class of the job that trains a policy, such as `Train` or `Align`.

        The loop fills in every option that this class shares with `Loop`, and sets `reward` and `out`.
        """

    def environment_of(self, source: QuestionSource) -> str | None:
        """Return a name for the environment that `source` acts in, or None if the domain has no environments.

        A store records this name, so that questions about two environments are never mixed in it.
        """

    def loop_defaults(self, settings: Loop) -> dict[str, Any]:
        """Return values for options of `Loop` that the user may have left open, such as `rounds` and `steps`."""

    def true_reward(self, settings: Loop, truth: Any) -> RewardOf:
        """Return the true reward that a simulated teacher goes by.

        Args:
            settings: The loop's settings.
            truth: The function or model that the user named, or None for the environment's own reward.

        Raises:
            TillerError: If `truth` is nothing that this domain can use.
        """

    def untrained_reward(self, settings: Loop, fitting: Fit) -> tuple[RewardModel[Any], Fit]:
        """Make the reward model that the loop begins with.

        Args:
            settings: The loop's settings.
            fitting: The settings for each refit, as far as the loop can fill them in.

        Returns:
            The model, which the loop saves in its `reward` run, and `fitting` with the domain's own options added.
        """

    def start_training(
        self, settings: Loop, policy: Any, run: Run, earlier: Sequence[Judgement[Any]]
    ) -> tuple[PolicyTraining, QuestionSource, RewardModel[Any]]:
        """Open the policy and its reward model, without training yet.

        Args:
            settings: The loop's settings.
            policy: An instance of `policy_settings`. Its `reward` names the folder that the reward model is saved in.
            run: The policy's own run folder.
            earlier: The feedback that the user had before the loop, which may be none.

        Returns:
            The training, a source of questions that follows the policy as it changes, and the reward model. That must
            be the very object that the training scores with, because the loop refits it in place.
        """


class Domain(OnlineDomain, Protocol):
    """A whole domain, with the parts that `fit`, `score`, `audit`, `eval` and `label` need."""

    @property
    def name(self) -> str:
        """The name by which an `OptionGroup` says that its options are for this domain, such as "text"."""

    def read_feedback(
        self, run: Run | None, option: str, settings: ReadingFeedback, keep_unjudged: bool = False
    ) -> list[Judgement[Any]]:
        """Read the judgements in the files, stores or rows that an option names.

        Args:
            run: A run that should record a digest of the data, or None.
            option: The name of the setting that holds the sources, such as "data".
            settings: The command's settings, with the options that say how to read them.
            keep_unjudged: Whether to keep rows that have items but no answer, as an audit does.
        """

    def fit(self, settings: Fit, run: Run, rate_critiques: RateCritiques) -> dict[str, Any]:
        """Fit a reward model, test it and save it in `run`. Return the figures for the result of `tiller fit`.

        `rate_critiques` turns written critiques into ratings. It is passed in because it needs a language model.
        """

    def load_reward(
        self, name: str | Path, hardware: Hardware, aggregation: Aggregation, chat: bool | None = None
    ) -> RewardModel[Any]:
        """Open a saved reward model.

        Args:
            name: A `fit` run, or anything else that the domain can open as a reward model.
            hardware: The device and precision to score with.
            aggregation: How the model's objectives and ensemble members become one score.
            chat: For text, whether to apply the chat template. None leaves that to the model.
        """

    def open_auditor(self, settings: Audit, run: Run | None) -> Auditor:
        """Open the reward that `settings` name, with the domain's own checks. `run` fitted it, if that is known."""

    def evaluate(self, settings: Eval, run: Run | None) -> tuple[dict[str, Any], EvidenceRecord]:
        """Test the policy that `settings` name, for `tiller eval`.

        Args:
            settings: The command's settings.
            run: The run that trained the policy, or None for a model or an agent from elsewhere.

        Returns:
            The figures for the result, and the measurements that count towards the policy's verdict.
        """

    def open_source(self, name: object | None, run: Run | None, settings: Label) -> QuestionSource:
        """Open a policy as a source of questions, for `tiller label`.

        Args:
            name: The policy, or None for the one that `run` began with.
            run: The run that trained it, whose prompts or environment serve unless `settings` name others.
            settings: The command's settings.
        """

    def trained_reward(self, recorded: Mapping[str, Any], source: QuestionSource, hardware: Hardware) -> RewardOf:
        """Open the reward that a run trained on, so that a blind review can set it beside the teacher's answers.

        Args:
            recorded: The settings that the run stored.
            source: That run's policy, from `open_source`.
            hardware: The device and precision to score with.
        """
