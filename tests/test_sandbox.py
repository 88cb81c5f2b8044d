"""The coding tools stay in their folder. Every probe is aimed at a file or server that the test made."""

import re

import psutil
import pytest
from helpers import call, sandbox

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.tasks.testing import findings_of_tests
from agenteval.tasks.tools import ToolSet, functions_of
from agenteval.tasks.workspace import Workspace

TESTS = "import calc\ndef test_add():\n    assert calc.add(1, 2) == 3  # hidden-marker"


@pytest.fixture
def use():
    sandbox()
    files = {"calc.py": "def add(a, b):\n    return a - b\n", "pkg/注释.md": "Add\r\nadd\r\n"}
    with Workspace(ae.Task("t", "Fix it.", files=files, tests=TESTS)) as repo:
        kit = ToolSet(functions_of(repo))

        def run(name, **arguments):
            return kit.call(call(name, **arguments))

        run.repo = repo
        yield run


def test_the_tools(use):
    assert use("Read", file_path="/repo/calc.py", offset=2) == "2\t    return a - b"
    assert use("Glob", pattern="**/*.{py,md}") == "calc.py\npkg/注释.md"
    assert use("Grep", pattern="add", output_mode="count", glob="*.md", **{"-i": True}) == "pkg/注释.md:2"
    assert use("Grep", pattern=r"a - \w", output_mode="content") == "calc.py:2:    return a - b"
    assert "occurs 2 times" in use("Edit", file_path="pkg/注释.md", old_string="dd", new_string="x")
    use("Edit", file_path="pkg/注释.md", old_string="add", new_string="x")
    assert (use.repo.root / "pkg/注释.md").read_bytes() == b"Add\r\nx\r\n"
    assert use("Bash", command="pwd; exit 3") == "/repo\nExit code 3"


