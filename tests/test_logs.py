"""Agents' logs: each kind's counts, its pitfalls, and copies."""

import json
import re
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from helpers import TOOLS, call, lines, save, says, shared, trajectory

import agenteval as ae
from agenteval.formats.messages import read_call

COUNTS = {
    "claude-code-queued.jsonl": (14, 13),
    "claude-code-copies": (6, 3),
    "claude-code-glued.jsonl": (7, 5),
    "litellm-requests": (6, 6),
    "calls-in-text.json": (4, 4),
    "llamafactory-v1.jsonl": (111, 68),  # One more assistant message is empty.
    "swe-agent.traj": (5, 5),
    "mini-swe-agent.traj.json": (10, 10),
    "openhands.json": (5, 4),
    "tau-bench.json": (31, 15),
    "tau-bench.parquet": (31, 15),
    "pi.jsonl": (5, 4),
    "opencode.json": (5, 4),
    "harbor-claude-code.atif.json": (4, 3),
    "claude-code-2.1.358.jsonl": (5, 5),
    "codex-0.177.3.jsonl": (3, 2),
}
ASK, READ = {"role": "user", "content": "Read a."}, call("Read", path="a")


def steps_of(source, **settings):
    return [t.messages[t.positions()[n]] for t in ae.load_trajectories(source, **settings) for n in t.chosen()]


def calls_of(source, **settings):
    return [[(c.name, c.arguments) for c in map(read_call, step.tool_calls)] for step in steps_of(source, **settings)]


def texts(one):
    return [message.content for message in one.messages]


@pytest.mark.parametrize("name", COUNTS)
def test_a_real_log_gives_its_counts_and_is_its_own_best_candidate(cli, name):
    source = shared(f"data/logs/{name}")
    read, steps = ae.load_trajectories(source), steps_of(source)
    assert (len(steps), sum(len(step.tool_calls) for step in steps)) == COUNTS[name]
    assert all(message.content for one in read for message in one.messages if message.role == "user")
    assert cli("convert", source, "--output", "ours.jsonl").status == 0 and ae.load_trajectories("ours.jsonl") == read
    run = ae.evaluate(source, ae.Recorded())
    assert run["tool_validity_rate"] > 0.98 and not any("in histories" in text for text in run.summary["warnings"])


@pytest.mark.parametrize("name", [name for name in COUNTS if "." in name])
def test_a_saved_copy_reads_the_same(name):
    source, folder = shared(f"data/logs/{name}"), Path("saved")
    folder.mkdir()
    data = source.read_bytes()
    if not name.endswith("parquet"):
        data = b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n\r\n")
    (folder / f"{source.stem}{source.suffix.upper()}").write_bytes(data)
    read = [[(one.messages, one.tools, one.steps) for one in ae.load_trajectories(path)] for path in (folder, source)]
    assert read[0] == read[1]


def test_arrows_padding_is_ignored_however_it_arrives():
    source = shared("data/logs/tau-bench.parquet")
    frame = pd.read_parquet(source)
    frame.to_json("dumped.jsonl", orient="records", lines=True)
    assert calls_of(source) == calls_of(frame) == calls_of("dumped.jsonl") == calls_of(source.with_suffix(".json"))
    meant = {"function": {"name": "Read", "arguments": {"path": "a", "limit": None}}}
    assert calls_of([{"tools": TOOLS, "messages": [ASK, says([meant])]}]) == [[("Read", {"path": "a", "limit": None})]]
    padded = {"name": "Read", "parameters": {"properties": {"path": {"type": "string", "enum": None}, "old": None}}}
    [read] = ae.load_trajectories([{"tools": [padded], "messages": [ASK, says([READ])]}])
    assert read.tools[0]["function"]["parameters"] == {"properties": {"path": {"type": "string"}}}


def claude(kind, content):
    return {"sessionId": "s", "type": kind, "message": {"content": content}}


def queue(operation, content=None):
    return {"sessionId": "s", "type": "queue-operation", "operation": operation, "content": content}


ATTACHED = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": [{"type": "text", "text": "Q"}]}}


@pytest.mark.parametrize(
    ("between", "seen"),
    [
        ([queue("remove")], 1),
        ([queue("remove"), ATTACHED], 1),
        ([ATTACHED, claude("assistant", "c"), queue("remove")], 1),
        ([queue("dequeue"), claude("user", "Q")], 1),
        ([queue("popAll", "Q")], 0),
        ([], 0),
    ],
)
def test_a_queued_prompt_is_in_the_history_once(between, seen):
    log = [claude("user", "a"), queue("enqueue", "Q"), claude("assistant", "b"), *between, claude("assistant", "d")]
    [read] = ae.load_trajectories(log)
    assert texts(read).count("Q") == seen and texts(read)[:2] == ["a", "b"] and texts(read)[-1] == "d"


