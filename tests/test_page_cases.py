"""Reports and step pages list the right rows, and give one true reason for each."""

import io
import math
import re
from collections import Counter
from pathlib import Path

import pytest
from browser import chromium
from helpers import call, says, trajectory, verdict
from markupsafe import Markup
from matplotlib.image import imread
from toy_model import ToyModel

import agenteval as ae
from agenteval.analysis.selection import Filter, Selector
from agenteval.formats.tools import load_tools
from agenteval.inference.likelihood.forcing import Forced
from agenteval.inference.scripted import Response, ScriptedServer
from agenteval.views.pages import Pages
from agenteval.views.report import write_page
from agenteval.views.surprise import surprise

CLAUDE_CODE = load_tools("claude-code")


def sections(run):
    """The HTML under each heading of a run's report, by the heading."""
    parts = re.split(r"<h2[^>]*>(.*?)</h2>", Path("out", run.name, "report.html").read_text())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def transcripts(section):
    return re.findall(r"<h3>[^:<]*: (\S+), trial", section)


def test_every_judge_dimension_lists_its_worst_steps():
    def judge(request):
        number = int(re.search(r"case-(\d+)", request["messages"][-1]["content"])[1])
        return verdict(5, intent_alignment=1 if number < 15 else 4, action_validity=1 if 100 <= number < 138 else 5)

    data = [trajectory(f"case-{n}", [call("Read", path="a")]) for n in range(140)]
    with ScriptedServer(judge) as server:
        run = ae.evaluate(data, ae.Recorded(), "out", eval_type="llm_msg", judge=ae.Endpoint("judge", server.url))
    worst = {
        title: sorted(map(int, re.findall(r"<b>score 1</b> case-(\d+), step 0", section)))
        for title, section in sections(run).items()
        if "best score" in title
    }
    assert worst == {
        "140 steps below the best score on step intent alignment [uncalibrated], 15 of them at 1": [*range(15)],
        "38 steps below the best score on step action validity [uncalibrated], 38 of them at 1": [*range(100, 138)],
    }


def test_a_judged_task_report_lists_the_attempts_that_the_judge_failed():
    labels = {"right": "pass", "wrong-a": "fail", "wrong-b": "fail", "unclear": "unknown"}

    def agent(task):
        return f"[{labels[task.id]}]"  # It crashes on the task that has no label.

    def judge(request):
        label = re.search(r"\[(pass|fail|unknown)\]", request["messages"][-1]["content"])[1]
        return f'{{"reason": "Reason to {label}.", "label": "{label}", "score": {int(label == "pass")}}}'

    tasks = [ae.Task(name, "Answer.", expected="An answer.") for name in [*labels, "crash"]]
    with ScriptedServer(judge) as server:
        run = ae.run_task_eval(tasks, agent, ae.outcome_judge(ae.Endpoint("judge", server.url)), output_dir="out")
    found = sections(run)
    assert {title: transcripts(section) for title, section in found.items() if "judge" in title} == {
        "2 attempts that the LLM judge failed": ["wrong-a", "wrong-b"],
        "1 attempt that the LLM judge could not decide": ["unclear"],
    }
    assert "Reason to fail." in found["2 attempts that the LLM judge failed"]
    assert "crash" in transcripts(found["Failed attempts: 4"])


def test_every_crash_is_named_and_every_cause_and_task_has_a_transcript():
    calls = Counter()

    def agent(task):
        calls[task.id] += 1
        if task.id == "unchecked" or (task.id == "t68" and calls[task.id] == 1):
            raise KeyError("path")
        if task.id == "t69":
            raise ConnectionRefusedError("The model server is down.") if calls[task.id] == 1 else ValueError("bad")
        return "no"

    tasks = [ae.Task(f"t{n}", "Say yes.", must_match="yes") for n in range(70)] + [ae.Task("unchecked", "Say yes.")]
    run = ae.run_task_eval(tasks, agent, trials=4, output_dir="out")
    found = sections(run)
    failed, errors = found["Failed attempts: 279"], found["Attempts that ended in an error and have no verdict: 5"]
    assert all(re.search(f">{re.escape(name)}[ <]", failed + errors) for name in run.attempts.trajectory_id)
    groups = re.split(r"<summary><b>(\d+)</b> (.*?)</summary>", failed + errors)[1:]
    shown = [(cause, int(n), set(transcripts(html))) for n, cause, html in zip(*[iter(groups)] * 3, strict=True)]
    assert shown == [
        ("code check failed", 275, {f"t{n}" for n in range(69)}),
        ("ended: crashed (ValueError)", 3, {"t69"}),
        ("ended: crashed (KeyError)", 1, {"t68"}),
        ("ended: crashed (KeyError)", 4, {"unchecked"}),
        ("ended: error (ConnectionRefusedError)", 1, {"t69"}),
    ]
    assert len(transcripts(failed)) == 200


def edit(path="/repo/calc.py", old="return a - b", new="return a + b"):
    return call("Edit", file_path=path, old_string=old, new_string=new)


def sh(command, **more):
    return call("Bash", command=command, **more)


def read(path="/repo/calc.py", **more):
    return call("Read", file_path=path, **more)


