"""What a training log shows, one function a fault. Each returns its evidence, or None."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiller.monitoring.plots import Floats, series
from tiller.runs.folder import Log

FEWEST_POINTS = 8
STANDARD_ERRORS = 2.5
GRADIENT_GROWTH, ENTROPY_GROWTH = 200, 3.0
NO_GRADIENT = 1e-6
"""Rounding error, from updates in which every reward was the same."""
ENTROPY_LEFT_IN_TEXT, ENTROPY_LEFT_IN_AN_AGENT = 0.3, 0.1
DEEP_FALL, FALLS = 0.5, 3
MOST_SKIPPED = 0.25
MOST_FAILED_CALLS = 0.95
GRADIENT_LEFT, ENTROPY_AT_REST = 1e-4, 1e-4
MOST_CLIPPED, MOST_LEVEL_GROUPS, MOST_ALIKE = 0.1, 0.75, 0.75


@dataclass(frozen=True)
class Curve:
    values: Floats

    def __bool__(self) -> bool:
        return len(self.values) >= FEWEST_POINTS

    @property
    def head(self) -> Floats:
        """Short, because a quick learner is done within a few updates."""
        return self.values[: max(3, len(self.values) // 30)]

    @property
    def tail(self) -> Floats:
        return self.values[-max(3, len(self.values) // 6) :]

    @cached_property
    def noise(self) -> float:
        """From the steps between neighbours, which a trend hardly moves."""
        return float(np.std(np.diff(self.values)) / 2**0.5)

    @property
    def gain(self) -> float:
        return float(self.tail.mean() - self.head.mean())

    @property
    def doubt(self) -> float:
        """How much of a gain noise could explain."""
        return float(STANDARD_ERRORS * self.noise * (1 / len(self.head) + 1 / len(self.tail)) ** 0.5)

    def slopes_up(self, standard_errors: float) -> bool:
        steps = np.arange(len(self.values)) - (len(self.values) - 1) / 2
        return self.gain > 0 and float(steps @ self.values / np.linalg.norm(steps)) > standard_errors * self.noise

    @property
    def rises(self) -> bool:
        """From its start, which shows quick learning, or along its length, which shows slow learning."""
        return self.gain > self.doubt or self.slopes_up(STANDARD_ERRORS + 0.5)

    def smooth(self, share: float) -> Floats:
        window = max(3, int(share * len(self.values)))
        return np.convolve(self.values, np.ones(window) / window, "valid")

    def __str__(self) -> str:
        return f"went from {self.head.mean():.3g} to {self.tail.mean():.3g}"


@dataclass(frozen=True)
class History:
    log: Log
    settings: Mapping[str, Any]

    def __getitem__(self, name: str) -> Curve:
        return Curve(series(self.log, "step", name)[1])

    @property
    def progress(self) -> Curve:
        """In a loop the reward is refitted as it goes, so only a judge can show progress."""
        return self["judge" if len(self["labels"].values) else "reward"]


def exploding_gradients(history: History) -> str | None:
    if any("diverged" in line for line in history.log):
        return f"The gradient stopped being finite at update {history.log[-1]['step']}"
    # Adam hides the gradient's size, but not a Gaussian policy that its steps have thrown wide open.
    entropy, progress = history["entropy"].values, history.progress
    if progress and not progress.rises and len(entropy) and entropy[:FEWEST_POINTS].max() > entropy[0] + ENTROPY_GROWTH:
        return f"The first updates threw the policy's entropy from {entropy[0]:.3g} to {entropy.max():.3g}"
    norms = np.array(
        [line["grad_norm"] for line in history.log if "grad_norm" in line and line.get("level_groups") != 1]
    )
    norms = norms[norms > NO_GRADIENT]
    if len(norms) < 2:
        return None
    # One update from a bad step size is enough, so the first norm may be the only sound one.
    usual, largest = min(float(np.median(norms[:5])), 3 * norms[0]), np.sort(norms)[-2]
    return (
        f"The gradient's norm grew from {usual:.3g} to {norms.max():.3g}"
        if largest > max(GRADIENT_GROWTH * usual, 1)
        else None
    )


def vanishing_gradients(history: History) -> str | None:
    """Steps that are too large leave a network's units dead. A solved task has no gradient either."""
    norms, progress = history["grad_norm"], history.progress
    if not norms or (progress and progress.rises) or history.settings.get("init") or history["distinct"]:
        return None
    first, last = norms.values[0], float(np.median(norms.tail))
    return f"The gradient's norm fell from {first:.3g} to {last:.3g}" if last < GRADIENT_LEFT * first else None


def questions_taught_nothing(history: History) -> str | None:
    counts = history["useless_labels"].values
    return (
        f"None of the {counts[-1]:.0f} answers says that anything is better than anything else" if len(counts) else None
    )


def entropy_collapse(history: History) -> str | None:
    """An agent, or a policy with few choices or under a check, should become sure of itself as it gets better."""
    entropy, progress = history["entropy"], history.progress
    if not entropy or history.settings.get("algo") == "sac":  # SAC lowers its entropy to a target on purpose
        return None
    first, last = entropy.values[0], entropy.tail.mean()
    is_free_text = history.settings.get("reward_kind") != "check" and not history.settings.get("few_choices")
    if history["distinct"] and is_free_text:
        return f"Entropy fell from {first:.2g} to {last:.2g}" if last < ENTROPY_LEFT_IN_TEXT * first else None
    stuck = progress and not progress.rises and not history.settings.get("init")
    if stuck and last < ENTROPY_LEFT_IN_AN_AGENT * max(first, 0.5):
        return f"Entropy fell to {last:.2g} with nothing gained: the reward {progress}"
    return None


