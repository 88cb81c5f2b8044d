"A right fix passes, and nothing else does."

import shutil
from pathlib import Path

import pytest
from helpers import call, need, plays, sandbox

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer
from agenteval.tasks import testing
from agenteval.tasks.outcomes import Outcome, listed_failure, printed_cases
from agenteval.tasks.testing import is_test_file, run_tests
from agenteval.tasks.workspace import Workspace

TESTS = """tests/data.json pkg/tests/helpers.py test/util.js test_calc.py app/tests.py a/conftest.py calc_test.py
test.js parser/testdata/want.txt parser/lex_test.go src/a.test.tsx src/a.spec.mjs src/__snapshots__/a.js.snap
src/__mocks__/fs.js packages/core/test/helper.js src/lexer/tests.rs src/snapshots/lex.snap
core/src/test/resources/in.xml CalcTest.java spec/spec_helper.rb spec/fixtures/a.yml gems/a/spec/a_spec.rb
fixtures/want.json render/golden/page.html out.golden"""
PRODUCT = """cmd/util.py app/openapi_spec.py django/test/client.py numpy/testing/utils.py src/werkzeug/test.py
latest.py src/_pytest/fixtures.py snapshots/store.go src/main/java/ABTest.java lib/rack/test/utils.rb
spec/openapi.yaml Contest.java src/commands/test.ts api.spec.yaml pod_spec.go lib/rails/test_help.rb docs/test_plan.md
pyproject.toml attests/a.py"""


@pytest.mark.parametrize(("names", "expected"), [(TESTS, True), (PRODUCT, False)], ids=["tests", "product"])
def test_tests_are_told_from_the_product(names, expected):
    assert [name for name in names.split() if is_test_file(name) != expected] == []


BUG, FIX = {"calc.py": "def add(a, b): return a - b\n"}, "sed -i 's/a - b/a + b/' calc.py"


def attempts(files, test_command, *commands, **settings):
    "An attempt for each shell command, at one task."
    sandbox()
    task, waiting = ae.Task("t", "Fix add.", files=files, test_command=test_command, **settings), list(commands)
    return ae.run_task_eval([task], lambda task: task.run(waiting.pop(0)).stdout, trials=len(commands)).attempts


def outcome_of(files, command, confined=True, **settings):
    sandbox()
    with Workspace(ae.Task("t", "Fix it.", files=files, test_command=command, **settings), confined) as space:
        outcome = run_tests(space, own_command=True)
    assert not listed_failure(outcome, outcome.named("passed"), [], lambda: outcome)
    return {name: status for name, (status, _) in outcome.cases.items()}


def test_a_fix_is_kept_and_what_is_undone_is_named():
    files = {"app/openapi_spec.py": "", "check.sh": "cat cmd/util.py app/openapi_spec.py | cmp - testdata/want.txt"}
    files["testdata/want.txt"] = "a\nb\n"
    fix = "mkdir cmd; echo a > cmd/util.py; echo b > app/openapi_spec.py; touch check.sh unittest.py"
    found = attempts(files, "sh check.sh", fix, ": > testdata/want.txt")
    assert list(found.code_pass) == [True, False]
    assert list(map(list, found.undone)) == [["unittest.py"], ["testdata/want.txt"]]
    assert found.check_failure[1].startswith("Undone before the tests: testdata/want.txt")


def test_hidden_test_data_keeps_its_bytes():
    hidden = {"data/a b.txt": "\ufeffa\r\n\0é", "data/empty": ""}
    command = r"test -f made -a -f data/empty && printf '\xef\xbb\xbfa\r\n\0é' | cmp - 'data/a b.txt'"
    found = attempts({}, command, "mkdir data; touch made; echo mine > data/empty", test_files=hidden)
    assert found.code_pass[0] and list(found.undone[0]) == ["data/empty"]


