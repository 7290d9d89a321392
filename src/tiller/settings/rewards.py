"""Options of the commands that learn and use reward models."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Lt

from tiller.settings.common import Count, Data, DataOption, Hardware, ModelOption, Name, Positive, Training
from tiller.settings.language import ChatOption
from tiller.settings.options import Takes


@dataclass(frozen=True, kw_only=True)
class Fit(Training, Hardware):
    """Learn a reward model from feedback."""

    command = "fit"
    data: DataOption
    model: ModelOption
    eval_data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Feedback to test on, instead of a held-out share."] = (
        None
    )
    held_out: Annotated[float, Ge(0), Lt(1), "The share of prompts kept back for the test."] = 0.15
    backbone: Annotated[
        Literal["auto", "frozen", "tuned"],
        "Train the head alone, or all weights; auto keeps whichever validates better.",
    ] = "auto"
    epochs: Annotated[Positive | None, "The most passes over the data (default: by its size)."] = None
    batch_size: Annotated[Count, "Judgements an update."] = 16
    lora_rank: Annotated[int, Ge(0), "Tune through a LoRA adapter of this rank; 0 tunes all weights."] = 0
    max_seq_len: Annotated[int, Ge(4), "Tokens of prompt and reply; old context is cut first."] = 512
    chat: ChatOption = None


@dataclass(frozen=True)
class Score(Hardware):
    """Score replies with a reward model."""

    command = "score"
    reward: Annotated[Name, Takes.NAME, "A fit run or a sequence classifier."]
    _: KW_ONLY
    data: DataOption
    out: Annotated[Name | None, "A JSON Lines file for every score."] = None
