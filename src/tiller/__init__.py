"""Tiller: feedback → reward model → policy. The names below are public; every submodule is private."""

from typing import TYPE_CHECKING, Any

from tiller.api import (
    align,
    audit,
    clone,
    demo,
    dpo,
    erase,
    eval,
    export,
    fit,
    generate,
    import_feedback,
    label,
    load_policy,
    load_reward,
    loop,
    merge,
    report,
    resume,
    score,
    sft,
    train,
    undo,
)
from tiller.commands.result import Result
from tiller.errors import TillerError
from tiller.registration import register_grid as _register_grid

if TYPE_CHECKING:
    from tiller.control.wrapper import LearnedReward

__version__ = "0.1.0"
__all__ = [
    "LearnedReward",
    "Result",
    "TillerError",
    "__version__",
    "align",
    "audit",
    "clone",
    "demo",
    "dpo",
    "erase",
    "eval",
    "export",
    "fit",
    "generate",
    "import_feedback",
    "label",
    "load_policy",
    "load_reward",
    "loop",
    "merge",
    "report",
    "resume",
    "score",
    "sft",
    "train",
    "undo",
]

_register_grid()


def __getattr__(name: str) -> Any:
    """The wrapper needs Gymnasium and PyTorch, which are slow to import."""
    if name != "LearnedReward":
        raise AttributeError(f"module 'tiller' has no attribute {name!r}")
    from tiller.control.wrapper import LearnedReward

    return LearnedReward
