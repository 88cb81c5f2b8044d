"""Logs and training data as users have them."""

import gzip
import json
import random
import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from helpers import DEMO, TOOLS, call, lines, save, shared, tool, trajectory
from hypothesis import given
from hypothesis import strategies as st

import agenteval as ae
from agenteval.evaluator.judges.verdicts import read_scores
from agenteval.formats import json as json_files
from agenteval.formats import registry
from agenteval.formats.messages import read_call
from agenteval.formats.own_formats import register_format
from agenteval.formats.text_calls import parse_text_calls
from agenteval.notices import WORDING, as_notices
from agenteval.records import Message


def steps_of(trajectories):
    return [t.messages[p] for t in trajectories for n, p in enumerate(t.positions()) if t.steps is None or n in t.steps]


@pytest.mark.parametrize(
    ("name", "steps", "calls"),
    [
        ("claude-code", 422 + 17, 398 + 21),  # With one sub-agent.
        ("opus-testset.jsonl", 402, 375),  # One more assistant message is empty.
        ("formats/codex-rollout.jsonl", 21, 18),
        ("formats/anthropic-messages.jsonl", 2, 5),
        ("formats/sharegpt.json", 198, 44),  # One conversation of two steps is in it twice.
        ("formats/ms-swift.jsonl", 4, 3),
        ("formats/openai-legacy-functions.jsonl", 96, 41),
        ("formats/atif.json", 2, 2),
    ],
)
def test_real_files_give_their_counts_and_survive_conversion(cli, name, steps, calls):
    read = ae.load_trajectories(shared(f"data/{name}"))
    assert (len(steps_of(read)), sum(len(step.tool_calls) for step in steps_of(read))) == (steps, calls)
    assert cli("convert", shared(f"data/{name}"), "--output", "ours.jsonl").status == 0
    assert ae.load_trajectories("ours.jsonl") == read


def test_logs_give_the_calls_of_the_test_set_that_was_made_from_them():
    logs = {t.id: t for t in ae.load_trajectories(shared("data/claude-code"))}
    for made in ae.load_trajectories(shared("data/opus-testset.jsonl")):
        for theirs, ours in zip(steps_of([made]), steps_of([logs[made.id]]), strict=True):
            calls = [[(c.name, c.arguments) for c in map(read_call, m.tool_calls)] for m in (theirs, ours)]
            assert calls[0] == calls[1]


def test_a_folder_of_logs_goes_to_a_report_in_one_command(cli):
    result = cli("run", "--recorded", "--data_path", shared("data/claude-code"), "--output_dir", "out")
    assert result.status == 0 and "inferred_schema in 15 calls" in Path("out/claude-code/report.html").read_text()
    assert ae.load_run("out").summary["metrics"]["rule_check.tool_validity_rate"]["caveats"] == ["inferred_schema"]


def event(number, kind, content, model="opus", **more):
    message = {"content": content, **({"id": f"m{number}", "model": model} if kind == "assistant" else {})}
    return {"uuid": str(number), "parentUuid": str(number - 1), "type": kind, "message": message, **more}


SIDE = {"isSidechain": True, "sessionId": "session", "agentId": "1"}


def test_a_log_folder_with_sub_agents_other_models_and_other_files():
    Path("logs/session/subagents").mkdir(parents=True)
    talk = [event(1, "user", "a"), event(2, "assistant", "b"), event(3, "user", "c")]
    save(Path("logs/session.jsonl"), [*talk, talk[1], event(4, "assistant", "d", "haiku")])
    side = [event(1, "user", "x"), event(2, "assistant", "y")]
    save(Path("logs/session/subagents/agent-1.jsonl"), [row | SIDE for row in side])
    Path("logs/sessions-index.json").write_text('{\n"version": 1\n}')
    helper, read = ae.Dataset("logs", reference_model="OPUS", system_prompt="Be brief.").read(notes := Counter())
    assert (read.id, read.steps, read.messages[0].content, len(read.tools)) == ("session", [0], "Be brief.", 18)
    assert (helper.group, helper.metadata) == ("session", {"subagent": "1"})
    skipped = {"repeated_lines": 1, "unknown_files": 1, "other_model": 1, "other_model_steps": 1}
    assert {one.code: one.count for one in as_notices(notes)} == skipped | {"preset_tools": 2, "subagents": 1}


