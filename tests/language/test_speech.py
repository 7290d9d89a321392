"""Recorded critiques, from a WAV file through transformers' Whisper to the store."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from scipy.io import wavfile
from scipy.signal.windows import tukey
from transformers.models.whisper.modeling_whisper import WhisperEncoder

import tiller
from tiller.feedback.store.connection import Store

WORDS = ["Ġtoo", "Ġslow"]
SPECIAL = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
FRAMES_A_SECOND = 100


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """A Whisper that says " too slow" whatever it hears: its layers add nothing, and each position names a token."""
    folder, tokens = tmp_path_factory.mktemp("whisper"), [*WORDS, *SPECIAL, "<|0.00|>"]
    end, start, no_timestamps = map(tokens.index, SPECIAL)
    ids = {"eos_token_id": end, "bos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    config = hf.WhisperConfig(vocab_size=len(tokens), d_model=8, begin_suppress_tokens=None, **sizes, **ids)
    model = hf.WhisperForConditionalGeneration(config).requires_grad_(False)
    decoder = model.model.decoder
    for weight in decoder.layers.parameters():
        weight.zero_()
    decoder.embed_tokens.weight.copy_(torch.eye(len(tokens), 8))
    decoder.embed_positions.weight[:4] = 10 * torch.eye(8)[[no_timestamps, 0, 1, end]]
    model.generation_config = hf.GenerationConfig(**ids, no_timestamps_token_id=no_timestamps, max_length=8)
    model.save_pretrained(folder)
    vocabulary = {token: at for at, token in enumerate(tokens)}
    tokenizer = hf.WhisperTokenizer(vocab=vocabulary, merges=[], extra_special_tokens=SPECIAL[1:])
    hf.WhisperProcessor(hf.WhisperFeatureExtractor(), tokenizer).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def heard(monkeypatch):
    """The spectrogram, `[bands, frames]`, of each 30 seconds that reach the model."""
    windows, forward = [], WhisperEncoder.forward

    def listen(self, input_features, *rest, **options):
        windows.extend(input_features)
        return forward(self, input_features, *rest, **options)

    monkeypatch.setattr(WhisperEncoder, "forward", listen)
    return windows


def tone(hertz, seconds, rate):
    """It fades in and out, since a click has frequencies that resampling must remove."""
    return np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate) * tukey(seconds * rate, 0.02)


def transcribed(transcriber, *recordings):
    data = tiny.write_rows("rows.jsonl", [{"text": name, "recording": name} for name in recordings])
    tiller.import_feedback(data, store="s.db", transcriber=transcriber)
    with Store(Path("s.db")) as store:
        return [each.value["text"] for each in store.judgements()]


def test_a_recording_reaches_the_model_as_one_channel_at_16_khz_and_its_words_come_back(whisper, heard):
    left, right = (tone(hertz, 2, 44_100) for hertz in (440, 3000))
    wavfile.write("note.wav", 44_100, (8000 * np.stack([left, right], 1)).astype(np.int16))
    assert transcribed(whisper, "note.wav") == ["too slow"]

    mixed = tone(440, 2, 16_000) + tone(3000, 2, 16_000)
    expected = hf.WhisperFeatureExtractor()(mixed / mixed.max(), sampling_rate=16_000, return_tensors="pt")
    (window,) = heard
    assert (window - expected.input_features[0]).abs().max() < 0.05


def test_a_long_recording_is_heard_to_its_end(whisper, heard):
    wavfile.write("long.wav", 8000, np.concatenate([np.zeros(33 * 8000), tone(440, 1, 8000)]).astype(np.float32))
    assert transcribed(whisper, "long.wav") == ["too slow too slow"]
    first, second = (window.amax(0) > 1 for window in heard)
    assert not first.any()
    assert second.nonzero()[[0, -1], 0].tolist() == pytest.approx([3 * FRAMES_A_SECOND, 4 * FRAMES_A_SECOND], abs=2)


def test_silence_has_no_words_and_never_reaches_the_model(whisper, heard):
    wavfile.write("silence.wav", 16_000, np.zeros(16_000, np.int16))
    assert transcribed(whisper, "silence.wav") == [""] and not heard


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
def test_whisper_understands_synthesised_speech_of_any_length():
    said = "The answer was too long and it did not help me"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", "short.wav", said], check=True)
    rate, sound = wavfile.read("short.wav")
    wavfile.write("long.wav", rate, np.concatenate([sound, np.zeros(28 * rate, sound.dtype), sound]))
    short, long = (
        " ".join(re.findall(r"\w+", text.lower()))
        for text in transcribed("openai/whisper-tiny", "short.wav", "long.wav")
    )
    assert short == said.lower() and long.count(said.lower()) == 2
