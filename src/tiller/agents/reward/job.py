"""What `tiller fit` does for an environment: gather the feedback, fit, test and save."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tiller.agents.demonstrations import AgentTask, read_clip_feedback, task_and_feedback
from tiller.agents.envs.spaces import Array, require_clips
from tiller.agents.envs.spec import EnvSpec, one_thread, require_spaces
from tiller.agents.envs.transitions import Transitions, steps_of
from tiller.agents.imitation.guided_cost import GuidedCostLearning
from tiller.agents.reward.building import new_network
from tiller.agents.reward.endings import warn_if_nothing_ends
from tiller.agents.reward.features import NamedFeatures, NetworkFeatures
from tiller.agents.reward.fitting import EnvFit, needs_samples
from tiller.agents.reward.learned import LearnedRewardFunction
from tiller.agents.reward.model import EnvRewardModel, open_env_reward
from tiller.agents.reward.network import RewardNetwork
from tiller.agents.reward.random_play import open_simulation
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.cleaning import RateCritiques, clean_feedback
from tiller.feedback.records import Clip, Judgement
from tiller.feedback.splits import record_seen
from tiller.feedback.store.connection import Store
from tiller.monitoring.plots import save_picture
from tiller.reward.aggregation import Aggregation
from tiller.reward.dataset import require_objectives
from tiller.reward.plan import plan_fit, require_one_test
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit


@one_thread()
def fit_env_reward(settings: Fit, run: Run, rate_critiques: RateCritiques) -> dict[str, Any]:
    """Fit a reward model to feedback about clips, test it, save it in `run`, and return the figures."""
    require_one_test(settings)
    task, given = task_and_feedback(run, settings)
    simulated = []
    if settings.simulate and isinstance(task, EnvSpec):
        simulation = open_simulation(task, settings.gamma, settings.seed)
        simulated = simulation.feedback(settings.kind or ["rating"], settings.simulate)
        settings = run.decide(settings, describe=simulation.descriptions if "critique" in settings.kind else None)
    given, left_out = clean_feedback(simulated + _usable(given, task), settings, rate_critiques)
    test, _ = clean_feedback(read_clip_feedback(run, "eval_data", settings), settings, rate_critiques)
    require_clips(test, task.observations, task.actions)
    warn_if_nothing_ends(settings.ending, task, given)
    start = new_network(settings, task, given) if settings.init is None else _earlier_network(settings, task, given)
    sampled = None
    if isinstance(task, EnvSpec) and needs_samples(start, task, given):
        sampled = GuidedCostLearning(task, settings.seed)
    plan, settings = plan_fit(settings, run, given, test, may_fold=not (simulated or sampled))
    if sampled and plan.folds:
        raise TillerError("inverse RL trains agents on all of its demonstrations, so it has no --folds")

    run.begin()
    run.drop_logs_after(-1)
    if simulated:
        with Store(run.path / "feedback.db", create=True) as store:
            store.add([simulated])
    began, fit = time.perf_counter(), partial(EnvFit, settings, task, start, sampled=sampled)
    if sampled:
        sampled.refine(lambda: LearnedRewardFunction(EnvRewardModel(fit(plan.training).network, Aggregation())))
        plan = replace(plan, held_out=sampled.as_choices(plan.held_out))
    fitted = fit(plan.training, log=run.log)
    tested = plan.test(
        fitted.network.names,
        fitted.for_a_fold if plan.folds else lambda _: fitted,
        with_curve=not (sampled or simulated),
    )
    if fitted.imitation and "demonstration" in tested["kinds"] and not plan.folds:
        tested["kinds"]["demonstration"] |= _chances(fitted, plan.held_out)
    if plan.held_out and not (test or sampled or isinstance(start.features, NetworkFeatures)):
        # A linear reward takes moments to fit, so the saved one learns from the held-out judgements too.
        fitted, plan = fitted.repeated_on(given), replace(plan, training=given)
    network, seconds = fitted.network, time.perf_counter() - began
    if not run.read_log("metrics"):  # a linear reward is solved at one go
        run.log(1, {"seconds": seconds})
    record_seen(run, plan.training)
    with atomic(run.model) as draft:
        network.save(draft)
    _picture(run, task, network, settings)
    assert fitted.chosen
    is_linear = network.card["features"] == "network" and not fitted.chosen.updates
    return {
        **{name: value for name, value in tested.items() if name != "gate"},
        "objectives": network.names,
        "feature_weights": _feature_weights(network),
        "labellers": fitted.labellers,
        **plan.counts,
        **left_out,
        "features": network.card["features"],
        "capacity": "linear" if is_linear else f"{fitted.chosen.updates} updates" if fitted.chosen.updates else None,
        "offset": fitted.offset,
        "seconds": seconds,
    }


def _usable(judgements: Sequence[Judgement[Clip]], task: AgentTask) -> list[Judgement[Clip]]:
    """Leave out demonstrations if there is no simulator, since inverse RL compares them with what an agent does."""
    kept = [each for each in judgements if isinstance(task, EnvSpec) or each.kind != "demonstration"]
    if judgements and not kept:
        raise TillerError(
            "these episodes have no verdicts, and inverse RL needs --env. With no simulator, compare them with "
            "tiller label STORE --data EPISODES, and fit that store"
        )
    if left_out := len(judgements) - len(kept):
        notice(f"Left out {left_out:,} episodes that have no verdict, since inverse RL needs --env.")
    return kept


def _feature_weights(network: RewardNetwork) -> dict[str, Any]:
    features, head = network.features, network.head
    if not isinstance(features, NamedFeatures):
        return {}
    weights = (head.weight.mean(0) * head.units.std / features.scale.std[:, None]).T.tolist()
    steps = (
        head.bias.mean(0)[0] * head.units.std + head.units.centre + network.offset.mean() / len(head.names)
    ).tolist()
    return {
        name: {**dict(zip(features.names, row, strict=True)), "every_step": step}
        for name, row, step in zip(head.names, weights, steps, strict=True)
    }


@torch.no_grad()
def _chances(fitted: EnvFit, test: Sequence[Judgement[Clip]]) -> dict[str, float]:
    assert fitted.imitation
    shown, network = [each.items[0] for each in test if each.kind == "demonstration"], fitted.network
    lengths = [clip.length for clip in shown]
    log_likelihood = fitted.imitation.of(steps_of(shown), lengths)(network.head, torch.ones(network.head.members, 1))
    chance = float((log_likelihood.mean(0).sum() / sum(lengths)).exp())
    return {"chance_of_an_action": chance, "at_random": 1 / network.actions.count}


def _earlier_network(settings: Fit, spec: AgentTask, judgements: Sequence[Judgement[Clip]]) -> RewardNetwork:
    earlier = open_env_reward(settings.init, Aggregation()).network
    require_spaces((spec.observations, spec.actions), (earlier.observations, earlier.actions), str(settings.init))
    require_objectives(judgements, earlier.names, str(settings.init))
    if earlier.head.members != settings.ensemble:
        raise TillerError(f"{settings.init} has {earlier.head.members} members; give that as --ensemble")
    return earlier


def _picture(run: Run, spec: AgentTask, network: RewardNetwork, settings: Fit) -> None:
    def learned(steps: Transitions) -> dict[str, Array]:
        scores, names = network.scores(steps), network.names
        objectives = scores.total[..., None] if len(names) == 1 else scores.objectives
        return dict(zip(names, objectives.mean(0).T.numpy(), strict=True))

    in_own_units = list(settings.kind) in ([], ["rating"])
    if figure := spec.hooks.draw_reward(learned, bool(settings.simulate), in_own_units):
        save_picture(figure, run.figures / "reward-for-reaching-each-cell.png")
