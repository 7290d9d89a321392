"""Agents, as the commands and the online loop see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiller.agents.audit.auditor import EnvAuditor
from tiller.agents.demonstrations import read_clip_feedback
from tiller.agents.envs.spaces import Array
from tiller.agents.envs.spec import open_env
from tiller.agents.envs.transitions import Transitions, steps_of
from tiller.agents.evaluation import evaluate_agent
from tiller.agents.imitation.cloning import demonstrated
from tiller.agents.questions import AgentSource, open_agent_source, require_films_for
from tiller.agents.reward.building import new_network
from tiller.agents.reward.costs import cost_names
from tiller.agents.reward.endings import warn_if_nothing_ends
from tiller.agents.reward.functions import UserRewardFunction
from tiller.agents.reward.job import fit_env_reward
from tiller.agents.reward.learned import model_of, open_reward_function
from tiller.agents.reward.model import EnvRewardModel, open_env_reward
from tiller.agents.training import AgentTraining
from tiller.agents.verdict.criteria import TeachersFunction
from tiller.domain import QuestionSource
from tiller.errors import TillerError, brief
from tiller.feedback.cleaning import RateCritiques
from tiller.feedback.questions import STEERED, Behaviour, RewardOf, StepRewards
from tiller.feedback.records import Clip, Judgement
from tiller.functions import import_function, is_function_name
from tiller.monitoring.evidence import EvidenceRecord
from tiller.online.questions import objectives_of
from tiller.reward.aggregation import Aggregation
from tiller.runs.folder import Run
from tiller.settings.agents import Train
from tiller.settings.common import Hardware, is_judging_model
from tiller.settings.feedback import ReadingFeedback
from tiller.settings.people import Label, Loop
from tiller.settings.rewards import Audit, Fit
from tiller.settings.runs import Eval
from tiller.teachers.simulated import TEACHERS, task_rewards

MOST_ROUNDS = 24


class AgentDomain:
    """The `Domain` of agents in Gymnasium environments. That protocol explains each method."""

    name = "agents"
    policy_settings = Train

    def read_feedback(
        self, run: Run | None, option: str, settings: ReadingFeedback, keep_unjudged: bool = False
    ) -> list[Judgement[Clip]]:
        return read_clip_feedback(run, option, settings, keep_unjudged)

    def fit(self, settings: Fit, run: Run, rate_critiques: RateCritiques) -> dict[str, Any]:
        return fit_env_reward(settings, run, rate_critiques)

    def load_reward(
        self, name: str | Path, hardware: Hardware, aggregation: Aggregation, chat: bool | None = None
    ) -> EnvRewardModel:
        return open_env_reward(name, aggregation)

    def open_auditor(self, settings: Audit, run: Run | None) -> EnvAuditor:
        return EnvAuditor(settings, run)

    def evaluate(self, settings: Eval, run: Run | None) -> tuple[dict[str, Any], EvidenceRecord]:
        return evaluate_agent(settings, run)

    def open_source(self, name: object | None, run: Run | None, settings: Label) -> AgentSource:
        return open_agent_source(name, run, settings)

    def environment_of(self, source: QuestionSource) -> str:
        assert isinstance(source, AgentSource)
        return source.spec.identity

    def trained_reward(self, recorded: Mapping[str, Any], source: QuestionSource, hardware: Hardware) -> RewardOf:
        assert isinstance(source, AgentSource)
        reward = open_reward_function(recorded, source.spec)
        assert reward
        model = model_of(reward)
        return partial(_rewards_of, model.rewards if model else partial(reward, env_rewards=np.zeros(1)))

    def loop_defaults(self, settings: Loop) -> dict[str, Any]:
        """More labels come in more rounds, so that more of them are about the newest behaviour."""
        return {"rounds": max(1, min(round(0.8 * settings.labels**0.5), settings.labels // 5 - 1, MOST_ROUNDS))}

    def true_reward(self, settings: Loop, truth: Any) -> RewardOf:
        if truth is None:
            return task_rewards
        if not (callable(truth) or is_function_name(truth)):
            raise TillerError(
                f"an agent's teacher is human, file.py:function, llm:NAME, or one of the simulated teachers "
                f"{', '.join(TEACHERS)}; not {brief(truth)}"
            )
        function = truth if callable(truth) else import_function(truth)
        return TeachersFunction(UserRewardFunction(function, "teacher", may_sum=True))

    def untrained_reward(self, settings: Loop, fitting: Fit) -> tuple[EnvRewardModel, Fit]:
        spec = open_env(vars(settings))
        if set(STEERED) & set(settings.kind) and not spec.hooks.steering():
            raise TillerError("the page takes corrections and demonstrations of an agent only on a grid")
        require_films_for(settings.teacher, spec)
        warn_if_nothing_ends(settings.ending, spec)
        shared = "env", "env_option", "max_episode_steps", "frame_stack", "ending"
        fitting = replace(fitting, **{name: getattr(settings, name) for name in shared})
        return EnvRewardModel(new_network(fitting, spec, []), Aggregation()), fitting

    def start_training(
        self, settings: Loop, policy: Train, run: Run, earlier: Sequence[Judgement[Clip]]
    ) -> tuple[AgentTraining, AgentSource, EnvRewardModel]:
        rated = [*cost_names(earlier), *(objectives_of(settings) if "rating" in settings.kind else ())]
        training = AgentTraining(policy, run, settings.labels, [each.items[0] for each in demonstrated(earlier)], rated)
        assert training.model
        training.model.join_loop(len(earlier), in_env_units=bool(settings.env_weight))
        is_watched = settings.teacher == "human" or is_judging_model(settings.teacher)
        return training, AgentSource(training.spec, training.policy, settings.clip_steps, is_watched), training.model


def _rewards_of(reward: Callable[[Transitions], Array], shown: Sequence[Behaviour]) -> list[StepRewards]:
    return [reward(steps_of([each.item])).tolist() for each in shown if isinstance(each.item, Clip)]
