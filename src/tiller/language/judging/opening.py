"""Opening `llm:NAME`."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from tiller.errors import TillerError
from tiller.feedback.questions import read_guidelines
from tiller.judging.backend import Backend
from tiller.judging.model import JudgingModel
from tiller.settings.common import JUDGING_MODEL, Hardware, JudgingModelOptions
from tiller.settings.options import as_list


def open_judging_model(name: str, settings: Hardware, answers: Path | None) -> JudgingModel:
    """Open the judging model `llm:NAME`, behind `--endpoint` if that is given, and else on this machine.

    `answers` is the file that keeps what it says, so that no question is paid for twice.
    """
    assert isinstance(settings, JudgingModelOptions)
    if not (model := name.removeprefix(JUDGING_MODEL)):
        raise TillerError("name the judging model too, as in llm:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    if not (guidelines := read_guidelines(settings.guidelines).strip()):
        raise TillerError(f"{name} needs --guidelines: a text file or a few words that say what makes a reply good")
    backend: Backend
    if settings.endpoint:
        from tiller.judging.endpoint import Endpoint  # openai takes a second to import

        backend = Endpoint(_checked(settings.endpoint), model, settings.concurrency, settings.endpoint_option or {})
    else:
        from tiller.language.judging.local import LocalModel  # and transformers several
        from tiller.language.models.compute import Compute

        try:
            backend = LocalModel(model, Compute.choose(settings))
        except TillerError as error:
            raise TillerError(f"{error}. For a model behind an API, give its base URL as --endpoint") from None
    return JudgingModel(name, backend, guidelines, answers, as_list(settings.judge_sees))


def _checked(url: str) -> str:
    if re.search(r"[@?#]", url):
        raise TillerError("--endpoint is recorded, so it may hold no password or query; put a key in OPENAI_API_KEY")
    if not re.match(r"https?://[^/\s]+", url) or not urlsplit(url).hostname:
        raise TillerError(f"--endpoint {url} should be a base URL, such as http://127.0.0.1:8000/v1")
    return url
