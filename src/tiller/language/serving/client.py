"""A reward that `tiller serve` offers at a URL."""

import json
import os
from typing import Any
from urllib.parse import parse_qs, urlsplit

from tiller import background
from tiller.errors import RewardError, brief
from tiller.language.reward.terms import ReplyBatch, Scored, joined
from tiller.runs.models import is_url
from tiller.web.app import MOST_BYTES

ROUTE = "/api/score"


def without_token(setting: Any) -> Any:
    """Strip the access token from any URL in a setting, so that a run may record it."""
    if isinstance(setting, list):
        return list(map(without_token, setting))
    return setting.partition("#")[0] if is_url(setting) else setting


class RemoteReward:
    """Scores replies by posting them to `tiller serve`. A batch that is too large is sent in halves."""

    def __init__(self, url: str) -> None:
        from tiller.web.client import Client  # openai takes a second to import

        base = without_token(url).rstrip("/").removesuffix(ROUTE)
        token = parse_qs(urlsplit(url).fragment).get("token", [os.environ.get("TILLER_TOKEN", "")])[0]
        self._url, self._client = base + ROUTE, Client(base, token, is_openais=False)

    def __call__(self, batch: ReplyBatch) -> Scored:
        return self.score([reply.as_json() for reply in batch.replies])

    def score(self, rows: list[dict[str, Any]]) -> Scored:
        if len(json.dumps({"rows": rows})) > MOST_BYTES and len(rows) > 1:
            return joined([self.score(rows[: len(rows) // 2]), self.score(rows[len(rows) // 2 :])])
        try:
            answer = json.loads(self._post(rows))
            scores: list[float | None] = [float(score) for score, _ in zip(answer["scores"], rows, strict=True)]
            return Scored(scores, {name: float(value) for name, value in answer.get("out_of_distribution", {}).items()})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RewardError(f"{self._url} did not give a score for each reply; is it `tiller serve`?") from None

    def _post(self, rows: list[dict[str, Any]]) -> str:
        import openai

        from tiller.web.client import words_of

        try:
            return background.submit(self._client.post(ROUTE, {"rows": rows})).result()
        except openai.APIStatusError as error:
            cause = f"status {error.status_code}, {brief(words_of(error), 300)}"
            if error.status_code == 401:
                cause = "it needs its token, so set TILLER_TOKEN to that"
            raise RewardError(f"{self._url} refused to score: {cause}") from None
        except openai.APIConnectionError as error:
            raise RewardError(f"cannot reach {self._url}: {error.__cause__ or error}") from None
