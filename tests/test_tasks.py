"""The task harness: its figures, the agent loop, resuming, and the command."""

import asyncio
import csv
import json
from pathlib import Path

import pytest
from helpers import call, lines, plays, save, shared, verdict

import agenteval as ae
from agenteval.inference.scripted import Response, ScriptedServer

PASS = '{"reason": "Scripted.", "label": "pass", "score": 1}'


def simple(count=4, **more):
    return [ae.Task(f"t{n}", f"Task {n}", **more) for n in range(count)]


def test_the_worked_example():
    verdicts = iter([("pass", 1.0), ("pass", 0.9), ("fail", 0.1), ("unknown", 0)])
    report = ae.run_task_eval(simple(), lambda task: "x", lambda task, attempt: ae.Verdict(*next(verdicts)))
    assert (report["completion_rate"], report.partial_credit_mean, report["unknown_rate"]) == (0.5, 0.5, 0.25)
    unknown = ("code_pass_rate", "avg_tool_calls", "step_cap_rate", "cost_usd", "judge_human_kappa")
    assert [report[key] for key in unknown] == [None] * 5
    low, high = report["intervals"]["completion_rate"]
    assert low < 0.2 and high > 0.8 and list(report.attempts["label"]) == ["pass", "pass", "fail", "unknown"]
    assert "uncalibrated" in repr(report) and not list(Path().iterdir())


def test_tau_bench_gives_the_published_figures():
    with shared("data/tau-bench-airline-trials.csv").open() as file:
        rows = {(row["task_id"], int(row["trial"])): row for row in csv.DictReader(file)}
    calls = {name: iter(range(4)) for name, _ in rows}

    def generate(task):
        return ae.Attempt("done", tool_calls=int(rows[task.id, next(calls[task.id])]["tool_calls"]))

    tasks = [ae.Task(name, "Serve the customer.") for name in calls]
    report = ae.run_task_eval(tasks, generate, lambda t, a: rows[t.id, a.trial]["passed"] == "1", trials=4)
    assert [round(value, 3) for value in report["pass_hat_k"].values()] == [0.420, 0.273, 0.220, 0.200]
    assert round(report["avg_tool_calls"], 2) == 5.82 and report["pass_at_k"]["1"] == pytest.approx(0.42)


def test_without_a_judge_the_code_checks_stand_alone():
    tasks = [*simple(3, code_check=lambda attempt: attempt.output == "t0"), ae.Task("free", "No check")]
    report = ae.run_task_eval(tasks, lambda task: task.id)
    assert report["code_pass_rate"] == pytest.approx(1 / 3) and report["completion_rate"] is None
    assert report["pass_k_basis"] == "code_check"


def test_an_exception_stays_with_its_task():
    tasks = simple(code_check=lambda attempt: 1 / (attempt.output != "t1"))
    report = ae.run_task_eval(
        tasks,
        lambda task: {"t0": 1}[task.id] if task.id == "t3" else task.id,
        lambda task, _: 1 / (task.id != "t2") > 0,
    )
    assert (report["scored"], report["error"], report["outcome"]["error"]) == (4, 0, 1)
    assert report.summary["counts"]["tasks.completion_rate"] == [2, 3]
    assert report.summary["counts"]["tasks.code_pass_rate"] == [2, 4]
    assert all(any(word in text for text in report["warnings"]) for word in ("KeyError", "check raised", "judge"))


@pytest.mark.parametrize("bad", [lambda task: 1 / 0, lambda task: None, lambda task: "\ud83d"])
def test_an_agent_that_always_crashes_completes_nothing(bad):
    report = ae.run_task_eval(simple(2, must_match="x"), bad, lambda task, attempt: True)
    assert report["error"] == 0 and report["completion_rate"] == report["code_pass_rate"] == 0
    assert "crashed in 2 of 2 attempts" in report._repr_html_()


def test_a_gap_to_the_code_checks_names_the_tasks():
    report = ae.run_task_eval(simple(must_match="t[01]"), lambda task: task.id, lambda task, attempt: True)
    assert any(text.endswith("2 of 4 attempts: t2, t3.") for text in report["warnings"])


def test_one_unpriced_attempt_makes_the_cost_unknown():
    report = ae.run_task_eval(simple(3), lambda task: ae.Attempt("x", cost_usd=None if task.id == "t1" else 0.25))
    assert (report["cost_usd"], report["known_cost_usd"]) == (None, 0.5)


