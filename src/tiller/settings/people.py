"""Options of the commands that put questions to a teacher."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from tiller.settings.agents import ExpertOption, InitOption, LimitOption, NetworkOption
from tiller.settings.common import (
    AGENTS,
    TEXT,
    Count,
    Data,
    Env,
    EnvKeywordsOption,
    Guarded,
    InAnEnvironment,
    JudgingModelOptions,
    KlLimitOption,
    Name,
    NotNegative,
    Port,
    Positive,
    Reward,
    SeedOption,
    Share,
    Training,
)
from tiller.settings.feedback import ReadingFeedback
from tiller.settings.language import ChatOption, ServerOptions, TemplateOption, WithTools
from tiller.settings.options import OptionGroup, Settings, Takes
from tiller.settings.rewards import Kind


@dataclass(frozen=True, kw_only=True)
class Serving(Settings):
    group = OptionGroup("the labelling page")
    port: Annotated[Port, "The page's port; 0 takes any free one."] = 8421
    host: Annotated[str, "The address to listen on. Off loopback, the page needs a token."] = "127.0.0.1"
    given_by: Annotated[Literal["person", "model", "simulation"], "The kind of labeller to record."] = "person"
    links: Annotated[Sequence[str], Takes.MANY, "Names of labellers, who each get a link that you can revoke."] = ()


@dataclass(frozen=True, kw_only=True)
class Asking(Serving, WithTools, InAnEnvironment, JudgingModelOptions):
    model: Annotated[Name | Any | None, Takes.NAME, "A language model, or a run's policy, to ask about."] = None
    prompts: Annotated[Data | None, Takes.NAME, TEXT, "The prompts that the model replies to."] = None
    env: Annotated[
        Env | None, Takes.FILE, "An id, module:id or a grid map; for a language model, also file.py:Class."
    ] = None
    env_option: EnvKeywordsOption = None
    kind: Annotated[Sequence[Kind], Takes.MANY, "The kinds of feedback to ask for, in turn (default: preference)."] = ()
    describe: Annotated[Mapping[str, str] | None, Takes.PAIRS, "NAME=TEXT: an objective to rate or criticise."] = None
    guidelines: Annotated[
        Name | None, Takes.NAME, "What labellers or a judging model are told: a text file, or the words."
    ] = None
    repeat: Annotated[float, Ge(0), Le(0.5), "The share of questions that are asked again, to measure agreement."] = 0.1
    clip_steps: Annotated[Count | None, AGENTS, "Steps in a clip (default: an eighth of an episode, from 5 to 50)."] = (
        None
    )
    chat: Annotated[ChatOption, TEXT] = None
    template_option: Annotated[TemplateOption, TEXT] = None
    max_new_tokens: Annotated[
        Count | None, TEXT, "The most tokens in a reply (default: the run's, or by the model)."
    ] = None
    temperature: Annotated[Positive | None, TEXT, "The sampling temperature (default: the run's, or 1)."] = None


@dataclass(frozen=True)
class Label(Asking, ReadingFeedback):
    """Put questions to people on a page, or to a judging model."""

    command = "label"
    store: Annotated[Name, "The store that holds the questions and takes the answers; it is made if need be."]
    _: KW_ONLY
    data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Files of replies or clips to ask about."] = None
    compare: Annotated[
        Name | Sequence[Name], Takes.NAME, Takes.MANY, "Review two runs blind, or one against its reference."
    ] = ()
    review: Annotated[Name | None, Takes.NAME, "Ask whether this policy does what is wanted, for its verdict."] = None
    reward: Annotated[Reward | None, Takes.NAME, "The reward whose claim a review checks (default: the run's)."] = None
    labels: Annotated[
        Count | None, "Stop after this many more answers (default: 50 for --compare, 30 for --review)."
    ] = None
    answers_each: Annotated[Count, "How many people should answer each question."] = 1
    known: Annotated[Data | None, Takes.NAME, "Rows whose answers are known, to check labellers with."] = None
    teacher: Annotated[str, "Who answers: human, or a judging model as llm:NAME."] = "human"
    spot_check: Annotated[
        Share | None, "After the model, ask people what it was unsure of, and this share of the rest."
    ] = None
    licence: Annotated[str, "The consent note to record with each answer."] = ""
    seed: SeedOption = 0


@dataclass(frozen=True, kw_only=True)
class TextLoopOptions(ServerOptions):
    group = TEXT
    reward_backbone: Annotated[
        Name | None, Takes.NAME, "The frozen model under the reward's head (default: chosen for the prompts)."
    ] = None
    kl_beta: Annotated[NotNegative | None, "The penalty for each nat of KL from the reference."] = None
    kl_target: Annotated[Positive | None, "Adjust --kl-beta to hold the KL near this value."] = None
    kl_limit: KlLimitOption = None
    batch_size: Annotated[Count | None, "Prompts in each update (default: as align chooses)."] = None
    group_size: Annotated[Count | None, "Replies to each prompt (default: as align chooses)."] = None
    max_seq_len: Annotated[Count | None, "Cut the start of a prompt, so that it fits with its reply."] = None
    lora_rank: Annotated[Annotated[int, Ge(0)] | None, "Train a LoRA adapter of this rank; 0 does not."] = None


@dataclass(frozen=True, kw_only=True)
class AgentLoopOptions(Settings):
    group = AGENTS
    gamma: Annotated[Share | None, "The discount (default: by the algorithm)."] = None
    limit: LimitOption = None
    init: InitOption = None
    network: NetworkOption = None
    expert: ExpertOption = True
    ending: Annotated[Literal["auto", "good", "bad"], "Whether ending an episode is good; auto learns it."] = "auto"
    parallel: Annotated[bool | None, "Step each copy of the environment in its own process."] = None
    random_starts: Annotated[bool | None, "On a grid, start each episode in any free cell."] = None


@dataclass(frozen=True, kw_only=True)
class RoundOptions(Settings):
    group = OptionGroup("questions and the reward model")
    rounds: Annotated[Count | None, "Rounds of asking and refitting (default: by the number of labels)."] = None
    choose: Annotated[Literal["disagreement", "random"], "How questions are chosen."] = "disagreement"
    ensemble: Annotated[Count, "How many members the reward model's ensemble has."] = 3
    caution: Annotated[NotNegative | None, "Subtract this multiple of the ensemble's standard deviation."] = None


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(Settings):
    group = OptionGroup("a simulated teacher")
    truth: Annotated[
        Reward | None,
        Takes.NAME,
        "The classifier or function that a simulated teacher goes by (default: the task's reward).",
    ] = None
    mistakes: Annotated[Share | None, "The chance that a simulated teacher gives the opposite answer."] = None


@dataclass(frozen=True, kw_only=True)
class Loop(
    RoundOptions, SimulationOptions, TextLoopOptions, AgentLoopOptions, Asking, Training, Guarded, ReadingFeedback
):
    """Train a policy while a teacher answers questions about it."""

    command = "loop"
    teacher: Annotated[
        Reward,
        Takes.FILE,
        "Who answers: human, llm:NAME, a classifier, file.py:function, or a simulated teacher "
        "(oracle, noisy, mistaken, myopic, skipping or tie-prone).",
    ] = "human"
    labels: Annotated[Count, "The most questions to ask the teacher."] = 200
    data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Earlier feedback or demonstrations to start from."] = None
    steps: Annotated[Count | None, "Environment steps, or for text, updates (default: by the task, or 40)."] = None
    algo: Annotated[str | None, "The algorithm: any that train takes, or for text, any that align takes."] = None
    env_weight: Annotated[
        float | None, "Add this much of the environment's own reward; at 1, an agent's two count about equally."
    ] = None
