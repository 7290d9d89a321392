"""One HTML file, which needs no network. The template of the sections says what a section may hold."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jinja2 import Environment, PackageLoader

from tiller.errors import TillerError
from tiller.monitoring.findings import RULES, Finding
from tiller.monitoring.reporting.opening import Opening
from tiller.runs.files import atomic

OPTION = re.compile(r"(?<![\w-])(--[a-z][a-z-]*)")
_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_TEMPLATES.filters["split_at_options"] = OPTION.split


class Contents(NamedTuple):
    """All that a page shows. `sections.html.jinja` says which keys a section may have."""

    title: str
    opening: Opening
    findings: Sequence[Finding]
    sections: Sequence[Mapping[str, Any]]


def write_page(page: Path, contents: Contents) -> None:
    """Write the contents as one HTML file, whole or not at all."""
    with atomic(page) as draft:
        draft.write_text(as_html(contents, "page"), encoding="utf-8")


def as_html(contents: Contents, template: Literal["page", "sections"]) -> str:
    """Render a whole "page", or only its "sections".

    The sections are for another page to hold, with `style`, in an element of the class "report".
    """
    html = _TEMPLATES.get_template(f"{template}.html.jinja").render(contents._asdict(), rules=RULES)
    return html.encode(errors="replace").decode()


def style() -> str:
    """Return the CSS that the sections need."""
    return _TEMPLATES.get_template("report.css").render()


def page_at(out: str | Path, name: str) -> Path:
    """Return the file that `--out` means, which is `name` within it if it is a folder.

    The suffix is checked so that a slip cannot overwrite a store.
    """
    page = Path(out).expanduser().resolve()
    if page.is_dir() or not (page.suffix or page.exists()):
        return page / name
    if page.suffix.lower() not in (".html", ".htm"):
        raise TillerError(f"--out {page} should be a folder, or end in .html")
    return page
