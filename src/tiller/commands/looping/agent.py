"""An agent in `tiller loop`."""

from collections.abc import Sequence
from typing import Any

from tiller.commands.agents import open_world
from tiller.commands.asking.agent import AgentSource
from tiller.commands.asking.questions import Source
from tiller.commands.fitting.env import fit_network, needs_samples, starting_network
from tiller.commands.inputs import import_function, is_function_name
from tiller.control.policy import Chooser
from tiller.control.reward_model import LearnedPay
from tiller.control.reward_network import steps_of
from tiller.control.sampled_imitation import SampledImitation
from tiller.control.watching import FunctionPay
from tiller.control.world import World, one_thread
from tiller.errors import TillerError, brief
from tiller.feedback.questions import Behaviour
from tiller.feedback.records import Clip, Judgement
from tiller.feedback.teachers import Rewards
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.agents import Train
from tiller.settings.people import Loop
from tiller.settings.rewards import Fit

POLICY = Train
UPDATES_A_REFIT = 150


def defaults(settings: Loop) -> dict[str, Any]:
    """PPO learns faster than in `train`, so that each round's questions are about new behaviour.

    With a shorter horizon than this, its greedy policy can rest in a local optimum of the learned reward.
    """
    return {"steps": 150_000, **({"lr": 2.5e-3, "gamma": 0.98} if settings.algo in (None, "ppo") else {})}


class Lesson:
    """Checks the settings, and leaves an untrained reward model for `train` to open."""

    def __init__(self, settings: Loop, truth: Any) -> None:
        self._settings, self._world = settings, open_world(vars(settings))
        if {"correction", "demonstration"} & set(settings.kind) and not self._world.grid:
            raise TillerError("the page takes corrections and demonstrations of an agent only on a grid")
        if not (truth is None or callable(truth) or is_function_name(truth)):
            raise TillerError(
                f"an agent's teacher is human, a simulated teacher's name, or file.py:function, not {brief(truth)}"
            )
        self._function = import_function(truth) if is_function_name(truth) else truth
        self.fitting = {name: getattr(settings, name) for name in ("env", "env_option", "max_episode_steps")}

    def prepare(self, fitting: Fit, run: Run) -> None:
        self._fit, self._run = fitting, run
        if not run.model.exists():
            with atomic(run.model) as draft:
                starting_network(fitting, self._world, []).save(draft)

    def pupil(self, world: World, chooser: Chooser, pay: LearnedPay) -> "Lesson":
        self._pay = pay
        self.source: Source = AgentSource(world, chooser, self._settings.clip_steps, self._settings.teacher == "human")
        return self

    def truth(self, shown: Sequence[Behaviour]) -> Sequence[Rewards]:
        if self._function is None:
            return [each.paid for each in shown]
        worth = FunctionPay(self._function, "teacher", may_sum=True)
        return [list(worth(steps_of([each.item]))) for each in shown if isinstance(each.item, Clip)]

    def totals(self, items: Sequence[Clip]) -> Any:
        return self._pay.model._network.clip_scores(items).total.numpy()

    @one_thread()
    def refit(self, judgements: Sequence[Judgement[Clip]]) -> bool:
        start = starting_network(self._fit, self._world, judgements)
        sampled = (
            SampledImitation(self._world, self._fit.seed) if needs_samples(start, self._world, judgements) else None
        )
        fitting, _ = fit_network(self._fit, self._world, start, judgements, sampled, updates=UPDATES_A_REFIT)
        self._pay.use(fitting.network)
        with atomic(self._run.model) as draft:
            fitting.network.save(draft)
        return True
