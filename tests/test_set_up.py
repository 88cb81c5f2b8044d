"""A checkpoint's set-up is tested: its template before vLLM starts, and its parsers by the first replies."""

import json
from pathlib import Path

import pytest
from helpers import TEMPLATE, call, checkpoint, trajectory
from huggingface_hub import hf_hub_download

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.serving.templates import examine, render

READ = [call("Read", path="a.py")]
STEPS = [trajectory("t", *[READ] * 20)]
WRITTEN = '<tool_call>\n{"name": "Read", "arguments": {"path": "a.py"}}\n</tool_call>'
CONTENTS = "{% for message in messages %}{{ message.content }}{% endfor %}"


def writing(text):
    """A template that writes each call as `text`."""
    calls = "{% for call in message.tool_calls or [] %}{% set f = call.function %}" + text + "{% endfor %}"
    return "{{ tools }}{% for message in messages %}<turn>{{ message.content }}" + calls + "{% endfor %}"


# As in vLLM 0.32's parser/deepseek_v41.py and tokenizers/deepseek_v41_encoding.py.
V41 = writing(
    '<｜DSML｜ calls>\n<｜DSML｜ invoke name="{{ f.name }}">\n<｜DSML｜ parameter name="path" string="true">'
    "{{ f.arguments.path }}</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>"
)
V32 = V41.replace("｜ calls", "｜function_calls").replace("｜ ", "｜")
V3 = writing(
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n"
    "```json\n{{ f.arguments | tojson }}\n```<｜tool▁call▁end｜>"
)


@pytest.mark.parametrize(
    ("kind", "template", "parsers"),
    [
        ("mistral", TEMPLATE, ("hermes", None)),
        ("llama", "{# <arg_key> [THINK] <think> #}" + TEMPLATE, ("hermes", None)),
        ("qwen3", TEMPLATE + "{{ '<think></think>' if enable_thinking is false }}", ("hermes", None)),
        ("qwen3", TEMPLATE + "<think>\n", ("hermes", "deepseek_r1")),
        ("llama", V3 + "{{ '<think>' if thinking else '</think>' }}", ("deepseek_v3", "deepseek_v3")),
        ("llama", V32, ("deepseek_v32", None)),
        ("llama", V41, ("deepseek_v41", "deepseek_v41")),
        ("deepseek_v41", V41, ("deepseek_v41", "deepseek_v41")),
        ("deepseek_v41", None, ("deepseek_v41", "deepseek_v41")),
        ("deepseek_v4", CONTENTS, ("deepseek_v4", None)),
        ("mistral3", None, ("mistral", None)),
    ],
    ids=range(11),
)
def test_the_parsers_follow_from_what_the_template_writes(kind, template, parsers):
    origin = ae.Checkpoint(checkpoint(Path("model"), template=template, model_type=kind)).origin()
    assert (origin.settings["tool_call_parser"], origin.settings["reasoning_parser"]) == parsers
    assert [one.code for one in origin.notices] == ["short_context"]


def test_smollm3_gets_its_calls_into_the_history_and_no_reasoning_parser(fake_vllm):
    template = Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")).read_text()
    run = ae.evaluate(STEPS, ae.Checkpoint(checkpoint(Path("model"), template=template, model_type="smollm3")))
    assert "template_repaired" in [one.code for one in run.notices]
    [arguments] = (start["arguments"] for start in fake_vllm.starts())
    assert "hermes" in arguments and "--reasoning-parser" not in arguments
    served = arguments[arguments.index("--chat-template") + 1]
    asked = {"role": "user", "content": "Go."}
    calls = [{"function": {"name": "Read", "arguments": {"path": "a.py"}}}] * 2
    parsed = [asked, {"role": "assistant", "content": "Well.", "tool_calls": calls}]
    written = [asked, {"role": "assistant", "content": f"Well.\n{WRITTEN}\n{WRITTEN}"}]
    for thinking in (False, True):
        assert render(served, parsed, enable_thinking=thinking) == render(template, written, enable_thinking=thinking)
    assert examine(served).notices == ()


