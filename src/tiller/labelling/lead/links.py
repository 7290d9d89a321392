"""A link for each labeller. The store keeps only a digest of its token."""

import hashlib
import hmac
from typing import Literal

from tiller.errors import TillerError
from tiller.feedback.records import labeller_key
from tiller.feedback.store.connection import Store
from tiller.web.app import Forbidden, Revoked
from tiller.web.server import new_token

State = Literal["active", "revoked"]
LONGEST_NAME = 100


class Links:
    def __init__(self, store: Store, lead_token: str) -> None:
        self._db, self._lead = store.db, _digest(lead_token)

    def issue(self, name: str) -> str:
        """Return the token of a new link for a labeller. Any earlier link of theirs stops working."""
        if not 0 < len(name := name.strip()) <= LONGEST_NAME:
            raise TillerError(f"a labeller's name has from 1 to {LONGEST_NAME} characters")
        token = new_token()
        self._db.execute("REPLACE INTO links VALUES (?, ?, ?, 0)", [labeller_key(name), name, _digest(token)])
        return token

    def revoke(self, name: str) -> None:
        """End a labeller's link. The name stays closed to the shared address too, and what they held goes to others."""
        self._db.execute("UPDATE links SET revoked = 1 WHERE key = ?", [labeller_key(name)])
        self._db.execute("DELETE FROM holds WHERE labeller = ?", [labeller_key(name)])

    def state_of(self, name: str) -> State | None:
        found = self._db.execute("SELECT revoked FROM links WHERE key = ?", [labeller_key(name)]).fetchall()
        return None if not found else "revoked" if found[0][0] else "active"

    def exist(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM links").fetchall())

    def admits(self, token: str) -> bool:
        """Whether a token is known. A revoked one gets as far as being told so."""
        return self._is_lead(token) or bool(self._with(token))

    def owner(self, token: str) -> str | None:
        """Whose link this is, if it is a link."""
        for name, revoked in self._with(token):
            if revoked:
                raise Revoked("this link has been revoked; ask the lead for a new one")
            return name
        return None

    def require_own_name(self, token: str, name: str) -> None:
        owner = self.owner(token)
        if owner is not None and labeller_key(owner) != labeller_key(name):
            raise Forbidden(f"this link answers only as {owner}")
        if owner is None and self.state_of(name):
            raise Forbidden(f"only the link that was made for {name} answers under that name")

    def require_lead(self, token: str) -> None:
        if not self._is_lead(token):
            raise Forbidden(
                "this is for the lead; open the overview's address that Tiller printed when it last started"
            )

    def _is_lead(self, token: str) -> bool:
        return hmac.compare_digest(_digest(token), self._lead)

    def _with(self, token: str) -> list[tuple[str, int]]:
        return self._db.execute("SELECT labeller, revoked FROM links WHERE digest = ?", [_digest(token)]).fetchall()


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
