"""Options for reading feedback, and of the commands that keep it in a store."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge

from tiller.settings.common import Count, Data, Hardware, Name, OwnNetworkOption
from tiller.settings.options import OptionGroup, Settings, Takes

StoreOption = Annotated[Name, "A feedback store."]
WhereOption = Annotated[
    Mapping[str, Any] | None,
    Takes.PAIRS,
    Takes.LISTS,
    "FIELD=VALUE: use only the judgements that match, as in lang=en or lang=en,fr.",
]
READING = OptionGroup("reading files")
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@dataclass(frozen=True, kw_only=True)
class ReadingFiles(Settings):
    group = READING
    columns: Annotated[
        Mapping[str, Any] | None,
        Takes.PAIRS,
        Takes.LISTS,
        "ROLE=COLUMN, where a file has its own names, as in winner=Pick or prompt=fields.question.",
    ] = None
    ignore: Annotated[Sequence[str], Takes.MANY, "Columns to leave out, such as numbers that are not ratings."] = ()
    fill_down: Annotated[Sequence[str], Takes.MANY, "Columns in which an empty cell means the one above."] = ()
    sheet: Annotated[Sequence[str], Takes.MANY, "A workbook's sheets to read (default: those with known columns)."] = ()
    encoding: Annotated[str | None, "A text file's encoding, such as cp1252 or utf-16 (default: UTF-8)."] = None


@dataclass(frozen=True, kw_only=True)
class ReadingVerdicts(ReadingFiles):
    group = READING
    values: Annotated[
        Mapping[Any, Any] | None,
        Takes.PAIRS,
        Takes.WORDS,
        "CELL=MEANING, if a file gives its answers as codes, as in 1=A 2=B 0=tie.",
    ] = None
    better: Annotated[
        Mapping[str, str] | None, Takes.PAIRS, "COLUMN=lower or higher: which way a scale runs, as in toxicity=lower."
    ] = None
    where: WhereOption = None


@dataclass(frozen=True, kw_only=True)
class ReadingFeedback(ReadingVerdicts):
    group = READING
    decimal: Annotated[Literal["point", "comma"] | None, "The decimal mark, which settles what 1,250 is."] = None
    demonstrations: Annotated[Count, "Episodes to take from a trained run that is given as data."] = 20
    include_reviews: Annotated[bool, "Also use the answers given in blind reviews."] = False


@dataclass(frozen=True, kw_only=True)
class ReadingCritiques(ReadingFeedback, Hardware):
    group = OptionGroup("reading critiques")
    describe: Annotated[
        Mapping[str, str] | None, Takes.PAIRS, "NAME=TEXT: an objective that critiques may be about, in a few words."
    ] = None
    embedder: Annotated[Name, Takes.NAME, "The model that matches a critique to objectives."] = EMBEDDER
    sentiment: Annotated[Name, Takes.NAME, "The classifier that tells praise from complaint."] = SENTIMENT
    transcriber: Annotated[Name, Takes.NAME, "The Whisper model for recorded critiques."] = "openai/whisper-base"


@dataclass(frozen=True)
class Import(ReadingCritiques):
    """Add feedback files to a store."""

    command = "import"
    files: Annotated[Data, Takes.NAME, Takes.MANY, "Files, hub data sets, other stores, or trained runs."]
    _: KW_ONLY
    store: Annotated[Name | None, "The store, which is made if need be. Only --dry-run needs none."] = None
    dry_run: Annotated[bool, "Show how the files are read, and their first judgements; store nothing."] = False
    skip_bad: Annotated[bool, "Skip and count bad rows, instead of adding nothing."] = False
    labeller: Annotated[str, "Who gave the feedback, where a row does not say."] = ""
    given_by: Annotated[Literal["person", "model", "simulation"], "The kind of labeller, if a row does not say."] = (
        "person"
    )
    licence: Annotated[str, "The data's licence or consent note."] = ""
    scale: Annotated[Sequence[float], Takes.MANY, "LOW HIGH: the scale of these files' ratings."] = ()
    day_first: Annotated[bool | None, "Whether 03/04/2026 is the 3rd of April (default: as other dates show)."] = None


@dataclass(frozen=True)
class Show(Settings):
    """Summarise the feedback in a store."""

    command = "show"
    store: StoreOption
    _: KW_ONLY
    where: WhereOption = None
    rows: Annotated[int, Ge(0), "Judgements to show in plain words."] = 5


@dataclass(frozen=True)
class Export(Settings):
    """Write a store's feedback to a file, or an agent's policy to ONNX."""

    command = "export"
    store: Annotated[Name, "A store, or for an .onnx file, an agent's run."]
    _: KW_ONLY
    out: Annotated[Name, "The file to make."]
    format: Annotated[
        Literal["auto", "lossless", "csv", "trl", "trl-labels", "trl-examples"],
        "The layout. auto means csv for a .csv file, and otherwise lossless. trl writes preference pairs.",
    ] = "auto"
    where: WhereOption = None
    network: OwnNetworkOption = None


@dataclass(frozen=True)
class Undo(Settings):
    """Set judgements aside. They stay in the store, with a record of the undo."""

    command = "undo"
    store: StoreOption
    _: KW_ONLY
    source: Annotated[Name | None, "Undo the judgements from this file."] = None
    labeller: Annotated[str | None, "Undo this labeller's judgements."] = None
    last: Annotated[Count | None, "Undo only the latest N judgements."] = None


@dataclass(frozen=True)
class Erase(Settings):
    """Remove all of one labeller's data from a store, for good."""

    command = "erase"
    store: StoreOption
    _: KW_ONLY
    labeller: Annotated[str, "Whose data to remove."]
    judged_by_others: Annotated[
        Literal["erase", "keep"] | None,
        "If other people have judged what this one wrote: erase it with their judgements, or keep it.",
    ] = None
