"""A model behind an OpenAI-compatible endpoint."""

import json
import re
from base64 import b64encode
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import openai

from tiller import background
from tiller.errors import RewardError, brief
from tiller.judging.backend import Completion
from tiller.judging.instructions import ModelRequest
from tiller.web import client

LIMITS = "max_tokens", "max_completion_tokens"
"""Ollama knows only the first name, and OpenAI's models that reason only the second."""
TOKENS_TO_ANSWER = 2048, 8192, 32768
"""For each try. A model that reasons may use up the first before it has begun its answer."""
ABOUT_ONE_REQUEST = 400, 413, 422
"""They may also mean that the credit is spent. `Asker` finds out which."""
FILTERED = re.compile(r"content.?(filter|policy)|ResponsibleAIPolicy|invalid_prompt", re.IGNORECASE)
FEWEST_TOKENS_CUT_TO = 256
CUT_ANSWER = "its answer was cut at the limit on tokens; --endpoint-option max_tokens=N sets that"


class Endpoint:
    """The `Backend` for a model behind an OpenAI-compatible server.

    Args:
        url: The base address, which often ends in /v1.
        model: The name that the server knows the model by.
        concurrency: How many requests may be under way at once.
        options: Further fields of each request, from `--endpoint-option`.
    """

    def __init__(self, url: str, model: str, concurrency: int, options: Mapping[str, Any]) -> None:
        self._url, self._model, self._concurrency, self._options = url, model, concurrency, options
        self._key = client.openai_key_for(url)
        self._client = client.Client(url, self._key, is_openais=bool(self._key))
        self._limit = LIMITS[0]
        self._defaults = {"temperature": 0}
        self.identity = [url.rstrip("/"), model, dict(options)]

    def complete(self, requests: Sequence[ModelRequest]) -> Generator[tuple[int, Completion]]:
        """The very first request goes alone, so that a wrong address or key shows at once."""
        waiting = iter(enumerate(requests))
        running: dict[Future[Completion], int] = {}
        try:
            while True:
                room = (self._concurrency if self._client.is_reached else 1) - len(running)
                running |= {background.submit(self._ask(request)): at for at, request in islice(waiting, room)}
                if not running:
                    return
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                for future in sorted(done, key=lambda each: each.exception() is not None):  # keep what was paid for
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()

    async def _ask(self, request: ModelRequest) -> Completion:
        """An answer that is cut, empty or garbled is asked for again, with more room."""
        text, answers = _well_formed(request.text), list[Any]()
        try:
            for room in TOKENS_TO_ANSWER:
                answers.append(await self._post(_content(request), room))
                found = self._read(answers[-1])
                is_at_the_users_limit = found.failure == CUT_ANSWER and not self._options.keys().isdisjoint(LIMITS)
                if not found.failure or found.is_filtered or is_at_the_users_limit:
                    break
            if not (found.failure or request.pictures) and _may_be_cut(text, answers[-1]):
                read = _used(answers[-1], "prompt_tokens")
                answers.append(await self._post(text + "\nx" * 8, room=1))
                if _used(answers[-1], "prompt_tokens") <= read:  # a longer question would have counted for more
                    advice = "give it a longer context, as with OLLAMA_CONTEXT_LENGTH"
                    found = Completion(failure=f"the server read only {read:,} tokens of the question; {advice}")
        except openai.APIStatusError as error:
            answers.append(None)
            found = Completion(failure=self._cause(error), is_filtered=bool(FILTERED.search(str(error.body))))
            if error.status_code not in ABOUT_ONE_REQUEST and not found.is_filtered:
                raise RewardError(f"{self._url} refused to judge: {found.failure}{self._advice(error)}") from None
        except openai.APIConnectionError as error:
            raise RewardError(f"cannot reach {self._url}: {self._scrubbed(str(error.__cause__ or error))}") from None
        used = {name: sum(_used(each, name) for each in answers) for name in ("prompt_tokens", "completion_tokens")}
        return replace(found, requests=len(answers), **used)  # type: ignore[arg-type]

    async def _post(self, content: object, room: int | None) -> Any:
        """Send one turn, since some templates drop a system turn. Returns the answer's JSON, or else its text.

        If the server refuses a field that Tiller added, the request is sent again without it.
        """
        limit = self._limit
        own = {**self._defaults, **({limit: room} if self._options.keys().isdisjoint(LIMITS) else {})}
        given = {limit if name == LIMITS[0] else name: value for name, value in self._options.items()}
        fields = {name: value for name, value in (own | given).items() if value is not None}
        body = {"model": self._model, "messages": [{"role": "user", "content": content}], **fields}
        try:
            answer = await self._client.post("/chat/completions", body)
        except openai.APIStatusError as error:
            said = f"{error.param} {client.words_of(error)}" if error.status_code in ABOUT_ONE_REQUEST else ""
            named = {name for name in fields if name in said}
            if LIMITS[0] in named and (error.param == LIMITS[0] or LIMITS[1] in said):
                self._limit = LIMITS[1]
            elif limit in named - given.keys():  # more than the model's context leaves
                room = None
            elif "temperature" in named - given.keys():
                self._defaults = {}
            else:
                raise
            return await self._post(content, room)
        with suppress(ValueError, RecursionError):
            return json.loads(answer)
        return answer

    def _read(self, answer: Any) -> Completion:
        try:
            choice = answer["choices"][0]
            ending, message = choice.get("finish_reason"), choice.get("message") or {}
            text = _text_of(message.get("content"))
        except (AttributeError, LookupError, TypeError):
            return Completion(failure=f"its answer was no chat completion: {brief(self._scrubbed(str(answer)), 200)}")
        if ending == "content_filter" or (message.get("refusal") and not text):
            return Completion(failure="its content filter refused the question", is_filtered=True)
        if ending in ("length", "model_length", "error", "abort"):
            return Completion(failure=CUT_ANSWER if "length" in ending else f"its answer ended with {ending!r}")
        return Completion(self._scrubbed(text)) if text.strip() else Completion(failure="its answer was empty")

    def _cause(self, error: openai.APIStatusError) -> str:
        return f"status {error.status_code}, {brief(self._scrubbed(client.words_of(error)), 300)}"

    def _advice(self, error: openai.APIStatusError) -> str:
        if error.status_code in (401, 403) and not self._key:
            return f"; no key was sent. Put one in OPENAI_API_KEY, and set OPENAI_BASE_URL={self._url} to send it there"
        return {
            401: "; put the right key in OPENAI_API_KEY",
            404: "; check the model's name, and that --endpoint is the base URL, which often ends in /v1",
            429: "; add credit" if client.SPENT in str(error.body) else "; wait, or lower --concurrency",
        }.get(error.status_code, "; give the address that it points to as --endpoint" * (error.status_code < 400))

    def _scrubbed(self, text: str) -> str:
        """A server may repeat the key. A very short one is a mere placeholder, and may be part of any word."""
        return _well_formed(text.replace(self._key, "[key]") if len(self._key) > 5 else text)


