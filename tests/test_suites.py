"""Every shipped task fails untouched, and passes with its reference solution."""

import tomllib

from helpers import sandbox

import agenteval as ae
from agenteval.resources import DATA

CASES = tomllib.loads((DATA / "suites/aml_cases.toml").read_text())["cases"]


def tools_of(task):
    return {tool.__name__: tool for tool in task.tools}


def solve_aml(task):
    case, tools = next(case for case in CASES if case["id"] == task.id), tools_of(task)
    tools["get_transactions"](case["account_id"])
    tools["record_typology"](case["typology"])
    finish = tools["close_alert" if case["typology"] == "none" else "file_report"]
    finish(case["account_id"], case.get("reference_narrative", "The activity fits the profile."))
    return "Done."


def test_the_coding_tasks(cli):
    sandbox()
    done = cli("tasks", "--suite", "coding", "--verify")
    assert done.status == 0 and done.out.count("passes with its solution") == 32


def test_the_aml_tasks():
    for generate, passes in [(lambda task: task.prompt, False), (solve_aml, True)]:
        assert list(ae.run_task_eval("aml", generate).attempts.code_pass) == [passes] * 12
