"""Tasks from a git history: which commits are kept, what the model is shown, and what the command leaves behind."""

import json
import subprocess
from pathlib import Path

import pytest
from helpers import lines, sandbox

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.tasks import from_commit
from agenteval.tasks.commits import history, reason_to_drop
from agenteval.tasks.prompts import interface
from agenteval.tasks.repository import folder_hash
from agenteval.tasks.suites import load_suite


def git(*words, repo="repo"):
    identity = ["-c", "user.name=example", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", "-C", repo, *identity, *words], check=True, capture_output=True, text=True).stdout


def commit(message, files):
    for name, text in files.items():
        (path := Path("repo", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    if not Path("repo/.git").exists():
        git("init")
    git("add", ".")
    git("commit", "-m", message)


def case(name, *statements):
    return {f"tests/test_{name}.py": f"import calc\n\ndef test_{name}():\n" + "".join(f"    {s}\n" for s in statements)}


ADD, MEAN = "def add(a, b):\r\n    return a + b\r\n", "def mean(values, *, empty=0):\n    return empty\n"
COMMAND = "python -m pytest"


@pytest.fixture
def repo():
    sandbox()
    commit("Start", {"calc.py": "add = max\r\n", **case("old", "assert calc.add(0, 0) == 0"), **case("net", "1 / 0")})
    commit("add() gives the larger number, not the sum", {"calc.py": ADD, **case("add", "assert calc.add(1, 2) == 3")})
    new = {"tests/test_mean.py": "from calc import mean\n\ndef test_mean():\n    assert mean([], empty=1) == 1\n"}
    commit("空列表的平均值应当返回默认值\n\nSigned-off-by: example", {"calc.py": ADD + MEAN, **new})
    return Path("repo")


def test_commits_become_sound_tasks(repo, cli):
    code = ADD + MEAN
    commit("Describe the two functions", {"README.md": "Hello\n", **case("doc", "assert calc")})
    commit("Explain what the module is for", {"calc.py": code + "# Sums\n", **case("same", "assert calc.add")})
    commit("wip", {"calc.py": code + "X = 1\n", **case("x", "assert calc.X")})
    commit("Name the unit of all results", {"calc.py": code + "X = 2\n"})
    commit("Read images of sums", {"calc.py": code + "X = 3\n", "tests/sum.png": b"\x89\0"})
    git("config", "diff.noprefix", "true")
    before = folder_hash(repo)
    done = cli("make-tasks", repo, "--test_command", COMMAND, "--output", "out/suite.jsonl")
    printed = done.out
    assert done.status == 0 and printed.startswith("2 tasks from 8 commits") and folder_hash(repo) == before
    for reason in ("changes no code", "fixes no test", "says too little", "changes no test", "not UTF-8", "first"):
        assert [line.split()[0] for line in printed.splitlines() if reason in line] == ["1"]
    mean, add = lines("out/suite.jsonl")
    assert mean["fail_to_pass"] == ["tests.test_mean.test_mean"]
    assert mean["pass_to_pass"] == ["tests.test_add.test_add", "tests.test_old.test_old"]
    assert "`def mean(values, *, empty=0)`" in mean["prompt"] and "return" not in mean["prompt"]
    assert "Signed" not in mean["prompt"] and "\r\n" in add["solution"]["patch"]
    assert list(ae.verify_tasks("out/suite.jsonl").ok) == [True, True]

    def look_around(task):
        return task.run("ls -A . tests; git log; grep -rs mean . /tmp").stdout

    attempts = ae.run_task_eval("out/suite.jsonl", look_around).attempts
    assert list(attempts.code_pass) == [False, False] and "test_old" in attempts.output[0]
    assert "mean" not in "".join(attempts.output) and "test_add" not in attempts.output[1]


def test_it_resumes_shares_a_setup_and_keeps_edits(repo, caplog):
    made = ae.make_tasks(repo, COMMAND, "suite.jsonl", setup="touch built", limit=1)
    [first] = lines(made.path)
    made.path.write_text(json.dumps(first | {"prompt": "Edited."}))
    again = ae.make_tasks(repo, COMMAND, "suite.jsonl", setup="touch built")
    assert next(iter(again)).prompt == "Edited." and len(again) == 2
    assert again.commits.seconds[0] == made.commits.seconds[0] and caplog.text.count("Setting up") == 1
    with pytest.raises(ae.InputError, match="made with other settings"):
        ae.make_tasks(repo, "pytest", "suite.jsonl")
    with pytest.raises(ae.InputError, match="work on none of the newest commits"):
        ae.make_tasks(repo, "no-such-runner", "suite.jsonl", overwrite=True)
    assert len(again) == 2


def test_a_list_of_tests_may_be_empty():
    row = {"prompt": "Fix it.", "files": {}, "test_command": "pytest", "fail_to_pass": ["it's"], "pass_to_pass": []}
    [task] = load_suite([row])[1]
    assert (task.fail_to_pass, task.pass_to_pass) == (("it's",), ())


def test_a_flaky_commit_is_dropped(repo, monkeypatch):
    from agenteval.tasks import from_commit

    real, runs = from_commit._tested, iter([True, True, False, True, True])
    monkeypatch.setattr(from_commit, "_tested", lambda row, spec, solved: real(row, spec, next(runs)))
    made = ae.make_tasks(repo, COMMAND, "suite.jsonl", commits="HEAD~1..HEAD")
    assert list(made.commits.reason) == ["the tests are flaky"] and not made.path.exists()


def test_a_model_rewrites_the_prompt_without_the_solution(repo):
    issues, asked = iter(["The mean of an empty list should be a default.", f"Please write exactly this:\n{ADD}"]), []
    with ScriptedServer(lambda request: asked.append(json.dumps(request)) or {"content": next(issues)}) as server:
        mean, add = ae.make_tasks(repo, COMMAND, "suite.jsonl", model=ae.Endpoint("writer", server.url))
    assert "should be a default" in mean.prompt and "def mean(" in mean.prompt and "return empty" not in asked[0]
    assert (mean.metadata["prompt_from"], add.metadata["prompt_from"]) == ("model", "message")


def test_what_cannot_work_is_refused_early(repo):
    git("clone", "--depth=1", repo.resolve().as_uri(), "shallow", repo=".")
    Path("plain").mkdir()
    Path("mine.jsonl").write_text("{}")
    for given, message in [
        ({"repo": "plain"}, "not a git repository"),
        ({"repo": "absent"}, "not a git repository"),
        ({"repo": "shallow"}, "shallow clone"),
        ({"since": "last tuesday"}, "takes a date"),
        ({"until": "2001-01-01"}, "no commit in this range"),
        ({"commits": "--all"}, "names no commits"),
        ({"output": "mine.jsonl"}, "exists already"),
    ]:
        with pytest.raises(ae.InputError, match=message):
            ae.make_tasks(**{"repo": repo, "test_command": COMMAND, "output": "suite.jsonl"} | given)
    assert sorted(path.name for path in Path().glob("*.jsonl")) == ["mine.jsonl"]


def test_the_names_of_another_language():
    commit("Start", {"lib.js": "export function old(a) {}\n"})
    code = (
        "export function old(a) {}\nexport function clamp(value,\n  { low } = {}) {\n"
        "  if (options.strictBounds) throw new Error(`${value} is out of bounds`)\n}\nfunction helper() {}\n"
    )
    test = "throws(() => clamp(old(9), { strictBounds: true }), '9 is out of bounds')\n"
    commit("Clamp values", {"lib.js": code, "test/clamp.js": test})
    assert interface(next(history(Path("repo"), "HEAD", None, None))).splitlines()[1:] == [
        "- In lib.js: `export function clamp(value, { low } = {})`",
        "- The name `strictBounds`",
        "- The text `is out of bounds`",
    ]


def test_a_commit_may_change_an_image():
    sandbox()
    commit("Start", {"calc.py": "X = 0\n"})
    commit("The unit should be one", {"calc.py": "X = 1\n", "logo.png": b"\x89\0", **case("x", "assert calc.X")})
    [task] = ae.make_tasks("repo", COMMAND, "suite.jsonl")
    assert "GIT binary patch" in task.solution["patch"]


def test_the_commit_that_adds_a_subfolder_is_its_first():
    commit("Start", {"README.md": "Hello\n"})
    commit("Add the calculator package", {"pkg/calc.py": "X = 1\n", "pkg/tests/test_x.py": "import calc\n"})
    newest = next(history(Path("repo/pkg"), "HEAD", None, None))
    assert reason_to_drop(newest) == "a merge, or the first commit"


def test_a_task_does_not_ask_for_a_doctest_of_its_solution():
    sandbox()
    commit("Start", {"calc.py": "X = 0\n"})
    code = 'def _one():\n    """\n    >>> _one()\n    1\n    """\n    return 1\nX = _one()\n'
    commit("The unit should be one", {"calc.py": code, **case("x", "assert calc.X")})
    [task] = ae.make_tasks("repo", f"{COMMAND} --doctest-modules", "suite.jsonl")
    assert list(task.fail_to_pass) == ["tests.test_x.test_x"]


def test_the_tests_inside_a_rust_solution_are_known():
    old = "#[test]\nfn old() {}\n"
    commit("Start", {"src/lib.rs": old})
    commit("Add one", {"src/lib.rs": old + "#[test]\nfn inner() {}\n", "tests/a.rs": "#[test]\nfn outer() {}\n"})
    own = {"c::src/lib.rs::tests::inner", "c::src/lib.rs - one"}
    others = {"c::src/lib.rs::tests::old", "a::tests/a.rs::outer"}
    assert from_commit.tests_in_solution(next(history(Path("repo"), "HEAD", None, None)), own | others) == own
