"""An output folder of format version 1 opens whole. The folder is never regenerated, and its replies are scripted."""

import shutil
from pathlib import Path

import pytest
from helpers import call, lines, save, trajectory

import agenteval as ae
from agenteval.inference.scripted import ScriptedServer


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(Path(__file__).with_name("format_v1"), "results")


@pytest.mark.parametrize("regraded", [False, True])
def test_a_replay_keeps_its_replies_scores_and_verdicts(regraded):
    run = ae.evaluate(name="scripted") if regraded else ae.load_run("results", "scripted")
    assert list(run.steps.outcome) == ["equivalent", "match", "answer", "invalid_call", "missing_call", "answer"]
    assert list(run.steps.language) == ["en"] * 3 + ["zh"] * 3 and run.steps.prompt_tokens.sum() == 600
    assert run.summary["counts"]["rule_check.tool_call_exact_match_rate"] == [1, 4]
    assert "说明.md" in str(list(run.calls.arguments))
    assert list(run.steps["llm_msg.action_validity"]) == list(run.requests["llm_req.efficiency"]) == [4] * 6


def test_a_stored_run_gets_its_mistakes_with_no_request():
    run = ae.load_run("results", "scripted")
    assert list(run.steps.mistakes[2:4]) == [[], ["would_fail"]] and set(run.mistakes.kind) == {"would_fail"}
    low, high = run.summary["intervals"]["mistakes.mistake_rate"]
    assert low < run["mistake_rate"] < high and run["failures"][0]["group"] == "mistake"


def test_own_checks_and_missing_steps_are_kept():
    assert ae.load_run("results", "scripted").steps.speaks.sum() == 6
    assert list(ae.load_run("results", "imported").steps.status) == ["scored"] + ["missing"] * 5


def test_labels_still_belong_to_their_replies():
    table = ae.calibrate(ae.evaluate(name="scripted")).table
    assert table.labels.sum() == 2 and lines("results/scripted/labels.jsonl")[1]["scores"] == {"action_validity": 1}


def test_a_resume_asks_for_nothing_again():
    steps = [call("Read", path="a.py")], [call("Bash", command="ls -l"), call("Read", path="说明.md")], "完成。"
    data = save(Path("testset.jsonl"), [trajectory(name, *steps) for name in ("one", "two")])
    with ScriptedServer(lambda request: "Asked again.") as server:
        run = ae.evaluate(data, ae.Endpoint("scripted", server.url))
        assert not server.requests and run.summary["steps"]["scored"] == 6


@pytest.mark.parametrize("regraded", [False, True])
def test_a_task_run_keeps_its_attempts(regraded):
    report = ae.evaluate(name="tasks") if regraded else ae.load_run("results", "tasks")
    assert (report["completion_rate"], report["code_pass_rate"], report["judge_human_kappa"]) == (1, 0.5, 0)
    assert list(report.attempts.output) == ["42", "42"] and list(report.attempts.tool_calls) == [1, 1]


def test_the_runs_can_be_compared_and_explored():
    runs = [ae.load_run("results", name) for name in ("scripted", "imported")]
    assert len(ae.compare(runs)) > 0
    assert set(ae.explore(*runs).selection.cause.dropna()) == {"Open: no such tool", "leaves out a call to Bash"}
