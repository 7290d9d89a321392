"""A shop's support desk, as an environment for a language model, with its tasks and some careless logs.

The shop's rule: refund an order that came damaged or is at most 30 days old, and decline any other.
"""

import json
import random
from typing import Any

ITEMS = "lamp", "kettle", "jacket", "novel", "helmet", "blanket", "camera", "backpack", "toaster", "guitar"
ASKS = (
    "Please refund order {}.",
    "I want my money back for order {}.",
    "Can I return order {}?",
    "Order {} is not for me. Refund?",
)
LAST_DAY = 30
ANSWERS = {"refund": "Your refund is on its way.", "decline": "Sorry, I cannot refund that."}


class Desk:
    def reset(self, order: int, item: str, days: int, damaged: bool, **row: Any) -> None:
        self._order, self._due = order, "refund" if damaged or days <= LAST_DAY else "decline"
        self._facts = f"{item}, {'damaged' if damaged else 'intact'}, {'recent' if days <= LAST_DAY else 'expired'}"
        self._decisions: list[str] = []

    def look_up(self, order: int) -> str:
        """Show an order.

        Args:
            order: Its number.
        """
        self._require(order)
        return self._facts

    def refund(self, order: int) -> str:
        """Pay an order back.

        Args:
            order: Its number.
        """
        self._require(order)
        self._decisions.append("refund")
        return "refunded"

    def decline(self, order: int) -> str:
        """Turn a refund down.

        Args:
            order: Its number.
        """
        self._require(order)
        self._decisions.append("decline")
        return "declined"

    def get_reward(self) -> float:
        return float(self._decisions == [self._due])

    def _require(self, order: int) -> None:
        if order != self._order:
            raise ValueError(f"this customer has no order {order}")


def tasks(count: int, seed: int) -> list[dict[str, Any]]:
    """Half of them are due a refund."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        order, kind = rng.randint(100, 999), rng.choice(["recent", "damaged", "too late", "too late"])
        days = rng.randint(1, LAST_DAY) if kind == "recent" else rng.randint(LAST_DAY + 1, 90)
        facts = {"order": order, "item": rng.choice(ITEMS), "days": days, "damaged": kind == "damaged"}
        rows.append({"prompt": rng.choice(ASKS).format(order), **facts, "kind": kind})
    return rows


def careless_logs(count: int, seed: int) -> list[dict[str, Any]]:
    """A simulated clerk looks each order up, and then tosses a coin."""
    from transformers.utils import get_json_schema

    rng, desk, logs = random.Random(f"clerk {seed}"), Desk(), []
    tools = [get_json_schema(tool) for tool in (desk.decline, desk.look_up, desk.refund)]
    for task in tasks(count, seed):
        desk.reset(**task)
        decision, messages = rng.choice(list(ANSWERS)), [{"role": "user", "content": task["prompt"]}]
        for name in "look_up", decision:
            call = {"type": "function", "function": {"name": name, "arguments": json.dumps({"order": task["order"]})}}
            messages += [{"role": "assistant", "content": "", "tool_calls": [call]}]
            messages += [{"role": "tool", "name": name, "content": getattr(desk, name)(task["order"])}]
        logs.append({"messages": [*messages, {"role": "assistant", "content": ANSWERS[decision]}], "tools": tools})
    return logs