@pytest.mark.parametrize(
    ("template", "said"),
    [
        (CONTENTS, "ignores tools"),
        (TEMPLATE.replace("if tools", "if tools and false"), "ignores tools"),
        ("{{ tools }}" + CONTENTS, "leaves the model's earlier calls out"),
        (TEMPLATE.replace("{{ message.content }}", ""), "leaves the results of calls out"),
        (writing("{{ '(' + f.arguments }}"), "fails .* concatenate"),
        ("{% if tools %}", "fails .* end of template"),
        ("{{ messages.pop() }}", "fails .* unsafe"),
        ("{{ tools.__class__.__name__ }}", "fails .* unsafe"),
    ],
    ids=range(8),
)
def test_a_template_that_loses_something_is_refused_before_vllm_starts(fake_vllm, template, said):
    model = ae.Checkpoint(checkpoint(Path("model"), template=template), tool_call_parser="hermes")
    with pytest.raises(ae.InputError, match=f"{said}.*`chat_template=`"):
        ae.evaluate(STEPS, model)
    assert fake_vllm.starts() == []


def test_a_test_set_without_tools_needs_neither_them_nor_a_parser(fake_vllm):
    talk = {"messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]}
    run = ae.evaluate([talk], ae.Checkpoint(checkpoint(Path("model"), template=CONTENTS)))
    assert run.summary["steps"]["scored"] == 1


def replayed(server, **settings):
    return ae.evaluate(STEPS, ae.Endpoint("m", server.url), concurrency=1, **settings)


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (WRITTEN, 'tool_call_parser="hermes"'),
        ("<function=Read><parameter=path>a.py</parameter></function>", 'tool_call_parser="qwen3_coder"'),
        ({"reasoning": WRITTEN}, 'reasoning_parser="none"'),
    ],
)
def test_calls_that_the_parser_missed_stop_a_replay(reply, advice):
    asked = []
    stop = pytest.raises(ae.InputError, match=f"8 of its first 8 replies.*{advice}")
    with ScriptedServer(lambda request: asked.append(request) or reply) as server, stop as raised:
        replayed(server)
    assert len(asked) == 8
    assert ("`parse_text_calls=True`" in str(raised.value)) == isinstance(reply, str)  # It reads no reasoning.


def test_the_same_command_is_stopped_again_until_the_calls_can_be_read():
    with ScriptedServer(lambda request: WRITTEN) as server:
        for _ in range(4):
            with pytest.raises(ae.InputError, match="8 of its first 8 replies"):
                replayed(server)
        assert replayed(server, parse_text_calls=True)["exact_match"] == 1


@pytest.mark.parametrize(
    ("reply", "settings", "score"),
    [
        (WRITTEN, {"parse_text_calls": True}, 1),
        (WRITTEN.replace("}}", "}"), {}, 0),
        (WRITTEN.replace("Read", "Unknown"), {}, 0),
        (json.dumps({"name": "Read", "arguments": {"path": "a.py"}}), {}, 0),
    ],
)
def test_a_run_goes_on_where_the_parser_is_not_at_fault(reply, settings, score):
    with ScriptedServer(lambda request: reply) as server:
        run = replayed(server, **settings)
    assert (run.summary["steps"]["scored"], run["exact_match"]) == (20, score)


def test_tasks_are_refused_and_stopped_alike(fake_vllm):
    tasks = [ae.Task(f"t{number}", "Read a.py.", files={"a.py": ""}) for number in range(3)]
    model = ae.Checkpoint(checkpoint(Path("model"), template=CONTENTS), tool_call_parser="hermes")
    with pytest.raises(ae.InputError, match="ignores tools"):
        ae.run_task_eval(tasks, ae.agent(model), lambda task, attempt: True)

    def unparsed(request):
        return WRITTEN.replace("Read", request["tools"][0]["function"]["name"])

    with ScriptedServer(unparsed) as server, pytest.raises(ae.InputError, match=r"tool calls.*=True`.$"):
        ae.run_task_eval(tasks, ae.agent(ae.Endpoint("m", server.url), max_steps=4), lambda task, attempt: True)
