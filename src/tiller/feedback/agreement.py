"""How far labellers agree with each other, and judging models with them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, combinations, permutations, product
from statistics import fmean
from typing import Any

from tiller.feedback.records import Judgement, labeller_key
from tiller.maths.statistics import correlation, krippendorff_alpha, share_interval

Vote = tuple[str, Any]
"""A labeller and what they said."""
Asked = dict[str, dict[Hashable, list[Vote]]]


def agreement(judgements: Iterable[Judgement[Any]]) -> dict[str, Any]:
    """Measure how far labellers agree on the questions that were answered more than once.

    Returns:
        For each kind of judgement, the number of "repeated" questions and Krippendorff's "alpha". Except for ratings,
        also the "ceiling" and "predicted_by_others": how often the other labellers predict an answer.
    """
    return Votes.among(judgements).agreement()


def judge_agreement(judgements: Iterable[Judgement[Any]]) -> dict[str, Any]:
    """Measure how far each judging model agrees with people; see `Votes.judge_agreement`."""
    return Votes.among(judgements).judge_agreement()


class Votes:
    """The answers to each question, grouped by kind of judgement, with those of models apart from the rest."""

    def __init__(self, judgements: Iterable[tuple[Judgement[Any], Sequence[str]]]) -> None:
        """Each judgement comes with its items' keys, so the items need not be read."""
        self._people: Asked = defaultdict(lambda: defaultdict(list))
        self._models: Asked = defaultdict(lambda: defaultdict(list))
        for each, keys in judgements:
            asked = self._models if each.origin.given_by == "model" else self._people
            for name, question, said in _votes(each, keys):
                asked[name][question].append((each.origin.labeller, said))

    @classmethod
    def among(cls, judgements: Iterable[Judgement[Any]]) -> "Votes":
        return cls((each, [item.key for item in each.items]) for each in judgements)

    def agreement(self) -> dict[str, Any]:
        """Measure agreement within each kind. Where people answered, models are not counted among them."""
        return _within(self._models | self._people)

    def judge_agreement(self) -> dict[str, Any]:
        """Measure how far each model agrees with people, beside how far people agree with each other.

        Returns:
            The figures under the key "judge_agreement", or nothing if they have answered no question in common.
        """
        figures = {}
        for name, questions in self._models.items():
            people = self._people.get(name, {})
            pairs: dict[str, dict[Hashable, list[tuple[Any, Any]]]] = defaultdict(lambda: defaultdict(list))
            for question in questions.keys() & people.keys():
                for (model, verdict), (_, said) in product(questions[question], people[question]):
                    pairs[f"{model or 'the model'} with people"][question].append((verdict, said))
                for (one, first), (other, second) in permutations(people[question], 2):
                    if not one or labeller_key(one) != labeller_key(other):
                        pairs["people with each other"][question].append((first, second))
            if pairs:
                figures[name] = {who: _between(name, list(own.values())) for who, own in sorted(pairs.items())}
        return {"judge_agreement": figures} if figures else {}


def _between(name: str, questions: Sequence[Sequence[tuple[Any, Any]]]) -> dict[str, Any]:
    """Compare the pairs of answers to each question. "Without ties" keeps the pairs in which both took a side."""
    if name.startswith("rating"):
        return {"questions": len(questions), "correlation": correlation(*zip(*chain(*questions), strict=True))}
    decided = [[pair for pair in own if not {0.5, "neutral"} & set(pair)] for own in questions]
    figures: dict[str, Any] = {"questions": len(questions), "questions_without_ties": sum(map(bool, decided))}
    for key, every in ("agree", questions), ("agree_without_ties", decided):
        if shares := [fmean([first == second for first, second in own]) for own in every if own]:
            figures |= {key: fmean(shares), f"{key}_interval": share_interval(fmean(shares), len(shares))}
    return figures


def _within(asked: Asked) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, questions in asked.items():
        # Many questions get the same votes from the same people, and each such pattern is worked out once.
        if repeated := Counter([tuple(votes) for votes in questions.values() if len(votes) > 1]):
            is_rating = name.startswith("rating")
            units = [tuple([said for _, said in votes]) for votes in repeated.elements()]
            alpha = krippendorff_alpha(units, interval=is_rating)
            figures[name] = {"repeated": len(units), "alpha": alpha, **({} if is_rating else _ceiling(repeated))}
    return figures


def _votes(judgement: Judgement[Any], keys: Sequence[str]) -> list[tuple[str, Hashable, Any]]:
    first, value = keys[0], judgement.value
    if judgement.kind == "preference" and (wins := value["first_wins"]) is not None:
        name, second = f"preference in {value['objective']}" if "objective" in value else "preference", keys[1]
        return [(name, (first, second), wins) if first <= second else (name, (second, first), 1 - wins)]
    if judgement.kind == "ranking":
        return [("pairs in rankings", frozenset(pair), float(pair[0] < pair[1])) for pair in combinations(keys, 2)]
    if judgement.kind == "label":
        return [("label", first, value["label"])]
    if judgement.kind == "rating":
        return [(f"rating of {name}", first, given) for name, given in value["ratings"].items()]
    return []


def _ceiling(repeated: Counter[tuple[Vote, ...]]) -> dict[str, Any]:
    """Find the share of each labeller's answers that the others' most common answer gets right.

    Ties are left out on both sides, as they are in a model's accuracy. A split among the others counts by its chance.
    """
    right: dict[str, list[float]] = defaultdict(list)
    for votes, times in repeated.items():
        for labeller, said in votes:
            others = Counter(
                other for name, other in votes if labeller_key(name) != labeller_key(labeller) and other != 0.5
            )
            if others and said != 0.5:
                leaders = [answer for answer, count in others.items() if count == max(others.values())]
                right[labeller or "unnamed"].extend([(said in leaders) / len(leaders)] * times)
    if not right:
        return {}
    return {
        "ceiling": fmean(share for shares in right.values() for share in shares),
        "predicted_by_others": {labeller: fmean(shares) for labeller, shares in sorted(right.items())},
    }


def first_side_picks(judgements: Iterable[Judgement[Any]]) -> dict[str, list[float]]:
    """List, for each labeller, a 1 for each win of the first side and a 0 for each win of the second."""
    decided = [each for each in judgements if each.kind == "preference" and each.value["first_wins"] in (0, 1)]
    # A file of chosen and rejected replies puts every winner first, and says nothing of where it was shown.
    with_sides = {each.origin.source for each in decided if not each.value["first_wins"]}
    picks: dict[str, list[float]] = defaultdict(list)
    for each in decided:
        if each.origin.source in with_sides:
            picks[each.origin.labeller or "the labellers"].append(each.value["first_wins"])
    return picks
