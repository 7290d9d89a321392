"""Options of the commands that work on whole runs."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from tiller.settings.agents import ExpertOption
from tiller.settings.common import (
    AGENTS,
    TEXT,
    CallbackOption,
    Count,
    Data,
    Env,
    EnvKeywordsOption,
    GuardMode,
    Hardware,
    Job,
    JudgingModelOptions,
    Name,
    NotNegative,
    OwnNetworkOption,
    Port,
    Positive,
    Reward,
    RunOption,
    SeedOption,
)
from tiller.settings.feedback import SENTIMENT, ReadingFiles
from tiller.settings.language import EPISODES, ChatOption, TemplateOption, WithTools
from tiller.settings.options import OptionGroup, Settings, Takes
from tiller.settings.people import Serving

TEXT_DEMO, GRID_DEMO = OptionGroup("the text demo", "task", ("text",)), OptionGroup("the grid demo", "task", ("grid",))
AGENTS_IN_A_LOOP = OptionGroup("the pendulum and backflip demos", "task", ("pendulum", "backflip"))
LANGUAGE_DEMOS = OptionGroup("the text and tools demos", "task", ("text", "tools"))


@dataclass(frozen=True)
class Demo(Job, Hardware, Serving):
    """Run the whole loop on a built-in task."""

    command = "demo"
    task: Annotated[Literal["text", "tools", "grid", "pendulum", "backflip"], "Which demo to run."] = "text"
    _: KW_ONLY
    teacher: Annotated[Literal["simulated", "human"], "Who answers; human serves the page."] = "simulated"
    labels: Annotated[Count | None, "Judgements to ask the teacher for (default: the task's)."] = None
    steps: Annotated[Count | None, "How long to train the policy (default: the task's)."] = None
    model: Annotated[Name | None, Takes.NAME, LANGUAGE_DEMOS, "The language model to train (default: the task's)."] = (
        None
    )
    reward_backbone: Annotated[
        Name | None, Takes.NAME, LANGUAGE_DEMOS, "What the text reward model starts from (default: by the teacher)."
    ] = None
    judge: Annotated[Name, Takes.NAME, TEXT_DEMO, "The classifier that stands in for a person."] = SENTIMENT
    env: Annotated[Name, Takes.FILE, GRID_DEMO, "The grid demo's map."] = "tiller/GridWorld-v0"
    expert: Annotated[ExpertOption, AGENTS_IN_A_LOOP] = True


@dataclass(frozen=True)
class Eval(WithTools, JudgingModelOptions, ReadingFiles):
    """Measure a trained policy, or compare it with another."""

    command = "eval"
    run: Annotated[
        Name | Any, Takes.NAME, "A run, RUN@STEP or a language model; from Python, also any agent with predict."
    ]
    _: KW_ONLY
    against: Annotated[Name | None, Takes.NAME, TEXT, "The model to beat (default: the run's reference)."] = None
    prompts: Annotated[Data | None, Takes.NAME, TEXT, "Unseen prompts (default: any that the run held out)."] = None
    judge: Annotated[Reward | None, Takes.NAME, "A second reward, which the policy did not train on."] = None
    reward: Annotated[Reward | None, Takes.NAME, Takes.MANY, "The reward to measure (default: the run's)."] = None
    samples: Annotated[Count | None, TEXT, "Replies to draw in all (default: one a prompt, from 64 to 256)."] = None
    pass_at: Annotated[Count | None, TEXT, "Draw this many replies to every prompt, and give pass@k."] = None
    temperature: Annotated[Positive | None, TEXT, "The sampling temperature (default: the run's, or 1)."] = None
    chat: Annotated[ChatOption, TEXT] = None
    max_seq_len: Annotated[Count | None, TEXT, "Cut the start of a prompt, so that it fits with its reply."] = None
    max_new_tokens: Annotated[Count | None, TEXT, "The most tokens in a reply (default: the run's)."] = None
    template_option: Annotated[TemplateOption, TEXT] = None
    episodes: Annotated[Count, AGENTS, "How many episodes an agent plays."] = 100
    target_return: Annotated[
        float | None, AGENTS, "The return, in the task's own reward, that counts as solved (default: the run's)."
    ] = None
    expert: Annotated[ExpertOption, AGENTS] = True
    greedy: Annotated[
        bool | None, "Always take the likeliest action or token (default: agents do, and text does not)."
    ] = None
    gif: Annotated[Name | None, AGENTS, "Also film one episode into this file."] = None
    env: Annotated[Env | None, Takes.FILE, "The environment (default: the run's)."] = None
    env_option: EnvKeywordsOption = None
    by: Annotated[str | None, EPISODES, "The column to break the outcomes down by (default: kind)."] = None
    network: OwnNetworkOption = None
    seed: SeedOption = 0


@dataclass(frozen=True)
class Report(Settings):
    """Write one HTML page about a run, or compare several."""

    command = "report"
    runs: Annotated[Name | Sequence[Name], Takes.NAME, Takes.MANY, "Run folders, or RUN@STEP for a run as it was then."]
    _: KW_ONLY
    out: Annotated[Name | None, "The page to write (default: in the first run's folder)."] = None


@dataclass(frozen=True)
class Watch(Settings):
    """Follow the runs under a folder on a live page."""

    command = "watch"
    folder: Annotated[Name, "A folder of runs, or one run."]
    _: KW_ONLY
    port: Annotated[Port, "The page's port; 0 takes any free one."] = 8423
    host: Annotated[str, "The address to listen on. Off loopback, the page needs a token."] = "127.0.0.1"


@dataclass(frozen=True)
class Resume(Settings):
    """Continue a run from its latest checkpoint."""

    command = "resume"
    run: RunOption
    _: KW_ONLY
    steps: Annotated[Count | None, "A new total, to train a policy for longer."] = None
    labels: Annotated[Count | None, "A new total, for a loop to ask on. --steps grows in proportion."] = None
    reward: Annotated[Reward | None, Takes.NAME, Takes.MANY, "The reward again, if it has moved or changed."] = None
    env: Annotated[Env | None, Takes.FILE, "The environment again, if it has moved or was a function."] = None
    tool: Annotated[Reward | None, Takes.NAME, Takes.MANY, "The tools again, if they have moved or changed."] = None
    tool_timeout: Annotated[NotNegative | None, "Go on with another limit on a call's seconds."] = None
    teacher: Annotated[Reward | None, Takes.FILE, "The teacher again, if the run got a Python function."] = None
    truth: Annotated[Reward | None, Takes.NAME, "What the teacher judges by, if the run got a Python function."] = None
    judge: Annotated[Reward | None, Takes.NAME, "The judge again, if the run got a Python object."] = None
    env_option: Annotated[Mapping[str, Any] | None, Takes.PAIRS, Takes.PATHS, "NAME=PATH, if that file has moved."] = (
        None
    )
    model: Annotated[Name | None, Takes.NAME, "The model that the run began with, if it has moved."] = None
    ref_model: Annotated[Name | None, Takes.NAME, "The reference model, if it has moved."] = None
    reward_backbone: Annotated[Name | None, Takes.NAME, "A loop's reward backbone, if it has moved."] = None
    data: Annotated[Data | None, Takes.NAME, Takes.MANY, "The data, if it has moved."] = None
    prompts: Annotated[Data | None, Takes.NAME, "The prompts, if they have moved."] = None
    callback: CallbackOption = None
    network: OwnNetworkOption = None
    init: Annotated[Any | None, Takes.NAME, "The agent to start from again, if the run got a Python object."] = None
    guard: Annotated[GuardMode | None, "warn or off goes on with a run that the guard stopped."] = None
    drop_checkpoint: Annotated[bool | None, "Delete the checkpoint once the run is finished, or now if it is."] = None
    port: Annotated[Port | None, "Serve the page on another port."] = None
    episodes: Annotated[Count | None, "A new total, for a run that counts episodes."] = None
    sampler: Annotated[Sequence[str] | str | None, Takes.MANY, "Go on with these vLLM servers."] = None
    device: Annotated[str | None, "Continue on another device."] = None
    token_budget: Annotated[Count | None, "Go on with another micro-batch size."] = None
    gradient_checkpointing: Annotated[bool | None, "Go on with or without gradient checkpointing."] = None
    shard: Annotated[bool | None, "Go on with or without sharding."] = None
