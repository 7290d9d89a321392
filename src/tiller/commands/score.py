"""`tiller score`."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.commands.inputs import read_input, sources
from tiller.commands.result import Result
from tiller.commands.rewards import open_reward_model
from tiller.errors import TillerError, brief
from tiller.feedback.records import plain
from tiller.feedback.text_rows import CHOSEN, COLUMNS, REJECTED, read_pair, read_reply
from tiller.reward.assessment import assess
from tiller.runs.files import atomic
from tiller.runs.summary import aligned, as_text, show
from tiller.settings.rewards import Score

ROWS_PRINTED = 20


def main(settings: Score) -> Result:
    out = Path(settings.out).expanduser() if settings.out else None
    if out and out.exists():
        raise TillerError(f"{out} exists; choose another --out")
    rows = read_input(None, "data", sources(settings.data), COLUMNS)
    pairs = {at: read_pair(row) for at, row in enumerate(rows) if row.find(*CHOSEN, *REJECTED)}
    about = [pairs[at].items if at in pairs else (read_reply(row),) for at, row in enumerate(rows)]
    items = list({item.key: item for each in about for item in each}.values())
    model = open_reward_model(str(settings.reward), settings)
    reward = dict(zip((item.key for item in items), model._rewards(items, "scoring"), strict=True))

    scored: list[dict[str, Any]] = [
        {"row": number, "prompt": plain(item.prompt), "reply": item.text, "score": reward[item.key]}
        for number, each in enumerate(about, 1)
        for item in each
    ]
    if out:
        with atomic(out) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in scored), encoding="utf-8")
    figures = {"replies": len(scored), "mean": fmean(line["score"] for line in scored)}
    figures |= assess(list(pairs.values()), reward)
    table = [("row", "score", "reply")]
    table += [(str(line["row"]), show(line["score"]), brief(line["reply"])) for line in scored[:ROWS_PRINTED]]
    more = ["…  --out FILE or --json gives every score"] if len(scored) > ROWS_PRINTED and not out else []
    text = "\n".join([aligned(table), *more, "", as_text(figures)])
    return Result({**figures, "scores": [line["score"] for line in scored]}, text)
