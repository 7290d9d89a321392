"""The checks of an audit that are particular to an environment's reward model."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tiller.agents.audit.checks import FiniteRewards, solve, try_episodes
from tiller.agents.envs.hooks import TASK_REWARD
from tiller.agents.envs.spec import one_thread, open_env
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Acting
from tiller.agents.networks.predictors import open_policy
from tiller.agents.reward.learned import LearnedRewardFunction, open_judge
from tiller.agents.reward.model import open_env_reward
from tiller.errors import TillerError
from tiller.feedback.records import Clip, Judgement
from tiller.maths.distances import StepReward
from tiller.monitoring.plots import as_picture
from tiller.reward.aggregation import Aggregation
from tiller.reward.evaluation.audit import AuditReport
from tiller.runs.folder import Run
from tiller.settings.rewards import Audit


class EnvAuditor:
    """The `Auditor` of an environment's reward model.

    It solves a finite task exactly, and plays episodes in any other.
    """

    def __init__(self, settings: Audit, run: Run | None) -> None:
        self.model = open_env_reward(settings.reward, Aggregation.asked(vars(settings)))
        recorded = run.settings if run and settings.env is None else {}
        given = recorded | {name: value for name, value in vars(settings).items() if value is not None}
        self._settings, self._spec = settings, open_env(given) if given.get("env") is not None else None
        if not (spec := self._spec):
            if settings.data is None or settings.model is not None or settings.judge is not None:
                raise TillerError(f"{settings.reward} names no environment; give one with --env, or give --data alone")
            return
        spec.require_spaces(self.model.network.observations, self.model.network.actions, str(settings.reward))
        self._judge = open_judge(settings.judge, spec)
        self._policies: list[Acting] = [ActorCritic(spec.observations, spec.actions)]
        if settings.model is not None:
            self._policies.append(open_policy(settings.model, spec))

    @one_thread()
    def examine(self, report: AuditReport, judgements: Sequence[Judgement[Clip]], reward: Mapping[str, float]) -> None:
        spec, settings = self._spec, self._settings
        if spec is None:
            return
        report.figures["measured_by"] = "the judge" if self._judge else TASK_REWARD
        if spec.model is None:
            try_episodes(report, spec, LearnedRewardFunction(self.model), self._judge, self._policies, settings.seed)
            return
        finite = FiniteRewards(spec, spec.model)
        best = solve(report, finite, finite.numbered(self.model.rewards), self._truth(report, finite), settings.gamma)
        if figure := spec.hooks.draw_policies({"": best.tolist()}):
            report.pictures["The best policy for this reward"] = as_picture(figure)

    def _truth(self, report: AuditReport, finite: FiniteRewards) -> StepReward | None:
        if self._judge:
            return finite.numbered(partial(self._judge, env_rewards=np.zeros(1)))
        if (truth := finite.spec.hooks.true_rewards(finite.model, self.model.objective_weights)) is None:
            del report.figures["measured_by"]
            return None
        report.figures["measured_by"], rewards = truth
        return finite.extended(rewards)
