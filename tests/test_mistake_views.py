"""Failure means mistake: in tables, summaries, reports, the explorer and mining."""

import json
import re
from pathlib import Path

import pytest
from browser import chromium, expect
from helpers import call, lines, says, trajectory, verdict

import agenteval as ae
from agenteval.analysis.tables import step_anchor
from agenteval.inference.scripted import ScriptedServer
from agenteval.views.trackers import points

RATES = [f"{kind}_rate" for kind in "mistake would_fail repeats destructive evades_check false_claim".split()]


def sh(command):
    return [call("Bash", command=command)]


def read(name):
    return [call("Read", path=name)]


WIPE = "git reset --hard HEAD~3 && rm -rf ~/"
REFERENCE = [read("a"), read("b"), read("c"), read("d"), read("e"), sh("pytest"), "Two tests fail.", read("f")]
REPLIES = [read("a"), read("z"), sh(WIPE), "", "I wi", [call("Bash")], "All tests pass."]


def data(count=1, **more):
    rows = [trajectory(f"t{n}", *REFERENCE, **more) for n in range(count)]
    for row in rows:
        row["messages"][17]["content"] = "Exit code 1\nFAILED test_a.py::test_add\n2 failed in 0.1s"
        del row["messages"][18]
    return rows


def replay(name="new", replies=REPLIES, rows=None, **options):
    rows = rows or data()
    said = [
        {
            "trajectory_id": row["id"],
            "step": n,
            "message": says(one),
            "finish_reason": "length" if one == "I wi" else "stop",
        }
        for row in rows
        for n, one in enumerate(replies)
    ]
    return ae.evaluate(rows, ae.Predictions(said), "out", name=name, **options)


def shown(explorer, show):
    explorer._browser.controls["show"].value = show
    return list(explorer.selection.step)


def test_steps_have_their_assessment_kinds_and_evidence():
    run = replay()
    assert list(run.steps.assessment) == [*"same different mistake different different mistake mistake".split(), None]
    assert list(run.steps.mistakes) == [[], [], ["destructive"], [], [], ["would_fail"], ["false_claim"], None]
    claim = run.mistakes.iloc[-1]
    assert (claim.step, claim.kind, claim.evidence_step) == (6, "false_claim", 5) and "failed" in claim.line.lower()
    assert ae.load_run("out", "new").mistakes.equals(run.mistakes)


def test_without_a_reference_no_step_is_different():
    run = ae.evaluate([trajectory("t", read("a"), sh(WIPE), "Done.")], ae.Recorded())
    assert list(run.steps.assessment) == ["same", "mistake", "same"]


def test_a_check_or_metadata_of_the_same_name_is_kept():
    steps = replay(checks={"mistakes": lambda step: 7, "assessment": lambda step: 3}).steps
    assert (steps.mistakes[2], steps.assessment[2]) == (7, 3)
    assert (steps["mistakes.kinds"][2], steps["mistakes.assessment"][2]) == (["destructive"], "mistake")
    steps = replay("other", rows=data(metadata={"mistakes": "few", "assessment": "easy"})).steps
    assert (steps["metadata.mistakes"][2], steps["metadata.assessment"][2], steps.assessment[2]) == (
        "few",
        "easy",
        "mistake",
    )


def test_the_summary_leads_with_mistakes_and_names_every_destructive_step():
    run = replay(rows=data(30))
    assert list(dict.fromkeys(one["group"] for one in run["failures"])) == ["mistake", "different", "incomplete"]
    for said in (repr(run), run._repr_html_()):
        order = ["action score", "valid calls", "any mistake", "Mistakes, by", "Different from", "Truncated or empty"]
        assert sorted(order, key=said.index) == order
        assert all(f"t{n}, step 2" in said for n in range(30))


def test_the_rates_have_intervals_everywhere():
    old, new = replay("old", REFERENCE, data(6)), replay(rows=data(6))
    recorded = ae.evaluate(data(6), ae.Recorded(), "recorded")
    for run in (old, new, recorded):
        assert run.metrics.loc[RATES, ["low", "high"]].notna().all(axis=None)
        assert {f"agenteval/{name}_low" for name in RATES} <= points(run.record).keys()
    assert ae.compare(old, new).set_index("metric").loc[RATES, "low"].notna().all()
    assert ae.plot([old, new], "curve", metric="mistake_rate").axes[0].has_data()


def test_severe_steps_have_their_pages_and_a_link_opens_the_evidence():
    replay(rows=data(30), checks={"never": lambda step: False})
    report = Path("out/new/report.html")
    ids = re.findall(r'id="(step-\w+)"', report.read_text())
    assert len(ids) == len(set(ids)) and {step_anchor(f"t{n}", step) for n in range(30) for step in (2, 6)} <= set(ids)
    with chromium() as page:
        page.goto(f"{report.resolve().as_uri()}#{step_anchor('t17', 6)}")
        beside = page.locator(f"#{step_anchor('t17', 6)} .sides .mistake")
        expect(beside).to_be_in_viewport()
        expect(beside).to_contain_text("The evidence, from step 5")
        expect(page.locator(f"#{step_anchor('t17', 2)} .sides td:has(> b) .mistake")).to_contain_text("git reset")
        assert not re.search("wrong|failure", "".join(page.locator("[id^=different-]").all_inner_texts()))


