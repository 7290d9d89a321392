"""The columns that the user, or a known format, has given roles to by name or by path."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from tiller.errors import TillerError, brief
from tiller.feedback.files.literals import parse_structure
from tiller.feedback.files.options import FileOptions
from tiller.feedback.files.rows import Row, spelling
from tiller.feedback.mapping import names
from tiller.feedback.mapping.names import KNOWN, LABELLER, METADATA_PREFIX, RATING_PREFIX, TIME, VERDICTS
from tiller.feedback.mapping.splitting import one_row_a_labeller, one_row_a_turn, one_row_an_entry
from tiller.feedback.parsing.clips import CLIP_COLUMNS
from tiller.feedback.parsing.conversations import lists_several
from tiller.feedback.parsing.text import CHOSEN, CONVERSATION, REJECTED, SETTING

STEP = re.compile(r'(?:"([^"]*)"|([^.\[\]]+))?((?:\[[^\]]*\])*)\.?')
"""One step of a path: a name, which may be quoted, and any subscripts."""
ABOUT = {*VERDICTS, *LABELLER, *TIME}
"""The roles that speak of an item, and are no part of it."""
OF_THE_ITEM = KNOWN - ABOUT
ONE_AT_A_TIME = KNOWN - {*ABOUT, *names.RANKING, *names.UNRANKED, *CLIP_COLUMNS, *SETTING, "scale"} | {"system"}
"""A list in one of these roles makes several questions of a row."""


def role_named(name: str) -> str:
    """A role that is none of Tiller's is the name of an objective."""
    return spelling(name) if spelling(name) in KNOWN else RATING_PREFIX + spelling(name).removeprefix(RATING_PREFIX)


def names_in(columns: Mapping[str, str]) -> set[str]:
    return {spelling(part) for column in columns.values() for part in (column, *column.split(","))}


@dataclass(frozen=True)
class Found:
    """A value that a name or a path leads to."""

    name: str
    value: Any
    keys: tuple[str, ...]
    """Where it lies in the row, as far as the first list."""
    in_list: bool = False

    @property
    def is_in_a_conversation(self) -> bool:
        return self.in_list and self.keys[0] in CONVERSATION


class NamedColumns:
    """Applies `--columns` and `--ignore` to rows."""

    def __init__(self, columns: Mapping[str, str], ignore: Sequence[str], options: FileOptions) -> None:
        self.columns = {role_named(role): column for role, column in columns.items()}
        for column in self.columns.pop(role_named("metadata"), "").split(","):
            self.columns |= {METADATA_PREFIX + column.strip(): column.strip()} if column else {}
        self._ignore, self._options = set(map(spelling, ignore)), options
        self.found: set[str] = set()
        """The roles that some row has had a column for."""
        self.seen: dict[str, None] = {}

    def rows(self, row: Row, original: Row) -> list[Row]:
        """The row with these columns under their roles' names, or several rows if it holds lists of verdicts.

        Paths may also start in the `original`, which a known format has taken apart.
        """
        if row.fault or not (self.columns or self._ignore):
            return [row]
        given = self._look_up(row, original)
        # A conversation is still read when a verdict is taken from within it.
        within = {
            role: parts[0] for role, parts in given.items() if parts[0].is_in_a_conversation and role not in OF_THE_ITEM
        }
        rest = self._without(row.cells, [each for role, parts in given.items() for each in parts if role not in within])
        rest = {METADATA_PREFIX + name if name in self.columns else name: value for name, value in rest.items()}
        roles = {
            role: parts[0].value if len(parts) == 1 else [each.value for each in parts] for role, parts in given.items()
        }
        context, answers = row.context.difference(roles), row.answers.difference(roles)
        row = Row(row.where, rest | roles, None, row.in_table, context, answers, row.is_split)

        if by_turn := {role: found for role, found in within.items() if "[*]" in found.name}:
            fields = {role: partial(_in_a_turn, found.name.partition("[*].")[2]) for role, found in by_turn.items()}
            return one_row_a_turn(row, next(iter(by_turn.values())).keys[0], fields)
        verdicts = [role for role in roles if _is_verdict(role)]
        lists = [role for role in roles if role in ONE_AT_A_TIME and lists_several(roles[role])]
        if listed := [role for role in lists if "prompt" in lists or role not in (*CHOSEN, *REJECTED)]:
            others = (role for role in roles if role not in ONE_AT_A_TIME and isinstance(roles[role], list))
            listed += [role for role in others if role in (*verdicts, *ABOUT) or len(given[role]) > 1]
            return one_row_an_entry(row, listed, verdicts)
        several = [role for role in verdicts if isinstance(roles[role], list)]
        columns = {role: [each.name for each in parts] for role, parts in given.items() if len(parts) > 1}
        return one_row_a_labeller(row, several, columns) if several else [row]

    def added_to(self, row: Row) -> Row:
        """Add the named columns under their roles, keeping their own names too, as a reward function needs."""
        if row.fault or not (self.columns or self._ignore):
            return row
        kept = {name: value for name, value in row.cells.items() if spelling(name) not in self._ignore}
        return row.with_cells(kept | {role: parts[0].value for role, parts in self._look_up(row, row).items()})

    def require_found(self, source: str, roles: Sequence[str]) -> None:
        for role in [
            role for role in self.columns if role in map(role_named, roles) or role.startswith(METADATA_PREFIX)
        ]:
            if role not in self.found and self.seen:
                raise TillerError(f"{source} has no column {self.columns[role]!r}, only {brief(list(self.seen), 300)}")

    def _look_up(self, row: Row, original: Row) -> dict[str, list[Found]]:
        self.seen |= dict.fromkeys(row.cells)
        given = {}
        for role, column in self.columns.items():
            for paths in [column], [part.strip() for part in column.split(",")]:
                parts = [
                    _follow(name, row.cells) or _as_unpacked(_follow(name, original.cells), row.cells) for name in paths
                ]
                if any(parts) and (all(parts) or _is_verdict(role)):
                    given[role] = [part or Found(name, None, ()) for name, part in zip(paths, parts, strict=True)]
                    self.found.update([role] * all(parts))
                    break
        return given

    def _without(self, cells: Mapping[str, Any], used: Sequence[Found]) -> dict[str, Any]:
        rest = dict(cells)
        for name in cells:
            if spelling(name) in self._ignore:
                self._options.leave_out(f"the column {name!r}")
                del rest[name]
        for each in used:
            if each.keys and each.keys[0] in rest:
                rest = _pruned(rest, each.keys)
                if each.in_list:
                    self._options.leave_out(f"the rest of {'.'.join(each.keys)!r}")
        return rest


