"""Policies: networks, a Q-table, and what users bring or take away."""
