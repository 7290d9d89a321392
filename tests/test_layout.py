"""The rules of docs/architecture.md that import-linter and ruff cannot hold."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import tiller
from tiller.cli import describe_option
from tiller.language.trainers.objectives import PAIR_LOSSES
from tiller.language.trainers.recipes import PRESETS
from tiller.settings.language import GRPO_AND_ITS_KIN, Align, Dpo

SOURCE = Path(tiller.__file__).parent


def modules_with(pattern):
    return {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if re.search(pattern, path.read_text("utf-8"))
    }


def test_every_import_can_be_followed_by_an_editor():
    assert modules_with(r"import_module|__import__") == set()


def test_private_pytorch_operators_are_in_one_module():
    assert modules_with(r"torch\.ops|torch(\.\w+)*\._[a-z]") == {"language/kernels/private_ops.py"}


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions, and those for types alone, count too."""
    graph = grimp.build_graph("tiller", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 300  # a circle raises an error that names it


def choices(command, name):
    (option,) = (each for each in command.options() if each.name == name)
    return set(describe_option(option)["metavar"].split("|"))


def test_the_options_offer_every_loss_and_preset():
    assert choices(Dpo, "loss") == set(PAIR_LOSSES)
    assert set(PRESETS) == set(GRPO_AND_ITS_KIN) <= choices(Align, "algo")
