"""Options of the commands for agents in environments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Lt

from tiller.settings.common import (
    Aggregating,
    Count,
    Data,
    DataOption,
    Env,
    Guarded,
    InAnEnvironment,
    Name,
    NotNegative,
    Positive,
    Reward,
    Share,
    Training,
)
from tiller.settings.feedback import ReadingFeedback
from tiller.settings.options import OptionGroup, Settings, Takes

EnvOption = Annotated[Env | None, Takes.FILE, "A Gymnasium id, module:id, or a grid map; recorded episodes need none."]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"] | str, "A device such as cuda:1; auto takes a GPU only for a large network."
]
LimitOption = Annotated[
    Mapping[str, Positive] | None,
    Takes.PAIRS,
    "COST=MOST: keep an episode's mean cost under MOST. Give 0.01 for what should never happen.",
]
ExpertOption = Annotated[bool, "If the judge or teacher is a function, also train on it, to compare with."]
InitOption = Annotated[Name | Any | None, Takes.NAME, "A clone, train or loop run to start from."]
NetworkOption = Annotated[
    Sequence[int] | Any | None,
    Takes.NAME,
    Takes.MANY,
    "The widths of the hidden layers, or from Python an nn.Module that gives features (default: by the task).",
]


@dataclass(frozen=True, kw_only=True)
class PpoOptions(Settings):
    group = OptionGroup("with --algo ppo", "algo", ("ppo",))
    rollout_steps: Annotated[Count | None, "Steps per environment in a rollout (default: 128; 64 on images)."] = None
    epochs: Annotated[Count | None, "Passes over each rollout (default: 8; 3 on images)."] = None
    minibatches: Annotated[Count | None, "Gradient steps in each pass (default: 4; 8 on images)."] = None
    gae_lambda: Annotated[Share | None, "GAE's λ (default: 0.97; 0.95 for continuous actions)."] = None
    clip: Annotated[Positive, "How far a probability ratio may move from 1."] = 0.2


@dataclass(frozen=True, kw_only=True)
class SacOptions(Settings):
    group = OptionGroup("with --algo sac", "algo", ("sac",))
    batch_size: Annotated[Count, "Steps from the replay buffer in a gradient step."] = 256
    steps_per_update: Annotated[Positive, "Environment steps for each gradient step."] = 3.0
    n_step: Annotated[Count, "The n of the n-step returns that the critics learn from."] = 5


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(Settings):
    group = OptionGroup("with any --algo but q-learning", "algo", ("ppo", "sac", "reinforce", "iql"))
    network: NetworkOption = None
    parallel: Annotated[
        bool | None,
        OptionGroup("with --algo ppo, sac or reinforce", "algo", ("ppo", "sac", "reinforce")),
        "Step each copy of the environment in its own process (default: if a step takes over 1 ms).",
    ] = None
    envs: Annotated[
        Count | None,
        OptionGroup("with --algo ppo or sac", "algo", ("ppo", "sac")),
        "Copies of the environment (default: 16; 8 for sac).",
    ] = None


@dataclass(frozen=True, kw_only=True)
class ReinforceOptions(Settings):
    group = OptionGroup("with --algo reinforce", "algo", ("reinforce",))
    reward_to_go: Annotated[bool, "Credit an action with later rewards only, not the whole return."] = True
    baseline: Annotated[Literal["none", "mean", "value"], "What to subtract from the return."] = "mean"
    normalise: Annotated[bool, "Bring the returns to mean 0 and standard deviation 1."] = True
    episodes_per_update: Annotated[Count, "Episodes in each update."] = 4


@dataclass(frozen=True, kw_only=True)
class PolicyGradientOptions(Settings):
    group = OptionGroup("with --algo ppo or reinforce", "algo", ("ppo", "reinforce"))
    entropy_bonus: Annotated[
        NotNegative | None, "The weight of the policy's entropy (default: up to 0.06; 0 for continuous actions)."
    ] = None


@dataclass(frozen=True, kw_only=True)
class QLearningOptions(Settings):
    group = OptionGroup("with --algo q-learning", "algo", ("q-learning",))
    epsilon: Annotated[Share, "The chance of a random action."] = 0.1


@dataclass(frozen=True, kw_only=True)
class LearnedRewardOptions(Settings):
    group = OptionGroup("with a learned --reward")
    reward_clip: Annotated[Sequence[float], Takes.MANY, "LOW HIGH: bounds on the learned reward of a step."] = ()
    env_weight: Annotated[float, "How much of the environment's own reward to add to the learned one."] = 0.0


@dataclass(frozen=True, kw_only=True)
class GridOptions(Settings):
    group = OptionGroup("on a grid")
    shaping: Annotated[
        Sequence[Literal["checkpoints", "directional", "potential", "exploration"]],
        Takes.MANY,
        "Add directional, potential or exploration rewards.",
    ] = ()
    random_starts: Annotated[bool, "Start each episode in any free cell."] = False


@dataclass(frozen=True, kw_only=True)
class Train(
    NetworkOptions,
    PpoOptions,
    SacOptions,
    ReinforceOptions,
    PolicyGradientOptions,
    QLearningOptions,
    LearnedRewardOptions,
    Aggregating,
    GridOptions,
    InAnEnvironment,
    Guarded,
    Training,
    ReadingFeedback,
):
    """Train an agent in an environment or from recorded episodes, on the task's reward or a learned one."""

    command = "train"
    env: EnvOption = None
    data: Annotated[Data | None, Takes.NAME, Takes.MANY, "Recorded episodes to learn from, with no simulator."] = None
    algo: Annotated[
        Literal["q-learning", "reinforce", "ppo", "sac", "iql"] | None,
        "The algorithm (default: sac or ppo, by the task; iql with --data).",
    ] = None
    reward: Annotated[
        Reward | None, Takes.NAME, "A fit run or file.py:function to train on (default: the environment's reward)."
    ] = None
    limit: LimitOption = None
    steps: Annotated[Count | None, "Environment steps, or with --data, gradient steps (default: by the task)."] = None
    episodes: Annotated[Count | None, "Stop after this many episodes instead."] = None
    target_return: Annotated[float | None, "Stop once the greedy mean of 20 episodes reaches this."] = None
    expert: ExpertOption = True
    seeds: Annotated[Count, "Train this many seeds, from --seed on, and report them together."] = 1
    init: InitOption = None
    gamma: Annotated[Share | None, "The discount (default: from 0.9 to 0.997, by the algorithm)."] = None
    device: DeviceOption = "auto"


@dataclass(frozen=True, kw_only=True)
class Clone(Training, InAnEnvironment, ReadingFeedback):
    """Train an agent to imitate demonstrations (behaviour cloning)."""

    command = "clone"
    data: DataOption
    env: EnvOption = None
    held_out: Annotated[float, Ge(0), Lt(1), "The share of episodes kept back for the test."] = 0.1
    epochs: Annotated[Positive | None, "Passes over the data (default: enough for 4,000 updates)."] = None
    batch_size: Annotated[Count, "Recorded steps in each update."] = 256
    network: NetworkOption = None
    device: DeviceOption = "auto"
