"""Faults that the user can fix. The command line prints them without a traceback."""

import traceback
from pathlib import Path


class TillerError(Exception):
    """A mistake in what Tiller was given. The message names the cause and what to do."""


class RewardError(TillerError):
    """A reward or an environment failed between updates, so the weights are still good to save."""


class NothingToLearn(TillerError):
    """There is feedback, but none that a reward can be fitted to."""


class Diverged(TillerError):
    """The gradient is not finite, so the weights are past saving."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the run was saved."""


def brief(value: object, limit: int = 80) -> str:
    """A value as a message quotes it."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def place_of(error: BaseException) -> str:
    """The file and line at which it was raised."""
    return "".join(
        f"{Path(at.filename).name}, line {at.lineno}" for at in traceback.extract_tb(error.__traceback__)[-1:]
    )
