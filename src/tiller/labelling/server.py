"""Serving the labelling page and the lead's overview."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from tiller.console import notice
from tiller.feedback.store.connection import Store
from tiller.helper import Helper
from tiller.labelling.lead.links import Links
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.routes import make_app
from tiller.labelling.service import LabellingService, PageState
from tiller.web.server import listening, new_token, with_token

SECONDS_TO_SAY_GOODBYE = 1.5
"""The page asks for news every second."""
WHILE_WATCHED = "The overview stays open for review, until you close it or press Ctrl-C."


@contextmanager
def serving(queue: QuestionQueue, page: PageState, host: str, port: int) -> Iterator[str]:
    """Serve the labelling page and the overview during a `with` block, and yield the page's address."""
    lead_token = os.environ.get("TILLER_LEAD_TOKEN") or new_token()
    with (
        Store(queue.store.path, check=False) as store,  # the server's thread needs a connection of its own
        closing(Helper("tiller.labelling.views.markdown")) as renderer,
        closing(Helper("tiller.labelling.lead.reader")) as reader,
    ):
        links = Links(store, lead_token)
        app = make_app(LabellingService(QuestionQueue(store, queue.task), page, links), renderer, reader)
        with listening(app, host, port, links.admits, locked=bool(page.links) or links.exist()) as address:
            _give_links(Links(queue.store, lead_token), page, address)
            notice(f"Answer at {address}")
            notice(f"The overview, for you alone: {with_token(address, lead_token, 'overview.html')}")
            yield address
            _say_goodbye(page)


def _say_goodbye(page: PageState) -> None:
    page.finished = True
    time.sleep(SECONDS_TO_SAY_GOODBYE)
    if page.is_watched:
        notice(f"The work is done. {WHILE_WATCHED}")
    with suppress(KeyboardInterrupt):
        while page.is_watched:
            time.sleep(SECONDS_TO_SAY_GOODBYE)


def _give_links(links: Links, page: PageState, address: str) -> None:
    for name in page.links:
        if (state := links.state_of(name)) is None:
            notice(f"The link for {name}: {with_token(address, links.issue(name))}")
        else:
            notice(f"The link for {name} is {state}, as before. The overview can make a new one.")
