"""Whether a server samples from the trainer's weights. It may say that it has taken them when it has not.

After each change of weights the server writes a short reply, always to the same prompt and with the same seed. Its
log-probabilities must be the trainer's. Rounding can hide one update, so they must also change when the trainer's do.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tiller.errors import RewardError
from tiller.language.generation.vllm.server import Drawn
from tiller.language.models.chat import Continuation, Tokens
from tiller.language.models.decoder import Decoder

TOKENS, SEED = 32, 0
TEMPERATURE = 1.5
"""Above 1, even a policy that is sure of itself draws unlikely tokens, on which a difference shows."""
MOST_GAP, LEAST_GAP_THAT_COUNTS, MOST_GROWTH = 0.25, 0.01, 5.0
"""In nats, at the median token. After the first check, the limit follows the rounding that this server has shown."""
LEAST_MOVE, LEAST_SHARE_FOLLOWED = 1e-3, 0.1


@dataclass
class Probe:
    """Checks one server's log-probabilities against the trainer's, after each change of weights."""

    url: str
    prompt: Tokens
    last: tuple[Drawn, Tensor] | None = None
    """Its reply when the trainer was last seen to move, and what the trainer then made of that."""
    rounding: float = 0.0

    def check(self, trainer: Decoder, drawn: Drawn) -> None:
        ours, theirs = self._scored(trainer, drawn, TEMPERATURE), torch.tensor(drawn.log_probs)
        gap = float((ours - theirs).abs().median())
        has_moved = True
        if self.last and drawn.tokens == self.last[0].tokens:
            moved = float((ours - self.last[1]).abs().mean())
            followed = float((theirs - torch.tensor(self.last[0].log_probs)).abs().mean())
            if (has_moved := moved > LEAST_MOVE) and followed < LEAST_SHARE_FOLLOWED * moved:
                raise RewardError(f"{self.url} said that it took the new weights, but still samples from the old ones")
        limit = min(max(MOST_GROWTH * self.rounding, LEAST_GAP_THAT_COUNTS), MOST_GAP) if self.last else MOST_GAP
        if not gap <= limit:
            untempered = float((self._scored(trainer, drawn, 1.0) - theirs).abs().median())
            advice = (
                "Start it with --logprobs-mode processed_logprobs"
                if untempered < gap / 2
                else "It must serve the model that this run began with, and take all of the new weights; see its log"
            )
            raise RewardError(f"the log-probabilities of {self.url} are {gap:.2g} nats off the trainer's. {advice}")
        self.last, self.rounding = (drawn, ours) if has_moved else self.last, max(self.rounding, gap)

    @torch.no_grad()
    def _scored(self, trainer: Decoder, drawn: Drawn, temperature: float) -> Tensor:
        if max(drawn.tokens) >= trainer.model.get_input_embeddings().num_embeddings:
            raise RewardError(f"{self.url} serves a model with another vocabulary")
        return trainer.score([Continuation(self.prompt, tuple(drawn.tokens))], temperature).log_probs.cpu()
