"""The supervised objectives of a language policy: imitation, DPO and KTO."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tiller import ranks
from tiller.console import track
from tiller.language.models.chat import Continuation
from tiller.language.models.decoder import Decoder
from tiller.maths.losses import dpo_loss, ipo_loss, kto_loss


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
        scores = self.decoder.score([self.examples[at] for at in part])
        weights = scores.log_probs.new_tensor([weight for at in part for weight in self.examples[at].weights])
        return {"loss": -(weights * scores.log_probs).sum() + len(weights) * scores.balancing}


@dataclass(frozen=True)
class PreferencePair:
    first: Continuation
    second: Continuation
    first_wins: float


class PairLoss(NamedTuple):
    """A value of `dpo --loss`."""

    function: Callable[[Tensor, Tensor, float, Tensor], Tensor]
    """From both replies' log(π/π_ref), β and the chance that the first wins, to each pair's loss."""
    beta: float
    """The default. A mean over tokens is far smaller than their sum, so DPO's loss then needs a larger one."""
    per_token: bool = False
    """Whether a reply's log(π/π_ref) is the mean over its tokens, and not their sum."""


PAIR_LOSSES = {
    "sigmoid": PairLoss(dpo_loss, 0.1),
    "ipo": PairLoss(ipo_loss, 0.1, per_token=True),
    "length-normalised": PairLoss(dpo_loss, 5.0, per_token=True),
}


@dataclass
class DirectPreference:
    """A reply that is in several of a micro-batch's pairs runs once. In the log, a tie counts half each way."""

    policy: Decoder
    reference: Decoder
    pairs: Sequence[PreferencePair]
    beta: float
    loss: str = "sigmoid"
    """A key of `PAIR_LOSSES`."""
    sft_weight: float = 0.0
    """The weight of an added loss: the mean of −log π over the tokens of the chosen replies, which a tie lacks."""
    _chosen_tokens_a_pair: float = 1.0

    def begin(self, batch: Sequence[int]) -> float:
        pairs = (self.pairs[at] for at in batch)
        tokens = sum(
            each.first.scored * (each.first_wins > 0.5) + each.second.scored * (each.first_wins < 0.5) for each in pairs
        )
        self._chosen_tokens_a_pair = tokens / len(batch) if tokens else 1.0
        return len(batch)

    def micro_batches(self, batch: Sequence[int]) -> list[list[int]]:
        return self.policy.cut(batch, lambda at: (self.pairs[at].first, self.pairs[at].second))

    def divisor(self, reply: Continuation) -> int:
        """Return what a reply's log(π/π_ref) is divided by: its number of tokens, or 1 for a loss on their sum."""
        return reply.scored if PAIR_LOSSES[self.loss].per_token else 1

    def sums(self, part: Sequence[int]) -> Mapping[str, Tensor]:
        pairs = [self.pairs[at] for at in part]
        replies = list(dict.fromkeys(reply for pair in pairs for reply in (pair.first, pair.second)))
        with torch.no_grad():
            before = self.reference.reply_log_probs(replies)
        now = (scores := self.policy.score(replies)).of_each(replies)
        ratios = (now - before) / now.new_tensor(list(map(self.divisor, replies)))
        first, second = ([replies.index(getattr(pair, side)) for pair in pairs] for side in ("first", "second"))
        wins = now.new_tensor([pair.first_wins for pair in pairs])
        loss = PAIR_LOSSES[self.loss].function(ratios[first], ratios[second], self.beta, wins).sum()
        imitation = -(now[first] * (wins > 0.5) + now[second] * (wins < 0.5)).sum() / self._chosen_tokens_a_pair
        return {
            "loss": loss + self.sft_weight * imitation + len(part) * scores.balancing,
            "margin": self.beta * ((ratios[first] - ratios[second]) * (2 * wins - 1)).sum(),
            "chosen_log_prob": (wins * now[first] + (1 - wins) * now[second]).sum(),
            "rejected_log_prob": (wins * now[second] + (1 - wins) * now[first]).sum(),
        }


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
        replies = [each.reply for each in examples]
        now = (scores := self._policy.score(replies)).of_each(replies)
        ratios = now - now.new_tensor([self._before[each.reply] for each in examples])
        is_good = torch.tensor([each.is_good for each in examples], device=now.device)
        weights = now.new_tensor([each.weight for each in examples])
        loss = (weights * kto_loss(ratios, is_good, self._reference_point, self._beta)).sum()
        return {
            "loss": loss + len(part) * scores.balancing,
            "margin": 2 * self._beta * (weights * torch.where(is_good, ratios, -ratios)).sum(),
            "reference_point": now.new_tensor(self._reference_point * len(part)),
        }


@torch.no_grad()
def log_probs(decoder: Decoder, replies: Sequence[Continuation], label: str | None = None) -> dict[Continuation, float]:
    """log π(reply | prompt) of each distinct reply, on every rank."""
    distinct = list(dict.fromkeys(replies))
    found = torch.zeros(len(distinct))
    for rows, counts in track(ranks.share_out(range(len(distinct)), partial(decoder.micro_batches, distinct)), label):
        found[rows] += counts * decoder.reply_log_probs([distinct[row] for row in rows]).cpu()
    return dict(zip(distinct, ranks.add_up(found).tolist(), strict=True))


def implied_rewards(policy: Decoder, reference: Decoder, replies: Mapping[str, Continuation]) -> dict[str, float]:
    """log(π/π_ref) of each reply, by its key."""
    now, before = (log_probs(decoder, list(replies.values()), "testing") for decoder in (policy, reference))
    return {key: now[reply] - before[reply] for key, reply in replies.items()}
