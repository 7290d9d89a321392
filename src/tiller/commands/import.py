"""`tiller import`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiller.commands.critiques import Critiques
from tiller.commands.inputs import sources
from tiller.commands.judgements import stream
from tiller.commands.result import Result
from tiller.console import notice, progress
from tiller.errors import TillerError
from tiller.feedback.reading import Account, Instructions
from tiller.feedback.records import Judgement, Origin
from tiller.feedback.store import Store
from tiller.feedback.tables import source_name
from tiller.runs.summary import as_text
from tiller.settings.feedback import Import


def main(settings: Import) -> Result:
    if settings.scale and (len(settings.scale) != 2 or settings.scale[0] >= settings.scale[1]):
        raise TillerError("--scale takes the lowest and the highest rating, as in --scale 1 5")
    path, given = Path(settings.store).expanduser().resolve(), sources(settings.files)
    origin = Origin(settings.labeller.strip(), settings.given_by, licence=settings.licence)
    instructions = Instructions(origin=origin, scale=settings.scale, read_times=True, day_first=settings.day_first)
    accounts, critiques = [Account(source_name(source)) for source in given], Critiques(settings)

    def with_words(source: Any, account: Account) -> Iterator[Judgement[Any]]:
        with progress("import", None) as show:
            for count, judgement in enumerate(stream(source, settings, instructions, account), 1):
                try:
                    yield critiques.with_words(judgement)
                except TillerError as error:
                    account.kinds[judgement.kind] -= 1
                    account.blame(error)
                if count % 1000 == 0 or judgement.kind == "critique":
                    show(count, "")
        if not (settings.skip_bad and account.kinds):
            mend = "Nothing was imported." + (" Mend these rows, or add --skip-bad." if account.kinds else "")
            account.require_no_faults(mend)

    with Store(path, create=True) as store:
        imported, duplicates = store.add(
            critiques.with_ratings(with_words(*each)) for each in zip(given, accounts, strict=True)
        )
        held = store.count()
    for account in accounts:
        for fault in account.faults:
            notice(f"Skipped {fault}")
    skipped = sum(account.bad + account.unanswered for account in accounts)
    figures = {"imported": imported, "duplicates": duplicates, "skipped": skipped, "in_store": held, "store": str(path)}
    if settings.describe:
        figures |= {"critiques_rated_by_a_model": critiques.placed, "critiques_not_placed": critiques.unplaced}
    understood = [str(account) for account in accounts]
    return Result({**figures, "understood": understood}, "\n".join([*understood, "", as_text(figures)]))
