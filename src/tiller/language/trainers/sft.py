"""Supervised fine-tuning on example replies."""

from typing import Any

from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.reading.examples import read_examples
from tiller.feedback.splits import hold_out_a_test
from tiller.language.generation.prompts import hint_at_chat, in_form
from tiller.language.models.chat import Continuation
from tiller.language.models.loading import context_length
from tiller.language.trainers.objectives import Imitation
from tiller.language.trainers.setup import open_policy, report_cuts, tune_supervised
from tiller.runs.folder import Run
from tiller.settings.language import Sft
from tiller.training.supervised import measure

RATE = 1e-4


def train_sft(settings: Sft, run: Run) -> dict[str, Any]:
    """Train a policy to imitate the replies that the settings name, and return the figures of its result."""
    rows, test_rows = (read_examples(run, option, settings) for option in ("data", "eval_data"))
    replies = [reply for _, reply in rows + test_rows]
    policy, settings = open_policy(settings, run, [reply.prompt for reply in replies], RATE)
    encoder = policy.decoder.encoder
    replies = [in_form(reply, bool(settings.chat)) for reply in replies]
    hint_at_chat((reply.prompt for reply in replies), encoder)

    limit = min(settings.max_seq_len, context_length(policy.decoder.model))
    examples: list[Continuation] = []
    of_row, cut = [], []
    for (where, _), reply in zip(rows + test_rows, replies, strict=True):
        with Row(where, {}).blamed():
            whole = encoder.examples(reply, limit)
        cut += [where for example in whole if len(example.prompt) + len(example.reply) > limit]
        of_row.append(range(len(examples), len(examples) + len(whole)))
        examples += [example.within(limit, encoder.tokenizer.bos_token_id) for example in whole]
    report_cuts(cut, limit)

    sides = hold_out_a_test(
        [[reply.family] for reply in replies[: len(rows)]], 0 if test_rows else settings.held_out, settings.seed
    )
    train, test = (
        [at for row in side for at in of_row[row]] for side in (sides[0], sides[1] or range(len(rows), len(replies)))
    )
    if not train:
        raise TillerError("every reply has a weight of 0, so there is nothing to imitate")
    objective = Imitation(policy.decoder, examples)
    before = measure(objective, test).get("loss")
    position = tune_supervised(settings, run, policy, objective, {at: at for at in train})
    return {
        "trained_on": len(train),
        "held_out": len(test),
        "cut": len(cut),
        "held_out_loss_before": before,
        "held_out_loss": measure(objective, test).get("loss"),
        "steps": position.step,
        "seconds": position.seconds,
    }
