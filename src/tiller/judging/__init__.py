"""Judging models: what one is asked, how it is reached, and what is kept of its answers."""
