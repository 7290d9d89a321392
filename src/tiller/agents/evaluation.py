"""What `tiller eval` does for an agent."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tiller.agents.algorithms.evaluator import EpisodeEvaluator
from tiller.agents.algorithms.limits import Limits
from tiller.agents.envs.filming import write_gif
from tiller.agents.envs.spec import EnvSpec, one_thread, open_env
from tiller.agents.networks.predictors import open_policy
from tiller.agents.reward.functions import RewardFunction
from tiller.agents.reward.learned import model_of, open_judge, open_reward_function
from tiller.agents.verdict.criteria import criteria_of, env_reward
from tiller.agents.verdict.measuring import LONG_TRAINING, AgentMeasurer
from tiller.console import notice
from tiller.errors import brief
from tiller.feedback.records import content_key
from tiller.maths.statistics import mean_interval
from tiller.monitoring.diagnosis import diagnose
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.facts import is_of_a_loop
from tiller.runs.fingerprints import fingerprints_of
from tiller.runs.folder import Run, is_python_object
from tiller.settings.options import as_list
from tiller.settings.runs import Eval
from tiller.training.seeds import random_numbers


@one_thread()
def evaluate_agent(settings: Eval, run: Run | None) -> tuple[dict[str, Any], EvidenceRecord]:
    """Play new episodes, and return their figures with the measurements for the agent's verdict.

    With no `run`, `settings.run` is the agent itself. An eval in another environment than the run's, or with other
    options, is reported but decides no verdict.
    """
    if run and (seeds := run.seeds()):
        return _evaluate_seeds(settings, seeds), EvidenceRecord("eval", "", [])
    chosen, log = _settings_to_play_by(settings, run), run.read_metrics() if run else []
    spec = open_env(chosen)
    is_as_named = run and chosen["env"] == run.settings["env"] and not settings.env_option
    if run and is_as_named and _is_another_environment(run, chosen, spec):
        began_in = run.config["environment"]["name"]
        notice(f"The environment has changed since the run trained in it: it was {began_in}, and is {spec.identity}.")
    # A loop refits its reward after the digest is taken.
    if run and settings.reward is None and not is_of_a_loop(log):
        trained_on = run.config.get("fingerprints", {}).get("reward")
        if trained_on and all(trained_on) and trained_on != fingerprints_of(chosen).get("reward"):
            notice(f"{chosen['reward']} has changed since the run trained on it, and learned_return is by the new one.")
    policy = open_policy(settings.run, spec, settings.network)
    reward, greedy = open_reward_function(chosen, spec), settings.greedy is not False
    gif = Path(settings.gif).expanduser().resolve() if settings.gif else None
    if gif:
        write_gif(spec, policy.acting(), settings.seed, gif)

    def measure(by: RewardFunction | None) -> dict[str, Any]:
        random = None if greedy else random_numbers(settings.seed, "eval")
        return EpisodeEvaluator(spec, settings.seed, "eval", settings.episodes).measure(policy, by, random)

    judge = open_judge(settings.judge, spec)
    task = {name: chosen.get(name) for name in ("env_option", "max_episode_steps", "random_starts")}
    task = json.loads(json.dumps(task, default=brief))  # an option from Python may be any object
    judged_by = settings.judge and getattr(settings.judge, "__name__", str(settings.judge))
    model = model_of(reward)
    costs = {}
    if spec.costs and set(spec.costs) <= {*(model.cost_names if model else ()), *spec.info_names}:
        limits = Limits({name: chosen["limit"][name] for name in spec.costs}, model)
        costs = EpisodeEvaluator(spec, settings.seed, "eval", settings.episodes).measure_costs(limits, policy)
    objectives = model.objective_weights if model else None
    figures = {
        **measure(reward),
        **costs,
        **({"judge": measure(judge)["learned_return"]} if judge else {}),
        "conditions": {"env": spec.name, **task, "greedy": greedy, "judge": judged_by, "identity": spec.identity},
        "episodes": settings.episodes,
        **spec.hooks.evaluate_exactly(policy.acting(), objectives, chosen.get("gamma")),
        "gif": gif and str(gif),
    }
    is_on_its_own = run is not None and run.command == "train" and run.settings.get("reward") is None
    is_elsewhere = run is not None and (
        _is_another_environment(run, chosen, spec) or _has_other_options(run, task["env_option"] or {})
    )
    target = settings.target_return
    if target is None and not is_elsewhere:
        target = chosen.get("target_return")
    criteria = criteria_of(spec, reward, judge, target, settings.expert)
    if not (is_on_its_own or judge or reward or target is not None):  # a clone may want anything
        criteria = []
    steps = int(log[-1].get("env_steps", LONG_TRAINING)) if log else LONG_TRAINING
    paid_by = reward or (env_reward if is_on_its_own else None)
    measurer = AgentMeasurer(spec, chosen, steps, paid_by, settings.seed, "eval", settings.episodes)
    topic = content_key(
        [figures["conditions"], fingerprints_of({"judge": settings.judge}), target, settings.seed, settings.episodes]
    )
    act = policy.acting(None if greedy else random_numbers(settings.seed, "eval"))
    record = measurer.record("eval", topic, act, criteria, figures)
    if is_elsewhere:
        options = "".join(f", {name}={value}" for name, value in (task["env_option"] or {}).items())
        record = EvidenceRecord("eval", topic, [each.elsewhere(spec.name + options) for each in record.measurements])
    return figures, record


def _settings_to_play_by(settings: Eval, run: Run | None) -> dict[str, Any]:
    """The run's settings, with the environment, its options and the reward replaced by any that `eval` was given."""
    chosen = dict(run.settings) if run else {}
    if settings.env is not None:
        chosen |= {"env": settings.env, "env_option": None, "shaping": (), "random_starts": False}
    if settings.env_option:
        chosen["env_option"] = {**(chosen.get("env_option") or {}), **settings.env_option}
    if settings.reward is not None or is_python_object(chosen.get("reward")):
        name = next(iter(as_list(settings.reward)), None)
        chosen |= {"reward": name, "objective": None, "reward_clip": (), "env_weight": 0}
    return chosen


