"""A policy's attempts at some tasks, ready to be scored: single replies, or whole episodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiller.console import notice_once
from tiller.errors import RewardError
from tiller.feedback.records import Reply
from tiller.language.episodes.playing import Episode, Play
from tiller.language.generation.prompts import EncodedPrompt, columns_of
from tiller.language.generation.sampler import Sampler, Samples, noise_for

OUTCOMES = "environment_rewards"


@dataclass(frozen=True)
class Attempts:
    """Sampled replies or episodes, as tokens and as records. The attempts at one task are neighbours."""

    samples: Samples
    replies: list[Reply]
    columns: dict[str, list[Any]]
    """The other columns of their rows, and all else that a reward function may ask for."""
    counts: Sequence[Counter[str]] = field(default_factory=list)
    """What happened in each episode."""

    @property
    def cut(self) -> Tensor:
        """Which reached a limit where they should have ended. Plain text has no end to reach."""
        return ~self.samples.stopped & torch.tensor([not isinstance(each.prompt, str) for each in self.replies])


def attempt(
    sampler: Sampler,
    tasks: Sequence[EncodedPrompt],
    each: int,
    max_new_tokens: int,
    temperature: float,
    generator: torch.Generator,
    label: str | None = None,
    lasting: bool = False,
) -> Attempts:
    """Sample replies to some tasks, or play them as episodes if they have an environment or tools.

    Args:
        sampler: Draws the tokens.
        tasks: The prompts.
        each: How many attempts to make at every task.
        max_new_tokens: The longest that a reply, or one turn of an episode, may be.
        temperature: 0 takes the likeliest token.
        generator: The source of all random choices.
        label: The title of a progress bar, or None for no bar.
        lasting: Whether the episodes need environments of their own, which the next call will not reset.
    """
    asked, world = [task for task in tasks for _ in range(each)], tasks[0].world
    columns, counts = columns_of(asked), []
    if world is None:
        noise = noise_for(len(asked), max_new_tokens, generator)
        samples = sampler.sample([task.tokens for task in asked], noise, temperature, label)
        replies = [
            Reply(task.prompt, text) if isinstance(task.prompt, str) else Reply(task.prompt, turn.content, turn.details)
            for task, text, turn in zip(asked, samples.texts, samples.messages, strict=True)
        ]
    else:
        seed = int(torch.randint(2**32, (), generator=generator))
        play = Play(sampler.remembering(), world, max_new_tokens, temperature, seed)
        episodes = play.episodes(tasks, each, label, reuse=not lasting)
        replies, counts = [episode.reply for episode in episodes], [episode.counts for episode in episodes]
        samples = _as_samples(episodes, replies)
        columns |= {"environments": [episode.environment for episode in episodes]} if world.make else {}
        columns |= {OUTCOMES: [episode.outcome for episode in episodes]} if world.has_outcome else {}
        _warn_of_limits(episodes)
    columns["completion_ids"] = [list(each.reply) for each in samples.continuations]
    return Attempts(samples, replies, columns, counts)


def require_equal_starts(groups: Iterable[Sequence[Reply]]) -> None:
    """Raise an error unless the episodes of each group, which are to be compared, began with the same prompt."""
    if any(len({reply.prompt for reply in group}) > 1 for group in groups):
        raise RewardError(
            "the environment began one task in different ways, so its episodes cannot be compared; "
            "let reset take a seed, and draw its random numbers from that"
        )


def _as_samples(episodes: Sequence[Episode], replies: Sequence[Reply]) -> Samples:
    """The drawn tokens of an episode stand end to end, so the policy loop never meets the others."""
    log_probs = [torch.cat(episode.log_probs) for episode in episodes]
    return Samples(
        [episode.continuation for episode in episodes],
        [reply.in_words for reply in replies],
        [reply.turns[-1] for reply in replies],
        pad_sequence(log_probs, batch_first=True),
        pad_sequence([torch.ones_like(each, dtype=torch.bool) for each in log_probs], batch_first=True),
        torch.tensor([episode.ending == "finished" for episode in episodes]),
    )


def _warn_of_limits(episodes: Sequence[Episode]) -> None:
    for ending, advice in (
        ("out_of_turns", "raise --max-turns"),
        ("out_of_tokens", "raise --max-new-tokens or --max-seq-len, or lower --max-tool-output"),
    ):
        if sum(episode.ending == ending for episode in episodes) > len(episodes) / 2:
            notice_once(f"Most episodes ran {ending.replace('_', ' ')}. If a good one needs more, {advice}.")
