"""Markdown as a tree of [tag, attributes, *children], from which the page makes elements. No HTML is ever sent.

The server runs this module as a process of its own.
"""

import re
from collections.abc import Mapping
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from tiller.helper import serve

LONGEST = 50_000
"""A longer text is shown raw, since parsing it would keep other labellers waiting."""
REASONING = re.compile(r"\s*<think>(.*?)</think>(.*)", re.DOTALL)
NO_EMPHASIS = re.compile(r"(?<=[A-Za-z0-9)\]])\*+(?=[A-Za-z0-9(\[]|[.-][0-9])|(?<![\w])__[a-z][a-z_]*__")
"""As in 2*3*4, x**2 and __init__, whose marks Markdown would take for emphasis, and hide."""
Node = str | list[Any]


def _as_written(state: StateInline, silent: bool) -> bool:
    if match := NO_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


_PARSER = MarkdownIt("js-default").disable("reference")  # a link's definition would vanish from the page
_PARSER.inline.ruler.before("emphasis", "as_written", _as_written)


def with_markdown(question: Mapping[str, Any]) -> dict[str, Any]:
    """The question with `prompt_markdown`, a tree for each turn, and a `markdown` in each side that is text."""
    prompt = question["prompt"] or []
    turns = [{"content": prompt}] if isinstance(prompt, str) else prompt
    sides = [side | {"markdown": _of_message(side)} if "text" in side else side for side in question["sides"]]
    return {**question, "prompt_markdown": list(map(_of_message, turns)), "sides": sides}


def _of_message(message: Mapping[str, Any]) -> list[Node] | None:
    text = message.get("content", message.get("text"))
    return as_tree(text) if isinstance(text, str) and len(text) <= LONGEST and message.get("role") != "tool" else None


def as_tree(text: str) -> list[Node]:
    if (thought := REASONING.fullmatch(text)) is None:
        return _nodes(SyntaxTreeNode(_PARSER.parse(text)))
    folded = ["details", {}, ["summary", {}, "Reasoning"], ["p", {"className": "text"}, thought[1].strip()]]
    return [folded, *_nodes(SyntaxTreeNode(_PARSER.parse(thought[2])))]


def _nodes(node: SyntaxTreeNode) -> list[Node]:
    inner = [each for child in node.children for each in _nodes(child)]
    match node.type:
        case "root" | "inline":
            return inner
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [["br", {}]]
        case "code_inline":
            return [["code", {"dir": "ltr"}, node.content]]
        case "fence" | "code_block":
            return [["pre", {"dir": "ltr", "tabIndex": 0}, ["code", {}, node.content]]]
        case "link":  # it leads nowhere, and says where it would
            address = [] if node.markup == "autolink" else [["small", {}, f" ({node.attrs['href']})"]]
            return [["u", {}, *inner], *address]
        case "image":
            return [["small", {}, "[image: ", *inner, f", {node.attrs['src']}]"]]
        case "heading":
            return [["p", {"dir": "auto", "className": f"heading {node.tag}"}, *inner]]
        case "table":
            return [["div", {"className": "wide", "tabIndex": 0}, ["table", {"dir": "auto"}, *inner]]]
        case "paragraph":
            return inner if node.hidden else [["p", {"dir": "auto"}, *inner]]
        case "bullet_list" | "ordered_list" | "blockquote":
            return [[node.tag, {"dir": "auto", **node.attrs}, *inner]]
    return [[node.tag, {}, *inner]]


if __name__ == "__main__":
    serve(lambda questions: list(map(with_markdown, questions)))
