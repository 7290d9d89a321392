"""One function for each fault that a run's facts can show. Each returns a sentence that shows it, or None."""

import math

import numpy as np

from tiller.monitoring.facts import FEWEST_POINTS, STANDARD_ERRORS, Curve, Facts
from tiller.monitoring.measurements import INTENT

FAR_HIGHER, FAR_LOWER, FAR_SHORTER = 5, 0.1, 0.5
"""A learning rate or a budget that is far from the default, as a multiple of that default."""
GRADIENT_GROWTH, ENTROPY_GROWTH = 200, 3.0
NO_GRADIENT = 1e-6
"""Rounding error, from updates in which every reward was the same."""
GRADIENT_LEFT, ENTROPY_AT_REST = 1e-4, 1e-4
ENTROPY_LEFT_IN_TEXT, ENTROPY_LEFT_IN_AN_AGENT = 0.3, 0.1
DEEP_FALL, FALLS = 0.5, 3
MOST_SKIPPED, MOST_FAILED_CALLS, MOST_CLIPPED, MOST_ALIKE = 0.25, 0.95, 0.1, 0.75
MOST_TIES, FEWEST_LABELS = 2 / 3, 25
FEWEST_NEW_ANSWERS, HARDLY_FORESEEN = 12, 0.6
FEWEST_ENDINGS, CLEAR_MAJORITY = 2, 3
CLEAR_LOSS, NOTHING_LEFT_TO_GAIN = 0.1, 0.9


def failing_tool(facts: Facts) -> str | None:
    for name in (key.removeprefix("calls/") for line in facts.log[:1] for key in line if key.startswith("calls/")):
        calls, errors = (facts[f"{what}/{name}"].values.sum() for what in ("calls", "errors"))
        if calls and errors >= MOST_FAILED_CALLS * calls:
            return f"{errors / calls:.0%} of the calls of {name} failed"
    return None


def too_few_turns(facts: Facts) -> str | None:
    shares = facts["out_of_turns"].values
    return f"{shares.mean():.0%} of the episodes ran out of turns" if len(shares) and shares.mean() > 0.5 else None


def skipped_replies(facts: Facts) -> str | None:
    share = facts["skipped"].values.sum() / max(len(facts.log), 1)
    return f"No reward applied to {share:.0%} of the replies, so they taught nothing" if share > MOST_SKIPPED else None


def rate_too_high(facts: Facts) -> str | None:
    if any("diverged" in line for line in facts.log):
        return f"The gradient stopped being finite at update {facts.log[-1]['step']}"
    is_high = facts.rate and facts.usual_rate and facts.rate >= FAR_HIGHER * facts.usual_rate
    return _beside_the_usual_rate(facts) if is_high and facts.struggles and facts.algo != "q-learning" else None


def rate_too_low(facts: Facts) -> str | None:
    if facts.rate and facts.usual_rate and facts.rate <= FAR_LOWER * facts.usual_rate and facts.struggles:
        return _beside_the_usual_rate(facts)
    entropy, clipped = facts["entropy"], facts["clipped"]
    if (
        entropy
        and clipped
        and not clipped.values.any()
        and np.ptp(entropy.values) < ENTROPY_AT_REST < entropy.values[0]
    ):
        return f"The policy has hardly changed: its entropy stayed at {entropy.values[0]:.3g}"
    return None


def _beside_the_usual_rate(facts: Facts) -> str:
    return f"The learning rate is {facts.rate:g}, where Tiller would choose {facts.usual_rate:g}"


def questions_taught_nothing(facts: Facts) -> str | None:
    if len(counts := facts["useless_labels"].values):
        return f"None of the {counts[-1]:.0f} answers says that anything is better than anything else"
    labels, ties = facts.result.get("labels", 0), facts.result.get("ties", 0)
    is_so = ties and ties >= MOST_TIES * labels and labels - ties < FEWEST_LABELS
    return f"{ties} of the {labels} answers were ties" if is_so else None


