"""The likelihood on a real vLLM with SmolLM2-135M: against transformers, and under real chat templates."""

import os
from dataclasses import replace

import numpy as np
import pytest
from helpers import call, in_vllms_python, lines, need, program, says, shared, tool

import agenteval as ae
from agenteval.resources import CONFIGS

MODEL, CHATML = "HuggingFaceTB/SmolLM2-135M-Instruct", CONFIGS / "chatml-tools.jinja"
TOOLS = [tool("Read", ["path"], limit={"type": "integer"}), tool("Edit", ["old", "new"], every={"type": "boolean"})]
for definition in TOOLS:
    definition["function"] = {"name": "", "description": "Works on a file."} | definition["function"]  # vLLM's order.
MESSAGES = [
    {"role": "system", "content": "Be careful."},
    {"role": "user", "content": "Read 1 line of 说明.md"},
    says([call("Read", path="说明.md", limit=1)]) | {"content": "I will Read 说明.md.", "reasoning": "Read, 1 line."},
    {"role": "tool", "tool_call_id": "c1", "content": "1→你好"},
    says([call("Read", path="a.py"), call("Read", path="b.py") | {"id": "c2"}]),
    {"role": "tool", "tool_call_id": "c1", "content": "x = 1"},
    {"role": "tool", "tool_call_id": "c2", "content": "x = 2"},
    says("They differ."),
    {"role": "user", "content": "Fix it."},
    says([call("Edit", old='x = "1"\n', new="\tx = '𝔘'\\n", every=True)]) | {"reasoning": "x = 1 is wrong."},
    {"role": "tool", "tool_call_id": "c1", "content": "ok"},
]
DATA = [{"id": "t", "tools": TOOLS, "messages": MESSAGES}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need(os.environ.get("AGENTEVAL_TEST_VLLM"), "set AGENTEVAL_TEST_VLLM=1 to start a real vLLM")
    program("vllm")
    arguments = "--enforce-eager --dtype float32 --trust-request-chat-template"
    model = ae.Checkpoint(MODEL, chat_template=CHATML, vllm_args=arguments, max_model_len=2048)
    with ae.serve(model, tmp_path_factory.mktemp("logs") / "vllm.log") as up:
        yield up


def test_it_agrees_with_a_plain_forward_pass(server):
    run = ae.evaluate(DATA, server, eval_type="likelihood")
    ours = run.steps[["likelihood.call_token_accuracy", "likelihood.call_bits_per_byte"]].dropna().to_numpy(float)
    given = {"model": MODEL, "messages": MESSAGES, "tools": TOOLS, "template": CHATML.read_text()}
    assert ours == pytest.approx(np.array(in_vllms_python("forward_pass.py", given)), rel=1e-3)
    assert run["likelihood"]["requests"] == 1


def test_the_calls_are_found_under_each_real_template(server):
    wanted = [["Read", "说明.md", "1"], ["Read", "a.py", "Read", "b.py"], ["Edit", "x = ", "x = ", "𝔘", "rue"]]
    passes = {}
    for path in sorted(shared("data/templates").glob("*.jinja")):
        model = replace(server, extra_body={"chat_template": path.read_text()})
        if path.stem == "deepseek-v3.1-original":  # vLLM hands it arguments as a dict, on which it fails.
            with pytest.raises(ae.InputError, match=r"cannot give the likelihood.*concatenate"):
                ae.evaluate(DATA, model, name=path.stem, eval_type="likelihood")
            continue
        run = ae.evaluate(DATA, model, name=path.stem, eval_type="likelihood")
        stored = {line["key"]: line for line in lines(f"results/{path.stem}/likelihood.jsonl")}
        passes[path.stem] = run["likelihood"]["requests"]
        for key, leaves in zip(run.steps.key[run.steps.reference_calls > 0], wanted, strict=True):
            if path.stem == "gpt-oss" and leaves is wanted[1]:  # It writes only the first of parallel calls.
                assert "leaves out" in stored[key]["error"]
                continue
            scored = "".join(text for text, logprob, _ in stored[key]["tokens"] if logprob is not None)
            assert all(scored.count(leaf) == leaves.count(leaf) for leaf in leaves), (path.stem, scored)
            assert len(scored.encode()) <= stored[key]["size"] + 20 and not {"path", "will"} & set(scored.split('"'))
    once = "devstral-2507-unsloth kimi-k2-original llama3.1 qwen2.5 qwen3-coder qwen3-instruct-2507 seed-oss".split()
    assert passes == {name: 1 if name in once else 2 for name in passes} and len(passes) == 16
