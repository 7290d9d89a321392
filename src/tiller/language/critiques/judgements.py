"""Giving critiques their words and their ratings. The models load only when a critique needs them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tiller.errors import TillerError
from tiller.feedback.mapping.names import objective_name
from tiller.feedback.records import Judgement, T
from tiller.settings.feedback import ReadingCritiques

if TYPE_CHECKING:
    from tiller.language.critiques.reader import CritiqueReader
    from tiller.language.critiques.speech import Transcriber


class Critiques:
    """Transcribes recorded critiques, and reads ratings out of their words.

    `placed` counts the critiques that gave a rating, and `unplaced` those that gave none.
    """

    def __init__(self, settings: ReadingCritiques) -> None:
        self._settings = settings
        self._objectives = {objective_name(name): text for name, text in (settings.describe or {}).items()}
        self.placed = self.unplaced = 0

    def with_words(self, judgement: Judgement[T]) -> Judgement[T]:
        """Return a recorded critique with its transcript as its text, and any other judgement as it is."""
        if judgement.kind != "critique" or "text" in judgement.value:
            return judgement
        path = Path(judgement.value["recording"])
        try:
            text = self._transcriber.words(path)
        except TillerError as error:
            raise TillerError(f"{judgement.where}: {error}") from None
        return replace(
            judgement, value={"text": text, "recording": path.name, "transcriber": str(self._settings.transcriber)}
        )

    def with_ratings(self, judgements: Iterable[Judgement[T]]) -> Iterator[Judgement[T]]:
        """Each judgement, and after a critique the ratings that a model reads in it, as a record of their own."""
        for judgement in map(self.with_words, judgements):
            yield judgement
            if judgement.kind == "critique" and "ratings" not in judgement.value:
                ratings = self._reader.ratings(judgement.value["text"]) if self._objectives else {}
                self.placed, self.unplaced = self.placed + bool(ratings), self.unplaced + (not ratings)
                if ratings:
                    value = {"text": judgement.value["text"], "ratings": ratings}
                    yield replace(judgement, value=value, origin=replace(judgement.origin, given_by="model"))

    @cached_property
    def _reader(self) -> "CritiqueReader":
        from tiller.language.critiques.reader import CritiqueReader
        from tiller.language.models.compute import Compute

        settings = self._settings
        return CritiqueReader(
            self._objectives, str(settings.embedder), str(settings.sentiment), Compute.choose(settings)
        )

    @cached_property
    def _transcriber(self) -> "Transcriber":
        from tiller.language.critiques.speech import Transcriber
        from tiller.language.models.compute import Compute

        return Transcriber(str(self._settings.transcriber), Compute.choose(self._settings))


def rate_critiques(judgements: Iterable[Judgement[T]], settings: ReadingCritiques) -> Iterator[Judgement[T]]:
    """Yield each judgement, and after each critique any ratings that a model reads in it."""
    return Critiques(settings).with_ratings(judgements)