def test_human_labels_give_kappa_and_a_status():
    labels = {f"t{n}": "pass" if n % 2 else "fail" for n in range(60)}
    report = ae.run_task_eval(simple(60), lambda task: "x", lambda task, _: labels[task.id], labels)
    assert report["judge_human_kappa"] == 1 and report["outcome"]["calibration"]["status"] == "calibrated"
    with pytest.raises(ae.InputError, match="no task 'nope'"):
        ae.run_task_eval(simple(), lambda task: pytest.fail("too late"), human_labels={"nope": "pass"})


def test_async_functions_inside_a_running_loop():
    async def generate(task):
        return task.id

    async def notebook():
        return ae.run_task_eval(simple(must_match="t0"), generate)

    assert asyncio.run(notebook())["code_pass_rate"] == 0.25


class Tally:
    def __init__(self):
        self.total = 0

    def add(self, amount: int) -> int:
        "Add to the total."
        if amount < 0:
            raise ValueError("no negative amounts")
        self.total += amount
        return self.total


def run_agent(answer, tasks=None, model=None, max_steps=30, **options):
    tasks = tasks or simple(2, tools=Tally, code_check=lambda attempt: attempt.state.total == 3)
    with ScriptedServer(answer) as server:
        agent = ae.agent(ae.Endpoint("ckpt", server.url, **model or {}), max_steps=max_steps)
        return ae.run_task_eval(tasks, agent, **options), server.requests


def test_each_attempt_has_fresh_state_and_parallel_calls_all_run():
    script = plays([call("add", amount=1), call("add", amount=2)], "3")
    report, requests = run_agent(script, model={"price": (1, 10), "seed": 7}, trials=2)
    assert (report["code_pass_rate"], report["avg_tool_calls"], report["avg_prompt_tokens"]) == (1, 2, 200)
    assert report["cost_usd"] == pytest.approx(8 * 200 / 1e6) and {request["seed"] for request in requests} == {7, 8}
    assert [m["content"] for m in max(requests, key=lambda r: len(r["messages"]))["messages"][2:]] == ["1", "3"]
    assert report.summary["rule_check"]["tool_validity_rate"] == 1


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        ([call("subtract", amount=1)], "no tool 'subtract'"),
        ([call("add", "{oops")], "one JSON object"),
        ([call("add", amont=1)], "missing required: amount"),
        ([call("add", amount="one")], "schema violation"),
        ([call("add", amount=-1)], "no negative amounts"),
        (["junk"], "no tool"),
        ("<tool_call>{add", "could not be parsed"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(bad, told):
    report, requests = run_agent(plays(bad, [call("add", amount=3)], "3"), limit=1)
    assert told in requests[1]["messages"][-1]["content"] and report["code_pass_rate"] == 1


def test_an_agent_at_its_cap_or_out_of_context_is_graded_as_it_stands():
    report, _ = run_agent(plays([call("add", amount=1)]), max_steps=3)
    assert (report["step_cap_rate"], report["code_pass_rate"]) == (1, 1)
    full = Response(400, "maximum context length is 10")
    report, _ = run_agent(lambda r: full if len(r["messages"]) > 1 else {"tool_calls": [call("add", amount=3)]})
    assert report["stops"] == {"context_overflow": 2} and report["code_pass_rate"] == 1


def test_a_rerun_makes_only_what_is_missing():
    def flaky(request):
        return Response(500, "oops") if request["messages"][0]["content"] == "Task 1" else "x"

    report, _ = run_agent(flaky, simple(3, must_match="x"), output_dir="out")
    assert (report["scored"], report["error"], report["code_pass_rate"]) == (2, 1, 1)
    report, requests = run_agent(plays("x"), simple(4, must_match="x"), output_dir="out")
    assert report["scored"] == 4 and len(requests) == 2 and len(list(Path("out/reports").iterdir())) == 2
    with pytest.raises(ae.InputError, match="max_steps was 30"):
        run_agent(plays("x"), simple(4, must_match="x"), max_steps=2, output_dir="out")
    assert ae.load_run("out")["scored"] == 4


def test_task_runs_are_compared_by_task():
    tasks = simple(30, must_match="x")
    for name, good in {"weak": 5, "strong": 25}.items():
        ae.run_task_eval(tasks, lambda t, n=good: "x" * (int(t.id[1:]) < n), output_dir="out", name=name, trials=2)
    row = ae.compare("out", metrics="code_pass_rate").iloc[0]
    assert (row.verdict, row.trajectories, row.lost) == ("a", 30, 40) and ae.recommend("out").best == "strong"


def test_the_command_with_both_judges_and_a_replay_beside_it(cli, five_steps):
    suite = save(Path("mine.jsonl"), [{"prompt": "说 x", "must_match": "x", "expected": "An x", "area": "a"}] * 3)
    with (
        ScriptedServer(plays("x")) as server,
        ScriptedServer(lambda r: PASS if '"label"' in r["messages"][0]["content"] else verdict(4)) as judge,
    ):
        common = ["--endpoint", server.url, "--served_model", "ckpt"]
        cli("run", *common, "--data_path", five_steps, "--output_dir", "agent-evals")
        judged = ["--model", "j", "--judge_url", judge.url, "--eval_type", "llm_req", "--by", "area", "--plot"]
        first, again = (cli("tasks", "--suite", suite, *common, *judged) for _ in range(2))
    assert first.status == again.status == 0 and len(judge.requests) == 6 and "Replay beside tasks" in first.out
    assert "An x" in judge.requests[0]["messages"][1]["content"] and "An x" not in json.dumps(server.requests)
    report = json.loads(min(Path("agent-evals/reports").iterdir()).read_text())
    assert report["completion_rate"] == 1 and len(report["results"]) == 3
    run = ae.evaluate(output_dir="agent-evals", name="ckpt-mine")
    assert run.summary["llm_req"]["efficiency"] == 4 and not run.summary["llm_req"]["teacher_forced"]
    assert len(lines("agent-evals/ckpt-mine/outcome_results.jsonl")) == 3
    assert "completion_rate" in Path("agent-evals/model_analysis/replay_and_tasks.csv").read_text()


def test_a_hosted_model_without_a_key_measures_nothing(cli):
    result = cli("tasks", "--suite", "aml", "--served_model", "openai/gpt-5")
    assert result.status == 0 and "Would run 12 tasks" in result.out and "Nothing was measured" in result.out
    assert not list(Path().iterdir())


def test_the_offline_fixture_says_what_it_is(cli):
    result = cli("tasks", "--offline")
    report = ae.load_run("agent-evals")
    assert result.status == 0 and "No model was measured" in " ".join(result.out.split())
    assert report["code_pass_rate"] == 8 / 12 and report["unknown_rate"] == 1 / 12 and report["judge_human_kappa"] < 1


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"id": "a"}, "needs an id and a prompt"),
        ({"prompt": "p", "must_macth": "x"}, "looks like 'must_match'"),
        ({"prompt": "p", "must_match": "("}, "unterminated"),
        ({"prompt": "p", "files": {"../x": ""}}, "must be relative"),
        ({"prompt": "p", "files": {}, "tests": "def ("}, "its tests"),
        ({"prompt": "p", "id": "1"}, "used twice"),
        ("text", "expected an object"),
    ],
)
def test_a_bad_task_is_named_by_its_line(row, said):
    with pytest.raises(ae.InputError, match=f"line 2.*{said}"):
        ae.run_task_eval(save(Path("tasks.jsonl"), [{"prompt": "p"}, row]), lambda task: "")