def test_a_turn_that_codex_rolled_back_leaves_later_histories():
    def item(role, text):
        return {"type": "response_item", "payload": {"type": "message", "role": role, "content": text}}

    undo = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    talk = [("user", "a"), ("assistant", "b"), ("user", "oops"), ("assistant", "c"), ("user", "<turn_aborted>x")]
    _, later = ae.load_trajectories([*(item(*one) for one in talk), undo, item("user", "d"), item("assistant", "e")])
    assert (texts(later), later.steps) == (["a", "b", "d", "e"], [1])


def test_pi_follows_compactions():
    def entry(name, parent, role):
        return {"type": "message", "id": name, "parentId": parent, "message": {"role": role, "content": name}}

    talk = [entry("a", None, "user"), entry("b", "a", "assistant"), entry("c", "b", "user")]
    short = {"type": "compaction", "id": "x", "parentId": "c", "summary": "S", "firstKeptEntryId": "c"}
    read = ae.load_trajectories([{"type": "session", "cwd": "/"}, *talk, short, entry("d", "x", "assistant")])
    assert list(map(texts, read)) == [["a", "b", "c"], ["S", "c", "d"]]


def test_an_openhands_sdk_session_with_a_file_for_each_event():
    def action(name, reply):
        made = {"id": name, "name": "terminal", "arguments": json.dumps({"command": name})}
        return {"kind": "ActionEvent", "id": name, "tool_call": made, "llm_response_id": reply}

    def result(name):
        return {"kind": "ObservationEvent", "id": f"{name}!", "tool_call_id": name, "observation": {"output": "ok"}}

    asked = {
        "kind": "MessageEvent",
        "id": "u",
        "llm_message": {"role": "user", "content": [{"type": "text", "text": "Go"}]},
    }
    forget = {"kind": "Condensation", "forgotten_event_ids": ["ls", "pwd", "ls!", "pwd!"], "summary": "S"}
    events = [asked, action("ls", "1"), action("pwd", "1"), result("ls"), result("pwd"), forget, action("w", "2")]
    Path("session/events").mkdir(parents=True)
    for number, event in enumerate(events):
        save(Path(f"session/events/event-{number:05}-ab.json"), [event | {"source": "agent"}])
    assert [[arguments["command"] for _, arguments in step] for step in calls_of("session")] == [["ls", "pwd"], ["w"]]
    assert texts(ae.load_trajectories("session")[1]) == ["Go", "S", ""]


HERMES = '{"name": "Read", "arguments": {"path": "a"}}'


@pytest.mark.parametrize(
    ("text", "result", "calls"),
    [
        (f"<tool_call>{HERMES}</tool_call>", "<tool_response>ok</tool_response>", [READ]),
        (f"<tool_call>[{HERMES}, {HERMES}]</tool_call>", "<tool_response>ok</tool_response>\n" * 2, [READ, READ]),
        ("<function=Read>\n<parameter=limit>3</parameter>\n</function>", "ok", [call("Read", limit=3)]),
        ("Look.\n```bash\nls\n```", "<returncode>0</returncode>", [call("bash", command="ls")]),
        ("Look.\n```\nopen a\n```", "1: x\nbash-$", [call("bash", command="open a")]),
    ],
)
def test_a_call_in_the_references_text_is_matched_by_a_call_or_by_that_text(text, result, calls):
    row = {"id": "t", "messages": [ASK, says(text), {"role": "user", "content": result}]}
    row["tools"] = TOOLS if "Read" in text else None
    assert [message.role for message in ae.load_trajectories([row])[0].messages[2:]] == ["tool"] * len(calls)
    for reply in (calls, text):
        run = ae.evaluate([row], lambda *_, reply=reply: says(reply), overwrite=True)
        assert run["tool_call_exact_match_rate"] == 1


def test_advice_in_a_fence_and_a_call_that_nothing_ran_stay_text():
    assert calls_of([trajectory("t", "Try:\n```bash\nls\n```", "Good.")]) == [[], []]
    assert calls_of([trajectory("t", [READ], f"<tool_call>{HERMES}</tool_call>")])[1] == []


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, says({"content": "No.", "weight": 0}), ASK, says([READ])]},
        {"messages": [ASK, says({"content": "No.", "loss": False}), ASK, {"role": "tool_call", "content": HERMES}]},
        {"messages": [ASK, {"role": "function_call", "content": HERMES}, {"role": "observation", "content": "ok"}]},
        {"messages": [json.dumps(ASK), {"role": "assistant", "tool_calls": json.dumps([READ])}]},
        {"prompt": [ASK, says("No."), ASK], "completion": [says([READ])]},
        {"conversation": [{"human": "Read a.", "assistant": f"<tool_call>{HERMES}</tool_call>"}]},
        {"messages": [ASK], "response": {"choices": [{"message": says([READ])}]}, "api_key": "sk-secret"},
        {
            "request": {"headers": {"x-api-key": "sk-secret"}, "body": json.dumps({"system": "s", "messages": [ASK]})},
            "response": {"body": says({"content": [{"type": "tool_use", "name": "Read", "input": {"path": "a"}}]})},
        },
        {
            "schema_version": "ATIF-v1.7",
            "steps": [
                {"source": "agent", "message": "Copied.", "is_copied_context": True},
                {"source": "agent", "message": "Scripted.", "llm_call_count": 0},
                {"source": "agent", "tool_calls": [{"function_name": "Read", "arguments": {"path": "a"}}]},
            ],
        },
    ],
    ids=range(9),
)
def test_a_row_whose_one_step_is_a_read(row):
    assert calls_of([row]) == [[("Read", {"path": "a"})]]
    assert "sk-secret" not in str(ae.load_trajectories([row])[0].metadata)


