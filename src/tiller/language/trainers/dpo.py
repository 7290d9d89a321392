"""Direct preference optimisation (Rafailov et al., 2023)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.cleaning import without_collapsed
from tiller.feedback.files.rows import Row
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import OVERALL, Judgement, Reply, preference, winners_and_losers
from tiller.feedback.splits import split
from tiller.language.generation.prompts import hint_at_chat, in_form
from tiller.language.models.chat import Continuation
from tiller.language.models.loading import context_length
from tiller.language.trainers.objectives import PAIR_LOSSES, DirectPreference, PreferencePair, implied_rewards
from tiller.language.trainers.setup import evaluator_for, open_policy, reference_folder, report_cuts, tune_supervised
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.measurements import agreement_in
from tiller.reward.evaluation.assessment import assess
from tiller.runs.folder import Run
from tiller.settings.language import Dpo

RATE = 2e-5


def train_dpo(settings: Dpo, run: Run) -> dict[str, Any]:
    """Train a policy on the comparisons that the settings name, and return the figures of its result."""
    given, test = (_as_pairs(read_feedback(run, option, settings, Reply)) for option in ("data", "eval_data"))
    policy, settings = open_policy(settings, run, [each.items[0].prompt for each in given], RATE)
    encoder, chat = policy.decoder.encoder, bool(settings.chat)
    hint_at_chat((in_form(each.items[0], chat).prompt for each in given), encoder)
    limit = min(settings.max_seq_len, context_length(policy.decoder.model))
    encode = cache(encoder.reply)
    cut: dict[str, None] = {}

    def tokens(judgement: Judgement[Reply]) -> list[Continuation]:
        with Row(judgement.where, {}).blamed():
            sides = [encode(in_form(item, chat)) for item in judgement.items]
        room = max(len(side.reply) for side in sides)  # both replies must follow the same context
        if len(sides[0].prompt) + room > limit:
            cut[judgement.where] = None
        return [side.within(limit, encoder.tokenizer.bos_token_id, room) for side in sides]

    usable = without_collapsed(_with_one_prompt(given), tokens, limit)
    report_cuts(list(cut), limit)
    training, test = split(usable, test and _with_one_prompt(test), settings.held_out, settings.seed)
    pairs = [PreferencePair(tokens(each)[0], tokens(each)[1], each.value["first_wins"]) for each in training + test]
    reference = policy.reference(reference_folder(settings.ref_model))
    settings = run.decide(settings, beta=PAIR_LOSSES[settings.loss].beta)
    assert settings.beta
    if run.is_new:
        notice(f"Training with --loss {settings.loss} --beta {settings.beta} --lr {settings.lr}.")
    objective = DirectPreference(policy.decoder, reference, pairs, settings.beta, settings.loss, settings.sft_weight)
    evaluator = evaluator_for(settings, run, policy, reference, objective, training, test)
    examples = {at: pairs[at].first.prompt for at in range(len(training))}
    position = tune_supervised(settings, run, policy, objective, examples, evaluator)

    replies = {item.key: side for each in test for item, side in zip(each.items, tokens(each), strict=True)}
    implied = implied_rewards(policy.decoder, reference, replies)
    ratios = {key: implied[key] / objective.divisor(reply) for key, reply in replies.items()}
    tested = assess(test, {OVERALL: ratios})
    keep(run, EvidenceRecord("training", "held-out feedback", agreement_in(tested, "It")))
    return {
        **tested,
        "trained_on": len(training),
        "held_out": len(test),
        "dropped": len(given) - len(usable),
        **(evaluator.figures() if evaluator else {}),
        "steps": position.step,
        "seconds": position.seconds,
    }


def _as_pairs(judgements: Sequence[Judgement[Reply]]) -> list[Judgement[Reply]]:
    """Preferences with their ties, and the pairs within rankings and corrections."""
    pairs = [each for each in judgements if each.value.get("first_wins") is not None and "objective" not in each.value]
    others = [each for each in judgements if each.kind != "preference"]
    pairs += [replace(preference(*pair), where=each.where) for each in others for pair in winners_and_losers(each)]
    labels = sum(each.kind == "label" for each in judgements)
    if labels and not pairs:
        raise TillerError(
            f"{judgements[0].where}: dpo needs comparisons, and these are good or bad labels; use tiller kto"
        )
    if labels:
        notice(f"Left out {labels:,} good or bad labels; tiller kto learns from those.")
    if judgements and not pairs:
        raise TillerError(f"{judgements[0].where}: dpo needs comparisons, such as 'chosen' and 'rejected' columns")
    return pairs


def _with_one_prompt(pairs: Sequence[Judgement[Reply]]) -> list[Judgement[Reply]]:
    """DPO's derivation cancels a term that depends on the prompt, so both replies must have the same one."""
    kept = [each for each in pairs if each.items[0].prompt == each.items[1].prompt]
    if len(kept) < len(pairs):
        first = next(each.where for each in pairs if each.items[0].prompt != each.items[1].prompt)
        if not kept:
            raise TillerError(f"in every pair the two replies have different prompts, as in {first}")
        notice(
            f"Dropped {len(pairs) - len(kept)} pairs whose two replies have different prompts; the first is {first}."
        )
    return kept
