"""`tiller generate`."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.messages import plain
from tiller.feedback.reading.prompts import read_prompt_rows
from tiller.language.generation.prompts import answered, columns_of, cut_in_a_chat, prepare
from tiller.language.generation.sampler import sample
from tiller.language.models.compute import Compute
from tiller.language.models.saved import reopen
from tiller.language.reward.opening import open_terms
from tiller.language.reward.terms import Batch, require_columns, total_reward, usage_of
from tiller.result import Result
from tiller.reward.aggregation import Aggregation
from tiller.settings.language import Generate
from tiller.settings.options import as_list
from tiller.training.seeds import seeded


def main(settings: Generate) -> Result:
    if settings.best_of > 1 and settings.reward is None:
        raise TillerError("--best-of needs a --reward to tell which reply is best")
    terms = open_terms(settings.reward, (), settings, Aggregation())
    decoder, choices = reopen(settings.run, Compute.choose(settings), vars(settings))
    if settings.best_of > 1 and not choices["temperature"]:
        raise TillerError("at --temperature 0 every reply is the same, so --best-of has nothing to choose from")
    prompts = as_list(settings.prompts)
    if prompts and isinstance(prompts[0], dict) and "role" in prompts[0]:
        prompts = [prompts]

    def answer(batch: list[object]) -> Result:
        rows = read_prompt_rows(None, [batch], {})
        tasks = prepare(rows, decoder, choices["chat"], choices["max_new_tokens"], choices["max_seq_len"])
        require_columns(terms, columns_of(tasks))
        tokens, label = [task.tokens for task in tasks], "sampling" if len(tasks) > 1 else None
        drawn = sample(
            decoder, tokens, settings.best_of, choices["max_new_tokens"], choices["temperature"], generator, label
        )
        (replies, columns), figures = answered(tasks, drawn), dict[str, Any]()
        if terms:
            scores = total_reward(terms, Batch(replies, columns)).scores
            best = _best(scores, cut_in_a_chat(replies, drawn).tolist(), settings.best_of)
            replies, figures = [replies[at] for at in best], {"scores": [scores[at] for at in best]}
        figures |= {"prompts": [plain(task.prompt) for task in tasks], "replies": [each.in_words for each in replies]}
        if any(each.details for each in replies):
            figures["messages"] = [each.turns[-1].as_json() for each in replies]
        openings = [task.prompt if isinstance(task.prompt, str) else f"> {task.prompt[-1].content}\n" for task in tasks]
        return Result(figures | usage_of(terms), "\n\n".join(map(str.__add__, openings, figures["replies"])))

    generator = seeded(settings.seed, "generate")
    if not prompts and sys.stdin.isatty():
        notice("Type a prompt and press Enter. An empty line ends.")
        for line in iter(lambda: sys.stdin.readline().rstrip("\n"), ""):
            notice(str(answer([line])))
        return Result({"prompts": [], "replies": []}, "")
    return answer(prompts or [line.rstrip("\r\n") for line in sys.stdin if line.strip()])


def _best(scores: Sequence[float | None], cut: Sequence[bool], count: int) -> list[int]:
    """The place of the highest score in each run of `count`. One that was `cut` is taken only if all were."""
    ranked = np.array([-np.inf if score is None else score for score in scores]).reshape(-1, count)
    is_whole = ~np.reshape(cut, ranked.shape) & np.isfinite(ranked)
    ranked = np.where(is_whole | ~is_whole.any(1, keepdims=True), ranked, -np.inf)
    if unscored := int(np.isinf(ranked).all(1).sum()):
        notice(f"The reward applied to no reply of {unscored} prompts, so each of those has its first reply.")
    return [int(at) for at in ranked.argmax(1) + count * np.arange(len(ranked))]
