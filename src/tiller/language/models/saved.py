"""A language policy reopened with the choices that its run made."""

from collections.abc import Mapping
from typing import Any

from tiller.language.models.compute import Compute
from tiller.language.models.decoder import Decoder
from tiller.language.models.loading import context_length
from tiller.language.models.trainable import load_decoder
from tiller.runs.folder import Run
from tiller.runs.models import locate_model

DEFAULTS = {"chat": None, "max_new_tokens": 128, "max_seq_len": None, "temperature": 1.0, "template_option": None}


def reopen(
    name: object, compute: Compute, asked: Mapping[str, Any], opponent: Run | None = None
) -> tuple[Decoder, dict[str, Any]]:
    """Load a policy, frozen, with the settings to sample from it.

    Args:
        name: A run, a folder or a model on the hub.
        compute: Where and how it runs.
        asked: The user's own settings, which come first. Those of the policy's run come next.
        opponent: The run that it is compared with, whose settings come before the defaults.

    Returns:
        The model, and a value for each of the settings in `DEFAULTS`.
    """
    folder, run = locate_model(str(name), "policy")
    recorded = run.settings if run else {}
    layers = asked, recorded, opponent.settings if opponent else {}
    choices: dict[str, Any] = {
        key: next((layer[key] for layer in layers if layer.get(key) is not None), default)
        for key, default in DEFAULTS.items()
    }
    decoder = load_decoder(folder, compute, frozen=True)
    decoder.encoder.template.set_options(asked.get("template_option"))  # an opponent's need not fit this template
    decoder.encoder.template.options = choices["template_option"] or {}
    if not any(layer.get("max_new_tokens") for layer in layers):
        room = min(context_length(decoder.model), choices["max_seq_len"] or 2**31)
        choices["max_new_tokens"] = min(choices["max_new_tokens"], room // 2)
    return decoder, choices
