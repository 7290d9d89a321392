"""The manual's commands parse, the files that it names are there, and its how-tos run. `make docs` checks its links."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import shop
from huggingface_hub import try_to_load_from_cache
from manual import HOW_TOS, SMALLER, blocks, commands, follow_how_to, is_explained, verdicts_here
from pages import stored

import tiller
from tiller.cli import make_parser
from tiller.settings.catalogue import COMMANDS, PYTHON_NAMES

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/how-to/*.md")),
]
PAGES = [page for page in PAGES if page.name != "index.md"]  # the site's copy of the README
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse(page):
    text = page.read_text(encoding="utf-8")
    for verb, *words in (each for kind, script in blocks(text) if kind == "sh" for each in commands(script)):
        make_parser(COMMANDS[verb]).parse_intermixed_args(words)


def test_no_link_leads_out_of_the_site():
    """The site's build passes over such a link, which would then lead nowhere."""
    for page in (each for each in PAGES if each.parent != ROOT):
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).resolve().is_relative_to(ROOT / "docs"), (page.name, link)


def test_the_files_of_the_repository_that_a_page_names_are_there():
    folders = "src", "tests", "benchmarks", "examples", "scripts"
    present = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.*")]
    text = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = set(re.findall(r"[` ](\w+/[\w/]+\.(?:py|js|toml))\b", text))
    assert len(named) > 20
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in present)] == []


def test_every_public_name_is_in_the_reference():
    shown = re.findall(r"^::: [\w.]+\.(\w+)$", (ROOT / "docs" / "python.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(tiller.__all__) - {*shown, *PYTHON_NAMES.values()} == {"__version__"}


def test_every_page_and_command_is_in_the_sites_menu():
    menu = str(tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"])
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in PAGES if page.parent != ROOT]
    assert [name for name in (*pages, *(f"reference/{each}.md" for each in COMMANDS)) if f"'{name}'" not in menu] == []


@pytest.mark.parametrize(
    ("name", "makes"),
    [
        ("spreadsheet", "my-model/config.json"),
        ("chat-log", "support-model/config.json"),
        ("no-reward", "runs/puck/reward/model"),
        ("from-trl", "trl-policy"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("rough_fits")
def test_a_how_to_runs(models, default_backbones, cli, monkeypatch, name, makes):
    follow_how_to(HOW_TOS[name], SMALLER[name], models, cli, monkeypatch)
    assert Path(makes).exists()
    assert (found := verdicts_here()) and all(map(is_explained, found.values())), found


@pytest.mark.slow
@pytest.mark.usefixtures("rough_fits")
def test_the_how_to_with_tools_runs(models, default_backbones, cli, monkeypatch):
    models = models | {"llama": shop.model_with("roomy", shop.WITHOUT_THE_TOOLS)}
    follow_how_to(HOW_TOS["tool-agent"], SMALLER["tool-agent"], models, cli, monkeypatch)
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
    script = blocks(HOW_TOS["chat-log"])[-1][1]
    said = subprocess.run(["bash", "-ec", script], env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "Ask the purple heron." in said
