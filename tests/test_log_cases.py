"""A log's own context, sub-agents, and calls that must not get lost."""

import json
from collections import Counter
from pathlib import Path

import pyarrow
import pytest
from helpers import TOOLS, call, lines, save, says, shared, trajectory

import agenteval as ae
from agenteval.formats.messages import read_usage
from agenteval.notices import as_notices
from agenteval.records import Usage

ASK = {"role": "user", "content": "Read a."}
USE = {"type": "tool_use", "id": "t1", "name": "Read", "input": {"file_path": "a"}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}


def read(source, **settings):
    found = list(ae.Dataset(source, **settings).read(notes := Counter()))
    return found, {one.code: one.count for one in as_notices(notes)}


def counts(found):
    steps = [one.messages[one.positions()[number]] for one in found for number in one.chosen()]
    return len(steps), sum(len(step.tool_calls) for step in steps)


def tool_names(one):
    return [tool["function"]["name"] for tool in one.tools]


def history(one, step):
    return "\n".join(message.content for message in one.messages[: one.positions()[step]])


def line(kind, content, **more):
    return {"sessionId": "s", "type": kind, "message": {"content": content, "model": "opus"}, **more}


def item(**payload):
    return {"type": "response_item", "payload": payload}


def test_claude_code_has_its_own_prompt_tools_folder_and_instructions():
    source = shared("data/logs/claude-code-2.1.358.jsonl")
    [one], notes = read(source)
    shape = next(row["shape"] for row in lines(source) if row["type"] == "api-request-shape")
    assert one.messages[0].content == "\n\n".join(block["text"] for block in shape["system"])
    assert [message.role for message in one.messages[:4]] == ["system", "user", "system", "assistant"]
    assert "make check-zebra" in one.messages[1].content and one.messages[1].content.endswith("\nFix a.py")
    assert "working directory: /home/dev/proj" in history(one, 0)
    assert [history(one, step).count("okapi rule") for step in range(5)] == [0, 0, 0, 1, 1]
    assert len(one.tools) == 11 and not one.inferred_tools and "preset_tools" not in notes
    large = [call("Read", file_path="/home/dev/proj/a.py", allow_large=True)]
    assert ae.evaluate(source, lambda *_: says(large))["tool_validity_rate"] == 1


def test_the_snapshots_alone_give_the_same_tools():
    rows = lines(shared("data/logs/claude-code-2.1.358.jsonl"))
    [whole], [bare] = read(rows)[0], read([row for row in rows if not row["type"].startswith("api-request")])[0]
    assert bare.tools == whole.tools and bare.messages[1:] == whole.messages[1:]
    assert bare.messages[0].content.startswith("[text 0d7062, 62 characters]\n\n[text 469950")


def test_a_change_of_tools_holds_only_for_later_steps():
    def snapshot(*names):
        told = {"type": "prompt_snapshot", "systemPrompt": ["S"], "tools": [{"name": name} for name in names]}
        return {"sessionId": "s", "type": "attachment", "attachment": told}

    log = [snapshot("A"), line("user", "a"), line("assistant", "b"), line("user", "c"), snapshot("A", "B")]
    found, _ = read([*log, line("assistant", "d")])
    assert [(tool_names(one), one.chosen()) for one in found] == [(["A"], [0]), (["A", "B"], [1])]


def test_codex_has_its_system_prompt_once_and_its_own_tools():
    [one], _ = read(shared("data/logs/codex-0.177.3.jsonl"))
    assert history(one, 0).count("[text 6e6fec") == 1 and not one.inferred_tools
    assert len(one.tools) == 12 and {"exec", "clock__sleep"} <= set(tool_names(one))


def test_a_compressed_codex_log_is_read_and_a_cut_one_is_refused():
    source = shared("data/formats/codex-rollout.jsonl")
    Path("logs").mkdir()
    packed = pyarrow.compress(source.read_bytes(), "zstd", asbytes=True)
    Path("logs/codex-rollout.jsonl.zst").write_bytes(packed)
    assert read("logs") == read(source)
    Path("logs/codex-rollout.jsonl.zst").write_bytes(packed[:-50])
    with pytest.raises(ae.InputError, match=r"Cannot read .*zst"):
        read("logs")


def test_a_codex_sub_agent_joins_its_session():
    session = "01a2c188-1051-7d72-a496-4bb3075b2e85"
    Path("logs").mkdir()
    for name, source in {
        session: "cli",
        "child": {"subagent": {"thread_spawn": {"parent_thread_id": session}}},
    }.items():
        meta = {"type": "session_meta", "payload": {"id": name, "source": source}}
        save(Path(f"logs/rollout-{name}.jsonl"), [meta, item(**ASK), item(role="assistant", content=name)])
    assert [one.group for one in read("logs")[0]] == [f"rollout-{session}"] * 2


