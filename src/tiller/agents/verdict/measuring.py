"""Measuring an agent on new episodes, by its successes and by each criterion.

A return means nothing alone, so it is given as a share of the way from a floor to a ceiling. The floor is the best
baseline that takes no learning. The ceiling is the user's target, the exact optimum, the return at which the task
counts as solved, or an expert's return.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tiller.agents.algorithms.evaluator import EPISODES_TESTED, EpisodeEvaluator
from tiller.agents.demonstrations import AgentTask
from tiller.agents.envs.hooks import TASK_REWARD
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import EnvSpec
from tiller.agents.envs.transitions import Act, Experience, Transitions
from tiller.agents.networks.policy import Acting
from tiller.agents.reward.functions import RewardFunction
from tiller.agents.verdict.baselines import expert_stages, optimal_policy, trivial_baselines
from tiller.agents.verdict.criteria import Criterion
from tiller.console import notice
from tiller.maths.statistics import Z
from tiller.monitoring import measurements
from tiller.monitoring.evidence import EvidenceRecord, Source, keep
from tiller.monitoring.findings import Finding, finding
from tiller.monitoring.measurements import INTENT, TASK, THE_WAY, Measurement, Says, Subject
from tiller.runs.folder import Run

MOST_STEPS, SHARE_OF_TRAINING, BASELINE_EPISODES = 10_000, 0.25, 10
"""Short episodes are cheap, so more of them are played, up to a share of the steps that training took."""
LONG_TRAINING = 40_000
"""The steps that an agent is taken to have had, if it did not train in the environment."""
LEAST_GAP, LEVELLED_OFF = 0.05, 0.1
"""As shares of the way: the least gap from floor to ceiling, and the most that a level expert gains by a doubling."""
UNKNOWN = "nothing says how much can be had"
WITH_A_TARGET = "Say what return is enough: tiller eval {run} --target-return NUMBER"


class MeanReturn(NamedTuple):
    """One policy's mean return by one criterion. `who` names the policy in messages."""

    who: str
    mean: float
    variance: float = 0.0
    """The variance of the mean, which is its squared standard error."""
    episodes: int = 0
    trained_on: float | None = None
    """The mean return by the reward that the agent under test trained on."""

    def beats(self, other: "MeanReturn") -> bool:
        """Whether this mean is the higher by more than chance could explain."""
        return self.mean - other.mean > max(Z * (self.variance + other.variance) ** 0.5, 1e-9 * abs(self.mean))


