"""A language model in `tiller loop`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiller.commands.asking.questions import Source
from tiller.commands.asking.text import TextSource
from tiller.commands.fitting.text import with_contrast
from tiller.commands.rewards import open_terms
from tiller.errors import TillerError
from tiller.feedback.questions import Behaviour
from tiller.feedback.records import OVERALL, Judgement, Reply
from tiller.feedback.teachers import Rewards
from tiller.language.actor import LanguageActor
from tiller.language.backbone import Backbone
from tiller.language.compute import Compute
from tiller.language.readout import Readout
from tiller.language.reward_fitting import TextFit
from tiller.language.reward_model import save_reward_model
from tiller.reward.blend import Blend
from tiller.reward.evidence import Evidence, objective_names
from tiller.runs.files import atomic
from tiller.runs.folder import Run, locate_model
from tiller.settings.common import Hardware
from tiller.settings.language import Align
from tiller.settings.people import Loop
from tiller.settings.rewards import Fit

POLICY = Align


def defaults(settings: Loop) -> dict[str, Any]:
    return {"steps": 40}


class Lesson:
    """Checks the settings, and leaves an untrained reward model for `align` to open."""

    def __init__(self, settings: Loop, truth: Any) -> None:
        if settings.prompts is None:
            raise TillerError("loop needs --prompts for the model to reply to")
        if truth is None and settings.teacher != "human":
            raise TillerError("text has no reward of its own; give a classifier or a function as --teacher or --truth")
        self._terms = [] if truth is None else open_terms(truth, (), settings, Blend())
        folder = locate_model(settings.reward_backbone, "reward")[0]
        self._untrained = Backbone(folder, Compute.choose(settings), "as given", 512, ignore_mismatched_sizes=True)
        self._untrained.clear_the_way()
        self.fitting = {option.name: getattr(settings, option.name) for option in Hardware.options()}
        self.fitting |= {"model": settings.reward_backbone, "backbone": "frozen"}

    def prepare(self, fitting: Fit, run: Run) -> None:
        self._fit, self._run = fitting, run
        if not run.model.exists():
            with atomic(run.model) as draft:
                save_reward_model(self._untrained, Readout([OVERALL], self._untrained.width), draft)
        del self._untrained

    def pupil(self, actor: LanguageActor) -> "Lesson":
        assert actor.rewards[0].model
        self._model = actor.rewards[0].model
        self._source = TextSource(actor.policy, actor.tasks, actor.max_new_tokens, actor.temperature)
        self.source: Source = self._source
        return self

    def truth(self, shown: Sequence[Behaviour]) -> Sequence[Rewards]:
        replies = [each.item for each in shown if isinstance(each.item, Reply)]
        return [[score] for score in self._source.score(self._terms, replies)]

    def totals(self, items: Sequence[Reply]) -> Any:
        return self._model._scores(items, cached=True).total.numpy()

    def refit(self, judgements: Sequence[Judgement[Reply]]) -> bool:
        if not (usable := with_contrast(judgements, self._fit.seed)):
            return False
        backbone, names, members = self._model._backbone, objective_names(usable), self._fit.ensemble
        readout, evidence = Readout(names, backbone.width, members), Evidence(usable, names, members, self._fit.seed)
        TextFit(backbone, readout, False, evidence, replace(self._fit, debias_length=len(names) > 1), self._run).fit()
        self._model._readout = readout
        with atomic(self._run.model) as draft:
            save_reward_model(backbone, readout, draft)
        return True
