"""Fitting a reward model to feedback, whatever it is about."""
