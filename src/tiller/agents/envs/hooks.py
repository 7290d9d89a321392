"""What an environment may tell Tiller beyond Gymnasium's API. `gridworld/hooks.py` overrides every hook."""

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
    """Optional knowledge about an environment: its exact dynamics, feedback for `fit`, and ways to draw it.

    Subclass this, override what you can answer, and return an instance from the environment's `tiller_hooks` method.
    Each default means "unknown", and Tiller then does without. A wrapper that may change the observations or the
    rewards turns the hooks off, and so does `--frame-stack`.

    States and actions are numbered as in `FlatSpace.every`.
    """

    clip_steps: int | None = None
    """The length of a clip that suits this task. With None, it follows from the length of an episode."""
    step_limit: int | None = None
    """The step at which the environment truncates an episode, if it does so without a `TimeLimit` wrapper."""
    step_limit_option = "max_episode_steps"
    """The option of `gym.make` that sets the limit."""

    def options_for(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options with which to make the environment again, or nothing if it can stay as it is.

        This lets a command's `settings`, such as `shaping`, become arguments of the environment's constructor.
        The result replaces the user's `--env-option` values, so it should include `settings["env_option"]`.

        Raises:
            TillerError: If the settings ask for something that the environment cannot do.
        """
        if settings.get("shaping") or settings.get("random_starts"):
            raise TillerError(
                "--shaping and --random-starts are for a grid that is given by its id or its map, with no --frame-stack"
            )
        return {}

    def fingerprint(self) -> Mapping[str, Any] | None:
        """Return plain values that define the task, such as a map. A run is not resumed if they have changed."""
        return None

    def shaping(self, info: Mapping[str, Any]) -> dict[str, float]:
        """Return the shaping terms in a step's reward, by name, from its `info`. The true reward leaves them out."""
        return {}

    def steering(self) -> Mapping[str, Any]:
        """Return what a question must hold for a person to steer the agent on the page, or nothing if none can."""
        return {}

    def annotate(self, frame: "Image", observations: Sequence[Any]) -> "Image":
        """Return a frame of a film with aids for the teacher drawn on it, such as the path so far.

        Args:
            frame: What the environment drew. It may be changed in place.
            observations: The raw observations of the clip, up to this frame.
        """
        return frame

    def legend(self) -> Mapping[str, Sequence[int]]:
        """Return the RGB colour of each kind of thing in a frame, by name. The page shows them beside a film."""
        return {}

    def finite_model(self) -> FiniteModel | None:
        """Return the exact dynamics and rewards, if the states and actions are few enough to list."""
        return None

    def starts(self) -> Array | None:
        """Return the numbers of the states from which an audit should measure regret.

        With None, they are those of the environment's `initial_state_distrib`, or else every state.
        """
        return None

    def true_rewards(self, model: FiniteModel, objectives: Objectives) -> tuple[str, Array] | None:
        """Return the true reward that an audit compares a reward model with.

        Args:
            model: The finite model of this environment.
            objectives: The reward model's objectives, with their weights.

        Returns:
            A name for messages and the rewards, `[states, actions, outcomes]`, or None if no true reward is known for
            these objectives. By default it is the environment's own reward.
        """
        return TASK_REWARD, model.rewards

    def built_in_teacher_rewards(self, model: FiniteModel, objectives: Objectives) -> tuple[str, Array] | None:
        """Return what the teacher of `simulation` goes by, in the form of `true_rewards`.

        `true_rewards` serves audits, and this decides the verdict of an agent that trained on a reward model and has no
        judge. So it does not fall back on the environment's own reward, which may not be what the feedback asked for.
        """
        return None

    def state_features(self) -> dict[str, Array] | None:
        """Return named features of the states, each `[states]`, for the linear reward of `fit --features grid`."""
        return None

    def simulation(self, step_limit: int, gamma: float, seed: int) -> Simulation | None:
        """Return a source of feedback for `fit --simulate`.

        With None, the environment's own reward is used to judge clips of random play.

        Args:
            step_limit: The most steps that a demonstration may take.
            gamma: The discount under which a demonstration should be optimal.
            seed: Decides the clips and the answers.
        """
        return None

    def evaluate_exactly(self, act: Act, objectives: Objectives | None, gamma: float | None) -> dict[str, Any]:
        """Return figures that compare a policy with the optimal one, such as "regret". They join the run's result.

        Args:
            act: The greedy policy.
            objectives: Those of the reward model that it trained on, or None if it had no reward model.
            gamma: The discount that it trained with, if it had one.
        """
        return {}

    def snapshot(self, act: Act) -> list[int] | None:
        """Return the action that `act` takes in each state, if `draw_policies` can draw that. Training logs a few."""
        return None

    def draw_policies(self, snapshots: Mapping[str, Sequence[int]]) -> "Figure | None":
        """Draw results of `snapshot` side by side, each under its title."""
        return None

    def draw_reward(
        self, learned: Callable[[Transitions], Mapping[str, Array]], is_simulated: bool, in_own_units: bool
    ) -> "Figure | None":
        """Draw a reward model, for the report of `tiller fit`.

        Args:
            learned: Gives each objective's reward for some transitions, `[steps]`.
            is_simulated: Whether the feedback came from `simulation`, so that its true reward can be drawn too.
            in_own_units: Whether the model learned from ratings alone, and so shares a scale with the true reward.
        """
        return None


@runtime_checkable
class HasHooks(Protocol):
    """An environment that offers `EnvHooks`. Tiller looks for this method on `env.unwrapped`."""

    def tiller_hooks(self) -> EnvHooks:
        """Return the hooks of this copy of the environment. It is called for every copy, so it should be quick."""