ROWS = [trajectory(name, [call("Read", path="中")], "Done.") for name in "ab"]
TEXT = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", gzip.compress(TEXT.encode())),
        ("a.json", json.dumps(ROWS).encode()),
        ("a.json", b"\xef\xbb\xbf\r\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode()),
        ("a.json.gz", gzip.compress(json.dumps(ROWS, indent=1).encode())),
        ("[x].txt", TEXT.replace('"messages"', '"Messages"').replace('{"id": "a"', '{"ID": "a"').encode()),
    ],
    ids=range(5),
)
def test_a_file_as_people_save_it(name, content):
    Path(name).write_bytes(content)
    assert ae.load_trajectories(name) == ae.load_trajectories(ROWS)


def test_dataframes_globs_and_loaded_trajectories():
    read = ae.load_trajectories(ROWS)
    frame = pd.DataFrame(ROWS).assign(steps=None, tools=json.dumps(TOOLS))
    assert ae.load_trajectories(frame) == ae.load_trajectories(read) == read
    for name, row in zip("xy", ROWS, strict=True):
        save(Path(f"{name}.jsonl"), [{"messages": row["messages"]}])
    assert [t.id for t in ae.load_trajectories("*.jsonl")] == ["x:1", "y:1"]
    assert ae.evaluate(frame, ae.Recorded()).summary["steps"]["scored"] == 4


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"messages": [', "line 3"),
        (json.dumps(ROWS[0]), "line 3: the id 'a' was already used on line 1"),
        ('{"conversations": 5}', "line 3: this is not in the sharegpt format"),
        ("[" * 5000 + "]" * 5000, "line 3: nested deeper"),
        ('"' + "x" * 20_000 + '"', "line 3: longer than the limit"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_named_or_counted(line, said, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_LINE", 15_000)
    Path("a.jsonl").write_text(f"{TEXT}{line}\n{json.dumps(trajectory('c', 'x'))}")
    with pytest.raises(ae.InputError, match=f"a.jsonl, {said}"):
        ae.load_trajectories("a.jsonl")
    run = ae.evaluate(ae.Dataset("a.jsonl", skip_bad_lines=True), ae.Recorded())
    assert run.summary["testset"]["trajectories"] == 3 and "line 3" in run.summary["warnings"][-1]


def test_other_encodings_and_cut_archives_name_their_cause():
    Path("a.jsonl").write_text(TEXT, "utf-16")
    Path("a.jsonl.gz").write_bytes(gzip.compress(TEXT.encode())[:-20])
    for name, said in {"a.jsonl": "not UTF-8", "a.jsonl.gz": "ended before"}.items():
        with pytest.raises(ae.InputError, match=said):
            ae.load_trajectories(name)


def test_a_split_is_seeded_and_disjoint_and_inspect_finds_a_leak(cli):
    save(Path("all.jsonl"), [*lines(DEMO), *(row | {"id": f"copy of {row['id']}"} for row in lines(DEMO))])
    split = ["convert", "all.jsonl", "--output", "test.jsonl", "--train_output", "train.jsonl", "--sample", 40]
    split.append("--keep_copies")
    cli(*split, "--test_fraction", 0.25)
    first = lines("test.jsonl")
    assert cli(*split).status == 2 and cli(*split, "--test_fraction", 0.25, "--overwrite").status == 0
    assert lines("test.jsonl") == first and 9 <= len(first) <= 11 and len(first + lines("train.jsonl")) == 40
    assert (
        f"\n0 of {len(first)} test" in cli("inspect", "test.jsonl", "--keep_copies", "--train_data", "train.jsonl").out
    )
    assert (
        f"\n{len(first)} of {len(first)} test"
        in cli("inspect", "test.jsonl", "--keep_copies", "--train_data", DEMO).out
    )


WORDS = (
    "messages role content type tool_calls function name arguments id tools user assistant tool system text tool_use "
    "tool_result input conversations from value function_call tool_call payload message response_item sessionId uuid "
    "steps source agent schema_version ATIF parameters images output reasoning compacted model "
    "request response history traj info parts prompt"
).split()
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 0.5, "", "{}", *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=12,
)
BLOCKS = [{"type": "tool_use", "id": "1", "name": "Read", "input": {"a": 1}}, {"type": "text", "text": "x"}]
SEEDS = [
    ROWS,
    [{"system": "s", "tools": [{"name": "a"}], "messages": [{"role": "assistant", "content": BLOCKS}]}],
    [{"conversations": [{"from": "function_call", "value": '{"name": "a"}'}, {"from": "observation", "value": "1"}]}],
    [{"messages": [{"role": "assistant", "content": ""}, {"role": "tool_call", "content": "{}"}], "images": ["a"]}],
    [{"schema_version": "ATIF", "steps": [{"source": "agent", "tool_calls": [{"function_name": "a"}]}]}],
    [{"input": [{"role": "user", "content": "a"}, {"type": "custom_tool_call", "name": "a"}], "tools": []}],
    [event(1, "user", "a"), event(2, "assistant", BLOCKS)],
    [{"request": {"messages": [{"role": "user"}]}, "response": {"choices": [{"message": {"role": "assistant"}}]}}],
    [{"history": [{"role": "assistant", "content": "```\nls\n```", "action": "ls"}], "info": {}}],
    [{"source": "agent", "action": "run", "args": {"a": 1}}, {"source": "agent", "observation": "run", "extras": {}}],
    [{"type": "session", "cwd": ""}, {"type": "message", "id": "a", "message": {"role": "assistant", "content": []}}],
    [{"messages": [{"info": {"role": "assistant"}, "parts": [{"type": "text", "text": "a"}]}]}],
    [{"prompt": [{"role": "user", "content": [{"type": "text", "value": "a"}]}], "completion": "b"}],
    [{"type": "session_meta", "payload": {}}, {"type": "response_item", "payload": {"type": "function_call"}}],
]


def mutated(value, data):
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 5)) == 0:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = mutated(value[key], data)
    return copy


