"""A judgement in plain words, so that a person can check that it was read rightly."""

from collections.abc import Callable, Mapping
from typing import Any

from tiller.errors import brief
from tiller.feedback.messages import Prompt, as_messages
from tiller.feedback.records import Item, Judgement, Reply

WIDTH = 160
Shorten = Callable[[str, int], str]


def in_plain_words(judgement: Judgement[Any]) -> str:
    """Describe a judgement in a few lines: its place, labeller, prompt, answer and metadata."""
    origin, first = judgement.origin, judgement.items[0]
    who = origin.labeller or "an unnamed labeller"
    who += "" if origin.given_by == "person" else f" (a {origin.given_by})"
    lines = []
    if isinstance(first, Reply) and first.prompt:
        turns = as_messages(first.prompt)
        lines.append((f"last of {len(turns)} messages" if len(turns) > 1 else "prompt", last_words_of(first.prompt)))
    verb, verdict = verdict_in_words(judgement)
    lines += verdict
    if judgement.metadata:
        lines.append(("metadata", brief(dict(judgement.metadata), WIDTH)))
    width = max(len(name) for name, _ in lines)
    place = judgement.where.rpartition("/")[2]
    return "\n".join([f"{place}: {who} {verb}", *(f"  {name:{width}}  {text}" for name, text in lines)])


def verdict_in_words(judgement: Judgement[Any], shorten: Shorten = brief) -> tuple[str, list[tuple[str, str]]]:
    """Describe what a judgement says.

    Returns:
        A phrase such as "chose a winner", and pairs of a caption and a text, such as ("won", "Yes.").
    """
    items, value = [in_brief(item, shorten) for item in judgement.items], judgement.value
    match judgement.kind:
        case "preference" if value["first_wins"] in (0, 1):
            won, lost = items if value["first_wins"] else items[::-1]
            strength = f", with strength {value['strength']:g}" if value.get("strength") else ""
            respect = f" in {value['objective']}" if "objective" in value else ""
            return f"chose a winner{respect}{strength}", [("won", won), ("lost", lost)]
        case "preference":
            verb = "could not tell" if value["first_wins"] is None else "called it a tie"
            return verb, [("between", items[0]), ("and", items[1])]
        case "ranking":
            return "ranked these, best first", [(str(place), item) for place, item in enumerate(items, 1)]
        case "rating":
            return f"rated it: {_ratings(value)}", [("reply", items[0])]
        case "label":
            return f"labelled it {value['label']}", [("reply", items[0])]
        case "critique":
            words = shorten(value.get("text", value.get("recording")), WIDTH)
            verb = f"read a critique as: {_ratings(value)}" if "ratings" in value else "wrote a critique"
            return verb, [("reply", items[0]), ("critique", words)]
        case "correction":
            return "corrected it", [("from", items[1]), ("to", items[0])]
    return "gave this as one to imitate", [("reply", items[0])]


def _ratings(value: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {number:g}" for name, number in value["ratings"].items())


def in_brief(item: Item, shorten: Shorten = brief) -> str:
    """Quote a reply, cut to one line by `shorten`, or say how long a clip is."""
    return shorten(item.in_words, WIDTH) if isinstance(item, Reply) else f"a clip of {item.length} steps"


def last_words_of(prompt: Prompt, shorten: Shorten = brief) -> str:
    return shorten(as_messages(prompt)[-1].in_words, WIDTH) if prompt else ""
