"""Raw completions in each family's own syntax, with and without special tokens."""

import json
import re
import time

import pytest
from helpers import shared
from hypothesis import given
from hypothesis import strategies as st
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agenteval.formats.messages import read_call, read_reply
from agenteval.formats.text_calls import call_syntax, opened_calls, parse_text_calls
from agenteval.formats.validity import check_calls, toolbox
from agenteval.notices import Notes

PROPERTIES = {"Read": {"path": {"type": "string"}, "n": {"type": "integer"}}, "Task": {}, "to_json": {}}
ARGUMENTS = {"path": "a", "n": 1}
JSON = json.dumps(ARGUMENTS)
SPECIAL = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|\[(?:TOOL_CALLS|ARGS|CALL_ID)\]|</s>')


def parsed(text, properties=PROPERTIES):
    return parse_text_calls(read_reply({"content": text}, Notes()), properties)


def calls(message):
    return [(call.name, call.arguments) for call in map(read_call, message.tool_calls)]


def reasons(text):
    tools = toolbox([{"type": "function", "function": {"name": name, "parameters": {}}} for name in PROPERTIES])
    return {reason for checked in check_calls(parsed(text), False, tools) for reason in checked.reasons}


# Each template's parser, and what stands before the completion.
TEMPLATES = {
    "deepseek-v3.1-original": ("deepseek_v31", "<｜Assistant｜>"),
    "devstral-2507-unsloth": ("mistral", "[/INST]"),
    "gemma4": ("gemma4", "<|turn>model\n"),
    "glm4.5": ("glm45", "<|assistant|>"),
    "glm4.7-flash": ("glm45", "<|assistant|>"),
    "gpt-oss": ("openai", "<|start|>assistant"),
    "kimi-k2-original": ("kimi_k2", "<|im_middle|>"),
    "llama3.1": ("llama3_json", "<|end_header_id|>"),
    "minimax-m2": ("minimax_m2", "]~b]ai\n"),
    "mistral-small-3.2": ("mistral", "[/INST]"),
    "qwen2.5": ("hermes", "<|im_start|>assistant\n"),
    "qwen3": ("hermes", "<|im_start|>assistant\n"),
    "qwen3-coder": ("qwen3_coder", "<|im_start|>assistant\n"),
    "qwen3.5-think": ("qwen3_coder", "<|im_start|>assistant\n<think>"),
    "seed-oss": ("seed_oss", "<seed:bos>assistant\n"),
}


@pytest.fixture(scope="module")
def real_steps():
    steps = []
    for row in map(json.loads, shared("data/opus-testset.jsonl").read_text().splitlines()):
        properties = {name: tool.properties for name, tool in toolbox(row["tools"]).items()}
        replies = (read_reply(one, Notes()) for one in row["messages"] if one["role"] == "assistant")
        steps += [(reply, properties) for reply in replies if all(name in properties for name, _ in calls(reply))]
    assert len(steps) > 300
    return steps


def completion(template, family, content, made):
    write = json.dumps if family.startswith("deepseek") else dict
    functions = [{"name": name, "arguments": write(arguments)} for name, arguments in made]
    said = {"role": "assistant", "content": content, "reasoning_content": "Hmm."}
    if made:
        said["tool_calls"] = [{"id": "abcdefgh1", "type": "function", "function": one} for one in functions]
    text = template.render(messages=[{"role": "user", "content": "ASKED"}, said], bos_token="", eos_token="</s>")
    return text.partition("ASKED")[2].partition(TEMPLATES[family][1])[2]


@pytest.mark.parametrize("family", TEMPLATES)
def test_real_steps_come_back_from_real_templates(family, real_steps):
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    jinja.globals["strftime_now"] = lambda form: ""
    template = jinja.from_string(shared(f"data/templates/{family}.jinja").read_text())
    for step, properties in real_steps:
        made = calls(step)[: 1 if family in ("llama3.1", "gpt-oss") else None]
        text = completion(template, family, step.content, made)
        message = parsed(text, properties)
        assert calls(message) == made
        assert message.content.strip() in (step.content.strip(), "" if made else None)
        assert call_syntax(text) == (TEMPLATES[family][0] if made else None)
        bare = parsed(SPECIAL.sub("", text), properties)
        if SPECIAL.sub("", json.dumps(made)) == json.dumps(made) and calls(bare) != made:
            assert not bare.tool_calls
            assert opened_calls(bare.content, properties)
            assert family == "gemma4" or (family.startswith("devstral") and step.content[-1].isalnum())