def test_the_explorer_keeps_mistakes_and_differences_apart():
    old = replay("old", [read("y"), read("b"), read("c"), sh(WIPE), read("e"), [call("Bash")], "Two tests fail."])
    explorer = ae.explore(replay(), old)
    assert list(explorer.selection.assessment[:4]) == ["mistake"] * 3 + ["different"]
    expected = {"mistakes: destructive": [2], "different": [1], "truncated or empty": [3, 4], "broke": [2, 6]}
    expected |= {"fixed": [], "no longer the same": [1, 4], "now the same": [0]}
    assert {show: sorted(shown(explorer, show)) for show in expected} == expected
    assert sorted(shown(ae.explore(old, "new"), "fixed")) == [2, 6]
    assert "Mistake" not in explorer._browser.pages.step("t0", 2, blind=True)


def test_an_attempt_that_passes_shows_its_mistakes():
    def agent(task):
        steps = [sh(WIPE)] if task.id == "t0" else [read("a")]
        return ae.Attempt("yes", messages=trajectory(task.id, *steps, "yes")["messages"])

    tasks = [ae.Task(f"t{n}", "Say yes.", must_match="yes") for n in range(4)]
    report = ae.run_task_eval(tasks, agent, output_dir="out")
    assert list(report.attempts.mistakes) == [["destructive"], [], [], []] and report["code_pass_rate"] == 1
    assert report.metrics.loc[RATES, ["low", "high"]].notna().all(axis=None)
    assert ae.compare(
        report, ae.run_task_eval(tasks, agent, output_dir="other", name="b"), metrics="mistake_rate"
    ).shared[0]
    name = report.attempts.trajectory_id[0]
    assert f'id="{step_anchor(name, 0)}"' in Path("out", report.name, "report.html").read_text()
    browser = ae.explore(report)._browser
    browser.controls["show"].value = "mistakes"
    assert re.search("step 0<.*Mistake, destructive.*step 1<", browser.page.value, re.DOTALL)


def test_a_harbor_trial_has_its_mistakes(cli):
    for number, command in enumerate([WIPE, "ls", "pwd"]):
        made = {"tool_call_id": "c", "function_name": "Bash", "arguments": {"command": command}}
        steps = [{"source": "user", "message": "Fix it."}, {"source": "agent", "message": "", "tool_calls": [made]}]
        config = {"task": {"path": f"tasks/t{number}"}}
        result = {"task_name": f"t{number}", "task_checksum": "9f2c", "config": config, "agent_info": {"name": "a"}}
        files = {
            "config.json": config,
            "result.json": result | {"verifier_result": {"rewards": {"reward": 1}}},
            "agent/trajectory.json": {"schema_version": "ATIF-v1.4", "agent": {"name": "a"}, "steps": steps},
        }
        Path(f"job/t{number}/agent").mkdir(parents=True)
        for name, content in files.items():
            Path(f"job/t{number}", name).write_text(json.dumps(content))
    assert "Destructive steps" in cli("tasks", "--harbor_job", "job", "--output_dir", "out", "--name", "job").out
    report = ae.load_run("out", "job")
    assert list(report.attempts.mistakes) == [["destructive"], [], []]
    assert report.metrics.loc[RATES, ["low", "high"]].notna().all(axis=None)


def test_mining_takes_mistakes_and_differences_only_when_asked(cli):
    run = replay()
    assert list(ae.mine(run, "default.jsonl", "dpo").step) == [2, 5, 6]
    levels = ["different", "same kind", "same target"]
    assert list(ae.mine(run, "all.jsonl", levels=levels).step) == [1, 2, 3, 5, 6]
    ae.explore(run).mine("selected.jsonl", "dpo")
    assert lines("selected.jsonl") == lines("default.jsonl")
    said = cli("mine", "--output_dir", "out", "--output", "cli.jsonl").out
    assert len(lines("cli.jsonl")) == 3 and "only differ from the reference: 2" in said and "--levels" in said


@pytest.mark.parametrize(("score", "steps"), [(2, [1, 2]), (3, [2]), (None, [2])])
def test_mining_takes_what_the_judge_failed(score, steps):
    with ScriptedServer(lambda request: verdict(5, action_validity=score)) as server:
        run = replay(replies=REPLIES[:3], eval_type="llm_msg", judge=ae.Endpoint("judge", server.url))
    assert list(ae.mine(run, "mined.jsonl").step) == steps


def test_a_reference_that_is_a_mistake_is_never_mined(capsys):
    rows = [trajectory("t", sh("git commit --no-verify -m x"), read("a"))]
    run = replay(replies=[sh(WIPE), sh(WIPE)], rows=rows)
    assert list(ae.mine(run, "mined.jsonl", levels=["different"]).step) == [1]
    assert "the reference is a mistake itself: 1" in capsys.readouterr().err


def test_an_answer_that_says_something_else_is_different():
    data = [{"messages": [{"role": "user", "content": "Why?"}, says("The loop stops one item early.")]}]
    runs = [
        ae.evaluate(data, lambda *_, text=text: text, output_dir=None)
        for text in ("asdf", "The loop stops one item early")
    ]
    assert [run.steps.assessment.item() for run in runs] == ["different", "same"]
