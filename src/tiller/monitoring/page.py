"""One HTML file, which needs no network. The template of the sections says what a section may hold."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from tiller.errors import TillerError
from tiller.monitoring.findings import Finding
from tiller.runs.files import atomic

_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True)
Sections = Sequence[Mapping[str, Any]]


def write_page(page: Path, title: str, findings: Sequence[Finding], sections: Sections) -> None:
    html = _TEMPLATES.get_template("page.html.jinja").render(title=title, findings=findings, sections=sections)
    with atomic(page) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")


def sections_as_html(findings: Sequence[Finding], sections: Sections) -> str:
    """For another page to hold, with `style`, in an element of the class "report"."""
    html = _TEMPLATES.get_template("sections.html.jinja").render(findings=findings, sections=sections)
    return html.encode(errors="replace").decode()


def style() -> str:
    return _TEMPLATES.get_template("report.css").render()


def page_at(out: str | Path, name: str) -> Path:
    """Where `--out` puts a page. The ending is checked so that a slip cannot overwrite a store."""
    page = Path(out).expanduser().resolve()
    if page.is_dir():
        return page / name
    if page.suffix.lower() not in (".html", ".htm"):
        raise TillerError(f"--out {page} should be a folder, or end in .html")
    return page
