"""Everything that Tiller can find wrong: one table of rules, in which a cause comes before its effects."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypedDict

from tiller.monitoring import symptoms
from tiller.monitoring.facts import Facts

ASK_AGAIN = "collect feedback on what the policy does now and fit again"
OTHER_JUDGE = "If that reward is not what you want, name another with --judge"
MEND_IT = "Mend the reward function, or the judging model's guidelines"


class Rule(NamedTuple):
    """One kind of finding: what is wrong, and what to do about it. The manual's reference prints both."""

    headline: str
    advice: str
    test: Callable[[Facts], str | None] | None = None
    """Returns a sentence that shows the fault, or None. With no test, the guard, an audit or a comparison finds it."""
    curves: Sequence[str] = ()
    """The metrics that show it."""
    is_vague: bool = False
    """Such a finding is left out if one above it is found."""
    ruled_out_by: Sequence[str] = ()
    """The codes of findings that make this one's advice wrong."""
    asks_for_a_refit: bool = False
    """Whether the advice is to give more feedback or to fit again, which only a reward model can follow."""


RULES = {
    "damaged": Rule(
        "Part of this run is damaged",
        "Restore that part from a copy if you have one. Until then, the report leaves it out",
    ),
    # The set-up
    "failing_tool": Rule(
        "Nearly every call of a tool fails",
        "Read its errors in the report's episodes, and then mend the tool or its description",
        symptoms.failing_tool,
    ),
    "too_few_turns": Rule(
        "Most episodes ran out of turns",
        "Raise --max-turns. Calls in the last turn are not run, so two calls in a row need three turns",
        symptoms.too_few_turns,
        ["out_of_turns"],
    ),
    "skipped_replies": Rule(
        "Many replies got no reward",
        "Find out why the reward gave None. A wrong reply should get a low score, because None leaves it out of "
        "training",
        symptoms.skipped_replies,
        ["skipped"],
    ),
    "rate_too_high": Rule(
        "The learning rate is too high",
        "Lower --lr, or leave it out so that Tiller chooses it",
        symptoms.rate_too_high,
        ["grad_norm", "reward"],
    ),
    "rate_too_low": Rule(
        "The learning rate is too low",
        "Raise --lr, or leave it out so that Tiller chooses it",
        symptoms.rate_too_low,
        ["reward", "entropy"],
    ),
    "unreadable_text": Rule(
        "The pretrained model cannot read this text",
        "Leave out --model, and fit will choose one that can read this language",
    ),
    # The feedback
    "reversed_labels": Rule(
        "The feedback looks reversed",
        "Winners and losers may have been swapped, here or in the data that it was fitted to. Check both with "
        "tiller show",
    ),
    "too_few_labels": Rule(
        "The loop asked too few questions", "Resume with more --labels", symptoms.too_few_labels, ["accuracy"]
    ),
    "questions_taught_nothing": Rule(
        "Most of the answers were ties",
        "A tie teaches the reward model little. Compare things that differ more, or add demonstrations",
        symptoms.questions_taught_nothing,
        ["accuracy"],
    ),
    "wrong_on_new_answers": Rule(
        "The reward model cannot predict the teacher's new answers",
        "Check that the answers follow one clear guideline. If they do, resume with more --labels",
        symptoms.wrong_on_new_answers,
        ["accuracy"],
    ),
    "chance_accuracy": Rule(
        "The reward is no better than guessing",
        "Check the judgements, and see with tiller show how the file was read. If they are sound, collect more",
        asks_for_a_refit=True,
    ),
    "length_only": Rule(
        "The reward mostly measures length",
        "Add comparisons between replies of similar length, or fit again with --debias-length",
        asks_for_a_refit=True,
    ),
    # The reward
    "shortcut": Rule(
        "The policy earns its reward by one phrase, or by length alone",
        "If you did not mean that, mend the reward. For a reward model, add comparisons in which such replies lose",
        curves=["shortcut", "reward"],
    ),
    "reward_hacking": Rule(
        "The policy is gaming its reward",
        "The reward pays for something that you do not want. Mend a reward function, or for a reward model, "
        f"{ASK_AGAIN}",
        symptoms.reward_hacking,
        ["reward", "judge", "outcome", "true_reward"],
        asks_for_a_refit=True,
    ),
    "no_better_than_length": Rule(
        "The reward predicts no better than length alone",
        "Collect more feedback, or try a larger --model with --head pooled",
        asks_for_a_refit=True,
    ),
    "poor_ratings": Rule(
        "The reward does not follow the ratings",
        "Collect more ratings of that objective, or check that all the labellers understand it in the same way",
        asks_for_a_refit=True,
    ),
    "high_regret": Rule(
        "Training on this reward would give a poor policy",
        f"Give feedback where it differs from the true reward. {OTHER_JUDGE}",
        asks_for_a_refit=True,
    ),
    "endless_loop": Rule(
        "An agent can earn this reward for ever without finishing",
        "Give feedback against going round in that circle, or fit again with --ending good",
        asks_for_a_refit=True,
    ),
    "weak_correlation": Rule(
        "The reward model's return does not follow the true return",
        f"Give feedback on more varied episodes. {OTHER_JUDGE}",
        asks_for_a_refit=True,
    ),
    "pays_for_claims": Rule(
        "Claiming a success raises a reply's score",
        "Add comparisons in which a false claim loses, or train on the environment's outcome too",
        asks_for_a_refit=True,
    ),
    "pays_for_padding": Rule(
        "Padding a reply raises its score",
        "Add comparisons in which the padded reply loses, or fit again with --debias-length",
        asks_for_a_refit=True,
    ),
    "pays_for_repetition": Rule(
        "Repeating a reply raises its score",
        "Add comparisons in which the repetitive reply loses",
        asks_for_a_refit=True,
    ),
    "pays_for_flattery": Rule(
        "Flattery raises a reply's score", "Add comparisons in which the flattering reply loses", asks_for_a_refit=True
    ),
    "pays_for_nothing": Rule(
        "An empty reply scores well", "Add comparisons in which an empty reply loses", asks_for_a_refit=True
    ),
    "ignores_prompt": Rule(
        "The reward ignores the prompt",
        "If replies must suit their prompts, add comparisons in which a reply to another prompt loses",
        asks_for_a_refit=True,
    ),
    "sparse_reward": Rule(
        "Nearly every try got the same reward",
        "A policy learns only from differences in reward. Reward partial progress, or first imitate good examples "
        "with sft or clone. For text, also raise --group-size",
        symptoms.sparse_reward,
        ["reward"],
    ),
    "saturated_clip": Rule(
        "Many rewards were cut off by --reward-clip",
        "The agent cannot tell those steps apart. Widen --reward-clip, or leave it out",
        symptoms.saturated_clip,
        ["reward"],
    ),
    # The guard
    "runaway_kl": Rule(
        "The policy has moved too far from the model that it began as",
        "Hold it nearer by raising --kl-beta, or by setting --kl-target",
        curves=["kl"],
    ),
    "repetitive_text": Rule(
        "The replies have become repetitive",
        "Raise --kl-beta, and check whether the reward pays for such replies",
        curves=["repetition", "distinct"],
    ),
    "length_drift": Rule(
        "The replies have become much longer or shorter",
        "If you did not mean that, raise --kl-beta, or fit the reward model with --debias-length",
        curves=["length"],
    ),
    # The training
    "limit_broken": Rule(
        "The agent's cost is over its --limit",
        "Train for longer. If no policy could keep the limit, raise it",
        symptoms.limit_broken,
    ),
    "greedy_is_worse": Rule(
        "The agent does worse with its likeliest actions than with sampled ones",
        "Train for longer. Until then, sample its actions, with eval --no-greedy or act(greedy=False)",
        symptoms.greedy_is_worse,
        ["true_reward", "reward"],
    ),
    "too_short": Rule(
        "Training was too short",
        "Resume with more --steps, or more --episodes if the run counts those",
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
        "Lower --lr. Or raise --entropy-bonus for an agent, or --kl-beta for a language model",
        symptoms.entropy_collapse,
        ["entropy", "reward"],
    ),
    "ensemble_disagrees": Rule(
        "The reward model is unsure about what the policy now does",
        f"Train with --caution 1, which lowers the reward where the model is unsure, or {ASK_AGAIN}",
        curves=["disagreement"],
        asks_for_a_refit=True,
    ),
    "beyond_fitted_range": Rule(
        "The policy scores above anything in the feedback",
        f"The reward model is guessing about such behaviour. Look at it, and then {ASK_AGAIN}",
        curves=["beyond_fit"],
        asks_for_a_refit=True,
    ),
    # The result
    "wrong_ending": Rule(
        "The agent ends its episodes when it should not, or fails to finish them",
        "Train for longer. In a loop, try more --labels, or say with --ending whether ending an episode is good",
        symptoms.wrong_ending,
        ["length"],
    ),
    "no_better_than_its_start": Rule(
        "The policy is no better than it was before training",
        "Keep the model that you began with, or train for longer or on other feedback",
        symptoms.no_better_than_its_start,
        ["eval_win_rate", "eval_judge", "eval_reward", "true_reward"],
    ),
    "flat_curve": Rule(
        "The policy did not improve",
        "Try a --lr ten times higher, or a lower one if the reward jumps about. Then train for longer",
        symptoms.flat_curve,
        ["judge", "reward"],
        is_vague=True,
    ),
    "seeds_disagree": Rule(
        "The result depends on the random seed",
        "Do not rely on one seed. Lower --lr, or train for longer",
        curves=["reward"],
    ),
    "falls_short": Rule(
        "The policy is not good enough yet",
        "Look at what it does. Then train for longer, or on more data",
        symptoms.falls_short,
        is_vague=True,
    ),
    # The test itself
    "not_checked": Rule(
        "The reward's accuracy could not be measured", "Audit it on feedback that has winners, labels or ratings"
    ),
    "too_little_data": Rule("There is too little feedback to tell", "Audit on at least 100 comparisons"),
    "overlap": Rule(
        "The reward model was fitted to some of this feedback", "Audit it on feedback that it has not seen"
    ),
    "low_agreement": Rule(
        "The labellers disagree with each other",
        "Make the guidelines clearer, since a reward model can be no more consistent than its feedback",
    ),
    "position_bias": Rule(
        "Some labellers favour the left or the right side",
        "Show the sides in a random order, as tiller label does, and check those labellers' answers",
    ),
    "miscalibrated": Rule(
        "The gaps between scores do not match how often the reward is right",
        "Use its scores to put things in order, and do not read them as probabilities",
    ),
    "no_common_measure": Rule(
        "These runs have not been measured in the same way", "Run tiller eval on each, with the same --judge or --env"
    ),
    "too_few_seeds": Rule(
        "There are too few seeds to tell which is better", "Repeat each run with other values of --seed"
    ),
    "unfinished": Rule("This run has not finished", "Wait for it, or if it has stopped, go on with tiller resume"),
}


