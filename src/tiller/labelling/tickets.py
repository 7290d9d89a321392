"""A ticket stands for one showing of a question, and is the receipt for its answer.

The order of the sides follows from the ticket and from a secret in the store. So a restarted server can read an
answer, and the browser cannot tell which side is which. After an undo, the same showing has the ticket T.1, then
T.2, and so on, which the page can work out with no server.
"""

import hmac
import random
import re
import secrets
from typing import NamedTuple

from tiller.errors import TillerError
from tiller.labelling.queue import Posted, QuestionQueue

FORM = re.compile(r"((([0-9]{1,18})\.[0-9a-f]+)\.([0-9a-f]{24}))(?:\.([1-9][0-9]{0,5}))?")


class Showing(NamedTuple):
    question: Posted
    order: list[int]
    first_ticket: str
    undos: int

    @property
    def next_ticket(self) -> str:
        return f"{self.first_ticket}.{self.undos + 1}"


def new_ticket(question: Posted) -> str:
    name = f"{question.number}.{secrets.token_hex(8)}"
    return f"{name}.{_signed(question, name)}"


def redeem(queue: QuestionQueue, ticket: str) -> Showing:
    """Check a ticket's signature, and return its question with the order in which the sides were shown."""
    match = FORM.fullmatch(ticket)
    question = match and queue.question(int(match[3]))
    if not (match and question and hmac.compare_digest(match[4], _signed(question, match[2]))):
        raise TillerError("this question is not in this store")
    count = len(question.items)
    order = random.Random(_signed(question, f"order {match[2]}")).sample(range(count), count)
    return Showing(question, order, match[1], int(match[5] or 0))


def _signed(question: Posted, message: str) -> str:
    return hmac.digest(question.secret.encode(), message.encode(), "sha256").hex()[:24]
