import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import DEMO, call, lines, save, shared, tool, trajectory

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer, chat_response

A = call("Read", path="a")


def reads(request):
    return {"tool_calls": [A]}


def asked(server):
    return [request["messages"][-1]["content"] for request in server.requests]


def test_steps_go_out_in_order_with_the_history_and_no_reasoning(tmp_path):
    thought = {"content": "Hi.", "reasoning_content": "private"}
    data = save(tmp_path / "d.jsonl", [trajectory("x", thought, "b"), trajectory("y", [A], "d")])
    with ScriptedServer(reads) as server:
        ae.evaluate(data, ae.Endpoint("m", server.url, seed=7, extra_body={"top_p": 0.5}), concurrency=1)
    assert asked(server) == ["x 0", "x 1", "y 0", "y 1"]
    assert "private" not in json.dumps(server.requests)
    assert {"temperature": 0, "max_tokens": 1024, "seed": 7, "top_p": 0.5}.items() <= server.requests[0].items()


def test_a_messy_history_is_sent_valid(tmp_path):
    row = trajectory("t", [call("Status", ""), call("Read", "{oops")], [A], "Done.")
    del row["messages"][3]
    with ScriptedServer(reads) as server:
        run = ae.evaluate(save(tmp_path / "d.jsonl", [row]), ae.Endpoint("m", server.url), concurrency=1)
    history = server.requests[-1]["messages"]
    calls = [one for message in history for one in message.get("tool_calls", [])]
    assert [one["id"] for one in calls] == [m["tool_call_id"] for m in history if m["role"] == "tool"]
    assert len({one["id"] for one in calls}) == 3
    assert [one["function"]["arguments"] for one in calls[:2]] == ["{}", '{"unparsed_arguments":"{oops"}']
    assert any("Unanswered calls" in warning for warning in run.summary["warnings"])


def test_a_name_with_a_dot_is_aliased_and_mapped_back(tmp_path):
    row = trajectory("t", [call("fs.read")], tools=[tool("fs.read"), tool("fs_read")])
    with ScriptedServer(lambda r: {"tool_calls": [call(r["tools"][0]["function"]["name"])]}) as server:
        run = ae.evaluate(save(tmp_path / "d.jsonl", [row]), ae.Endpoint("m", server.url))
    assert [t["function"]["name"] for t in server.requests[0]["tools"]] == ["fs_read_2", "fs_read"]
    assert run.steps.outcome[0] == "match"


def test_half_an_emoji_loads(tmp_path):
    row = trajectory("t", [A], "Done.")
    row["messages"][2]["content"] = "cut \ud83d"
    assert ae.evaluate(save(tmp_path / "d.jsonl", [row]), ae.Recorded()).summary["steps"]["scored"] == 2


def test_a_step_that_does_not_fit_is_counted_and_not_retried(tmp_path):
    data = save(tmp_path / "d.jsonl", [trajectory("t", "a", "b", "c")])
    too_long = Response(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})
    with ScriptedServer(lambda r: too_long if r["messages"][-1]["content"] == "t 1" else "ok") as server:
        server.models = [{"id": "m", "max_model_len": 4096}]
        for _ in range(2):
            run = ae.evaluate(data, ae.Endpoint("m", server.url), on_overflow="skip")
        assert list(run.steps.status) == ["scored", "context_overflow", "scored"] and len(server.requests) == 3
        server.models, server.answer = [{"id": "m", "max_model_len": 8192}], reads
        assert ae.evaluate(data, ae.Endpoint("m", server.url)).summary["steps"]["scored"] == 3


def test_the_token_count_says_what_was_cut(five_steps):
    replies = iter([("tool_calls", 16), ("length", 16), ("length", 2), ("stop", 15), ("stop", 3)])
    with ScriptedServer(lambda r: chat_response("text", *next(replies))) as server:
        model = ae.Endpoint("m", server.url, output_length=16)
        steps = ae.evaluate(five_steps, model, concurrency=1, on_overflow="skip").steps
    assert list(steps.truncated) == [True, True, False, False, False] and steps.status[2] == "context_overflow"


def test_a_server_that_dies_and_comes_back_on_another_port(five_steps, cli):
    def dies(request):
        if len(first.requests) == 2:
            first.shutdown()
            first.socket.close()
        return reads(request)

    command = ["run", "--data_path", five_steps, "--output_dir", "out", "--served_model", "m", "--concurrency", 1]
    with ScriptedServer(dies) as first:
        stopped = cli(*command, "--endpoint", first.url)
    assert stopped.status == 1 and "same command again to resume" in stopped.err
    assert ae.load_run("out").summary["steps"]["missing"] == 3
    with ScriptedServer(reads) as second:
        assert cli(*command, "--endpoint", second.url).status == 0
    assert asked(second) == ["t 2", "t 3", "t 4"]


def test_an_extended_and_reordered_test_set_costs_only_the_new_steps(tmp_path):
    with ScriptedServer(reads) as server:
        ae.evaluate(save(tmp_path / "d.jsonl", [trajectory("x", [A])]), ae.Endpoint("m", server.url))
        rows = [trajectory("y", [A]), {**trajectory("x", [A], [A]), "id": "renamed"}]
        run = ae.evaluate(save(tmp_path / "d.jsonl", rows), ae.Endpoint("m", server.url), concurrency=1)
    assert asked(server) == ["x 0", "y 0", "x 1"] and list(run.steps.trajectory_id) == ["y", "renamed", "renamed"]


