"""Tiller: feedback → reward model → policy. The names below are public; every submodule is private."""

from typing import TYPE_CHECKING, Any

import gymnasium as _gymnasium

from tiller.api import (
    align,
    audit,
    clone,
    demo,
    doctor,
    dpo,
    erase,
    eval,
    export,
    fit,
    generate,
    import_feedback,
    kto,
    label,
    load_policy,
    load_reward,
    loop,
    merge,
    report,
    resume,
    score,
    serve,
    sft,
    show,
    train,
    undo,
    watch,
)
from tiller.errors import TillerError
from tiller.result import Result

if TYPE_CHECKING:
    from tiller.agents.reward.wrapper import LearnedReward

__version__ = "0.2.0"
__all__ = [
    "LearnedReward",
    "Result",
    "TillerError",
    "__version__",
    "align",
    "audit",
    "clone",
    "demo",
    "doctor",
    "dpo",
    "erase",
    "eval",
    "export",
    "fit",
    "generate",
    "import_feedback",
    "kto",
    "label",
    "load_policy",
    "load_reward",
    "loop",
    "merge",
    "report",
    "resume",
    "score",
    "serve",
    "sft",
    "show",
    "train",
    "undo",
    "watch",
]

_gymnasium.register("tiller/GridWorld-v0", "tiller.gridworld.env:GridWorld")
_gymnasium.register("tiller/TumblingHopper-v0", "tiller.commands.demos.tumbling_hopper:make", max_episode_steps=500)


def __getattr__(name: str) -> Any:
    """The wrapper needs PyTorch, which is slow to import."""
    if name != "LearnedReward":
        raise AttributeError(f"module 'tiller' has no attribute {name!r}")
    from tiller.agents.reward.wrapper import LearnedReward

    return LearnedReward
