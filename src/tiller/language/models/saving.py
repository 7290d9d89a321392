"""Saving a model as the checkpoint that it came from, with other weights: the same class, types and other files."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig
from transformers.utils.hub import cached_file

from tiller import ranks
from tiller.language.models import loading, weights
from tiller.language.models.rounding import Rounding, at_random, to_nearest
from tiller.settings.options import as_list
from tiller.training.shards import is_sharded, write_whole

SIDE_FILES = (
    *("*token*.json", "vocab.*", "merges.txt", "*.model", "*.tiktoken", "tekken.json", "chat_template.*"),
    *("*processor*.json", "generation_config.json", "*.py", "LICENSE*", "NOTICE*", "additional_chat_templates/*"),
)
USUAL_SIDE_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "chat_template.jinja", "generation_config.json"),
)
"""They are also asked for by name. A hub may not list its files, and may have moved on to another commit."""


def save(folder: Path, model: Any, tokenizer: Any) -> None:
    """Save a model and its tokenizer in the types that they have in memory."""
    if _save_weights(folder, model, None):
        with loading.quiet():
            tokenizer.save_pretrained(folder)


def save_working_weights(folder: Path, model: Any, dtype: torch.dtype) -> None:
    """An output layer that is tied to the embeddings is written out too, for a server that keeps the two apart."""
    if _is_an_adapter(model):
        _save_weights(folder, model, None)
        return
    with _whole_state(folder, model) as state, loading.quiet():
        if ranks.leads():
            every = (state or model.state_dict()).items()
            narrow = {name: to_nearest(each, dtype if each.dim() > 1 else each.dtype) for name, each in every}
            apart = {name: each.clone() if "lm_head" in name else each for name, each in narrow.items()}
            model.save_pretrained(folder, state_dict=apart)


def save_like(source: str, folder: Path, model: Any, rounding: Rounding = at_random) -> bool:
    """`model` came from the checkpoint or adapter `source`. Returns whether this is the rank that writes."""
    base = loading.adapter_base(source) or source
    if not _save_weights(folder, model, base, rounding):
        return False
    for name in dict.fromkeys([base, source]):
        own = dict(_side_files(name))
        if any(file.startswith("tokenizer") for file in own):  # the base's template would override the adapter's
            for template in folder.glob("chat_template.*"):
                template.unlink()
        for file, path in own.items():
            (folder / file).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / file)
    return True


def keep_chat_settings(folder: Path, tokenizer: Any, options: Mapping[str, Any], stop_tokens: Sequence[int]) -> None:
    """So that any program prompts and stops the model as it was trained. `options` become the template's defaults."""
    with loading.quiet():
        if not any(folder.glob("tokenizer*")):  # the hub could not give its files again
            tokenizer.save_pretrained(folder)
        saved = type(tokenizer).from_pretrained(folder)
        if isinstance(tokenizer.chat_template, str) and (options or saved.chat_template != tokenizer.chat_template):
            defaults = (_as_a_default(name, value) for name, value in options.items())
            saved.chat_template = "".join(defaults) + tokenizer.chat_template
            (folder / "chat_template.json").unlink(missing_ok=True)  # a processor would prefer it
            saved.save_pretrained(folder)
    known = as_list(_generation_settings(folder).get("eos_token_id"))
    if added := [token for token in stop_tokens if token not in known]:
        _set_for_generation(folder, eos_token_id=[*known, *added])


def sample_as_trained(folder: Path, temperature: float) -> None:
    """Make a saved model's `generate` draw from the distribution that was trained and judged, with no cut-off."""
    _set_for_generation(folder, do_sample=True, temperature=temperature, top_k=0, top_p=1.0, repetition_penalty=1.0)


def _generation_settings(folder: Path) -> dict[str, Any]:
    path = folder / "generation_config.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _set_for_generation(folder: Path, **changes: Any) -> None:
    (folder / "generation_config.json").write_text(json.dumps(_generation_settings(folder) | changes, indent=2))


def _is_an_adapter(model: Any) -> bool:
    return hasattr(model, "active_peft_config")


