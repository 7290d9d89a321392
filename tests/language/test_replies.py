"""What a reward gets to see of a reply, and what it pays for."""

import json
import random
import statistics
from pathlib import Path

import pytest
import tiny
import torch
import trl

import tiller
from tiller.feedback.messages import Message
from tiller.feedback.records import Reply
from tiller.language.checks import answers
from tiller.language.generation.replies import parse_reply, parse_turn
from tiller.language.models.chat import Encoder
from tiller.language.models.trainable import load_decoder
from tiller.language.trainers.actor import below_the_finished
from tiller.language.trainers.objectives import Imitation

SPECIAL = [
    "<|start|>",
    "<|end|>",
    "<|message|>",
    "<|channel|>",
    "<|return|>",
    "<|call|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|turn>",
    "<turn|>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    '<|"|>',
    "<|eot_id|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
]
ARGUMENTS = {"city": "Lyon: centre", "days": 2}
WRITTEN = {
    "gptoss": (
        "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Paris<|return|>",
        f"<|channel|>commentary to=functions.sky json<|message|>{json.dumps(ARGUMENTS)}",
    ),
    "gemma4": (
        "<|channel>thought\nHmm.\n<channel|>Paris<turn|>",
        '<|tool_call>call:sky{city:<|"|>Lyon: centre<|"|>,days:2}<tool_call|>',
    ),
    "qwen3": (
        "<think>\nHmm.\n</think>\n\nParis<|im_end|>",
        f"<tool_call>\n{json.dumps({'name': 'sky', 'arguments': ARGUMENTS})}\n</tool_call>",
    ),
    "qwen3_5_think": (
        "Hmm.\n</think>\n\nParis<|im_end|>",
        "</think><tool_call>\n<function=sky>\n<parameter=city>\nLyon: centre\n</parameter>\n<parameter=days>\n2\n"
        "</parameter>\n</function>\n</tool_call>",
    ),
}


def encoder_for(template):
    source = Path(trl.__file__).with_name("chat_templates").joinpath(f"{template}.jinja").read_text()
    return Encoder(tiny.tokenizer(source, eos_token="<eos>", bos_token="<bos>", extra_special_tokens=SPECIAL))


def parsed(template, text):
    encoder = encoder_for(template)
    prompt = encoder.prompt((Message("user", "a", "", '{"chat_template_kwargs": {"enable_thinking": true}}'),))
    return parse_reply(encoder, prompt, tuple(encoder.tokenizer.encode(text, add_special_tokens=False))).as_json()


@pytest.mark.parametrize("template", WRITTEN)
def test_a_reply_is_read_as_its_template_means_it(template):
    reasoned, calling = WRITTEN[template]
    assert parsed(template, reasoned) == {"role": "assistant", "content": "Paris", "reasoning_content": "Hmm."}
    assert parsed(template, reasoned.partition("Hmm.")[0] + "Hmm. Paris")["content"] == ""
    (call,) = (message := parsed(template, calling))["tool_calls"]
    assert (message["content"], call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        "",
        "sky",
        ARGUMENTS,
    )


@pytest.mark.parametrize(
    ("template", "mark", "count"),
    [
        ("glm4moe", "<arg_key>", 2),
        ("glm4_7", "<arg_key>", 2),
        ("llama3_1", '"parameters"', 1),  # it allows only one call in a turn
        ("mistral_medium_3_5", "[ARGS]", 2),
    ],
)
def test_calls_are_read_back_as_the_template_writes_them_and_a_broken_one_is_malformed(template, mark, count):
    encoder = encoder_for(template)
    functions = [{"name": "sky", "arguments": json.dumps(ARGUMENTS)}, {"name": "sea", "arguments": "{}"}][:count]
    calls = [{"type": "function", "function": each} for each in functions]
    written = encoder.reply(Reply((Message("user", "a"),), "", json.dumps({"tool_calls": calls})))
    assert mark in encoder.tokenizer.decode(written.reply)

    turn, is_malformed = parse_turn(encoder, written.prompt, written.reply, has_tools=True)
    assert (turn.content, turn.as_json()["tool_calls"], is_malformed) == ("", calls, False)
    cut = tuple(encoder.tokenizer.encode(encoder.tokenizer.decode(written.reply).partition("centre")[0]))
    turn, is_malformed = parse_turn(encoder, written.prompt, cut, has_tools=True)
    assert is_malformed and "Lyon" in turn.content and "tool_calls" not in turn.as_json()


