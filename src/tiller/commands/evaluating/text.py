"""`tiller eval` on a language model."""

from contextlib import suppress
from typing import Any

from tiller.commands.inputs import read_input, sources
from tiller.commands.rewards import open_terms
from tiller.commands.trained import reopen
from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import as_messages, content_key
from tiller.feedback.text_rows import COLUMNS, read_prompt
from tiller.language.comparison import compare
from tiller.language.compute import Compute
from tiller.language.prompts import prepare
from tiller.optimise.batching import cycle
from tiller.reward.blend import Blend
from tiller.runs.folder import Run, is_python_object
from tiller.settings.options import as_list
from tiller.settings.runs import Eval

FEWEST_SAMPLES, MOST_SAMPLES = 64, 256


def evaluate(settings: Eval, run: Run) -> dict[str, Any]:
    own = sources(run.settings.get("prompts") or run.settings["data"])
    rows = read_input(None, "prompts", own if settings.prompts is None else [settings.prompts], COLUMNS)
    measures = {}
    if settings.reward is not None:
        measures["reward"] = open_terms(settings.reward, (), settings, Blend())
    elif any(is_python_object(part) for part in as_list(run.settings.get("reward"))):
        notice("This run's reward was a Python object. To measure it, give it again as the reward.")
    elif run.settings.get("reward"):
        measures["reward"] = open_terms(
            run.settings["reward"], run.settings["reward_weight"], settings, Blend.asked(run.settings)
        )
    if settings.judge is not None:
        measures["judge"] = open_terms(settings.judge, (), settings, Blend())

    compute = Compute.choose(settings)
    policy, choices = reopen(settings.run, compute, vars(settings))
    reference, _ = reopen(run.settings.get("ref_model") or run.settings["model"], compute, {})
    tasks = prepare(rows, policy, choices["chat"], choices["max_new_tokens"], choices["max_seq_len"])
    count = settings.samples or min(max(len(tasks), FEWEST_SAMPLES), MOST_SAMPLES)
    tasks = [tasks[at] for at in cycle(len(tasks), count, settings.seed, 0)]

    seen = None
    with suppress(TillerError):  # the training data may be gone
        trained_on = {as_messages(read_prompt(row)) for row in read_input(None, "prompts", own, COLUMNS)}
        if seen := sum(as_messages(task.prompt) in trained_on for task in tasks):
            notice(f"{seen} of the {count} prompts are in the run's own data. Give unseen ones with --prompts.")
    figures = compare(
        policy, reference, tasks, measures, choices["max_new_tokens"], choices["temperature"], settings.seed
    )
    conditions = {
        "judge": [term.name for term in measures.get("judge", ())],
        "prompts": content_key(sorted({content_key(read_prompt(row)) for row in rows})),
        "max_new_tokens": choices["max_new_tokens"],
    }
    return {**figures, "prompts_seen_in_training": seen, "conditions": conditions}