@pytest.mark.parametrize("seed", SEEDS, ids=range(len(SEEDS)))
@given(data=st.data())
def test_any_damage_gives_trajectories_or_our_own_error(seed, data):
    try:
        read = ae.load_trajectories(mutated(seed, data))
    except ae.InputError as error:
        assert str(error)
    else:
        assert all(type(message.content) is str and one.positions() for one in read for message in one.messages)


PIECES = (
    '<tool_call> </tool_call> <function=a> </function> <parameter=b> </parameter> <think> </think> { } [ ] " : , \\'
)
PIECES += ' ``` "name" "arguments" "label" "pass" "score" "a" 1 1e999 NaN null \\ud83d 中'


@given(st.lists(st.sampled_from(PIECES.split()), max_size=25).map("".join))
def test_any_text_gives_calls_a_verdict_or_nothing(text):
    parsed = parse_text_calls(Message("assistant", text), {"a": {"b": {"type": "integer"}}})
    assert parsed.tool_calls or parsed.content == text
    assert 0 <= ae.parse_verdict(text).score <= 1
    assert (read_scores(text, ["a"]) or [{"a": None}])[0]["a"] in (None, 1, 2, 3, 4, 5)


def test_an_extra_message_does_not_hide_the_rest_of_a_leak(cli, tmp_path):
    row = trajectory("t", *[[call("Read", path=str(n))] for n in range(6)])
    train = save(tmp_path / "train.jsonl", [row])
    second = [place for place, message in enumerate(row["messages"]) if message["role"] == "assistant"][1]
    row["messages"].insert(second, {"role": "user", "content": "[image]"})
    assert "t: 6 of 6 steps" in cli("inspect", save(tmp_path / "test.jsonl", [row]), "--train_data", train).out


def test_settings_that_the_data_overrules_are_counted(caplog):
    ae.load_trajectories(DEMO, system_prompt="Be brief.", tools="claude-code", limit=2)
    counts = {record.notice.code: record.notice.count for record in caplog.records}
    assert counts == {"own_tools_kept": 2, "own_system_prompt_kept": 2}


@pytest.mark.parametrize("order", [1, -1])
def test_null_padding_goes_whichever_call_shows_the_sign(order):
    given = [{"path": "a", "limit": None}, {"path": "a", "undeclared": None}][::order]
    said = [{"role": "assistant", "tool_calls": [{"function": {"name": "Open", "arguments": one}}]} for one in given]
    tools = [tool("Open", ["path"], limit={"type": "integer"})]
    [read] = ae.load_trajectories([{"tools": tools, "messages": [{"role": "user", "content": "Go."}, *said]}])
    assert [read_call(one.tool_calls[0]).arguments for one in read.messages[1:]] == [{"path": "a"}] * 2


def test_every_note_is_worded():
    source = "".join(path.read_text("utf-8") for path in Path(ae.__file__).parent.rglob("*.py"))
    pairs = re.findall(r'\bNote\("(\w+)"(?: if .*? else "(\w+)")?', source)
    codes = {code for pair in pairs for code in pair if code}
    assert len(codes) > 50 and codes <= WORDING.keys()


