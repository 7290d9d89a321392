"""Kahneman-Tversky optimisation, from good and bad labels (Ethayarajh et al., 2024)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import OVERALL, Judgement, Reply, context_turns, wrong_turn_of
from tiller.feedback.splits import split
from tiller.language.generation.prompts import hint_at_chat, in_form
from tiller.language.models.loading import context_length
from tiller.language.trainers.objectives import KahnemanTversky, Labelled, implied_rewards
from tiller.language.trainers.setup import evaluator_for, open_policy, reference_folder, report_cuts, tune_supervised
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.measurements import agreement_in
from tiller.reward.evaluation.assessment import assess
from tiller.runs.folder import Run
from tiller.settings.language import Kto

RATE = 5e-5


def train_kto(settings: Kto, run: Run) -> dict[str, Any]:
    """Train a policy on the good and bad labels that the settings name, and return the figures of its result."""
    if settings.batch_size < 2:
        raise TillerError("kto sets each prompt beside another's reply, so it needs a --batch-size of at least 2")
    given, test = (_labels(read_feedback(run, option, settings, Reply)) for option in ("data", "eval_data"))
    policy, settings = open_policy(settings, run, [each.items[0].prompt for each in given], RATE)
    encoder, chat = policy.decoder.encoder, bool(settings.chat)
    hint_at_chat((in_form(each.items[0], chat).prompt for each in given), encoder)
    training, test = split(given, test, settings.held_out, settings.seed)
    counts = Counter(each.value["label"] for each in training)
    if len(counts) == 1:
        notice(f"Every label is {next(iter(counts))}. kto learns far more from both kinds.")
    even = {label: len(training) / len(counts) / counts[label] if counts[label] else 1.0 for label in ("good", "bad")}
    settings = run.decide(settings, good_weight=even["good"], bad_weight=even["bad"])
    assert settings.good_weight and settings.bad_weight

    limit = min(settings.max_seq_len, context_length(policy.decoder.model))
    examples, cut = [], []
    for each in training + test:
        with Row(each.where, {}).blamed():
            whole = encoder.reply(in_form(_with_its_tool_calls(each), chat))
        cut += [each.where] * (len(whole.prompt) + len(whole.reply) > limit)
        is_good = each.value["label"] == "good"
        weight = settings.good_weight if is_good else settings.bad_weight
        examples.append(Labelled(whole.within(limit, encoder.tokenizer.bos_token_id), is_good, weight))
    report_cuts(cut, limit)

    reference = policy.reference(reference_folder(settings.ref_model))
    objective = KahnemanTversky(policy.decoder, reference, examples, settings.beta, limit)
    evaluator = evaluator_for(settings, run, policy, reference, objective, training, test)
    position = tune_supervised(settings, run, policy, objective, {at: at for at in range(len(training))}, evaluator)

    replies = {each.items[0].key: example.reply for each, example in zip(test, examples[len(training) :], strict=True)}
    tested = assess(test, {OVERALL: implied_rewards(policy.decoder, reference, replies)})
    keep(run, EvidenceRecord("training", "held-out feedback", agreement_in(tested, "It")))
    if test and "accuracy" not in tested:
        notice(f"The {len(test)} held-out labels are all alike, so there is no AUC; raise --held-out.")
    return {
        **{
            name.replace("accuracy", "auc"): tested[name]
            for name in ("accuracy", "accuracy_interval")
            if name in tested
        },
        **({"length_baseline": tested["length_baseline"]} if "accuracy" in tested else {}),
        "trained_on": len(training),
        "good": counts["good"],
        "bad": counts["bad"],
        "held_out": len(test),
        **(evaluator.figures() if evaluator else {}),
        "steps": position.step,
        "seconds": position.seconds,
    }


def _labels(judgements: Sequence[Judgement[Reply]]) -> list[Judgement[Reply]]:
    kept = [each for each in judgements if each.value.get("label") in ("good", "bad")]
    others = Counter(
        "neutral label" if each.kind == "label" else each.kind
        for each in judgements
        if each.value.get("label") not in ("good", "bad")
    )
    listed = ", ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in others.items())
    if others and not kept:
        advice = (
            "tiller dpo learns from comparisons" if others.keys() & {"preference", "ranking"} else "see tiller show"
        )
        advice = "for thumbs that are numbers, give --columns label=NAME" if "rating" in others else advice
        raise TillerError(f"kto needs good or bad labels, and the data holds only {listed}; {advice}")
    if others:
        notice(f"kto learns from good and bad labels, and leaves out {listed}.")
    return kept


def _with_its_tool_calls(judgement: Judgement[Reply]) -> Reply:
    """A thumb is about all that the assistant did since the user last spoke, unless one turn is marked as wrong."""
    reply = judgement.items[0]
    if isinstance(reply.prompt, str):
        return reply
    marked, whole = str(judgement.metadata.get(wrong_turn_of(0, judgement))), (*reply.prompt, *reply.turns)
    blamed = whole[: int(marked)] if marked.isdecimal() and judgement.value["label"] == "bad" else ()
    if len(blamed) > 1 and blamed[-1].role == "assistant":
        return Reply.ending(blamed)
    turns = range(max(context_turns(judgement), 1), len(reply.prompt))
    first = next((at for at in turns if reply.prompt[at].role == "assistant" and reply.prompt[at].weight), None)
    if first is None or reply.prompt[-1].role == "assistant":  # the reply goes on from those words
        return reply
    return replace(reply, prompt=reply.prompt[:first], earlier=reply.prompt[first:])
