"""An HTTP client that waits out throttling, and tells a server no more than is meant for it."""

import os
from typing import Any
from urllib.parse import urlsplit

import openai

RETRIES, RETRIES_AT_FIRST = 14, 2
"""The client doubles its wait up to 8 s, or waits as the server says, and so outlasts a limit by the minute."""
SECONDS_TO_ANSWER = 600
SPENT = "insufficient_quota"
"""OpenAI says this with the status of throttling."""
PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


def openai_key_for(url: str) -> str:
    """OPENAI_API_KEY, if it is meant for this server: OpenAI's own, or else the one that OPENAI_BASE_URL names."""
    theirs, ours = map(urlsplit, (os.environ.get("OPENAI_BASE_URL", "").strip(), url))
    is_openais = ours.scheme == "https" and f".{ours.netloc.lower()}".endswith(".api.openai.com")
    is_named = (theirs.scheme, theirs.netloc.lower()) == (ours.scheme, ours.netloc.lower())
    return os.environ.get("OPENAI_API_KEY", "").strip() if is_named or (is_openais and not theirs.netloc) else ""


class Client:
    """Posts JSON to an OpenAI-compatible server, with the `openai` library's retries.

    A wrong address fails quickly. Once the server has answered in any way, a request is tried `retries` more times.
    The library adds an organisation, a project and more from the environment, which are sent only if `is_openais`.
    """

    def __init__(self, url: str, key: str, is_openais: bool, retries: int = RETRIES) -> None:
        async def keep_plain_headers(request: Any) -> None:
            for name in set(request.headers) - PLAIN_HEADERS:
                del request.headers[name]
            if key:
                request.headers["Authorization"] = f"Bearer {key}"

        async def give_up_on_a_spent_quota(response: Any) -> None:
            if response.status_code == 429 and SPENT.encode() in await response.aread():
                response.headers["x-should-retry"] = "false"

        hooks: dict[str, Any] = {
            "request": [] if is_openais else [keep_plain_headers],
            "response": [give_up_on_a_spent_quota],
        }
        transport = openai.DefaultAsyncHttpxClient(follow_redirects=False, event_hooks=hooks)
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=key or "none", timeout=SECONDS_TO_ANSWER, http_client=transport
        )
        self.is_reached, self._retries = False, retries

    async def post(self, route: str, body: dict[str, Any]) -> str:
        """Return the text of the answer. Raises the library's `APIStatusError` or `APIConnectionError`."""
        is_first = not self.is_reached
        sender = self._client.with_options(max_retries=RETRIES_AT_FIRST if is_first else self._retries)
        try:
            answer = await sender.post(route, cast_to=str, body=body)
        except openai.APIStatusError as error:
            self.is_reached = True
            if is_first and (error.status_code == 429 or error.status_code >= 500):
                return await self.post(route, body)
            raise
        self.is_reached = True
        return answer


def words_of(error: openai.APIStatusError) -> str:
    """Return the message in a server's refusal."""
    return str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body)
