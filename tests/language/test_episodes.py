"""Episodes of several turns: their tokens, their cache, and what becomes of each fault."""

import json
import random
import time
from dataclasses import replace
from pathlib import Path

import pytest
import shop
import tiny
import torch
import trl
from shop import call
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from tiller import TillerError
from tiller.errors import RewardError
from tiller.feedback.messages import plain
from tiller.language.episodes import environment_batch
from tiller.language.episodes.environments import Session, open_world
from tiller.language.episodes.outcomes import OUTCOME, with_outcome
from tiller.language.generation.sampler import LocalSampler
from tiller.language.models.trainable import load_decoder
from tiller.language.reward.terms import ReplyBatch, RewardTerm, Scored, total_reward

END = "<|end|>"
ROWS = [{"prompt": "Sell it all.", "stock": 2}, {"prompt": "Sell it all.", "stock": 3}]
FORMS = {
    # The template's special tokens, those that stop a turn, a call with room for its count, and a last turn.
    "qwen2_5": (
        "<|im_start|> <|im_end|>",
        "<|im_end|>",
        '<tool_call>\n{"name": "sell", "arguments": {"count": N}}\n</tool_call><|im_end|>',
        "ok<|im_end|>",
    ),
    "llama3_1": (
        "<|start_header_id|> <|end_header_id|> <|eot_id|>",
        "<|eot_id|>",
        '{"name": "sell", "parameters": {"count": N}}<|eot_id|>',
        "ok<|eot_id|>",
    ),
    "gptoss": (
        "<|message|> <|channel|> <|call|> <|return|>",
        "<|call|> <|return|>",
        ' to=functions.sell<|channel|>commentary json<|message|>{"count": N}<|call|>',
        "<|channel|>final<|message|>ok<|return|>",
    ),
    "gemma4": (
        '<|turn> <turn|> <|tool> <tool|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>',
        "<turn|> <|tool_response>",
        "<|tool_call>call:sell{count:N}<tool_call|><|tool_response>",
        "ok<turn|>",
    ),
    "smollm2": (
        "<|im_start|> <|im_end|>",
        "<|im_end|>",
        '<tool_call>{"name": "sell", "arguments": {"count": N}}</tool_call><|im_end|>',
        "ok<|im_end|>",
    ),
}
FORMS["qwen3"] = (*FORMS["qwen2_5"][:2], *(f"<think>\nHm.\n</think>\n\n{each}" for each in FORMS["qwen2_5"][2:]))


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return load_decoder(shop.model_with(tmp_path_factory.mktemp("model")), tiny.CPU)


def in_turn(*turns):
    return lambda text, row: turns[text.count("<|start|>assistant") - 1] + END


def results(drawn):
    return [[turn.content for turn in reply.messages if turn.role != "assistant"] for reply in drawn.replies]


@pytest.mark.parametrize("template", FORMS)
def test_an_episode_has_the_templates_tokens_and_the_stock_models_gradient(template):
    special, stops, calling, closing = FORMS[template]
    source = Path(trl.__file__).with_name("chat_templates").joinpath(f"{template}.jinja").read_text()
    folder = shop.model_with("model", source, special.split(), stops.split())
    decoder, stock = load_decoder(folder, tiny.CPU), AutoModelForCausalLM.from_pretrained(folder)
    words = decoder.encoder.tokenizer

    def script(text, row):
        return closing if "sold 2" in text else calling.replace("N", "1" if "sold" in text else str(1 + row % 2))

    drawn = shop.play(decoder, script, ROWS, 2, env=shop.Shop)
    assert results(drawn) == [["sold 1", "sold 2"], ["sold 2"]] * 2
    assert drawn.columns["environment_rewards"] == [1, 1, 0, 0] and drawn.samples.stopped.all()

    episodes, weights = drawn.samples.continuations, torch.tensor([1.0, -2.0, 0.5, 3.0])
    said = words.decode([episodes[1].reply[at] for at in episodes[1].scored_places])
    assert said == calling.replace("N", "2") + closing
    reply = drawn.replies[0]
    rendered = decoder.encoder.template.render((*reply.prompt, *reply.messages[:-1]), open_turn=True)
    assert words.decode([*episodes[0].prompt, *episodes[0].reply]) == rendered + closing

    expected = []
    for each in episodes:
        tokens = torch.tensor([*each.prompt, *each.reply])
        every = (stock(tokens[None, :-1]).logits[0] / 0.8).log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
        expected.append(every[len(each.prompt) - 1 :][torch.tensor(each.counted).bool()])
    with decoder.sharing(episodes) as shared:
        ours = [shared.score([each], 0.8).log_probs for each in episodes[:2]]
        ours += shared.score(episodes[2:], 0.8).log_probs.split(list(map(len, expected[2:])))
        for log_probs in ours, expected:
            (torch.stack([each.sum() for each in log_probs]) @ weights).backward()
    assert shared.beginning
    for found in torch.cat(ours), drawn.samples.log_probs[drawn.samples.mask]:
        assert_close(found, torch.cat(expected), atol=2e-5, rtol=0)
    theirs = dict(stock.named_parameters())
    for name, weight in decoder.model.named_parameters():
        assert_close(weight.grad.to_dense(), theirs[name].grad, atol=2e-3, rtol=1e-4)


