"""Training an agent in a run folder."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import Any, cast

import numpy as np
from torch import nn

from tiller.agents.algorithms.defaults import choose_algorithm, defaults_for
from tiller.agents.algorithms.evaluator import EPISODES_FOR_A_LIMIT, EPISODES_TESTED, EpisodeEvaluator
from tiller.agents.algorithms.factory import make_learner
from tiller.agents.algorithms.limits import Limits
from tiller.agents.envs.spec import EnvSpec, one_thread, open_env
from tiller.agents.envs.vector import can_fork, gains_from_processes
from tiller.agents.exploration.novelty import ExploringReward
from tiller.agents.imitation.starting_point import starting_point
from tiller.agents.networks.actor_critic import ActorCritic
from tiller.agents.networks.policy import Acting, PolicyNetwork
from tiller.agents.networks.predictors import open_policy
from tiller.agents.networks.q_table import QTable
from tiller.agents.networks.storage import Policy, save_policy
from tiller.agents.pictures import picture
from tiller.agents.reward.functions import RewardFunction
from tiller.agents.reward.learned import LearnedRewardFunction, model_of, open_judge, open_reward_function
from tiller.agents.verdict.criteria import TEACHER, criteria_of, env_reward, teacher_criterion
from tiller.agents.verdict.measuring import AgentMeasurer
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.questions import RewardOf
from tiller.feedback.records import Clip
from tiller.maths.statistics import mean_interval
from tiller.monitoring.evidence import keep
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.agents import Train
from tiller.training.jobs import complete
from tiller.training.learner import Learner
from tiller.training.runner import train
from tiller.training.seeds import random_numbers

RECENT_UPDATES = 3


def train_agent(settings: Train, run: Run) -> dict[str, Any]:
    """Train an agent in `run`, or one for each of `--seeds` in runs under it, and return the figures."""
    training = AgentTraining(settings, run)
    return _train_seeds(training.settings, run) if settings.seeds > 1 else training.train(training.learner)


class AgentTraining:
    """An agent, its environment and its reward, ready to train. It is a `PolicyTraining`.

    Args:
        settings: The options of `tiller train`. Those left open are decided here, and recorded in the run.
        run: The folder to train in.
        labels: In a loop, how many answers it will ask for. Otherwise None.
        demonstrations: Episodes for a new policy to imitate before it trains.
        rated: Objectives that a loop will learn, and that `--limit` may therefore name already.
    """

    @one_thread()
    def __init__(
        self,
        settings: Train,
        run: Run,
        labels: int | None = None,
        demonstrations: Sequence[Clip] = (),
        rated: Collection[str] = (),
    ) -> None:
        self.spec = open_env(vars(settings), run)
        module = settings.network if isinstance(settings.network, nn.Module) else None
        given = None if settings.init is None else open_policy(settings.init, self.spec, module)
        settings = _decided(settings, run, self.spec, given, labels)
        self.spec = spec = open_env(vars(settings))  # again, because a grid's shaping needs the discount
        self.reward = open_reward_function(vars(settings), spec)
        self.model = model_of(self.reward)
        self.limits = Limits(settings.limit or {}, self.model)
        self.limits.require_known(spec, rated)
        if settings.limit and settings.algo == "q-learning":
            raise TillerError("--limit needs --algo ppo, sac or reinforce")
        self.policy = starting_point(settings, spec, given, demonstrations)
        self.settings = settings = replace(settings, parallel=_is_parallel(settings, spec, self.policy))
        self.explores = labels is not None and not isinstance(self.policy, QTable)
        reward: RewardFunction | None = self.reward
        if self.explores and isinstance(self.reward, LearnedRewardFunction) and labels:
            reward = ExploringReward(self.reward, labels)
        judge, is_trained = open_judge(settings.judge, spec), bool(given or demonstrations)
        self.learner = make_learner(settings, spec, self.policy, reward, judge, is_trained, self.limits)
        self.total, self._run, self._is_trained = self.learner.total, run, is_trained
        self._judge, self._truth = judge, cast(RewardOf | None, None)

    def measure_by(self, truth: RewardOf) -> None:
        self._truth = truth

    def train(self, learner: Learner) -> dict[str, Any]:
        with one_thread(unless=self.policy.is_large):
            return self._train(learner)

    def _train(self, learner: Learner) -> dict[str, Any]:
        settings, spec, policy, run = self.settings, self.spec, self.policy, self._run
        notice(_plan(settings, policy))
        start = {"starting_return": self._test()["return"]} if self._is_trained else {}
        position = train(run, learner, self.total, partial(save_policy, policy))
        with atomic(run.model) as draft:
            save_policy(policy, draft)
        log = run.read_metrics()
        last = log[-1]
        figures = self._test(self.reward) | start
        recent = [line["true_reward"] for line in log if "true_reward" in line][-RECENT_UPDATES:]
        if recent and fmean(recent) > figures["return_interval"][1] and not isinstance(policy, QTable):
            sampled = self._test(random=random_numbers(settings.seed, "test"))
            figures |= {f"sampled_{name}": sampled[name] for name in ("return", "return_interval")}
        if settings.limit:
            evaluator = EpisodeEvaluator(spec, settings.seed, "limits", EPISODES_FOR_A_LIMIT)
            figures |= evaluator.measure_costs(self.limits, policy)
        if self.model and self.model.offset_chosen:
            figures["offset"] = self.model.offset_chosen
        if settings.target_return is not None:
            figures["target_reached"] = last.get("greedy_return", figures["return"]) >= settings.target_return
        figures |= self._measure(figures, int(last["env_steps"]))
        picture(run, spec, policy, int(last["episodes"]))
        objectives = self.model.objective_weights if self.model else None
        return {
            **figures,
            **spec.hooks.evaluate_exactly(policy.acting(), objectives, settings.gamma),
            **position.verdict,
            "reward_clipped": fmean(line["reward_clipped"] for line in log) if settings.reward_clip else None,
            "algo": settings.algo,
            "steps": last["env_steps"],
            "episodes": last["episodes"],
            "seconds": position.seconds,
        }

    def _measure(self, figures: Mapping[str, Any], steps: int) -> dict[str, Any]:
        """Add the trained agent's measurements to the run's evidence, and return any figure that they give."""
        settings, spec = self.settings, self.spec
        of_the_teacher = self._truth and teacher_criterion(self._truth, spec, self.policy, settings.expert)
        criteria = criteria_of(spec, self.reward, self._judge, settings.target_return, settings.expert, of_the_teacher)
        measurer = AgentMeasurer(spec, vars(settings), steps, self.reward or env_reward, settings.seed)
        keep(self._run, measurer.record("training", "", self.policy.acting(), criteria, figures))
        return {"teacher_return": measurer.earned[TEACHER]} if TEACHER in measurer.earned else {}

    def _test(self, reward: RewardFunction | None = None, random: np.random.Generator | None = None) -> dict[str, Any]:
        """Measure the policy on the test episodes, which have the same starting states every time."""
        return EpisodeEvaluator(self.spec, self.settings.seed, "test", EPISODES_TESTED).measure(
            self.policy, reward, random
        )


def _decided(settings: Train, run: Run, spec: EnvSpec, given: Acting | None, labels: int | None) -> Train:
    """Fill in the settings that the user left open: from the run, else from the `given` agent, else by the task."""
    chosen: dict[str, Any] = {"algo": choose_algorithm(settings, spec)}
    if isinstance(given, PolicyNetwork):
        chosen = {"algo": "ppo" if isinstance(given, ActorCritic) else chosen["algo"]}
        chosen["network"] = given.architecture.module or given.architecture.widths
    elif isinstance(given, QTable):
        chosen["algo"] = "q-learning"
    algo = settings.algo or run.settings["algo"] or chosen["algo"]
    if run.is_new:
        settings.require_applicable("algo", algo, f"--algo {algo}")
    chosen = defaults_for(algo, spec, labels) | chosen
    run.note_usual(lr=chosen["lr"], steps=chosen["steps"])
    chosen |= {"steps": None} if settings.episodes else {}
    recorded = {name: run.settings[name] for name in chosen if run.settings.get(name) is not None}
    settings = run.decide(settings, **chosen | recorded)
    if algo == "q-learning" and (settings.lr or 0) > 1:
        raise TillerError("q-learning's step size, --lr, is at most 1")
    return settings


def _is_parallel(settings: Train, spec: EnvSpec, policy: Policy) -> bool | None:
    if settings.parallel and not can_fork():
        raise TillerError("--parallel needs a system that can fork a process, such as Linux or macOS")
    if settings.parallel is None and not isinstance(policy, QTable):
        return gains_from_processes(spec, policy.acting()) or None
    return settings.parallel


def _plan(settings: Train, policy: Policy) -> str:
    budget = f"{settings.episodes:,} episodes" if settings.episodes else f"{settings.steps:,} steps"
    if isinstance(policy, QTable):
        return f"Training with q-learning for {budget}, in a table of {policy.values.numel():,} values."
    made = policy.architecture
    first = "your module, then " if made.module is not None else "convolutions, then " if policy.encoders else ""
    processes = ", with the environments in processes of their own" if settings.parallel else ""
    network = f"{first}layers of {' and '.join(map(str, made.widths))} units"
    return f"Training with {settings.algo} for {budget}: {network}, on the {policy.device.type}{processes}."


def _train_seeds(settings: Train, run: Run) -> dict[str, Any]:
    run.begin()
    assert settings.algo
    settings, results = settings.only_for("algo", settings.algo), []  # format 1 recorded PPO's options for every run

    def train_seed(settings: Train, seed_run: Run) -> dict[str, Any]:
        training = AgentTraining(settings, seed_run)
        training.spec.pin_to(run)  # every seed must get the same map
        return training.train(training.learner)

    for seed in range(settings.seed, settings.seed + settings.seeds):
        results.append(complete(replace(settings, seeds=1, seed=seed, out=str(run.path / f"seed-{seed}")), train_seed))
        notice(f"Seed {seed}: return {results[-1]['return']:.4g}")
    returns = [result["return"] for result in results]
    return {
        "return": fmean(returns),
        "return_interval": mean_interval(returns),
        "median_return": median(returns),
        "returns": returns,
        **({"regrets": [result["regret"] for result in results]} if "regret" in results[0] else {}),
        **({"success_rate": fmean(each["success_rate"] for each in results)} if "success_rate" in results[0] else {}),
        "seconds": sum(result["seconds"] for result in results),
    }