def test_the_real_logs_keep_their_counts_beside_their_sub_agent():
    found, _ = read(shared("data/claude-code"))
    [helper] = [one for one in found if "subagent" in one.metadata]
    sessions = [one for one in found if one is not helper]
    assert counts(sessions) == (422, 398)  # One more assistant message is empty.
    assert counts([helper])[1] == 21 and "haiku" in helper.model and helper.group in {one.id for one in sessions}


WORK = [line("user", "Find a."), line("assistant", [USE]), line("user", [RESULT])]
START = {"type": "tool_use", "id": "t0", "name": "Task", "input": {"prompt": "Find a."}}
SESSION = [line("user", "Go."), line("assistant", [START])]
PROGRESS = [{"type": "progress", "data": {"type": "agent_progress", "agentId": "a1", "message": row}} for row in WORK]


@pytest.mark.parametrize(
    "inner",
    [
        PROGRESS,
        [row | {"isSidechain": True, "uuid": f"u{n}", "parentUuid": f"u{n - 1}"} for n, row in enumerate(WORK)],
        [row | {"parent_tool_use_id": "t0"} for row in WORK[1:]],
    ],
    ids=["progress", "sidechain", "stream"],
)
def test_a_sub_agent_inside_its_sessions_log(inner):
    (main, helper), _ = read([*SESSION, *inner])
    assert main == read(SESSION)[0][0] and helper.group == main.group
    assert [message.content for message in helper.messages] == ["Find a.", "", "ok"]


def test_a_sub_agents_own_file_replaces_its_copy_in_the_session():
    Path("logs/s/subagents").mkdir(parents=True)
    save(Path("logs/s.jsonl"), [*SESSION, *PROGRESS])
    whole = [
        WORK[0],
        line("assistant", [{"type": "text", "text": "I look."}, USE]),
        WORK[2],
        line("assistant", "Here."),
    ]
    save(Path("logs/s/subagents/agent-a1.jsonl"), [row | {"isSidechain": True, "agentId": "a1"} for row in whole])
    found, _ = read("logs")
    assert [(one.id, one.group) for one in found] == [("agent-a1", "s"), ("s", "s")] and counts(found) == (3, 2)


def test_terminus_commands_are_calls():
    source = shared("data/logs/terminus-2-raw.atif.json")
    [one], _ = read(source)
    assert counts([one]) == (3, 3) and one.messages[1].calls[0].arguments["keystrokes"] == "mkdir test_dir\n"
    assert ae.evaluate(source, lambda *_: says("I like turtles."))["action_score"] == 0
    written = json.dumps({"commands": [{"keystrokes": "mkdir test_dir\n", "duration": 0.1}]})
    assert ae.evaluate(source, lambda *_: says(written), overwrite=True).steps.action_score[0] == 1


def test_harbors_steps_of_one_reply_are_joined():
    [one], _ = read(shared("data/logs/harbor-claude-code.atif.json"))
    assert counts([one]) == (4, 3) and "Executed Bash" not in history(one, 3)


def test_iflow_is_refused_as_a_whole():
    source = shared("data/logs/iflow.jsonl")
    with pytest.raises(ae.InputError, match=r"iflow: .*not supported.*style of Claude Code.*callId"):
        read(source)
    assert read(source, skip_bad_lines=True) == ([], {"bad_lines": 1})


def chat(reply, after=None, **more):
    after = [{"role": "user", "content": after}] if isinstance(after, str) else [after] if after else []
    return [{"messages": [ASK, says(reply), *after], **more}]


OBSERVED = {"source": "agent", "message": "do seen", "observation": {"results": [{"content": "ok"}]}}


@pytest.mark.parametrize(
    "rows",
    [
        chat({"content": "", "toolCalls": [{"name": "seen"}]}),
        chat({"content": "", "additional_kwargs": {"tool_calls": [{"id": "seen"}]}}),
        chat({"parts": [{"functionCall": {"name": "seen"}}]}),
        chat({"content": [{"toolUse": {"name": "seen"}}]}),
        chat({"content": [{"type": "tool-call", "toolName": "seen"}]}),
        chat({"content": "", "action": {"tool": "seen", "args": {}}}),
        chat("Done.", tool_calls=[{"name": "seen"}]),
        chat('[TOOL_CALLS]seen[ARGS]{"a": 1'),
        chat('<function_calls>\n<invoke name="seen">'),
        chat('<functioncall> {"name": "seen"}'),
        chat("Thought: x\nAction: seen\nAction Input: a"),
        chat("<execute_bash>\nseen\n</execute_bash>"),
        chat("<seen><path>a</path></seen>", "[seen for 'a'] Result:\nok"),
        chat("```py\nseen()\n```", "Observation: ok"),
        chat("RUN seen", {"role": "tool", "content": "ok"}),
        chat('[Read("seen")]', tools=TOOLS),
        chat('{"name": "Read", "input": {"path": "seen"}}', tools=TOOLS),
        [{"schema_version": "ATIF-v1.5", "steps": [OBSERVED]}],
        [item(**ASK), item(type="teleport_call", to="seen"), item(role="assistant", content="Done.")],
        [line("user", "a"), {"type": "tool_use", "tool_name": "seen"}, line("assistant", "Done.")],
    ],
    ids=range(20),
)
def test_calls_that_are_not_read_are_refused_with_what_was_seen(rows):
    with pytest.raises(ae.InputError, match=r"tool calls in a form that is not supported.*seen.*reader\.py"):
        read(rows)