def test_llama_may_put_its_python_tag_before_a_call_and_other_json_is_no_call():
    tagged = parsed("llama3_1", "<|python_tag|>" + json.dumps({"name": "sky", "parameters": ARGUMENTS}))
    assert [each["function"]["name"] for each in tagged["tool_calls"]] == ["sky"]
    assert parsed("llama3_1", '{"name": "Ann"}') == {"role": "assistant", "content": '{"name": "Ann"}'}


def test_a_malformed_call_and_tags_that_the_template_lacks_stay_text():
    assert parsed("qwen3", "<tool_call>{oops</tool_call>")["content"] == "<tool_call>{oops</tool_call>"
    assert parsed("smollm2", "<think>a</think>b") == {"role": "assistant", "content": "<think>a</think>b"}


def test_replies_that_were_cut_lose_their_lead_over_the_finished_and_keep_their_order():
    rewards, cut = torch.tensor([9.0, 2, 3, 4, 7, 8, 6, 5]), torch.tensor([1, 0, 0, 1, 1, 1, 1, 1]).bool()
    margin = statistics.pstdev(rewards.tolist()) / 4
    for sign, group_size, lead in (1, 4, 4), (1, 1, 4), (-1, 4, 0):
        marked_down = sign * rewards - below_the_finished(sign * rewards, cut, ~cut, group_size)
        assert marked_down.tolist() == pytest.approx(((lead + margin) * cut).tolist())
    assert below_the_finished(rewards, cut, ~cut, 4, wrong=2).tolist() == [2, 2, 3, 2, 7, 8, 6, 5]


def test_a_reward_for_length_does_not_teach_a_chat_to_stop_finishing(models):
    data = [{"prompt": "the film", "completion": " good" * count} for count in range(1, 9)] * 8
    start = tiller.sft(model=models["llama"], data=data, chat=True, lr=0.01, epochs=4, held_out=0).run
    options = {"prompts": [{"prompt": "the film"}], "steps": 12, "lr": 0.003, "max_new_tokens": 6, "kl_beta": 0}
    result = tiller.align(model=start, reward=lambda completion_ids, **_: list(map(len, completion_ids)), **options)
    assert result.stopped > result.stopped_at_start


@pytest.mark.parametrize(
    ("model", "prompt", "is_a_chat"),
    [("llama", "is it good?", True), ("llama", "the film", False), ("gpt2", "is it good?", False)],
)
def test_a_chat_model_answers_a_request_and_goes_on_from_an_opening(models, model, prompt, is_a_chat):
    run = tiller.sft(model=models[model], data=[{"prompt": prompt, "completion": " good"}], held_out=0).run
    for name in run, models[model]:
        assert isinstance(tiller.generate(name, prompt, max_new_tokens=1).prompts[0], list) == is_a_chat


def test_a_turns_weight_scales_its_loss(models):
    decoder = load_decoder(models["llama"], tiny.CPU)

    def loss(first, second):
        turns = [
            Message("user", "a"),
            Message("assistant", "good", json.dumps({"weight": first})),
            Message("user", "b"),
        ]
        examples = decoder.encoder.examples(Reply(tuple(turns), "dull", json.dumps({"weight": second})), 100)
        with torch.no_grad():
            return float(Imitation(decoder, examples).sums(range(len(examples)))["loss"])

    assert loss(0.01, 2) == pytest.approx(0.01 * loss(1, 0) + 2 * loss(0, 1), rel=1e-4)


def scores(check, *pairs, column="answer"):
    data = [{"prompt": f"q{at}", "completion": said, column: right} for at, (said, right) in enumerate(pairs)]
    return tiller.score(check, data=data).scores


def symbolic(rng):
    """An answer, another way to write it, and wrong ones that share its numbers."""
    a, b, c = rng.sample([2, 3, 5, 7, 11, 13], 3)
    return rng.choice(
        [
            (rf"{a}\sqrt{{{b}}}", rf"\sqrt{{{a * a * b}}}", [b, a, rf"{b}\sqrt{{{a}}}", rf"\sqrt{{{b}}}"]),
            (rf"{a}\pi", rf"\pi \cdot {a}", [a, rf"{b}\pi", rf"\frac{{\pi}}{{{a}}}"]),
            (f"({a},-{b})", rf"\left({a}, -{b}\right)", [f"({c},-{b})", f"(-{b},{a})", f"({a},{b})", -b]),
            (rf"\frac{{{a}}}{{{b}}}", f"{2 * a}/{2 * b}", [f"{a}{b}", b, rf"\frac{{{b}}}{{{a}}}"]),
            (f"x^2+{a}x+{b}", f"{b}+x({a}+x)", [b, f"x^2-{a}x+{b}", f"x^2+{c}x+{b}"]),
            (f"{a}+{b}i", f"{b}i+{a}", [b, f"{a}-{b}i", f"{b}+{a}i"]),
            (f"[{a},{a + b})", rf"\left[{a}, {a + b}\right)", [f"[{a},{a + b}]", f"({a},{a + b})", a + b]),
            (rf"{a}^{{{b}}}", a**b, [b, f"{a}{b}", rf"{b}^{{{a}}}"]),
            (rf"{a}\times 10^{{-9}}", rf"\frac{{{a}}}{{10^9}}", [rf"{b}\times 10^{{-9}}", -9, 0]),
            (
                b,
                rf"\sqrt{{{b * b}}}",
                [rf"{a}\sqrt{{{b}}}", f"({a},{b})", f"{a}^{{{b}}}", f"x+{b}", f"{a} or {b}", rf"{b}\pi"],
            ),
        ]
    )


