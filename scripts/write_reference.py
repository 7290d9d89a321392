"""Write the manual's generated pages: every command, finding and figure, and copies of the README and changelog."""

import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING
from importlib.resources import files
from pathlib import Path

from tiller.cli import describe_option, make_parser
from tiller.monitoring.findings import RULES
from tiller.settings.catalogue import COMMANDS, PYTHON_NAMES
from tiller.settings.options import Option, Settings, Takes

ROOT = Path(__file__).parents[1]
DEFAULT_IN_WORDS = re.compile(r" \(default: (.*)\)")
JSON_ROW = "`--json`", "Print the result as one JSON object.", ""


def as_text(words: str) -> str:
    """Help is plain text, in which Markdown's marks mean nothing. Flags are set as code."""
    return re.sub(r"(?<![\w-])(--[a-z][a-z-]*)", r"`\1`", re.sub(r"([\\*_|\[\]])", r"\\\1", words).replace("<", "&lt;"))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def option_row(option: Option) -> tuple[str, str, str]:
    described = describe_option(option)
    stated = DEFAULT_IN_WORDS.search(option.help)
    meaning = DEFAULT_IN_WORDS.sub("", option.help).removesuffix(".")
    choices = described.get("metavar", "").split("|")
    if option.positional:
        usage = option.flag
    elif "metavar" not in described:
        usage = option.flag if option.default is False else f"{option.flag}`, `--no-{option.flag[2:]}"
    else:
        value = "NAME=VALUE" if option.takes(Takes.PAIRS) else "CHOICE" if len(choices) > 1 else choices[0]
        usage = f"{option.flag} {value}"
    usage += " ..." * (described.get("nargs") in ("+", "*"))
    meaning = as_text(meaning) + "." + f" One of {', '.join(f'`{each}`' for each in choices)}." * (len(choices) > 1)
    if option.default is MISSING:
        default = "Required"
    elif isinstance(option.default, bool):
        default = "On" if option.default else "Off"
    elif option.default in (None, ()):
        default = as_text(stated[1]) if stated else ""
    else:
        default = f"`{option.default}`"
    return f"`{usage}`", meaning, default


def command_page(kind: type[Settings]) -> Iterator[str]:
    required = ", ".join(
        each.name if each.positional else f"{each.name}=..."
        for each in kind.options()
        if each.positional or each.default is MISSING
    )
    yield f"# `tiller {kind.command}`"
    yield as_text(kind.__doc__ or "")
    yield f"```text\n{make_parser(kind).format_usage().removeprefix('usage: ').strip()}\n```"
    yield (
        f"From Python, call `tiller.{PYTHON_NAMES[kind.command]}({required or '...'})`. Each option is a keyword, with "
        "`_` in place of `-`. It returns a [`Result`](../python.md#tiller.result.Result)."
    )
    sections: dict[str, list[tuple[str, str, str]]] = {}
    for option in sorted(
        kind.options(), key=lambda each: (each.group is not None, not (each.group and each.group.choice))
    ):
        sections.setdefault(option.group.title if option.group else "main options", []).append(option_row(option))
    sections["main options"].append(JSON_ROW)
    for title, rows in sections.items():
        yield f"## {as_text(title[0].upper() + title[1:])}"
        yield table(("Option", "Meaning", "Default"), rows)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "Each page lists all of a command's options. `tiller COMMAND --help` prints the same list."
    rows = (
        (f"[`{name}`]({name}.md)", as_text(kind.__doc__ or ""), f"`tiller.{PYTHON_NAMES[name]}`")
        for name, kind in COMMANDS.items()
    )
    yield table(("Command", "What it does", "From Python"), rows)


def findings_page() -> Iterator[str]:
    yield "# Findings"
    yield (
        "A finding says why a [verdict](../verdict.md) is not `good`, or what an [audit](../trust.md) found. "
        "A result lists its findings by `code`, in the order of this table, so that a cause comes before its effects."
    )
    rows = ((f"`{code}`", as_text(rule.headline), as_text(rule.advice)) for code, rule in RULES.items())
    yield table(("Code", "What is wrong", "What to do"), rows)


def figures_page() -> Iterator[str]:
    kinds = tomllib.loads((files("tiller.monitoring.reporting") / "glossary.toml").read_text(encoding="utf-8"))
    meanings: dict[str, dict[str, None]] = {}
    for entries in kinds.values():
        for key, entry in entries.items():
            if isinstance(entry, list) and len(entry) == 4 and key not in ("like", "*"):
                name, meaning = (re.sub(r"\{\w*\}", "…", each) for each in (entry[0], entry[3]))
                meanings.setdefault(key + "…" * key.endswith(("@", "_")), {})[
                    f"**{as_text(name)}.** {as_text(meaning)}"
                ] = None
    yield "# Figures in a result"
    yield (
        "These are the keys of the results that commands print, with the name that a report gives each. "
        "A key with several lines is used by several commands. "
        "[Runs](../runs.md#metrics) lists what is logged in training."
    )
    yield table(("Key", "Meaning"), ((f"`{key}`", "<br>".join(meanings[key])) for key in sorted(meanings)))


def write_reference(docs: Path) -> None:
    folder = docs / "reference"
    pages = {name: command_page(kind) for name, kind in COMMANDS.items()}
    pages |= {"commands": commands_page(), "findings": findings_page(), "figures": figures_page()}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, parts in pages.items():
        (folder / f"{name}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    changes = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    (folder / "changelog.md").write_text(changes.replace("](docs/", "](../"), encoding="utf-8")
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](CHANGELOG.md", "](reference/changelog.md")
    (docs / "index.md").write_text(readme.replace("](docs/", "]("), encoding="utf-8")


if __name__ == "__main__":
    write_reference(ROOT / "docs")
