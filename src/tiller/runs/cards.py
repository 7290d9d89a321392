"""The model card that goes with a Hugging Face model: what it was made from, on what terms, and how it did."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiller.errors import TillerError
from tiller.runs.files import drafted
from tiller.runs.folder import Run, is_python_object
from tiller.runs.models import locate_model, names_a_model
from tiller.settings.options import as_list

LEFT_OUT = "seconds", "steps"


def write_card(folder: Path, name: str, run: Run | None, results: Mapping[str, Any]) -> None:
    """Write the README.md of a model's `folder`. It names files without their paths, and quotes no judged text.

    Args:
        name: The model's name, which stands for the base model if no run made it.
        run: The run that made it. Its sources are followed back to the first model.
        results: The figures, verdict and findings to list.
    """
    from huggingface_hub import ModelCardData

    makers = list({each.path: each for each in _with_its_sources(run)}.values()) if run else []
    base = _first_model(run) if run else name
    terms = _terms_of(base)
    is_adapter = (folder / "adapter_config.json").exists()
    about: dict[str, Any] = {
        "base_model": None if Path(base).exists() else base,
        "library_name": "peft" if is_adapter else "transformers",
    }
    lines = ["---", ModelCardData(**about, **terms, tags=["tiller"]).to_yaml(), "---", ""]
    lines += [f"# A model made from {_code(base)} with Tiller", ""]
    lines += [
        f"The base model's licence is {_code(terms['license'])}."
        if terms
        else "Tiller found no licence for the base model, so look it up."
    ]
    if makers:
        lines += ["", "## Data", "", "| Stage | Learned from | Licences of the data |", "|---|---|---|"]
        lines += map(_stage, reversed(makers))
    if figures := [f"| {key} | {value:.4g} |" for key, value in _figures(results) if key not in LEFT_OUT]:
        lines += ["", "## Results", "", "| Figure | Value |", "|---|---|", *figures]
    if verdict := results.get("verdict"):
        lines += [
            "",
            f"Tiller's verdict: {verdict}.",
            "",
            *(f"- {_plain(each['message'])}" for each in results["evidence"]),
        ]
    if findings := results.get("findings"):
        lines += ["", f"Tiller's checks found: {', '.join(sorted({each['code'] for each in findings}))}."]
    with drafted(folder / "README.md") as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _maker(name: object, part: str) -> Run | None:
    with suppress(TillerError):
        return locate_model(str(name), part)[1] if names_a_model(name) else None
    return None


def _with_its_sources(run: Run) -> Iterator[Run]:
    yield run
    named = [*((each, "reward") for each in as_list(run.settings.get("reward"))), (run.settings.get("model"), "policy")]
    for maker in filter(None, (_maker(*each) for each in named)):
        yield from _with_its_sources(maker) if maker.path != run.path else ()


def _first_model(run: Run) -> str:
    name = str(run.settings.get("model"))
    return _first_model(maker) if (maker := _maker(name, "policy")) and maker.path != run.path else name


def _terms_of(name: str) -> dict[str, Any]:
    from huggingface_hub import ModelCard, hf_hub_download

    with suppress(OSError, ValueError):
        path = Path(name, "README.md") if Path(name).exists() else Path(hf_hub_download(name, "README.md"))
        if (text := path.read_text(encoding="utf-8")).startswith("---"):
            stated = vars(ModelCard(text).data)
            return {
                key: stated[key] for key in stated if key.startswith("license") and stated[key] and stated["license"]
            }
    return {}


def _stage(run: Run) -> str:
    given = (each for option in ("data", "prompts", "reward") for each in as_list(run.settings.get(option)))
    sources = ("a Python function" if is_python_object(each) else _code(each) for each in given)
    stated = sorted({*run.config.get("licences", ()), run.settings.get("licence") or ""} - {""})
    licences = ", ".join(f"`{_plain(each)}`" for each in stated) or "none stated"
    return f"| `tiller {run.command}` | {', '.join(sources)} | {licences} |"


def _figures(results: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    return ((key, value) for key, value in results.items() if type(value) in (int, float))


def _code(name: object) -> str:
    return f"`{_plain(Path(str(name)).name if Path(str(name)).is_absolute() else str(name))}`"


def _plain(text: str) -> str:
    return " ".join(text.replace("`", "'").replace("|", "/").split())
