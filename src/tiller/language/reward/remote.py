"""A reward that `tiller serve` offers at a URL."""

import json
import os
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

from tiller.errors import RewardError
from tiller.language.reward.terms import Batch, Scored, joined
from tiller.runs.models import is_url
from tiller.web.access import MOST_BYTES

ROUTE = "/api/score"
SECONDS_TO_ANSWER = 600
SECONDS_BEFORE_RETRIES = 0.5, 2.0


def without_token(setting: Any) -> Any:
    """A setting as a run may record it."""
    if isinstance(setting, list):
        return list(map(without_token, setting))
    return setting.partition("#")[0] if is_url(setting) else setting


class RemoteReward:
    def __init__(self, url: str) -> None:
        self._url = without_token(url).rstrip("/").removesuffix(ROUTE) + ROUTE
        self._token = parse_qs(urlsplit(url).fragment).get("token", [os.environ.get("TILLER_TOKEN")])[0]

    def __call__(self, batch: Batch) -> Scored:
        return self.score([reply.as_json() for reply in batch.replies])

    def score(self, rows: list[dict[str, Any]]) -> Scored:
        body = json.dumps({"rows": rows}).encode()
        if len(body) > MOST_BYTES and len(rows) > 1:
            return joined([self.score(rows[: len(rows) // 2]), self.score(rows[len(rows) // 2 :])])
        try:
            answer = json.loads(self._post(body))
            scores: list[float | None] = [float(score) for score, _ in zip(answer["scores"], rows, strict=True)]
            return Scored(scores, {name: float(value) for name, value in answer.get("out_of_distribution", {}).items()})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RewardError(f"{self._url} did not give a score for each reply; is it `tiller serve`?") from None

    def _post(self, body: bytes) -> bytes:
        request = Request(self._url, body, {"Content-Type": "application/json"})
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        waits = list(SECONDS_BEFORE_RETRIES)
        while True:
            try:
                with urlopen(request, timeout=SECONDS_TO_ANSWER) as response:
                    return bytes(response.read())
            except HTTPError as error:
                if error.code < 500 or not waits:
                    raise RewardError(f"{self._url} refused to score: {_cause(error)}") from None
            except (OSError, HTTPException) as error:
                if not waits:
                    raise RewardError(f"cannot reach {self._url}: {getattr(error, 'reason', error)}") from None
            time.sleep(waits.pop(0))


def _cause(error: HTTPError) -> str:
    if error.code == 401:
        return "it needs its token, so set TILLER_TOKEN to that"
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(error.read())["error"])
    return f"status {error.code}"
