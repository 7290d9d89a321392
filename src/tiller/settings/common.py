"""Options that several commands share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt

from tiller.errors import TillerError
from tiller.settings.options import OptionGroup, Settings, Takes, as_list

Name = str | Path
Data = Name | Iterable[Any]
Reward = Name | Callable[..., Any] | Sequence[Name | Callable[..., Any]] | Any
Env = Name | Callable[..., Any]

Count = Annotated[int, Ge(1)]
Positive = Annotated[float, Gt(0)]
NotNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Le(1)]
Port = Annotated[int, Ge(0), Le(65535)]

DataOption = Annotated[Data, Takes.NAME, Takes.MANY, "Files, hub data sets or stores to read."]
ModelOption = Annotated[
    Name | Any, Takes.NAME, "The language model: a hub name, a model or adapter folder, a run, RUN@STEP or RUN@best."
]
RunOption = Annotated[Name, Takes.NAME, "A run folder."]
SeedOption = Annotated[int, Ge(0), Lt(2**32), "The seed of every random choice."]

RUNS = "runs"
TEXT = OptionGroup("for text", "domain", ("text",))
AGENTS = OptionGroup("for agents", "domain", ("agents",))
OwnNetworkOption = Annotated[Any | None, Takes.NAME, AGENTS, "From Python, the nn.Module again, if the run got one."]
TRAINING = OptionGroup("training and the run folder")
Tracker = Literal["wandb", "mlflow", "trackio", "tensorboard"]
CallbackOption = Annotated[
    Name | Callable[[dict[str, float]], object] | None,
    Takes.NAME,
    "A function, or file.py:function, that gets each update's metrics. If it returns True, training ends.",
]


@dataclass(frozen=True, kw_only=True)
class Hardware(Settings):
    group = OptionGroup("hardware")
    device: Annotated[str, "Where to compute: auto, cpu, cuda, cuda:N or mps."] = "auto"
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"],
        "The type of matrix products; auto takes bfloat16 where the hardware has it.",
    ] = "auto"
    token_budget: Annotated[
        Count | None,
        "Tokens in a micro-batch, which sets the memory used (default: by the model; at most 1024, or 8192 on CUDA).",
    ] = None
    trust_remote_code: Annotated[bool, "Let a model run the code that ships with it."] = False


@dataclass(frozen=True, kw_only=True)
class Scaling(Hardware):
    """For a language model that is trained, in one process or under torchrun."""

    group = OptionGroup("saving memory, for text", "domain", ("text",))
    gradient_checkpointing: Annotated[
        bool | None, "Save memory by running each layer again in the backward pass (default: only with --quantise)."
    ] = None
    find_token_budget: Annotated[bool, "Set --token-budget to the most that fits in the free memory."] = False
    quantise: Annotated[Literal["4bit"] | None, "Hold the model in 4 bits, and train an adapter on it (QLoRA)."] = None
    shard: Annotated[bool, "Under torchrun, split the model between the processes with FSDP2."] = False


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """A command that makes a run folder."""

    out: Annotated[Name | None, "The run folder to make (default: a new one under --log-dir)."] = None
    log_dir: Annotated[Name, TRAINING, "Where a run folder goes when there is no --out."] = RUNS
    seed: SeedOption = 0


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    group = TRAINING
    lr: Annotated[Positive | None, "The learning rate (default: chosen for the model and the method)."] = None
    max_grad_norm: Annotated[NotNegative, "Clip the gradient to this norm; 0 turns clipping off."] = 1.0
    save_every: Annotated[Count | None, "Updates between checkpoints (default: a checkpoint every two minutes)."] = None
    keep_every: Annotated[Count | None, "Also keep the model every N updates, to use as RUN@STEP."] = None
    drop_checkpoint: Annotated[bool, "At the end, delete the checkpoint that resume --steps would need."] = False
    report_to: Annotated[Sequence[Tracker] | Tracker, Takes.MANY, "Also send the metrics to these trackers."] = ()
    tensorboard: Annotated[bool, "Short for --report-to tensorboard."] = False
    callback: CallbackOption = None
    licence: Annotated[str | None, "The data's licence or consent note, to be recorded with the run."] = None


JUDGING_MODEL = "llm:"


def is_judging_model(name: object) -> bool:
    return isinstance(name, str) and name.startswith(JUDGING_MODEL)


@dataclass(frozen=True, kw_only=True)
class JudgingModelOptions(Hardware):
    group = OptionGroup("a judging model, named as llm:NAME")
    guidelines: Annotated[Name | None, Takes.NAME, "What makes a reply or a clip good: a text file, or the words."] = (
        None
    )
    endpoint: Annotated[str | None, "The base URL of its OpenAI-compatible server (default: NAME runs here)."] = None
    endpoint_option: Annotated[
        Mapping[str, Any] | None, Takes.PAIRS, "NAME=VALUE to send with each request; null leaves a field out."
    ] = None
    concurrency: Annotated[int, Ge(1), Le(256), "Requests to the endpoint at a time."] = 32
    judge_sees: Annotated[
        Sequence[str] | str, Takes.MANY, "Columns of the prompt's row that it sees, such as a reference answer."
    ] = ()
    judge_together: Annotated[bool, "As a reward, it rates all the replies to one prompt in one request."] = False

    def require_a_judging_model(self, guides_people: bool) -> None:
        """Refuse these options where nothing would use them."""
        given = vars(self)
        roles = "teacher", "truth", "judge", "reward"
        named = [name for role in roles for name in as_list(given.get(role)) if is_judging_model(name)]
        if named and given.get("env") is not None and not any(map(given.get, ("model", "run", "compare"))):
            if named != [given.get("teacher")]:
                raise TillerError(f"{named[0]} can watch an agent only as the --teacher of label or loop")
            if not self.endpoint:
                raise TillerError(f"to watch an agent, {named[0]} must be behind a server; give its URL as --endpoint")
        for option in JudgingModelOptions.options():
            if option.group != JudgingModelOptions.group or as_list(given[option.name]) == as_list(option.default):
                continue
            if not named and not (guides_people and option.name == "guidelines"):
                raise TillerError(f"{option.flag} is for a judging model; name one as llm:NAME, or leave it out")
            if option.name in ("endpoint_option", "concurrency") and not self.endpoint:
                raise TillerError(f"{option.flag} goes with --endpoint")


GuardMode = Literal["warn", "stop", "off"]
KlLimitOption = Annotated[Positive | None, "The guard's limit on KL (default: 3.5 × √tokens in a reply)."]


@dataclass(frozen=True, kw_only=True)
class Guarded(Settings):
    group = OptionGroup("the guard")
    guard: Annotated[GuardMode, "What to do when there are signs that the policy games its reward."] = "warn"
    judge: Annotated[Reward | None, Takes.NAME, "A second reward, which is measured and never trained on."] = None


@dataclass(frozen=True, kw_only=True)
class Aggregating(Settings):
    group = OptionGroup("objectives and ensembles")
    objective: Annotated[
        Mapping[str, float] | None, Takes.PAIRS, "NAME=WEIGHT: weigh the objectives yourself; those not named weigh 1."
    ] = None
    combine: Annotated[Literal["mean", "min"], "Whether the reward is an ensemble's mean score or its lowest."] = "mean"
    caution: Annotated[NotNegative, "Subtract this multiple of the ensemble's standard deviation."] = 0.0


EnvKeywordsOption = Annotated[
    Mapping[str, Any] | None, Takes.PAIRS, Takes.PATHS, "Keyword arguments for the environment."
]


@dataclass(frozen=True, kw_only=True)
class InAnEnvironment(Settings):
    group = AGENTS
    env_option: EnvKeywordsOption = None
    max_episode_steps: Annotated[
        Count | None, "The most steps in an episode (default: the environment's, or 1,000)."
    ] = None
    frame_stack: Annotated[Count | None, "Observe the last N observations together, so that motion shows."] = None
