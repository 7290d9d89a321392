"""A language model as a source of questions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tiller.commands.inputs import read_input, sources
from tiller.commands.rewards import open_terms
from tiller.commands.trained import reopen
from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour
from tiller.feedback.records import Reply
from tiller.feedback.selection import Groups
from tiller.feedback.text_rows import COLUMNS
from tiller.language.compute import Compute
from tiller.language.decoder import Decoder
from tiller.language.prompts import Task, answered, prepare
from tiller.language.rewards import Term, total_reward
from tiller.language.sampler import sample
from tiller.optimise.batching import cycle, seeded
from tiller.reward.blend import Blend
from tiller.runs.folder import Run
from tiller.settings.people import Label

REPLIES_A_PROMPT = 4


@dataclass(frozen=True)
class TextSource:
    decoder: Decoder
    tasks: Sequence[Task]
    max_new_tokens: int
    temperature: float
    context: Mapping[str, Any] = field(default_factory=dict)

    def draw(self, items: int, spare: bool, seed: int) -> Groups:
        prompts = math.ceil(items / (2 if spare else REPLIES_A_PROMPT))
        drawn = list(map(Behaviour, self.replies(prompts, REPLIES_A_PROMPT, seed)))
        return [drawn[at : at + REPLIES_A_PROMPT] for at in range(0, len(drawn), REPLIES_A_PROMPT)]

    def attempts(self, count: int, seed: int) -> list[Behaviour]:
        return list(map(Behaviour, self.replies(count, 1, seed)))

    def score(self, terms: Sequence[Term], replies: Sequence[Reply]) -> list[float]:
        """A function gets the columns of each reply's prompt row, as it does in training."""
        rows = {task.prompt: task.columns for task in self.tasks}
        columns = {name: [rows.get(each.prompt, {}).get(name) for each in replies] for name in self.tasks[0].columns}
        columns["completion_ids"] = [self.decoder.encoder.tokenizer.encode(each.text) for each in replies]
        return total_reward(terms, replies, columns)[0]

    def replies(self, prompts: int, each: int, seed: int) -> list[Reply]:
        tasks = [self.tasks[at] for at in cycle(len(self.tasks), prompts, seed, 0)]
        tokens, generator = [task.tokens for task in tasks], seeded(seed, "questions")
        samples = sample(self.decoder, tokens, each, self.max_new_tokens, self.temperature, generator)
        return answered(tasks, samples)[0]


def open_source(name: object | None, run: Run | None, settings: Label) -> TextSource:
    """The model `name`, or with None, the `run`'s reference. It samples as the settings say, or else as the run did."""
    recorded = run.settings if run else {}
    given = (
        [settings.prompts] if settings.prompts is not None else sources(recorded.get("prompts", recorded.get("data")))
    )
    if not given:
        raise TillerError(f"give --prompts for {name} to reply to")
    rows = read_input(None, "prompts", given, COLUMNS)
    asked = {**recorded, **{key: value for key, value in vars(settings).items() if value is not None}}
    decoder, choices = reopen(name or recorded.get("ref_model") or recorded["model"], Compute.choose(settings), asked)
    tasks = prepare(rows, decoder, choices["chat"], choices["max_new_tokens"], choices["max_seq_len"])
    return TextSource(decoder, tasks, choices["max_new_tokens"], choices["temperature"])


def open_claim(rewarded: Mapping[str, Any], source: TextSource, settings: Label) -> Callable[[Sequence[Any]], Any]:
    terms = open_terms(rewarded["reward"], rewarded.get("reward_weight", ()), settings, Blend.asked(rewarded))
    return lambda replies: source.score(terms, replies)
