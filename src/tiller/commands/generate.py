"""`tiller generate`."""

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.files.sources import READERS
from tiller.feedback.messages import plain
from tiller.language.episodes.environments import open_world
from tiller.language.episodes.playing import ENDINGS
from tiller.language.episodes.tasks import SEEDS_TO_TEST_ON, as_source, read_tasks
from tiller.language.generation.attempts import OUTCOMES, attempt
from tiller.language.generation.prompts import columns_of, prepare
from tiller.language.generation.sampler import LocalSampler
from tiller.language.models.compute import Compute
from tiller.language.models.saved import reopen
from tiller.language.reward.opening import open_terms
from tiller.language.reward.terms import ReplyBatch, require_columns, total_reward, usage_of
from tiller.result import Result
from tiller.reward.aggregation import Aggregation
from tiller.runs.models import locate_model
from tiller.settings.language import Generate
from tiller.settings.options import as_list, names_a_file
from tiller.training.seeds import seeded

LIKE_A_FILE = re.compile(rf"\S+({'|'.join(map(re.escape, [*READERS, '.db']))})(\.gz)?", re.IGNORECASE)


def main(settings: Generate) -> Result:
    if settings.best_of > 1 and settings.reward is None:
        raise TillerError("--best-of needs a --reward to tell which reply is best")
    terms = open_terms(settings.reward, (), settings, Aggregation())
    decoder, choices = reopen(settings.run, Compute.choose(settings), vars(settings))
    if settings.best_of > 1 and not choices["temperature"]:
        raise TillerError("at --temperature 0 every reply is the same, so --best-of has nothing to choose from")
    run = locate_model(str(settings.run), "policy")[1]
    world, prompts = open_world(vars(settings), run.settings if run else {}), as_list(settings.prompts)
    if prompts and isinstance(prompts[0], dict) and "role" in prompts[0]:
        prompts = [prompts]

    def answer(source: object) -> Result:
        rows = read_tasks(
            None, as_source(source), {}, world, SEEDS_TO_TEST_ON[settings.seed % len(SEEDS_TO_TEST_ON) :][:1]
        )
        limit, temperature = choices["max_new_tokens"], choices["temperature"]
        tasks = prepare(rows, decoder, choices["chat"], limit, choices["max_seq_len"], world)
        require_columns(terms, columns_of(tasks))
        label = "sampling" if len(tasks) > 1 else None
        drawn = attempt(LocalSampler(decoder), tasks, settings.best_of, limit, temperature, generator, label)
        best, figures = list(range(len(tasks))), dict[str, Any]()
        if terms:
            scores = total_reward(terms, ReplyBatch(drawn.replies, drawn.columns)).scores
            best = _best(scores, drawn.cut.tolist(), settings.best_of)
            figures["scores"] = [scores[at] for at in best]
        replies = [drawn.replies[at] for at in best]
        figures |= {"prompts": [plain(each.prompt) for each in replies], "replies": [each.in_words for each in replies]}
        if world:
            figures |= {
                "replies": [each.text for each in replies],
                "episodes": [plain(each.messages) for each in replies],
            }
            figures |= {"outcomes": [drawn.columns[OUTCOMES][at] for at in best]} if world.has_outcome else {}
        elif any(each.details for each in replies):
            figures["messages"] = [each.turns[-1].as_json() for each in replies]
        openings = (
            each.prompt if isinstance(each.prompt, str) else f"> {each.prompt[-1].content}\n" for each in replies
        )
        shown = [opening + each.transcript for opening, each in zip(openings, replies, strict=True)]
        for place, at in enumerate(best if world else []):
            said = [name.replace("_", " ") for name in ENDINGS if drawn.counts[at][name]] or ["finished"]
            said += [f"outcome {each:g}" for each in figures.get("outcomes", [])[place : place + 1] if each is not None]
            shown[place] += f"\n[{', '.join(said)}]"
        return Result(figures | usage_of(terms), "\n\n".join(shown))

    generator = seeded(settings.seed, "generate")
    if len(prompts) == 1 and _is_a_source(prompts[0]):
        return answer(prompts[0])
    if len(prompts) > 1 and (files := list(filter(_is_a_source, prompts))):
        raise TillerError(f"give either prompts or one file of them, and not {files[0]} among others")
    if not prompts and world and world.make:
        return answer(None)
    if not prompts and sys.stdin.isatty():
        notice("Type a prompt and press Enter. An empty line ends.")
        for line in iter(lambda: sys.stdin.readline().rstrip("\n"), ""):
            notice(str(answer([line])))
        return Result({"prompts": [], "replies": []}, "")
    return answer(prompts or [line.rstrip("\r\n") for line in sys.stdin if line.strip()])


def _is_a_source(given: Any) -> bool:
    """A file, even one that is missing, or rows such as a data set's."""
    if isinstance(given, str):
        return names_a_file(given) or bool(LIKE_A_FILE.fullmatch(given))
    return not isinstance(given, dict | list | tuple)


def _best(scores: Sequence[float | None], cut: Sequence[bool], count: int) -> list[int]:
    """The place of the highest score in each run of `count`. One that was `cut` is taken only if all were."""
    ranked = np.array([-np.inf if score is None else score for score in scores]).reshape(-1, count)
    is_whole = ~np.reshape(cut, ranked.shape) & np.isfinite(ranked)
    ranked = np.where(is_whole | ~is_whole.any(1, keepdims=True), ranked, -np.inf)
    if unscored := int(np.isinf(ranked).all(1).sum()):
        notice(f"The reward applied to no reply of {unscored} prompts, so each of those has its first reply.")
    return [int(at) for at in ranked.argmax(1) + count * np.arange(len(ranked))]
