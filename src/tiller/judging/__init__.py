"""A language model as a judge: what it is asked, where, and what is kept of its answers."""
