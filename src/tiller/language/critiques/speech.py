"""From a recorded critique to its words."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

from tiller.errors import TillerError, first_line
from tiller.language.models import loading
from tiller.language.models.compute import Compute

LONGEST_RECORDING, LARGEST_RECORDING = 600, 2**28


class Transcriber:
    """A Whisper model, which is loaded when the first recording needs it."""

    def __init__(self, name: str, compute: Compute) -> None:
        self._name, self._compute = name, compute

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, _ = loading.load_model(AutoModelForSpeechSeq2Seq, self._name, self._compute.trust_remote_code)
        with loading.quiet():
            processor = AutoProcessor.from_pretrained(self._name, trust_remote_code=self._compute.trust_remote_code)
        return model.to(self._compute.device), processor

    def words(self, path: Path) -> str:
        """Transcribe a WAV file. Silence gives an empty text."""
        sound = read_sound(path, 16_000)
        if not sound.any():  # Whisper makes up words for silence
            return ""
        model, processor = self._loaded
        long = len(sound) > 30 * 16_000
        options = {"truncation": False, "padding": "longest"} if long else {}
        inputs = processor(sound, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True, **options)
        with loading.quiet():
            tokens = model.generate(**inputs.to(self._compute.device), return_timestamps=long)
            return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


def read_sound(path: Path, rate: int) -> np.ndarray[Any, Any]:
    """Read a WAV file as `[samples]` at `rate` a second, with its channels mixed and its peak scaled to about 1."""
    try:
        if path.stat().st_size > LARGEST_RECORDING:
            raise TillerError(f"{path} is over the limit of {LARGEST_RECORDING // 2**20} MB for a recording")
        own_rate, samples = wavfile.read(path)
    except Exception as error:  # SciPy's reader raises many kinds for a damaged file
        raise TillerError(f"cannot read {path} as a WAV recording: {first_line(error)}") from None
    if own_rate < 1000 or len(samples) > LONGEST_RECORDING * own_rate:
        raise TillerError(
            f"{path} is over the limit of {LONGEST_RECORDING // 60} minutes, or has under 1,000 samples a second"
        )
    if not len(samples):
        return np.zeros(0, np.float32)
    sound = samples.astype(np.float32).reshape(len(samples), -1).mean(1)
    sound -= sound.mean()
    resampled: np.ndarray[Any, Any] = resample_poly(sound / (np.abs(sound).max() or 1), rate, own_rate)
    return resampled
