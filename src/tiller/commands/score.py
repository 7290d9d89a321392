"""`tiller score`."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.commands.judgements import read_feedback
from tiller.commands.loading import open_reward
from tiller.commands.result import Result
from tiller.errors import TillerError, brief
from tiller.feedback.records import Clip, Reply
from tiller.reward.assessment import assess, predictions
from tiller.reward.blend import Blend, spread
from tiller.reward.evidence import distinct_items
from tiller.runs.files import atomic
from tiller.runs.summary import aligned, as_text, show
from tiller.settings.rewards import Score

ROWS_PRINTED = 20


def main(settings: Score) -> Result:
    out = Path(settings.out).expanduser() if settings.out else None
    if out and out.exists():
        raise TillerError(f"{out} exists; choose another --out")
    blend = Blend.asked(vars(settings))
    model: Any = open_reward(settings.reward, settings, blend)
    is_text = hasattr(model, "_readout")
    judgements: list[Any] = read_feedback(None, "data", settings, Reply if is_text else Clip, keep_unjudged=True)
    items = distinct_items(judgements)
    if is_text:
        names, scores = model._readout.head.names, model._scores(items, "scoring")
    else:
        from tiller.commands.agents import require_clips

        require_clips(judgements, model._network.observations, model._network.actions)
        names, scores = model._network.head.names, model._network.clip_scores(items, model._fixed)

    columns = {"score": blend.of(scores.total).tolist()}
    if len(scores.total) > 1:
        columns["uncertainty"] = spread(scores.total).tolist()
    if len(names) > 1:
        for part in "objectives", "weights":
            columns[part] = [dict(zip(names, row, strict=True)) for row in getattr(scores, part).mean(0).tolist()]
    found = {item.key: {name: values[at] for name, values in columns.items()} for at, item in enumerate(items)}
    rows = {each.where: each.items for each in reversed(judgements)}  # a row that says several things is scored once
    scored = [
        {"row": number, **item.as_json(), **found[item.key]}
        for number, about in enumerate(reversed(rows.values()), 1)
        for item in about
    ]
    if out:
        with atomic(out) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in scored), encoding="utf-8")

    figures = {"scored": len(scored), "mean": fmean(line["score"] for line in scored)}
    figures |= assess([each for each in judgements if each.kind != "demonstration"], predictions(items, names, scores))
    more = ["…  --out FILE or --json gives every score"] if len(scored) > ROWS_PRINTED and not out else []
    text = "\n".join([_table(scored[:ROWS_PRINTED]), *more, "", as_text(figures)])
    every = {"scores" if name == "score" else name: [line[name] for line in scored] for name in columns}
    return Result(figures | every, text)


def _table(lines: list[dict[str, Any]]) -> str:
    def cells(line: dict[str, Any]) -> dict[str, str]:
        parts = {
            name: f"{value:.2f} × {line['weights'][name]:.2f}" for name, value in line.get("objectives", {}).items()
        }
        item = (
            {"reply": brief(line["reply"], 60)}
            if "reply" in line
            else {"observations": brief(line["observations"], 60)}
        )
        return {name: show(line[name]) for name in ("row", "score", "uncertainty") if name in line} | parts | item

    return aligned([list(cells(lines[0])), *(list(cells(line).values()) for line in lines)])
