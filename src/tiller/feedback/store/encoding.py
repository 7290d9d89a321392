"""Items and judgements as the rows of a store."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from tiller.feedback.arrays import packed, unpacked
from tiller.feedback.records import Clip, Item, Judgement, Reply, content_key, labeller_key

COLUMNS = "kind, items, value, labeller, given_by, time, source, licence, metadata"
_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_as_ascii_json = json.JSONEncoder(check_circular=False).encode


def item_row(item: Item) -> tuple[str, int, str, bytes | None, bytes | None]:
    if isinstance(item, Reply) and item.is_plain:  # the usual case, which needs no dictionary
        return (
            item.key,
            len(item.text),
            f'{{"prompt": {_as_json(item.prompt)}, "reply": {_as_json(item.text)}}}',
            None,
            None,
        )
    if isinstance(item, Reply):
        return item.key, item.length, _as_json(item.as_json()), None, None
    (seen, observations), (done, actions) = packed(item.observations), packed(item.actions)
    content = {"observations": seen, "actions": done, "terminated": bool(item.terminated), "episode": item.episode}
    return item.key, item.length, _as_json(content), observations, actions


def item_from(text: str, observations: bytes, actions: bytes) -> Item:
    content = json.loads(text)
    if "reply" in content:
        return Reply.from_json(content)
    steps = unpacked(content["observations"], observations), unpacked(content["actions"], actions)
    return Clip(*steps, content["terminated"], content["episode"])


def judgement_row(judgement: Judgement[Any], time_now: str) -> tuple[str, ...]:
    """Its `vote_key`, and then its `COLUMNS`."""
    keys, value, origin = [item.key for item in judgement.items], _as_ascii_json(judgement.value), judgement.origin
    terms = origin.labeller, origin.given_by, origin.time or time_now, origin.source, origin.licence
    metadata = _as_ascii_json(judgement.metadata) if judgement.metadata else "{}"
    return (
        vote_key(judgement.kind, keys, value, origin.labeller),
        judgement.kind,
        '["' + '", "'.join(keys) + '"]',
        value,
        *terms,
        metadata,
    )


def vote_key(kind: str, keys: Sequence[str], value: str, labeller: str) -> str:
    """Return a key that every copy of a vote shares, whatever its order of sides, time, scale and format."""
    swapped = kind == "preference" and keys[0] > keys[1]
    parts = kind, *(reversed(keys) if swapped else keys), _verdict(value, swapped), labeller_key(labeller)
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=16).hexdigest()


@lru_cache(1024)
def _verdict(value: str, swapped: bool) -> str:
    verdict = json.loads(value, parse_int=float)
    verdict.pop("scale", None)
    if swapped and verdict["first_wins"] is not None:
        verdict["first_wins"] = 1 - verdict["first_wins"]
    return json.dumps(verdict, sort_keys=True)


def question_key(topic: str, kind: str, keys: Sequence[str], context: Mapping[str, Any]) -> str:
    """Identify a question, so that a store holds it once.

    The other columns of its row do not count. Of its objectives, only the names of those to rate do.
    """
    names = {"objectives": sorted(context["objectives"])} if kind == "rating" and "objectives" in context else {}
    asked = {name: value for name, value in context.items() if name not in ("metadata", "objectives")}
    return content_key([topic, kind, keys, asked | names])


def now() -> str:
    """Return the time as a store records it: ISO 8601 in UTC, to the second."""
    return datetime.now(UTC).isoformat(timespec="seconds")
