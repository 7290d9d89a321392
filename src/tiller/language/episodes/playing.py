"""Episodes played side by side. The model takes its turn in those that are ready, while others wait for tools."""

import json
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tiller.console import progress
from tiller.errors import RewardError, TillerError
from tiller.feedback.messages import (
    SILENCE,
    Message,
    Prompt,
    as_fields,
    as_messages,
    as_text,
    plain,
    request_of,
    with_request,
)
from tiller.feedback.records import Reply
from tiller.language.episodes.environment_batch import EnvironmentBatch
from tiller.language.episodes.environments import Session, World
from tiller.language.generation.prompts import EncodedPrompt
from tiller.language.generation.replies import parse_turn
from tiller.language.generation.sampler import Sampler
from tiller.language.models.chat import MARKER, Continuation, Encoder, Tokens
from tiller.training.seeds import derive_seed, seeded

MOST_AT_ONCE = 256
ENDINGS = "out_of_turns", "out_of_tokens", "stuck"
"""Of an episode that did not finish. It is stuck if it makes the same impossible call twice running."""


def tokens_after_a_turn(encoder: Encoder, prompt: Prompt, messages: Sequence[Message]) -> Tokens:
    """From after the model's stop token, through `messages`, to where it writes next.

    An episode is never rendered again, since a template may rewrite earlier turns, and a text may be tokenised in
    another way than it was drawn. So `messages` are rendered after a stand-in for the turn, and only the end is kept.
    """
    results = [each for each in messages if each.role == "tool"]
    calls = [
        {
            "id": f"call{at:05}",
            "type": "function",
            "function": {
                "name": as_fields(each.details)["name"],
                "arguments": json.dumps({"a": MARKER if at == len(results) else "a"}, ensure_ascii=False),
            },
        }
        for at, each in enumerate(results, 1)
    ]
    turn = Message("assistant", "", as_text({"tool_calls": calls})) if calls else Message("assistant", MARKER)
    answers = [
        each._replace(details=as_text({**as_fields(each.details), "tool_call_id": call["id"]}))
        for each, call in zip(results, calls, strict=True)
    ]
    options = {name: value for name, value in request_of(prompt).items() if name == "chat_template_kwargs"}
    asked = with_request((Message("user", "a"),), options)
    assert not isinstance(asked, str)
    if tokens := encoder.after_the_marked_turn((*asked, turn, *(answers or messages))):
        return tokens
    raise TillerError(f"the chat template of {encoder.tokenizer.name_or_path} shows no end to a turn that calls a tool")


def escape_special_tokens(encoder: Encoder, text: str) -> str:
    """Put a space into each special token in a tool's result, so that it cannot end its turn or speak as the user."""
    text = text.encode(errors="replace").decode()
    for mark in encoder.marks:
        text = text.replace(mark, f"{mark[0]} {mark[1:]}")
    return text


@dataclass
class Episode:
    """One attempt at a task over several turns, as messages and as tokens."""

    prompt: Prompt
    prompt_tokens: Tokens
    turns: list[Message] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """All that follows the prompt: the model's, just as they were drawn, and those between its turns."""
    is_drawn: list[float] = field(default_factory=list)
    log_probs: list[Tensor] = field(default_factory=list)
    """Of the drawn tokens of each turn."""
    ending: str = ""
    """One of the `ENDINGS`, or "finished"."""
    counts: Counter[str] = field(default_factory=Counter)
    outcome: float | None = None
    environment: Any = None

    def add(self, tokens: Tokens, is_drawn: bool) -> None:
        self.tokens += tokens
        self.is_drawn += [is_drawn] * len(tokens)

    @property
    def continuation(self) -> Continuation:
        return Continuation(self.prompt_tokens, tuple(self.tokens), tuple(self.is_drawn))

    @property
    def reply(self) -> Reply:
        *earlier, last = self.turns if self.turns[-1].role == "assistant" else (*self.turns, SILENCE)
        return Reply(self.prompt, last.content, last.details, tuple(earlier))


