"""Options of the commands that learn and use reward models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Lt

from tiller.settings.common import (
    AGENTS,
    TEXT,
    TRAINING,
    Aggregating,
    Count,
    Data,
    DataOption,
    Env,
    Hardware,
    InAnEnvironment,
    JudgingModelOptions,
    Name,
    Port,
    Positive,
    Reward,
    Scaling,
    SeedOption,
    Training,
)
from tiller.settings.feedback import ReadingCritiques, ReadingFeedback
from tiller.settings.language import ChatOption
from tiller.settings.options import Settings, Takes

Kind = Literal["preference", "ranking", "rating", "label", "critique", "correction", "demonstration"]


@dataclass(frozen=True, kw_only=True)
class TextRewardOptions(Settings):
    group = TEXT
    backbone: Annotated[
        Literal["auto", "frozen", "tuned"], "Train the head alone, or all weights; auto keeps the better."
    ] = "auto"
    head: Annotated[
        Literal["auto", "pooled", "classifier"],
        "A pooled head reads the reply at several depths; a classifier opens in transformers alone.",
    ] = "auto"
    batch_size: Annotated[Count, "Judgements in each update."] = 16
    lora_rank: Annotated[int, Ge(0), "Tune through a LoRA adapter of this rank; 0 tunes all weights."] = 0
    max_seq_len: Annotated[
        Annotated[int, Ge(4)] | None,
        "Tokens of prompt and reply; old context is cut first (default: 1,024, or 512 for a classifier).",
    ] = None
    chat: ChatOption = None
    debias_length: Annotated[
        bool | None, "Take length out of the score (default: if only several named objectives are rated)."
    ] = None
    penalise_off_topic: Annotated[bool, "Teach it that a reply to another prompt is worse."] = True
    penalise_padding: Annotated[bool, "Teach it that a padded, repeated or empty reply is worse."] = True


@dataclass(frozen=True, kw_only=True)
class EnvRewardOptions(Settings):
    group = AGENTS
    simulate: Annotated[Count | None, "Ask a simulated teacher for this many judgements."] = None
    kind: Annotated[Sequence[Kind], Takes.MANY, "The kinds of feedback to simulate (default: rating)."] = ()
    features: Annotated[
        Name | Callable[[Any], Mapping[str, float]],
        Takes.FILE,
        "One of auto, table, network, or named features of a state: grid, or file.py:function.",
    ] = "auto"
    init: Annotated[Name | None, Takes.NAME, "A fit run to go on from."] = None
    ending: Annotated[Literal["auto", "good", "bad"], "Whether ending an episode is good or bad."] = "auto"
    gamma: Annotated[float, Ge(0), Lt(1), "The discount that a demonstrator is assumed to use."] = 0.95


@dataclass(frozen=True, kw_only=True)
class Fit(TextRewardOptions, EnvRewardOptions, InAnEnvironment, Training, ReadingCritiques, Scaling):
    """Learn a reward model from feedback."""

    command = "fit"
    data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Files, hub data sets, stores, or trained runs."] = None
    model: Annotated[
        Name | None, Takes.NAME, "Text: a pretrained model or a fit run (default: chosen for the data)."
    ] = None
    env: Annotated[Env | None, Takes.FILE, "A Gymnasium id, module:id, or a grid map; clips need none."] = None
    eval_data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Feedback to test on, in place of a share."] = None
    folds: Annotated[
        Annotated[int, Ge(0), Le(20)] | None,
        "Test by cross-validation, and learn from all the data; 0 does not (default: 5 on small data).",
    ] = None
    held_out: Annotated[
        Annotated[float, Ge(0), Lt(1)] | None,
        "The share of prompts or episodes kept back for the test (default: 0.15, unless there are folds).",
    ] = None
    ensemble: Annotated[Count, "How many members to fit; their disagreement measures uncertainty."] = 1
    weigh_labellers: Annotated[bool, "Where there are several labellers, weigh each by their reliability."] = True
    epochs: Annotated[Positive | None, TRAINING, "The most passes over the data (default: by its size)."] = None


@dataclass(frozen=True)
class Score(JudgingModelOptions, Aggregating, ReadingFeedback):
    """Score replies, or an agent's steps, with a reward model."""

    command = "score"
    reward: Annotated[Reward, Takes.NAME, "A fit run, or for text, any reward that align takes."]
    _: KW_ONLY
    data: DataOption
    out: Annotated[Name | None, "A JSON Lines file for every score, or for the replies that are kept."] = None
    keep: Annotated[Literal["all", "best"], TEXT, "best writes only each prompt's best reply, for sft."] = "all"
    min_score: Annotated[float | None, TEXT, "Write only the replies that score at least this, for sft."] = None


@dataclass(frozen=True)
class Audit(JudgingModelOptions, Aggregating, InAnEnvironment, ReadingFeedback):
    """Find out whether a reward can be trusted."""

    command = "audit"
    reward: Annotated[Reward, Takes.NAME, "A fit run, or for text, any reward that align takes."]
    _: KW_ONLY
    data: Annotated[
        Data | None, Takes.NAME, Takes.MANY, "Feedback that it was not fitted to; with --env, optional."
    ] = None
    by: Annotated[str | None, "A field to break the figures down by, such as labeller or a column of the data."] = None
    judge: Annotated[Reward | None, Takes.NAME, "A second reward to compare this one with."] = None
    model: Annotated[Name | None, Takes.NAME, "A policy to draw fresh replies or episodes from."] = None
    prompts: Annotated[Data | None, Takes.NAME, TEXT, "What --model replies to (default: the data's prompts)."] = None
    best_of: Annotated[int, Ge(2), TEXT, "The largest n in the best-of-n test."] = 32
    env: Annotated[Env | None, Takes.FILE, AGENTS, "The environment (default: the run's)."] = None
    gamma: Annotated[float, Ge(0), Lt(1), AGENTS, "The discount to solve the reward with."] = 0.95
    out: Annotated[Name | None, "The page to write (default: audit.html in the run's folder)."] = None
    seed: SeedOption = 0


@dataclass(frozen=True)
class Serve(Hardware, Aggregating):
    """Offer a reward model's scores over HTTP."""

    command = "serve"
    reward: Annotated[Name, Takes.NAME, "A fit run or a sequence classifier."]
    _: KW_ONLY
    port: Annotated[Port, "The port; 0 takes any free one."] = 8422
    host: Annotated[str, "The address to listen on. Off loopback, a request needs a token."] = "127.0.0.1"
