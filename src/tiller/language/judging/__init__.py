"""Judging models by name: behind an endpoint, or on this machine."""
