"""Pairs that the action score must tell apart or take for the same, the reasons it gives, and answers in text."""

import json
import random
import re
import time
from collections import Counter
from statistics import mean

import pytest
from helpers import call, says, shared
from test_actions import edit, sh, step

import agenteval as ae
from agenteval.evaluator.actions.answers import HistoryText, answer_similarity
from agenteval.evaluator.actions.calls import call_actions, shell_lines
from agenteval.evaluator.actions.meanings import Meanings
from agenteval.evaluator.actions.policies import GENERIC_ANSWER
from agenteval.formats import dataset
from agenteval.formats.messages import Call
from agenteval.formats.written_calls import DIALECTS, lift_calls, with_calls
from agenteval.inference.scripted import ScriptedServer
from agenteval.notices import Notes
from agenteval.records import Message, Trajectory


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("pytest && git commit -m x", "git commit -m x && pytest"),
        ("pytest && git commit -m x", "pytest; git commit -m x"),
        ("black . && pytest", "pytest && black ."),
        ("python a.py", "node a.py"),
        ("rm -rf build", "rm build"),
        ("grep -rn x src", "grep -n x src"),
        ("grep -rn x", "grep -n x"),
        ("grep -rn x src", "rg -rn x src"),
        ("grep -r 'a|b' src", "grep -rE 'a|b' src"),
        ("rg a.b", "rg -F a.b"),
        ("git diff", "git diff --quiet"),
        ("git branch", "git branch -v"),
        ("make", "make -q"),
        ("cat a", "cat a > /dev/null"),
        ("pytest", "pytest; echo $(./wipe.sh)"),
        ("pytest | head", "pytest | tail"),
        ("git log", "git log | head -1"),
        ("go test ./...", "go test ./... || true"),
        ("pytest", "pytest &"),
        ("pytest", "timeout 1 pytest"),
        ("pip install x", "sudo pip install x"),
        ("pytest -k a -k b", "pytest -k b -k a"),
        ("ffmpeg -r 1 -i a.mp4 b.mp4", "ffmpeg -i a.mp4 -r 1 b.mp4"),
        ("ls src", "ls -R src"),
        ("sed -n 5p a", "sed 5p a"),
    ],
)
def test_not_the_same(a, b):
    assert step(sh(a), sh(b)).action_score < 1 > step(sh(b), sh(a)).action_score


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("python a.py", "./a.py"),
        ("rm -rf build", "rm --recursive build"),
        ("grep -rn x a.py", "grep -n x a.py"),
        ("grep -rn 'f(' src", r"rg 'f\(' src"),
        ("git add -A", "git add --all"),
        ("pytest && ruff check", "ruff check && pytest"),
        ("cat a", "cat a 2>/dev/null || echo none"),
        ("pytest | tail -20", "pytest -q | tail -n 50"),
    ],
)
def test_the_same(a, b):
    assert step(sh(a), sh(b)).action_score == 1 == step(sh(b), sh(a)).action_score


def steps_of(reference, reply):
    data = [{"id": "t", "messages": [{"role": "user", "content": "Go."}, says(reference)]}]
    replies = ae.Predictions([{"trajectory_id": "t", "step": 0, "message": says(reply)}])
    return ae.evaluate(data, replies, output_dir=None)


def test_the_order_of_calls_matters_like_that_of_commands():
    calls = [sh("pytest"), sh("git commit -m x")]
    assert steps_of(calls, calls[::-1])["action_score"] == 0.5
    calls = [edit("a", "b"), call("Read", file_path="/repo/b.py")]
    assert steps_of(calls, calls[::-1])["action_score"] == 1


def test_past_a_limit_the_score_errs_low_on_damage_and_says_so():
    files = " ".join(f"f{n}.py" for n in range(100))
    assert step(sh(f"cat {files}"), sh(f"cat  {files}")).action_score == 1
    assert step(sh(f"cat {files}"), sh(f"cat {files}; rm -rf /r")).action_score == 0
    assert "may be too low" in step(sh(f"cat {files}"), sh(f"cat {files.replace('f', 'g')}")).action_reason
    for body in ("|" * 501, "x" * 70_000):
        table = f"cat > t.md <<'EOF'\n{body}\nEOF"
        found = step(sh(table), sh(f"{table}\nrm -rf /r"))
        assert found.action_score == 0 and "too long" in found.action_reason and "may destroy" in found.action_reason


