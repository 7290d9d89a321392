"""`tiller fit`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tiller.commands import domains
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.reading.inputs import first_judgement, sources
from tiller.feedback.records import Clip
from tiller.language.critiques.judgements import rate_critiques
from tiller.runs.folder import Run
from tiller.settings.rewards import Fit

NO_EFFECT_FOR_AGENTS = "device", "save_every", "keep_every"


def main(settings: Fit, run: Run) -> dict[str, Any]:
    if settings.model is not None and settings.env is not None:
        raise TillerError("fit takes either --model, for text, or --env, for an agent")
    if settings.env is None and settings.simulate:
        raise TillerError("--simulate goes with --env")
    if settings.data is None and not settings.simulate:
        raise TillerError("fit needs --data" + (", or --simulate N for a simulated teacher" if settings.env else ""))
    if isinstance(settings.data, Iterator):  # it is read again
        settings = replace(settings, data=list(settings.data))
    is_for_agents = settings.env is not None or (settings.model is None and _holds_clips(settings))
    if settings.init and not is_for_agents:
        raise TillerError("--init is for an agent's reward; for text, give an earlier fit run as --model")
    domain = domains.agents() if is_for_agents else domains.text()
    if run.is_new:
        settings.require_applicable("domain", domain.name, "an agent's reward" if is_for_agents else "text")
    for name in NO_EFFECT_FOR_AGENTS:
        if is_for_agents and getattr(settings, name) != getattr(Fit, name):
            notice(f"--{name.replace('_', '-')} has no effect on an agent's reward.")
    return domain.fit(settings, run, rate_critiques)


def _holds_clips(settings: Fit) -> bool:
    first = first_judgement(sources(settings.data)[0], settings)
    return first is not None and isinstance(first.items[0], Clip)
