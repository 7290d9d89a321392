"""The feedback store: one SQLite file in which no verdict is ever changed."""

from tiller.feedback.store.connection import Store
from tiller.feedback.store.encoding import now

__all__ = ["Store", "now"]
