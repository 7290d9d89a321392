"""The rows that episodes begin from."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiller.errors import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import as_messages, plain
from tiller.feedback.parsing.text import read_prompt, stated_prompt
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.language.episodes.environments import World
from tiller.runs.folder import Run

SEEDS_TO_TRAIN_ON, SEEDS_TO_TEST_ON = range(10_000), range(10_000, 10_256)


def read_tasks(
    run: Run | None,
    given: Sequence[Any],
    settings: Mapping[str, Any],
    world: World | None,
    seeds: range = SEEDS_TO_TEST_ON,
    option: str = "prompts",
) -> list[Row]:
    """Read the rows that replies or episodes begin from, and try out any environment on the first.

    Args:
        run: The run that records a fingerprint of the data, if any.
        given: The sources of prompts. There may be none if an environment writes its own.
        settings: The options for reading them.
        world: The environment and tools, if any.
        seeds: With no sources, there is one row for each of these.
        option: The name of the option that gave the sources.
    """
    if not given and not (world and world.make):
        raise TillerError("give --prompts for the model to reply to")
    rows = (
        read_prompt_rows(run, given, settings, option) if given else [Row(f"seed {at}", {"seed": at}) for at in seeds]
    )
    if world is None:
        return rows
    if world.make:
        rows = [row.with_cells({**row.cells, "prompt": ""}) if _lacks_a_prompt(row) else row for row in rows]
    columns = dict.fromkeys(name for row in rows for name in row.cells)
    world.try_out({**columns, **rows[0].cells, "prompt": plain(as_messages(read_prompt(rows[0])))})
    return rows


def as_source(prompts: Any) -> list[Any]:
    """Turn the value of `--prompts` into the list of sources that `read_tasks` takes."""
    return [] if prompts is None else [prompts]


def _lacks_a_prompt(row: Row) -> bool:
    return stated_prompt(row) is None and not row.find("text", "chosen")