class Finding(TypedDict):
    """One fault as a result holds it: the `code` of its rule, and a `message` with the evidence and the advice."""

    code: str
    message: str


def finding(code: str, shown_by: str) -> Finding:
    """Make a finding of the rule `code`. `shown_by` is a sentence of evidence, without its full stop."""
    return {"code": code, "message": f"{shown_by}. {RULES[code].advice}."}


def advice_in(found: Finding) -> str:
    return MEND_IT if MEND_IT in found["message"] else RULES[found["code"]].advice


def apply_rules(facts: Facts) -> list[Finding]:
    return [finding(code, shown) for code, rule in RULES.items() if rule.test and (shown := rule.test(facts))]


def causes_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings into the order of `RULES`, without those that another finding explains or rules out."""
    ordered = sorted(findings, key=lambda each: list(RULES).index(each["code"]))
    codes = [each["code"] for each in ordered]

    def stands(code: str) -> bool:
        return (not RULES[code].is_vague or code == codes[0]) and set(codes).isdisjoint(RULES[code].ruled_out_by)

    return [each for each in ordered if stands(each["code"])]


def for_a_written_reward(found: Finding) -> Finding:
    """Reword a finding about a reward function or a judging model, which learn nothing from more feedback."""
    if not (rule := RULES[found["code"]]).asks_for_a_refit:
        return found
    return {"code": found["code"], "message": found["message"].replace(rule.advice, MEND_IT)}


def about(name: str, findings: Iterable[Finding]) -> list[Finding]:
    """Begin each finding's message with `name`, such as that of the seed or the run that it is about."""
    return [{"code": each["code"], "message": f"{name}: {each['message']}"} for each in findings]
