"""The real Harbor, with bubblewrap in place of containers, and a stand-in for agents that need a container."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import program, sandbox

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer

ENVIRONMENT = "--env bubblewrap_environment:Bubblewrap"


def task(name, verifier=None):
    check = f'[ "$(cat /app/word)" = {name} ] && r=1 || r=0; echo "word: $r"; echo $r > /logs/verifier/reward.txt'
    files = {
        "instruction.md": f"Write WORD={name} to /app/word.",
        "task.toml": 'version = "1.0"\n',
        "environment/Dockerfile": "FROM scratch\n",
        "tests/test.sh": f"#!/bin/bash\n{verifier or check}\n",
        "solution/solve.sh": f"#!/bin/bash\necho {name} > /app/word\n",
    }
    for path, text in files.items():
        Path("words", name, path).parent.mkdir(parents=True, exist_ok=True)
        Path("words", name, path).write_text(text)


@pytest.fixture(autouse=True)
def tasks(monkeypatch):
    sandbox(), program("harbor"), program("tmux")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "outside"))
    task("one"), task("two")


def test_the_oracle_and_the_idler_compare_and_errors_stay_apart(cli):
    task("mute", verifier="true")
    flags = ["tasks", "--harbor", "words", "--harbor_args", ENVIRONMENT, "--output_dir", "out", "--trials", 2]
    assert [cli(*flags, "--agent", agent).status for agent in ("oracle", "nop")] == [1, 1]
    oracle, nop = (ae.load_run("out", f"{agent}-words") for agent in ("oracle", "nop"))
    assert (oracle["code_pass_rate"], nop["avg_reward"], oracle["scored"], oracle["error"]) == (1, 0, 4, 2)
    assert "RewardFileNotFoundError" in oracle.attempts.error[0] and oracle["avg_tool_calls"] is None
    assert ae.compare(nop, oracle, metrics="code_pass_rate").iloc[0][["difference", "shared"]].tolist() == [1, 4]
    assert "word: 0" in ae.explore(nop)._browser.page.value and ae.plot([nop, oracle])

    cli(*flags, "--agent", "oracle")
    first, second = sorted(Path("out/oracle-words/harbor").glob("*/job-*"))
    assert [path.name[:4] for path in second.glob("*/")] == ["mute"] * 2

    shutil.copytree(first, "elsewhere")
    next(Path("elsewhere").glob("two*/result.json")).unlink()
    assert cli("tasks", "--harbor_job", "elsewhere", "--output_dir", "out", "--name", "imported").status == 1
    imported = ae.load_run("out", "imported")
    assert (imported["scored"], imported["missing"]) == (3, 1) and ae.compare(nop, imported).shared[0] == 3


def test_an_agent_reaches_the_model_through_the_gateway():
    def model(request):
        commands = [{"keystrokes": "echo one > /app/word\n", "duration": 0.5}] * (len(request["messages"]) == 1)
        return json.dumps({"analysis": "", "plan": "", "commands": commands, "task_complete": not commands})

    arguments = f"{ENVIRONMENT} --ak record_terminal_session=false"
    with ScriptedServer(model) as server:
        server.models = [{"id": "sft-500", "max_model_len": 8192}]
        endpoint = ae.Endpoint("sft-500", server.url, "sk-very-secret", temperature=0.7, extra_body={"top_k": 20})
        ae.run_harbor("words", "terminus-2", endpoint, "out", harbor_args=arguments)
        asked = len(server.requests)
        report = ae.run_harbor("words", "terminus-2", endpoint, "out", harbor_args=arguments)
    assert list(report.attempts.code_pass) == [True, False] and len(server.requests) == asked
    assert server.keys == {"sk-very-secret"} and {request["model"] for request in server.requests} == {"sft-500"}
    assert {(request["temperature"], request["top_k"]) for request in server.requests} == {(0.7, 20)}
    results = [json.loads(path.read_text()) for path in Path("out").glob("*/harbor/*/job-*/*/result.json")]
    assert [one["config"]["agent"]["kwargs"]["model_info"] for one in results] == [{"max_input_tokens": 8192}] * 2
    assert report.attempts.cost_usd.isna().all()
    assert report["avg_prompt_tokens"] > 0 and report["avg_tool_calls"] >= 1
    assert "echo one" in ae.explore(report)._browser.page.value
    assert not any(
        b"sk-" in path.read_bytes().replace(b"task-", b"") for path in Path("out").rglob("*") if path.is_file()
    )


def test_rewards_of_an_agent_that_never_reached_the_model_are_not_its_score():
    with ScriptedServer(lambda request: "unused") as server, pytest.raises(ae.AgentEvalError, match="`harbor_host=`"):
        agent = "bubblewrap_environment:Deaf"
        ae.run_harbor("words", agent, ae.Endpoint("m", server.url), "out", name="deaf", harbor_args=ENVIRONMENT)


@pytest.fixture
def stand_in(monkeypatch):
    """Runs `outside/harbor_stand_in.py` as Harbor. Its agent sends `body` to `route`, at most `tries` times."""
    script = Path("bin/harbor").resolve()
    script.parent.mkdir()
    script.write_text(f"#!{sys.executable} -S\nimport harbor_stand_in\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")

    def run(server, agent="codex", route="responses", body=None, tries=1, failing_exit=True, **settings):
        Path("agent.json").write_text(json.dumps([route, body or {}, tries, failing_exit]))
        return ae.run_harbor("words", agent, ae.Endpoint("m", server.url, **settings), "out", name="run")

    return run


def stored():
    return Path("out/run/run.json").read_text() + Path("out/run/summary.json").read_text()


@pytest.mark.parametrize(
    ("failure", "failing_exit"),
    [
        (None, True),
        (None, False),
        (Response(503, "Down."), True),
        (Response(429, "Busy."), False),
        (Response(400, "Tool calling is off."), True),
        (Response(200, "data: {", {"Content-Length": "999"}), True),
        (Response(200, 'data: {}\n\ndata: {"error": {"message": "The engine is dead."}}\n\n'), False),
    ],
)
def test_a_trial_whose_server_failed_is_an_error_and_is_run_again(stand_in, failure, failing_exit):
    answers = iter(["Done.", failure, "Done."])
    with ScriptedServer(lambda request: next(answers)) as server:
        report = stand_in(server, failing_exit=failing_exit)
        assert list(report.attempts.status) == ["scored", "error"] and "server failed" in report.attempts.error[1]
        assert stand_in(server)["scored"] == 2
    assert [request["task"] for request in server.requests] == ["one", "two", "two"]


def test_a_successful_retry_and_an_overflow_are_scored(stand_in):
    full = Response(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})
    answers = iter([Response(503, "Down."), "Done.", full, full])
    with ScriptedServer(lambda request: next(answers)) as server:
        report = stand_in(server, tries=2)
    assert report["scored"] == 2 and list(report.attempts.stop) == ["answer", "context_overflow"]


@pytest.mark.parametrize(
    ("route", "theirs", "limit"),
    [
        ("chat/completions", "max_completion_tokens", "max_tokens"),
        ("completions", "max_tokens", "max_tokens"),
        ("responses", "max_output_tokens", "max_output_tokens"),
        ("messages", "max_tokens", "max_tokens"),
    ],
)
def test_sampling_reaches_the_model_in_each_api(stand_in, route, theirs, limit):
    with ScriptedServer(lambda request: "Done.") as server:
        settings = {"temperature": 0.7, "seed": 3, "output_length": 99, "extra_body": {"top_k": 20}}
        stand_in(server, route=route, body={"temperature": 1, theirs: 32000}, **settings)
    assert server.requests[0] == {"task": "one", "model": "m", "temperature": 0.7, "seed": 3, limit: 99, "top_k": 20}
    assert "agent_parameter_replaced" in stored() and "context_unknown" in stored()


def test_a_refused_temperature_is_left_out_with_a_notice(stand_in):
    refusal = Response(400, {"error": {"message": "Unsupported value.", "param": "temperature"}})
    with ScriptedServer(lambda request: refusal if "temperature" in request else "Done.") as server:
        report = stand_in(server)
    assert report["scored"] == 2 and len(server.requests) == 3 and "parameter_refused" in stored()


def test_the_agent_is_told_the_context_length_and_it_identifies_the_run_as_sampling_does(stand_in):
    with ScriptedServer(lambda request: "Done.") as server:
        server.models = [{"id": "m", "max_model_len": 32768}]
        stand_in(server, "claude-code", output_length=768)
        assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS=32000" in json.loads(Path("arguments.json").read_text())
        for change in ({"temperature": 1}, {"extra_body": {"top_k": 1}}, {"max_model_len": 4096}):
            with pytest.raises(ae.InputError, match="was made with"):
                stand_in(server, "claude-code", output_length=768, **change)
        server.models = []
        assert stand_in(server, "claude-code", output_length=768)["scored"] == len(server.requests) == 2


def test_an_agent_that_cannot_be_told_the_context_length_gets_a_warning(stand_in):
    with ScriptedServer(lambda request: "Done.") as server:
        stand_in(server, "aider", max_model_len=4096)
    assert "context_not_told" in stored()