def test_text_that_has_no_place_is_counted(capsys):
    ae.load_trajectories(
        [{"messages": [{"role": "user", "body": "Hi"}, says({"content": [{"type": "text", "t": "x"}]})]}]
    )
    assert "'body' is left out: 1" in (said := capsys.readouterr().err) and "unknown key, left out: 1" in said


def test_copies_prefixes_and_forks_count_once_in_any_order(cli):
    whole = lines(shared("data/opus-testset.jsonl"))[0]
    places = [place for place, message in enumerate(whole["messages"]) if message["role"] == "assistant"]
    rows = [whole | {"id": str(n), "messages": whole["messages"][: place + 1]} for n, place in enumerate(places)]
    rows.append(whole | {"id": "fork", "messages": [*whole["messages"][: places[3]], says("Another way.")]})
    timed = [{"role": "system", "content": "It is 11:05."}, *whole["messages"][: places[5] + 1]]
    rows.append(whole | {"id": "timed", "messages": timed})
    for order in (rows, rows[::-1]):
        said = cli("inspect", save(Path("a.jsonl"), order)).out
        assert f"2 trajectories in 1 independent group, {len(places) + 1} steps" in said
        assert f"Duplicate trajectories, merged into another: {len(places)}." in said
    assert len(steps_of(rows[:-2], steps="last")) == len(places)
    assert len(ae.Dataset(rows, keep_copies=True)) == len(rows)


def test_trials_and_a_shared_greeting_are_no_copies():
    rows = [trajectory("t", "Hi.", [call("Read", path=path)]) | {"id": path} for path in "ab"]
    assert [(one.steps, one.group) for one in ae.load_trajectories(rows)] == [(None, None)] * 2
    assert len(steps_of([rows[0] | {"id": str(trial), "trial": trial} for trial in range(3)])) == 6


def test_an_unknown_file_says_what_it_saw_and_takes_a_reader(cli):
    Path("logs").mkdir()
    save(Path("logs/a.jsonl"), [{"问": "几点？", "答": "十一点。"}, {"问": "", "答": ""}])
    for source in ("logs", "logs/a.jsonl"):
        assert re.search("keys 问, 答.*sharegpt.*--format reader.py:read", cli("inspect", source).err)
    reader = (
        "[{'role': 'user', 'content': row['问']}, {'role': 'assistant', 'content': row['答']}] if row['问'] else None"
    )
    Path("reader.py").write_text(f"def read(row):\n    return {reader}")
    said = cli("inspect", "logs", "--format", "reader.py:read").out
    assert "1 step (" in said and "your reader skipped: 1" in said
    with pytest.raises(ae.InputError, match="line 1: your reader raised KeyError"):
        ae.load_trajectories("logs", format=lambda row: row["x"])


def test_a_binary_file_is_refused_with_its_start_and_what_we_read():
    zipfile.ZipFile("a.xlsx", "w").writestr("a", "b")
    Path("b.parquet").write_bytes(shared("data/logs/tau-bench.parquet").read_bytes()[:-100])
    Path("c.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("d.bin").write_bytes(bytes([7, 0, 0, 0, 0, 0, 200]))
    for name, said in {
        "a.xlsx": "a.xlsx: it starts with b.PK.*JSONL.*Parquet",
        "b.parquet": "damaged Parquet",
        "d.bin": "d.bin: it starts with",
    }.items():
        with pytest.raises(ae.InputError, match=said):
            list(ae.Dataset(name, skip_bad_lines=True).read(Counter()))
    with pytest.raises(ae.InputError, match=r"c\.parquet, line 1.*git-lfs"):
        ae.load_trajectories("c.parquet")


def test_a_task_file_in_capitals(cli):
    Path("task.TOML").write_text('prompt = "Say 4."\nexpected = "4"')
    assert (
        "Would run 1 task,"
        in cli(
            "tasks", "--suite", "task.TOML", "--served_model", "m", "--endpoint", "http://127.0.0.1:9/v1", "--dry_run"
        ).out
    )
