"""Data sets of the Hugging Face hub, and the numbered classes of the `datasets` library."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tiller.errors import TillerError

HUB_NAME = re.compile(r"(\w[\w.\-]*(?:/[\w.\-]+)?)(?:(?::([\w.\-]+))?:([\w.\-]+(?:\[[\d%:\-]*\])?))?")
"""NAME, NAME:CONFIG, NAME:SPLIT or NAME:CONFIG:SPLIT, where a split may be sliced."""
SPLIT = re.compile(r"train|test|valid|^(val|dev|eval)\b")
Classes = Mapping[str, Sequence[str]]


def from_hub(source: str) -> Any:
    import datasets

    name, config, last = HUB_NAME.findall(source)[0]
    word, bracket, part = last.partition("[")
    readings = [(config or None, last or "train")]
    if last and not config:  # a config or a split; the likelier is tried first
        readings.insert(len(readings) if SPLIT.search(word) else 0, (word, f"train{bracket}{part}"))
    faults = []
    for config, split in readings:
        try:
            return datasets.load_dataset(name, config, split=split)
        except Exception as error:  # the hub, its client and the data set's builder each have their own kinds
            faults.append(" ".join(str(error).splitlines()[:2])[:400])
    advice = "; choose one as NAME:CONFIG:SPLIT" if re.search("(?i)config|split", faults[0]) else ""
    raise TillerError(f"{source} is not a file, and no hub data set of that name loads: {faults[0]}{advice}")


def features_of(schema: Any) -> Any:
    """Return what `datasets` recorded in a Parquet file that it wrote, if that has numbered classes."""
    if b"ClassLabel" in (schema.metadata or {}).get(b"huggingface", b""):
        from datasets import Features

        with suppress(ValueError, KeyError, TypeError):
            return Features.from_arrow_schema(schema)
    return None


def class_names(features: Any) -> Classes:
    """Find the names of each column's classes, since class 1 need not be the good one. LABEL_1 is no name."""
    named = {column: getattr(feature, "names", None) for column, feature in dict(features or {}).items()}
    return {column: names for column, names in named.items() if names and not re.match(r"(?i)\d|label_\d", names[0])}


def with_names(record: Mapping[str, Any], classes: Classes) -> dict[str, Any]:
    """Replace each class number with its name. −1 stands for no class."""
    return {**record, **{column: dict(enumerate(names)).get(record[column]) for column, names in classes.items()}}