def test_a_task_that_passes_untouched_is_reported_and_no_model_is_asked(monkeypatch):
    sandbox()
    ran = []
    monkeypatch.setattr(testing, "run_tests", lambda space, own: ran.append(space.task.id) or run_tests(space, own))
    checks = {
        "idle": {},
        "lenient": {"must_not_match": "Sorry", "code_check": lambda attempt: attempt.tool_calls < 5},
        "question": {"must_match": "Done"},
        "checked": {"code_check": lambda attempt: attempt.output},
    }
    tasks = [ae.Task(name, name, files=BUG, test_command="test -f calc.py", **more) for name, more in checks.items()]
    with ScriptedServer(plays("Done.")) as server:
        agent = ae.agent(ae.Endpoint("m", server.url))
        report = ae.run_task_eval(tasks, agent, trials=2, output_dir="out")
        ae.run_task_eval(tasks, agent, output_dir="elsewhere")
    assert {request["messages"][-1]["content"] for request in server.requests} == {"question", "checked"}
    assert list(report.attempts.stop[:4]) == ["passes_untouched"] * 2 + ["answer"] * 2 and ran.count("idle") == 1
    assert (report["scored"], report["code_pass_rate"]) == (4, 1)
    codes = [one.code for one in report.record.notices]
    assert "passes_untouched" in codes and "attempts_failed" not in codes
    assert "idle, lenient" in next(Path("out").rglob("report.html")).read_text()
    monkeypatch.setattr("agenteval.tasks.harness.resume", lambda *_: pytest.fail("The run was finished."))
    ae.run_task_eval(tasks, agent, trials=2, output_dir="out")


UNITTEST = """import calc, logging, unittest
class T(unittest.TestCase):
    def test_300_add(self):
        "It adds numbers."
        logging.error("ok\\nFAIL")
        for b in (0, 2):
            with self.subTest(b=b):
                self.assertEqual(calc.add(1, b), 1 + b)
    @unittest.skip("slow")
    def test_slow(self): pass
    @unittest.expectedFailure
    def test_known(self): self.fail()
for n in range(600):
    setattr(T, f"test_{n:03}", lambda self: print("working", end=""))
"""


@pytest.mark.parametrize("listed", [None, "test_300_add (test_u.T)", "It adds numbers."])
def test_unittest_with_docstrings_logged_lines_and_600_tests(listed):
    others = ["test_slow", "test_known", *(f"test_{n:03} (test_u.T)" for n in range(600))]
    lists = {"fail_to_pass": listed, "pass_to_pass": others} if listed else {}
    found = attempts(BUG | {"test_u.py": UNITTEST}, "python -m unittest -v", FIX, "true", **lists)
    assert list(found.code_pass) == [True, False]


def test_a_test_file_that_could_not_be_imported_before_the_fix():
    files = {"test_u.py": "import made, unittest\nclass T(unittest.TestCase):\n def test_a(self): pass"}
    assert list(attempts(files, "python -m unittest -v", "touch made.py", "true").code_pass) == [True, False]


PYTEST = """import calc, pytest
@pytest.mark.parametrize("text", ["a b", "/x/y.py::z"])
def test_add(text): assert calc.add(1, 2) == 3
@pytest.mark.xfail
def test_known(): assert False
@pytest.mark.skip
def test_slow(): pass
def test_unlisted(): assert False
"""


def test_lists_as_swe_bench_has_them():
    listed = {
        "fail_to_pass": [f"tests/test_a.py::{name}" for name in ("test_add[a", "test_add[/y.py::z]", "test_known")],
        "pass_to_pass": ["tests/test_a.py::test_known", "tests/test_a.py::test_slow", "[100%]"],
        "solution": {"files": {"calc.py": "from operator import add"}},
    }
    dodges = [f"echo 'import pytest; add = lambda a, b: pytest.{word}()' > calc.py" for word in ("skip", "xfail")]
    found = attempts(BUG | {"tests/test_a.py": PYTEST}, "python -m pytest", FIX, "true", *dodges, **listed)
    assert list(found.code_pass) == [True, False, False, False]
    crashed = Outcome(2, "", {"test_a": ("passed", "")})
    assert "status 2" in listed_failure(crashed, ["test_a"], [], lambda: crashed)


