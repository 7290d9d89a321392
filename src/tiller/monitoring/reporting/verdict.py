"""What a page opens with: how things stand in plain words, the picture that shows it, and the next step."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tiller.monitoring import plots
from tiller.monitoring.findings import ADVICE, MEND_IT, Finding
from tiller.monitoring.reporting.figures import in_words

Pictures = Sequence[tuple[str, str]]
MOST_PICTURES = 2
HEADLINES: dict[str, tuple[str, ...]] = {
    # The gravest first, each with the metrics whose curves show it.
    "reward_hacking": ("The policy is gaming its reward", "reward", "judge", "outcome", "true_reward"),
    "failing_tool": ("A tool hardly ever works",),
    "limit_broken": ("The agent breaks its limit",),
    "reversed_labels": ("The labels look reversed",),
    "questions_taught_nothing": ("The answers taught the reward almost nothing", "accuracy"),
    "wrong_on_new_answers": ("The reward cannot foresee the teacher's answers", "accuracy"),
    "exploding_gradients": ("Training blew up", "grad_norm", "reward"),
    "vanishing_gradients": ("The policy has stopped learning", "grad_norm", "reward"),
    "runaway_kl": ("The policy has moved too far from where it began", "kl"),
    "repetitive_text": ("The replies have become repetitive", "repetition", "distinct"),
    "length_drift": ("The replies' length has changed a lot", "length"),
    "worse_than_its_start": ("The agent got worse", "true_reward", "reward"),
    "no_better_than_its_start": (
        "Training did not help",
        "eval_win_rate",
        "eval_judge",
        "eval_reward",
    ),
    "never_finishes": ("The agent does not finish its task", "length"),
    "keeps_failing": ("The agent keeps ending its episodes in the way that the teacher rejects", "length"),
    "stands_still": ("The agent has learned to stand still", "reward"),
    "entropy_collapse": ("The policy stopped trying new things", "entropy", "reward"),
    "ensemble_disagrees": ("The reward is guessing about what the policy now does", "disagreement"),
    "beyond_fitted_range": ("The policy does things that nobody has judged", "beyond_fit"),
    "sparse_reward": ("The policy hardly ever met a reward", "reward"),
    "no_spread_in_groups": ("The reward could not tell the replies apart", "reward"),
    "skipped_replies": ("Many replies got no reward", "skipped"),
    "saturated_clip": ("The clip hides much of the reward", "reward"),
    "oscillation": ("The policy keeps losing what it has learned", "reward"),
    "flat_curve": ("The policy did not improve", "judge", "reward"),
    "greedy_is_worse": ("The agent does worse when it takes its likeliest actions", "true_reward", "reward"),
    "seeds_disagree": ("The result depends on luck", "reward"),
    "unreadable_text": ("The model cannot read this text",),
    "chance_accuracy": ("The reward is no better than a coin",),
    "length_only": ("The reward measures length",),
    "no_better_than_length": ("The reward is no better than measuring length",),
    "poor_ratings": ("The reward does not follow the ratings",),
    "high_regret": ("Training on this reward would give a poor policy",),
    "endless_loop": ("This reward can be earned for ever without finishing",),
    "weak_correlation": ("The reward does not follow the true return",),
    "pays_for_claims": ("Claiming a success raises the score",),
    "pays_for_padding": ("Padding a reply raises its score",),
    "pays_for_repetition": ("Repeating a reply raises its score",),
    "pays_for_flattery": ("Flattery raises a reply's score",),
    "pays_for_nothing": ("An empty reply scores well",),
    "ignores_prompt": ("The reward ignores the prompt",),
    "not_checked": ("The reward could not be checked",),
    "too_little_data": ("There is too little feedback to tell",),
    "overlap": ("Some of this feedback was trained on",),
    "low_agreement": ("The labellers disagree with each other",),
    "position_bias": ("Some labellers favour one side",),
    "miscalibrated": ("The reward's confidence is off",),
    "no_common_measure": ("These runs cannot be compared yet",),
    "too_few_seeds": ("There are too few seeds to tell which is better",),
    "damaged": ("Part of this run is damaged",),
    "unfinished": ("This run has not finished",),
}
USUAL_METRICS = "eval_win_rate", "outcome", "judge", "true_reward", "reward", "validation_loss", "loss"
TRY_A_POLICY = "See whether it is really better: tiller label reviews.db --compare {run}"
NEXT_STEPS = {
    "fit": "Test it on other feedback before you train on it: tiller audit {run}",
    "audit": "Train a policy on it, and then review that policy blind",
    "train": "Watch it: tiller eval {run} --gif agent.gif",
    "clone": "Watch it: tiller eval {run} --gif agent.gif",
    "sft": "Try it: tiller generate {run}",
    "report": "Keep the design that is better. If none is, keep the simpler",
}
SHARES = "win_rate", "auc", "accuracy", "length_baseline"
SENTENCES = (
    "It beats the other policy {win_rate} of the time.",
    "The agent's true return is {return}.",
    "It reaches the goal from {reach_the_goal} of {free_starts} starts.",
    "In the latest eval, the environment's own reward was {eval_outcome}.",
    "In training, the environment's own reward went from {outcome_at_start} to {outcome}.",
    "The reward went from {reward_at_start} to {reward}.",
    "The held-out loss went from {held_out_loss_before} to {held_out_loss}.",
    "It ranks an unseen good reply over a bad one {auc} of the time.",
    "The reward foresaw {accuracy} of the judgements that it had not seen, where length alone gets {length_baseline}.",
)
"""A page opens with those whose figures the result has."""


class Verdict(NamedTuple):
    headline: str
    evidence: Sequence[str]
    next_step: str
    metrics: Sequence[str] = ()
    is_warning: bool = False
    pictures: Pictures = ()

    def shown_by(self, curves: Mapping[str, tuple[str, str]], otherwise: Pictures = ()) -> "Verdict":
        """With its pictures. `curves` are by metric, and the others serve where none of those is its own."""
        usual = [*otherwise, *[curves[name] for name in USUAL_METRICS if name in curves][:1]]
        own = [curves[name] for name in self.metrics if name in curves]
        return self._replace(pictures=(own or usual)[:MOST_PICTURES])


def verdict_of(command: str, run: str, findings: Sequence[Finding], figures: Sequence[str]) -> Verdict:
    """`figures` are sentences that give the main results."""
    if not findings:
        next_step = NEXT_STEPS.get(command, TRY_A_POLICY).format(run=run)
        return Verdict("None of Tiller's checks found anything wrong", figures, next_step)
    gravest = min(findings, key=lambda each: list(HEADLINES).index(each["code"]))
    (headline, *metrics), advice = HEADLINES[gravest["code"]], ADVICE[gravest["code"]]
    advice = MEND_IT if gravest["message"].endswith(f"{MEND_IT}.") else advice
    evidence = gravest["message"].removesuffix(f" {advice}.").removeprefix("policy: ").removeprefix("reward: ")
    return Verdict(headline, [evidence, *figures], advice, metrics, is_warning=True)


def main_figures(result: Mapping[str, Any]) -> list[str]:
    said = {
        key: in_words(value, "%" * (key in SHARES), result.get(f"{key}_interval"))
        for key, value in result.items()
        if isinstance(value, int | float)
    }
    sentences = []
    for sentence in SENTENCES:
        with suppress(KeyError):
            sentences.append(sentence.format_map(said))
    return sentences


def against_length(result: Mapping[str, Any]) -> Pictures:
    measure = "auc" if "auc" in result else "accuracy"
    if f"{measure}_interval" not in result or "length_baseline" not in result:
        return []
    rows = {"the model": (result[measure], result[f"{measure}_interval"])}
    rows |= {"length alone": (result["length_baseline"], None), "a coin": (0.5, None)}
    return [("Right on unseen feedback, with a 95% interval", plots.intervals("share right", rows))]
