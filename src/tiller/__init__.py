"""Tiller: feedback → reward model → policy. The names below are public; every submodule is private."""

from tiller.api import align, demo, dpo, eval, fit, generate, load_reward, merge, report, resume, score, sft
from tiller.commands.result import Result
from tiller.errors import TillerError

__version__ = "0.1.0"
__all__ = [
    "Result",
    "TillerError",
    "__version__",
    "align",
    "demo",
    "dpo",
    "eval",
    "fit",
    "generate",
    "load_reward",
    "merge",
    "report",
    "resume",
    "score",
    "sft",
]
