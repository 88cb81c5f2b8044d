"""One way to score: declarations, like with like, reuse, and a scorer of one's own in every view."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import DEMO, call, lines, save, says, trajectory, verdict

import agenteval as ae
from agenteval.evaluator import rules
from agenteval.evaluator.table import load_table, plain_rows, save_table
from agenteval.inference.scripted import ScriptedServer
from agenteval.workflows.demo import example_runs

DATA = [trajectory(f"t{n}", [call("Read", path="a")], [call("Read", path="a")]) for n in range(20)]


def answers(message, name, **options):
    rows = [{"trajectory_id": row["id"], "step": step, "message": says(message)} for row in DATA for step in (0, 1)]
    return ae.evaluate(DATA, ae.Predictions(rows), name=name, **options)


def length(step):
    """The characters of the reply."""
    return len(step.reply.content) / 100


@pytest.mark.parametrize("other", [ae.Equivalence(add={"Read": [lambda a: a]}), None])
def test_the_same_replies_under_two_rule_sets_have_no_winner(other):
    lenient = answers([call("Read", path="A")], "lenient", equivalence=ae.Equivalence(add={"Read": [lambda a: {}]}))
    strict = answers([call("Read", path="A")], "strict", equivalence=other)
    assert (lenient["equivalent_match"], strict["equivalent_match"]) == (1, 0)
    for table in (ae.compare(lenient, strict), pd.read_csv("results/model_analysis/model_comparison.csv")):
        assert set(table.verdict) == {"unclear"} and "lenient is graded again" in table.warnings[0]
    assert "score the same" in ae.recommend("results", metric="equivalent_match").text
    assert ae.load_run("results", "lenient")["equivalent_match"] == 1


def test_runs_with_the_same_own_rules_are_compared_by_them():
    lower = ae.Equivalence(add={"Read": [lambda a: {"path": a["path"].lower()}]})
    a, b = (answers([call("Read", path=path)], path, equivalence=lower) for path in "AB")
    assert ae.compare(a, b, metrics="equivalent_match").difference[0] == -1


def test_text_calls_are_read_for_both_runs_or_neither():
    text = '<tool_call>{"name": "Read", "arguments": {"path": "a"}}</tool_call>'
    table = ae.compare(answers(text, "raw"), answers(text, "parsed", parse_text_calls=True), metrics="exact_match")
    assert (table.value_a[0], table.value_b[0]) == (1, 1)


def test_a_new_built_in_rule_grades_stored_runs_again(monkeypatch):
    answers([call("Read", path="A")], "old")
    monkeypatch.setattr(rules.RuleCheck, "version", "next")
    monkeypatch.setitem(ae.Equivalence.normalize.__globals__["RULES"], "nothing_matters", lambda arguments, tool: {})
    assert ae.load_run("results", "old")["equivalent_match"] == 1
    assert not lines("results/old/rule_check_results.jsonl")[0]["equivalent_match"]
    answers([call("Read", path="A")], "new")
    assert set(ae.compare("results").difference) == {0}
    assert lines("results/old/rule_check_results.jsonl")[0]["equivalent_match"]


def test_a_loss_crowns_the_lower_and_is_no_percentage():
    loss = ae.check(length, higher_is_better=False, bounds=(0, None))
    short, long = answers("x" * 10, "short", checks=[loss]), answers("x" * 55, "long", checks=[loss])
    assert ae.recommend(short, long, metric="length").best == "short"
    assert ae.compare(long, short, metrics="length").sentence[0].startswith("short is better on length by 0.450")
    assert "0.550" in repr(long) and "55.0%" not in repr(long) and "lower is better" in repr(long)
    assert ae.evaluate(name="long").metrics.better["length"] == "lower"


def test_a_plain_number_says_what_is_assumed():
    short, long = (answers("x" * n, f"n{n}", checks=[length]) for n in (10, 55))
    assert "55.0%" not in repr(long)
    assert "[higher taken as better]" in ae.compare(short, long, metrics="length").sentence[0]


@pytest.mark.parametrize(
    ("declared", "named"),
    [({"version": 2}, "version"), ({"higher_is_better": False}, "direction"), ({"bounds": (0, 9)}, "range")],
)
def test_checks_that_are_declared_differently_are_refused(declared, named):
    a, b = answers("x", "a", checks=[length]), answers("xx", "b", checks=[ae.check(length, **declared)])
    for attempt in (
        lambda: ae.compare(a, b, metrics="length"),
        lambda: ae.recommend(a, b, metric="length"),
        lambda: ae.plot([a, b], metric="length"),
    ):
        with pytest.raises(ae.InputError, match=f"differ in the {named} of length"):
            attempt()
    assert "length" not in set(ae.compare(a, b).metric)


def test_two_judges_are_named():
    with ScriptedServer(lambda request: verdict(4)) as server:
        a, b = (answers("x", n, eval_type="llm_msg", judge=ae.Endpoint(f"judge-{n}", server.url)) for n in "ab")
    with pytest.raises(ae.InputError, match=r"the judge of llm_msg \(judge-a and judge-b\)"):
        ae.compare(a, b, metrics="action_validity")


def test_a_value_outside_its_bounds_is_unknown():
    run = answers("x" * 200, "a", checks=[ae.check(length, bounds=(0, 1))])
    assert run["length"] is None and "2.0 is outside the bounds" in run["warnings"][0]
    for bounds in ((1, 0), "ab", (0,), 3):
        with pytest.raises(ae.InputError, match="bounds="):
            ae.check(length, bounds=bounds)


class Size(ae.Scorer):
    name = "size"
    metrics = (
        ae.Metric("chars", "characters a call", "Characters over calls.", higher_is_better=False, out_of="calls"),
        ae.Metric("words", "words said", "Words of the text.", bounds=(0, None)),
    )

    def score(self, step):
        values = {"chars": sum(len(str(one.arguments)) for one in step.calls), "calls": len(step.calls)}
        return ae.Score(values | {"words": len(step.reply.content.split())}, reason=f"measured {step.step} <b>")


def test_a_new_scorer_is_in_every_view(cli):
    for run in example_runs("results"):
        ae.evaluate(name=run.name, checks=[Size()])
    assert cli("run", "--output_dir=results", "--primary_metric=size.words", "--plot").status == 0
    small, large = (ae.load_run("results", name) for name in ("SmolLM2-360M", "SmolLM2-1.7B"))
    assert large["chars"] == large.steps["size.chars"].sum() / large.steps["size.calls"].sum() > 1
    assert large.metrics.low["size.chars"] < large["size.chars"] < large.metrics.high["size.chars"]
    assert "characters a call" in repr(large) and "size.words" in set(ae.compare(small, large).metric)
    assert "size.chars_low" in Path("results/model_analysis/summary.csv").read_text()
    assert "words said" in [axes.get_title() for axes in ae.plot(large, "scores").axes]
    assert "measured 1 &lt;b&gt;" in Path("results/SmolLM2-1.7B/report.html").read_text()
    explorer = ae.explore(large)
    explorer._browser.controls["metric"].value = "size.words"
    assert explorer.selection["size.words"].is_monotonic_increasing and "words said" in explorer._browser.page.value
    assert len(large.slices("tool", "words")) > 1


@pytest.mark.parametrize("unit", ["request", "attempt"])
def test_a_scorer_of_requests_or_attempts(unit):
    scorer = type("Steps", (ae.Scorer,), {"name": "n", "unit": unit, "metrics": [ae.Metric("steps")]})()
    scorer.score = lambda sample: len(sample.steps) + 1
    report = ae.run_task_eval([ae.Task("a", "Go"), ae.Task("b", "Go on")], lambda task: "x", checks=[scorer])
    assert report["n.steps"] == 2 and list((report.requests if unit == "request" else report.attempts)["n.steps"]) == [
        2,
        2,
    ]


def test_a_slow_scorer_resumes_and_is_run_again_when_it_changes():
    seen = []

    class Slow(ae.Scorer):
        name, reuse, metrics, scale = "slow", True, (ae.Metric("value"),), 2

        def score(self, step):
            if len(seen) == 7 and not Path("stopped").exists():
                Path("stopped").touch()
                raise KeyboardInterrupt
            seen.append(step.key)
            return self.scale

    with pytest.raises(KeyboardInterrupt):
        answers("x", "a", checks=[Slow()])
    assert ae.evaluate(checks=[Slow()])["slow.value"] == 2 and len(seen) == 40
    Slow.scale = 3
    assert ae.evaluate(checks=[Slow()])["slow.value"] == 3 and len(seen) == 80


def test_an_edited_pattern_is_only_graded_again():
    made = []

    def generate(task):
        made.append(task.id)
        return "Port 8080."

    with ScriptedServer(lambda request: '{"label": "pass"}') as server:
        for pattern, passes in [("9090", 0), ("8080", 1), ("Port$", 0), ("8080", 1)]:
            tasks = [ae.Task(f"t{n}", "Which port?", must_match=pattern, code_check=bool) for n in range(3)]
            report = ae.run_task_eval(tasks, generate, ae.Endpoint("judge", server.url), output_dir="out")
            assert (report["code_pass_rate"], report["completion_rate"]) == (passes, 1)
    assert len(made) == len(server.requests) == 3


def test_reuse_of_a_functions_work_is_said(capsys):
    for _ in range(2):
        capsys.readouterr()
        ae.run_task_eval([ae.Task("t", "Go")], lambda task: "x", output_dir="out")
        ae.evaluate(DATA, lambda messages, tools: "x")
    assert capsys.readouterr().err.count("pass `overwrite=True` to make them again") == 2


def test_a_part_of_the_test_set_leaves_a_finished_run_whole(cli):
    _, large = example_runs("results")
    explorer = ae.explore(large)
    explorer.export("hard.jsonl")
    for data in (["--data_path", DEMO, "--limit=2"], ["--data_path=hard.jsonl"]):
        done = cli("run", "--output_dir=results", "--predictions", DEMO.with_name("SmolLM2-1.7B.jsonl"), *data)
        assert "keeps them all" in done.err and ae.load_run("results", large.name).summary == large.summary
    with ScriptedServer(lambda request: "x") as server:
        for limit in (None, 2):
            run = ae.evaluate(ae.Dataset(DATA, limit=limit), ae.Endpoint("m", server.url))
    assert run["steps"]["scored"] == len(server.requests) == 40
    tasks = [ae.Task(f"t{n}", "Go", must_match="t0") for n in range(4)]
    reports = [ae.run_task_eval(tasks, lambda task: task.id, output_dir="out", limit=n) for n in (2, None, 1)]
    assert [report["scored"] for report in reports] == [2, 4, 4]


@pytest.mark.parametrize(
    ("metric", "status"), [("action_validty", 2), ("llm_req.efficiency", 2), ("action_validity", 0)]
)
def test_a_mistyped_primary_metric_is_found_before_a_judged_run(cli, five_steps, metric, status):
    with ScriptedServer(lambda request: verdict(4)) as server:
        judge = ["--eval_type=llm_msg", "--model=j", "--judge_url", server.url, f"--primary_metric={metric}"]
        done = cli("run", "--recorded", "--data_path", five_steps, "--output_dir=out", *judge)
    assert (done.status, bool(server.requests)) == (status, not status)


def test_a_function_is_a_candidate_and_no_folder_is_needed():
    def model(messages, tools):
        assert tools[0]["function"]["name"] == "Read"
        asked = messages[-1]["content"]
        return 1 / 0 if asked == "t0 1" else None if asked == "t1 1" else {"tool_calls": [call("Read", path="a")]}

    run = ae.evaluate(DATA, model, output_dir=None)
    assert (run.name, run["exact_match"], run["steps"]["error"]) == ("model", 1, 2) and not list(Path().iterdir())
    step = run.step("t3", 1)
    assert (step.history[-1].content, step.calls[0].name, step.reference.role) == ("t3 1", "Read", "assistant")
    assert run.step(7).key == step.key and run.step("t0", 1).reply is None
    with pytest.raises(ae.InputError, match="no step"):
        run.step("t3", 2)
    with pytest.raises(ae.InputError, match="files="):
        ae.Task("t", "Go", files="repo")


def test_a_metric_goes_by_any_of_its_names():
    run = answers([call("Read", path="a")], "a")
    names = ["tool_call_exact_match_rate", "rule_check.tool_call_exact_match_rate", "exact_match", "exact match", "f1"]
    assert [run[name] for name in names] == [1] * 5 and "exact_match" in run and "nope" not in run
    assert run.metrics.shape[0] < 23 and len(repr(run).splitlines()) < 25
    with pytest.raises(KeyError, match="names no metric"):
        run["accuracy_of_nothing"]


def test_a_released_runs_summary_opens_without_its_replies():
    shutil.copytree(Path(__file__).with_name("format_v1"), "results", ignore=shutil.ignore_patterns("infer_out"))
    run = ae.load_run("results", "scripted")
    assert run["tool_call_exact_match_rate"] == 0.25 and "exact match" in repr(run)


def test_rows_and_a_file_are_the_same_predictions():
    rows = [{"trajectory_id": "t0", "step": 0, "message": "Hi."}]
    a, b = (ae.evaluate(DATA, ae.Predictions(given)) for given in (rows, save(Path("file.jsonl"), rows)))
    assert a.metrics.equals(b.metrics)


@pytest.mark.parametrize("name", ["reason", "status"])
def test_a_check_cannot_take_the_name_of_its_own_columns(name):
    with pytest.raises(ae.InputError, match=name):
        answers("x", "a", checks={name: lambda step: True})


@pytest.mark.parametrize("number", ["1,000", "1.000"])
def test_a_label_on_step_one_thousand_never_lands_on_step_one(number):
    with ScriptedServer(lambda request: verdict(4)) as server:
        run = answers("x", "a", eval_type="llm_msg", judge=ae.Endpoint("judge", server.url))
    with pytest.raises(ae.InputError, match="thousands"):
        ae.calibrate(run, [{"trajectory_id": "t0", "step": number, "action_validity": 4}])


def test_a_table_of_several_batches_is_stored_whole(tmp_path):
    """The first batches have no reason at all, so they do not show the column's type."""
    scores = answers([call("Read", path="a")], "many").scores
    steps = pd.concat([scores.steps] * 300).set_axis(pd.Index([f"k{n}" for n in range(12_000)], name="key"))
    steps["action.reason"] = pd.Series([None] * 11_999 + ["the last"], steps.index, object)
    save_table({"step": steps}, scores.declared, tmp_path / "scores.parquet")
    stored = load_table(tmp_path / "scores.parquet", scores.declared)["step"]
    assert list(stored.index) == list(steps.index) and stored.dtypes.equals(steps.dtypes)
    rows = list(plain_rows(stored[["action_score", "action.reason"]]))
    assert len(rows) == 12_000 and rows[-2:] == [
        {"action_score": 1, "action.reason": one} for one in (None, "the last")
    ]
