"""The route of `tiller serve`. Requests that arrive while the model is busy are scored together."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict

from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.parsing.text import exact_reply, read_reply
from tiller.feedback.records import Reply
from tiller.language.reward.model import TextRewardModel, as_replies
from tiller.language.serving.client import ROUTE
from tiller.web.app import new_app

MOST_REPLIES = 10_000
ScoreResponse = dict[str, Any]


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[dict[str, Any]] | None = None
    prompts: list[Any] | None = None
    completions: list[Any] | None = None

    def replies(self) -> list[Reply]:
        if (self.rows is None) == (self.completions is None):
            raise TillerError("send either 'prompts' and 'completions', or 'rows'")
        if len(self.rows or self.completions or []) > MOST_REPLIES:
            raise TillerError(f"a request may hold at most {MOST_REPLIES:,} replies")
        if self.completions is not None:
            return as_replies([""] * len(self.completions) if self.prompts is None else self.prompts, self.completions)
        rows = (Row(f"row {number}", cells) for number, cells in enumerate(self.rows or [], 1))
        return [
            exact_reply(row, row.cells) if {"prompt", "reply"} <= row.cells.keys() else read_reply(row) for row in rows
        ]


class Batcher:
    """Scores the replies of concurrent requests in one pass of the model, and `counts` what it has served."""

    def __init__(self, model: TextRewardModel) -> None:
        self._model, self._turn = model, asyncio.Lock()
        self._waiting: list[tuple[Sequence[Reply], asyncio.Future[ScoreResponse | TillerError]]] = []
        self.counts = {"requests": 0, "replies": 0, "batches": 0}

    async def score(self, replies: Sequence[Reply]) -> ScoreResponse:
        future: asyncio.Future[ScoreResponse | TillerError] = asyncio.get_running_loop().create_future()
        self._waiting.append((replies, future))
        async with self._turn:
            if not future.done():
                taken, self._waiting = self._waiting, []
                try:
                    answers = await asyncio.to_thread(self._together, [each for each, _ in taken])
                except RuntimeError as error:  # such as a lack of memory
                    answers = [TillerError(f"the model failed: {error}")] * len(taken)
                for (_, waiting), answer in zip(taken, answers, strict=True):
                    waiting.set_result(answer)
        if isinstance(outcome := future.result(), TillerError):
            raise outcome
        return outcome

    def _together(self, requests: Sequence[Sequence[Reply]]) -> list[ScoreResponse | TillerError]:
        model, sizes = self._model, [len(replies) for replies in requests]
        try:
            scores = model.scores([reply for replies in requests for reply in replies])
        except TillerError as error:  # one bad request must not fail the others
            return [error] if len(requests) == 1 else [self._together([each])[0] for each in requests]
        for name, count in ("requests", len(sizes)), ("replies", sum(sizes)), ("batches", 1):
            self.counts[name] += count
        parts = zip(model.aggregation.of(scores.total).split(sizes), scores.objectives.split(sizes, 1), strict=True)
        doubts = model.readout.fitted_range.out_of_distribution
        return [{"scores": own.tolist(), "out_of_distribution": doubts(objectives)} for own, objectives in parts]


def make_app(batcher: Batcher) -> FastAPI:
    """Make the web application whose one route scores replies through the `batcher`."""
    app = new_app()

    @app.post(ROUTE)
    async def score(sent: ScoreRequest) -> Response:
        replies = sent.replies()
        return JSONResponse(await batcher.score(replies) if replies else {"scores": []})

    return app