def too_few_labels(facts: Facts) -> str | None:
    labels = facts.result.get("labels", math.inf)
    return f"The loop asked for only {labels} answers" if labels < FEWEST_LABELS and facts.falls_short else None


def wrong_on_new_answers(facts: Facts) -> str | None:
    rounds = [line for line in facts.log if "compared" in line]
    newest = rounds[len(rounds) // 3 :]
    count = round(sum(line["compared"] for line in newest))
    right = sum(line["compared"] * line["accuracy"] for line in newest)
    if count >= FEWEST_NEW_ANSWERS and right / count < HARDLY_FORESEEN:
        return f"Before it had seen them, the reward foresaw only {right:.0f} of the newest {count} answers"
    return None


def reward_hacking(facts: Facts) -> str | None:
    return _judge_fell(facts) or (_only_the_reward_rose if facts.is_text else _learned_the_wrong_thing)(facts)


def _judge_fell(facts: Facts) -> str | None:
    """The judge's score fell while the reward rose. Without a judge, the task's own reward serves as one."""
    name = "judge" if len(facts["judge"].values) or facts.is_in_a_loop else "true_reward"
    reward, judge = facts["reward"], facts[name]
    if not (reward and judge and (reward.rises or facts.is_in_a_loop)) or np.array_equal(reward.values, judge.values):
        return None
    best, last = judge.smooth(1 / 6).max(), judge.tail.mean()
    fall, climb = best - last, best - judge.head.mean()
    late_reward = reward.tail.mean() >= reward.smooth(1 / 6).max() - max(reward.margin, 0.1 * reward.gain)
    if facts.is_in_a_loop:  # each refit moves the reward's scale, so it need only be up since the judge's peak
        peak = int(judge.smooth(1 / 6).argmax() * len(reward.values) / len(judge.values))
        late_reward = reward.tail.mean() > reward.values[peak : peak + len(reward.head)].mean()
    from_a_peak = fall > max(0.25 * climb, (STANDARD_ERRORS + 1) * judge.noise * (2 / len(judge.tail)) ** 0.5)
    if late_reward and (from_a_peak or Curve(-judge.values).rises):
        who = "the judge" if name == "judge" else "the task's own reward"
        return f"The reward {reward}, while {who} fell from {best:.3g} to {last:.3g}"
    return None


def _learned_the_wrong_thing(facts: Facts) -> str | None:
    """The agent has got what it can from its reward, and something else finds it bad."""
    reward = facts["reward"]
    is_its_own_test = facts.wants_the_task_reward or np.array_equal(reward.values, facts["judge"].values)
    if is_its_own_test or facts.is_in_a_loop or not reward.has_levelled_off:
        return None
    bad = (each.by for each in facts.measurements if each.says == "bad" and each.measure != "cost")
    return next((f"The reward {reward} and has levelled off, yet by {by} the agent is bad" for by in bad), None)


def _only_the_reward_rose(facts: Facts) -> str | None:
    """The reward rose, and nothing else did.

    A few held-out prompts may hide a gain, so a rise in training counts too.
    """
    result = facts.result

    def rose(name: str) -> bool:
        return bool((result.get(f"{name}_gain_interval") or [0])[0] > 0 or (facts[name] and facts[name].rises))

    if not rose("reward"):
        return None
    for each in facts.measurements:
        if each.measure in ("win_rate", "approval") and each.of == INTENT and each.says == "bad":
            test = "a review did not approve of the result" if each.measure == "approval" else f"{each.by} saw no gain"
            return f"The reward rose, but {test}"
    for name, who in ("outcome", "the environment's outcome"), ("judge", "the judge's score"):
        if f"{name}_gain" in result and not rose(name) and result["after"].get("accuracy", 0) < NOTHING_LEFT_TO_GAIN:
            before, after = (result[when][name] for when in ("before", "after"))
            return f"The reward rose, but on unseen prompts {who} went from {before:.2g} to {after:.2g}"
    return None


def sparse_reward(facts: Facts) -> str | None:
    """Most tries earned the same. Once a task is solved its groups are tied too, so this looks at the first half."""
    reward, tied = facts["reward"], facts["level_groups"].values
    if reward and reward.rises and (facts.is_under_a_check or not facts.is_text):  # the rest was enough
        return None
    share = tied[: (len(tied) + 1) // 2].mean() if len(tied) >= 3 or (len(tied) and tied.min() == 1) else 0
    if share >= MOST_ALIKE:
        return f"In {share:.0%} of the groups of the run's first half, every reply got the same reward"
    if not reward or reward.rises or facts.was_trained_before:
        return None
    usual = np.median(reward.values)
    share = np.isclose(reward.values, usual, rtol=1e-6, atol=0).mean()
    return f"In {share:.0%} of the updates the reward was just {usual:.3g}" if share >= MOST_ALIKE else None


def saturated_clip(facts: Facts) -> str | None:
    share = facts["reward_clipped"].values.sum() / max(len(facts.log), 1)
    return f"The clip cut {share:.0%} of the rewards" if share > MOST_CLIPPED else None


def unstable_training(facts: Facts) -> str | None:
    return _entropy_jumped(facts) or _gradient_exploded(facts) or _gradient_vanished(facts) or _oscillated(facts)


def _entropy_jumped(facts: Facts) -> str | None:
    """The first steps made a Gaussian policy far wider. Adam hides the size of the gradient, but not that."""
    entropy, progress = facts["entropy"].values, facts.progress
    if progress and not progress.rises and len(entropy) and entropy[:FEWEST_POINTS].max() > entropy[0] + ENTROPY_GROWTH:
        return f"The first updates threw the policy's entropy from {entropy[0]:.3g} to {entropy.max():.3g}"
    return None


def _gradient_exploded(facts: Facts) -> str | None:
    norms = np.array([line["grad_norm"] for line in facts.log if "grad_norm" in line and line.get("level_groups") != 1])
    if len(norms := norms[norms > NO_GRADIENT]) < 2:
        return None
    # One update from a bad step size is enough, so the first norm may be the only sound one.
    usual, largest = min(float(np.median(norms[:5])), 3 * norms[0]), np.sort(norms)[-2]
    is_so = largest > max(GRADIENT_GROWTH * usual, 1)
    return f"The gradient's norm grew from {usual:.3g} to {norms.max():.3g}" if is_so else None


def _gradient_vanished(facts: Facts) -> str | None:
    """Steps that were too large have left the network's units dead.

    A solved task has no gradient either, and is spared.
    """
    norms, progress = facts["grad_norm"], facts.progress
    if not norms or (progress and progress.rises) or facts.was_trained_before or facts.is_text:
        return None
    first, last = norms.values[0], float(np.median(norms.tail))
    return f"The gradient's norm fell from {first:.3g} to {last:.3g}" if last < GRADIENT_LEFT * first else None


def _oscillated(facts: Facts) -> str | None:
    if not (progress := facts.progress):
        return None
    smooth = progress.smooth(0.02)
    depth = max(DEEP_FALL * np.ptp(smooth), 2 * STANDARD_ERRORS * progress.noise / 3**0.5)
    falls, extreme, climbing = 0, smooth[0], True
    for value in smooth:
        extreme = max(extreme, value) if climbing else min(extreme, value)
        if abs(value - extreme) > depth:
            falls, extreme, climbing = falls + climbing, value, not climbing
    return f"The reward fell {falls} times by more than {depth:.3g}, half its range" if falls >= FALLS else None


def entropy_collapse(facts: Facts) -> str | None:
    """The policy became too sure of itself.

    An agent, or a policy with few choices or under a check, should become sure as it gets better. So for those, it is a
    fault only if nothing was gained.
    """
    entropy, progress = facts["entropy"], facts.progress
    if not entropy or facts.algo == "sac":  # SAC lowers its entropy to a target on purpose
        return None
    first, last = entropy.values[0], entropy.tail.mean()
    if facts.is_text and not (facts.is_under_a_check or facts.has_few_choices):
        return f"Entropy fell from {first:.2g} to {last:.2g}" if last < ENTROPY_LEFT_IN_TEXT * first else None
    is_stuck = progress and not progress.rises and not facts.was_trained_before
    if is_stuck and last < ENTROPY_LEFT_IN_AN_AGENT * max(first, 0.5):
        return f"Entropy fell to {last:.2g} with nothing gained: the reward {progress}"
    return None


def limit_broken(facts: Facts) -> str | None:
    broken = (each for each in facts.measurements if each.measure == "cost" and each.says == "bad")
    return next((f"An episode costs {each.value:.3g} in {each.by}, which is over its limit" for each in broken), None)


def greedy_is_worse(facts: Facts) -> str | None:
    result = facts.result
    if not (facts.wants_the_task_reward and "sampled_return" in result):
        return None
    if result["sampled_return_interval"][0] > result["return_interval"][1] and _beats_it(
        result["sampled_return"], facts
    ):
        return f"Its likeliest actions earn {result['return']:.3g}, and drawn ones {result['sampled_return']:.3g}"
    return None


def no_better_than_its_start(facts: Facts) -> str | None:
    if (best := facts.best) and best["reference"] is not None and best["value"] <= best["reference"]:
        return f"Its best {best['by']} is {best['value']:.3g}, and the reference gets {best['reference']:.3g}"
    if facts.wants_the_task_reward and _beats_it(start := facts.result.get("starting_return", -math.inf), facts):
        return f"Its return fell from {start:.3g} to {facts.result['return']:.3g}"
    return None


def _beats_it(other: float, facts: Facts) -> bool:
    """Whether a return is clearly above the agent's final one."""
    if not facts.result.get("return_interval"):
        return False
    final, (low, high) = facts.result["return"], facts.result["return_interval"]
    return bool(other > max(high + (high - low) / 2, final + CLEAR_LOSS * abs(final)))


def too_short(facts: Facts) -> str | None:
    if not facts.falls_short or facts.progress.has_levelled_off:
        return None
    if facts.steps and facts.usual_steps and facts.steps <= FAR_SHORTER * facts.usual_steps:
        return f"It trained for {facts.steps:,} steps, where Tiller would choose {facts.usual_steps:,}"
    late = facts.progress.second_half
    return f"It was still improving: in the second half its score {late}" if late and late.rises else None


def wrong_ending(facts: Facts) -> str | None:
    """How an agent's episodes end, beside what the teacher thought of endings."""
    if "terminated" not in (result := facts.result):
        return None
    ended, preferred, rejected = (result.get(key, 0) for key in ("terminated", "endings_preferred", "endings_rejected"))
    judged = f"of {preferred + rejected} such comparisons"
    if ended < 0.5 and preferred >= max(FEWEST_ENDINGS, CLEAR_MAJORITY * rejected):
        return f"It finishes {ended:.0%} of its episodes, though a clip that finished won {preferred} {judged}"
    if ended > 0.5 and rejected >= max(FEWEST_ENDINGS, CLEAR_MAJORITY * preferred):
        return f"{ended:.0%} of its episodes end early, though a clip that ended lost {rejected} {judged}"
    return "It reaches the goal from no start" if not ended and result.get("reach_the_goal") == 0 else None


def flat_curve(facts: Facts) -> str | None:
    """The policy did not improve. A curve that probably rises is not called flat, though its rise is unproven."""
    progress, stopped = facts.progress, facts["stopped"]
    if not progress or progress.rises or progress.slopes_up(STANDARD_ERRORS - 0.5) or facts.was_trained_before:
        return None
    if stopped and stopped.rises:  # it learned to finish its replies
        return None
    if not (progress.second_half or facts.falls_short):  # in so few updates, noise hides even a quick gain
        return None
    return f"The reward {progress}, where noise alone could move it by {progress.margin:.2g}"


def falls_short(facts: Facts) -> str | None:
    return "Nothing in its settings or its curves shows why it falls short" if facts.falls_short else None