def _is_another_environment(run: Run, chosen: Mapping[str, Any], spec: EnvSpec) -> bool:
    """An agent that learned from recordings has no environment of its own, so any may test it."""
    if "environment" in run.config:
        return bool(run.config["environment"]["name"] != spec.identity)
    return isinstance(run.settings["env"], str) and run.settings["env"] != chosen["env"]  # an older run has only a name


def _has_other_options(run: Run, options: Mapping[str, Any]) -> bool:
    """Whether the environment's `options`, as JSON, differ from the run's. A file is known by its name alone."""

    def differs(own: Any, given: Any) -> bool:
        if isinstance(own, str) and isinstance(given, str) and Path(own).suffix:
            return Path(own).name != Path(given).name
        return own != given and not is_python_object(own)

    if run.settings["env"] is None:
        return False
    own = run.settings.get("env_option") or {}
    return own.keys() != options.keys() or any(differs(own[name], options[name]) for name in own)


def _evaluate_seeds(settings: Eval, seeds: Sequence[Run]) -> dict[str, Any]:
    """Evaluate each seed, keep its evidence in its own run, and return the means. Only the first is filmed."""
    each = []
    for at, seed in enumerate(seeds):
        figures, record = evaluate_agent(replace(settings, run=str(seed.path), gif=None if at else settings.gif), seed)
        each.append(figures)
        with suppress(PermissionError):
            keep(seed, record)
            seed.write("eval", figures | {"verdict": diagnose(seed).verdict})
    returns = [figures["return"] for figures in each]
    return {
        "return": fmean(returns),
        "return_interval": mean_interval(returns),
        "returns": returns,
        "judge": fmean(figures["judge"] for figures in each) if "judge" in each[0] else None,
        **({"success_rate": fmean(one["success_rate"] for one in each)} if "success_rate" in each[0] else {}),
        "gif": each[0]["gif"],
    }
