"""Small builders shared by the tests."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from agenteval.errors import InputError
from agenteval.resources import CONFIGS, DATA
from agenteval.tasks.sandbox import require_sandbox

DEMO = DATA / "demo/testset.jsonl"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def tool(name, required=(), **properties):
    schema = {
        "type": "object",
        "properties": {**dict.fromkeys(required, STRING), **properties},
        "required": [*required],
    }
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = [
    tool("Read", ["path"], offset=INTEGER, limit=INTEGER),
    tool("Bash", ["command"], description=STRING),
    tool("Edit", ["old"], replace_all={"type": "boolean", "default": False}),
    tool("Status"),
]


def call(name, raw=None, /, **arguments):
    text = json.dumps(arguments) if raw is None else raw
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": text}}


def says(content):
    """An assistant message: a text, a list of calls, or a whole message."""
    if isinstance(content, dict):
        return {"role": "assistant", **content}
    return {"role": "assistant", **({"tool_calls": content} if isinstance(content, list) else {"content": content})}


def trajectory(name, *steps, tools=TOOLS, **more):
    """A trajectory in which step N follows the user message `NAME N`."""
    messages = []
    for number, step in enumerate(steps):
        messages += [{"role": "user", "content": f"{name} {number}"}, says(step)]
        if isinstance(step, list):
            messages += [{"role": "tool", "tool_call_id": one["id"], "content": "ok"} for one in step]
    return {"id": name, "tools": tools, "messages": messages, **more}


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def need(available, reason):
    """Skip where something is absent, except in CI, which must have everything."""
    if not available:
        (pytest.fail if os.environ.get("AGENTEVAL_CI") else pytest.skip)(reason)


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    need(found, f"needs {name}")
    return found


def shared(name):
    """Real data from beside the clone. The test skips if that whole folder is absent, and fails if only this is."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    assert (folder / name).exists(), f"../shared has no {name}"
    return folder / name


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


TEMPLATE = (CONFIGS / "chatml-tools.jinja").read_text()


def checkpoint(folder, weights=b"12345678", template=TEMPLATE, **config):
    """A folder that looks like a checkpoint. `weights` is 8 bytes, or fewer for a half-written file."""
    folder.mkdir(parents=True, exist_ok=True)
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + weights)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "max_position_embeddings": 8192, **config}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    return folder


def install_fake_vllm(folder, monkeypatch):
    """Puts a stand-in for `vllm` in a new folder on the PATH, and gives what it records."""
    folder.mkdir()
    script = Path(__file__).with_name("fake_vllm.py")
    (folder / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "{folder}" "$@"\n')
    (folder / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def recorded(name):
        return lambda: lines(folder / name) if (folder / name).exists() else []

    return SimpleNamespace(folder=folder, starts=recorded("starts.jsonl"), requests=recorded("requests.jsonl"))


def verdict(score, reason="Scripted.", **scores):
    """A judge's reply that gives every default dimension this score."""
    names = "intent_alignment action_validity task_achievement execution_completeness efficiency".split()
    return json.dumps({"reason": reason, **dict.fromkeys(names, score), **scores})


def sandbox():
    try:
        require_sandbox()
    except InputError:
        need(False, "needs a working bubblewrap sandbox")


def plays(*replies):
    """A scripted model that gives its Nth reply at step N, and repeats the last."""
    return lambda request: says(
        replies[min(sum(m["role"] == "assistant" for m in request["messages"]), len(replies) - 1)]
    )


def in_vllms_python(script, given, python=None):
    """Runs a script of this folder where vLLM and transformers are installed. JSON goes in and comes out."""
    need(os.environ.get("AGENTEVAL_TEST_VLLM"), "set AGENTEVAL_TEST_VLLM=1 to use a real vLLM")
    folder = Path(program("vllm")).parent
    python = python or next(path for path in (folder.parent / "env/bin/python", folder / "python") if path.exists())
    quiet = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    Path("given.json").write_text(json.dumps(given))
    subprocess.run(
        [python, Path(__file__).parent / "outside" / script, "given.json", "got.json"],
        check=True,
        env=os.environ | quiet,
    )
    return json.loads(Path("got.json").read_text())
