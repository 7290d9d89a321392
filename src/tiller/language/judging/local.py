"""A model on this machine as a judging model."""

from collections.abc import Generator, Sequence
from os.path import commonprefix
from pathlib import Path

import torch

from tiller.errors import TillerError
from tiller.feedback.messages import Message
from tiller.judging.backend import Completion
from tiller.judging.instructions import RATINGS, ModelRequest, broken
from tiller.language.generation.sampler import sample
from tiller.language.models.chat import Continuation, Tokens
from tiller.language.models.compute import Compute
from tiller.language.models.loading import context_length
from tiller.language.models.trainable import load_decoder
from tiller.runs.models import locate_model

CRITIQUE_TOKENS, AT_ONCE = 80, 8
LEAST_CHANCE = 0.05
"""That the next token is any of the choices. Below it the model is about to say something else."""


class LocalModel:
    """The `Backend` that runs a judging model in this process.

    A choice is read from the probabilities of the next token, so one pass gives it.

    A rating is the mean of the five numbers under those probabilities.
    """

    def __init__(self, name: str, compute: Compute) -> None:
        folder = locate_model(name, "policy")[0]
        self._decoder = load_decoder(folder, compute, frozen=True)
        self._decoder.encoder.template.options = {"enable_thinking": False}
        changed = [path.stat().st_mtime for path in sorted(Path(folder).glob("*.safetensors"))]
        self.identity = [folder, changed, LEAST_CHANCE]

    def complete(self, requests: Sequence[ModelRequest]) -> Generator[tuple[int, Completion]]:
        if any(each.pictures for each in requests):
            raise TillerError("a model that watches clips must be behind a server; give its base URL as --endpoint")
        room = context_length(self._decoder.model)
        for start in range(0, len(requests), AT_ONCE):
            prompts = {at: self._tokens(requests[at]) for at in range(start, min(start + AT_ONCE, len(requests)))}
            for at, tokens in list(prompts.items()):
                if len(tokens) + (1 if requests[at].choices else CRITIQUE_TOKENS) > room:
                    del prompts[at]
                    yield at, Completion(failure=f"a question of {len(tokens)} tokens is too long for its {room}")
            yield from self._choose({at: each for at, each in prompts.items() if requests[at].choices}, requests)
            yield from self._write({at: each for at, each in prompts.items() if not requests[at].choices})

    def _tokens(self, request: ModelRequest) -> Tokens:
        """In one turn, since some templates refuse a system message."""
        encoder, text = self._decoder.encoder, request.text
        for token in encoder.tokenizer.added_tokens_decoder.values():
            if token.special:
                text = text.replace(token.content, broken(token.content))
        return encoder.prompt((Message("user", text),))

    def _choose(
        self, prompts: dict[int, Tokens], requests: Sequence[ModelRequest]
    ) -> Generator[tuple[int, Completion]]:
        places = list(prompts)
        for pair in (places[at : at + 2] for at in range(0, len(places), 2)):
            for at, logits in zip(pair, self._next_logits([prompts[at] for at in pair]), strict=True):
                choices = requests[at].choices
                own = torch.stack([logits[self._first_tokens(each)].logsumexp(0) for each in choices])
                if (chance := float((own.logsumexp(0) - logits.logsumexp(0)).exp())) < LEAST_CHANCE:
                    failure = f"it gave only {chance:.1%} of its probability to {', '.join(choices)} together"
                    yield at, Completion("", len(prompts[at]), 1, failure)
                    continue
                mean = float(own.softmax(0).cpu() @ torch.arange(1.0, len(choices) + 1))
                text = f"{mean:.3f}" if choices == RATINGS else choices[int(own.argmax())]
                yield at, Completion(text, len(prompts[at]), 1)

    @torch.no_grad()
    def _next_logits(self, prompts: Sequence[Tokens]) -> torch.Tensor:
        """The two orders of a comparison begin alike, and that part is computed once."""
        shared = len(commonprefix([each[:-1] for each in prompts]))
        rest = [(*each[shared:], 0) for each in prompts]
        last = [Continuation(prompts[0][:shared], own, (*[False] * (len(own) - 1), True)) for own in rest]
        return torch.cat(list(self._decoder.logits(last, 1.0)))

    def _first_tokens(self, choice: str) -> list[int]:
        """Of each way to write it. Some tokenizers make a token of the space before a digit, which tells nothing."""
        tokenizer = self._decoder.encoder.tokenizer
        written = {space + each for each in (choice, choice.capitalize()) for space in ("", " ")}
        spellings = (tokenizer.encode(each, add_special_tokens=False) for each in written)
        return sorted({next(token for token in tokens if tokenizer.decode(token).strip()) for tokens in spellings})

    def _write(self, prompts: dict[int, Tokens]) -> Generator[tuple[int, Completion]]:
        if prompts:
            drawn = sample(self._decoder, list(prompts.values()), 1, CRITIQUE_TOKENS, 0.0, torch.Generator())
            for at, message, each in zip(prompts, drawn.messages, drawn.continuations, strict=True):
                yield at, Completion(message.content, len(each.prompt), len(each.reply))