@pytest.fixture
def formats():
    """The registry, which is put back as it was after the test."""
    before = dict(registry.FORMATS)
    yield registry.FORMATS
    registry.FORMATS.clear()
    registry.FORMATS.update(before)


def read_quiz(row):
    return [{"role": "user", "content": row["History"]}, {"role": "assistant", "content": row["answer"]}]


QUIZ = [{"History": "Who won in 1066?", "answer": "William.", "quiz": 1}]
TALK = [{"talk": 1}, {"who": "user", "said": "Hello"}, {"who": "assistant", "said": "Hi."}]
TALK_FORMAT = """
from agenteval.formats.own_formats import register_format

def talk(lines):
    return [{"role": line["who"], "content": line["said"]} for line in lines if "who" in line]

register_format("talk", lambda first: "talk" in first, talk, log=True)
"""


def test_a_row_format_from_outside_is_detected_among_others(formats, cli):
    register_format("quiz", lambda row: "quiz" in row, read_quiz, refines="swe-agent")
    data = save(Path("mixed.jsonl"), [*QUIZ, *ROWS[:1]])
    assert ae.load_trajectories(data)[0].messages == [Message(**one) for one in read_quiz(QUIZ[0])]
    assert ae.evaluate(data, ae.Recorded()).summary["steps"]["scored"] == 3
    assert cli("run", "--recorded", "--data_path", data, "--output_dir", "out").status == 0
    assert ae.load_run("out").summary["steps"]["scored"] == 3
    assert "1 step (" in cli("inspect", save(Path("quiz.jsonl"), QUIZ), "--format", "quiz").out


def test_a_log_format_from_outside_is_registered_by_a_file(formats, cli):
    Path("formats.py").write_text(TALK_FORMAT)
    Path("logs").mkdir()
    save(Path("logs/talk.jsonl"), TALK)
    save(Path("logs/rows.jsonl"), ROWS[:1])
    assert "no known format" in cli("inspect", "logs").out
    assert "2 trajectories" in cli("inspect", "logs", "--format", "formats.py").out
    assert "1 step (" in cli("inspect", save(Path("headless.jsonl"), TALK[1:]), "--format", "formats.py:talk").out
    assert list(ae.evaluate("logs/talk.jsonl", ae.Recorded()).steps.trajectory_id) == ["talk"]


def test_a_row_that_two_formats_claim_names_both(formats):
    register_format("reversed", lambda row: "flipped" in row, lambda row: row | {"messages": row["messages"][::-1]})
    rows = [{"flipped": True, "messages": read_quiz(QUIZ[0])[::-1]}]
    with pytest.raises(ae.InputError, match=r"Row 1: .*openai and reversed.*`format=`"):
        ae.load_trajectories(rows)
    [named] = ae.load_trajectories(rows, format="reversed")
    register_format("reversed", lambda row: "flipped" in row, lambda row: row["messages"][::-1], refines=["openai"])
    assert ae.load_trajectories(rows)[0].messages == named.messages and named.messages[0].role == "user"
    register_format("lines", lambda first: "flipped" in first, list, log=True)
    with pytest.raises(ae.InputError, match=r"Row 1: .*lines and reversed"):
        ae.load_trajectories(rows)


def test_mistakes_in_a_format_are_named(formats):
    for name, refines, said in [("openai", (), "built-in"), ("a.py:b", (), "letters"), ("a", "opnai", "refines")]:
        with pytest.raises(ae.InputError, match=said):
            register_format(name, bool, read_quiz, refines=refines)
    register_format("quiz", lambda row: row["quiz"], read_quiz)
    with pytest.raises(ae.InputError, match="Row 1: the detect function of the format quiz raised KeyError"):
        ae.load_trajectories(ROWS)


@pytest.mark.parametrize("folder", ["formats", "logs", "claude-code", "opus-testset.jsonl"])
def test_the_order_of_the_registry_changes_nothing(formats, monkeypatch, folder):
    def read():
        data = ae.Dataset(shared(f"data/{folder}"), keep_copies=True, skip_bad_lines=True)  # iFlow's log is refused.
        return list(data.read(notes := Counter())), notes

    expected = read()
    for seed in range(3):
        seeded = random.Random(seed)
        for name in seeded.sample(sorted(formats), len(formats)):
            formats[name] = formats.pop(name)[::-1]
        inner = registry._ROW_FORMATS
        monkeypatch.setattr(registry, "_ROW_FORMATS", seeded.sample(inner, len(inner)))
        assert expected[0] and read() == expected
