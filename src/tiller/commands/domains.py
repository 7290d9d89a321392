"""Choosing between text and agents. Each domain is imported only when it is chosen, since both are slow to load."""

from pathlib import Path

from tiller.domain import Domain
from tiller.runs.folder import AGENT_COMMANDS, Run
from tiller.runs.models import is_env_reward, locate_reward


def text() -> Domain:
    from tiller.language.domain import TextDomain

    return TextDomain()


def agents() -> Domain:
    from tiller.agents.domain import AgentDomain

    return AgentDomain()


def of_reward(name: str | Path) -> Domain:
    return agents() if is_env_reward(locate_reward(name)) else text()


def of_run(run: Run) -> Domain:
    return agents() if run.command in AGENT_COMMANDS else text()
