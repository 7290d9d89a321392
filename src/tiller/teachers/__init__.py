"""Whoever answers questions about a policy: people at the page, a judging model, or a simulation."""