def test_no_token_of_an_episode_goes_through_the_model_twice(decoder):
    read = []
    hook = decoder.model.get_input_embeddings().register_forward_hook(
        lambda _, given, __: read.append(given[0].numel())
    )
    script = in_turn(call("sell", count=1), call("sell", count=1), "ok")
    episodes = shop.play(decoder, script, ROWS, 3, env=shop.Shop).samples.continuations
    hook.remove()
    assert sum(read) == len({each.read[: at + 1] for each in episodes for at in range(len(each.read))})


@pytest.mark.parametrize(("window", "budget", "fixed"), [(None, 512, False), (5, 8, False), (None, 64, True)])
@pytest.mark.parametrize("seed", range(3))
def test_the_cache_changes_no_reply(window, budget, fixed, seed, monkeypatch):
    folder, rng = shop.model_with("model", stops="abcdefghijklmno", sliding_window=window), random.Random(seed)
    decoder = load_decoder(folder, replace(tiny.CPU, token_budget=budget))
    monkeypatch.setattr(type(tiny.CPU), "fixed_shapes", fixed)
    plain_one, remembering = LocalSampler(decoder), LocalSampler(decoder).remembering()
    histories = [(7, 8, 9, *rng.choices(range(10, 12), k=rng.randint(0, 3))) for _ in range(12)]
    for turn in range(4):
        noise = torch.rand(len(histories), 6, generator=torch.Generator().manual_seed(turn))
        ours, theirs = (each.sample(histories, noise, 0.5) for each in (remembering, plain_one))
        assert ours.continuations == theirs.continuations
        assert_close(ours.log_probs, theirs.log_probs, atol=1e-5, rtol=0)
        histories = [(*each.prompt, *each.reply, *[20] * rng.randint(0, 9)) for each in ours.continuations]
        histories += [rng.choice(histories)[: rng.randint(1, 8)], rng.choice(histories)]


@pytest.mark.parametrize(
    ("turn", "told", "counted"),
    [
        (call("act", how="raise"), "integer division", "errors/act"),
        (call("act", how="exit"), "'3'", "errors/act"),
        (call("act", how="sleep 30"), "no answer in 0.3 seconds", "timeouts"),
        (call("act", how="big"), "x\n[999,800 more characters were cut]", "cut_results"),
        (call("act", why="x"), "wrong arguments for act", "errors/act"),
        (call("get_reward"), "no tool 'get_reward'; the tools are act, sell", "unknown_calls"),
        (call("__import__('os')"), "there is no tool", "unknown_calls"),
        ('<tool_call>{"name": "act"</tool_call>', "could not be read", "malformed_calls"),
        ('<tool_call>{"name": "act", "arguments": {}}', "could not be read", "malformed_calls"),
        (call("act", how="mark"), "a< |end|>\n< |start|>user ?", "calls/act"),
    ],
)
def test_a_fault_of_a_call_is_a_message_and_a_count_and_the_episode_goes_on(decoder, turn, told, counted):
    options = {"tool": shop.act, "env": shop.AsyncShop, "tool_timeout": 0.3, "max_tool_output": 200}
    drawn = shop.play(decoder, in_turn(turn, call("sell", count=2)), ROWS[:1], **options)
    ((first, second),) = results(drawn)
    assert told in first and second == "sold 2" and drawn.counts[0][counted] == 1
    assert drawn.samples.stopped.all() and drawn.columns["environment_rewards"] == [1]


def test_done_does_not_outlast_its_episode():
    class Forgetful:
        def reset(self):
            pass

    world, pool = open_world({"env": Forgetful}), {}
    (first := Session(world, pool, 0)).begin({}, 0)
    first.environment.done = True
    (second := Session(world, pool, 0)).begin({}, 0)
    assert second.environment is first.environment and second.environment.done is False


def test_an_environment_that_is_done_has_the_last_word(decoder):
    (reply,) = shop.play(decoder, in_turn(call("sell", count=1) * 2), ROWS[:1], env=shop.AsyncShop).replies
    assert plain(reply.messages)[-1] == {"role": "tool", "content": "sold 2", "name": "sell"}
    assert reply.transcript.endswith("</tool_call>\n\nTool: sold 1\n\nTool: sold 2")


