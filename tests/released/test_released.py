"""What the manual of a release shows still runs. Each archive here is the README and the user's pages of one."""

import re
import shutil
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import tiny
from endpoint import endpoint
from manual import HOW_TOS, SMALLER, TOKEN, answering, blocks, commands, follow_how_to, with_tiny_models
from probes import GRID

import tiller
from tiller.cli import make_parser
from tiller.settings.catalogue import COMMANDS

HERE, SOURCE = Path(__file__).parent, Path(tiller.__file__).parent
PAGES = {
    f"{archive.stem}/{Path(name).stem}": zipfile.Path(archive, name).read_text(encoding="utf-8")
    for archive in HERE.glob("*.zip")
    for name in zipfile.ZipFile(archive).namelist()
    if name.endswith(".md")
}
NOT_SPELT_OUT = """--jinja ALL_SCREENS HF_HUB_OFFLINE cleaning_robot conversation_id eval_length farmed_checkpoint
    gradient_accumulation_steps gradient_variance judge_gain max_completion_length no_kl_penalty num_generations
    peft_config per_device_train_batch_size ratings_needed reasoning_effort reward_gain reward_weights seconds_PHASE
    spinning_pendulum text_a text_b"""
"""They are other programs' or an example's, or the source puts them together from parts."""
RETIRED = """exploding_gradients keeps_failing never_finishes no_spread_in_groups stands_still vanishing_gradients
    worse_than_its_start"""
ONLY_PARSED = "demo", "serve", "watch"
"""They run until they are stopped, or have tests of their own."""
NEEDS_MORE = {"Hopper-v5", "--shard", "http://127.0.0.1:8422"}
"""MuJoCo, several ranks, or `serve`."""
AGENT_RUNS = {"runs/pole", "runs/swing", "runs/grid-reward", "runs/plain"}
IN_COMMANDS = {"@20": "@1", "@40": "@2", "0.0.0.0": "127.0.0.1", "runs/swing/feedback.db": ""}
IN_COMMANDS |= {"--episodes 500": "--episodes 2", "--seeds 5": "--seeds 2", "--seeds 3": "--seeds 2"}
IN_HOW_TOS = [
    {"--steps 30 ": "--steps 2 ", "--out runs/second": "--held-out 0 --out runs/second", "--labels 30": "--labels 3"},
    SMALLER["chat-log"],
    SMALLER["no-reward"],
    SMALLER["from-trl"],
]
FOR_TEXT = {
    "align": "--steps 1 --max-new-tokens 3 --batch-size 2 --group-size 2",
    "eval": "--max-new-tokens 3",
    "generate": "--max-new-tokens 3",
    "label": "--labels 1",
    "loop": "--labels 2 --rounds 1 --steps 1 --max-new-tokens 3",
    "fit": "--held-out 0",
}
FOR_AGENTS = {
    "train": "--steps 64",
    "clone": "--epochs 1",
    "eval": "--episodes 1",
    "fit": "--epochs 1",
    "label": "--labels 1",
    "loop": "--labels 2 --rounds 1 --steps 64",
}


def test_every_change_to_its_commands_applies():
    assert [old for old in IN_COMMANDS if not any(old in text for text in PAGES.values())] == []


def test_every_option_and_name_that_it_mentions_is_still_there():
    helps = " ".join(make_parser(kind).format_help() for kind in COMMANDS.values())
    source = " ".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    known = {*re.findall(r"--[a-z-]+", helps), *re.findall(r"\w+", source), *(f"tiller.{each}" for each in dir(tiller))}
    quoted = " ".join(part for text in PAGES.values() for part in re.findall(r"(?<!`)`([^`\n]+)`", text))
    mentioned = set(re.findall(r"--[a-z][a-z-]+|\btiller\.\w+|\b[a-zA-Z]\w*_\w+", quoted))
    assert mentioned - known == {*NOT_SPELT_OUT.split(), *RETIRED.split()}
    upgrading = (HERE.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8").split("### Added")[0]
    assert [name for name in RETIRED.split() if f"`{name}`" not in upgrading] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name in PAGES if name.endswith("/how-to")])
@pytest.mark.usefixtures("rough_fits")
def test_its_how_tos_run(page, models, default_backbones, cli, monkeypatch):
    """Those that today's manual has unchanged are run with that."""
    for at, (text, smaller) in enumerate(zip(PAGES[page].split("\n## ")[1:], IN_HOW_TOS, strict=True)):
        if blocks(text) not in map(blocks, HOW_TOS.values()):
            Path(str(at)).mkdir()
            with monkeypatch.context() as patch:
                patch.chdir(str(at))
                follow_how_to(text, smaller, models, cli, patch)