DSML = (
    '<｜DSML｜{0}_calls>\n<｜DSML｜invoke name="Read">\n'
    '<｜DSML｜parameter name="path" string="true">a</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="n" string="false">1</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜{0}_calls>'
)
V3 = f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>Read\n```json\n{JSON}\n```<｜tool▁call▁end｜>"
CHANNELS = "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>"
WRITTEN = [
    ("deepseek_v3", f"<｜tool▁calls▁begin｜>{V3}<｜tool▁calls▁end｜><｜end▁of▁sentence｜>"),
    ("deepseek_v32", DSML.format("function")),
    ("deepseek_v4", "Hmm.</think>" + DSML.format("tool")),
    ("mistral", f'[TOOL_CALLS] [{{"name": "Read", "arguments": {JSON}, "id": "abcdefgh1"}}]</s>'),
    ("mistral", f"[THINK]Maybe [TOOL_CALLS]Task{{}}[/THINK][TOOL_CALLS]Read{JSON}"),
    ("mistral", f"Readabcdefgh1{JSON}"),
    ("llama3_json", f'<|python_tag|>{{"name": "Read", "parameters": {JSON}}}<|eom_id|>'),
    ("llama4_pythonic", '<|python_start|>[Read(path="a", n=1)]<|python_end|><|eot|>'),
    ("llama4_pythonic", "[Read(path='a', n=1)]"),
    ("gemma4", '<|tool_call>call:Read{path:<|"|>a<|"|>,n:1}<tool_call|><|tool_response>'),
    (
        "glm45",
        "<tool_call>Read<arg_key>path</arg_key><arg_value>a</arg_value><arg_key>n</arg_key><arg_value>1</arg_value></tool_call><|observation|>",
    ),
    ("openai", f"{CHANNELS}commentary to=functions.Read <|constrain|>json<|message|>{JSON}<|call|>"),
    ("openai", f"analysisHmm.assistantcommentary to=functions.Read json{JSON}"),
    ("openai", f"commentary to=functions.Readjson{JSON}"),
]


@pytest.mark.parametrize(("parser", "text"), WRITTEN, ids=range(len(WRITTEN)))
def test_a_call_is_read_and_a_broken_one_is_unparsed(parser, text):
    assert (calls(parsed(text)), parsed(text).content, call_syntax(text)) == ([("Read", ARGUMENTS)], "", parser)
    cut = text[: text.rindex("path")]
    assert (reasons(cut), call_syntax(cut)) == ({"unparsed_call"}, None)


@pytest.mark.parametrize(
    "text",
    [
        f"Unknown{JSON}",
        f"I will look.Unknown{JSON}",
        f"I will lookRead{JSON}",
        f"Read{JSON}Unknown{JSON}",
        f"Read{JSON}Read{{",
        "thought\nHmm.call:Read{path:a,n:1}",
        f"analysisHmm.assistantcommentary to=functions.Unknown json{JSON}",
        f"{CHANNELS}analysis to=python code<|message|>print(1)<|call|>",
        '[Unknown(path="a")]',
        '[Read(path=open("a"))]',
    ],
)
def test_an_uncertain_call_is_unparsed_and_no_answer(text):
    assert reasons(text) == {"unparsed_call"}


def test_a_word_between_tags_is_a_call_only_if_it_is_offered():
    assert calls(parsed("<tool_call>Task\n</tool_call>")) == [("Task", {})]
    assert not parsed("Qwen writes <tool_call>JSON</tool_call> for a call.").tool_calls
    assert not parsed("It stands between <tool_call> and </tool_call>.").tool_calls


def test_a_name_may_end_like_a_marker():
    assert calls(parsed("commentary to=functions.to_json json{}")) == [("to_json", {})]


@pytest.mark.parametrize(
    "text",
    [
        'Write `Read{"path": "a"}` or\n```\n[TOOL_CALLS]Read[ARGS]{}\n```',
        'It returns Task{} or map[string]int{"a": 1}',
        'c.JSON(200, gin.H{"a": 1})',
        "[Read](docs/read.md) explains \\frac{1}{2}",
        "[dict(a=n) for n in x] is a list.",
        "analysis of the final commentary",
        "It was <s>wrong</s>",
        "Qwen ends with <|im_end|> as a rule.",
    ],
)
def test_an_answer_stays_an_answer(text):
    for end in ("", "<|im_end|>\n", "</s>", "<|eot_id|><|end_of_text|>"):
        assert (parsed(text + end).content, reasons(text + end), call_syntax(text + end)) == (text, set(), None)


def test_the_channels_of_an_answer():
    text = f"{CHANNELS}final<|message|>Done.<|return|>"
    for message in (parsed(text), parsed(SPECIAL.sub("", text))):
        assert (message.reasoning, message.content) == ("Hmm.", "Done.")


@given(
    st.sampled_from(WRITTEN), st.integers(0, 200), st.integers(0, 9), st.sampled_from(["", "\ud83d", "\0", "{", "\\"])
)
def test_damage_never_raises(written, place, length, put):
    text = written[1][:place] + put + written[1][place + length :]
    message = parsed(text)
    assert message.tool_calls or call_syntax(text) is None or opened_calls(message.content)


def test_a_model_that_loops_takes_linear_time():
    pieces = [" ", "[", "a{", 'a{"', "json", "-", "1+", "</s> ", "functions.", "call:", "assistant", "<arg_key>", ","]
    for number, (_, text) in enumerate(WRITTEN):
        for piece in pieces[number % 3 :: 3]:
            place = text.rindex("path")
            start = time.process_time()
            parsed(text[:place] + piece * 20_000 + text[place:])
            parsed(piece * 20_000 + text)
            assert time.process_time() - start < 1, (text, piece)
