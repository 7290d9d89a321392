"""Options of the commands for language models."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Lt

from tiller.settings.common import (
    TRAINING,
    Aggregating,
    Count,
    Data,
    DataOption,
    Env,
    EnvKeywordsOption,
    Guarded,
    Hardware,
    JudgingModelOptions,
    KlLimitOption,
    ModelOption,
    Name,
    NotNegative,
    Positive,
    Reward,
    Scaling,
    SeedOption,
    Training,
)
from tiller.settings.feedback import ReadingFeedback, ReadingFiles, ReadingVerdicts
from tiller.settings.options import OptionGroup, Settings, Takes

ChatOption = Annotated[bool | None, "Treat a string prompt as a user's turn (default: as the model's run did)."]
TemplateOption = Annotated[
    Mapping[str, Any] | None,
    Takes.PAIRS,
    "NAME=VALUE for the chat template, as in enable_thinking=false (default: as the model's run had it).",
]
REWARDS = "A fit run, a classifier, file.py:function, exact, numeric, pattern:REGEX, llm:NAME, or a URL."
ReferenceOption = Annotated[Name | None, Takes.NAME, "The model that KL is measured from (default: --model)."]


EPISODES = OptionGroup("tools and environments, for text", "domain", ("text",))
TextEnvOption = Annotated[
    Env | None,
    Takes.FILE,
    EPISODES,
    "Where episodes are played: file.py:Class, or a Gymnasium id with text in and out.",
]


@dataclass(frozen=True, kw_only=True)
class WithTools(Settings):
    group = EPISODES
    tool: Annotated[
        Reward | None, Takes.NAME, Takes.MANY, "Functions that the model may call, as file.py:function."
    ] = None
    max_turns: Annotated[
        Count | None, "The model's turns in an episode. N calls in a row need N + 1 (default: the run's, or 10)."
    ] = None
    tool_timeout: Annotated[
        NotNegative | None, "Seconds for a call (default: 60). With 0, calls run one by one in the main thread."
    ] = None
    max_tool_output: Annotated[Count | None, "Characters of a result that the model is shown (default: 4000)."] = None


@dataclass(frozen=True, kw_only=True)
class FineTuning(Training, Scaling):
    model: ModelOption
    lora_rank: Annotated[int, Ge(0), "Train a LoRA adapter of this rank; 0 trains all weights."] = 0
    chat: ChatOption = None
    template_option: TemplateOption = None
    lora_alpha: Annotated[
        Positive | None, TRAINING, "LoRA's alpha, which scales the adapter by alpha / rank (default: twice the rank)."
    ] = None
    lora_targets: Annotated[
        Sequence[str] | str,
        Takes.MANY,
        TRAINING,
        "The layers to adapt, as in q_proj v_proj (default: all linear ones).",
    ] = ()
    warmup: Annotated[
        Annotated[int, Ge(0)] | None,
        TRAINING,
        "Updates over which the rate rises (default: 5% of them; none in align).",
    ] = None
    schedule: Annotated[
        Literal["constant", "linear", "cosine"] | None,
        TRAINING,
        "How the rate falls to 0 over the run (default: linear; constant in align).",
    ] = None
    weight_decay: Annotated[NotNegative, TRAINING, "AdamW's decay. Norms and biases have none."] = 0.0


@dataclass(frozen=True, kw_only=True)
class Supervised(FineTuning):
    data: DataOption
    eval_data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Data to test on, instead of a held-out share."] = None
    held_out: Annotated[float, Ge(0), Lt(1), "The share of prompts kept back for the test."] = 0.05
    epochs: Annotated[Positive, "Passes over the data."] = 1.0
    batch_size: Annotated[Count, "Examples in each update."] = 16
    max_seq_len: Annotated[int, Ge(4), "The most tokens in an example; the oldest context is cut first."] = 1024


@dataclass(frozen=True, kw_only=True)
class Sft(Supervised, ReadingVerdicts):
    """Fine-tune a language model on example replies."""

    command = "sft"


EVALUATION = OptionGroup("evaluating as it trains")


@dataclass(frozen=True, kw_only=True)
class Evaluating(JudgingModelOptions):
    group = EVALUATION
    eval_prompts: Annotated[Data | None, Takes.NAME, "Unseen prompts. The model that does best is RUN@best."] = None
    eval_every: Annotated[Count | None, "Updates between evaluations (default: a fifth of the run)."] = None
    eval_greedy: Annotated[bool, "Evaluate the likeliest reply, and not a drawn one."] = False


@dataclass(frozen=True, kw_only=True)
class Direct(Supervised, Evaluating, ReadingFeedback):
    """Training on feedback with no reward model."""

    ref_model: ReferenceOption = None
    judge: Annotated[
        Reward | None,
        Takes.NAME,
        EVALUATION,
        "The reward that picks RUN@best (default: none, and the lowest held-out loss wins).",
    ] = None
    max_new_tokens: Annotated[
        Count | None, EVALUATION, "The most tokens in a reply (default: 128 in a chat, else 32)."
    ] = None


@dataclass(frozen=True, kw_only=True)
class Dpo(Direct):
    """Train a language model on preferences directly, with no reward model."""

    command = "dpo"
    loss: Annotated[
        Literal["sigmoid", "ipo", "length-normalised"],
        "DPO's own loss; IPO's; or DPO's on the mean over a reply's tokens.",
    ] = "sigmoid"
    beta: Annotated[
        Positive | None, "How close to stay to the reference (default: 0.1, or 5 if length-normalised)."
    ] = None
    sft_weight: Annotated[NotNegative, "Add this much of sft's loss on the chosen replies."] = 0.0


@dataclass(frozen=True, kw_only=True)
class Kto(Direct):
    """Train a language model on thumbs up and down, with no reward model."""

    command = "kto"
    beta: Annotated[Positive, "How close to stay to the reference."] = 0.1
    good_weight: Annotated[Positive | None, "A good reply's weight (default: good and bad count alike)."] = None
    bad_weight: Annotated[Positive | None, "A bad reply's weight (default: good and bad count alike)."] = None


GRPO_AND_ITS_KIN = "grpo", "dapo", "dr-grpo", "gspo", "cispo"


@dataclass(frozen=True, kw_only=True)
class ClippedOptions(Settings):
    """Only an algorithm with a probability ratio can learn from a rollout after the policy has moved."""

    group = OptionGroup("with any --algo but reinforce and rloo", "algo", (*GRPO_AND_ITS_KIN, "ppo"))
    epochs: Annotated[Count | None, "Passes over each rollout (default: 2 for ppo, else 1)."] = None
    minibatches: Annotated[Count, "Gradient steps in each pass."] = 1
    clip: Annotated[Positive | None, "How far a probability ratio may fall below 1 (default: by --algo, or 0.2)."] = (
        None
    )
    clip_high: Annotated[Positive | None, "How far it may rise above 1 (default: by --algo, or as --clip)."] = None


@dataclass(frozen=True, kw_only=True)
class GrpoOptions(Settings):
    group = OptionGroup("with --algo grpo and its variants", "algo", GRPO_AND_ITS_KIN)
    ratio: Annotated[
        Literal["token", "sequence"] | None, "One probability ratio for each token, or each reply (default: by --algo)."
    ] = None
    scale_advantages: Annotated[
        Literal["group", "batch", "none", "likelihood"] | None,
        "Divide by the group's or the batch's spread, by nothing, or by the chance of success (default: by --algo).",
    ] = None


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(Settings):
    group = OptionGroup("sampling replies")
    max_new_tokens: Annotated[
        Count | None, "The most tokens in a reply (default: 32, or 128 in a chat of longer answers)."
    ] = None
    max_seq_len: Annotated[Count | None, "Cut the start of a prompt, so that it fits in this with its reply."] = None
    temperature: Annotated[
        Positive | None, "The sampling temperature (default: the model's own; 0.7 in a chat; else 1)."
    ] = None
    redraws: Annotated[
        Annotated[int, Ge(0)] | None,
        "More batches to draw in a step while few groups disagree (default: 2 for a check of short answers, else 0).",
    ] = None
    unfinished_penalty: Annotated[NotNegative, "Subtracted from the reward of a reply that is cut off."] = 0.0


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Settings):
    group = OptionGroup("sampling on vLLM servers", "domain", ("text",))
    sampler: Annotated[Sequence[str] | str, Takes.MANY, "The URLs of servers that draw the replies to train on."] = ()
    sample_ahead: Annotated[bool, "Draw the next update's replies while this update trains."] = False


@dataclass(frozen=True, kw_only=True)
class KlOptions(Settings):
    group = OptionGroup("the KL penalty")
    kl_beta: Annotated[
        NotNegative | None, "The penalty for each nat of KL from the reference (default: 0.05, or 0 for a check)."
    ] = None
    kl_target: Annotated[Positive | None, "Adjust --kl-beta to hold the KL near this, in nats a reply."] = None
    kl_brake: Annotated[
        NotNegative | None,
        "Past this KL × √tokens, the penalty rises steeply (default: 2.5; none with --kl-beta or --kl-target).",
    ] = None
    kl_limit: KlLimitOption = None
    ref_model: ReferenceOption = None


@dataclass(frozen=True, kw_only=True)
class Align(
    WithTools,
    SamplingOptions,
    ServerOptions,
    KlOptions,
    ClippedOptions,
    GrpoOptions,
    Guarded,
    Aggregating,
    FineTuning,
    Evaluating,
    ReadingFiles,
):
    """Train a language model to earn a reward."""

    command = "align"
    prompts: Annotated[Data | None, Takes.NAME, "A file or hub data set of prompts. An --env may write its own."] = None
    reward: Annotated[Reward | None, Takes.NAME, Takes.MANY, f"{REWARDS} An --env may have its own."] = None
    env: TextEnvOption = None
    env_option: Annotated[EnvKeywordsOption, EPISODES] = None
    env_weight: Annotated[
        NotNegative | None, EPISODES, "The weight of the environment's reward (default: 1). At 0 it is only logged."
    ] = None
    reward_weight: Annotated[Sequence[float] | float, Takes.MANY, "A weight for each --reward (default: 1)."] = ()
    reward_kind: Annotated[
        Literal["check", "model"] | None, "The kind of reward to choose defaults for (default: judged from its scores)."
    ] = None
    algo: Annotated[
        Literal["reinforce", "rloo", "grpo", "dapo", "dr-grpo", "gspo", "cispo", "ppo"] | None,
        "The algorithm (default: grpo for a check, else rloo).",
    ] = None
    few_choices: Annotated[
        bool | None,
        "Steady the training on long replies that are alike, as tool calls are (default: judged from the replies).",
    ] = None
    steps: Annotated[Count, "Updates to make."] = 50
    batch_size: Annotated[Count | None, "Prompts in each update (default: 8, or up to 16 if replies are alike)."] = None
    group_size: Annotated[
        Count | None, "Replies to each prompt (default: 4; 8 for a check; 16 if they are mostly equal)."
    ] = None
    held_out: Annotated[
        Annotated[float, Ge(0), Lt(1)] | None,
        "The share of prompts kept back, to compare before and after (default: a tenth, up to 128).",
    ] = None
    step_kl: Annotated[
        NotNegative | None,
        TRAINING,
        "Steer the rate so that an update moves the policy this far; 0 does not (default: 0 if --lr is given).",
    ] = None


@dataclass(frozen=True)
class Generate(WithTools, JudgingModelOptions):
    """Print a language model's replies to some prompts."""

    command = "generate"
    run: ModelOption
    prompts: Annotated[
        str | Sequence[Any], Takes.MANY, "Prompts, or a file of them (default: each line of standard input)."
    ] = ()
    _: KW_ONLY
    chat: ChatOption = None
    template_option: TemplateOption = None
    max_new_tokens: Annotated[Count | None, "The most tokens in a reply (default: the run's)."] = None
    temperature: Annotated[NotNegative | None, "The sampling temperature; 0 is greedy (default: the run's)."] = None
    best_of: Annotated[Count, "Draw this many replies, and give the one with the highest --reward."] = 1
    reward: Annotated[Reward | None, Takes.NAME, Takes.MANY, "What picks the best reply, as for align."] = None
    env: TextEnvOption = None
    env_option: Annotated[EnvKeywordsOption, EPISODES] = None
    seed: SeedOption = 0


@dataclass(frozen=True)
class Merge(Settings):
    """Save a run as a plain Hugging Face model, with any LoRA adapter folded in."""

    command = "merge"
    run: ModelOption
    _: KW_ONLY
    out: Annotated[Name, "The model folder to make."]
    trust_remote_code: Annotated[bool, "Let a model run the code that ships with it."] = False


@dataclass(frozen=True, kw_only=True)
class Doctor(Hardware):
    """Check the install and the device, and say how fast it is and what fits."""

    command = "doctor"
    model: Annotated[Name | None, Takes.NAME, "A language model to check and time too."] = None
