"""Replies as the backbone sees them, with a cache on disk for a backbone that does not change."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor

from tiller import ranks
from tiller.feedback.records import Reply, content_key
from tiller.language.backbone import Backbone
from tiller.language.packing import Branch
from tiller.language.readout import Reading

MOST_CACHED_BYTES = 10**9


class Reader:
    def __init__(self, backbone: Backbone, replies: Sequence[Reply], gated: bool) -> None:
        self._backbone, self.branches = backbone, backbone.encode(replies)
        self._prompts = backbone.encode([Reply(reply.prompt, "") for reply in replies]) if gated else []
        self._log_lengths = torch.tensor([float(reply.length) for reply in replies]).log1p()[:, None]

    def read(
        self, rows: Sequence[int] | None = None, label: str | None = None, cached: bool = False, own: bool = False
    ) -> Reading:
        rows = range(len(self.branches)) if rows is None else rows
        # Ranks would disagree about what their caches lack.
        compute = _cached_features if cached and ranks.count == 1 else partial(Backbone.features, own=own)

        def features(branches: Sequence[Branch]) -> Tensor:
            distinct = {branch: at for at, branch in enumerate(dict.fromkeys(branches))}
            if not distinct:
                return torch.zeros(0, self._backbone.width)
            found = compute(self._backbone, list(distinct), label).cpu()
            return found[[distinct[branch] for branch in branches]]

        with torch.no_grad():
            context = features([self._prompts[row] for row in rows]) if self._prompts else torch.zeros(len(rows), 0)
        return Reading(features([self.branches[row] for row in rows]), context, self._log_lengths[list(rows)])


def _cached_features(backbone: Backbone, branches: Sequence[Branch], label: str | None) -> Tensor:
    """The key is a digest of the weights and the tokens, so no text is stored. A cache that fails is done without."""
    digest = hashlib.blake2b(backbone.compute.precision.encode())
    for weight in backbone.model.parameters():
        digest.update(weight.detach().flatten()[:: max(1, weight.numel() // 4093)].cpu().numpy().tobytes())
    keys = [content_key([digest.hexdigest(), *prefix, *tail]) for prefix, tail in branches]
    path = Path(os.environ.get("TILLER_CACHE") or user_cache_path("tiller"), "features-1.db")
    features, missing = torch.empty(len(keys), backbone.width), set(range(len(keys)))

    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as cache:
        for at, key in enumerate(keys):
            for (stored,) in cache.execute("SELECT vector FROM features WHERE key = ?", [key]):
                features[at] = torch.frombuffer(bytearray(stored), dtype=torch.float32)
                missing.remove(at)
    if new := sorted(missing):
        features[new] = backbone.features([branches[at] for at in new], label).cpu()
        with suppress(sqlite3.Error, OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path)) as cache, cache:
                cache.execute("CREATE TABLE IF NOT EXISTS features (key TEXT UNIQUE, vector BLOB)")
                rows = ((keys[at], features[at].numpy().tobytes()) for at in new)
                cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
                room = MOST_CACHED_BYTES // (4 * backbone.width)
                cache.execute("DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?", [room])
    return features
