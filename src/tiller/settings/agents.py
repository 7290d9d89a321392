"""Options of the commands for agents in environments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Lt

from tiller.settings.common import (
    Blending,
    Count,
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
from tiller.settings.options import Takes

EnvOption = Annotated[Env, Takes.FILE, "A Gymnasium id, module:id, or the path of a grid map."]
DeviceOption = Annotated[Literal["auto", "cpu"], "An agent's network is so small that it always runs on the CPU."]


@dataclass(frozen=True, kw_only=True)
class Train(Training, Guarded, Blending, InAnEnvironment):
    """Train an agent in an environment, on its own reward or a learned one."""

    command = "train"
    env: EnvOption
    algo: Annotated[Literal["q-learning", "reinforce", "ppo"], "The algorithm."] = "ppo"
    reward: Annotated[Reward | None, Takes.NAME, "A fit run to be paid by (default: the environment)."] = None
    reward_clip: Annotated[Sequence[float], Takes.MANY, "LOW HIGH: bounds on the learned reward of a step."] = ()
    env_weight: Annotated[float, "How much of the environment's own reward to add to the learned one."] = 0.0
    steps: Annotated[Count | None, "Environment steps (default: 600,000; for q-learning, by the table's size)."] = None
    episodes: Annotated[Count | None, "Stop after this many episodes instead."] = None
    target_return: Annotated[float | None, "Stop once the greedy mean of 20 episodes reaches this."] = None
    seeds: Annotated[Count, "Train this many seeds, from --seed on, and report them together."] = 1
    init: Annotated[Name | None, Takes.NAME, "A clone or train run to start from."] = None
    gamma: Annotated[Share | None, "The discount (default: 0.997 for ppo, 0.99 reinforce, 0.95 q-learning)."] = None
    shaping: Annotated[
        Sequence[Literal["checkpoints", "directional", "potential", "exploration"]],
        Takes.MANY,
        "On a grid, add directional, potential or exploration rewards.",
    ] = ()
    random_starts: Annotated[bool, "On a grid, start each episode in any free cell."] = False
    alpha: Annotated[Share | None, "q-learning: the step size, as --lr (default: 0.1)."] = None
    epsilon: Annotated[Share, "q-learning: the chance of a random action."] = 0.1
    reward_to_go: Annotated[bool, "reinforce: credit an action with later rewards only, not the whole return."] = True
    baseline: Annotated[Literal["none", "mean", "value"], "reinforce: what to subtract from the return."] = "mean"
    normalise: Annotated[bool, "reinforce: bring the returns to mean 0 and spread 1."] = True
    episodes_per_update: Annotated[Count, "reinforce: episodes an update."] = 4
    entropy_bonus: Annotated[NotNegative, "reinforce, ppo: the weight of the policy's entropy."] = 0.003
    envs: Annotated[Count, "ppo: copies of the environment."] = 16
    rollout_steps: Annotated[Count, "ppo: steps in each copy for an update."] = 128
    epochs: Annotated[Count, "ppo: passes over each rollout."] = 8
    minibatches: Annotated[Count, "ppo: gradient steps in each pass."] = 4
    gae_lambda: Annotated[Share, "ppo: GAE's λ."] = 0.97
    clip: Annotated[Positive, "ppo: how far a probability ratio may move from 1."] = 0.2
    device: DeviceOption = "auto"


@dataclass(frozen=True, kw_only=True)
class Clone(Training, InAnEnvironment, ReadingFeedback):
    """Train an agent to do as demonstrations do."""

    command = "clone"
    env: EnvOption
    data: DataOption
    held_out: Annotated[float, Ge(0), Lt(1), "The share of episodes kept back for the test."] = 0.1
    epochs: Annotated[Positive | None, "Passes over the data (default: enough for 4,000 updates)."] = None
    batch_size: Annotated[Count, "Steps an update."] = 256
    device: DeviceOption = "auto"