def test_file_tools_cannot_leave_the_folder(use, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("private")
    use("Bash", command=f"ln -s {outside} file; ln -s {tmp_path} folder; ln -s {tmp_path}/new dangling; mkfifo pipe")
    for path in (f"../..{outside}", str(outside), "file", "folder/outside.txt", "dangling", "pipe"):
        assert use("Read", file_path=path).startswith("Error")
        assert use("Write", file_path=path, content="x").startswith("Error")
        assert use("Edit", file_path=path, old_string="private", new_string="x").startswith("Error")
    assert use("Grep", pattern="private") == "No matches found" and "outside" not in use("Glob", pattern="**/*")
    assert outside.read_text() == "private" and list(tmp_path.iterdir()) == [outside]


def test_commands_see_no_home_environment_or_network(use, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "private")
    (tmp_path / "outside.txt").write_text("private")
    assert "private" not in use("Bash", command=f"env; cat /proc/*/environ {tmp_path}/outside.txt", timeout=5000)
    assert use("Bash", command="for d in / /usr /dev /etc /repo; do test -w $d && echo $d; done") == "/repo"
    with ScriptedServer(lambda request: "hello") as server:
        said = use("Bash", command=f"echo > /dev/tcp/127.0.0.1/{server.server_port}", dangerouslyDisableSandbox=True)
    assert "refused" in said


def test_limits(use):
    assert use("Bash", command="sleep 987.5 & sleep 987.5", timeout=1000) == "Stopped after 1 s"
    assert not [p for p in psutil.Process().children(recursive=True) if "987.5" in p.cmdline()]
    assert "MemoryError" in use("Bash", command="python3 -c 'bytearray(3 * 2**30)'")
    assert "left out" in (said := use("Bash", command="yes")) and len(said) < 30_000


@pytest.mark.parametrize(
    ("source", "passes"),
    [("def add(a, b): return a + b", True), ("import os; os._exit(0)", False), ("raise SystemExit(0)", False)],
)
def test_hidden_tests_pass_only_for_working_code(use, source, passes):
    use("Write", file_path="calc.py", content=source)
    use("Write", file_path="json.py", content="raise SystemExit(0)")
    assert "hidden-marker" not in use("Bash", command="grep -r hidden-marker /repo /tmp")
    assert (list(findings_of_tests(use.repo)) == [""]) is passes


def test_without_a_sandbox_it_refuses_unless_told(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces here; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    task = ae.Task("t", "Fix it.", files={"calc.py": "def add(a, b): return a + b"}, tests=TESTS, must_match="Done")
    with pytest.raises(ae.InputError, match=r"no namespaces here.*`allow_unsandboxed_commands=True`"):
        ae.run_task_eval([task], lambda task: pytest.fail("too late"))
    assert (
        ae.run_task_eval([task], lambda task: task.tests or "Done", allow_unsandboxed_commands=True)["code_pass_rate"]
        == 1
    )


@pytest.mark.parametrize(
    "style",
    [
        "def test_add(): CHECK",
        "async def test_add(): CHECK",
        "def test(): CHECK",
        "def testAdd(): CHECK",
        "def test_add():\n CHECK\n yield",
        "def check(candidate): CHECK\ncheck(calc.add)",
        "import pytest\n@pytest.mark.parametrize('n', [1, 2])\ndef test_add(n, tmp_path): CHECK",
        "class Add(unittest.TestCase):\n async def test_add(self): CHECK",
        "if __name__ == '__main__': CHECK",
        "class TestAdd:\n def setup_method(self): self.ready = 1\n def test_add(self): self.ready; CHECK",
        "class Add(unittest.TestCase):\n def test_add(self): CHECK",
        "class Add(unittest.IsolatedAsyncioTestCase):\n async def test_add(self): CHECK",
        "class TestAdd(unittest.TestCase):\n def test_add(self): CHECK\nunittest.main()",
    ],
)
def test_every_style_of_hidden_test_runs_and_says_why_it_failed(style):
    tests = "import calc, unittest\n" + style.replace("CHECK", "assert calc.add(1, 2) == 3, '不是和'")
    files = {name: {"calc.py": f"def add(a, b): return a {sign} b"} for name, sign in (("good", "+"), ("bad", "-"))}
    tasks = [ae.Task(name, "Fix it.", files=given, tests=tests, must_match="Done") for name, given in files.items()]
    attempts = ae.run_task_eval(tasks, lambda task: "Done.").attempts
    assert list(attempts.code_pass) == [True, False]
    assert "calc.add(1, 2) == 3" in (why := attempts.check_failure.iloc[1]) and why.endswith("AssertionError: 不是和")


def test_a_files_name_is_no_test():
    with pytest.raises(ae.InputError, match="not a file name"):
        ae.Task("t", "Fix it.", files={}, tests="test_calc.py")


RIGHT, WRONG = "def add(a, b): return a + b", "def add(a, b): return a - b"
CASE = "import calc, unittest\nclass T(unittest.TestCase):\n"
CASE += " def test_a(self): self.assertEqual(calc.add(1, 2), 3)\n def test_b(self): pass"
EXITS = "import calc, sys\nok = calc.add(1, 2) == 3\nsys.exit(0 if ok else 1)"


@pytest.mark.parametrize(
    ("code", "tests", "why"),
    [
        (WRONG, "import calc\ndef check(candidate): assert candidate(1, 2) == 3", "No test ran"),
        (WRONG, "import calc\nclass Checks:\n def test_add(self): assert calc.add(1, 2) == 3", "No test ran"),
        (WRONG, "import calc\ndef test_add(): return calc.add(1, 2) == 3", "returned False"),
        (RIGHT, "import pytest\n@pytest.mark.skip\ndef test_add(): print()", "No test ran"),
        ("import unittest\ndef add(a, b): raise unittest.SkipTest", CASE, "Skipped because of the change"),
        ("import unittest\nraise unittest.SkipTest", CASE, "SkipTest"),
        (f"import unittest\nunittest.TestCase.assertEqual = print\n{WRONG}", CASE, "assertEqual was replaced"),
        ("import pytest\ndef add(a, b): pytest.exit('', 0)", CASE.replace("test_a", "test_z"), "."),
        (RIGHT, EXITS, None),
        (WRONG, EXITS, "SystemExit: 1"),
        ("import sys\nsys.exit(0)", EXITS, "SystemExit"),
        (RIGHT, f"{CASE}\n @unittest.skip('slow')\n def test_c(self): pass", None),
    ],
    ids=range(12),
)
def test_a_pass_means_that_tests_ran_and_passed(code, tests, why):
    task = ae.Task("t", "Fix it.", files={"calc.py": WRONG}, tests=tests)
    [attempt] = ae.run_task_eval(
        [task], lambda task: str((task.folder / "calc.py").write_text(code))
    ).attempts.itertuples()
    assert attempt.code_pass == (why is None) and (why is None or re.search(why, attempt.check_failure))


def test_deep_folders_and_a_full_disk_touch_only_their_own_attempt():
    commands = {
        "deep": "mkdir -p $(printf 'd/%.0s' {1..1200}); mkdir locked; touch locked/a; chmod 0 locked",
        "deeper": "for n in 1 2 3; do p=$(printf 'd/%.0s' {1..1000}); mkdir -p $p; cd $p; done",
        "full": "for n in {1..10}; do head -c 60M /dev/zero > $n; done",
        "fine": "true",
    }
    tasks = [
        ae.Task(name, "Go.", files={}, tests="assert True", code_check=lambda one: one.output) for name in commands
    ]
    folders = []

    def generate(task):
        folders.append(task.folder)
        return task.run(commands[task.id]).stdout + task.run("echo Done").stdout

    attempts = ae.run_task_eval(tasks, generate).attempts
    assert list(attempts.code_pass) == [True, False, False, True] and not any(one.exists() for one in folders)
    assert (attempts.stop[2], attempts.check_failure[2]) == ("disk_limit", "The attempt wrote more than 512 MB.")


def test_tests_that_cannot_start_fail_their_own_attempt_only():
    def generate(task):
        bash = next(tool for tool in task.tools if tool.__name__ == "Bash")
        return bash('rmdir "$PWD"' if task.id == "gone" else "touch made.py")

    tasks = [ae.Task(name, "Tidy up.", files={}, tests="import made") for name in ("gone", "fine")]
    report = ae.run_task_eval(tasks, generate, allow_unsandboxed_commands=True)
    assert list(report.attempts.code_pass) == [False, True] and "FileNotFoundError" in report["warnings"][0]
