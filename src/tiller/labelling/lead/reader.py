"""The process that reads every answer for the overview, so that no labeller waits for it."""

from pathlib import Path
from typing import Any

from tiller.feedback.store.connection import Store
from tiller.helper import serve
from tiller.labelling.lead.answers import find_answers
from tiller.labelling.lead.overview import overview
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.tasks import LabellingTask


def read(request: dict[str, Any]) -> dict[str, Any]:
    """The overview of the `task` in the `store`, or with a `search`, the answers that it finds."""
    with Store(Path(request["store"]), check=False) as store, store.snapshot():
        queue = QuestionQueue(store, LabellingTask(**request["task"]))
        return find_answers(queue, **request["search"]) if request["search"] else overview(queue)


if __name__ == "__main__":
    serve(read)
