"""Holding data out so that the test shares nothing with the training.

A family is a prompt or an episode. Most functions here take `families`, which gives the families of each example.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from tiller.console import notice
from tiller.errors import TillerError
from tiller.feedback.messages import as_messages
from tiller.feedback.records import Item, Judgement, Reply, T, prompt_key
from tiller.runs.folder import Run

HELD_OUT, MOST_HELD_OUT = 0.15, 2000
MOST_CLUSTERS_FOLDED = 2000


def clusters(families: Sequence[Collection[Hashable]]) -> list[int]:
    """Number the examples, giving one number to all that are linked, however indirectly, by shared families."""
    from scipy.sparse import coo_matrix, csgraph  # slow to import, and `tiller import` has no use for it

    nodes: dict[Hashable, int] = {}
    edges = [
        (at, len(families) + nodes.setdefault(family, len(nodes))) for at, own in enumerate(families) for family in own
    ]
    size = len(families) + len(nodes)
    graph = coo_matrix((np.ones(len(edges)), np.array(edges, dtype=int).reshape(-1, 2).T), shape=(size, size))
    return list(csgraph.connected_components(graph, directed=False)[1][: len(families)].tolist())


def independent_clusters(families: Sequence[Collection[Hashable]]) -> list[int]:
    """Number the examples as `clusters` does, but give each its own number if one cluster holds over half of them."""
    cluster_of = clusters(families)
    return cluster_of if max(Counter(cluster_of).values()) <= len(families) / 2 else list(range(len(families)))


def can_be_folded(families: Sequence[Collection[Hashable]], count: int) -> bool:
    """Say whether cross-validation on `count` folds would be a sound test, and a better one than a held-out share."""
    if _are_mostly_linked(families):
        return all(len(part) > 1 for part in folds(families, count, 0))
    sizes = Counter(clusters(families))
    return count <= len(sizes) <= MOST_CLUSTERS_FOLDED and max(sizes.values()) <= len(families) / 2


def folds(families: Sequence[Collection[Hashable]], count: int, seed: int) -> list[list[int]]:
    """Divide the examples' indices into `count` folds that share no family.

    Where comparisons link most examples together, the families are divided, and an example that spans two folds is in
    neither. Otherwise every example is in one, and the folds are of about equal size.
    """
    if _are_mostly_linked(families):
        return _within_parts(families, count, seed)
    members = defaultdict(list)
    for at, cluster in enumerate(clusters(families)):
        members[cluster].append(at)
    if len(members) < count:
        raise TillerError(
            f"--folds {count} needs as many prompts or episodes, or sets of them that are never compared, "
            f"and the data has {len(members)}; use --held-out"
        )
    parts: list[list[int]] = [[] for _ in range(count)]
    for cluster in np.random.default_rng(seed).permutation(list(members)).tolist():
        min(parts, key=len).extend(members[cluster])
    return [sorted(part) for part in parts]


def _are_mostly_linked(families: Sequence[Collection[Hashable]]) -> bool:
    largest = max(Counter(clusters(families)).values())
    return largest > len(families) / 2 and any(len(set(own)) > 1 for own in families)


def _within_parts(families: Sequence[Collection[Hashable]], count: int, seed: int) -> list[list[int]]:
    """Each part grows by the family that is most tied to it, so that few examples span two."""
    examples_of = defaultdict(list)
    for at, own in enumerate(families):
        for family in own:
            examples_of[family].append(at)
    part_of: dict[Hashable, int] = {}
    starts = iter(np.random.default_rng(seed).permutation(len(families)).tolist())
    for part in range(count):
        links = Counter[Hashable]()  # from each free family to those in this part
        while len(part_of) < (part + 1) / count * len(examples_of):
            if links:
                new = [max(links, key=lambda family: links[family] / len(examples_of[family]))]
            elif (start := next(starts, None)) is not None:
                new = [family for family in families[start] if family not in part_of]
            else:
                break
            for family in new:
                part_of[family] = part
                del links[family]
                links.update(other for at in examples_of[family] for other in families[at] if other not in part_of)
    parts = [{part_of.get(family) for family in own} for own in families]
    return [[at for at, own in enumerate(parts) if own == {part}] for part in range(count)]


def hold_out(families: Sequence[Collection[Hashable]], share: float, seed: int) -> tuple[list[int], list[int]]:
    """Hold out about this `share` of the examples, and at most about `MOST_HELD_OUT`, with whole families on each side.

    Where comparisons link most examples together, an example that spans both sides is used for neither.

    Returns:
        The indices to train on, and those to test on. The second list is empty if there are too few.
    """
    everything = list(range(len(families)))
    wanted = min(round(share * len(families)), MOST_HELD_OUT, len(families) - 1)
    if wanted < 1:
        return everything, []
    random = np.random.default_rng(seed)
    cluster_of = clusters(families)
    sizes = Counter(cluster_of)
    if not _are_mostly_linked(families):
        held: set[int] = set()
        count = 0
        for cluster in random.permutation(len(sizes)).tolist():
            if (
                count < wanted
                and count + sizes[cluster] <= max(2 * wanted, min(sizes.values()))
                and len(held) + 1 < len(sizes)
            ):
                held.add(cluster)
                count += sizes[cluster]
        sides = [{cluster in held} for cluster in cluster_of]
    else:
        chance = (wanted / len(families)) ** 0.5  # both items of a pair must be drawn
        drawn = {family: random.random() < chance for own in families for family in own}
        sides = [{drawn[family] for family in own} for own in families]
    train, test = ([at for at in everything if sides[at] == {side}] for side in (False, True))
    return (train, test) if train and test else (everything, [])


def hold_out_a_test(families: Sequence[Collection[Hashable]], share: float, seed: int) -> tuple[list[int], list[int]]:
    """Do as `hold_out` does, and tell the user if the test is far from the `share` that they asked for."""
    training, held = hold_out(families, share, seed)
    if share and not held:
        notice("There is too little data to hold any out, so the result is not tested.")
    if len(held) > 2 * share * len(families) + 1:
        notice(f"{len(held):,} of {len(families):,} are held out, because those that share a prompt stay together.")
    return training, held


def fingerprints(judgement: Judgement[Any]) -> set[str]:
    """Return short hashes of a judgement's prompts or episodes, the same for a plain prompt as for a user's turn."""
    items = judgement.items[: len(judgement.families)]
    alike = (
        Reply(as_messages(each.prompt), each.text) if isinstance(each, Reply) and each.prompt else each
        for each in items
    )
    # A stored run may know an episode by all that came before its last turn.
    return {key[:16] for each in alike for key in (each.family, *_own_prompt(each))}


def _own_prompt(item: Item) -> list[str]:
    return [prompt_key(item.prompt)] if isinstance(item, Reply) and item.prompt else []


def split(
    judgements: Sequence[Judgement[T]], test: Sequence[Judgement[T]], share: float, seed: int
) -> tuple[list[Judgement[T]], list[Judgement[T]]]:
    """Return the judgements to train on and to test on. Unless the user gave a `test`, this `share` is held out."""
    if test:
        seen = {family for each in judgements for family in each.families}
        if shared := sum(not seen.isdisjoint(each.families) for each in test):
            notice(f"{shared} of the {len(test)} test judgements share a prompt or an item with the training data.")
        return list(judgements), list(test)
    training, held = hold_out_a_test([each.families for each in judgements], share, seed)
    if unused := len(judgements) - len(training) - len(held):
        notice(
            f"{unused:,} judgements compare a held-out thing with another, so they are neither trained on nor tested."
        )
    return [judgements[at] for at in training], [judgements[at] for at in held]


def record_seen(run: Run, judgements: Sequence[Judgement[T]]) -> None:
    """Save the `fingerprints` of the training data in the run, so that an audit can tell what the model has seen."""
    run.write("seen", {"families": sorted({mark for each in judgements for mark in fingerprints(each)})})
