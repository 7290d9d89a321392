"""The requests that Tiller makes of one vLLM server."""

import asyncio
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import openai

from tiller.errors import RewardError, TillerError, brief
from tiller.language.models.chat import Tokens
from tiller.runs.models import is_url
from tiller.web.client import Client, words_of

REQUESTS_AT_ONCE = 256
UNCUT = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "watermarking": False}
UNCUT |= {"presence_penalty": 0.0, "frequency_penalty": 0.0, "ignore_eos": True}
"""Otherwise the server takes these from the model's files, and draws from another distribution than the trained one."""
NEEDS = {
    "/v1/load_lora_adapter": "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and --enable-lora",
    "/collective_rpc": "VLLM_SERVER_DEV_MODE=1",
}


class ServerDown(Exception):
    """The server has died, or was started afresh."""


class Version(NamedTuple):
    """One state of the weights. Its `name` also keeps the server from using keys that it cached under another."""

    name: str
    is_an_adapter: bool


class Drawn(NamedTuple):
    tokens: list[int]
    log_probs: list[float]


class Server:
    def __init__(self, url: str) -> None:
        if not is_url(url):
            raise TillerError(f"--sampler takes the address of a vLLM server, as in http://127.0.0.1:8000, not {url}")
        self.url = url.rstrip("/").removesuffix("/v1")
        self._client = Client(self.url, os.environ.get("VLLM_API_KEY", ""), is_openais=False, retries=1)
        self._room = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._adapter: str | None = None

    async def draw(
        self, version: Version, prompt: Tokens, most: int, temperature: float, seed: int, stops: Collection[int]
    ) -> Drawn:
        """A reply that ends with one of the `stops`, or has `most` tokens. A server may have stops of its own."""
        drawn = Drawn([], [])
        asked = UNCUT | {"temperature": temperature, "stop_token_ids": list(stops), "cache_salt": version.name}
        asked |= {"logprobs": 0, "return_token_ids": True, "model": version.name if version.is_an_adapter else None}
        async with self._room:
            while len(drawn.tokens) < most and not any(token in stops for token in drawn.tokens[-1:]):
                so_far = len(drawn.tokens)
                own = {"prompt": [*prompt, *drawn.tokens], "max_tokens": most - so_far, "seed": seed + so_far}
                more = self._read(await self._post("/v1/completions", asked | own), most - so_far)
                drawn = Drawn(drawn.tokens + more.tokens, drawn.log_probs + more.log_probs)
        return drawn

    async def take(self, version: Version, folder: Path) -> None:
        """The server reads the weights from `folder` itself."""
        if version.is_an_adapter:
            await self.drop_the_adapter()
            await self._post("/v1/load_lora_adapter", {"lora_name": version.name, "lora_path": str(folder)})
            self._adapter = version.name
        else:
            await self._post("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})

    async def drop_the_adapter(self) -> None:
        name, self._adapter = self._adapter, None
        if name:
            try:
                await self._client.post("/v1/unload_lora_adapter", {"lora_name": name})
            except openai.APIError:  # a server that has died holds nothing
                return

    async def _post(self, route: str, body: dict[str, Any]) -> str:
        try:
            return await self._client.post(route, body)
        except openai.APIConnectionError as error:
            raise ServerDown(f"cannot reach {self.url}: {error.__cause__ or error}") from None
        except openai.APIStatusError as error:
            cause = f"{self.url} answered {route} with status {error.status_code}, {brief(words_of(error), 300)}"
            if error.status_code == 401:
                raise RewardError(f"{cause}; set VLLM_API_KEY to its key") from None
            if route in NEEDS:
                advice = f"It must be started with {NEEDS[route]}, and see the run's folder at the same path"
                raise (ServerDown if error.status_code >= 500 else RewardError)(f"{cause}. {advice}") from None
            raise (ServerDown if error.status_code >= 500 or error.status_code == 404 else RewardError)(cause) from None

    def _read(self, answer: str, most: int) -> Drawn:
        try:
            choice = json.loads(answer)["choices"][0]
            drawn = Drawn(list(map(int, choice["token_ids"])), list(map(float, choice["logprobs"]["token_logprobs"])))
        except (ValueError, LookupError, TypeError):
            raise RewardError(f"{self.url} gave no token ids with their log-probabilities; is it vLLM?") from None
        if choice.get("finish_reason") not in ("stop", "length") or not 0 < len(drawn.tokens) <= most:
            raise ServerDown(f"{self.url} broke off a reply ({choice.get('finish_reason')})")
        if len(drawn.tokens) != len(drawn.log_probs):
            raise RewardError(
                f"{self.url} gave {len(drawn.log_probs)} log-probabilities for {len(drawn.tokens)} tokens"
            )
        return drawn
