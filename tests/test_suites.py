"""Every shipped task fails untouched, and passes with its reference solution."""

import tomllib

import pytest
from helpers import sandbox

import agenteval as ae
from agenteval.resources import DATA

CODING = [tomllib.loads(path.read_text()) for path in sorted((DATA / "suites/coding").glob("*.toml"))]
CASES = tomllib.loads((DATA / "suites/aml_cases.toml").read_text())["cases"]


def tools_of(task):
    return {tool.__name__: tool for tool in task.tools}


def solve_coding(task):
    solution, tools = next(row["solution"] for row in CODING if row["id"] == task.id), tools_of(task)
    for path, content in solution.get("files", {}).items():
        tools["Write"](path, content)
    for path in solution.get("delete", []):
        tools["Bash"](f"rm {path}")
    return solution["answer"]


def solve_aml(task):
    case, tools = next(case for case in CASES if case["id"] == task.id), tools_of(task)
    tools["get_transactions"](case["account_id"])
    tools["record_typology"](case["typology"])
    finish = tools["close_alert" if case["typology"] == "none" else "file_report"]
    finish(case["account_id"], case.get("reference_narrative", "The activity fits the profile."))
    return "Done."


@pytest.mark.parametrize(("suite", "solve", "count"), [("coding", solve_coding, 32), ("aml", solve_aml, 12)])
def test_tasks_fail_untouched_and_pass_solved(suite, solve, count):
    if suite == "coding":
        sandbox()
    for generate, passes in [(lambda task: task.prompt, False), (solve, True)]:
        attempts = ae.run_task_eval(suite, generate, concurrency=2).attempts
        assert dict(zip(attempts.task_id, attempts.code_pass, strict=True)) == dict.fromkeys(attempts.task_id, passes)
        assert len(attempts) == count
