"""Tool calls, reasoning, weights and begun replies, from a row to its tokens."""

import json
import shutil

import datasets
import pytest
import tiny
from layouts import chat
from reading import read, saved

import tiller
from tiller import TillerError
from tiller.feedback.files.rows import Row
from tiller.feedback.messages import as_messages
from tiller.feedback.parsing.text import read_prompt
from tiller.feedback.reading.examples import read_examples
from tiller.feedback.records import Reply, from_where_they_part, preference
from tiller.language.models.chat import Encoder
from tiller.runs.folder import Run
from tiller.settings.language import Sft

TEMPLATE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>{% endif %}{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}"
    "<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% if enable_thinking is false %}(){% endif %}{% endif %}"
)
FUNCTION = {"name": "sky", "parameters": {"type": "object", "properties": {"town": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"town": "Bern"}


def call(arguments=ARGUMENTS, **more):
    return {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"type": "function", "function": {"name": "sky", "arguments": arguments}}],
        **more,
    }


def parts(role, kind, value, **more):
    return {"role": role, "content": [{"type": kind, "value": value}], **more}


ASKED, RESULT, ANSWER = (
    {"role": "user", "content": "Snow?"},
    {"role": "tool", "content": "clear"},
    {"role": "assistant", "content": "No."},
)
BARE_CALL = json.dumps({"name": "sky", "arguments": ARGUMENTS})
WITH_A_CALL = {
    "openai": {"tools": TOOLS, "messages": [ASKED, call(json.dumps(ARGUMENTS), content=None), RESULT, ANSWER]},
    "transformers": {"tools": TOOLS, "prompt": [ASKED], "completion": [call(), RESULT, ANSWER]},
    "sharegpt": {
        "tools": json.dumps([FUNCTION]),
        "conversations": [
            {"from": who, "value": text}
            for who, text in [
                ("human", "Snow?"),
                ("function_call", BARE_CALL),
                ("observation", "clear"),
                ("gpt", "No."),
            ]
        ],
    },
    "parts": {
        "tools": json.dumps(TOOLS),
        "messages": [
            parts("user", "text", "Snow?", loss_weight=0.0),
            parts("assistant", "tool_call", BARE_CALL, loss_weight=1.0),
            parts("tool", "text", "clear"),
            parts("assistant", "text", "No."),
        ],
    },
}


def encoder_for(template=TEMPLATE):
    return Encoder(tiny.tokenizer(template, eos_token="<eos>"))


def examples(encoder, data):
    settings = Sft(model="unused", data=data, out="unused")
    return [
        each
        for _, reply in read_examples(Run.plan(settings), "data", settings)
        for each in encoder.examples(reply, 9999)
    ]


def loss_text(encoder, *continuations):
    counted = [
        token for each in continuations for at, token in enumerate(each.reply) if not each.counted or each.counted[at]
    ]
    return encoder.tokenizer.decode(counted).replace("<|end|>", "$")


def own_ids(encoder, messages, **options):
    return tuple(encoder.tokenizer.apply_chat_template(messages, return_dict=False, **options))


@pytest.mark.parametrize("layout", WITH_A_CALL)
@pytest.mark.parametrize("through", [None, "s.db", "out.jsonl", "out.csv"])
def test_sft_learns_the_calls_and_replies_in_the_templates_own_tokens(layout, through):
    encoder, rows = encoder_for(), [WITH_A_CALL[layout]]
    if through:
        tiller.import_feedback(rows, store="s.db")
    if through not in (None, "s.db"):
        tiller.export("s.db", out=through)
    (example,) = examples(encoder, through or rows)
    assert (*example.prompt, *example.reply) == own_ids(encoder, [ASKED, call(), RESULT, ANSWER], tools=TOOLS)
    assert loss_text(encoder, example) == 'sky{"town": "Bern"}$No.$'


def test_a_template_that_takes_arguments_as_text_gets_them_so():
    encoder = encoder_for(TEMPLATE.replace("arguments | tojson", "arguments"))
    assert loss_text(encoder, *examples(encoder, [{"messages": [ASKED, call('{"a":1}')]}])) == 'sky{"a":1}$'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("m.tool_calls or []", "(m.tool_calls if not m.content is string else [])"),
        (
            "arguments | tojson }}",
            "arguments | tojson if call.function.arguments is mapping else call.function.arguments + '?' }}",
        ),
    ],
    ids=["only with no content", "better as an object"],
)
def test_a_call_comes_in_the_form_that_the_template_shows(old, new):
    encoder = encoder_for(TEMPLATE.replace("m.content }}", "m.content or '' }}").replace(old, new))
    assert loss_text(encoder, *examples(encoder, [WITH_A_CALL["openai"]])) == 'sky{"town": "Bern"}$No.$'