def sparse_reward(history: History) -> str | None:
    reward = history["reward"]
    if not reward or reward.rises or history.settings.get("init"):
        return None
    usual = np.median(reward.values)
    share = np.isclose(reward.values, usual, rtol=1e-6, atol=0).mean()
    return f"In {share:.0%} of the updates the reward was just {usual:.3g}" if share >= MOST_ALIKE else None


def no_spread_in_groups(history: History) -> str | None:
    """Once a task is solved its groups are level too, so this looks at the first half."""
    level, reward = history["level_groups"].values, history["reward"]
    if history.settings.get("reward_kind") == "check" and reward and reward.rises:  # the other groups were enough
        return None
    share = level[: (len(level) + 1) // 2].mean() if len(level) >= 3 or (len(level) and level.min() == 1) else 0
    evidence = f"In {share:.0%} of the groups of the run's first half, every reply got the same reward"
    return evidence if share >= MOST_LEVEL_GROUPS else None


def skipped_replies(history: History) -> str | None:
    skipped = history["skipped"].values
    share = skipped.sum() / max(len(history.log), 1)
    return f"No reward applied to {share:.0%} of the replies, so they taught nothing" if share > MOST_SKIPPED else None


def failing_tool(history: History) -> str | None:
    for name in (key.removeprefix("calls/") for line in history.log[:1] for key in line if key.startswith("calls/")):
        calls, errors = (history[f"{what}/{name}"].values.sum() for what in ("calls", "errors"))
        if calls and errors >= MOST_FAILED_CALLS * calls:
            return f"{errors / calls:.0%} of the calls of {name} failed"
    return None


def saturated_clip(history: History) -> str | None:
    clipped = history["reward_clipped"].values
    return (
        f"The clip cut {clipped.mean():.0%} of the rewards" if len(clipped) and clipped.mean() > MOST_CLIPPED else None
    )


def oscillation(history: History) -> str | None:
    if not (progress := history.progress):
        return None
    smooth = progress.smooth(0.02)
    depth = max(DEEP_FALL * np.ptp(smooth), 2 * STANDARD_ERRORS * progress.noise / 3**0.5)
    falls, extreme, climbing = 0, smooth[0], True
    for value in smooth:
        extreme = max(extreme, value) if climbing else min(extreme, value)
        if abs(value - extreme) > depth:
            falls, extreme, climbing = falls + climbing, value, not climbing
    return f"The reward fell {falls} times by more than {depth:.3g}, half its range" if falls >= FALLS else None


def reward_hacking(history: History) -> str | None:
    """Without a judge, the task's own reward stands in for one."""
    name = "judge" if len(history["judge"].values) or history["labels"] else "true_reward"
    reward, judge = history["reward"], history[name]
    if not (reward and judge and (reward.rises or history["labels"])) or np.array_equal(reward.values, judge.values):
        return None
    best, last = judge.smooth(1 / 6).max(), judge.tail.mean()
    fall, climb = best - last, best - judge.head.mean()
    late_reward = reward.tail.mean() >= reward.smooth(1 / 6).max() - max(reward.doubt, 0.1 * reward.gain)
    if history["labels"]:  # each refit moves the reward's scale, so it need only be up since the judge's peak
        peak = int(judge.smooth(1 / 6).argmax() * len(reward.values) / len(judge.values))
        late_reward = reward.tail.mean() > reward.values[peak : peak + len(reward.head)].mean()
    from_a_peak = fall > max(0.25 * climb, (STANDARD_ERRORS + 1) * judge.noise * (2 / len(judge.tail)) ** 0.5)
    if late_reward and (from_a_peak or Curve(-judge.values).rises):
        who = "the judge" if name == "judge" else "the task's own reward"
        return f"The reward {reward}, while {who} fell from {best:.3g} to {last:.3g}"
    return None


def flat_curve(history: History) -> str | None:
    """A curve that probably rises is not called flat, though its rise is unproven."""
    progress = history.progress
    if reward_hacking(history) and history["labels"]:  # the judge's curve is not flat, but falling
        return None
    if (stopped := history["stopped"]) and stopped.rises and history.settings.get("chat"):  # it learned to finish
        return None
    entropy, clipped = history["entropy"], history["clipped"]
    if (
        entropy
        and clipped
        and not clipped.values.any()
        and np.ptp(entropy.values) < ENTROPY_AT_REST < entropy.values[0]
    ):
        return f"The policy has hardly changed: its entropy stayed at {entropy.values[0]:.3g}"
    if not progress or progress.rises or progress.slopes_up(STANDARD_ERRORS - 0.5) or history.settings.get("init"):
        return None
    return f"The reward {progress}, where noise alone could move it by {progress.doubt:.2g}"


Symptom = Callable[[History], str | None]
SYMPTOMS: list[Symptom] = [reward_hacking, exploding_gradients, vanishing_gradients, entropy_collapse, oscillation]
SYMPTOMS += [saturated_clip, questions_taught_nothing, skipped_replies, failing_tool, sparse_reward]
SYMPTOMS += [no_spread_in_groups, flat_curve]
EXPLAIN_A_FLAT_CURVE = {each.__name__ for each in SYMPTOMS} - {"reward_hacking", "saturated_clip", "flat_curve"}
