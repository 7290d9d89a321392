"""`tiller audit` on an environment's reward model."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tiller.commands.agents import open_agent, open_judge, open_world, require_clips, teachers_weights
from tiller.control.agent import Agent
from tiller.control.audit import Finite, solve, try_episodes
from tiller.control.grid.pictures import policy_stages
from tiller.control.policy import Chooser
from tiller.control.reward_model import EnvRewardModel, LearnedPay
from tiller.control.session import MOST_STATES_PICTURED
from tiller.control.world import one_thread
from tiller.errors import TillerError
from tiller.feedback.records import Clip, Judgement
from tiller.maths.distances import Reward
from tiller.reward.audit import Dossier
from tiller.reward.head import Scores
from tiller.runs.folder import Run
from tiller.runs.plots import as_picture
from tiller.settings.rewards import Audit

Judgements = Sequence[Judgement[Clip]]


class Subject:
    log_odds = 1.0

    def __init__(self, model: EnvRewardModel, run: Run | None, settings: Audit) -> None:
        if run is None and settings.env is None:
            raise TillerError(f"{settings.reward} is not in its run folder, so name its environment with --env")
        self._model, self._network, self._settings = model, model._network, settings
        recorded = run.settings if run and settings.env is None else {}
        self._world = world = open_world({**recorded, **{k: v for k, v in vars(settings).items() if v is not None}})
        world.require_spaces(self._network.observations, self._network.actions, str(settings.reward))
        self._judge = open_judge(settings.judge, world)
        self._choosers: list[Chooser] = [Agent(world.observations, world.actions)]
        if settings.model is not None:
            self._choosers.append(trained := open_agent(settings.model)[0])
            world.require_spaces(trained.observations, trained.actions, str(settings.model))

    def scores(self, judgements: Judgements, items: Sequence[Clip]) -> tuple[Sequence[str], Scores]:
        require_clips(judgements, self._network.observations, self._network.actions)
        return self._network.head.names, self._network.clip_scores(items, self._model._fixed)

    @one_thread()
    def examine(self, dossier: Dossier, judgements: Judgements, reward: Mapping[str, float]) -> None:
        world, settings = self._world, self._settings
        dossier.figures["measured_by"] = "the judge" if self._judge else "the task's own reward"
        if world.model is None:
            try_episodes(dossier, world, LearnedPay(self._model), self._judge, self._choosers, settings.seed)
            return
        finite = Finite(world, world.model)
        actions = solve(
            dossier, finite, finite.numbered(self._model._rewards), self._truth(dossier, finite), settings.gamma
        )
        if world.exact and world.observations.count <= MOST_STATES_PICTURED:
            dossier.pictures["The best policy for this reward"] = as_picture(policy_stages(world.exact, {"": actions}))

    def _truth(self, dossier: Dossier, finite: Finite) -> Reward | None:
        if self._judge:
            return finite.numbered(partial(self._judge, paid=np.zeros(1)))
        if (exact := self._world.exact) is None:
            return finite.extended(finite.model.rewards)
        if (weights := teachers_weights(self._model)) is None:
            del dossier.figures["measured_by"]
            return None
        dossier.figures["measured_by"] = "the simulated teacher's reward"
        return finite.extended(exact.rated_rewards(weights))