def replayed(reference, candidate, **options):
    """A run in which the candidate replies to one step, after the file was read, and that step's page."""
    data = trajectory("t", [read()], reference, tools=CLAUDE_CODE)
    data["messages"][2]["content"] = "     1\tdef f(a, b):\n     2\t    return a - b\n     3\t    return x - b\n"
    replies = ae.Predictions([{"trajectory_id": "t", "step": 1, "message": says(candidate)}])
    run = ae.evaluate([data], replies, **options)
    return run, str(Pages(run).step("t", 1))


@pytest.mark.parametrize(
    ("reference", "candidate", "cause", "marked"),
    [
        ([edit()], [edit("calc.py", new="return a * b")], "Edit: `new_string` differs", ["*", "+"]),
        ([edit()], [edit("calc.py", "a - b", "a * b")], "Edit: `new_string` differs", ["*", "+"]),
        ([read("/repo/a.py")], [read("/repo/b.py", limit=5)], "Read: `file_path` differs", ["b", "a"]),
        ([edit()], [edit("calc.py", "return x - b", "return x + b")], "Edit: `old_string` differs", ["x", "a"]),
        ([read("/repo/b.py", limit=500)], [read("b.py", offset=1, limit=100)], "Read: `limit` differs", ["1", "5"]),
        ([read("/repo/b.py")], [read("b.py", limit=5)], "Read: `limit` is added", ["5"]),
        ([sh("cat a"), edit()], [sh("cat ./a"), edit(new="return a * b")], "Edit: `new_string` differs", ["*", "+"]),
    ],
)
def test_the_cause_and_the_first_difference_are_what_lowered_the_score(reference, candidate, cause, marked):
    run, page = replayed(reference, candidate)
    assert run.steps.cause[1] == cause and run["action_score"] < 1
    key, first = re.search(r"First difference.*?, in (\w+)(.*?)</div></div></div>", page, re.DOTALL).groups()
    assert f"`{key}`" in cause and re.findall("<mark>(.*?)</mark>", first) == marked


def test_a_page_does_not_blame_an_argument_that_the_users_rules_ignore():
    def ignore_pattern(arguments):
        return arguments | {"pattern": "any"}

    reference, candidate = [call("Grep", pattern="add", path="a")], [call("Grep", pattern="sum", path="b")]
    assert "lowered the score, in pattern" in replayed(reference, candidate)[1]
    _, page = replayed(reference, candidate, name="own", equivalence=ae.Equivalence(add={"Grep": [ignore_pattern]}))
    assert "lowered the score, in pattern" not in page


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [([edit()], [edit("calc.py")]), ([read("/repo/b.py")], [sh("cat b.py")]), ([sh("make")], [sh("make", timeout=5)])],
)
def test_a_step_with_the_same_effect_has_one_verdict(reference, candidate):
    _, page = replayed(reference, candidate)
    tags = re.findall(r'<span class="tag (\w*)">(.*?)</span>', page)
    assert tags == [("good", "same effect: 1.00"), ("good", "same effect")]
    assert "candidate: same effect" in page and not re.search("differ|wrong|instead", page)


def test_one_improbable_token_means_that_the_model_did_not_know_the_step():
    class Model(ToyModel):
        def chance(self, token):
            probability = {ord("Q"): 0.0019, ord("Z"): 0.3}.get(token, 0.99)
            return {str(token): {"logprob": math.log(probability), "rank": 1 if probability > 0.5 else 2}}

    model, paths = Model(width=1), {"unknown": "a" * 40 + "Q", "known": "ZZ", "lucky": "b" * 40 + "Q"}

    def answer(request):
        is_chat = "max_tokens" in request and "messages" in request
        return says([call("Read", path=paths["lucky"])]) if is_chat else Response(*model(request))

    data = [trajectory(name, [call("Read", path=path)]) for name, path in paths.items()]
    with ScriptedServer(answer) as server:
        server.models = [{"id": "toy", "max_model_len": model.context}]
        run = ae.evaluate(data, ae.Endpoint("toy", server.url), eval_type="likelihood,rule_check")
    assert list(run.steps["likelihood.call_token_accuracy"] > 0.9) == [True, False, True]
    selector = Selector(run)
    assert list(selector.select(Filter("knew it, but did something else")).trajectory_id) == ["known"]
    assert list(selector.select(Filter("did it, though surprised")).trajectory_id) == ["lucky"]
    assert "least probable token: 0.19%" in Pages(run).step("unknown", 0)


def test_the_legend_of_the_token_shades_is_true_in_light_and_dark_mode():
    tokens = [("     ", math.log(probability), 1) for probability in (0.9, 0.1, 0.001)]
    write_page(Path("page.html"), "Shades", [Markup(surprise("model", Forced("key", tokens=tokens, size=15), 10))])
    with chromium() as page:
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            page.goto(Path("page.html").resolve().as_uri())
            pixels = [imread(io.BytesIO(token.screenshot()))[5, 10] for token in page.locator(".token").all()]
            orange = [pixel[0] - pixel[2] for pixel in pixels]
            assert orange[0] < orange[1] < orange[2]
            assert "The stronger the orange, the less probable" in page.inner_text("body")


def test_a_report_says_that_a_run_is_below_the_trivial_baseline():
    data = [trajectory(f"t{n}", *[[call("Bash", command="make")]] * 3) for n in range(12)]
    run = ae.evaluate(data, lambda *_: "No.", "out", name="idle")
    lead = re.findall(r'<p class="lead">(.*?)</p>', Path("out/idle/report.html").read_text(), re.DOTALL)[2]
    assert run["action_score"] == 0 and "below" in lead