def test_other_settings_are_refused_and_a_failed_overwrite_loses_nothing(five_steps):
    with ScriptedServer(reads) as server:
        before = ae.evaluate(five_steps, ae.Endpoint("m", server.url)).summary
        warmer = ae.Endpoint("m", server.url, temperature=1)
        with pytest.raises(ae.InputError, match=r"temperature.*name=.*overwrite=True"):
            ae.evaluate(five_steps, warmer)
        server.answer = lambda request: Response(401, "no")
        with pytest.raises(ae.InputError, match="refused the key"):
            ae.evaluate(five_steps, warmer, overwrite=True)
    assert ae.load_run("results").summary == before == ae.evaluate().summary


def test_the_api_works_twice_inside_a_running_loop(five_steps):
    async def notebook():
        return [ae.evaluate(five_steps, ae.Endpoint("m", server.url), name=n).summary["rule_check"] for n in "ab"]

    original = asyncio.run
    with ScriptedServer(reads) as server:
        script = ae.evaluate(five_steps, ae.Endpoint("m", server.url)).summary["rule_check"]
        assert asyncio.run(notebook()) == [script, script] and asyncio.run is original


def test_keys_reach_the_server_and_nothing_else(five_steps, cli, monkeypatch):
    monkeypatch.setenv("AGENTEVAL_ENDPOINT_KEY", "sk-very-secret")
    with ScriptedServer(lambda request: Response(400, "bad request by sk-very-secret")) as server:
        done = cli(
            "run", "--data_path", five_steps, "--output_dir", "out", "--endpoint", server.url, "--served_model", "m"
        )
    assert done.status == 1 and server.keys == {"sk-very-secret"}
    mistyped = cli("run", "--output_dir", "out", "--apikey", "sk-very-secret")
    stored = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file()).decode("latin-1")
    assert "sk-very" not in stored + done.out + done.err + mistyped.err


def test_a_moved_folder_is_graded_again_without_the_test_set(five_steps, cli):
    with ScriptedServer(reads) as server:
        before = ae.evaluate(five_steps, ae.Endpoint("m", server.url)).summary
    five_steps.unlink()
    shutil.move("results", "moved")
    assert cli("run", "--output-dir", "moved").status == 0
    assert ae.load_run("moved", "m").summary == before


def test_missing_predictions_are_in_no_denominator(five_steps, tmp_path):
    mine = save(
        tmp_path / "p.jsonl", [{"trajectory_id": "t", "step": s, "message": {"tool_calls": [A]}} for s in (0, 9)]
    )
    summary = ae.evaluate(five_steps, ae.Predictions(mine)).summary
    assert (summary["steps"]["missing"], summary["rule_check"]["tool_call_exact_match_rate"]) == (4, 1)
    assert "t step 9 on line 2" in summary["warnings"][-1]


@pytest.mark.parametrize(
    ("name", "status", "outcome"),
    [
        ("err_context_length", "context_overflow", None),
        ("llamacpp_err_context_length", "context_overflow", None),
        ("tool_call_malformed_json_forced", "scored", "unparsed_call"),
        ("tool_call_truncated", "scored", "truncated"),
        ("llamacpp_tool_call_truncated", "scored", "truncated"),
        ("tool_call_unknown_name_forced", "scored", "invalid_call"),
    ],
)
def test_real_servers_replies(five_steps, name, status, outcome):
    real = json.loads(shared(f"vllm/responses/{name}.json").read_text())
    with ScriptedServer(lambda request: Response(real["status"], real["body"])) as server:
        used = real["body"].get("usage", {}).get("completion_tokens")
        model = ae.Endpoint(
            real["body"].get("model", "m"), server.url, output_length=used if outcome == "truncated" else None
        )
        step = ae.evaluate(five_steps, model).steps.iloc[0]
    assert (step.status, step.outcome) == (status, outcome)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--data_path", "absent.jsonl", "--recorded"], "absent.jsonl"),
        (["--data_path", DEMO], "--model_path"),
        (["--data_path", DEMO, "--recorded", "--eval_type", "nope"], "--eval_type"),
        (["--data_path", DEMO, "--recorded", "--name", "../up"], "--name"),
        (["--data_path", DEMO, "--model_dir", "."], "--model_dir"),
        (["--data_path", DEMO, "--model_path", "./absent"], "no such folder"),
        ([], "--data_path"),
    ],
)
def test_bad_usage_is_named(cli, words, named):
    done = cli("run", "--output_dir", "out", *words)
    assert done.status == 2 and named in done.err


def test_the_module_form_and_a_light_import():
    command = [sys.executable, "-m", "agenteval.run_eval", "--recorded", "--data_path", DEMO, "--output_dir", "out"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert len(lines("out/testset/rule_check_results.jsonl")) == 103
    heavy = (
        "import sys, agenteval.cli.main; sys.exit(bool({'pandas', 'seaborn', 'openai', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", heavy]).returncode == 0


def test_an_address_in_place_of_the_name_is_refused():
    with pytest.raises(ae.InputError, match="The name comes first"):
        ae.Endpoint("http://127.0.0.1:9/v1", "localhost")