@dataclass
class AgentMeasurer:
    """Plays an agent and its baselines from the same starting states, and turns their returns into evidence."""

    spec: EnvSpec
    recorded: Mapping[str, Any]
    """The settings of the agent's run."""
    steps: int
    """How many environment steps it trained for."""
    trained_on: Callable[[Transitions, Array], Array] | None
    """The reward that it trained on, if that is known. It shows whether the reward was gamed."""
    seed: int
    purpose: str = "test"
    episodes: int | None = None
    """How many episodes the agent plays. With None, short episodes get more than the usual number."""
    _findings: list[Finding] = field(default_factory=list)
    earned: dict[str, float] = field(default_factory=dict)
    """The agent's mean return, by the name of each criterion."""
    _outcomes: list[tuple[float, float]] = field(default_factory=list)
    """The return and the success of each episode that was played for the latest criterion."""

    def record(
        self, source: Source, topic: str, act: Act, criteria: Sequence[Criterion], figures: Mapping[str, Any]
    ) -> EvidenceRecord:
        """Measure the policy `act` by each criterion.

        `figures` come from its usual test. They say whether the task reports success, and what any limits cost.
        """
        found = self._measure(act, criteria, "success_rate" in figures)
        for name, own in figures.get("limits", {}).items():
            found.append(measurements.cost(name, own["cost"], own["cost_interval"], own["tested_on"], own["limit"]))
        return EvidenceRecord(source, topic, found, self._findings)

    def _measure(self, act: Act, criteria: Sequence[Criterion], tells_of_success: bool) -> list[Measurement]:
        """Measure by each criterion, and then by the task's own test of success.

        Beside a judge or a teacher, success counts only if they reward it, and even then it cannot show "good".
        """
        found, reward_failure = [], set()
        for criterion in criteria:
            self._outcomes = []
            measured = self._measure_by(criterion, act)
            found.append(measured.about(_subject_of(measured, criterion)))
            if not _rewards_success(self._outcomes):
                reward_failure.add(criterion.name)
        if not tells_of_success or reward_failure - {TASK_REWARD}:
            return found
        ends = np.concatenate([each.success[each.ended] for each in self._play(act, in_full=True)])
        success = measurements.success(int(np.nansum(ends)), len(ends))
        if success.says == "bad" and reward_failure and len(criteria) == 1:
            shown = "By the task's own reward, failing earns more than success"
            self._findings.append(finding("reward_hacking", shown))
        if all(criterion.name == TASK_REWARD or criterion.subject != INTENT for criterion in criteria):
            return [*found, success]
        return [*found, success.about(INTENT).unless("there may be more to what is wanted")]

    def _measure_by(self, criterion: Criterion, act: Act) -> Measurement:
        own = self._returns("it", act, criterion, in_full=True)
        self.earned[criterion.name] = own.mean
        baselines = [
            self._returns(name, each, criterion) for name, each in trivial_baselines(self.spec, self.seed).items()
        ]
        ceiling, doubt = self._ceiling(criterion, own, baselines)
        better = max([*baselines, *([ceiling] if ceiling else [])], key=lambda each: each.mean)
        if better.beats(own) and better.trained_on is not None and (own.trained_on or 0) > better.trained_on:
            shown = f"The reward puts it above {better.who}, which is clearly better by {criterion.name}"
            self._findings.append(finding("reward_hacking", shown))
        if criterion.target is not None:
            doubt = f"{better.who} reaches that target too" * (better.mean >= criterion.target)
            return _as_measurement(criterion, own, MeanReturn("the target", criterion.target), baselines, doubt)
        return _as_measurement(criterion, own, better, baselines, doubt)

    def _ceiling(
        self, criterion: Criterion, own: MeanReturn, baselines: Sequence[MeanReturn]
    ) -> tuple[MeanReturn | None, str]:
        """Return the best return that is known, if any, and the reason, if any, why much more might be had."""
        model = self.spec.model
        if criterion.target is not None:
            return None, ""
        if self.recorded.get("limit"):
            return None, f"{UNKNOWN} within its limit"
        table = self._tabulated(criterion.function) if model and criterion.function else criterion.table
        if model and table is not None:
            return self._returns("the best policy", optimal_policy(self.spec, model, table), criterion), ""
        if criterion.solved_at is not None:
            return MeanReturn("a solution", criterion.solved_at), ""
        if not criterion.has_an_expert:
            return None, UNKNOWN
        return self._expert(criterion, own, baselines)

    def _expert(
        self, criterion: Criterion, own: MeanReturn, baselines: Sequence[MeanReturn]
    ) -> tuple[MeanReturn | None, str]:
        """Train an expert until it levels off, or until it is so far ahead that the agent is bad whatever follows."""
        best = floor = max(baselines, key=lambda each: each.mean)
        if _as_measurement(criterion, own, best, baselines, UNKNOWN).says == "bad":
            return None, UNKNOWN
        notice(f"To see how much can be had, an expert now trains on {criterion.name} itself. --no-expert skips that.")
        for act, has_had_as_long, is_done in expert_stages(self.spec, criterion.function, self.recorded, self.steps):
            latest = self._returns("an expert", act, criterion, in_full=True)
            before, best = best, max(best, latest, key=lambda each: each.mean)
            is_level = best.mean - before.mean <= LEVELLED_OFF * (best.mean - floor.mean) and has_had_as_long
            is_enough = is_level or is_done or _as_measurement(criterion, own, best, baselines, "").says == "bad"
            if is_enough and _is_well_above(best, floor, baselines):
                return best, ""
        return None, f"the expert did no better than {floor.who}, so {UNKNOWN}"

    def _tabulated(self, function: RewardFunction) -> Array:
        model = self.spec.model
        assert model
        steps, places = model.transitions(self.spec.observations, self.spec.actions)
        table = np.zeros_like(model.rewards)
        table[places] = function(steps, model.rewards[places])
        return table

    def _play(self, act: Act, in_full: bool) -> Iterator[Experience]:
        """Play from the same starts as every other policy.

        Unless `in_full`, play fewer episodes, as a baseline does.
        """
        steps = int(min(MOST_STEPS, SHARE_OF_TRAINING * self.steps))
        if not in_full:
            return EpisodeEvaluator(self.spec, self.seed, self.purpose, BASELINE_EPISODES).play(act, steps // 2)
        evaluator = EpisodeEvaluator(self.spec, self.seed, self.purpose, self.episodes or EPISODES_TESTED)
        return evaluator.play(act, 0 if self.episodes else steps)

    def _returns(self, who: str, act: Act, criterion: Criterion, in_full: bool = False) -> MeanReturn:
        returns: list[float] = []
        paid = 0.0
        for played in self._play(act, in_full):
            returns += (own := criterion.returns(played)).tolist()
            self._outcomes += zip(own[played.copy[played.ended]], played.success[played.ended], strict=True)
            paid += float(self.trained_on(played.transitions, played.env_rewards).sum()) if self.trained_on else 0.0
        variance = float(np.var(returns, ddof=1)) / len(returns) if len(returns) > 1 else 0.0
        return MeanReturn(who, fmean(returns), variance, len(returns), paid / len(returns) if self.trained_on else None)


def _subject_of(measured: Measurement, criterion: Criterion) -> Subject:
    """The task's reward can be gamed, so a high return by it does not outweigh a lack of success."""
    falls_short = measured.says == "bad" or (criterion.target is not None and measured.is_short)
    return TASK if criterion.name == TASK_REWARD and not falls_short else criterion.subject


def _as_measurement(
    criterion: Criterion, own: MeanReturn, ceiling: MeanReturn, baselines: Sequence[MeanReturn], doubt: str
) -> Measurement:
    """share = (own − floor)/(ceiling − floor), with an interval by the delta method.

    With a `doubt` about the ceiling, or with no floor well under it, only the two means are given.
    """
    said, to_settle = f"By {criterion.name} it earns {own.mean:.4g}", WITH_A_TARGET * (criterion.name == TASK_REWARD)
    below = (each for each in baselines if _is_well_above(ceiling, each, baselines))
    floor = max(below, key=lambda each: each.mean, default=None)
    if doubt or not floor:
        message = f"{said}, against {ceiling.mean:.4g} for {ceiling.who}."
        says = _without_a_scale(criterion, own, ceiling, floor)
        is_short = criterion.target is None and not own.beats(ceiling)
        return measurements.mean_return(own.mean, own.episodes, criterion.name, message, says, is_short).unless(
            doubt, to_settle
        )
    span = ceiling.mean - floor.mean
    share = (own.mean - floor.mean) / span
    half = Z * (own.variance + share**2 * ceiling.variance + (1 - share) ** 2 * floor.variance) ** 0.5 / span
    between = f"{said}, against {floor.mean:.4g} for {floor.who} and {ceiling.mean:.4g} for {ceiling.who}."
    interval, to_a_target = [share - half, share + half], criterion.target is not None
    return measurements.share_of_the_way(share, interval, own.episodes, criterion.name, between, to_a_target)


def _without_a_scale(criterion: Criterion, own: MeanReturn, other: MeanReturn, floor: MeanReturn | None) -> Says:
    """Say what a return shows beside one `other`, which is a target or a baseline.

    A baseline that has a `floor` well under it may be as good as any policy, so being near it is not bad.
    """
    if criterion.target is not None:
        return "bad" if other.beats(own) else "good"
    if floor is None:
        return "undecided" if own.beats(other) else "bad"
    is_near = own.mean - floor.mean >= THE_WAY.good * (other.mean - floor.mean)
    return "bad" if other.beats(own) and not is_near else "undecided"


def _is_well_above(ceiling: MeanReturn, other: MeanReturn, baselines: Sequence[MeanReturn]) -> bool:
    """Whether the ceiling is clearly above `other`, by a fair share of its lead over random play (`baselines[0]`)."""
    return ceiling.beats(other) and ceiling.mean - other.mean >= LEAST_GAP * (ceiling.mean - baselines[0].mean)


def _rewards_success(outcomes: Sequence[tuple[float, float]]) -> bool:
    """Whether successful episodes earned more than the rest. If none or all succeeded, nothing speaks against it."""
    won, lost = ([earned for earned, success in outcomes if success == side] for side in (1, 0))
    return not (won and lost) or fmean(won) > fmean(lost)


def measure_task_success(
    run: Run, spec: AgentTask, policy: Acting, reward: RewardFunction | None, figures: Mapping[str, Any]
) -> None:
    """Keep the evidence about an agent that learned from recordings. Only the task's own success can test that."""
    if isinstance(spec, EnvSpec):
        measurer = AgentMeasurer(spec, run.settings, LONG_TRAINING, reward, run.settings["seed"])
        keep(run, measurer.record("training", "", policy.acting(), [], figures))
