"""Replies as the backbone sees them, with a cache on disk for a backbone that does not change."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

import torch
from torch import Tensor

from tiller import ranks
from tiller.feedback.records import Reply, as_episode, content_key
from tiller.language.reward.backbones.base import Backbone, Encoded
from tiller.language.reward.readout import ReplyFeatures
from tiller.runs.databases import why_not_writable
from tiller.runs.files import cache_folder

MOST_CACHED_BYTES = 10**9


class FeatureReader:
    """Tokenises replies once, and runs the backbone on any of them.

    For a `gated` model it also reads each prompt with no reply, which is what the gate sees.
    """

    def __init__(self, backbone: Backbone, replies: Sequence[Reply], gated: bool) -> None:
        replies = list(map(as_episode, replies)) if backbone.reads_episodes else replies
        prompts = list(dict.fromkeys(reply.prompt for reply in replies)) if gated else []
        encoded = backbone.encode([*replies, *(Reply(prompt, "") for prompt in prompts)])
        alone = dict(zip(prompts, encoded[len(replies) :], strict=True))
        self.backbone, self._gated, self.encoded = backbone, gated, encoded[: len(replies)]
        self._prompts = [alone[reply.prompt] for reply in replies] if gated else []
        self._log_lengths = torch.tensor([float(reply.length) for reply in replies]).log1p()[:, None]

    def read(
        self, rows: Sequence[int] | None = None, label: str | None = None, cached: bool = False, own: bool = False
    ) -> ReplyFeatures:
        """Return the features of the replies with these numbers, or by default of all.

        `cached` uses the cache on disk. `label` and `own` are as for `Backbone.features`.
        """
        rows = range(len(self.encoded)) if rows is None else rows
        # Ranks would disagree about what their caches lack.
        compute = _cached_features if cached and ranks.count == 1 else partial(Backbone.features, own=own)

        def features(encoded: Sequence[Encoded]) -> Tensor:
            distinct = {each: at for at, each in enumerate(dict.fromkeys(encoded))}
            if not distinct:
                return torch.zeros(0, self.backbone.width)
            found = compute(self.backbone, list(distinct), label)
            return found if len(distinct) == len(encoded) else found[[distinct[each] for each in encoded]]

        replies = [self.encoded[row] for row in rows]
        prompts = [self._prompts[row] for row in rows] if self._gated else []
        if torch.is_grad_enabled():  # the gate does not tune the backbone
            with torch.no_grad():
                context = features(prompts)
            found = features(replies)
        else:
            found, context = features(replies + prompts).split([len(replies), len(prompts)])
        return ReplyFeatures(
            found, context if self._gated else torch.zeros(len(rows), 0), self._log_lengths[list(rows)]
        )


def _cached_features(backbone: Backbone, encoded: Sequence[Encoded], label: str | None) -> Tensor:
    """The key is a digest of the weights and the tokens, so no text is stored. A cache that fails is done without."""
    digest = hashlib.blake2b(f"{backbone.kind} {backbone.compute.precision}".encode())
    for weight in backbone.weights:
        digest.update(weight.detach().flatten()[:: max(1, weight.numel() // 4093)].float().cpu().numpy().tobytes())
    keys = [content_key([digest.hexdigest(), *prefix, *tail, rest]) for prefix, tail, *rest in encoded]
    path = cache_folder() / "features-1.db"
    if why_not_writable(path):
        return backbone.features(encoded, label)
    features, missing = torch.empty(len(keys), backbone.width), set(range(len(keys)))

    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as cache:
        for at, key in enumerate(keys):
            for (stored,) in cache.execute("SELECT vector FROM features WHERE key = ?", [key]):
                features[at] = torch.frombuffer(bytearray(stored), dtype=torch.float32)
                missing.remove(at)
    if new := sorted(missing):
        features[new] = backbone.features([encoded[at] for at in new], label)
        with suppress(sqlite3.Error, OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as cache, cache:
                cache.execute("CREATE TABLE IF NOT EXISTS features (key TEXT UNIQUE, vector BLOB)")
                rows = ((keys[at], features[at].numpy().tobytes()) for at in new)
                cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
                room = MOST_CACHED_BYTES // (4 * backbone.width)
                cache.execute("DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?", [room])
    return features