def test_a_template_that_reads_only_parts_gets_them():
    encoder = encoder_for(tiny.CHAT_TEMPLATE.replace("m.content", "m.content[0].text"))
    assert loss_text(encoder, *examples(encoder, [{"messages": [ASKED, ANSWER]}])) == "No.$"


def test_a_reply_with_no_reasoning_is_not_put_inside_an_open_tag():
    template = tiny.CHAT_TEMPLATE.replace("{{ m.content", "{{ '</think>' if m.role == 'assistant' }}{{ m.content")
    encoder = encoder_for(template.replace("assistant\n", "assistant\n<think>"))
    (example,) = examples(encoder, [{"messages": [ASKED, ANSWER]}])
    assert encoder.tokenizer.decode([*example.prompt, *example.reply]).endswith("assistant\n</think>No.<|end|>")


def test_a_template_with_no_place_for_calls_never_gets_an_empty_reply():
    encoder = encoder_for(tiny.CHAT_TEMPLATE)
    (example,) = examples(encoder, [WITH_A_CALL["openai"]])
    assert loss_text(encoder, example) == f"<tool_call>{BARE_CALL}</tool_call>$No.$"
    assert json.dumps(FUNCTION) in encoder.tokenizer.decode(example.prompt)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("row", "learned"),
    [
        ({"messages": chat("q", "awful", "r", "lovely")}, "awful$lovely$"),
        ({"prompt": "q", "messages": chat("q", "awful", "r", "lovely")}, "awful$lovely$"),
        ({"prompt": chat("q", "awful", "r"), "completion": [{"role": "assistant", "content": "lovely"}]}, "lovely$"),
        ({"messages": [ASKED, ANSWER | {"weight": 0}, *chat("r", "lovely")]}, "lovely$"),
        ({"messages": [*chat("r", "lovely"), ASKED, ANSWER | {"loss_weight": 0.0}]}, "lovely$"),
        ({"messages": chat("q", "awful", "r", "lovely"), "feedback": "thumbs_up"}, "lovely$"),
        ({"messages": [ASKED, ANSWER | {"reasoning_content": "blue sky"}]}, "(blue sky)No.$"),
        ({"prompt": chat("q", "it was"), "completion": " lovely"}, " lovely$"),
    ],
)
def test_loss_falls_only_where_the_row_says(row, learned, stored):
    encoder = encoder_for()
    data = tiller.import_feedback([row], store="s.db").store if stored else [row]
    assert loss_text(encoder, *examples(encoder, data)) == learned


@pytest.mark.parametrize("content", ["m.content", "m.content.split('</think>')[-1]"], ids=["kept", "stripped"])
@pytest.mark.parametrize("tag", ["<think>\n", "<think>"])
def test_a_tag_that_the_template_opens_comes_once(content, tag):
    template = tiny.CHAT_TEMPLATE.replace("m.content", content).replace("assistant\n", "assistant\n<think>\n")
    encoder = encoder_for(template.replace("\n{% endif", "{{ '\\n' }}{% endif"))
    (example,) = examples(encoder, [{"messages": chat("q", f"{tag}so</think>good")}])
    assert encoder.tokenizer.decode([*example.prompt, *example.reply]).endswith(
        "assistant\n<think>\nso</think>good<|end|>"
    )


def test_a_prompt_that_ends_in_the_assistants_words_is_continued():
    encoder, begun = encoder_for(), chat("q", "it was very")
    assert encoder.prompt(read_prompt(Row("", {"prompt": begun}))) == own_ids(
        encoder, begun, continue_final_message=True
    )
    whole = encoder.prompt(read_prompt(Row("", {"messages": begun, "tools": TOOLS})))
    assert whole == own_ids(encoder, begun[:1], tools=TOOLS, add_generation_prompt=True)


@pytest.mark.parametrize(
    "template",
    [TEMPLATE, TEMPLATE.replace("{{ m.content }}", "{{ '!' if loop.last and m.role == 'assistant' }}{{ m.content }}")],
    ids=range(2),
)
def test_every_reply_after_two_conversations_part_is_compared(template):
    encoder = encoder_for(template)
    sides = [chat("q", "same", "r", word, "s", "end") for word in ("lovely", "awful")]
    pair = from_where_they_part(read([{"chosen": sides[0], "rejected": sides[1]}])[0][0])
    encoded = [encoder.reply(item) for item in pair.items]
    assert [loss_text(encoder, each).replace("!", "") for each in encoded] == ["lovely$end$", "awful$end$"]
    assert [(*each.prompt, *each.reply) for each in encoded] == [own_ids(encoder, side) for side in sides]
    assert encoded[0].prompt == encoded[1].prompt