@contextmanager
def _whole_state(folder: Path, model: Any) -> Iterator[dict[str, Any] | None]:
    """None if the model is not sharded. Shards pass through a file, so that no process holds them all."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(map(is_sharded, model.parameters())):
        yield None
        return
    every, joined = model.state_dict(keep_vars=True), folder / "joined.safetensors"
    names = {id(each): name for name, each in every.items() if each.requires_grad or not _is_an_adapter(model)}
    write_whole(joined, {name: every[name] for name in names.values()})
    mapped = load_file(joined) if ranks.leads() else {}
    yield {name: mapped.get(names[id(each)]) for name, each in every.items() if id(each) in names}
    if ranks.leads():
        joined.unlink()


def _save_weights(folder: Path, model: Any, like: str | None, rounding: Rounding = at_random) -> bool:
    with _whole_state(folder, model) as state, loading.quiet():
        if not ranks.leads():
            return False
        if _is_an_adapter(model):  # Tiller's adapters add no tokens, so peft need not ask the hub whether they did
            model.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
        elif like:
            typed = _in_stored_types(state or model.state_dict(), weights.stored_types(like), rounding)
            usual = Counter(each.dtype for each in typed.values() if each.dim() > 1).most_common(1)[0][0]
            model.save_pretrained(folder, state_dict=typed | _never_loaded(model, like, typed))
            _state_the_type(folder / "config.json", str(usual).removeprefix("torch."))
            _keep_its_own_config(folder, like)
        else:
            model.save_pretrained(folder, state_dict=state)
    return True


def _in_stored_types(state: Mapping[str, Any], stored: Mapping[str, torch.dtype], rounding: Rounding) -> dict[str, Any]:
    """transformers renames some weights as it loads them, so one that is not in the files goes by its name's end."""
    usual = Counter(stored.values()).most_common(1)[0][0]
    by_ending = {tuple(name.split(".")[-2:]): dtype for name, dtype in stored.items()}
    converted: dict[Any, Tensor] = {}  # weights that are tied stay one
    found = {}
    for name, weight in state.items():
        if (key := (weight.data_ptr(), weight.shape)) not in converted:
            converted[key] = rounding(weight, stored.get(name) or by_ending.get(tuple(name.split(".")[-2:]), usual))
        found[name] = converted[key]
    return found


def _never_loaded(model: Any, source: str, state: Mapping[str, Any]) -> dict[str, Tensor]:
    """Weights that transformers passes over, and an inference engine may use, such as a head that drafts tokens."""
    patterns, found = getattr(model, "_keys_to_ignore_on_load_unexpected", None) or (), dict[str, Tensor]()
    for path in weights.files_of(source):
        with safe_open(path, "pt") as file:
            names = (name for name in list(file.keys()) if any(re.search(each, name) for each in patterns))
            found |= {name: file.get_tensor(name) for name in names if name not in state and "lm_head" not in name}
    return found


def _state_the_type(path: Path, dtype: str) -> None:
    config = json.loads(
        path.read_bytes(), object_hook=lambda each: each | {"dtype": dtype} if "dtype" in each else each
    )
    path.write_text(json.dumps(config, indent=2) + "\n")


def _keep_its_own_config(folder: Path, source: str) -> None:
    """If it says the same. transformers writes some settings under new names, which other programs may not know."""

    def meaning(name: str) -> Any:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        unsaid = {"_name_or_path": "", "dtype": ""}  # a part's type is often left to the whole
        return config.dtype, json.loads(config.to_json_string(use_diff=False), object_hook=lambda each: each | unsaid)

    with suppress(ValueError):  # as for a model with its own code
        if meaning(source) == meaning(str(folder)):
            shutil.copyfile(cached_file(source, "config.json"), folder / "config.json")


def _side_files(name: str) -> Iterator[tuple[str, Path]]:
    folder = Path(name)
    if not folder.is_dir():
        with suppress(OSError), disable_progress_bars():  # offline, those in the cache must do
            snapshot_download(name, allow_patterns=list(SIDE_FILES))
        for file in USUAL_SIDE_FILES:
            if found := cached_file(name, file, _raise_exceptions_for_missing_entries=False):
                yield file, Path(found)
        folder = Path(cached_file(name, "adapter_config.json" if loading.adapter_base(name) else "config.json")).parent
    for path in *folder.iterdir(), *folder.glob("additional_chat_templates/*"):
        file = path.relative_to(folder).as_posix()
        if path.is_file() and any(fnmatch(file, pattern) for pattern in SIDE_FILES):
            yield file, path


def _as_a_default(name: str, value: Any) -> str:
    return f"{{%- set {name} = {name} if {name} is defined else {value!r} -%}}"
