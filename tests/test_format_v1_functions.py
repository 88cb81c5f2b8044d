"""A folder that release 0.1.0 wrote with a user's own functions. It is never regenerated; see `released_program.py`."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import released_program as program
from frozen import assert_includes, contents, layout, leaves

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer

FROZEN = Path(__file__).with_name("format_v1_functions")
OUTCOMES = {
    "named-rule": ["equivalent", "wrong_values", "answer"] * 2,
    "lenient-lambda": ["equivalent", "equivalent", "answer"] * 2,
    "strict-lambda": ["wrong_values", "wrong_values", "answer"] * 2,
    "text-calls": ["match", "wrong_values", "answer"] * 2,
    "checked": ["wrong_values", "wrong_values", "answer"] * 2,
    "judged": ["wrong_values", "invalid_call", "answer"] * 2,
    "function-tasks": ["answer"] * 4,
    "agent-tasks": ["valid_call", "answer"] * 4,
}
COLUMNS = {
    ("checked", "steps"): {
        "speaks": [0, 0, 1] * 2,
        "history_length": [1.5, 3.5, 5.5, 2.5, 4.5, 6.5],
        "reads_c": [0, 1, None] * 2,
    },
    ("judged", "steps"): {"llm_msg.action_validity": [4] * 6, "llm_msg.reason": ["Scripted."] * 6},
    ("judged", "requests"): {"llm_req.efficiency": [2] * 2, "llm_req.reason": ["Scripted."] * 2},
    ("function-tasks", "attempts"): {
        "task_id": ["two", "three"] * 2,
        "trial": [0, 0, 1, 1],
        "output": ["The total is 3."] * 4,
        "cost_usd": [0.25] * 4,
        "code_pass": [False, True] * 2,
        "check_failure": ["code_check returned False.", None] * 2,
        "label": ["fail", "pass"] * 2,
        "reason": ["Scripted for two.", "Scripted for three."] * 2,
    },
    ("agent-tasks", "attempts"): {
        "output": ["The total is 2."] * 4,
        "tool_calls": [1] * 4,
        "code_pass": [True, False] * 2,
        "check_failure": [None, "The answer does not match is 3"] * 2,
        "score": [0.75] * 4,
        "reason": ["Scripted outcome."] * 4,
        "level": ["easy", None] * 2,
    },
}


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(FROZEN, "results")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The folder that the same program writes today."""
    root = tmp_path_factory.mktemp("fresh")
    with chdir(root), ScriptedServer(program.answer) as server:
        program.run(server.url)
    return root / "results"


def assert_whole(run):
    released = json.loads((FROZEN / run.name / "summary.json").read_bytes())
    assert released.keys() <= run.summary.keys()
    free = [("format_version",), ("failures",), ("warnings",), ("versions", "agenteval"), ("intervals",)]
    free.append(("outcome", "judge", "id"))  # A hash of the function, which the upgrade may renew.
    free.append(("metrics", "checks.history_length", "caveats"))  # A plain number now says which way it is taken.
    expected = {path: value for path, value in leaves(released) if not any(path[:n] in free for n in (1, 2, 3))}
    assert released["intervals"].keys() <= run.summary["intervals"].keys()  # They are computed by today's method.
    expected = {path: value for path, value in expected.items() if not str(path[-1]).endswith(("_low", "_high"))}
    assert_includes(run.summary, expected)

    assert list(run.steps.outcome) == OUTCOMES[run.name]
    for (name, table), columns in COLUMNS.items():
        if name == run.name:
            frame = getattr(run, table)[list(columns)].astype(object)
            assert frame.where(frame.notna(), None).to_dict("list") == columns
    if run.name == "checked":
        assert any("reads_c" in text and "IndexError" in text for text in run.summary["warnings"])


def test_every_run_opens_whole_twice_and_no_file_changes():
    for name in [*OUTCOMES] * 2:
        assert_whole(ae.load_run("results", name))
    assert contents(Path("results")) == contents(FROZEN)


@pytest.mark.parametrize("name", OUTCOMES)
def test_grading_again_without_the_functions_keeps_what_they_gave(name):
    assert_whole(ae.evaluate(name=name))
    assert_whole(ae.load_run("results", name))


@pytest.mark.parametrize("regraded", [False, True])
@pytest.mark.parametrize(("name", "agreement"), [("judged", 0.5), ("function-tasks", 0), ("agent-tasks", 0.5)])
def test_labels_still_belong_to_their_replies(name, agreement, regraded):
    table = ae.calibrate(ae.evaluate(name=name) if regraded else ae.load_run("results", name)).table
    assert table.query("labels > 0")[["labels", "agreement"]].to_numpy().tolist() == [[2, agreement]]


def test_the_same_program_buys_no_reply_attempt_or_verdict():
    program.GENERATED.clear()
    with ScriptedServer(program.answer) as server:
        runs = program.run(server.url)
    assert server.requests == [] and program.GENERATED == []
    for run in runs.values():
        assert_whole(run)


@pytest.mark.parametrize(
    ("name", "metrics"),
    [
        ("text-calls", ["tool_call_exact_match_rate", "tool_call_equivalent_match_rate"]),
        ("checked", ["tool_call_equivalent_match_rate", "speaks", "history_length", "reads_c"]),
        ("judged", ["llm_msg.action_validity", "llm_req.efficiency"]),
        ("function-tasks", ["completion_rate", "code_pass_rate", "avg_tool_calls"]),
        ("agent-tasks", ["completion_rate", "code_pass_rate", "avg_tool_calls"]),
    ],
)
def test_a_new_run_can_be_compared_with_an_old_one(fresh, name, metrics):
    table = ae.compare(ae.load_run("results", name), ae.load_run(fresh, name), metrics=metrics)
    assert list(table.difference) == [0] * len(metrics) and (table.shared > 0).all()


def test_every_released_file_and_key_is_still_written(fresh):
    reports = {(f"{folder}/report.html",) for folder in (*OUTCOMES, "model_analysis")}  # Too large to keep.
    assert sorted((layout(FROZEN) | reports) - layout(fresh)) == []


@pytest.mark.parametrize(
    ("name", "table"), [*COLUMNS, ("judged", "calls"), ("named-rule", "calls"), ("agent-tasks", "steps")]
)
def test_a_new_run_has_the_columns_of_an_old_one(fresh, name, table):
    old, new = (getattr(ae.load_run(root, name), table) for root in ("results", fresh))
    assert set(old.columns) <= set(new.columns)


def test_editing_a_pattern_of_a_released_task_run_grades_again_and_makes_no_attempt():
    def rerun(pattern):
        tasks = [
            ae.Task("two", "Add 2.", expected="2", tools=program.Tally, code_check=program.total_is_two),
            ae.Task("three", "Add 3.", expected="3", tools=program.Tally, must_match=pattern),
        ]
        return ae.run_task_eval(tasks, program.generate, trials=2, output_dir="results", name="function-tasks")

    program.GENERATED.clear()
    assert list(rerun("is 3").attempts.code_pass) == [False, True] * 2
    assert list(rerun("is 4").attempts.code_pass) == [False, False] * 2 and program.GENERATED == []
