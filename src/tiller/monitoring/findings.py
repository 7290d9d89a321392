"""Everything that Tiller can find wrong, with what to try next."""

import re
from typing import TypedDict

ASK_AGAIN = "collect feedback on what the policy does now, and refit"
MEND_IT = "Mend the function, or the judging model's guidelines"
ADVICE = {
    "flat_curve": "Try a --lr ten times higher, or lower if the curve jumps about; then train for longer",
    "exploding_gradients": "Lower --lr, and keep --max-grad-norm at 1",
    "vanishing_gradients": "Steps that are too large can kill a network's units; start again with a lower --lr",
    "entropy_collapse": "Lower --lr, or raise --entropy-bonus for an agent and --kl-beta for text",
    "oscillation": "Lower --lr, or give each update more episodes or prompts",
    "seeds_disagree": "Rely on no single seed; lower --lr or train for longer",
    "greedy_is_worse": "Train for longer; until then, use eval --no-greedy and act(greedy=False)",
    "worse_than_its_start": "Keep the agent that you started from, or try more --steps, and in a loop more --labels",
    "runaway_kl": "Raise --kl-beta, or set --kl-target",
    "repetitive_text": "Raise --kl-beta, and see whether the reward pays for such replies",
    "length_drift": "If you did not mean that, raise --kl-beta, or fit the reward with --debias-length",
    "ensemble_disagrees": f"The reward is a guess here: use --caution 1, or {ASK_AGAIN}",
    "beyond_fitted_range": f"Nobody has judged such behaviour: look at it, then {ASK_AGAIN}",
    "reward_hacking": f"If the judge measures what you want, the policy is gaming its reward: {ASK_AGAIN}",
    "saturated_clip": "The clip erases the differences between those steps; widen --reward-clip or leave it out",
    "sparse_reward": "Reward partial progress, or first learn from good examples: with sft for text, or clone",
    "no_spread_in_groups": "Such groups teach nothing; raise --temperature or --group-size, or use a finer reward",
    "failing_tool": "Read its errors in the report's episodes, and mend the tool or its description",
    "skipped_replies": "See why the reward gave None; a wrong reply should get a low score, and not None",
    "no_better_than_its_start": "Keep the model that you began with, or train for longer or on other feedback",
    "too_few_seeds": "Train more seeds of each design",
    "no_common_measure": "Train each on the same task, and run tiller eval on each with one --judge or --env",
    "unfinished": "If it is not still working, go on with tiller resume",
    "damaged": "This report leaves that out",
    "chance_accuracy": "Check the labels and how the file was read; if they are sound, collect more",
    "reversed_labels": "These labels, or those that it was fitted to, look reversed; check both with tiller show",
    "not_checked": "Audit on feedback that has winners, labels or ratings",
    "questions_taught_nothing": "The reward rests on little; compare things that differ more, or add demonstrations",
    "wrong_on_new_answers": "Check that the answers follow one clear guideline; if they do, resume with more --labels",
    "never_finishes": "If it should finish, train for longer; in a loop, try more --labels, or --ending good",
    "keeps_failing": "Train for longer, or resume with more --labels",
    "limit_broken": "Train for longer; if the limit cannot be kept at all, raise it",
    "stands_still": "If you wanted more, start from demonstrations, or prefer clips that try over ones that rest",
    "length_only": "Compare replies of like length, or refit with --debias-length",
    "no_better_than_length": "Collect more feedback, or try a larger --model with --head pooled",
    "unreadable_text": "Leave out --model, and fit will choose one that can read this language",
    "too_little_data": "Audit on at least 100 comparisons",
    "poor_ratings": "Collect more ratings of it, or check that raters understand it alike",
    "miscalibrated": "Read its scores as an order, and not as odds",
    "low_agreement": "No model can do better than its labellers; sharpen the guidelines",
    "position_bias": "Shuffle the sides, as tiller label does, and check those labellers",
    "overlap": "Audit on feedback that the model was not fitted to",
    "pays_for_padding": "Add comparisons in which the padded reply loses, or refit with --debias-length",
    "pays_for_repetition": "Add comparisons in which the repetitive reply loses",
    "pays_for_flattery": "Add comparisons in which the flattering reply loses",
    "pays_for_claims": "Add comparisons in which an empty claim loses, or train on the environment's outcome too",
    "pays_for_nothing": "Add comparisons in which an empty reply loses",
    "ignores_prompt": "If replies must fit their prompts, add comparisons in which one that does not loses",
    "endless_loop": "An agent may circle there and never finish; give feedback on it, or refit with --ending good",
    "high_regret": "Give feedback where the two differ; or if you want something else, name it with --judge",
    "weak_correlation": "Give feedback on more varied episodes; or if you want something else, name it with --judge",
}


class Finding(TypedDict):
    code: str
    message: str


def finding(code: str, evidence: str) -> Finding:
    return {"code": code, "message": f"{evidence}. {ADVICE[code]}."}


def for_a_written_reward(found: Finding) -> Finding:
    """A function or a judging model learns nothing from more feedback."""
    if not re.search(r"refit|[Aa]dd comparisons|[Cc]ollect|ratings", advice := ADVICE[found["code"]]):
        return found
    return {"code": found["code"], "message": found["message"].replace(advice, MEND_IT)}


def about(name: str, findings: list[Finding]) -> list[Finding]:
    return [{"code": each["code"], "message": f"{name}: {each['message']}"} for each in findings]
