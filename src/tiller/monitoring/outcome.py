"""What the end of a run shows with no true reward: the teacher's answers, a blind review, and how the agent moves."""

from collections.abc import Mapping
from typing import Any

from tiller.monitoring.findings import Finding, finding
from tiller.monitoring.symptoms import History
from tiller.runs.folder import Log

MOST_TIES, FEWEST_DECIDED, FEWEST_IF_PREFERRED = 0.9, 15, 3
FEWEST_NEW_ANSWERS, FEWEST_NEW_IF_PREFERRED, HARDLY_FORESEEN = 5, 12, 0.6
FEWEST_PAIRS, HARDLY_PREFERRED = 10, 0.65
FEWEST_ENDINGS, CLEAR_MAJORITY = 2, 3
HARDLY_MOVES = 0.2
NOTHING_LEFT_TO_GAIN = 0.9


def of_the_answers(result: Mapping[str, Any], log: Log, review: Mapping[str, Any]) -> list[Finding]:
    """Of a loop's policy. Among many ties, a few telling answers may do, if a review shows that they did."""
    labels, ties = result.get("labels", 0), result.get("ties", 0)
    is_preferred = review.get("win_rate", 0) > HARDLY_PREFERRED
    fewest = FEWEST_IF_PREFERRED if is_preferred else FEWEST_DECIDED
    if ties and ties >= MOST_TIES * labels and labels - ties < fewest:
        return [finding("questions_taught_nothing", f"{ties} of the {labels} answers were ties")]
    rounds = [line for line in log if "compared" in line]
    newest = rounds[len(rounds) // 3 :]
    count = round(sum(line["compared"] for line in newest))
    right = sum(line["compared"] * line["accuracy"] for line in newest)
    if count >= (FEWEST_NEW_IF_PREFERRED if is_preferred else FEWEST_NEW_ANSWERS) and right / count < HARDLY_FORESEEN:
        evidence = f"Before it had seen them, the reward foresaw only {right:.0f} of the newest {count} answers"
        return [finding("wrong_on_new_answers", evidence)]
    return []


def of_the_outcome(result: Mapping[str, Any], history: History) -> list[Finding]:
    """The reward rose, and what the environment itself saw did not. A few held-out tasks may show no gain at all."""

    def rose(name: str) -> bool:
        return bool((result.get(f"{name}_gain_interval") or [0])[0] > 0 or (history[name] and history[name].rises))

    if "outcome_gain" not in result or rose("outcome") or not rose("reward"):
        return []
    if result["after"].get("accuracy", 0) >= NOTHING_LEFT_TO_GAIN:
        return []
    before, after = (result[when]["outcome"] for when in ("before", "after"))
    evidence = f"The reward rose, but on unseen tasks the environment's outcome went from {before:.2g} to {after:.2g}"
    return [finding("reward_hacking", evidence)]


def of_the_review(review: Mapping[str, Any]) -> list[Finding]:
    if review.get("pairs", 0) < FEWEST_PAIRS or review["win_rate"] > HARDLY_PREFERRED:
        return []
    if review.get("win_rate_interval", [0])[0] > 0.5:  # where luck plays a part, even the best policy wins narrowly
        return []
    evidence = f"In a blind review it beat the untrained policy in {review['win_rate']:.0%} of {review['pairs']} pairs"
    return [finding("no_better_than_its_start", f"{evidence}, which chance could explain")]


def of_the_limits(result: Mapping[str, Any]) -> list[Finding]:
    return [
        finding("limit_broken", f"An episode costs {own['cost']:.3g} in {name}, where the limit is {own['limit']:g}")
        for name, own in result.get("limits", {}).items()
        if not own["kept"]
    ]


def of_the_behaviour(result: Mapping[str, Any]) -> list[Finding]:
    """How an agent's episodes end, beside what the teacher thought of endings."""
    if "terminated" not in result:
        return []
    ended, preferred, rejected = (result.get(key, 0) for key in ("terminated", "endings_preferred", "endings_rejected"))
    judged = f"of {preferred + rejected} such comparisons"
    if ended < 0.5 and preferred >= max(FEWEST_ENDINGS, CLEAR_MAJORITY * rejected):
        evidence = f"It finishes {ended:.0%} of its episodes, though a clip that finished won {preferred} {judged}"
        return [finding("never_finishes", evidence)]
    if ended > 0.5 and rejected >= max(FEWEST_ENDINGS, CLEAR_MAJORITY * preferred):
        evidence = f"{ended:.0%} of its episodes end early, though a clip that ended lost {rejected} {judged}"
        return [finding("keeps_failing", evidence)]
    cause = ", and no clip that was judged better showed an ending" * ("labels" in result and not preferred)
    if not ended and result.get("reach_the_goal") == 0:
        return [finding("never_finishes", f"It reaches the goal from no start{cause}")]
    if not (ended or rejected) and result.get("movement", 1) < HARDLY_MOVES:
        evidence = f"It moves {result['movement']:.0%} as much as in the clips that were judged{cause}"
        return [finding("stands_still", evidence)]
    return []
