"""`tiller score`."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from tiller.commands import domains
from tiller.console import notice
from tiller.errors import TillerError, brief
from tiller.feedback.mapping.names import METADATA_PREFIX, UNJUDGED
from tiller.feedback.records import OVERALL, Item, Judgement, Reply
from tiller.feedback.splits import fingerprints
from tiller.monitoring.summary import aligned, as_text, show
from tiller.result import Result
from tiller.reward.aggregation import Aggregation, ensemble_std
from tiller.reward.dataset import distinct_items
from tiller.reward.evaluation.assessment import Predictions, assess, predictions
from tiller.reward.rejection_sampling import kept_rows
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.runs.models import locate_model, names_a_model
from tiller.settings.common import is_judging_model
from tiller.settings.options import as_list
from tiller.settings.rewards import Score

ROWS_PRINTED = 20


def main(settings: Score) -> Result:
    out = Path(settings.out).expanduser() if settings.out else None
    if out and out.exists():
        raise TillerError(f"{out} exists; choose another --out")
    selects = settings.keep == "best" or settings.min_score is not None
    if selects and not out:
        raise TillerError("--keep and --min-score write the replies that they keep, so give --out FILE")
    if selects and out and out.suffix.lower() not in (".jsonl", ".json"):
        raise TillerError(f"--out {out} will hold JSON Lines, so its name should end in .jsonl for sft to read it")
    judgements, columns, predicted, usage = (_by_a_model if names_a_model(settings.reward) else _by_terms)(settings)
    items = distinct_items(judgements)
    found = {item.key: {name: values[at] for name, values in columns.items()} for at, item in enumerate(items)}
    rows: dict[str, list[Judgement[Any]]] = defaultdict(list)
    for each in judgements:
        rows[each.where].append(each)
    listed = [(number, own[0], item) for number, own in enumerate(rows.values(), 1) for item in _items_once(own)]
    scored = [
        _with_metadata({"row": number, **item.as_json(), **found[item.key]}, judgement.metadata)
        for number, judgement, item in listed
    ]
    scores = {key: each["score"] for key, each in found.items() if each["score"] is not None}
    if not scores:
        raise TillerError("the reward applied to none of the replies")
    given = [line["score"] for line in scored if line["score"] is not None]
    figures: dict[str, Any] = {"scored": len(given), "mean": fmean(given), **usage}
    if len(given) < len(scored):
        figures["skipped"] = len(scored) - len(given)
    written = scored
    if selects:
        by_a_judging_model = any(map(is_judging_model, as_list(settings.reward)))
        written = kept_rows(judgements, scores, settings.keep == "best", settings.min_score, by_a_judging_model)
        figures |= {"kept": len(written), "mean_kept": fmean(line["score"] for line in written)}
    if out:
        with atomic(out, new=True) as draft:
            draft.write_text("".join(json.dumps(line) + "\n" for line in written), encoding="utf-8")

    tested = [each for each in judgements if all(item.key in scores for item in each.items)]
    figures |= assess([each for each in tested if each.kind not in ("demonstration", UNJUDGED)], predicted)
    more = ["…  --out FILE or --json gives every score"] if len(scored) > ROWS_PRINTED and not out else []
    table = [_cells(line, item) for line, (*_, item) in zip(scored[:ROWS_PRINTED], listed, strict=False)]
    text = "\n".join([aligned([list(table[0]), *(list(row.values()) for row in table)]), *more, "", as_text(figures)])
    every = {"scores" if name == "score" else name: [line[name] for line in scored] for name in columns}
    return Result(figures | every, text)


class ScoredFeedback(NamedTuple):
    judgements: Sequence[Judgement[Any]]
    columns: Mapping[str, Sequence[Any]]
    """The "score" and what goes with it, for each of the distinct items."""
    predicted: Predictions
    usage: Mapping[str, Any]


def _by_a_model(settings: Score) -> ScoredFeedback:
    name, aggregation = str(settings.reward), Aggregation.asked(vars(settings))
    domain = domains.of_reward(name)
    settings.require_applicable("domain", domain.name, f"a reward model for {domain.name}")
    model = domain.load_reward(name, settings, aggregation)
    judgements = domain.read_feedback(None, "data", settings, keep_unjudged=True)
    model.check(judgements)
    _say_if_seen(judgements, locate_model(name, "reward")[1])
    items = distinct_items(judgements)
    names, scores = model.objective_names, model.scores(items, "scoring")

    columns = {"score": aggregation.of(scores.total).tolist()}
    if len(scores.total) > 1:
        columns["uncertainty"] = ensemble_std(scores.total).tolist()
    if len(names) > 1:
        for part in "objectives", "weights":
            columns[part] = [dict(zip(names, row, strict=True)) for row in getattr(scores, part).mean(0).tolist()]
    return ScoredFeedback(judgements, columns, predictions(items, names, scores), {})


def _by_terms(settings: Score) -> ScoredFeedback:
    """A function, a check, a judging model or a server."""
    from tiller.language.reward.opening import open_terms
    from tiller.language.reward.terms import usage_of
    from tiller.language.reward.unfitted import UnfittedReward

    terms = open_terms(settings.reward, (), settings, Aggregation.asked(vars(settings)))
    judgements = domains.text().read_feedback(None, "data", settings, keep_unjudged=True)
    items, reward = distinct_items(judgements), UnfittedReward(terms)
    reward.check(judgements)
    scores = reward.where_it_applies(items, "scoring")
    predicted = {item.key: score for item, score in zip(items, scores, strict=True) if score is not None}
    return ScoredFeedback(judgements, {"score": scores}, {OVERALL: predicted}, usage_of(terms))


def _items_once(judgements: Sequence[Judgement[Any]]) -> list[Item]:
    """A row that says several things of one item is scored once."""
    first = list(judgements[0].items)
    return first + [item for item in distinct_items(judgements) if item.key not in {each.key for each in first}]


def _with_metadata(line: dict[str, Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    taken = {*line, "reply", "uncertainty", "objectives", "weights"}
    return line | {METADATA_PREFIX + name if name in taken else name: value for name, value in metadata.items()}


def _say_if_seen(judgements: Sequence[Judgement[Any]], run: Run | None) -> None:
    seen = set(((run.read("seen") if run else None) or {}).get("families", ()))
    judged = [each for each in judgements if each.kind not in ("demonstration", UNJUDGED)]
    if count := sum(not seen.isdisjoint(fingerprints(each)) for each in judged):
        notice(f"{count} of {len(judged)} judgements overlap the model's training data, so its accuracy is flattered.")


def _cells(line: Mapping[str, Any], item: Item) -> dict[str, str]:
    """A row of the printed table, by its headings."""
    cells = {name: show(line[name]) for name in ("row", "score", "uncertainty") if name in line}
    cells |= {name: f"{value:.2f} × {line['weights'][name]:.2f}" for name, value in line.get("objectives", {}).items()}
    if isinstance(item, Reply):
        return cells | {"reply": brief(item.in_words, 60)}
    return cells | {"observations": brief(line["observations"], 60)}