@pytest.mark.parametrize(
    "rows",
    [
        chat("Try:\n```bash\nls\n```", "Thanks."),
        chat("Qwen puts <tool_call> tags around a call, and Mistral writes [TOOL_CALLS] first."),
        chat("ReAct looks like this:\n```\nAction: search\nAction Input: cats\n```"),
        chat('{"name": "weather", "parameters": {"type": "object"}}'),
        chat("Plants need light.", "Observation: mine grow in the dark."),
        chat("Read the manual.\nRead (if you can) the source.", tools=TOOLS),
        chat({"content": "Hi.", "name": "Ada", "tool_calls": [], "function_call": None, "action": "greet"}),
        chat({"content": [{"type": "server_tool_use", "name": "web_search", "input": {}}]}),
        chat("Hi.", tool_calls=0),
        [item(**ASK), item(type="web_search_call", action={}), item(role="assistant", content="Done.")],
    ],
    ids=range(10),
)
def test_chat_without_calls_is_not_refused(rows):
    assert counts(read(rows)[0]) == (1, 0)


def test_a_built_in_tools_call_is_read():
    made = item(type="shell_call", call_id="c", action={"commands": ["ls"]})
    [one], _ = read([item(**ASK), made, item(type="shell_call_output", call_id="c", output="a")])
    assert [(one.name, one.arguments) for one in one.messages[1].calls] == [("shell", {"commands": ["ls"]})]


def test_a_call_logged_twice_is_one_and_a_masked_turn_is_history():
    twice = [{"type": "assistant", "message": {"id": "m", "content": [USE]}}] * 2
    for rows in ([line("user", "a"), *twice], chat({"content": [USE, USE]})):
        found, notes = read(rows)
        assert counts(found) == (1, 1) and notes["repeated_calls"] == 1
    [one], _ = read([trajectory("t", {"content": "No.", "loss_mask": 0}, {"content": "Yes.", "loss_mask": 1})])
    assert one.steps == [1]


@pytest.mark.parametrize("counter", ["functions.BashOutput:{}", "call_BashOutputReader_{}", "call_{:024}"])
def test_steps_with_different_histories_are_not_merged_on_a_counter(counter):
    def row(name):
        messages = [{"role": "user", "content": f"Task {name}"}]
        for number in range(4):
            made = call("BashOutput", id="1") | {"id": counter.format(number)}
            messages += [says([made]), {"role": "tool", "tool_call_id": made["id"], "content": f"{name} {number}"}]
        return {"id": str(name), "messages": messages}

    found, _ = read([row(name) for name in range(30)])
    assert counts(found) == (120, 120) and len({one.group or one.id for one in found}) == 30


def test_other_models_steps_are_history():
    models = ["haiku", "opus", "haiku", "opus"]
    steps = [{"source": "agent", "message": f"Step {n}.", "model_name": model} for n, model in enumerate(models)]
    atif = {"schema_version": "ATIF-v1.5", "agent": {"model_name": "haiku"}, "steps": steps}
    plain = trajectory("t", *({"content": "Hi.", "model": model} for model in models))
    log = [{"sessionId": "s", "type": "assistant", "message": {"content": "Hi.", "model": model}} for model in models]
    for rows in ([atif], [plain], log):
        [one], notes = read(rows, reference_model="opus")
        assert (one.steps, one.model, len(one.positions()), notes["other_model_steps"]) == ([1, 3], "opus", 4, 2)
    [whole], _ = read([plain])
    assert (whole.steps, whole.metadata) == (None, {})


def test_numbers_as_text_are_read_or_their_field_is_named():
    assert read_usage({"prompt_tokens": "1200", "completion_tokens": "7", "cached_tokens": "n/a"}) == Usage(1200, 7)
    with pytest.raises(ae.InputError, match=r"test_timeout is a number .* not '1200'"):
        ae.Task("t", "Fix it.", files={"a.py": ""}, test_command="true", test_timeout="1200")
