"""A model behind an OpenAI-compatible endpoint."""

import os
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any

import openai

from tiller import background
from tiller.errors import RewardError, brief
from tiller.judging.backend import Completion
from tiller.judging.instructions import Request

FIELDS = {"temperature": 0, "max_tokens": 2048}
"""Each is dropped if the server names it in a refusal, as OpenAI's do for models that reason."""
RETRIES, RETRIES_AT_FIRST = 14, 2
"""The client doubles its wait up to 8 s, so the retries outlast a limit that is counted by the minute."""
SECONDS_TO_ANSWER = 600
ABOUT_ONE_REQUEST = 400, 413, 422


class Endpoint:
    def __init__(self, url: str, model: str, concurrency: int, options: Mapping[str, Any]) -> None:
        self._url, self._model, self._concurrency = url, model, concurrency
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._client = openai.AsyncOpenAI(base_url=url, api_key=self._key or "none", timeout=SECONDS_TO_ANSWER)
        self._fields = {name: value for name, value in {**FIELDS, **options}.items() if value is not None}
        self._is_reached = False
        self.identity = [url.rstrip("/"), model, dict(options)]

    def complete(self, requests: Sequence[Request]) -> Generator[tuple[int, Completion]]:
        """The very first request goes alone, so that a wrong address or key shows at once."""
        waiting = iter(enumerate(requests))
        running: dict[Future[Completion], int] = {}
        try:
            while True:
                room = (self._concurrency if self._is_reached else 1) - len(running)
                running |= {background.submit(self._ask(request)): at for at, request in islice(waiting, room)}
                if not running:
                    return
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                for future in sorted(done, key=lambda each: each.exception() is not None):  # keep what was paid for
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()

    async def _ask(self, request: Request) -> Completion:
        is_first, fields = not self._is_reached, dict(self._fields)
        client = self._client.with_options(max_retries=RETRIES_AT_FIRST if is_first else RETRIES)
        messages: Any = request.messages
        try:
            answer = await client.chat.completions.create(model=self._model, messages=messages, extra_body=fields)
        except openai.APIStatusError as error:
            self._is_reached = True
            if error.param in fields.keys() & FIELDS.keys():
                self._fields.pop(str(error.param), None)
                return await self._ask(request)
            if is_first and (error.status_code == 429 or error.status_code >= 500):
                return await self._ask(request)
            if error.status_code in ABOUT_ONE_REQUEST:
                return Completion(refusal=self._cause(error))
            raise RewardError(f"{self._url} refused to judge: {self._cause(error)}{_advice(error)}") from None
        except openai.APIConnectionError as error:
            raise RewardError(f"cannot reach {self._url}: {self._scrubbed(str(error.__cause__ or error))}") from None
        except ValueError:
            return Completion(refusal="its answer was not JSON")
        self._is_reached = True
        return self._read(answer)

    def _read(self, answer: Any) -> Completion:
        usage = getattr(answer, "usage", None)
        tokens = [int(getattr(usage, name, 0) or 0) for name in ("prompt_tokens", "completion_tokens")]
        try:
            text = answer.choices[0].message.content or ""
        except (AttributeError, IndexError, TypeError):
            return Completion(refusal=f"its answer was no chat completion: {brief(self._scrubbed(str(answer)))}")
        return Completion(self._scrubbed(str(text)), tokens[0], tokens[1])

    def _cause(self, error: openai.APIStatusError) -> str:
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        return f"status {error.status_code}, {brief(self._scrubbed(str(said)), 300)}"

    def _scrubbed(self, text: str) -> str:
        """A server may repeat the key. A very short one is a mere placeholder, and may be part of any word."""
        return text.replace(self._key, "[key]") if len(self._key) > 5 else text


def _advice(error: openai.APIStatusError) -> str:
    return {
        401: "; put the right key in OPENAI_API_KEY",
        404: "; check the model's name, and that --endpoint is the base URL, which often ends in /v1",
        429: "; wait, or lower --concurrency",
    }.get(error.status_code, "")
