"""`tiller erase`."""

from pathlib import Path

from tiller.console import notice
from tiller.errors import TillerError, brief
from tiller.feedback.store.connection import Store
from tiller.feedback.store.removing import erase
from tiller.result import Result
from tiller.settings.feedback import Erase


def main(settings: Erase) -> Result:
    with Store(Path(settings.store).expanduser()) as store:
        labellers = store.labellers()
        erased = erase(store, settings.labeller)
        if not erased and store.labellers() == labellers:
            raise TillerError(
                f"{settings.store} has nothing by {settings.labeller!r}; its labellers are {brief(labellers, 300)}"
            )
        notice("The source files, exports and run folders made before now are not changed.")
        return Result({"erased": erased, "in_store": store.count()})
