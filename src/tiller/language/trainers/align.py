"""Reinforcement learning for a language model."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import torch

from tiller.errors import TillerError
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.questions import RewardOf
from tiller.language.episodes.environments import LIMITS, open_world
from tiller.language.episodes.outcomes import as_a_measure, tables_of, with_outcome
from tiller.language.episodes.tasks import SEEDS_TO_TRAIN_ON, as_source, read_tasks
from tiller.language.evaluation import held_out
from tiller.language.evaluation.comparison import SamplingOptions
from tiller.language.evaluation.evidence import as_the_teacher, is_the_reward, measure_text
from tiller.language.evaluation.periodic import open_evaluator
from tiller.language.generation.prompts import EncodedPrompt, columns_of, prepare
from tiller.language.generation.sampler import LocalSampler, Sampler
from tiller.language.models.chat import Tokens
from tiller.language.models.decoder import Decoder
from tiller.language.models.trainable import TrainableModel
from tiller.language.reward.opening import open_for_run
from tiller.language.reward.terms import Progress, RewardTerm, mean_scores, require_columns, usage_of
from tiller.language.trainers import recipes
from tiller.language.trainers.actor import LanguageActor, Prefetch, make_critic
from tiller.language.trainers.curriculum import Curriculum
from tiller.language.trainers.setup import open_policy, optimiser_for, reference_folder, schedule_of, tune
from tiller.monitoring.evidence import EvidenceRecord, keep
from tiller.monitoring.shortcuts import Shortcuts
from tiller.runs.folder import Run
from tiller.settings.language import Align
from tiller.settings.options import as_list
from tiller.training.learner import Learner, Update
from tiller.training.learning_rate import RateControl, RateSchedule, StepCap
from tiller.training.policy_loop import PolicyLoop

RATE, RATE_WITH_LORA = 3e-5, 7.5e-4
"""An adapter starts at 0, and a run of a few dozen updates would be over before it had moved."""
CRITIC_RATE = 1e-3


@dataclass(frozen=True)
class LanguageLearner:
    """The policy loop, with its schedule and the actor's own state."""

    loop: PolicyLoop
    actor: LanguageActor
    schedule: RateSchedule

    def update(self, step: int) -> Update:
        self.loop.rate_scale = self.schedule.at(step)
        return self.loop.update(step)

    def state_dict(self) -> dict[str, Any]:
        return self.loop.state_dict() | {name: part.state_dict() for name, part in self._memories().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loop.load_state_dict(state)
        for name, part in self._memories().items():
            if name in state:  # an earlier release kept no shortcuts
                part.load_state_dict(state[name])

    def _memories(self) -> dict[str, Curriculum | Shortcuts]:
        parts = {"curriculum": self.actor.curriculum, "shortcuts": self.actor.shortcuts}
        return {name: part for name, part in parts.items() if part}


class Alignment:
    """A language policy with its prompts, rewards and `learner`, ready to train.

    Making one loads the models, and records in the run each default that it chooses. `align` trains the learner as it
    is, and the online loop first wraps it in one that asks for feedback.
    """

    explores = False

    def __init__(self, settings: Align, run: Run) -> None:
        if run.is_new:
            recipes.require_consistent(settings)
            _require_samplers(settings)
        world = open_world(vars(settings))
        rows = read_tasks(run, as_source(settings.prompts), vars(settings), world, SEEDS_TO_TRAIN_ON)
        rewards, judge = (open_for_run(option, settings, run) for option in ("reward", "judge"))
        if not (rewards := with_outcome(world, rewards, vars(settings))):
            raise TillerError("align needs --reward, or an --env with a reward of its own, from get_reward or step")
        if world:
            settings = run.decide(settings, chat=True, **{name: vars(world)[name] for name in LIMITS})
        run.note_usual(steps=Align.steps)
        rate_is_given = settings.lr is not None
        policy, settings = open_policy(settings, run, [read_prompt(row) for row in rows], RATE, RATE_WITH_LORA)
        tasks = prepare(
            rows, policy.decoder, bool(settings.chat), recipes.room_for(settings), settings.max_seq_len, world
        )
        require_columns([*rewards, *judge], columns_of(tasks))
        if settings.held_out is None:
            settings = run.decide(
                settings, held_out=0.0 if settings.eval_prompts is not None else held_out.usual_share(tasks)
            )
        tasks, self._unseen = held_out.split_prompts(tasks, settings.held_out or 0, settings.seed, run)
        settings = recipes.with_defaults(settings, run, rate_is_given, policy.decoder, tasks, rewards)
        assert settings.batch_size and settings.group_size and settings.max_new_tokens and settings.temperature

        algorithm = recipes.algorithm_of(settings)
        critic = make_critic(policy.decoder, settings.seed) if algorithm.needs_critic else None
        measures_kl = settings.kl_beta or settings.kl_limit or settings.ref_model
        self.actor = LanguageActor(
            policy.decoder,
            _sampler_for(settings, run, policy, tasks[0].tokens),
            policy.reference(reference_folder(settings.ref_model)) if measures_kl else None,
            critic,
            tasks,
            rewards,
            settings.batch_size,
            settings.group_size,
            settings.max_new_tokens,
            settings.temperature,
            settings.unfinished_penalty,
            settings.seed,
            judge or (as_a_measure(world).get("outcome", []) if settings.env_weight == 0 else []),
            settings.steps,
            Curriculum(len(tasks), settings.seed) if settings.reward_kind == "check" else None,
            settings.redraws or 0,
            Prefetch() if settings.sample_ahead else None,
            None if settings.reward_kind == "check" else Shortcuts(),  # a check may well ask for one word
        )
        self.total, self._settings, self._policy, self._run = settings.steps, settings, policy, run
        self._measures: dict[str, Sequence[RewardTerm]] = {
            name: terms for name, terms in (("reward", rewards), ("judge", judge)) if terms
        }
        self._measures |= as_a_measure(world)
        trained_on = [task.identity for task in tasks]
        self._evaluator = open_evaluator(settings, run, policy, self.reference, self._measures, trained_on, world=world)
        critic_group = [(critic.parameters(), CRITIC_RATE)] if critic else []
        rate_control = StepCap if settings.few_choices else RateControl
        loop = PolicyLoop(
            self.actor,
            algorithm,
            optimiser_for(settings, policy, *critic_group, moments=torch.bfloat16),
            settings.seed,
            settings.epochs or 1,
            settings.minibatches,
            kl_beta=settings.kl_beta or 0.0,
            kl_target=settings.kl_target,
            rate_control=rate_control(settings.step_kl, rounds=policy.decoder.compute.bfloat16)
            if settings.step_kl
            else None,
            kl_brake=settings.kl_brake or 0.0,
        )
        self.learner = LanguageLearner(loop, self.actor, schedule_of(settings, settings.steps))

    @property
    def unseen_tasks(self) -> Sequence[EncodedPrompt]:
        return self._unseen

    def measure_by(self, truth: RewardOf) -> None:
        self._measures = {**self._measures, **as_the_teacher(truth)}

    def reference(self) -> Decoder:
        """A run with no KL keeps none, so it is read from its files for as long as it is needed."""
        return self.actor.reference or self._policy.reference(None, untrained=False)

    def train(self, learner: Learner) -> dict[str, Any]:
        with closing(self.actor):
            position = tune(self._run, self._policy, learner, self.total, self._evaluator)

        metrics = self._run.read_log("metrics")
        span = max(1, len(metrics) // 10)
        latest = mean_scores({name: [line.get(name) for line in metrics[-span:]] for name in metrics[-1]})
        shown = "reward", "outcome", "judge", "kl", "turns", "length", "distinct", "stopped"
        return {
            **mean_scores(
                {
                    f"{name}_at_start": [line.get(name) for line in metrics[:span]]
                    for name in ("reward", "outcome", "stopped")
                }
            ),
            **mean_scores({name: [line.get(name) for line in metrics[-span:]] for name in shown}),
            **({"skipped": skipped} if (skipped := fmean(line.get("skipped", 0) for line in metrics)) else {}),
            **(tested := self._beside_the_start()),
            **({} if "before" in tested else tables_of(self.actor.tasks[0].world, {"last": (latest, {})}, None)),
            **(self._evaluator.figures() if self._evaluator else {}),
            **usage_of([*self.actor.rewards, *self.actor.judge]),
            **position.verdict,
            "steps": position.step,
            "seconds": position.seconds,
        }

    def _beside_the_start(self) -> dict[str, Any]:
        actor, evaluator = self.actor, self._evaluator
        sampling, unseen = SamplingOptions(actor.max_new_tokens, actor.temperature, actor.seed), self._unseen
        has_a_second_opinion = bool(self._measures.keys() & {"judge", "teacher"})
        if actor.reference and not (unseen or evaluator or has_a_second_opinion):
            return {}
        start = self._policy.reference(None, untrained=False) if self._settings.ref_model else self.reference()
        figures = {} if actor.reference else {"kl": held_out.distance(actor.policy, start, actor.tasks, sampling)}
        are_unseen = bool(unseen or (evaluator and evaluator.are_unseen))
        if evaluator and not unseen:
            sampling, unseen = evaluator.sampling, list(evaluator.tasks)
        if not (tasks := unseen or actor.tasks[: held_out.FEWEST_REPLIES * has_a_second_opinion]):
            return figures
        sampling = replace(sampling, progress=Progress(self.total - 1, self.total))  # the reward as it ended
        before, after = held_out.before_and_after(start, actor.policy, tasks, sampling, self._measures)
        trained_on = ["reward", *["judge"] * is_the_reward(self._settings.judge, self._run.settings)]
        keep(
            self._run,
            EvidenceRecord("training", "", measure_text(before, after, self._measures, are_unseen, trained_on)),
        )
        return figures | (held_out.figures_of(before, after, tasks) if unseen else {})


def _require_samplers(settings: Align) -> None:
    """A wrong address should show before any model is loaded."""
    if settings.sampler:
        from tiller.language.generation.vllm.sampler import require_reachable  # openai takes a second to import

        require_reachable(as_list(settings.sampler))


def _sampler_for(settings: Align, run: Run, policy: TrainableModel, prompt: Tokens) -> Sampler:
    if not settings.sampler:
        return LocalSampler(policy.decoder)
    from tiller.language.generation.vllm.sampler import VllmSampler  # openai takes a second to import

    return VllmSampler(as_list(settings.sampler), policy, run.checkpoints / "for-the-samplers", prompt)


def train_align(settings: Align, run: Run) -> dict[str, Any]:
    """Train a policy on the rewards that the settings name, and return the figures of its result."""
    training = Alignment(settings, run)
    return training.train(training.learner)
