"""Folding an adapter into the checkpoint that it was made for."""

import json
from pathlib import Path
from typing import Any

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.utils.hub import cached_file

from tiller.errors import TillerError
from tiller.language.models import loading, saving


def merge(name: str, folder: Path, trust_remote_code: bool) -> None:
    """Save the model `name` into `folder` as a whole checkpoint, with any adapter folded into its weights."""
    opened = loading.open_checkpoint(_class_of(name, trust_remote_code), name, trust_remote_code)
    if opened.missing:
        raise TillerError(f"neither {name} nor its base model has the weights {opened.missing[0]}")
    config = opened.model.config.get_text_config()
    if not opened.model.can_generate() and getattr(config, "pad_token_id", None) is None:  # a batch needs it
        config.pad_token_id = loading.load_tokenizer(name, trust_remote_code).pad_token_id
    saving.save_like(name, folder, opened.whole)


def _class_of(name: str, trust_remote_code: bool) -> Any:
    """A reward model's adapter brings a head that its base model lacks."""
    if loading.adapter_base(name):
        task = json.loads(Path(cached_file(name, "adapter_config.json")).read_bytes()).get("task_type")
        if task == "SEQ_CLS" or any(key.endswith(loading.HEADS) for key in loading.adapter_rows(name)):
            return AutoModelForSequenceClassification
    config = loading.load_config(name, trust_remote_code)
    own = loading.own_class(config)
    if own is None or (
        own.can_generate() and type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
    ):
        return AutoModelForCausalLM
    return own
