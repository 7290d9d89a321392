"""What is erased is in no file of Tiller's, and nobody else's work goes with it unasked."""

import shutil
import zipfile
from pathlib import Path

import pytest
import tiny
from endpoint import endpoint, quoted
from pages import served_here, stored

import tiller
from tiller import TillerError
from tiller.feedback.questions import Behaviour, Question

SECRETS = "Annabel", "quokka"
WRITTEN = {"prompt": "the film", "completion": "was dull", "corrected": "was a quokka", "labeller": "Annabel"}
OF_BO = {"prompt": "the film", "completion": "was dull", "label": "bad", "labeller": "bo"}


def files_with(*words):
    files = (path for path in Path().rglob("*") if path.is_file() and not path.is_symlink())
    return sorted(str(path) for path in files if any(word.encode() in path.read_bytes() for word in words))


def test_it_reaches_questions_a_models_critiques_and_their_cache():
    brought = {"prompt": "my quokka is ill", "chosen": "good luck", "rejected": "dull", "labeller": "Annabel"}
    tiller.import_feedback([WRITTEN, brought, OF_BO], store="f.db")
    with endpoint(lambda request: f"It says {quoted(request)}.") as server:
        assert tiller.label("f.db", teacher="llm:m", kind="critique", **server.options).answered == 4
    assert files_with("quokka") == ["f.db", "f.db.judge-answers.sqlite"]
    result = tiller.erase("f.db", labeller="annabel")
    assert files_with(*SECRETS) == [] and (result.erased, result.erased_of_others) == (2, 3)
    assert [(each.origin.labeller, each.items[0].text) for each in stored("f.db")] == [
        ("bo", "was dull"),
        ("llm:m", "was dull"),
    ]
    assert "replies or clips (1)" in result.stays[0]


@pytest.mark.parametrize(("choice", "left", "is_found"), [("erase", ["bo"], False), ("keep", ["bo", "cy"], True)])
def test_another_persons_judgement_of_their_text_goes_only_if_that_is_chosen(choice, left, is_found):
    tiller.import_feedback([WRITTEN, OF_BO], store="f.db")
    own = next(each for each in stored("f.db") if each.kind == "correction").items[0]
    with served_here([Question("label", (Behaviour(own),))]) as client:
        client.answer(client.next("cy"), "cy", label="good")
    with pytest.raises(TillerError, match=r"Judgements by cy \(1\) .* Nothing is erased"):
        tiller.erase("f.db", labeller="Annabel")
    assert len(stored("f.db")) == 3
    tiller.erase("f.db", labeller="Annabel", judged_by_others=choice)
    assert [each.origin.labeller for each in stored("f.db")] == left
    assert (files_with("Annabel"), bool(files_with("quokka"))) == ([], is_found)


@pytest.mark.parametrize(("opened", "erased"), [("link.db", "real/f.db"), ("real/f.db", "link.db")])
def test_it_reaches_the_backup_through_a_link(opened, erased):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "labelling-1.zip") as archive:
        archive.extract("f.db", "real")
    Path("link.db").symlink_to("real/f.db")
    (name,) = {each.origin.labeller for each in stored(opened)}
    assert len(files_with(name)) == 2
    tiller.erase(erased, labeller=name)
    assert files_with(name) == []


@pytest.mark.slow
@pytest.mark.usefixtures("rough_fits")
def test_it_reaches_the_records_and_reports_of_runs_and_audits(models):
    data = [
        row | {"prompt": f"{row['prompt']} {'quokka ' * (at % 2)}{at}", "labeller": ["bo", "Annabel"][at % 2]}
        for at, row in enumerate(tiny.pairs(60))
    ]
    data[1] |= {"chosen": data[1]["rejected"], "rejected": data[1]["chosen"]}
    tiller.import_feedback(data, store="f.db")
    reward = tiller.fit(model=models["bert"], data="f.db", backbone="frozen", out="runs/reward").run
    tiller.audit(reward, data="f.db")
    tiller.align(model=models["gpt2"], prompts="f.db", reward=reward, steps=2, max_new_tokens=3, out="runs/policy")
    assert {Path(each).parent.name for each in files_with(*SECRETS)} == {"", "reward", "policy"}
    result = tiller.erase("f.db", labeller="Annabel")
    assert files_with(*SECRETS) == [] and Path("runs/policy/report.html").exists()
    assert sum("has learned" in each for each in result.stays) == 2


def test_it_names_the_damaged_store_that_this_one_came_from():
    tiller.import_feedback([WRITTEN], store="f.db")
    shutil.copy("f.db", "f.recovered.db")
    assert any("f.db, from which" in each for each in tiller.erase("f.recovered.db", labeller="Annabel").stays)
