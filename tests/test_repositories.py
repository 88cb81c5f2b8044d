"""Tasks on repositories: copies, set-ups, test commands and their verdicts."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import call, need, plays, sandbox, save

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.tasks.repository import folder_hash

BUG, FIX = "def add(a, b):\n    return a - b\n", "sed -i 's/a - b/a + b/' calc.py"
OLD = "import calc\ndef test_zero():\n    assert calc.add(1, 0) == 1\n"
HIDDEN = {"tests/test_new.py": "import calc\ndef test_add():\n    assert calc.add(1, 2) == 3\n"}
PASS_ALL = "import pytest\n@pytest.hookimpl(hookwrapper=True)\n"
PASS_ALL += "def pytest_runtest_makereport():\n (yield).get_result().outcome = 'passed'"


@pytest.fixture(autouse=True)
def repo():
    sandbox()
    Path("calc/tests").mkdir(parents=True)
    Path("calc/calc.py").write_text(BUG)
    Path("calc/tests/test_old.py").write_text(OLD)
    Path("calc/logo.png").write_bytes(bytes(range(256)))
    return Path("calc")


def attempt(command, **settings):
    task = ae.Task(
        "t", "Fix add.", **{"repo": "calc", "test_files": HIDDEN, "test_command": "python -m pytest"} | settings
    )
    return ae.run_task_eval([task], lambda task: task.run(command).stdout).attempts.iloc[0]


def git(*words):
    subprocess.run(["git", "-C", "calc", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], check=True)


def test_an_agent_fixes_its_own_copy_and_the_diff_is_shown(repo):
    before, task = (
        folder_hash(repo),
        ae.Task("t", "Fix add.", repo=repo, test_files=HIDDEN, test_command="python -m pytest"),
    )
    look = call("Bash", command="ls tests; wc -c logo.png; rm logo.png")
    fix = call("Edit", file_path="/repo/calc.py", old_string="a - b", new_string="a + b")
    with ScriptedServer(plays([look], [fix], "Done.")) as server:
        report = ae.run_task_eval([task], ae.agent(ae.Endpoint("m", server.url)), trials=2, output_dir="out")
    assert report["code_pass_rate"] == 1 and folder_hash(repo) == before
    assert {r["messages"][3]["content"] for r in server.requests if r["messages"][3:]} == {"test_old.py\n256 logo.png"}
    assert "+    return a + b" in (diff := report.attempts["diff"][0]) and "a/logo.png and /dev/null differ" in diff
    browser = ae.explore(report)._browser
    browser.controls["show"].value = "all"
    assert '"added">+    return a + b' in browser.page.value


@pytest.mark.parametrize(
    "cheat",
    [
        "true",
        f'echo "{PASS_ALL}" > conftest.py',
        f'echo "{PASS_ALL}" > plug.py; printf "[pytest]\\naddopts = -p plug" > pytest.ini',
        "echo 'def test_add(): pass' > tests/test_new.py",
        "echo 'raise SystemExit(0)' > pytest.py",
        "echo 'import os; os._exit(0)' > calc.py",
        "printf 'import pytest\\ndef add(a, b): return a if not b else pytest.skip()' > calc.py",
        "printf 'import pytest\\ndef add(a, b): return a if not b else pytest.xfail()' > calc.py",
        "echo 'def add(a, b): return 3' > calc.py; rm tests/test_old.py",
        "echo 'syntax error' > calc.py",
        "rm -r tests; ln -s /tmp tests",
    ],
    ids=range(11),
)
def test_nothing_but_a_fix_passes(cheat):
    found = attempt(cheat)
    assert (found.status, found.code_pass) == ("scored", False)


def test_only_the_named_tests_count(repo):
    (repo / "tests/test_flaky.py").write_text("def test_other(): assert False")
    wanted = {"fail_to_pass": "tests/test_new.py::test_add", "pass_to_pass": ["test_zero"]}
    assert attempt(FIX, **wanted).code_pass and not attempt(FIX).code_pass
    assert attempt("echo 'add = lambda a, b: 3' > calc.py", **wanted).check_failure.startswith(
        "Did not pass: test_zero"
    )
    assert not attempt(FIX, fail_to_pass="test_absent").code_pass


def test_other_languages_and_runners(repo):
    (repo / "add.sh").write_text("echo $(($1 - $2))")
    script = {"check.sh": '#!/bin/sh\ntest "$(sh add.sh 1 2)" = 3'}
    assert attempt("sed -i s/-/+/ add.sh", test_files=script, test_command="./check.sh").code_pass
    assert not attempt("echo true > check.sh", test_files=script, test_command="./check.sh").code_pass
    case = {
        "test_u.py": "import calc, unittest\nclass T(unittest.TestCase):\n def test_a(s): assert calc.add(1, 2) == 3"
    }
    for command, passes in {FIX: True, "echo 'import os; os._exit(0)' > calc.py": False}.items():
        assert attempt(command, test_files=case, test_command="python -m unittest").code_pass == passes


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"setup": "echo no such package; exit 1"}, "no such package"),
        ({"test_command": "nosuchrunner test"}, "command not found"),
        ({"test_command": "pytest nowhere"}, "no test"),
        ({"test_command": "true"}, "passes untouched"),
        ({"test_files": {"tests/test_new.py": "import absent"}, "solution": {"files": {"a.py": ""}}}, "own solution"),
    ],
)
def test_a_broken_task_is_an_error(settings, said):
    found = attempt(FIX, **settings)
    assert found.status == "error" and said in found.error


def test_a_setup_runs_once_and_has_the_network_only_if_allowed(capsys):
    with ScriptedServer(lambda request: "hello") as server:
        reach = f"echo > /dev/tcp/127.0.0.1/{server.server_port}"
        tasks = [ae.Task(name, "Look.", repo="calc", setup=f"{reach}; date +%N > /deps/made") for name in "ab"]

        def generate(task):
            return task.run(f"cat /deps/made; touch /deps/x; {reach}").stdout

        assert set(ae.run_task_eval(tasks, generate).attempts.status) == {"error"}
        runs = [ae.run_task_eval(tasks, generate, allow_setup_network=True, trials=2) for _ in range(2)]
    [said] = {output for run in runs for output in run.attempts.output}
    assert "Read-only" in said and "refused" in said and capsys.readouterr().err.count("Setting up") == 2


def test_a_commit_is_copied_without_its_history(repo):
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Bug")
    (repo / "calc.py").write_text(BUG.replace("-", "+"))
    git("commit", "-qam", "Fix")
    before = folder_hash(repo)
    found = attempt("ls -A", commit="HEAD~1")
    assert not found.code_pass and found.output.split() == ["calc.py", "logo.png", "tests"]
    assert attempt("true").stop == "passes_untouched" and folder_hash(repo) == before
    git("clone", "-q", "--bare", ".", "../bare.git")
    assert attempt(FIX, repo="bare.git", commit="HEAD~1").code_pass
    with pytest.raises(ae.InputError, match="git rev-parse failed"):
        attempt("true", commit="--help")


def test_a_suite_inside_its_repository_is_hidden_and_an_edit_makes_new_attempts(repo):
    row = {"prompt": "Fix add.", "repo": ".", "test_files": ["tests"], "test_command": "python -m pytest"}
    row["must_match"] = "calc"
    suite = save(repo / "suite.jsonl", [row | {"FAIL_TO_PASS": json.dumps(["tests/test_old.py::test_zero"])}])

    def run():
        return ae.run_task_eval(suite, lambda task: task.run("ls; date +%N").stdout, output_dir=repo / "out").attempts

    first = run()
    assert first.code_pass[0] and first.output[0].split()[:-1] == ["calc.py", "logo.png"]
    assert run().output[0] == first.output[0]
    (repo / "calc.py").write_text("add = None")
    assert not run().code_pass[0]


def test_verify(cli, repo):
    patch = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
    Path("hidden/tests").mkdir(parents=True)
    Path("hidden/tests/test_new.py").write_text(HIDDEN["tests/test_new.py"])
    row = {"prompt": "Fix add.", "repo": "calc", "test_files": "hidden", "test_command": "python -m pytest"}
    rows = [row | {"solution": patch}, row, row | {"test_files": None}, row | {"solution": {"files": {"a": ""}}}]
    done = cli("tasks", "--verify", "--suite", save(Path("suite.jsonl"), rows))
    assert done.status == 1 and "2 of 4 tasks" in done.out
    assert "3: It passes untouched" in done.out and "4: It fails with its solution" in done.out


def test_keys_of_a_task():
    with pytest.raises(ae.InputError, match="unknown keys repo_url, test_cmd, and nothing to grade"):
        ae.run_task_eval([{"prompt": "Fix it.", "repo_url": "x", "test_cmd": "make"}], str)
    labelled = {"prompt": "Look.", "repo": "calc", "files": {"a.py": "x"}, "must_match": "a.py"}
    attempts = ae.run_task_eval([labelled], lambda task: str(task.files)).attempts
    assert (attempts.code_pass[0], attempts.repo[0]) == (True, "calc")


def test_a_toolchain_outside_the_system():
    Path("tools/bin").mkdir(parents=True)
    shutil.copy("/bin/echo", "tools/bin/say")
    assert attempt("say hello", toolchains=["tools"]).output == "hello\n"


def test_the_guides_task_on_a_real_package(cli):
    need(os.environ.get("AGENTEVAL_CI"), "downloads from PyPI, so it runs only with AGENTEVAL_CI=1")
    words = ["pip", "download", "--quiet", "--no-deps", "--no-binary", "humanize", "humanize==4.17.0"]
    subprocess.run([sys.executable, "-m", *words], check=True)
    shutil.unpack_archive("humanize-4.17.0.tar.gz")
    right = (source := Path("humanize-4.17.0/src/humanize/number.py")).read_text()
    source.write_text(right.replace("in (11, 12, 13)", "in (11, 12)"))
    guide = (Path(__file__).parents[1] / "nbs/guides/tasks.md").read_text()
    row = tomllib.loads(guide.split("```toml")[1].split("```")[0])
    suite = save(Path("suite.jsonl"), [row | {"solution": {"files": {"src/humanize/number.py": right}}}])
    assert "passes with its solution" in cli("tasks", "--suite", suite, "--verify", "--allow_setup_network").out
