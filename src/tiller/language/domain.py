"""Text, as the commands and the online loop see it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tiller.console import notice
from tiller.domain import QuestionSource
from tiller.errors import TillerError
from tiller.feedback.cleaning import RateCritiques
from tiller.feedback.files.rows import Row
from tiller.feedback.questions import RewardOf
from tiller.feedback.reading.inputs import read_feedback
from tiller.feedback.records import OVERALL, Judgement, Reply
from tiller.language.audit.auditor import TextAuditor
from tiller.language.episodes.environments import World, open_world
from tiller.language.episodes.outcomes import OUTCOME, with_outcome
from tiller.language.episodes.tasks import as_source, read_tasks
from tiller.language.evaluation.command import evaluate_text
from tiller.language.generation.prompts import prompt_in
from tiller.language.models.compute import Compute
from tiller.language.models.loading import load_tokenizer
from tiller.language.questions import TextSource, open_text_source
from tiller.language.reward.backbones.base import Backbone, HeadKind
from tiller.language.reward.backbones.choice import choose_online_backbone, new_backbone
from tiller.language.reward.fitting.job import fit_text_reward
from tiller.language.reward.model import TextRewardModel, open_reward_model
from tiller.language.reward.opening import open_terms
from tiller.language.reward.readout import Readout
from tiller.language.reward.storage import load_backbone, read_card
from tiller.language.reward.terms import TermsAsTruth, reward_of
from tiller.language.trainers.align import Alignment
from tiller.language.trainers.setup import chat_by_default
from tiller.monitoring.evidence import EvidenceRecord
from tiller.reward.aggregation import Aggregation
from tiller.runs.folder import Run
from tiller.runs.models import locate_model
from tiller.settings.common import Hardware
from tiller.settings.feedback import ReadingFeedback
from tiller.settings.language import Align
from tiller.settings.people import Label, Loop
from tiller.settings.rewards import Audit, Fit
from tiller.settings.runs import Eval

LOOP_STEPS = 40


class TextDomain:
    """The `Domain` of language models, whose items are replies."""

    name = "text"
    policy_settings = Align

    def read_feedback(
        self, run: Run | None, option: str, settings: ReadingFeedback, keep_unjudged: bool = False
    ) -> list[Judgement[Reply]]:
        return read_feedback(run, option, settings, Reply, keep_unjudged)

    def fit(self, settings: Fit, run: Run, rate_critiques: RateCritiques) -> dict[str, Any]:
        return fit_text_reward(settings, run, rate_critiques)

    def load_reward(
        self, name: str | Path, hardware: Hardware, aggregation: Aggregation, chat: bool | None = None
    ) -> TextRewardModel:
        return open_reward_model(name, hardware, aggregation, chat)

    def open_auditor(self, settings: Audit, run: Run | None) -> TextAuditor:
        return TextAuditor(settings)

    def evaluate(self, settings: Eval, run: Run | None) -> tuple[dict[str, Any], EvidenceRecord]:
        return evaluate_text(settings, run)

    def open_source(self, name: object | None, run: Run | None, settings: Label) -> TextSource:
        return open_text_source(name, run, settings)

    def environment_of(self, source: QuestionSource) -> None:
        return None

    def trained_reward(self, recorded: Mapping[str, Any], source: QuestionSource, hardware: Hardware) -> RewardOf:
        terms = open_terms(recorded["reward"], recorded.get("reward_weight", ()), hardware, Aggregation.asked(recorded))
        assert isinstance(source, TextSource)
        return partial(reward_of, with_outcome(source.tasks[0].world, terms, recorded))

    def loop_defaults(self, settings: Loop) -> dict[str, Any]:
        if settings.prompts is None and settings.env is None:
            raise TillerError("loop needs --prompts for the model to reply to")
        return {"steps": LOOP_STEPS, **({} if settings.env is None else {"env_weight": 0.0})}

    def true_reward(self, settings: Loop, truth: Any) -> RewardOf:
        if truth is None and (world := _world_of(settings)[0]) and world.has_outcome:
            return TermsAsTruth([OUTCOME])
        if truth is None:
            raise TillerError("text has no reward of its own; give a classifier or a function as --teacher or --truth")
        return TermsAsTruth(open_terms(truth, (), settings, Aggregation()))

    def untrained_reward(self, settings: Loop, fitting: Fit) -> tuple[TextRewardModel, Fit]:
        backbone, name = _open_backbone(settings)
        hardware = {option.name: getattr(settings, option.name) for option in Hardware.options()}
        fitting = replace(fitting, **hardware, model=name, backbone="frozen", head=backbone.kind)
        return TextRewardModel(backbone, Readout.blank([OVERALL], backbone.width), Aggregation()), fitting

    def start_training(
        self, settings: Loop, policy: Align, run: Run, earlier: Sequence[Judgement[Reply]]
    ) -> tuple[Alignment, TextSource, TextRewardModel]:
        run.note_usual(steps=LOOP_STEPS)
        training = Alignment(policy, run)
        actor, model = training.actor, next(term.model for term in training.actor.rewards if term.model)
        source = TextSource(
            actor.policy,
            actor.tasks,
            actor.max_new_tokens,
            actor.temperature,
            untrained=training.reference,
            unseen=training.unseen_tasks,
        )
        return training, source, model


def _world_of(settings: Loop) -> tuple[World | None, list[Row]]:
    world = open_world(vars(settings))
    return world, read_tasks(None, as_source(settings.prompts), vars(settings), world)


def _open_backbone(settings: Loop) -> tuple[Backbone, str]:
    compute, name = Compute.choose(settings), settings.reward_backbone
    head: HeadKind | Literal["auto"] = "auto"
    if name is None:
        world, rows = _world_of(settings)
        prompts = [prompt_in(row, False, world) for row in rows]
        policy, origin = locate_model(str(settings.model), "policy")
        is_chat_model = load_tokenizer(policy, compute.trust_remote_code).chat_template is not None
        chat = chat_by_default(prompts, origin, is_chat_model) if settings.chat is None else settings.chat
        name, head, reason = choose_online_backbone(prompts, chat)
        notice(f"The reward's backbone is {name}: {reason}. --reward-backbone names another.")
    folder = locate_model(name, "reward")[0]
    card = read_card(folder)
    backbone = load_backbone(folder, card, compute) if card else new_backbone(folder, head, compute, None, [], None)
    backbone.join = "as given"
    return backbone, str(name)
