"""What `fit` and `dpo` do to their judgements before training."""

from collections.abc import Callable, Sequence

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.records import Judgement
from tiller.feedback.splits import hold_out


def without_collapsed(
    judgements: Sequence[Judgement], tokens: Callable[[Judgement], Sequence[object]], limit: int
) -> list[Judgement]:
    """Leave out the comparisons whose sides look the same to the model. `tokens` gives what it sees of each side."""
    kept: list[Judgement] = []
    dropped: list[Judgement] = []
    for judgement in judgements:
        sides = tokens(judgement)
        (dropped if len(sides) > 1 and len(set(sides)) == 1 else kept).append(judgement)
    if dropped:
        problem = f"replies that are the same within {limit} tokens; the first is {dropped[0].where}"
        if not kept:
            raise TillerError(f"every pair has {problem}. If they differ further on, raise --max-seq-len")
        notice(f"Dropped {len(dropped)} pairs with {problem}.")
    return kept


def split(
    judgements: Sequence[Judgement], test: Sequence[Judgement], share: float, seed: int
) -> tuple[list[Judgement], list[Judgement]]:
    """What to train and to test on. Unless the user gave a `test`, a share of the prompts is held out."""
    if test:
        seen = {item.family for each in judgements for item in each.items}
        if shared := sum(any(item.family in seen for item in each.items) for each in test):
            notice(f"{shared} of the {len(test)} test judgements share a prompt or an item with the training data.")
        return list(judgements), list(test)
    training, held = hold_out([[item.family for item in each.items] for each in judgements], share, seed)
    if share and not held:
        notice("There is too little data to hold any out, so the result is not tested.")
    return [judgements[at] for at in training], [judgements[at] for at in held]