def _in_a_turn(path: str, turn: Any) -> Any:
    found = _follow(path, turn) if isinstance(turn, Mapping) else None
    return found and found.value


def _is_verdict(role: str) -> bool:
    return role in VERDICTS or role.startswith(RATING_PREFIX)


def _follow(path: str, cells: Mapping[str, Any]) -> Found | None:
    if (name := _column(path, cells)) is not None:
        return Found(name, cells[name], (name,))
    if not (compiled := _compiled(path)) or (root := _column(compiled[0][0], cells)) is None:
        return None
    keys, expression, in_list = compiled
    value = expression.search({keys[0]: parse_structure(cells[root])})
    is_absent = value is None or (in_list and isinstance(value, list) and set(map(type, value)) == {type(None)})
    return None if is_absent else Found(path, value, (root, *keys[1:]), in_list)


def _as_unpacked(found: Found | None, cells: Mapping[str, Any]) -> Found | None:
    """A known format has made `fields.prompt` the column `prompt`."""
    name = _column(found.keys[-1], cells) if found else None
    return Found(name, cells[name], (name,)) if found and name and cells[name] == found.value else found


def _column(name: str, cells: Mapping[str, Any]) -> str | None:
    return name if name in cells else next((own for own in cells if spelling(own) == spelling(name)), None)


@lru_cache(256)
def _compiled(path: str) -> tuple[tuple[str, ...], Any, bool] | None:
    """A path is JMESPath in which names need no quotes, and `a.0` is `a[0]`."""
    import jmespath

    steps = [
        (quoted or name, subscripts)
        for quoted, name, subscripts in STEP.findall(re.sub(r"\.(\d+)(?=$|[.\[])", r"[\1]", path))
    ]
    steps = [step for step in steps if step[0]]
    if not steps or (len(steps) == 1 and not steps[0][1]):
        return None
    depth = next((at + (name != "*") for at, (name, within) in enumerate(steps) if within or name == "*"), None)
    text = ".".join((name if name == "*" else json.dumps(name)) + within for name, within in steps)
    # A projection drops the entries that lack a field, which would shift one role's list against another's.
    text = re.sub(r"^(.*?(?:\[\*\]|\.\*|\[\]))\.(.+)$", r"\1 | @ && map(&\2, @)", text)
    try:
        return tuple(name for name, _ in steps[:depth]), jmespath.compile(text), depth is not None
    except jmespath.exceptions.JMESPathError:
        return None  # a column's own name may hold brackets


def _pruned(content: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """A copy without the value at `keys`, or the objects that this leaves empty."""
    rest = dict(content)
    inner = parse_structure(rest.pop(keys[0], None))
    if len(keys) > 1 and isinstance(inner, Mapping) and (left := _pruned(inner, keys[1:])):
        rest[keys[0]] = left
    return rest
