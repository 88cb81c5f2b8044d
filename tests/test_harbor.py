"""The real Harbor, with bubblewrap in place of containers."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import program, sandbox

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer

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
        endpoint = ae.Endpoint("sft-500", server.url, "sk-very-secret")
        ae.run_harbor("words", "terminus-2", endpoint, "out", harbor_args=arguments)
        asked = len(server.requests)
        report = ae.run_harbor("words", "terminus-2", endpoint, "out", harbor_args=arguments)
    assert list(report.attempts.code_pass) == [True, False] and len(server.requests) == asked
    assert server.keys == {"sk-very-secret"} and {request["model"] for request in server.requests} == {"sft-500"}
    assert report["avg_prompt_tokens"] > 0 and report["avg_tool_calls"] >= 1
    assert "echo one" in ae.explore(report)._browser.page.value
    assert not any(
        b"sk-" in path.read_bytes().replace(b"task-", b"") for path in Path("out").rglob("*") if path.is_file()
    )


def test_rewards_of_an_agent_that_never_reached_the_model_are_not_its_score():
    with ScriptedServer(lambda request: "unused") as server, pytest.raises(ae.AgentEvalError, match="`harbor_host=`"):
        agent = "bubblewrap_environment:Deaf"
        ae.run_harbor("words", agent, ae.Endpoint("m", server.url), "out", name="deaf", harbor_args=ENVIRONMENT)
