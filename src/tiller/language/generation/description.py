"""Figures about sampled replies that need no reward."""

from collections.abc import Sequence

from tiller.language.generation.sampler import Samples


def describe(samples: Samples) -> dict[str, float]:
    """The figures that show a policy collapsing."""
    count = len(samples.texts)
    return {
        "length": int(samples.mask.sum()) / count,
        "stopped": int(samples.stopped.sum()) / count,
        "distinct": len({text.strip() for text in samples.texts}) / count,
        "repetition": sum(repetition([each.reply[at] for at in each.scored_places]) for each in samples.continuations)
        / count,
    }


def repetition(tokens: Sequence[int]) -> float:
    """The share of a reply's three-token runs that it has used before."""
    runs = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0
