"""Rewards that say right or wrong, such as `numeric`."""
