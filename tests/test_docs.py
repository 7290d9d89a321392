"""The manual's commands parse, its links lead somewhere, and its how-tos run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import shop
from huggingface_hub import try_to_load_from_cache
from manual import HOW_TOS, blocks, commands, follow_how_to, is_explained, verdicts_here
from pages import stored

import tiller
from tiller.cli import make_parser
from tiller.settings.catalogue import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for verb, *words in (each for kind, script in blocks(text) if kind == "sh" for each in commands(script)):
        make_parser(COMMANDS[verb]).parse_intermixed_args(words)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    ("number", "makes"),
    [(1, "my-model/config.json"), (2, "support-model/config.json"), (3, "runs/puck/reward/model"), (4, "trl-policy")],
)
@pytest.mark.slow
@pytest.mark.usefixtures("rough_fits")
def test_a_how_to_runs(models, default_backbones, cli, monkeypatch, number, makes):
    follow_how_to(HOW_TOS[number], models, cli, monkeypatch)
    assert Path(makes).exists()
    assert (found := verdicts_here()) and all(map(is_explained, found.values())), found


@pytest.mark.slow
@pytest.mark.usefixtures("rough_fits")
def test_the_how_to_with_tools_runs(models, default_backbones, cli, monkeypatch):
    follow_how_to(HOW_TOS[5], models | {"llama": shop.model_with("roomy", shop.WITHOUT_THE_TOOLS)}, cli, monkeypatch)
    assert Path("runs/checked/model").exists() and len(stored("reviews.db")) >= 3
    assert is_explained(verdicts_here()["checked"])


@pytest.mark.skipif(not shutil.which("convert_hf_to_gguf.py"), reason="needs llama.cpp and its converter")
@pytest.mark.skipif(not try_to_load_from_cache(REAL_MODEL, "model.safetensors"), reason=f"needs {REAL_MODEL}")
def test_a_merged_model_says_in_llama_cpp_what_it_says_here():
    """The converter knows only real tokenizers. The adapter teaches a reply that the model would never give."""
    rows = [{"prompt": "Can I get a refund?", "completion": "Ask the purple heron."}] * 4
    run = tiller.sft(model=REAL_MODEL, data=rows, chat=True, lora_rank=8, lr=0.002, epochs=12, held_out=0).run
    tiller.merge(run, out="support-model")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = blocks(HOW_TOS[2])[-1][1]
    said = subprocess.run(["bash", "-ec", script], env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "Ask the purple heron." in said
