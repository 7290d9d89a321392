"""Reinforcement learning from a teacher's answers as they come (Christiano et al., 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from tiller.console import notice
from tiller.domain import Measured, OnlineDomain
from tiller.feedback.cleaning import RateCritiques
from tiller.feedback.records import Judgement
from tiller.feedback.store.connection import Store
from tiller.labelling.queue import QuestionQueue
from tiller.labelling.tasks import claim_for
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.online.learner import OnlineLearner
from tiller.online.review import answers_kept, endings, review
from tiller.online.reward import OnlineReward
from tiller.runs.files import atomic
from tiller.runs.folder import Run
from tiller.settings.common import Job
from tiller.settings.options import resolve
from tiller.settings.people import Loop
from tiller.settings.rewards import Fit
from tiller.teachers.simulated import SimulatedTeacher
from tiller.teachers.teacher import Reviewer, Teacher
from tiller.training.jobs import complete, conclude, stage

ROUNDS, FEWEST_LABELS_A_ROUND = 8, 5


def loop_defaults(domain: OnlineDomain, settings: Loop) -> dict[str, Any]:
    """Return values for the options that the user may have left open. The domain's own come before the general ones."""
    rounds = max(1, min(ROUNDS, settings.labels // FEWEST_LABELS_A_ROUND - 1))
    return {"rounds": rounds, **domain.loop_defaults(settings)}


def learn_online(
    domain: OnlineDomain,
    teacher: Teacher,
    settings: Loop,
    run: Run,
    rate_critiques: RateCritiques,
    earlier: Sequence[Judgement[Any]] = (),
) -> dict[str, Any]:
    """Run the loop: ask the teacher, refit the reward model and train the policy, round after round.

    Args:
        domain: Makes the policy, its questions and the reward model.
        teacher: Answers the questions.
        settings: The options of `tiller loop`.
        run: The folder, which may be a demo's. It gets a store, and the runs `reward` and `policy`. If they are there
            already, the loop goes on from them.
        rate_critiques: Turns written critiques into ratings.
        earlier: Feedback that the user already had, which every refit learns from too.

    Returns:
        The figures for the result: those of the answers, the reward model and the policy.
    """
    defaults = loop_defaults(domain, settings)
    settings = replace(settings, **{name: value for name, value in defaults.items() if getattr(settings, name) is None})
    store_path, reward_path, policy_path = (run.path / name for name in ("feedback.db", "reward", "policy"))
    fitting = {"data": store_path, "held_out": 0, "out": reward_path}
    fitting |= {"ensemble": settings.ensemble, "seed": settings.seed, "describe": settings.describe}
    fitting["weigh_labellers"] = not earlier  # or a teacher who corrects that feedback would be taken for unreliable
    policy_settings = resolve(
        domain.policy_settings, _shared(settings, domain.policy_settings) | {"reward": reward_path, "out": policy_path}
    )
    untrained, fit_settings = domain.untrained_reward(settings, resolve(Fit, fitting))
    if earlier:
        untrained.check(earlier)

    run.begin()
    with Store(store_path, create=True) as store, stage(fit_settings).held() as reward_run:
        reward_run.begin()
        if not reward_run.model.exists():  # the policy's job opens it from there, as it would any other
            with atomic(reward_run.model) as draft:
                untrained.save(draft)
        del untrained
        labels_at_first = run.config.get("labels_at_first", settings.labels)
        queue = QuestionQueue(store)
        reviewer = (
            teacher if isinstance(teacher, Reviewer) and teacher.reviewer and answers_kept(settings.labels) else None
        )
        learning = replace(settings, labels=settings.labels - answers_kept(settings.labels)) if reviewer else settings

        def train_policy(policy_settings: Job, policy_run: Run) -> dict[str, Any]:
            # Every round refits the reward, so no digest of it holds.
            policy_run.config.setdefault("fingerprints", {})["reward"] = [None]
            training, source, model = domain.start_training(settings, policy_settings, policy_run, earlier)
            claim_for(store, domain.environment_of(source))
            reward = OnlineReward(model, fit_settings, reward_run, rate_critiques, earlier)
            if isinstance(teacher, SimulatedTeacher) and isinstance(training, Measured):
                training.measure_by(teacher.true_reward)
            figures = training.train(
                OnlineLearner(training, source, reward, teacher, queue, policy_run, learning, labels_at_first)
            )
            if reviewer and (left := settings.labels - queue.tally().answered) > 0:
                topic = f"after update {len(policy_run.read_metrics())}"
                most = left + len(queue.judgements(topic))
                found = review(source, reviewer, queue, settings, topic, most, settings.seed)
                keep(policy_run, EvidenceRecord("review", "the loop's own", found))
            given = queue.judgements()
            ties = sum(each.value.get("first_wins") == 0.5 for each in given)
            return figures | {"labels": queue.tally().answered, "ties": ties, **endings(given)}

        with teacher.attending(queue):
            trained = complete(policy_settings, train_policy)
            if (asked := queue.tally().answered) < learning.labels:
                notice(
                    f"Training ended after {asked} of the {settings.labels} labels. More --steps leave room for more."
                )
            rounds = [line for line in reward_run.read_log("metrics") if "accuracy" in line]
            tested = {key: fmean(line[key] for line in rounds) for key in ("accuracy", "length_baseline") if rounds}
            conclude(reward_run, {**tested, "trained_on": store.count() + len(earlier)})
            return {
                "teacher": teacher.name,
                "labels": asked,
                "ties": sum(each.value.get("first_wins") == 0.5 for each in store.judgements()),
                **tested,
                "agreement": teacher.agreement(queue),
                **{key: value for key, value in trained.items() if key not in ("run", "report")},
            }


def _shared(settings: Loop, kind: type[Job]) -> dict[str, Any]:
    names = {option.name for option in kind.options()} - {"data"}  # the loop's is feedback, and a policy's is episodes
    return {name: value for name, value in vars(settings).items() if name in names and value is not None}