def parted(row):
    return {name: chat(row["prompt"], row[name], "and", "the plot") for name in ("chosen", "rejected")}


def calling(row):
    return {"prompt": chat(row["prompt"]), **{name: [call(row[name])] for name in ("chosen", "rejected")}}


@pytest.mark.parametrize("form", [parted, calling])
def test_fit_and_dpo_learn_what_only_an_earlier_turn_or_a_call_shows(models, form):
    rows = [form(row) for row in tiny.pairs(120)]
    assert tiller.fit(model=models["llama"], data=rows, backbone="frozen", folds=0, held_out=0.25).accuracy > 0.85
    assert tiller.dpo(model=models["llama"], data=rows, lr=3e-3, held_out=0.25).accuracy > 0.85


def test_a_call_makes_a_string_prompt_a_chat_even_if_the_other_reply_is_a_string(models):
    sft = tiller.sft(model=models["llama"], data=[{"prompt": "the film", "completion": [call()]}], held_out=0)
    dpo = tiller.dpo(model=models["llama"], data=[{"prompt": "the film", "chosen": [call()], "rejected": "no"}])
    assert dpo.trained_on == 1
    mixed = from_where_they_part(preference(Reply(as_messages("the film"), "yes"), Reply("the film", "no"))).items
    assert [each.prompt for each in mixed] == [as_messages("the film")] * 2
    for result in sft, dpo:
        assert tiller.generate(result.run, "the plot", max_new_tokens=1).prompts == [chat("the plot")]


def test_a_call_is_exported_in_openais_form():
    tiller.import_feedback(
        [{"tools": TOOLS, "prompt": [ASKED], "chosen": [call()], "rejected": [ANSWER]}], store="s.db"
    )
    tiller.export("s.db", out="all.jsonl")
    tiller.export("s.db", out="pairs.jsonl", format="trl")
    as_text = call(json.dumps(ARGUMENTS))
    assert tiny.log(".", "all")[0]["items"][0] == {
        "prompt": [ASKED],
        "tools": TOOLS,
        "reply": "",
        "tool_calls": as_text["tool_calls"],
    }
    assert tiny.log(".", "pairs") == [{"prompt": [ASKED], "tools": TOOLS, "chosen": [as_text], "rejected": [ANSWER]}]


def test_special_tags_are_part_of_a_reply_and_the_marks_between_turns_are_not():
    tokenizer = tiny.tokenizer(TEMPLATE, eos_token="<eos>", pad_token="<pad>")
    tokenizer.add_tokens(["<answer>", "</answer>"], special_tokens=True)
    reply = tokenizer.encode("<answer>4<pad></answer><|start|><|end|>")
    assert Encoder(tokenizer).text(tokenizer.encode("q"), reply) == "<answer>4</answer>"


def test_aligns_prompts_reach_the_template_and_the_reward_as_in_trl(models, monkeypatch):
    shutil.copytree(models["llama"], "model")
    saved(TEMPLATE, "model/chat_template.jinja")
    rows = datasets.Dataset.from_list([{"problem": [ASKED], "level": 1}])
    rows.cast_column("level", datasets.ClassLabel(names=["easy", "hard"])).to_parquet("a.parquet")
    seen, prompted, encode = [], [], Encoder.prompt
    monkeypatch.setattr(Encoder, "prompt", lambda self, prompt: prompted.append(encode(self, prompt)) or prompted[-1])

    def reward(completions, level):
        seen.extend(level)
        return [0.0] * len(completions)

    brief = {"model": "model", "prompts": "a.parquet", "reward": reward, "steps": 1, "max_new_tokens": 2}
    run = tiller.align(**brief, template_option=["enable_thinking=false"]).run
    tiller.generate(run, "Snow?")
    expected = own_ids(encoder_for(), [ASKED], add_generation_prompt=True, enable_thinking=False)
    assert set(seen) == {1} and len(prompted) > 1 and set(prompted) == {expected}
    with pytest.raises(TillerError, match="has no enable_thnking"):
        tiller.align(**brief, template_option={"enable_thnking": False})
