"""The known formats. A file that is none of them is read by its columns' names."""

from collections.abc import Collection, Iterable
from itertools import islice

from tiller.feedback.files.rows import Row
from tiller.feedback.formats import arena, argilla, label_studio, open_webui, public_sets, sheet
from tiller.feedback.formats.format import Format

ROWS_THAT_SHOW_THE_FORMAT = 50
FORMATS: dict[str, Format] = {
    "Tiller's own sheet": sheet.SHEET,
    "a Label Studio export": label_studio.LABEL_STUDIO,
    "a flat Label Studio export": label_studio.LABEL_STUDIO_MIN,
    "an Argilla export": argilla.ARGILLA,
    "Open WebUI's feedback": open_webui.OPEN_WEBUI,
    "Open WebUI's chats": open_webui.OPEN_WEBUI_CHATS,
    "Chatbot Arena battles": arena.ARENA,
    "votes on a turn, as in MT-Bench": arena.MT_BENCH,
    "HelpSteer's ratings": public_sets.HELPSTEER,
    "HelpSteer 2's preferences": public_sets.HELPSTEER_2_PREFERENCES,
    "HelpSteer 3's preferences": public_sets.HELPSTEER_3_PREFERENCES,
    "HelpSteer 3's feedback": public_sets.HELPSTEER_3_FEEDBACK,
    "HelpSteer 3's edits": public_sets.HELPSTEER_3_EDITS,
    "HelpSteer 3's edit quality": public_sets.HELPSTEER_3_EDIT_QUALITY,
    "SHP": public_sets.SHP,
    "PKU-SafeRLHF": public_sets.SAFE_RLHF_WHOLE,
    "one of PKU-SafeRLHF's preferences": public_sets.SAFE_RLHF,
    "ms-swift's pairs": public_sets.SWIFT_PAIRS,
    "Prodigy's answers on a fault": public_sets.PRODIGY_FAULTS,
    "Prodigy's answers": public_sets.PRODIGY,
    "summarize-from-feedback's comparisons": public_sets.SUMMARY_COMPARISONS,
    "summarize-from-feedback's ratings": public_sets.SUMMARY_RATINGS,
    "UltraChat": public_sets.ULTRACHAT,
}


def recognise(rows: Iterable[Row], named: Collection[str]) -> str | None:
    head = list(islice(rows, ROWS_THAT_SHOW_THE_FORMAT))
    possible = {name: form for name, form in FORMATS.items() if form.unless_named not in named}
    return next((name for name, form in possible.items() if any(form.matches(row.cells) for row in head)), None)
