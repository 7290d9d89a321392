"""The supervised objectives of a language policy: imitation, DPO and KTO."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tiller import ranks
from tiller.console import track
from tiller.language.models.chat import Continuation
from tiller.language.models.decoder import Decoder
from tiller.maths.losses import dpo_loss, kto_loss


@dataclass(frozen=True)
class Imitation:
    """The mean of −log π over reply tokens, each times the weight of its turn."""

    decoder: Decoder
    examples: Sequence[Continuation]

    def begin(self, batch: Sequence[int]) -> float:
        return sum(self.examples[at].scored for at in batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return self.decoder.micro_batches(self.examples, sorted(batch, key=lambda at: len(self.examples[at].reply)))

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        log_probs = self.decoder.score([self.examples[at] for at in part]).log_probs
        weights = log_probs.new_tensor([weight for at in part for weight in self.examples[at].weights])
        return {"loss": -(weights * log_probs).sum()}


@dataclass(frozen=True)
class Pair:
    first: Continuation
    second: Continuation
    first_wins: float


class DirectPreference:
    """A reply that is in several of a micro-batch's pairs runs once."""

    def __init__(self, policy: Decoder, reference: Decoder, pairs: Sequence[Pair], beta: float) -> None:
        self._policy, self._reference, self._pairs, self._beta = policy, reference, pairs, beta

    def begin(self, batch: Sequence[int]) -> float:
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return self._policy.cut(batch, lambda at: (self._pairs[at].first, self._pairs[at].second))

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        first, second = self._log_ratios(part)
        wins = torch.tensor([self._pairs[at].first_wins for at in part]).to(first)
        return {
            "loss": dpo_loss(first, second, self._beta, wins).sum(),
            "margin": self._beta * ((first - second) * (2 * wins - 1)).sum(),
        }

    def _log_ratios(self, part: Sequence[int]) -> tuple[Tensor, Tensor]:
        """log(π/π_ref) of the first and of the second replies in one micro-batch."""
        pairs = [self._pairs[at] for at in part]
        replies = list(dict.fromkeys(reply for pair in pairs for reply in (pair.first, pair.second)))
        with torch.no_grad():
            before = self._reference.reply_log_probs(replies)
        ratios = self._policy.reply_log_probs(replies) - before
        first, second = ([replies.index(getattr(pair, side)) for pair in pairs] for side in ("first", "second"))
        return ratios[first], ratios[second]


@dataclass(frozen=True)
class Labelled:
    reply: Continuation
    is_good: bool
    weight: float


class KahnemanTversky:
    """The reference point is the mean log(π/π_ref) of each prompt with its neighbour's reply, and at least 0."""

    def __init__(
        self, policy: Decoder, reference: Decoder, examples: Sequence[Labelled], beta: float, limit: int
    ) -> None:
        self._policy, self._reference, self._examples, self._beta, self._limit = (
            policy,
            reference,
            examples,
            beta,
            limit,
        )
        self._before: dict[Continuation, float] = {}
        self._reference_point = 0.0

    def begin(self, batch: Sequence[int]) -> float:
        own, bos = [self._examples[at].reply for at in batch], self._policy.encoder.tokenizer.bos_token_id
        mismatched = [
            Continuation(each.prompt, other.reply, other.counted).within(self._limit, bos)
            for each, other in zip(own, own[-1:] + own[:-1], strict=True)
        ]
        # Side by side, a reply and its mismatched twin share their prompt.
        self._before = log_probs(self._reference, [each for both in zip(own, mismatched, strict=True) for each in both])
        now = log_probs(self._policy, mismatched)
        self._reference_point = max(0.0, sum(now[each] - self._before[each] for each in mismatched) / len(batch))
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return self._policy.cut(batch, lambda at: [self._examples[at].reply])

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        examples = [self._examples[at] for at in part]
        now = self._policy.reply_log_probs([each.reply for each in examples])
        ratios = now - now.new_tensor([self._before[each.reply] for each in examples])
        is_good = torch.tensor([each.is_good for each in examples], device=now.device)
        weights = now.new_tensor([each.weight for each in examples])
        return {
            "loss": (weights * kto_loss(ratios, is_good, self._reference_point, self._beta)).sum(),
            "margin": 2 * self._beta * (weights * torch.where(is_good, ratios, -ratios)).sum(),
            "reference_point": now.new_tensor(self._reference_point * len(part)),
        }


@torch.no_grad()
def log_probs(decoder: Decoder, replies: Sequence[Continuation], label: str | None = None) -> dict[Continuation, float]:
    """log π(reply | prompt) of each distinct reply, on every rank."""
    distinct = list(dict.fromkeys(replies))
    found = torch.zeros(len(distinct))
    for rows, counts in track(ranks.dealt(range(len(distinct)), partial(decoder.micro_batches, distinct)), label):
        found[rows] += counts * decoder.reply_log_probs([distinct[row] for row in rows]).cpu()
    return dict(zip(distinct, ranks.add_up(found).tolist(), strict=True))


def implied_rewards(policy: Decoder, reference: Decoder, replies: Mapping[str, Continuation]) -> dict[str, float]:
    """log(π/π_ref) of each reply, by its key."""
    now, before = (log_probs(decoder, list(replies.values()), "testing") for decoder in (policy, reference))
    return {key: now[reply] - before[reply] for key, reply in replies.items()}
