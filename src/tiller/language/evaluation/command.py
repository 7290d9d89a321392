"""`tiller eval` for text: a policy beside its reference, or beside any other model."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.reading.inputs import sources
from tiller.feedback.records import content_key
from tiller.judging.cache import FILE
from tiller.language.episodes.environments import World, open_world
from tiller.language.episodes.outcomes import as_a_measure, with_outcome
from tiller.language.episodes.tasks import SEEDS_TO_TRAIN_ON, read_tasks
from tiller.language.evaluation.comparison import (
    Measures,
    Replies,
    SamplingOptions,
    checks,
    divergence,
    examples,
    gains,
    tables,
    win_rate,
    wins,
)
from tiller.language.evaluation.evidence import MOST_SEEN, is_the_reward, measure_text
from tiller.language.evaluation.held_out import as_the_run_split
from tiller.language.evaluation.words import word_figures
from tiller.language.generation.prompts import EncodedPrompt, columns_of, identity_of, prepare, prompt_in
from tiller.language.generation.sampler import Samples
from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import context_length
from tiller.language.models.saved import reopen
from tiller.language.reward.opening import open_terms
from tiller.language.reward.terms import RewardTerm, require_columns, usage_of
from tiller.monitoring.evidence import EvidenceRecord
from tiller.reward.aggregation import Aggregation
from tiller.runs.files import is_writable
from tiller.runs.fingerprints import fingerprints_of
from tiller.runs.folder import Run
from tiller.runs.models import can_reopen, locate_model
from tiller.settings.runs import Eval
from tiller.training.batching import cycle

FEWEST_SAMPLES, MOST_SAMPLES = 64, 256


def evaluate_text(settings: Eval, run: Run | None) -> tuple[dict[str, Any], EvidenceRecord]:
    """Sample from a policy and from the model that it is compared with, and score both.

    `run` made the policy, and is None for a plain model. Returns the result's figures and the evidence for a verdict.
    """
    if settings.pass_at and (settings.greedy or settings.samples):
        raise TillerError("--pass-at draws several replies to every prompt, so leave out --greedy and --samples")
    if settings.greedy and settings.temperature:
        raise TillerError("--greedy takes the likeliest token, so leave out --temperature")
    opponent = locate_model(settings.against, "policy")[1] if settings.against else None
    world = open_world(vars(settings), *(each.settings for each in (run, opponent) if each))
    rows = _prompts(settings, run or opponent, world)
    measures = _measures(settings, run, opponent, world)
    if settings.by and not (world and world.has_outcome and any(settings.by in row.cells for row in rows)):
        raise TillerError(f"--by needs an --env with a reward of its own, and prompts with a column {settings.by}")
    if settings.against and not measures:
        raise TillerError("--against needs a --judge to say which reply is better, such as a fit run or llm:NAME")

    compute, asked = Compute.choose(settings), vars(settings)
    policy, choices = reopen(settings.run, compute, asked, opponent)
    other, own = policy, choices
    if settings.against:
        other, own = reopen(settings.against, compute, asked, run)
    elif run:
        other, _ = reopen(run.settings.get("ref_model") or run.settings["model"], compute, {})
    order = _order(len(rows), settings)

    def encoded(decoder: Decoder, chosen: Mapping[str, Any]) -> list[EncodedPrompt]:
        tasks = prepare(rows, decoder, chosen["chat"], choices["max_new_tokens"], chosen["max_seq_len"], world)
        return [tasks[at] for at in order]

    tasks = encoded(policy, choices)
    other_tasks = encoded(other, own) if settings.against else tasks
    terms = [term for each in measures.values() for term in each]
    require_columns(terms, columns_of(tasks))
    seen = _seen_in_training(tasks, run)
    temperature = 0.0 if settings.greedy else choices["temperature"]
    sampling = SamplingOptions(choices["max_new_tokens"], temperature, settings.seed, settings.pass_at or 1)
    before = None if other is policy else Replies(other, other_tasks, sampling, measures, "sampling before")
    after = Replies(policy, tasks, sampling, measures, "sampling")

    figures = _figures(before, after, measures, settings)
    if before and _can_read(other, policy, after.samples):
        figures["kl"] = divergence(policy, other, after.samples, choices["temperature"])
    conditions = {
        "judge": [term.name for term in measures.get("judge", ())],
        "prompts": content_key(sorted({content_key(read_prompt(row)) for row in rows})),
        "max_new_tokens": choices["max_new_tokens"],
        **(
            {"episodes": content_key([world.name, world.max_turns, sorted({task.identity for task in tasks})])}
            if world
            else {}
        ),
        **{name: asked[name] for name in ("greedy", "temperature") if asked[name]},
    }
    is_start = run and settings.against and _is_the_start(str(settings.against), run)
    trained_on = ["reward", *["judge"] * bool(run and is_the_reward(settings.judge, run.settings))]
    opponent_name = None if is_start or not settings.against else Path(settings.against).name
    found = measure_text(before, after, measures, (seen or 0) <= MOST_SEEN * len(tasks), trained_on, opponent_name)
    named = {name: asked[name] for name in ("judge", "reward")} | {"model": settings.against}
    topic = content_key(
        [conditions, fingerprints_of(named), [term.name for term in terms], settings.seed, len(after.clusters)]
    )
    figures |= {**usage_of(terms), "prompts_seen_in_training": seen, "conditions": conditions}
    return figures, EvidenceRecord("eval", topic, found)


def _is_the_start(name: str, run: Run) -> bool:
    with suppress(TillerError):  # the start may be gone
        starts = [run.settings[option] for option in ("model", "ref_model") if run.settings.get(option)]
        return Path(locate_model(name, "policy")[0]) in (Path(locate_model(each, "policy")[0]) for each in starts)
    return False


def _prompts(settings: Eval, run: Run | None, world: World | None) -> list[Row]:
    if settings.prompts is not None:
        return read_tasks(None, [settings.prompts], vars(settings), world)
    if run is None and not (world and world.make):
        raise TillerError(f"{settings.run} is no run, and so has no prompts of its own; give --prompts")
    rows = read_tasks(None, _own_sources(run), run.settings if run else {}, world)
    if held_out := as_the_run_split(rows, run, world)[1] if run else []:
        notice(f"This uses the {len(held_out):,} prompts that the run held out; --prompts names others.")
    return held_out or rows


def _own_sources(run: Run | None) -> list[Any]:
    return sources(run.settings.get("prompts") or run.settings.get("data")) if run else []


def _measures(settings: Eval, run: Run | None, opponent: Run | None, world: World | None) -> Measures:
    answers = next((each.path / FILE for each in (run, opponent) if each and is_writable(each.path)), None)
    recorded = run.settings if run else {}
    measures: dict[str, Sequence[RewardTerm]] = {}
    if settings.reward is not None:
        measures["reward"] = open_terms(settings.reward, (), settings, Aggregation(), answers)
    elif can_reopen(recorded.get("reward")):
        aggregation = Aggregation.asked(recorded)
        terms = open_terms(recorded["reward"], recorded["reward_weight"], settings, aggregation)
        measures["reward"] = with_outcome(world, terms, recorded)
    elif recorded.get("reward"):
        notice("This run's reward was a Python object, a server or a judging model. To measure it, give it again.")
    if settings.judge is not None:
        measures["judge"] = open_terms(settings.judge, (), settings, Aggregation(), answers)
    return measures | as_a_measure(world)


def _order(prompts: int, settings: Eval) -> list[int]:
    """A standard accuracy is over every prompt, once."""
    whole_passes = math.ceil(FEWEST_SAMPLES / prompts) * prompts  # so that no prompt counts more than another
    usual = prompts if settings.greedy or settings.pass_at else min(whole_passes, MOST_SAMPLES)
    if not settings.samples and usual < prompts:
        notice(f"This uses {usual} of the {prompts:,} prompts; --samples {prompts} uses all.")
    return cycle(prompts, settings.samples or usual, settings.seed, 0)


def _seen_in_training(tasks: Sequence[EncodedPrompt], run: Run | None) -> int | None:
    with suppress(TillerError):  # the training data may be gone
        if run:
            world = tasks[0].world
            rows = read_tasks(None, _own_sources(run), run.settings, world, SEEDS_TO_TRAIN_ON)
            rows = as_the_run_split(rows, run, world)[0]
            trained_on = {identity_of(prompt_in(row, True, world), row.cells, world) for row in rows}
            given = {task.identity for task in tasks}
            if shared := len(given & trained_on):
                notice(f"{shared} of the {len(given)} prompts are in the run's data. Give unseen ones with --prompts.")
            return sum(task.identity in trained_on for task in tasks)
    return None


def _figures(before: Replies | None, after: Replies, measures: Measures, settings: Eval) -> dict[str, Any]:
    sides = {"before": before, "after": after} if before else {"after": after}
    described = {when: side.figures() for when, side in sides.items()}
    figures = {name: described["after"][name] for name in measures if name in described["after"]}
    if found := checks(*sides.values()):
        accuracies = {when: side.accuracy(*found[0]) for when, side in sides.items()}
        figures |= {**accuracies["after"], "accuracy_by": found[0][1]}
        for when, own in accuracies.items():
            described[when] |= {name: value for name, value in own.items() if name != "accuracy_interval"}
    elif settings.pass_at:
        notice("pass@k needs a reward or a judge that gives only 0 or 1, such as numeric, so there is none.")
    figures |= {"replies": len(after.batch.replies), **tables(sides, settings.by)}
    if before is None:
        if settings.judge is not None and "judge" not in after.totals:
            raise TillerError(f"{settings.judge} compares two models; name the other with --against")
        return figures | described["after"]
    figures |= {"against": settings.against, **described, **gains(before, after)}
    figures |= word_figures(before.batch.replies, after.batch.replies)
    deciders = ("judge", "outcome", "reward") if settings.against else ("judge",)
    if by := next((name for name in deciders if name in measures), None):
        figures |= win_rate(wins(before, after, by, measures[by], "judging"), before, after)
        figures["win_rate_by"] = ", ".join(term.name for term in measures[by])
    return figures | {"examples": examples(before, after)}


def _can_read(other: Decoder, policy: Decoder, samples: Samples) -> bool:
    """KL has a meaning only between models with one vocabulary."""
    ours, theirs = (
        (each.encoder.tokenizer.get_vocab(), len(each.model.get_output_embeddings().weight)) for each in (policy, other)
    )
    longest = max(len(each.prompt) + len(each.reply) for each in samples.continuations)
    return ours == theirs and longest <= context_length(other.model)
