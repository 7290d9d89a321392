"""Everything that Tiller can find wrong: one table of rules, in which a cause comes before its effects."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypedDict

from tiller.monitoring import symptoms
from tiller.monitoring.facts import Facts

ASK_AGAIN = "collect feedback on what the policy does now, and refit"
OTHER_JUDGE = "or if you want something else, name it with --judge"
MEND_IT = "Mend the function, or the judging model's guidelines"


class Rule(NamedTuple):
    headline: str
    advice: str
    test: Callable[[Facts], str | None] | None = None
    """With none, it is the guard, an audit or a comparison that finds it."""
    curves: Sequence[str] = ()
    """The metrics that show it."""
    is_vague: bool = False
    """Such a finding is left out if one above it is found."""
    ruled_out_by: Sequence[str] = ()


RULES = {
    "damaged": Rule("Part of this run is damaged", "This report leaves that out"),
    # The set-up
    "failing_tool": Rule(
        "A tool hardly ever works",
        "Read its errors in the report's episodes, and mend the tool or its description",
        symptoms.failing_tool,
    ),
    "skipped_replies": Rule(
        "Many replies got no reward",
        "See why the reward gave None; a wrong reply should get a low score, and not None",
        symptoms.skipped_replies,
        ["skipped"],
    ),
    "rate_too_high": Rule(
        "The learning rate is too high", "Lower --lr, or leave it out", symptoms.rate_too_high, ["grad_norm", "reward"]
    ),
    "rate_too_low": Rule(
        "The learning rate is too low", "Raise --lr, or leave it out", symptoms.rate_too_low, ["reward", "entropy"]
    ),
    "unreadable_text": Rule(
        "The model cannot read this text", "Leave out --model, and fit will choose one that can read this language"
    ),
    # The feedback
    "reversed_labels": Rule(
        "The labels look reversed",
        "These labels, or those that it was fitted to, look reversed; check both with tiller show",
    ),
    "too_few_labels": Rule(
        "There were too few labels", "Resume with more --labels", symptoms.too_few_labels, ["accuracy"]
    ),
    "questions_taught_nothing": Rule(
        "The answers taught the reward almost nothing",
        "The reward rests on little; compare things that differ more, or add demonstrations",
        symptoms.questions_taught_nothing,
        ["accuracy"],
    ),
    "wrong_on_new_answers": Rule(
        "The reward cannot foresee the teacher's answers",
        "Check that the answers follow one clear guideline; if they do, resume with more --labels",
        symptoms.wrong_on_new_answers,
        ["accuracy"],
    ),
    "chance_accuracy": Rule(
        "The reward is no better than a coin",
        "Check the labels and how the file was read; if they are sound, collect more",
    ),
    "length_only": Rule("The reward measures length", "Compare replies of like length, or refit with --debias-length"),
    # The reward
    "shortcut": Rule(
        "The policy has found a shortcut to its reward",
        "If you did not mean that, mend the reward, as by comparisons in which such replies lose",
        curves=["shortcut", "reward"],
    ),
    "reward_hacking": Rule(
        "The policy is gaming its reward",
        f"The reward pays for something that is not wanted: mend it, or if it is learned, {ASK_AGAIN}",
        symptoms.reward_hacking,
        ["reward", "judge", "outcome", "true_reward"],
    ),
    "no_better_than_length": Rule(
        "The reward is no better than measuring length",
        "Collect more feedback, or try a larger --model with --head pooled",
    ),
    "poor_ratings": Rule(
        "The reward does not follow the ratings", "Collect more ratings of it, or check that raters understand it alike"
    ),
    "high_regret": Rule(
        "Training on this reward would give a poor policy", f"Give feedback where the two differ; {OTHER_JUDGE}"
    ),
    "endless_loop": Rule(
        "This reward can be earned for ever without finishing",
        "An agent may circle there and never finish; give feedback on it, or refit with --ending good",
    ),
    "weak_correlation": Rule(
        "The reward does not follow the true return", f"Give feedback on more varied episodes; {OTHER_JUDGE}"
    ),
    "pays_for_claims": Rule(
        "Claiming a success raises the score",
        "Add comparisons in which an empty claim loses, or train on the environment's outcome too",
    ),
    "pays_for_padding": Rule(
        "Padding a reply raises its score",
        "Add comparisons in which the padded reply loses, or refit with --debias-length",
    ),
    "pays_for_repetition": Rule(
        "Repeating a reply raises its score", "Add comparisons in which the repetitive reply loses"
    ),
    "pays_for_flattery": Rule("Flattery raises a reply's score", "Add comparisons in which the flattering reply loses"),
    "pays_for_nothing": Rule("An empty reply scores well", "Add comparisons in which an empty reply loses"),
    "ignores_prompt": Rule(
        "The reward ignores the prompt",
        "If replies must fit their prompts, add comparisons in which one that does not loses",
    ),
    "sparse_reward": Rule(
        "The reward hardly ever told one try from another",
        "Reward partial progress, or first learn from good examples with sft or clone; for text, raise --group-size",
        symptoms.sparse_reward,
        ["reward"],
    ),
    "saturated_clip": Rule(
        "The clip hides much of the reward",
        "The clip erases the differences between those steps; widen --reward-clip or leave it out",
        symptoms.saturated_clip,
        ["reward"],
    ),
    # The guard
    "runaway_kl": Rule(
        "The policy has moved too far from where it began", "Raise --kl-beta, or set --kl-target", curves=["kl"]
    ),
    "repetitive_text": Rule(
        "The replies have become repetitive",
        "Raise --kl-beta, and see whether the reward pays for such replies",
        curves=["repetition", "distinct"],
    ),
    "length_drift": Rule(
        "The replies' length has changed a lot",
        "If you did not mean that, raise --kl-beta, or fit the reward with --debias-length",
        curves=["length"],
    ),
    # The training
    "limit_broken": Rule(
        "The agent breaks its limit",
        "Train for longer; if the limit cannot be kept at all, raise it",
        symptoms.limit_broken,
    ),
    "greedy_is_worse": Rule(
        "The agent does worse when it takes its likeliest actions",
        "Train for longer; until then, use eval --no-greedy and act(greedy=False)",
        symptoms.greedy_is_worse,
        ["true_reward", "reward"],
    ),
    "too_short": Rule(
        "Training was too short",
        "Resume with more --steps",
        symptoms.too_short,
        ["judge", "reward"],
        ruled_out_by=["shortcut", "reward_hacking"],
    ),
    "unstable_training": Rule(
        "Training was unstable",
        "Lower --lr, or give each update more episodes or prompts",
        symptoms.unstable_training,
        ["grad_norm", "reward"],
    ),
    "entropy_collapse": Rule(
        "The policy stopped trying new things",
        "Lower --lr, or raise --entropy-bonus for an agent and --kl-beta for text",
        symptoms.entropy_collapse,
        ["entropy", "reward"],
    ),
    "ensemble_disagrees": Rule(
        "The reward is guessing about what the policy now does",
        f"The reward is a guess here: use --caution 1, or {ASK_AGAIN}",
        curves=["disagreement"],
    ),
    "beyond_fitted_range": Rule(
        "The policy does things that nobody has judged",
        f"Nobody has judged such behaviour: look at it, then {ASK_AGAIN}",
        curves=["beyond_fit"],
    ),
    # The result
    "wrong_ending": Rule(
        "The agent's episodes do not end as they should",
        "Train for longer; in a loop, try more --labels, or say with --ending whether ending is good",
        symptoms.wrong_ending,
        ["length"],
    ),
    "no_better_than_its_start": Rule(
        "Training did not help",
        "Keep the model that you began with, or train for longer or on other feedback",
        symptoms.no_better_than_its_start,
        ["eval_win_rate", "eval_judge", "eval_reward", "true_reward"],
    ),
    "flat_curve": Rule(
        "The policy did not improve",
        "Try a --lr ten times higher, or lower if the curve jumps about; then train for longer",
        symptoms.flat_curve,
        ["judge", "reward"],
        is_vague=True,
    ),
    "seeds_disagree": Rule(
        "The result depends on luck", "Rely on no single seed; lower --lr or train for longer", curves=["reward"]
    ),
    "falls_short": Rule(
        "The policy is not good enough yet",
        "Look at what it does; then train for longer, or on more feedback",
        symptoms.falls_short,
        is_vague=True,
    ),
    # The test itself
    "not_checked": Rule("The reward could not be checked", "Audit on feedback that has winners, labels or ratings"),
    "too_little_data": Rule("There is too little feedback to tell", "Audit on at least 100 comparisons"),
    "overlap": Rule("Some of this feedback was trained on", "Audit on feedback that the model was not fitted to"),
    "low_agreement": Rule(
        "The labellers disagree with each other", "No model can do better than its labellers; sharpen the guidelines"
    ),
    "position_bias": Rule(
        "Some labellers favour one side", "Shuffle the sides, as tiller label does, and check those labellers"
    ),
    "miscalibrated": Rule("The reward's confidence is off", "Read its scores as an order, and not as odds"),
    "no_common_measure": Rule(
        "These runs cannot be compared yet", "Run tiller eval on each, with one --judge or --env"
    ),
    "too_few_seeds": Rule("There are too few seeds to tell which is better", "Train more seeds of each design"),
    "unfinished": Rule("This run has not finished", "Wait for it, or if it has stopped, go on with tiller resume"),
}


class Finding(TypedDict):
    code: str
    message: str


def finding(code: str, shown_by: str) -> Finding:
    return {"code": code, "message": f"{shown_by}. {RULES[code].advice}."}


def advice_in(found: Finding) -> str:
    return MEND_IT if MEND_IT in found["message"] else RULES[found["code"]].advice


def apply_rules(facts: Facts) -> list[Finding]:
    return [finding(code, shown) for code, rule in RULES.items() if rule.test and (shown := rule.test(facts))]


def causes_first(findings: Iterable[Finding]) -> list[Finding]:
    ordered = sorted(findings, key=lambda each: list(RULES).index(each["code"]))
    codes = [each["code"] for each in ordered]

    def stands(code: str) -> bool:
        return (not RULES[code].is_vague or code == codes[0]) and set(codes).isdisjoint(RULES[code].ruled_out_by)

    return [each for each in ordered if stands(each["code"])]


def for_a_written_reward(found: Finding) -> Finding:
    """A function or a judging model learns nothing from more feedback."""
    if not re.search(r"refit|[Aa]dd comparisons|[Cc]ollect|ratings", advice := RULES[found["code"]].advice):
        return found
    return {"code": found["code"], "message": found["message"].replace(advice, MEND_IT)}


def about(name: str, findings: Iterable[Finding]) -> list[Finding]:
    return [{"code": each["code"], "message": f"{name}: {each['message']}"} for each in findings]
