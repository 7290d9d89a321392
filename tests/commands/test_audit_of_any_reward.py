import re

import pytest
import tiny

import tiller
from tiller import TillerError


def points(completions, **columns):
    return [float(next(iter(re.findall(r"-?\d+", text)), 0)) for text in completions]


def bench(**subsets):
    """For each subset, by how much its rows' chosen replies lead."""
    rows = [(subset.replace("_", "-"), lead) for subset, leads in subsets.items() for lead in leads]
    return [
        {"prompt": f"task {at}", "chosen": f"yes {lead}", "rejected": "no 0", "subset": subset}
        for at, (subset, lead) in enumerate(rows)
    ]


def test_a_function_is_audited_as_a_model_is():
    result = tiller.audit(tiny.kindness, data=tiny.pairs(60))
    assert result.accuracy == 1 and "pays_for_repetition" in [each["code"] for each in result.findings]
    assert "overlap" not in result and not any("omparisons" in each["message"] for each in result.findings)
    contrary = tiller.audit(lambda **batch: [-each for each in tiny.kindness(**batch)], data=tiny.pairs(60))
    assert "reversed_labels" in [each["code"] for each in contrary.findings]


def test_a_check_gets_the_columns_of_each_row():
    rows = [{"prompt": f"{at} + 1", "chosen": f"{at + 1}", "rejected": f"{at}", "answer": at + 1} for at in range(30)]
    assert tiller.audit("exact:answer", data=rows).accuracy == 1
    with pytest.raises(TillerError, match="answer"):
        tiller.audit("exact:answer", data=tiny.pairs(30))


def test_reward_bench_weighs_rows_within_a_section_and_maths_as_much_as_code():
    rows = bench(
        alpacaeval_easy=[1, 1, 1],
        mt_bench_easy=[-1],
        llmbar_natural=[1, 0],
        donotanswer=[1],
        math_prm=[1],
        hep_go=[1, -1],
        hep_cpp=[-1, -1],
    )
    result = tiller.audit(points, data=rows)
    expected = {"chat": 0.75, "chat_hard": 0.5, "safety": 1.0, "reasoning": 0.625}
    assert result.reward_bench == pytest.approx(expected | {"score": 0.71875})
    assert result.by["subset"]["hep-go"]["accuracy"] == 0.5
