"""A language model as a source of questions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour, Groups
from tiller.feedback.reading.inputs import sources
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.language.generation.prompts import EncodedPrompt, answered, prepare
from tiller.language.generation.sampler import sample
from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.saved import reopen
from tiller.runs.folder import Run
from tiller.settings.people import Label
from tiller.training.batching import cycle
from tiller.training.seeds import seeded

REPLIES_A_PROMPT = 4


@dataclass(frozen=True)
class TextSource:
    decoder: Decoder
    tasks: Sequence[EncodedPrompt]
    max_new_tokens: int
    temperature: float
    context: Mapping[str, Any] = field(default_factory=dict)
    untrained: Callable[[], Decoder] | None = None

    def reference(self) -> "TextSource":
        return replace(self, decoder=self.untrained() if self.untrained else self.decoder)

    def draw(self, items: int, spare: bool, seed: int) -> Groups:
        prompts = math.ceil(items / (2 if spare else REPLIES_A_PROMPT))
        drawn = self.replies(prompts, REPLIES_A_PROMPT, seed)
        return [drawn[at : at + REPLIES_A_PROMPT] for at in range(0, len(drawn), REPLIES_A_PROMPT)]

    def shown(self, behaviour: Behaviour) -> Behaviour:
        return behaviour

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        return self.replies(count, 1, seed)

    def replies(self, prompts: int, each: int, seed: int, label: str | None = None) -> list[Behaviour]:
        tasks = [self.tasks[at] for at in cycle(len(self.tasks), prompts, seed, 0)]
        tokens, generator = [task.tokens for task in tasks], seeded(seed, "questions")
        samples = sample(self.decoder, tokens, each, self.max_new_tokens, self.temperature, generator, label)
        replies, columns = answered(tasks, samples)
        return [
            Behaviour(reply, columns={name: values[at] for name, values in columns.items()})
            for at, reply in enumerate(replies)
        ]


def open_text_source(name: object | None, run: Run | None, settings: Label) -> TextSource:
    """The model `name`, or with None, the `run`'s reference. It samples as the settings say, or else as the run did."""
    recorded = run.settings if run else {}
    given = (
        [settings.prompts] if settings.prompts is not None else sources(recorded.get("prompts", recorded.get("data")))
    )
    if not given:
        raise TillerError(f"give --prompts for {name} to reply to")
    rows = read_prompt_rows(None, given, recorded if settings.prompts is None else vars(settings))
    asked = {**recorded, **{key: value for key, value in vars(settings).items() if value is not None}}
    decoder, choices = reopen(name or recorded.get("ref_model") or recorded["model"], Compute.choose(settings), asked)
    tasks = prepare(rows, decoder, choices["chat"], choices["max_new_tokens"], choices["max_seq_len"])
    return TextSource(decoder, tasks, choices["max_new_tokens"], choices["temperature"])
