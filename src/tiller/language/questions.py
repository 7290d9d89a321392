"""A language model as a source of questions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from tiller.feedback.questions import Behaviour, Groups
from tiller.feedback.reading.inputs import sources
from tiller.language.episodes.environments import open_world
from tiller.language.episodes.tasks import read_tasks
from tiller.language.evaluation.held_out import as_the_run_split
from tiller.language.generation.attempts import attempt, require_equal_starts
from tiller.language.generation.prompts import EncodedPrompt, prepare
from tiller.language.generation.sampler import LocalSampler
from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.saved import reopen
from tiller.runs.folder import Run
from tiller.settings.people import Label
from tiller.training.batching import cycle
from tiller.training.seeds import derive_seed, seeded

REPLIES_A_PROMPT, MOST_DRAWS = 4, 4


@dataclass(frozen=True)
class TextSource:
    """The `QuestionSource` of a language model: it samples replies to its `tasks` for a teacher to judge."""

    decoder: Decoder
    tasks: Sequence[EncodedPrompt]
    max_new_tokens: int
    temperature: float
    context: Mapping[str, Any] = field(default_factory=dict)
    untrained: Callable[[], Decoder] | None = None
    """Gives the model as it was before training, if that differs from `decoder`."""
    unseen: Sequence[EncodedPrompt] = ()
    """Prompts that the policy does not train on. If there are any, its attempts are at these."""

    def reference(self) -> "TextSource":
        return replace(self, decoder=self.untrained() if self.untrained else self.decoder)

    def draw(self, items: int, spare: bool, seed: int, alarmed: bool = False) -> Groups:
        """Sample groups of replies to one prompt each, enough to ask about `items` replies.

        Equal replies make no question. So a policy that is sure of itself is sampled again, and the untrained model's
        replies join its groups.
        """
        prompts, groups = math.ceil(items / (2 if spare else REPLIES_A_PROMPT)), list[list[Behaviour]]()
        for turn in range(MOST_DRAWS):
            own_seed = derive_seed(seed, "again", turn) if turn else seed
            drawn = self.groups(prompts, own_seed)
            if self.untrained and (alarmed or _pairs(drawn) < prompts / 2):
                drawn = [new + old for new, old in zip(drawn, self.reference().groups(prompts, own_seed), strict=True)]
            groups += drawn
            if (lacking := items / 2 - _pairs(groups)) <= 0:
                break
            prompts = math.ceil(min(lacking * len(groups) / max(_pairs(groups), 1), items))
        return groups

    def groups(self, prompts: int, seed: int) -> list[list[Behaviour]]:
        drawn = self.replies(prompts, REPLIES_A_PROMPT, seed)
        return [drawn[at : at + REPLIES_A_PROMPT] for at in range(0, len(drawn), REPLIES_A_PROMPT)]

    def shown(self, behaviour: Behaviour) -> Behaviour:
        return behaviour

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        return replace(self, tasks=self.unseen or self.tasks).replies(count, 1, seed)

    def replies(self, prompts: int, each: int, seed: int, label: str | None = None) -> list[Behaviour]:
        tasks = [self.tasks[at] for at in cycle(len(self.tasks), prompts, seed, 0)]
        sampler, generator = LocalSampler(self.decoder), seeded(seed, "questions")
        drawn = attempt(sampler, tasks, each, self.max_new_tokens, self.temperature, generator, label, lasting=True)
        require_equal_starts(drawn.replies[at : at + each] for at in range(0, len(drawn.replies), each))
        return [
            Behaviour(reply, columns={name: values[at] for name, values in drawn.columns.items()})
            for at, reply in enumerate(drawn.replies)
        ]


def _pairs(groups: Groups) -> int:
    """Count the different pairs of replies that could be asked about."""
    keys = (sorted({each.item.key for each in group}) for group in groups)
    return len({pair for own in keys for pair in combinations(own, 2)})


def open_text_source(name: object | None, run: Run | None, settings: Label) -> TextSource:
    """The model `name`, or with None, the `run`'s reference. It samples as the settings say, or else as the run did."""
    recorded = run.settings if run else {}
    given = (
        [settings.prompts] if settings.prompts is not None else sources(recorded.get("prompts", recorded.get("data")))
    )
    world = open_world(vars(settings), recorded)
    rows = read_tasks(None, given, recorded if settings.prompts is None else vars(settings), world)
    if run and settings.review and settings.prompts is None:
        rows = as_the_run_split(rows, run, world)[1] or rows
    asked = {**recorded, **{key: value for key, value in vars(settings).items() if value is not None}}
    decoder, choices = reopen(name or recorded.get("ref_model") or recorded["model"], Compute.choose(settings), asked)
    tasks = prepare(rows, decoder, choices["chat"], choices["max_new_tokens"], choices["max_seq_len"], world)
    return TextSource(decoder, tasks, choices["max_new_tokens"], choices["temperature"])