@pytest.mark.slow
def test_numeric_pays_for_each_right_symbolic_answer_and_for_no_wrong_one():
    rng = random.Random(0)
    problems = [symbolic(rng) for _ in range(90)]
    cases = [
        (rf"So \boxed{{{said}}}.", str(right)) for right, same, wrong in problems for said in (right, same, *wrong)
    ]
    expected = [score for *_, wrong in problems for score in (1, 1, *[0] * len(wrong))]
    assert [
        case for case, *both in zip(cases, scores("numeric", *cases), expected, strict=True) if len(set(both)) > 1
    ] == []


@pytest.mark.parametrize(
    ("said", "right", "score"),
    [
        (r"\boxed{\frac{2}{3}}", r"\frac23", 1),
        (r"\boxed{3}", "101_3", 0),
        (r"\boxed{101}", "101_3", 1),
        (r"\boxed{24}", r"24\text{ cm}^2", 1),
        (r"It is $2\sqrt{7}$.", "7", 0),
        (r"It is $2\sqrt{7}$.", r"\sqrt{28}", 1),
        ("It is 7.", r"2\sqrt{7}", 0),
        (r"\boxed{7}", "7", 1),
        ("<think>6*7 = 42", "42", 0),
        ("It is 1 1/2.", "1/2", 0),
        ("It is 42.", "Six boxes of 7 make 42.", 1),
        (r"\boxed{sqrt 7}", "7", 0),
        ("It is 1½.", "1.5", 1),
        (r"\boxed{\frac{1}{2^{98}}}", r"\frac{1}{2^{99}}", 0),
        (r"\boxed{2^{-99}}", r"\frac{1}{2^{99}}", 1),
        (r"\boxed{52_6}", "52_8", 0),
        (r"\boxed{2h}", "2m", 0),
        (r"\boxed{5t}", "5", 0),
        (r"\boxed{5\text{ km}}", r"5\text{ cm}", 0),
        (r"\boxed{3\pi}", r"3\pi\text{ cm}^2", 1),
        (r"\boxed{7\text{ million}}", "7", 0),
        ("It is 3 million.", "3000000", 1),
        ("It is sqrt(7).", "7", 0),
        (r"\boxed{2:15}", "4:30", 0),
        ("It is 4:30.", "4:30", 1),
        ("(1, 2)", "(1,2)", 1),
        (r"\boxed{50\%}", "0.5", 1),
        (r"\boxed{30}", r"30^\circ", 1),
        (r"6*7 = \boxed{42", "42", 0),
    ],
)
def test_numeric(said, right, score):
    assert scores("numeric", (said, right)) == [score]


@pytest.mark.slow
def test_an_answer_that_takes_too_long_is_wrong_and_the_next_is_checked(monkeypatch):
    monkeypatch.setattr(answers, "SECONDS_TO_COMPARE", 2)
    assert scores("numeric", (r"\boxed{9^{9^{9^{9}}}}", r"\sqrt{2}"), (r"\boxed{2^3}", "8")) == [0, 1]


def test_a_box_may_nest_and_an_answer_may_lie_within_an_object():
    assert scores("exact", (r"\boxed{\frac{\sqrt{2}}{2}}", r"\frac{\sqrt{2}}{2}")) == [1]
    row = "#### 24", {"style": "rule", "ground_truth": "24"}
    assert scores("numeric:reward_model.ground_truth", row, column="reward_model") == [1]
    for check in "exact:reward_model", "exact":
        with pytest.raises(tiller.TillerError, match=r"exact:reward_model\.ground_truth"):
            scores(check, row, column="reward_model")