@dataclass
class Play:
    """Plays a batch of episodes. `max_new_tokens` is the limit for each turn."""

    sampler: Sampler
    world: World
    max_new_tokens: int
    temperature: float
    seed: int

    def episodes(self, tasks: Sequence[EncodedPrompt], each: int, label: str | None, reuse: bool) -> list[Episode]:
        """`each` for every task, with one seed for their starts. Without `reuse`, the environments are new ones."""
        asked = [(task, derive_seed(self.seed, "start", at)) for at, task in enumerate(tasks) for _ in range(each)]
        threads, encode = ThreadPoolExecutor(MOST_AT_ONCE), cache(self._encoder.prompt)
        try:
            with progress(label, len(asked)) as show:
                environments = EnvironmentBatch(self.world, len(asked), reuse, threads)
                added = environments.ask_all([partial(_begin, task, seed) for task, seed in asked])
                prompts = [self._opening(task.prompt, text) for (task, _), text in zip(asked, added, strict=True)]
                episodes = [Episode(prompt, encode(prompt)) for prompt in prompts]
                self._require_room(episodes, tasks[0].limit)
                ready = list(range(len(episodes)))
                while ready or environments.waiting:
                    self._take_turns(episodes, ready, environments)
                    ready = [
                        at
                        for at, said in environments.answers().items()
                        if self._add_response(episodes[at], tasks[0].limit, *said)
                    ]
                    show(sum(bool(episode.ending) for episode in episodes), "")
                closed = environments.ask_all([_close] * len(episodes))
        except BaseException:
            self.world.pool.clear()  # some may still be at work
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        for at, (episode, (outcome, counts)) in enumerate(zip(episodes, closed, strict=True)):
            episode.outcome, episode.environment = (
                outcome,
                at in environments.sessions and environments.sessions[at].environment,
            )
            episode.counts.update({**counts, "turns": len(episode.log_probs), episode.ending: 1})
        return episodes

    @property
    def _encoder(self) -> Encoder:
        return self.sampler.encoder

    def _opening(self, prompt: Prompt, added: str) -> Prompt:
        *before, last = as_messages(prompt)
        if not added:
            return prompt
        added = escape_special_tokens(self._encoder, added)
        if last.role != "user":
            return *before, last, Message("user", added)
        return *before, last._replace(content=last.content + added)

    def _require_room(self, episodes: Sequence[Episode], limit: int) -> None:
        if not all(any(turn.content for turn in as_messages(each.prompt)) for each in episodes):
            raise RewardError(f"{self.world.name} begins an episode with no text, so give it --prompts")
        if (longest := max(len(each.prompt_tokens) for each in episodes)) + self.max_new_tokens > limit:
            raise RewardError(
                f"{self.world.name} begins an episode with {longest} tokens, which with {self.max_new_tokens} new ones "
                f"exceed the limit of {limit}"
            )

    def _take_turns(self, episodes: Sequence[Episode], ready: Sequence[int], environments: EnvironmentBatch) -> None:
        if not ready:
            return
        # Each turn has random numbers of its own, so it does not matter which others it is drawn with.
        generators = (seeded(self.seed, f"turn {len(episodes[at].log_probs)}", at) for at in ready)
        noise = torch.stack([torch.rand(self.max_new_tokens, generator=each) for each in generators])
        histories = [(*episodes[at].prompt_tokens, *episodes[at].tokens) for at in ready]
        drawn = self.sampler.sample(histories, noise, self.temperature)
        for row, at in enumerate(ready):
            episode, tokens = episodes[at], drawn.continuations[row].reply
            has_tools = "tools" in request_of(episode.prompt)
            turn, is_malformed = parse_turn(self._encoder, histories[row], tokens, has_tools)
            is_a_call = has_tools and (is_malformed or "tool_calls" in as_fields(turn.details))
            is_repeated = turn in episode.turns[-2:-1] and is_a_call and not self._names_a_tool(turn)
            episode.turns.append(turn)
            episode.add(tokens, is_drawn=True)
            episode.log_probs.append(drawn.log_probs[row, : len(tokens)])
            if not drawn.stopped[row]:
                episode.ending = "out_of_tokens"
            elif is_a_call and len(episode.log_probs) == self.world.max_turns:  # it would never see the results
                episode.ending = "out_of_turns"
            elif is_repeated:
                episode.ending = "stuck"
            else:
                environments.ask(at, partial(Session.respond, turn=turn, is_malformed=is_malformed))

    def _names_a_tool(self, turn: Message) -> bool:
        return any(
            each["function"]["name"] in self.world.tool_names for each in as_fields(turn.details).get("tool_calls", ())
        )

    def _add_response(self, episode: Episode, limit: int, said: Sequence[Sequence[str]], is_over: bool) -> bool:
        """Add what the environment said to the episode, and return whether the model is to take another turn."""
        messages = [Message(role, escape_special_tokens(self._encoder, text), *rest) for role, text, *rest in said]
        episode.turns += messages
        if is_over or len(episode.log_probs) == self.world.max_turns:
            episode.ending = "finished" if is_over else "out_of_turns"
            return False
        tokens = tokens_after_a_turn(self._encoder, episode.prompt, messages)
        if len(episode.prompt_tokens) + len(episode.tokens) + len(tokens) + self.max_new_tokens > limit:
            episode.ending = "out_of_tokens"
            return False
        episode.add(tokens, is_drawn=False)
        return True


def row_of(task: EncodedPrompt) -> dict[str, Any]:
    return {**task.columns, "prompt": plain(task.prompt)}


def _begin(task: EncodedPrompt, seed: int, session: Session) -> str:
    added = session.begin(row_of(task), seed)
    return f"\n\n{added}" if session.is_a_game and as_messages(task.prompt)[-1].content else added


def _close(session: Session) -> tuple[float | None, dict[str, int]]:
    return session.outcome(), session.toolbox.counts