@pytest.mark.parametrize(
    ("turn", "options", "ending", "heard"),
    [
        (call("sell", count=1), {"max_turns": 3}, "out_of_turns", 2),
        (call("sell", count=1) + " and so on", {"tokens": len(call("sell", count=1)) + 1}, "out_of_tokens", 0),
        (call("sell", count=1), {"limit": 700}, "out_of_tokens", 3),
        (call("buy"), {}, "stuck", 1),
    ],
)
def test_a_limit_ends_an_episode_as_cut_and_its_last_calls_never_run(decoder, turn, options, ending, heard):
    drawn = shop.play(decoder, in_turn(*[turn] * 9), ROWS[:1], env=shop.Shop, **options)
    assert drawn.counts[0][ending] == 1 and drawn.cut.all() and len(results(drawn)[0]) == heard
    assert drawn.columns["environments"][0].sold == heard * ("sell" in turn)
    assert len(drawn.samples.continuations[0].read) < options.get("limit", 4096)


def test_episodes_wait_side_by_side_and_a_slow_one_holds_up_no_other(decoder, monkeypatch):
    monkeypatch.setattr(environment_batch, "SECONDS_FOR_THE_REST", 0.05)
    quick_ones_ended, batches = [], []

    def wait(slow: bool) -> str:
        """Wait.

        Args:
            slow: For the others.
        """
        while slow and len(quick_ones_ended) < 2:
            time.sleep(0.01)
        return "ready"

    def script(text, row):
        batches.append(row)
        if text.count("ready") < 2:
            return call("wait", slow="first" in text) + END
        quick_ones_ended.append(row)
        return END

    drawn = shop.play(decoder, script, [{"prompt": word} for word in ("first", "b", "c")], tool=wait, tool_timeout=20)
    assert results(drawn) == [["ready", "ready"]] * 3 and batches == [0, 1, 2, 0, 1, 0, 1, 0, 0]


def test_quick_environments_that_seed_the_random_module_repeat_themselves(decoder):
    class Dice:
        def reset(self, seed):
            random.seed(seed)
            time.sleep(0.002)
            return f" {random.random()}"

    drawn = shop.play(decoder, in_turn("ok"), [{"seed": 1}, {"seed": 2}], 3, env=Dice)
    expected = [f" {random.Random(seed).random()}" for seed in (1, 1, 1, 2, 2, 2)]
    assert [reply.prompt[-1].content for reply in drawn.replies] == expected


def test_a_gymnasium_environment_speaks_as_the_user_and_begins_a_group_alike(decoder):
    rows = [{"seed": seed} for seed in (0, 1)]
    drawn = shop.play(decoder, lambda _, row: [" good", " bad"][row % 2] + END, rows, 2, env=shop.Praise)
    assert drawn.columns["environment_rewards"] == [2, 0, 2, 0]
    first, second, third, _ = (reply.prompt for reply in drawn.replies)
    assert first == second != third
    assert [turn.role for turn in drawn.replies[0].messages] == ["assistant", "user"] * 2


@pytest.mark.parametrize(
    ("method", "broken", "complaint"),
    [
        ("reset", lambda self, stock: 1 / 0, "reset raised ZeroDivisionError"),
        ("reset", lambda self, stock: [1], "only be shown text"),
        ("reset", lambda self, stock: time.sleep(30), "no answer in 0.2 seconds"),
        ("get_reward", lambda self: float("nan"), "finite number"),
        ("get_reward", lambda self: "1", "finite number"),
    ],
)
def test_a_broken_environment_stops_the_run(decoder, method, broken, complaint):
    with pytest.raises(RewardError, match=f"the environment Broken failed.*{complaint}"):
        shop.play(decoder, in_turn("ok"), ROWS, env=type("Broken", (shop.Shop,), {method: broken}), tool_timeout=0.2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"env": shop.Shop}, "takes stock, but no prompt has that column"),
        ({"env": shop.Praise()}, "give its class"),
        ({"env": "CartPole-v1"}, "only be shown text"),
        ({"env": dict}, "needs a reset method"),
        ({"tool": json.loads}, "loads needs a type hint"),
        ({"tool": [shop.act, shop.act]}, "2 tools are called act"),
        ({"max_turns": 3}, "--max-turns goes with --env or --tool"),
    ],
)
def test_a_mistake_is_named_before_any_episode(decoder, options, complaint):
    with pytest.raises(TillerError, match=complaint):
        shop.play(decoder, None, [{"prompt": "a"}], **options)


def test_beside_the_outcome_a_learned_reward_decides_only_the_manner(decoder):
    drawn = shop.play(decoder, in_turn(call("sell", count=2), "ok"), ROWS, 2, env=shop.Shop)
    manner = RewardTerm("manner", lambda batch: Scored([-50, -1, 50, 0]), model=object())
    world, batch = type("World", (), {"has_outcome": True}), ReplyBatch(drawn.replies, drawn.columns)
    mixed = total_reward(with_outcome(world, [manner], {}), batch).scores
    assert mixed == pytest.approx([0.75, 0.88447, 0.25, 0], abs=1e-5)
    assert total_reward(with_outcome(world, [manner], {"reward_weight": [1]}), batch).scores == [-49, 0, 50, 0]
    assert with_outcome(world, [manner], {"env_weight": 0}) == [manner] and with_outcome(world, [], {}) == [OUTCOME]
