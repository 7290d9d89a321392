"""One vote between two replies, written as each tool writes it. `side` is 0 where the first reply wins."""


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def task(data, *results, who=7):
    answers = [{"from_name": name, "to_name": "x", "value": value} for name, value in results]
    return {"id": 1, "data": data, "annotations": [{"completed_by": who, "result": answers}]}


def flat_task(data, answers, who=7):
    return {**data, "id": 1, **answers, "annotator": who, "annotation_id": 2, "lead_time": 3.5}


def _sides(prompt, a, b):
    return {"prompt": prompt, "response_a": a, "response_b": b}


def _stale(side):
    """An earlier verdict, the other way round, that was uploaded with the task."""
    return {"winner": "BA"[side], "winner_model_a": side, "winner_model_b": 1 - side, "winner_tie": 0}


def _pick(side):
    return {"selected": ("left", "right")[side]}


VOTES = {
    "sides": lambda p, a, b, side, who: {**_sides(p, a, b), "winner": "AB"[side], "labeller": who},
    "trl": lambda p, a, b, side, who: {"prompt": p, "chosen": (a, b)[side], "rejected": (b, a)[side], "labeller": who},
    "label studio": lambda p, a, b, side, who: task(_sides(p, a, b) | _stale(side), ("pick", _pick(side)), who=who),
    "label studio min": lambda p, a, b, side, who: flat_task(
        _sides(p, a, b) | _stale(side), {"pick": [_pick(side)]}, who
    ),
    "argilla": lambda p, a, b, side, who: {
        "fields": _sides(p, a, b),
        "suggestions": {"best": {"value": "BA"[side]}},
        "responses": {"best": [{"value": "AB"[side], "user_id": who}]},
    },
    "argilla flat": lambda p, a, b, side, who: {
        **_sides(p, a, b),
        "order.responses": [["response_a", "response_b"][:: 1 - 2 * side], ["response_a", "response_b"]],
        "order.responses.users": [who, "undecided"],
        "order.responses.status": ["submitted", "draft"],
    },
    "argilla 1": lambda p, a, b, side, who: {
        **_sides(p, a, b),
        "order": [{"user_id": who, "value": {"rank": [1 + side, 2 - side], "value": ["response_a", "response_b"]}}],
        "order-suggestion-metadata": {"agent": None},
    },
    "arena": lambda p, a, b, side, who: {
        **_sides([p], [a], [b]),
        **{"winner_model_a": 1 - side, "winner_model_b": side, "winner_tie": 0, "judge": who},
    },
    "mt-bench": lambda p, a, b, side, who: {
        **{"conversation_a": chat(p, a, "more", "x"), "conversation_b": chat(p, b, "more", "y")},
        **{"turn": 1, "winner": f"model_{'ab'[side]}", "judge": who},
    },
    "helpsteer 2": lambda p, a, b, side, who: {
        "prompt": p,
        "response_1": a,
        "response_2": b,
        "preference_strength": (-2, 1)[side],
    },
    "helpsteer 3": lambda p, a, b, side, who: {
        "context": chat(p),
        "response1": a,
        "response2": b,
        "overall_preference": (-1, 1)[side],
    },
    "shp": lambda p, a, b, side, who: {
        "history": p,
        "human_ref_A": a,
        "human_ref_B": b,
        "score_A": 3,
        "labels": 1 - side,
    },
    "pku": lambda p, a, b, side, who: {
        **{"prompt": p, "response_0": a, "response_1": b},
        **{"better_response_id": side, "safer_response_id": 1 - side},
        **{"is_response_0_safe": True, "is_response_1_safe": True},
    },
    "summaries": lambda p, a, b, side, who: {
        "info": {"post": p},
        "summaries": [{"text": a}, {"text": b}],
        "choice": side,
        "worker": who,
    },
    "llama-factory": lambda p, a, b, side, who: {
        "chosen_messages": chat(p, (a, b)[side]),
        "rejected_messages": chat(p, (b, a)[side]),
        "labeller": who,
    },
}
ANONYMOUS = "helpsteer 2", "helpsteer 3", "shp", "pku"
