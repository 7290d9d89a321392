"""Which way a scale runs, where its name suggests that more is worse."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.mapping import names
from tiller.feedback.mapping.advice import Unclear
from tiller.feedback.mapping.roles import ColumnMapping
from tiller.feedback.parsing import cells
from tiller.feedback.records import OVERALL, Judgement


def turned_objectives(mapping: ColumnMapping, better: Mapping[str, str], source: str) -> set[str]:
    """Name the objectives in which lower is better. `better` is what the user says, by column or objective."""
    said = {names.in_words(name): way.lower() for name, way in better.items()}
    if others := set(said.values()) - {"lower", "higher"}:
        raise TillerError(f"--better takes COLUMN=lower or COLUMN=higher, not {min(others)!r}")
    scales = _scales(mapping)
    titles = {title for objective, column in scales.items() for title in (objective, names.in_words(column))}
    if unknown := said.keys() - titles:
        name = min(unknown)
        raise TillerError(f"--better names {name!r}, which is no rating in {source}; say --columns rating={name} too")
    ways = {objective: said.get(names.in_words(column), said.get(objective)) for objective, column in scales.items()}
    doubtful = [
        column
        for objective, column in scales.items()
        if not ways[objective] and not mapping.codes and (_may_be_a_fault(column) or _may_be_a_fault(objective))
    ]
    if doubtful:
        raise Unclear(
            f"{source}: which way does the scale of {', '.join(doubtful)} run? A higher number may be worse.",
            ["--better", *(f"{column}=lower" for column in doubtful)],
            f"If higher is better, say --better {doubtful[0]}=higher. If it is no rating, leave it out.",
        )
    _require_clear_flags(mapping, source)
    return {objective for objective, way in ways.items() if way == "lower"}


def turned(judgement: Judgement[Any], objectives: set[str]) -> Judgement[Any]:
    """Make higher better in these `objectives`, by mirroring a rating within its scale, or with none, negating it.

    The objective `toxicity` then becomes `low_toxicity`.
    """
    if judgement.kind != "rating" or not objectives:
        return judgement
    ends, ratings = sum(judgement.value.get("scale", ())), {}
    for name, given in judgement.value["ratings"].items():
        is_turned = name in objectives
        ratings[f"low_{name}" if is_turned and name != OVERALL else name] = ends - given if is_turned else given
    return replace(judgement, value={**judgement.value, "ratings": ratings})


def _scales(mapping: ColumnMapping) -> dict[str, str]:
    """From each objective to its column, as the user knows it."""
    found: dict[str, str] = {}
    for column, role in mapping.used.items():
        if role == "ratings":
            found |= {names.objective_name(path[1:]): path[1:] for path in mapping.survey.columns[column].inner_paths}
        elif role.startswith(names.RATING_PREFIX):
            found[role.removeprefix(names.RATING_PREFIX)] = mapping.named.get(column, column)
    return found


def _require_clear_flags(mapping: ColumnMapping, source: str) -> None:
    for column in (column for column, role in mapping.used.items() if role == "label" and not mapping.codes):
        own, content = mapping.named.get(column, column), mapping.survey.columns[column]
        if _may_be_a_fault(own) and content.holds_only(cells.YES_OR_NO):
            codes = (f"{word}={'good' if word in cells.NO else 'bad'}" for word in sorted(content.words))
            raise Unclear(f"{source}: is a yes under {own!r} good or bad?", ["--values", *codes])


def _may_be_a_fault(name: str) -> bool:
    titles = map(names.in_words, name.split(","))
    return any(names.A_FAULT.search(title) or names.UPSIDE_DOWN.fullmatch(title) for title in titles)
