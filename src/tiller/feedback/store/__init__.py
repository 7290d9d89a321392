"""The feedback store: one SQLite file in which no answer is ever changed."""
