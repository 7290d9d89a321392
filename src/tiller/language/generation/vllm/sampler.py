"""Several vLLM servers as one `Sampler`."""

import asyncio
import secrets
import shutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from tiller import background, ranks
from tiller.console import notice
from tiller.errors import RewardError
from tiller.language.generation.sampler import Samples
from tiller.language.generation.vllm import probe
from tiller.language.generation.vllm.server import Drawn, Server, ServerDown, Version
from tiller.language.models.chat import Encoder, Tokens
from tiller.language.models.loading import context_length
from tiller.language.models.trainable import TrainableModel

T = TypeVar("T")
AS_STARTED = Version("start", is_an_adapter=False)
"""The weights that a server was started with."""


class VllmSampler:
    """The `Sampler` that draws on vLLM servers.

    Each rank sends its own share of the prompts. A server that dies is tried again at the next change of weights.
    """

    is_exact = False

    def __init__(self, urls: Sequence[str], policy: TrainableModel, folder: Path, prompt: Tokens) -> None:
        """The weights are handed over through `folder`. `prompt` is any that the policy may meet."""
        self._policy, self._folder = policy, folder
        self._servers = [Server(url) for url in dict.fromkeys(urls)]
        prompt = prompt[: max(1, min(128, context_length(policy.decoder.model) - probe.TOKENS))]
        self._probes = {server: probe.Probe(server.url, prompt) for server in self._servers}
        self._live, self._version = list(self._servers), AS_STARTED

    @property
    def encoder(self) -> Encoder:
        return self._policy.decoder.encoder

    def remembering(self) -> "VllmSampler":
        """The servers keep the keys of earlier turns themselves."""
        return self

    def refresh(self) -> None:
        self._version = version = Version(
            f"tiller-{ranks.gather(secrets.token_hex(8))[0]}", self._policy.has_an_adapter
        )
        if ranks.leads():
            shutil.rmtree(self._folder, ignore_errors=True)
        self._policy.save_for_a_server(folder := self._folder / version.name)

        async def take_and_reply(server: Server) -> Drawn:
            await server.take(version, folder)
            prompt = self._probes[server].prompt
            return await server.draw(version, prompt, probe.TOKENS, probe.TEMPERATURE, probe.SEED, ())

        answers = _ask_each(self._servers, take_and_reply)
        self._live += [server for server, answer in answers if not isinstance(answer, str) and server not in self._live]
        for server, answer in answers:
            if isinstance(answer, str):
                self._lose(server, answer)
            else:
                self._probes[server].check(self._policy.decoder, Drawn(*answer))

    def sample(self, prompts: Sequence[Tokens], noise: Tensor, temperature: float, label: str | None = None) -> Samples:
        own, most = range(len(prompts))[ranks.share(len(prompts))], noise.shape[1]
        seeds = [hash(tuple(row[:2])) % 2**62 for row in noise.tolist()]

        async def reply(at: int) -> Drawn:
            while self._live:
                # Neighbours share their prompt, so they go to the same server.
                server = self._live[at * len(self._live) // len(prompts)]
                try:
                    return await server.draw(
                        self._version, prompts[at], most, temperature, seeds[at], self.encoder.stop_tokens
                    )
                except ServerDown as error:
                    self._lose(server, str(error))
            raise RewardError("no --sampler is left")

        shares = ranks.gather_results(lambda: _all_of(map(reply, own)))
        tokens, log_probs = torch.zeros_like(noise, dtype=torch.long), torch.zeros_like(noise)
        for at, (drawn, chances) in enumerate(each for share in shares for each in share):
            tokens[at, : len(drawn)], log_probs[at, : len(drawn)] = torch.tensor(drawn), torch.tensor(chances)
        return Samples.of(self.encoder, prompts, tokens, log_probs)

    def close(self) -> None:
        if ranks.leads():
            _all_of(server.drop_the_adapter() for server in self._servers)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _lose(self, server: Server, cause: str) -> None:
        was_live, self._live = server in self._live, [each for each in self._live if each is not server]
        if not self._live:
            raise RewardError(f"no --sampler is left: {cause}")
        if was_live:
            notice(f"The other servers take over, since {cause}.")


def require_reachable(urls: Sequence[str]) -> None:
    """Ask each server for one token, and raise `RewardError` if any does not answer. It needs no model here."""
    servers = [Server(url) for url in dict.fromkeys(urls)]
    for _, answer in _ask_each(servers, lambda server: server.draw(AS_STARTED, (0,), 1, 1.0, 0, ())):
        if isinstance(answer, str):
            raise RewardError(f"--sampler needs a running vLLM server: {answer}")


def _ask_each(servers: Sequence[Server], ask: Callable[[Server], Awaitable[Any]]) -> list[tuple[Server, Any]]:
    """One rank asks, and all get the answers. For a server that is down, the answer is the cause, as text."""

    async def answer(server: Server) -> Any:
        try:
            return await ask(server)
        except ServerDown as error:
            return str(error)

    answers = ranks.gather_results(lambda: _all_of(map(answer, servers)) if ranks.leads() else [])[0]
    return list(zip(servers, answers, strict=True))


def _all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """If one fails, the others are called off."""

    async def together() -> list[T]:
        running = list(map(asyncio.ensure_future, work))
        try:
            return await asyncio.gather(*running)
        finally:
            for each in running:
                each.cancel()

    future = background.submit(together())
    try:
        return future.result()
    finally:
        future.cancel()