def _text_of(content: Any) -> str:
    """Some servers send a list of parts, with the model's reasoning among them."""
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict):
        return _text_of(content.get("text")) if content.get("type", "text") in ("text", "output_text") else ""
    return "" if content is None else str(content)


def _used(answer: Any, name: str) -> int:
    """Return a count of tokens from an answer's usage, or 0 if the server does not say."""
    try:
        return max(0, int(float(answer["usage"][name])))
    except (LookupError, TypeError, ValueError, OverflowError):
        return 0


def _may_be_cut(text: str, answer: Mapping[str, Any]) -> bool:
    """Ollama drops the start of a question that does not fit, and says nothing. Behind a proxy, the count shows it."""
    read = _used(answer, "prompt_tokens")
    is_ollama = answer.get("system_fingerprint") == "fp_ollama"
    return read >= FEWEST_TOKENS_CUT_TO and (is_ollama or read < max(len(text.split()), len(text) / 5))


def _content(request: ModelRequest) -> object:
    if not request.pictures:
        return _well_formed(request.text)
    parts: list[dict[str, Any]] = [{"type": "text", "text": _well_formed(request.system)}]
    for caption, picture in request.pictures:
        address = f"data:image/jpeg;base64,{b64encode(picture).decode()}"
        parts += [{"type": "text", "text": caption}, {"type": "image_url", "image_url": {"url": address}}]
    return [*parts, {"type": "text", "text": _well_formed(request.user)}]


def _well_formed(text: str) -> str:
    """JSON can carry half of a character, which no file or request can."""
    return text.encode(errors="replace").decode()
