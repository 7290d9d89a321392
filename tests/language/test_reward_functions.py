"""The built-in checks, and TRL's contract for reward functions."""

import asyncio
from pathlib import Path

import pytest
import tiny
import torch

import tiller
from tiller.feedback.messages import as_messages
from tiller.feedback.records import Reply
from tiller.language.reward.opening import open_terms
from tiller.language.reward.terms import ReplyBatch, total_reward
from tiller.maths.advantages import group_advantage, leave_one_out
from tiller.reward.aggregation import Aggregation
from tiller.settings.common import Hardware

SMALL = {"prompts": tiny.prompts(8), "max_new_tokens": 4, "batch_size": 2, "group_size": 4, "steps": 3}


def scored(reward, texts, **columns):
    batch = ReplyBatch([Reply(as_messages("q"), text) for text in texts], columns)
    return total_reward(open_terms(reward, (), Hardware(), Aggregation()), batch)


@pytest.mark.parametrize(
    ("check", "answer", "right", "wrong"),
    [
        (
            "numeric",
            1250,
            ["So 1,250.", "5 * 250 = 1250.0", r"\boxed{1{,}250} in 2 steps", "$1250"],
            ["1250 or 3", "-1250", "", "11250"],
        ),
        (
            "numeric",
            "He has 2.\n#### 3",
            ["8-3", "<think>4</think>3", "<answer>3</answer> 9", "#### 1\nso 3"],
            ["2", "-3", "0.3", "3/0"],
        ),
        ("numeric", "-0.5", ["−1/2", r"-\frac{1}{2}", "x = -.5"], ["0.5", "-0.51"]),
        ("numeric", 10**12, ["1000000000000"], ["1000000000001"]),
        (
            "exact",
            "New York",
            [" new  york.", "It is <answer>New York</answer>"],
            ["New York City", "not New York", ""],
        ),
        ("exact", ["yes", "y"], ["Yes", "y"], ["no"]),
        (r"pattern:^<think>.+</think>\w", None, ["<think>a\nb</think>c"], ["c", "<think></think>c"]),
    ],
)
def test_checks(check, answer, right, wrong):
    found = scored(check, right + wrong, Answer=[answer] * len(right + wrong)).scores
    assert found == [1] * len(right) + [0] * len(wrong)


def test_a_check_without_its_answers_is_refused_before_the_run(models):
    assert scored("numeric:gold", ["1", "1"], gold=[1, "unknown"], answer=[2, 2]).scores == [1, None]
    with pytest.raises(tiller.TillerError, match="column called 'answer'"):
        tiller.align(model=models["gpt2"], reward="exact", out="run", **SMALL)
    assert not Path("run").exists()


def test_trls_own_functions(models):
    from trl import rewards

    functions = [rewards.accuracy_reward, rewards.reasoning_accuracy_reward, rewards.think_format_reward]
    functions += [rewards.get_cosine_scaled_reward(8), rewards.get_repetition_penalty_reward(2)]
    functions += [rewards.get_soft_overlong_punishment(4, 2)]
    texts, ids = [r"<think>so</think>\boxed{\frac{1}{3}}", r"\boxed{2}", "x"], [[1, 2, 1, 2], [1], [2]]
    columns = {"solution": [r"$\frac{1}{3}$", r"$\frac{1}{3}$", ""], "completion_ids": ids}
    found = scored(functions, texts, **columns)
    completions = [[{"role": "assistant", "content": text}] for text in texts]
    assert list(found.by_term.values()) == [each(completions=completions, **columns) for each in functions]
    assert found.by_term["accuracy_reward"] == [1, 0, None]

    prompts = [{"prompt": "the", "solution": "$1$"}, {"prompt": "film", "solution": ""}]
    run = tiller.align(model=models["llama"], chat=True, reward=rewards.accuracy_reward, **SMALL | {"prompts": prompts})
    assert run.skipped == 0.5 and {line["solution"] for line in tiny.log(run.run, "samples")} == {"$1$", ""}


@pytest.mark.parametrize("compare", [leave_one_out, group_advantage])
def test_a_skipped_reply_is_as_if_it_were_not_there(compare):
    rewards, kept = torch.tensor([[9.0, 1, 2, 4]] * 3), torch.tensor([[0, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]]).bool()
    expected = torch.zeros(3, 4)
    expected[0, 1:] = compare(rewards[:1, 1:])
    torch.testing.assert_close(compare(rewards, kept), expected)


@pytest.mark.parametrize("algo", ["reinforce", "rloo", "grpo", "ppo"])
def test_none_is_not_a_low_score(models, algo):
    """Every other reply gets 5, so nothing can be learned, unless a skipped one is taken for a 0."""

    def partly(completions, trainer_state):
        return [5.0 if at % 2 and trainer_state.global_step else None for at in range(len(completions))]

    options = {"minibatches": 8} if algo == "grpo" else {}
    result = tiller.align(model=models["gpt2"], reward=partly, algo=algo, kl_beta=0, **SMALL, **options)
    log = tiny.log(result.run)
    assert [(line["skipped"], line.get("reward")) for line in log] == [(1, None), (0.5, 5), (0.5, 5)]
    assert "skipped_replies" in [each["code"] for each in result.findings]
    assert algo == "ppo" or log[1]["grad_norm"] == 0  # a critic that knows nothing yet sees advantages


def test_a_function_gets_the_trainers_state_and_can_log(models):
    loops = set()

    async def reward(completions, trainer_state, log_metric, log_extra):
        loops.add(asyncio.get_running_loop())
        for value in 0, 2:
            log_metric("progress", value * trainer_state.global_step / trainer_state.max_steps)
        log_metric("kl", 99)
        log_extra("size", list(map(len, completions)))
        return [0.0] * len(completions)

    run = tiller.align(model=models["gpt2"], reward=reward, **SMALL).run
    assert [(line["progress"], line["reward/kl"]) for line in tiny.log(run)] == [(at / 3, 99) for at in range(3)]
    assert all(line["size"] == len(line["reply"]) for line in tiny.log(run, "samples")) and len(loops) == 1


POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

def size(text):
    return len(text)

def pooled(completions):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(size, [each[0]["content"] for each in completions]))

def one(completions):
    return [1] * len(completions)
"""


def test_a_files_process_pool_works_under_spawn_and_an_edit_is_seen():
    (file := Path("my reward.v2.py")).write_text(POOL)
    assert scored([f"{file}:pooled", f"{file}:one"], ["a", "abc"]).scores == [2, 4]
    file.write_text(POOL.replace("[1]", "[10]"))
    assert scored(f"{file}:one", ["a"]).scores == [10]