@pytest.mark.parametrize("place", [("t0", 1), ("t0", "first"), ("t9", 0)])
def test_a_label_for_no_attempt_is_refused_before_any_is_made(place):
    made = []
    with pytest.raises(ae.InputError, match="there is no"):
        ae.run_task_eval(simple(), made.append, lambda task, attempt: True, {place: "pass"})
    assert not made


def test_an_agent_alone_refuses_a_task_that_needs_a_workspace():
    with ScriptedServer(lambda request: "Done.") as server, pytest.raises(ae.InputError, match="run_task_eval"):
        ae.agent(ae.Endpoint("m", server.url))(ae.Task("t", "Fix it.", files={"a.py": ""}))


def test_checks_that_await_or_only_assert_are_not_misread():
    async def awaited(attempt):
        return attempt.output == "t0"

    def asserts(attempt):
        assert attempt.output

    assert ae.run_task_eval(simple(code_check=awaited), lambda task: task.id)["code_pass_rate"] == 0.25
    assert "`return True`" in ae.run_task_eval(simple(code_check=asserts), lambda task: task.id)["warnings"][0]


class Says:
    def __init__(self, answer):
        self.answer, self.calls = answer, 0

    def __call__(self, task):
        self.calls += 1
        return self.answer


ANSWER = "a"


def says_the_global(answer):
    globals()["ANSWER"] = answer
    return lambda task: next(ANSWER for _ in "x")


@pytest.mark.parametrize(
    "make", [Says, lambda a: Says(a).__call__, lambda a: (lambda held: lambda task: held[0])([a]), says_the_global]
)
def test_attempts_are_not_reused_for_a_function_with_other_values(make):
    tasks, first = simple(must_match="a"), make("a")
    for _ in range(2):
        assert ae.run_task_eval(tasks, first, output_dir="out")["code_pass_rate"] == 1
    with pytest.raises(ae.InputError, match="other code"):
        ae.run_task_eval(tasks, make("b"), output_dir="out")
