"""A run is a plain folder. This module knows what is in it."""

import hashlib
import json
import math
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from tiller import ranks
from tiller.errors import TillerError
from tiller.runs.files import atomic, read_versioned, write_json
from tiller.runs.trackers import Trackers, trackers_asked
from tiller.settings.common import Job
from tiller.settings.options import AFTER_A_PATH, is_module

FORMAT = 1
OWN_NAMES = (
    "config.json",
    "metrics.jsonl",
    "samples.jsonl",
    "evidence.jsonl",
    "model",
    "checkpoints",
    "result.json",
    "report.html",
)
AGENT_COMMANDS, TEXT_COMMANDS = ("train", "clone"), ("sft", "dpo", "kto", "align")
"""Those that train a policy themselves."""
PARTS = "reward", "policy"
OWN_PARTS = *PARTS, "feedback.db", "seed-*"
PACKAGES = "tiller-rl", "torch", "transformers", "peft", "gymnasium", "numpy"
PYTHON_OBJECT = "python_object"
BEST_CARD = "tiller_best.json"
SECONDS_FOR_A_LOOK = 0.5
"""Whoever asks whether a run is at work holds its lock for a moment."""
Log = Sequence[Mapping[str, float]]
J = TypeVar("J", bound=Job)


class Run:
    """A run folder: its settings, logs, checkpoints, model and results.

    `plan` makes a new one, and `open` reads one that exists. Nothing is written before `begin`, so a mistake in the
    input leaves no folder behind.
    """

    def __init__(self, path: Path, config: dict[str, Any], is_new: bool) -> None:
        self.path, self.config, self.is_new = path, config, is_new
        self._made_at = Path(config["settings"]["out"])
        self._copies: dict[Path, Iterable[Mapping[str, Any]]] = {}
        self._lock: ExitStack | None = None
        self._trackers: Trackers | None = None

    @classmethod
    def plan(cls, settings: Job) -> Self:
        """Choose the folder of a new run, and refuse one that is in use."""
        name = f"{settings.command}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        path = Path(settings.out or Path(settings.log_dir, ranks.gather(name)[0])).expanduser().resolve()
        versions = {}
        for package in PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        chosen = {**vars(settings), "out": path}
        run = cls(path, {"format": FORMAT, "command": settings.command, "settings": chosen, "versions": versions}, True)
        run._require_unused()
        return run

    @classmethod
    def open(cls, name: str | Path) -> Self:
        path = Path(name).resolve()
        if not is_run(path):
            cause = "it has no config.json by Tiller" if path.exists() else "it does not exist"
            raise TillerError(f"{name} is not a run folder: {cause}")
        run = cls(path, read_versioned(path / "config.json", FORMAT), is_new=False)
        if alpha := run.settings.pop("alpha", None):  # as earlier releases stored q-learning's step size
            run.settings["lr"] = alpha
        if run.command == "align" and "reward_kind" not in run.settings:  # they trained on every prompt alike
            run.settings.update(reward_kind="model", held_out=0.0)
        run._follow_move()
        return run

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def command(self) -> str:
        return str(self.config["command"])

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.config["settings"]
        return settings

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    def seeds(self) -> list["Run"]:
        """The runs that `--seeds` made under this one."""
        return self._inner(self._seed_folders())

    def parts(self) -> list["Run"]:
        """The runs that a demo or a loop made under this one."""
        return self._inner(self.path / name for name in PARTS)

    def damaged_parts(self) -> list[Path]:
        """List the folders of the seeds and parts that have begun, but cannot be opened."""
        whole = {each.path for each in (*self.seeds(), *self.parts())}
        folders = (*self._seed_folders(), *(self.path / name for name in PARTS))
        return [folder for folder in folders if (folder / "metrics.jsonl").exists() and folder not in whole]

    def _seed_folders(self) -> list[Path]:
        first = self.settings.get("seed", 0)
        return [self.path / f"seed-{first + at}" for at in range(self.settings.get("seeds", 1))]

    @staticmethod
    def _inner(folders: Iterable[Path]) -> list["Run"]:
        runs = []
        for folder in filter(is_run, folders):
            with suppress(TillerError):
                runs.append(Run.open(folder))
        return runs

    def kept_model(self, step: int) -> Path:
        return self.checkpoints / f"model-{step}"

    @property
    def best_model(self) -> Path:
        return self.checkpoints / "best"

    def best(self) -> dict[str, Any] | None:
        """Return the "step" of the model that did best on the evaluation prompts, and its "value" "by" a metric."""
        return read_versioned(card, FORMAT) if (card := self.best_model / BEST_CARD).exists() else None

    def mark_best(self, folder: Path, record: Mapping[str, Any]) -> None:
        write_json(folder / BEST_CARD, {"format": FORMAT, **record})

    def decide(self, settings: J, **defaults: Any) -> J:
        """Fill in the settings that the user left open, and record the choices."""
        chosen = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
        self.settings.update(chosen)
        return replace(settings, **chosen)

    def note_usual(self, **defaults: Any) -> None:
        """Record what Tiller would have chosen, so that a diagnosis can tell how far from it the user went."""
        self.config["usual"] = defaults | self.config.get("usual", {})

    def pin_data(self, key: str, source: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Record a fingerprint of what was read, or on a resumed run, hold the data to it."""
        digest = hashlib.sha256()
        for row in rows:
            digest.update(_json_line(row).encode())
        pinned = self.config.setdefault("data", {}).setdefault(key, {"source": source, "sha256": digest.hexdigest()})
        if pinned["sha256"] != digest.hexdigest():
            if Path(source).name != Path(pinned["source"]).name:
                raise TillerError(
                    f"{source} is not the {pinned['source']} that {self.path} began with; start a new run"
                )
            raise TillerError(f"{source} has changed since {self.path} began; put it back, or start a new run")

    def note_licences(self, stated: Iterable[str]) -> None:
        self.config["licences"] = sorted({*stated, *self.config.get("licences", ())} - {""})

    def keep_copy(self, key: str, rows: Iterable[Mapping[str, Any]]) -> str:
        """Return the path at which `begin` will save rows from Python, which have no file to resume from."""
        path = self.path / "inputs" / f"{key}.jsonl"
        self._copies[path] = rows
        return str(path)

    def followed(self, value: Any) -> Any:
        """Return where a path that the run recorded leads, given that the run may have been moved."""
        places = [self._made_at, *map(Path, self.config.get("earlier_places", ()))]
        return next((found for old in places if (found := _moved(value, old, self.path)) != value), value)

    def _follow_move(self) -> None:
        if self._made_at != self.path:
            self.settings.update(_moved(self.settings, self._made_at, self.path))
            self.config["earlier_places"] = [str(self._made_at), *self.config.get("earlier_places", ())]

    def begin(self) -> None:
        """Claim the folder and write its config."""
        trackers_asked(self.settings)
        ranks.wait()  # for the others to have seen it as it was
        if self._lock is None and ranks.leads():
            self.path.mkdir(parents=True, exist_ok=True)
            lock = ExitStack()
            try:
                lock.enter_context(FileLock(self.path / ".lock", timeout=SECONDS_FOR_A_LOOK))
            except Timeout:
                raise TillerError(
                    f"another command is working in {self.path}; wait for it, or choose another --out"
                ) from None
            self._lock = lock
            if self.is_new:
                self._require_unused()
            else:
                for outdated in "result.json", "eval.json", "review.json":
                    (self.path / outdated).unlink(missing_ok=True)
        while self._copies:
            path, rows = self._copies.popitem()
            with atomic(path) as draft:
                draft.write_text("".join(map(_json_line, rows)), encoding="utf-8")
        self._write_config()

    def mark_change_of_reward(self) -> None:
        """Record that the reward changes here, and in the inner runs that go on. A curve says nothing across that."""
        self.config["updates_before_a_change"] = len(self.read_metrics())
        policies = [part for part in self.parts() if part.name == "policy"]
        for inner in policies + [seed for seed in self.seeds() if not seed.read("result")]:
            inner.mark_change_of_reward()
            inner._write_config()  # noqa: SLF001 (it is opened afresh when its turn comes)

    def _write_config(self) -> None:
        write_json(self.path / "config.json", json.loads(json.dumps(self.config, default=_describe_object)))

    @property
    def has_begun(self) -> bool:
        """Whether this process holds the folder's lock."""
        return self._lock is not None

    @property
    def is_at_work(self) -> bool:
        """Whether any process holds the folder's lock."""
        try:
            with suppress(PermissionError):  # a folder that can only be read tells nothing
                if (lock := self.path / ".lock").exists():
                    FileLock(lock, timeout=0).acquire().lock.release()
        except Timeout:
            return True
        return False

    @contextmanager
    def held(self) -> Iterator[Self]:
        """Close the trackers and release the folder's lock when the `with` block ends."""
        try:
            yield self
        finally:
            if self._trackers:
                self._trackers.close()
                self._trackers = None
            if self._lock:
                self._lock.close()
                self._lock = None

    def log(self, step: int, metrics: Mapping[str, float], samples: Iterable[Mapping[str, Any]] = ()) -> None:
        if not ranks.leads():
            return
        for name, records in ("samples", samples), ("metrics", [metrics]):
            self.append(name, ({"step": step, **record} for record in records))
        if not self._trackers and (names := trackers_asked(self.settings)):  # a run that only holds others has none
            title = f"{self.path.parent.name}/{self.name}" if is_run(self.path.parent) else self.name
            self._trackers = Trackers(
                names, self.path, title, self.settings, self.config.setdefault("trackers", {}), step
            )
            self._write_config()
        if self._trackers:
            self._trackers.log(step, metrics)

    def append(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        with (self.path / f"{name}.jsonl").open("a", encoding="utf-8") as file:
            file.write("".join(map(_json_line, records)))

    def read_log(self, name: str) -> list[dict[str, Any]]:
        """The lines of `metrics`, `samples` or `evidence`, without any that a kill cut short."""
        records = []
        with suppress(FileNotFoundError), (self.path / f"{name}.jsonl").open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and isinstance(record.get("step"), int)]

    def read_metrics(self) -> Log:
        """Read the metrics of each update, keeping only the finite numbers."""
        return [
            {name: value for name, value in line.items() if isinstance(value, int | float) and math.isfinite(value)}
            for line in self.read_log("metrics")
        ]

    def drop_logs_after(self, step: int) -> None:
        for name in "metrics", "samples":
            kept = [_json_line(record) for record in self.read_log(name) if record["step"] <= step]
            with atomic(self.path / f"{name}.jsonl") as draft:
                draft.write_text("".join(kept), encoding="utf-8")

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        write_json(self.path / f"{name}.json", {"format": FORMAT, **content})

    def read(self, name: str) -> dict[str, Any] | None:
        """What `write` stored under `name`, such as the "result" of a finished run."""
        path = self.path / f"{name}.json"
        if not path.exists():
            return None
        return {key: value for key, value in read_versioned(path, FORMAT).items() if key != "format"}

    def _require_unused(self) -> None:
        if self.path.is_file():
            raise TillerError(f"--out {self.path} is a file; name a folder")
        if is_run(self.path):
            raise TillerError(f"{self.path} holds another run; choose another --out, or: tiller resume {self.path}")
        if taken := [each for name in (*OWN_NAMES, *OWN_PARTS) for each in self.path.glob(name)]:
            raise TillerError(f"{self.path} already holds {taken[0].name}, a name that runs use; choose another --out")


def is_run(path: Path) -> bool:
    """Say whether a folder is a run.

    A Hugging Face model has a config.json too, so its keys decide. If it is damaged, a metrics.jsonl beside it does.
    """
    try:
        return {"format", "command", "settings"} <= set(json.loads((path / "config.json").read_bytes()).keys())
    except OSError:
        return False
    except (ValueError, AttributeError):
        return (path / "metrics.jsonl").exists()


def is_python_object(value: object) -> bool:
    """Whether a stored setting stands for an object that could not be stored."""
    return isinstance(value, dict) and PYTHON_OBJECT in value


def _moved(value: Any, old: Path, new: Path) -> Any:
    """Translate the paths in a setting of a run that was in the folder `old`, and is in `new`.

    A path outside the run is looked for at the same place beside it. If nothing is there, the run moved alone.
    """
    if isinstance(value, list):
        return [_moved(part, old, new) for part in value]
    if isinstance(value, Mapping):
        return {name: _moved(part, old, new) for name, part in value.items()}
    if old == new or not isinstance(value, str) or not Path(value).is_absolute():
        return value
    if Path(value).is_relative_to(old):
        return str(new / Path(value).relative_to(old))
    path = AFTER_A_PATH.sub("", value)
    with suppress(ValueError, OSError):  # another drive
        beside = os.path.normpath(new / os.path.relpath(path, old))
        if Path(beside).exists() or is_module(Path(beside)):
            return beside + value[len(path) :]
    return value


def _json_line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, default=str) + "\n"


def _describe_object(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    return {PYTHON_OBJECT: getattr(value, "__name__", type(value).__name__)}
