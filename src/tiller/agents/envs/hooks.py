"""What an environment may tell Tiller beyond Gymnasium's API. The grid world tells all of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from tiller.agents.envs.planning import FiniteModel
from tiller.agents.envs.simulation import Simulation
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.transitions import Act, Transitions
from tiller.errors import TillerError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

TASK_REWARD = "the task's own reward"
Objectives = Mapping[str, float]
"""The weight of each objective of a learned reward."""


class EnvHooks:
    """These defaults serve an environment that tells nothing."""

    clip_steps: int | None = None
    step_limit: int | None = None
    step_limit_option = "max_episode_steps"
    """The option of `gym.make` that sets the limit."""

    def options_for(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The options with which to make the environment again for a command's settings, if they call for any."""
        if settings.get("shaping") or settings.get("random_starts"):
            raise TillerError("--shaping and --random-starts are for a grid that is given by its id or its map")
        return {}

    def fingerprint(self) -> Mapping[str, Any] | None:
        """What must not change before a run is resumed."""
        return None

    def shaping(self, info: Mapping[str, Any]) -> dict[str, float]:
        """The shaping terms within a step's reward."""
        return {}

    def steering(self) -> Mapping[str, Any]:
        """What a question must hold for a person to steer the agent, if one can."""
        return {}

    def annotate(self, frame: "Image", observations: Sequence[Any]) -> "Image":
        """A film's frame, with anything that helps a person to judge the clip so far."""
        return frame

    def legend(self) -> Mapping[str, Sequence[int]]:
        """The colour of each thing in a frame."""
        return {}

    def finite_model(self) -> FiniteModel | None:
        return None

    def starts(self) -> Array | None:
        """The states of the finite model from which a policy should be judged."""
        return None

    def true_rewards(self, model: FiniteModel, objectives: Objectives) -> tuple[str, Array] | None:
        """The reward to hold a learned one to, with its name."""
        return TASK_REWARD, model.rewards

    def simulated_wish(self, model: FiniteModel, objectives: Objectives) -> tuple[str, Array] | None:
        """What a built-in teacher of these objectives wants, with its name."""
        return None

    def state_features(self) -> dict[str, Array] | None:
        """Named features of every state, for a linear reward."""
        return None

    def simulation(self, step_limit: int, gamma: float, seed: int) -> Simulation | None:
        """A simulated teacher that knows more than the reward of random play."""
        return None

    def evaluate_exactly(self, act: Act, objectives: Objectives | None, gamma: float | None) -> dict[str, Any]:
        """Figures that compare a greedy policy with the optimum."""
        return {}

    def snapshot(self, act: Act) -> list[int] | None:
        """A policy's action in every state, if it can be drawn."""
        return None

    def draw_policies(self, snapshots: Mapping[str, Sequence[int]]) -> "Figure | None":
        return None

    def draw_reward(
        self, learned: Callable[[Transitions], Mapping[str, Array]], is_simulated: bool, in_own_units: bool
    ) -> "Figure | None":
        """`learned` gives each objective's value for some steps."""
        return None


@runtime_checkable
class HasHooks(Protocol):
    def tiller_hooks(self) -> EnvHooks: ...
