import json
from pathlib import Path

import pytest
import tiny

import tiller
from tiller.language import self_test
from tiller.language.kernels import decoding


@pytest.fixture(autouse=True)
def time_a_small_model(monkeypatch):
    monkeypatch.setattr(self_test, "TIMED", self_test.SMALL)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=tiny.needs_gpu)])
def test_a_sound_machine_passes_and_the_report_names_no_folder(models, device):
    report = tiller.doctor(device=device)
    assert report.passed, str(report)
    assert {"float32: gradient", "LoRA: sampling", "4 bits: scoring"} <= {each["name"] for each in report.checks}
    assert min(report.tokens_per_second.values()) > 0 and "should fit" in str(report)
    assert "/" not in str(report) and not list(Path().glob("[!.]*"))


def test_a_fault_that_the_trial_at_the_start_misses_is_found(cli, monkeypatch):
    sound = decoding.attention_after
    monkeypatch.setattr(decoding, "attention_after", lambda shared, *rest: sound([shared[0], -shared[1]], *rest))
    monkeypatch.setattr("tiller.training.optimiser.adamw", lambda **given: None)
    monkeypatch.setattr("tiller.language.models.quantised.import_safely", lambda: False)
    status, output, _ = cli("doctor", "--precision", "float32", "--json")
    failed = [each["name"] for each in json.loads(output)["checks"] if not each["passed"]]
    assert status == 1 and failed == ["float32: sampling", "LoRA: sampling", "learning: letters that are not vowels"]
