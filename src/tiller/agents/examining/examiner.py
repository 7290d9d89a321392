"""Measuring an agent on new episodes, by its successes and by a reward that says what is wanted.

A return means nothing alone. So it is given as a share of the way from the best policy that takes no learning to a
standard: a target, the exact optimum, the return at which the task counts as solved, or an expert's.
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
from tiller.agents.examining.rivals import expert_stages, optimal_policy, trivial_policies
from tiller.agents.examining.wishes import Wish
from tiller.agents.networks.policy import Acting
from tiller.agents.reward.functions import RewardFunction
from tiller.console import notice
from tiller.maths.statistics import Z
from tiller.monitoring import measurements
from tiller.monitoring.evidence import EvidenceRecord, Source, keep
from tiller.monitoring.findings import Finding, finding
from tiller.monitoring.measurements import THE_WAY, Measurement, Says, Subject
from tiller.runs.folder import Run

MOST_STEPS, SHARE_OF_TRAINING, RIVALS_EPISODES = 10_000, 0.25, 10
"""Short episodes are cheap, so more of them are played, up to a share of the steps that training took."""
LONG_TRAINING = 40_000
"""The steps that an agent is taken to have had, if it did not train in the environment."""
LEAST_GAP, LEVELLED_OFF = 0.05, 0.1
"""As shares of the way: the least by which a floor is under the standard, and the most that a doubling may add."""
UNKNOWN = "nothing says how much can be had"
WITH_A_TARGET = "Say what return is enough: tiller eval {run} --target-return NUMBER"


class MeanReturn(NamedTuple):
    who: str
    mean: float
    variance: float = 0.0
    """Of the mean."""
    episodes: int = 0
    trained_on: float | None = None
    """The mean return by the reward that the agent under test trained on."""

    def beats(self, other: "MeanReturn") -> bool:
        return self.mean - other.mean > max(Z * (self.variance + other.variance) ** 0.5, 1e-9 * abs(self.mean))


@dataclass
class Examiner:
    """`recorded` are the run's settings, `steps` how long it trained, and `trained_on` its reward."""

    spec: EnvSpec
    recorded: Mapping[str, Any]
    steps: int
    trained_on: Callable[[Transitions, Array], Array] | None
    seed: int
    purpose: str = "test"
    episodes: int | None = None
    _findings: list[Finding] = field(default_factory=list)
    earned: dict[str, float] = field(default_factory=dict)
    """The agent's mean return, by the name of each wish."""
    _outcomes: list[tuple[float, float]] = field(default_factory=list)
    """The return and the success of each episode that was played for the latest wish."""

    def record(
        self, source: Source, topic: str, act: Act, wishes: Sequence[Wish], figures: Mapping[str, Any]
    ) -> EvidenceRecord:
        """`figures` are those of the same policy's usual test."""
        found = self._examine(act, wishes, "success_rate" in figures)
        for name, own in figures.get("limits", {}).items():
            found.append(measurements.cost(name, own["cost"], own["cost_interval"], own["tested_on"], own["limit"]))
        return EvidenceRecord(source, topic, found, self._findings)

    def _examine(self, act: Act, wishes: Sequence[Wish], tells_of_success: bool) -> list[Measurement]:
        """Beside a wish, the task's own success counts only if the wish rewards it, and then it is not enough."""
        found, pay_for_failing = [], set()
        for wish in wishes:
            self._outcomes = []
            measured = self._by(wish, act)
            found.append(measured.about(_subject_of(measured, wish)))
            if not _rewards_success(self._outcomes):
                pay_for_failing.add(wish.name)
        if not tells_of_success or pay_for_failing - {TASK_REWARD}:
            return found
        ends = np.concatenate([each.success[each.ended] for each in self._play(act, is_the_agent=True)])
        success = measurements.success(int(np.nansum(ends)), len(ends))
        if success.says == "bad" and pay_for_failing and len(wishes) == 1:
            shown = "By the task's own reward, failing earns more than success"
            self._findings.append(finding("reward_hacking", shown))
        if all(wish.name == TASK_REWARD or wish.subject != "the wish" for wish in wishes):
            return [*found, success]
        return [*found, success.about("the wish").unless("there may be more to what is wanted")]

    def _by(self, wish: Wish, act: Act) -> Measurement:
        own = self._returns("it", act, wish, is_the_agent=True)
        self.earned[wish.name] = own.mean
        trivial = [self._returns(name, each, wish) for name, each in trivial_policies(self.spec, self.seed).items()]
        standard, doubt = self._standard(wish, own, trivial)
        better = max([*trivial, *([standard] if standard else [])], key=lambda each: each.mean)
        if better.beats(own) and better.trained_on is not None and (own.trained_on or 0) > better.trained_on:
            shown = f"The reward puts it above {better.who}, which is clearly better by {wish.name}"
            self._findings.append(finding("reward_hacking", shown))
        if wish.target is not None:
            doubt = f"{better.who} reaches that target too" * (better.mean >= wish.target)
            return _measured(wish, own, MeanReturn("the target", wish.target), trivial, doubt)
        return _measured(wish, own, better, trivial, doubt)

    def _standard(self, wish: Wish, own: MeanReturn, trivial: Sequence[MeanReturn]) -> tuple[MeanReturn | None, str]:
        """With the reason, if there is one, why much more than that might be had."""
        model = self.spec.model
        if wish.target is not None:
            return None, ""
        if self.recorded.get("limit"):
            return None, f"{UNKNOWN} within its limit"
        if model and (table := wish.table if wish.function is None else self._tabulated(wish.function)) is not None:
            return self._returns("the best policy", optimal_policy(self.spec, model, table), wish), ""
        if wish.solved_at is not None:
            return MeanReturn("a solution", wish.solved_at), ""
        if not wish.has_an_expert:
            return None, UNKNOWN
        return self._expert(wish, own, trivial)

    def _expert(self, wish: Wish, own: MeanReturn, trivial: Sequence[MeanReturn]) -> tuple[MeanReturn | None, str]:
        """It trains until it levels off, or until it is so far ahead that the agent is bad whatever follows."""
        best = floor = max(trivial, key=lambda each: each.mean)
        if _measured(wish, own, best, trivial, UNKNOWN).says == "bad":
            return None, UNKNOWN
        notice(f"To see how much can be had, an expert now trains on {wish.name} itself. --no-expert skips that.")
        for act, has_had_as_long, is_done in expert_stages(self.spec, wish.function, self.recorded, self.steps):
            before, best = best, max(best, self._returns("an expert", act, wish, True), key=lambda each: each.mean)
            is_level = best.mean - before.mean <= LEVELLED_OFF * (best.mean - floor.mean) and has_had_as_long
            is_enough = is_level or is_done or _measured(wish, own, best, trivial, "").says == "bad"
            if is_enough and _is_well_above(best, floor, trivial):
                return best, ""
        return None, f"the expert did no better than {floor.who}, so {UNKNOWN}"

    def _tabulated(self, function: RewardFunction) -> Array:
        model = self.spec.model
        assert model
        steps, places = model.transitions(self.spec.observations, self.spec.actions)
        table = np.zeros_like(model.rewards)
        table[places] = function(steps, model.rewards[places])
        return table

    def _play(self, act: Act, is_the_agent: bool) -> Iterator[Experience]:
        """Every policy gets the same starts."""
        steps = int(min(MOST_STEPS, SHARE_OF_TRAINING * self.steps))
        if not is_the_agent:
            return EpisodeEvaluator(self.spec, self.seed, self.purpose, RIVALS_EPISODES).play(act, steps // 2)
        evaluator = EpisodeEvaluator(self.spec, self.seed, self.purpose, self.episodes or EPISODES_TESTED)
        return evaluator.play(act, 0 if self.episodes else steps)

    def _returns(self, who: str, act: Act, wish: Wish, is_the_agent: bool = False) -> MeanReturn:
        returns: list[float] = []
        paid = 0.0
        for played in self._play(act, is_the_agent):
            returns += (own := wish.returns(played)).tolist()
            self._outcomes += zip(own[played.copy[played.ended]], played.success[played.ended], strict=True)
            paid += float(self.trained_on(played.transitions, played.env_rewards).sum()) if self.trained_on else 0.0
        variance = float(np.var(returns, ddof=1)) / len(returns) if len(returns) > 1 else 0.0
        return MeanReturn(who, fmean(returns), variance, len(returns), paid / len(returns) if self.trained_on else None)


def _subject_of(measured: Measurement, wish: Wish) -> Subject:
    """The task's reward can be gamed, so a high return by it does not outweigh a lack of success."""
    falls_short = measured.says == "bad" or (wish.target is not None and measured.is_short)
    return "the task" if wish.name == TASK_REWARD and not falls_short else wish.subject


def _measured(
    wish: Wish, own: MeanReturn, standard: MeanReturn, trivial: Sequence[MeanReturn], doubt: str
) -> Measurement:
    """share = (own − floor)/(standard − floor), with an interval by the delta method."""
    said, to_settle = f"By {wish.name} it earns {own.mean:.4g}", WITH_A_TARGET * (wish.name == TASK_REWARD)
    below = (each for each in trivial if _is_well_above(standard, each, trivial))
    floor = max(below, key=lambda each: each.mean, default=None)
    if doubt or not floor:
        message = f"{said}, against {standard.mean:.4g} for {standard.who}."
        says, is_short = _beside(wish, own, standard, floor), wish.target is None and not own.beats(standard)
        return measurements.lead(own.mean, own.episodes, wish.name, message, says, is_short).unless(doubt, to_settle)
    span = standard.mean - floor.mean
    share = (own.mean - floor.mean) / span
    half = Z * (own.variance + share**2 * standard.variance + (1 - share) ** 2 * floor.variance) ** 0.5 / span
    between = f"{said}, against {floor.mean:.4g} for {floor.who} and {standard.mean:.4g} for {standard.who}."
    interval, to_a_target = [share - half, share + half], wish.target is not None
    return measurements.share_of_the_way(share, interval, own.episodes, wish.name, between, to_a_target)


def _beside(wish: Wish, own: MeanReturn, other: MeanReturn, floor: MeanReturn | None) -> Says:
    """`other` is a target, or takes no learning. If that has a `floor` well under it, it may be as good as any."""
    if wish.target is not None:
        return "bad" if other.beats(own) else "good"
    if floor is None:
        return "undecided" if own.beats(other) else "bad"
    is_near = own.mean - floor.mean >= THE_WAY.good * (other.mean - floor.mean)
    return "bad" if other.beats(own) and not is_near else "undecided"


def _is_well_above(standard: MeanReturn, other: MeanReturn, trivial: Sequence[MeanReturn]) -> bool:
    """The first of the `trivial` is random play."""
    return standard.beats(other) and standard.mean - other.mean >= LEAST_GAP * (standard.mean - trivial[0].mean)


def _rewards_success(outcomes: Sequence[tuple[float, float]]) -> bool:
    """Where no episode succeeded, or all did, nothing speaks against it."""
    won, lost = ([earned for earned, success in outcomes if success == side] for side in (1, 0))
    return not (won and lost) or fmean(won) > fmean(lost)


def examine_by_the_task(
    run: Run, spec: AgentTask, policy: Acting, reward: RewardFunction | None, figures: Mapping[str, Any]
) -> None:
    """For an agent that learned from recordings. Nothing but the task's own success can test that."""
    if isinstance(spec, EnvSpec):
        examiner = Examiner(spec, run.settings, LONG_TRAINING, reward, run.settings["seed"])
        keep(run, examiner.record("training", "", policy.acting(), [], figures))