@pytest.fixture(scope="module")
def homes(models, tmp_path_factory):
    """A folder for each domain, with the files and runs that the manual takes for granted."""
    text, agents = (tmp_path_factory.mktemp(name) for name in ("text", "agents"))
    with chdir(text):
        rows = [
            row | {"prompt": f"{row['prompt']} {at}", "lang": "fr", "model": "m"}
            for at, row in enumerate(tiny.pairs(12))
        ]
        replies = [{"prompt": row["prompt"], "responses": [row["chosen"], row["rejected"]]} for row in rows]
        files = {
            "pairs unseen-pairs": rows,
            "replies": replies,
            "prompts unseen test": [row | {"answer": 1} for row in tiny.prompts(2)],
            "reviews": [{"prompt": row["prompt"], "completion": row["chosen"]} for row in rows],
            "thumbs": [{"prompt": "p", "completion": text, "label": text == "good"} for text in ("good", "dull")],
        }
        for names, content in files.items():
            for name in names.split():
                tiny.write_rows(f"{name}.jsonl", content)
        for name in "votes", "more-votes", "checked":
            Path(f"{name}.csv").write_text(
                "prompt,chosen,rejected\n" + "".join(f"{name} {at},good,dull\n" for at in range(9))
            )
        Path("ratings.csv").write_text("prompt,response,rating\np,good,5\np,dull,1\n")
        Path("notes.csv").write_text("prompt,response,critique\np,good,lovely\n")
        Path("guidelines.txt").write_text("Be kind.")
        book = openpyxl.Workbook()
        for row in ("chosen", "rejected"), ("good", "dull"):
            book.active.append(row)
        book.save("votes.xlsx")
        for name in "feedback.db", "more.db":
            tiller.import_feedback(rows, store=name)
        tiller.sft(model=models["llama"], data="reviews.jsonl", out="runs/sft")
        tiller.fit(model=models["bert"], data=rows, backbone="frozen", held_out=0, out="runs/reward")
        small = {"steps": 2, "keep_every": 1, "max_new_tokens": 3, "eval_prompts": "unseen.jsonl"}
        tiller.align(
            model="runs/sft", prompts="prompts.jsonl", reward=str(text / "runs/reward"), **small, out="runs/policy"
        )
        for name, copies in {"reward": "second other-reward", "policy": "older sums"}.items():
            for copy in copies.split():
                shutil.copytree(f"runs/{name}", f"runs/{copy}")
    with chdir(agents):
        Path("maze.txt").write_text("S..\n..G\n")
        steps = (f'"(0, {at})",0,"(0, {at + 1})",{at},{-at}\n' for at in range(4))
        Path("ratings.csv").write_text("observation,action,next_observation,progress,safety\n" + "".join(steps))
        np.savez("demos.npz", obs=np.ones((9, 3)), acts=np.zeros((8, 1)), indices=[])
        tiller.fit(env=GRID, simulate=30, epochs=1, out="runs/grid-reward")
        tiller.clone(env="Pendulum-v1", data="demos.npz", epochs=1, out="runs/clone")
        shutil.copytree("runs/clone", "runs/agent")
    return {"text": text, "agents": agents}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [name for name, text in PAGES.items() if "```sh" in text and not name.endswith("/how-to")]
)
@pytest.mark.usefixtures("rough_fits")
def test_its_commands_run(page, homes, models, default_backbones, cli, monkeypatch):
    for name, home in homes.items():
        shutil.copytree(home, name)
    monkeypatch.setenv("TILLER_TOKEN", TOKEN)
    monkeypatch.setattr("tiller.labelling.server.SECONDS_TO_SAY_GOODBYE", 0)
    with endpoint() as judge, answering() as port:
        text = re.sub(r"llm:Hugging\S+", "llm:m --endpoint http://127.0.0.1:8000/v1", PAGES[page])
        text = with_tiny_models(text.replace("http://127.0.0.1:8000/v1", judge.url), models)
        for large, small in IN_COMMANDS.items():
            text = text.replace(large, small)
        for verb, *words in (each for kind, script in blocks(text) if kind == "sh" for each in commands(script)):
            given = make_parser(COMMANDS[verb]).parse_intermixed_args(words)
            if verb in ONLY_PARSED or NEEDS_MORE & {*words}:
                continue
            is_agent = "--env" in words or bool(AGENT_RUNS & {*words})
            words += (FOR_AGENTS if is_agent else FOR_TEXT).get(verb, "").split()
            words += ["--max-episode-steps", 20] * ("Pendulum-v1" in words and "runs/agent" not in words)
            words += ["--port", port] * (verb in ("label", "loop") and "noisy" not in words)
            words += ["--embedder", models["bert"], "--sentiment", models["classifier"]] * ("notes.csv" in words)
            with chdir("agents" if is_agent else "text"):
                shutil.rmtree(getattr(given, "out", None) or "none", ignore_errors=True)
                status, _, errors = cli(verb, *words)
            assert status == 0, (verb, words, errors)