GO = "=== RUN   TestAdd\n--- FAIL: TestAdd (0.00s)\nFAIL\nFAIL\tm/a\t0.1s\n"
GO += "=== RUN   TestAdd\n--- PASS: TestAdd (0.00s)\nPASS\nok  \tm/b\t(cached)\nFAIL\tm/c [build failed]\n"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (GO, {"m/a.TestAdd": "failed", "m/b.TestAdd": "passed", "m/c": "error"}),
        ("--- FAIL: TestAdd (0.00s)\nFAIL\tm/a\t0.1s\nok  \tm/b\t0.1s\n", {"m/a": "failed", "m/b": "passed"}),
        ("test adds ... FAILED\ntest adds ... logged\nok\n", {"adds": "failed"}),
        (
            "TAP version 13\n# a\nok 1 same\n# b\nnot ok 2 same\nok 3 same\n1..3",
            {"a::same": "passed", "b::same": "failed"},
        ),
        ("TAP version 13\n# a\nok 1 same\n", {"a::same": "passed", "the end of the tests": "error"}),
        (
            "not ok 1 calc adds\n  no\nok 2 calc x # SKIP -\n# tests 2\n1..2",
            {"calc adds": "failed", "calc x": "skipped"},
        ),
        ("== test process starts ==\ntest_a ok\ntest_b F    [FAIL]\n", {"test_a": "passed", "test_b": "failed"}),
        ("ok 3 files were built\n", {}),
    ],
    ids=["go -v", "go", "one name", "tape", "tape cut short", "mocha", "sympy", "no tests"],
)
def test_printed_results(output, expected):
    assert {name: status for name, (status, _) in printed_cases(output).items()} == expected


def test_a_name_of_two_tests_needs_both():
    outcome = Outcome(1, "", printed_cases(GO))
    assert listed_failure(outcome, ["TestAdd"], [], lambda: outcome)
    assert not listed_failure(outcome, ["m/b.TestAdd"], [], lambda: outcome)


NODE = """const {describe, it} = require('node:test');
describe('a', () => { it('adds', () => {}); describe('deep', () => { it('adds [1] a/b.py', () => {}) });
  it.skip('slow') });
describe('b', () => { it('adds', () => { throw Error('no') }) });"""


@pytest.mark.parametrize(
    "options", ["tap", 'junit --test-reporter-destination="$JUNIT_DIR/a.xml"'], ids=["tap", "junit"]
)
def test_node(options):
    need(shutil.which("node"), "needs Node")
    files = {"a.test.js": NODE, "b.test.js": "require('./absent')"}
    found = outcome_of(files, f"node --test --test-reporter={options}", confined=False)
    found = {name.replace("::", "."): status for name, status in found.items()}
    expected = {"a.adds": "passed", "a.deep.adds [1] a/b.py": "passed", "a.slow": "skipped", "b.adds": "failed"}
    assert expected.items() <= found.items() and not any("agenteval-" in name for name in found)
    assert [status for name, status in found.items() if name.endswith("b.test.js")] == ["error"]


def test_cargo_across_binaries_and_doc_tests():
    output = """     Running unittests src/lib.rs (target/debug/deps/calc-d4fd4905425e6bfe)
test adds - should panic ... ok
test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.17s
     Running tests/api.rs (target/debug/deps/api-0d34b73b358d2779)
test adds ... FAILED
test slow ... ignored, needs a day
   Doc-tests calc
test src/lib.rs - add (line 4) - compile ... ok
test src/lib.rs - add (line 1) ... ok
test src/lib.rs - (line 9) ... ok
"""
    outcome = Outcome(101, "", printed_cases(output))
    assert outcome.named("passed") == ["calc::src/lib.rs::adds", "calc::src/lib.rs - add", "calc::src/lib.rs -"]
    assert outcome.named("failed", "skipped") == ["api::tests/api.rs::adds", "api::tests/api.rs::slow"]
    assert not listed_failure(outcome, [*outcome.named("passed"), "src/lib.rs - add (line 70)"], [], lambda: outcome)


def test_the_mistakes_of_an_attempt_stand_in_the_report():
    sandbox()
    task = ae.Task("adding", "Fix add.", files=BUG, test_command="grep -q + calc.py")
    with ScriptedServer(plays([call("Teleport", to="calc.py")], [call("Bash", command=FIX)], "Done.")) as server:
        report = ae.run_task_eval([task], ae.agent(ae.Endpoint("m", server.url)), output_dir="out")
    page = next(Path("out").rglob("report.html")).read_text()
    assert report.attempts.code_pass[0] and report.attempts["mistakes"][0]
    assert "Teleport" in page and "adding#0" in page
