"""`tiller audit`."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tiller.commands.judgements import read_feedback
from tiller.commands.loading import open_reward
from tiller.commands.result import Result
from tiller.errors import TillerError, brief
from tiller.feedback.records import OVERALL, Clip, Item, Reply, plain
from tiller.feedback.scales import on_one_scale
from tiller.reward.assessment import predictions
from tiller.reward.audit import Dossier, check_labellers, check_predictions, disputes, unseen_part
from tiller.reward.blend import Blend
from tiller.reward.evidence import distinct_items
from tiller.runs.diagnosis import of_accuracy
from tiller.runs.findings import about
from tiller.runs.folder import Run, locate_model
from tiller.runs.page import page_at, write_page
from tiller.runs.summary import as_rows
from tiller.settings.rewards import Audit

CLEARLY_SOUND = 0.65


def main(settings: Audit) -> Result:
    model = open_reward(settings.reward, settings, Blend.asked(vars(settings)))
    is_text, run = hasattr(model, "_readout"), locate_model(settings.reward, "reward")[1]
    subject = import_module(f"tiller.commands.auditing.{'text' if is_text else 'env'}").Subject(model, run, settings)
    if settings.data is None and is_text:
        raise TillerError("audit needs --data: feedback that the reward model was not fitted to")
    page = page_at(settings.out or (run.path if run else "."), "audit.html")

    dossier = Dossier()
    given: list[Any] = read_feedback(None, "data", settings, Reply if is_text else Clip, keep_unjudged=True)
    items, reward = distinct_items(given), {}
    if judgements := on_one_scale([each for each in given if each.kind != "demonstration"]):
        names, scores = subject.scores(given, items)
        predicted = predictions(items, names, scores)
        reward = dict(zip((item.key for item in items), model._blend.of(scores.total).tolist(), strict=True))
        seen = run and run.read("seen")
        held_out = unseen_part(dossier, judgements, set(seen["families"]) if seen else None)
        check_predictions(dossier, held_out, {**predicted, OVERALL: reward}, subject.log_odds)
        check_labellers(dossier, judgements)
    _recall_its_own_test(dossier, run)
    subject.examine(dossier, given, reward)

    disputed = [
        {"where": each.where, "gap": gap, **_sides(won, lost)} for gap, each, won, lost in disputes(judgements, reward)
    ]
    section = {
        "heading": "tiller audit",
        "tables": [("Figures", as_rows(dossier.figures))],
        "curves": [(title, image) for title, image in dossier.plots.items() if image],
        "pictures": dossier.pictures.items(),
        "texts": [("The judgements that the model disputes most", [_for_the_page(each) for each in disputed])],
    }
    write_page(page, f"Audit of {Path(settings.reward).name}", dossier.findings, [section])
    return Result({**dossier.figures, "disputed": disputed, "findings": dossier.findings, "report": str(page)})


def _recall_its_own_test(dossier: Dossier, run: Run | None) -> None:
    """A model that was fitted to noise can agree with other labels by luck."""
    accuracy = dossier.figures.get("accuracy_interval", [0])[0]
    with suppress(TillerError):
        if run and accuracy < CLEARLY_SOUND and not (dossier.has("chance_accuracy") or dossier.has("length_only")):
            own = [each for each in of_accuracy(run.read("result") or {}) if each["code"] == "chance_accuracy"]
            dossier.findings += about("In its own fit", own)


def _sides(won: Item, lost: Item) -> dict[str, Any]:
    if isinstance(won, Reply) and isinstance(lost, Reply):
        return {"prompt": plain(won.prompt), "chosen": won.text, "rejected": lost.text}
    return {name: brief(item.as_json()["observations"], 200) for name, item in (("chosen", won), ("rejected", lost))}


def _for_the_page(dispute: dict[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in dispute.items() if name not in ("where", "gap")}
    return {"judgement": f"{Path(dispute['where']).name}\nThe rejected one leads by {dispute['gap']:.3g}", **rest}