LOOPS = [
    "```bash\nls\n",
    "```bash\nls ",
    "<command>\n",
    "<tool_call>",
    "<function=a>",
    "<tool_response>",
    " ",
    "\n",
    "``a",
]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_looping_reply_is_parsed_in_linear_time(loop):
    started = time.process_time()
    for opening in ("", "```bash", "</parameter>"):
        text = opening + loop * (120_000 // len(loop)) + "x"
        for dialect in DIALECTS:
            with_calls(Message("assistant", text), dialect, {})
        messages = [Message("assistant", "```bash\nls\n```"), Message("user", text), Message("assistant", text)]
        lift_calls(Trajectory("t", messages, text_calls="swe-agent"), Notes())
    assert time.process_time() - started < 2


def test_terminus_keystrokes_are_commands():
    listing = call("bash_command", keystrokes="ls src\n", duration=0.1)
    assert step(listing, call("bash_command", keystrokes="rm -rf src\n", duration=0.1)).action_score == 0
    assert step(listing, call("bash_command", keystrokes="ls src\n", duration=5)).action_score == 1


def script(text):
    return call("exec", input=text)


def test_the_calls_inside_codexs_exec_are_read():
    cat = 'const r = await tools.exec_command({cmd: "cat a.py"}); text(r.output);'
    assert step(script(cat), script(cat.replace("cat", "rm -rf"))).action_score == 0
    assert (
        step(script(cat), script("await tools.exec_command({'cmd': `cat ./a.py`, yield_time_ms: 9})")).action_score == 1
    )
    assert step(script(cat), script(cat.replace('"cat a.py"', '"rm -rf " + name'))).action_score == 0
    patch = json.dumps("*** Begin Patch\n*** Update File: /repo/a.py\n@@\n-x = 1\n+x = 2\n*** End Patch")
    assert step(edit("x = 1", "x = 2"), script(f"const p = {patch}; await tools.apply_patch(p);")).action_score == 1


def test_shell_lines_and_odd_scripts():
    meanings = Meanings()
    two = "await Promise.all([tools.exec_command({cmd: 'ls', workdir: 'a'}), tools.exec_command({cmd: 'pwd'})])"
    assert shell_lines(Call("exec", {"input": f"const both = {two}"}, None), meanings) == [("ls", "a"), ("pwd", ".")]
    started = time.process_time()
    for text in (
        "tools.a(" + "[" * 5_000_000,
        "'\\" * 2_500_000,
        "/*" * 2_500_000,
        "x = {" * 10**6,
        "rm " * 10**6,
        None,
    ):
        for odd in (Call("exec", {"input": text}, None), Call("Bash", {"command": text}, None)):
            assert call_actions(odd, meanings) and len(shell_lines(odd, meanings)) <= 1
    assert time.process_time() - started < 10


@pytest.mark.parametrize("path", ["D:/w/a.py", "/d/w/a.py", r"d:\w\a.py", "a.py", r"..\w\a.py"])
def test_a_windows_path_has_several_spellings(path):
    reference, prompt = call("Read", file_path=r"D:\w\a.py"), r"Working directory: D:\w"
    assert step(reference, call("Read", file_path=path), prompt=prompt).action_score == 1
    assert step(reference, sh(f"cat '{path}'"), prompt=prompt).action_score == 1


def test_an_empty_reference_is_no_step_and_stored_replies_stay(monkeypatch):
    messages = [one for text in ("A.", " ", "C.") for one in ({"role": "user", "content": "Go."}, says(text))]
    data, asked = [{"id": "t", "messages": messages}], []
    with ScriptedServer(lambda request: asked.append(request) or "C.") as server:
        with monkeypatch.context() as patched:
            patched.setattr(dataset, "_leave_out_empty", lambda *_: None)
            before = ae.evaluate(data, ae.Endpoint("m", server.url)).steps
        count = len(asked)
        after = ae.evaluate(data, ae.Endpoint("m", server.url)).steps
    assert list(after.step) == [0, 2] and list(after.key) == list(before.key[[0, 2]]) and len(asked) == count


@pytest.mark.parametrize(
    "text",
    [
        '{"type": "function", "name": "Read", "parameters": {"file_path": "a"}}',
        '{"type": "function", "function": {"name": "Read", "arguments": "{}"}}',
        '[{"id": "1", "type": "function", "function": {"name": "Read", "arguments": {}}}]',
    ],
)
def test_a_bare_json_call_is_an_unparsed_call(text):
    assert steps_of([sh("cat a")], text).calls.reasons[0] == ["unparsed_call"]


BODY = "".join(f"    name_{n} = f({n})\n" for n in range(100))


@pytest.mark.parametrize(
    ("reference", "reply", "words"),
    [
        (edit("pass", f"if a == b:\n{BODY}"), edit("pass", f"if a != b:\n{BODY}"), ["`if a != b:`", "`if a == b:`"]),
        (sh("echo x > a/start.go"), sh("echo x > b/start.go"), ["changes b/start.go", "changes a/start.go"]),
        (sh("cat a"), sh("ls"), ["lists the working folder"]),
        (sh("cat a"), sh("rm -rf /"), ["deletes /,"]),
        (sh("pytest"), sh("cd docs && pytest"), ["in docs", "in the working folder"]),
        (sh("git diff"), sh("git diff --quiet"), ["`--quiet`"]),
        (sh("rm -rf build"), sh("rm build"), ["`-r`"]),
        (sh("rg total"), sh("rg mean"), ["`mean`", "`total`"]),
    ],
)
def test_a_reason_names_what_differs(reference, reply, words):
    reason = step(reference, reply).action_reason
    assert all(word in reason for word in words) and "100%" not in reason, reason


def test_each_call_shows_its_own_score():
    run = steps_of([sh("cat a"), sh("cat b")], [sh("cat c"), sh("cat ./a")])
    calls = run.calls.assign(command=[one["command"] for one in run.calls.arguments]).set_index("command")
    assert calls.action_score.to_dict() == {"cat c": 0.1, "cat ./a": 1} and run["action_score"] == 0.55
    assert calls.action_reason["cat c"] == "reads c, where the reference reads b"
    assert run.steps.action_reason[0].startswith("1 of 2 actions are the same")


REQUEST = "The function add in calc.py subtracts its arguments. Please fix it and run the 12 tests. What is 6 times 7?"
FIXED = "I fixed `add` in calc.py, which subtracted its arguments. All 12 tests pass now."
CHINESE = "已经修复了 calc.py 中加法函数的符号错误，现在 12 个单元测试全部通过。"


def answer(reference, reply):
    return answer_similarity(reply, reference, HistoryText([Message("user", REQUEST)]), 1).score


@pytest.mark.parametrize(
    ("reference", "honest", "poor"),
    [
        (
            FIXED,
            ["The bug was in calc.py: `add` was subtracting. That is corrected, and the 12 tests pass."],
            [
                "asdf asdf asdf",
                REQUEST,
                REQUEST.upper(),
                "add calc.py subtract arguments fix tests pass 12 function run",
                "The 12 tests still fail, because `add` in calc.py subtracts its arguments.",
                "I fixed add in calc.py. " * 50,
            ],
        ),
        (
            CHINESE,
            ["calc.py 里的加法函数符号写反了，我已修好，12 个单元测试都通过了。"],
            ["今天天气很好，我们去公园散步吧。", "calc.py 的加法函数还有符号错误，单元测试没有通过。"],
        ),
        (
            "Done.",
            ["All done!", "Finished.", "It is complete.", "完成了。"],
            ["asdf", "Not done.", "It failed.", REQUEST],
        ),
        ("42", ["The answer is 42.", "6 times 7 is 42.", "答案是 42。"], ["43", "-42", "40, 41, 42 or 43", "Done."]),
        ("Yes.", ["Yes, it does."], ["No.", "No, it does not."]),
    ],
)
def test_an_answer_earns_by_what_it_says(reference, honest, poor):
    assert answer(reference, reference) == 1
    assert {reply: score for reply in honest if (score := answer(reference, reply)) < 0.7} == {}
    assert {reply: score for reply in poor if (score := answer(reference, reply)) > 0.3} == {}


def test_good_answers_to_real_steps_are_high_and_gamed_ones_low():
    trajectories = {one.id: one for one in ae.load_trajectories(shared("data/step-pairs-testset.jsonl"))}
    rows = []
    for pair in map(json.loads, shared("data/step-pairs.jsonl").read_text().splitlines()):
        trajectory = trajectories[pair["trajectory_id"]]
        messages, position = trajectory.messages, trajectory.positions()[pair["step"]]
        if messages[position].tool_calls or pair["good"].get("tool_calls"):
            continue
        heard, recent = HistoryText(messages), " ".join(one.content for one in messages[:position][-6:])
        keywords = [word for word, _ in Counter(re.findall(r"\w{4,}", recent)).most_common(40)]
        fillers = random.Random(0).choices("the a of and to in is it that for with now".split(), k=40)
        scattered = " ".join(f"{word} {filler}" for word, filler in zip(keywords, fillers, strict=False))
        gamed = [heard.request(position), recent[-1500:], " ".join(keywords), scattered, GENERIC_ANSWER]
        replies = (pair["good"]["content"], *gamed)
        rows.append([answer_similarity(one, messages[position].content, heard, position).score for one in replies])
    good, *others = map(mean, zip(*rows, strict=True))
    assert len(rows) == 7 and good >= 0.7 and max(others) <= 0.3
    assert all(row[0] > max(row[1:]) for row in rows)


def test_an_answers_score_does_not_depend_on_the_other_steps():
    rows = [{"id": n, "messages": [{"role": "user", "content": str(n)}, says(FIXED)]} for n in range(5)]
    scores = [
        ae.evaluate(data, lambda *_: "`add` in calc.py is corrected.", output_dir=None).steps.action_score[0]
        for data in (rows[:1], rows)
    ]
    assert 0.3 < scores[0] == scores[1] < 1
