"""What a run and a comparison say first, and what they say when the data cannot decide."""

from pathlib import Path

import pytest
from helpers import call, save, trajectory

import agenteval as ae

QUESTIONS = ["How good is it?", "What does it get wrong?", "Can I trust that?", "Where do I look next?"]


def replay(name, trajectories, passes, steps=4):
    """A run that reads the right file on the first `passes(n)` steps of trajectory n, and otherwise runs a command."""
    rows = [
        trajectory(f"t{n}", *([call("Read", path=f"{n}-{k}.py")] for k in range(steps))) for n in range(trajectories)
    ]

    def candidate(messages, tools):
        n, k = map(int, messages[-1]["content"].removeprefix("t").split())
        return {
            "tool_calls": [call("Read", path=f"{n}-{k}.py") if k < passes(n) else call("Bash", command=f"make {k}")]
        }

    return ae.evaluate(rows, candidate, name=name, overwrite=True)


def one_line(shown):
    return " ".join(str(shown).split())


def test_a_summary_fits_one_screen_and_answers_in_order():
    run = replay("a", 30, lambda n: 3)
    for said in (repr(run), run._repr_html_()):
        order = [QUESTIONS[0], "0.750", "trivial baseline", *QUESTIONS[1:]]
        assert sorted(order, key=said.index) == order and "95% confidence interval" in said
    assert len(repr(run).splitlines()) <= 24 and max(map(len, repr(run).splitlines())) <= 110
    assert "call precision" not in repr(run) and "call precision" in run._repr_html_()


def test_hundreds_of_failed_tasks_still_fit():
    tasks = [ae.Task(f"task-{n}", "Say yes.", must_match="yes") for n in range(200)]
    said = repr(ae.run_task_eval(tasks, lambda task: "no", output_dir="out"))
    assert len(said.splitlines()) <= 30 and "and 180 more" in one_line(said)


@pytest.mark.parametrize(
    ("trajectories", "passes", "code", "words"),
    [
        (5, 4, "too_few_for_baseline", "It would take about 7 independent trajectories, not 5"),
        (1, 4, "too_few_for_baseline", "It would take about 6 independent trajectories, not 1"),
        (30, 4, None, "significantly higher than the trivial baseline"),
    ],
)
def test_a_lead_over_the_baseline_on_few_trajectories(trajectories, passes, code, words):
    run = replay("a", trajectories, lambda n: passes)
    assert [one.code for one in run.notices if "baseline" in one.code] == ([code] if code else [])
    assert words in one_line(run)


def test_a_score_below_the_baseline_is_called_that_on_few_trajectories_too():
    rows = [trajectory(f"t{n}", "Done.") for n in range(3)]
    run = ae.evaluate(rows, lambda messages, tools: {"tool_calls": [call("Status")]})
    assert run["action_score"] < run["baselines"]["action_score"]["value"] and "is below the" in one_line(run)


def test_a_comparison_opens_with_the_decision(cli):
    replay("weak", 20, lambda n: 1), replay("strong", 20, lambda n: 4)
    for said in (repr(ae.recommend("results")), cli("compare", "results", "--by", "position").out):
        assert said.startswith("strong is the best on action score: every other ranked run is significantly worse.")
        assert ", the best" in said and "may be the best" not in said


def test_a_comparison_that_cannot_decide_says_how_many_trajectories_it_takes():
    def pair(count):
        return ae.recommend(
            replay("a", count, lambda n: 2 + n % 2), replay("b", count, lambda n: 3 - n % 2 + (n % 4 == 0))
        )

    few = pair(8)
    needed = int(few.text.split("it would take about ")[1].split(",")[0])
    assert "not statistically significant" in few.text and ", not 8." in few.text and few.tied == ["a"]
    assert pair(needed).tied == []
    assert (
        "too few independent trajectories to decide between the first two: it would take about 6, not 1."
        in pair(1).text
    )


def test_a_tie_on_few_trajectories_says_that_they_are_too_few():
    said = ae.recommend(replay("a", 2, lambda n: 2), replay("b", 2, lambda n: 2)).text
    assert said.startswith("a, b score the same") and "it would take about 6, not 2." in said


def test_inspect_counts_agree_on_logs_with_duplicates(cli):
    unknown = [[call(f"tool_{n}", x=1)] for n in range(20)]
    row = trajectory("t", *unknown, tools=[])
    Path("logs/old").mkdir(parents=True)
    save(Path("logs/a.jsonl"), [row]), save(Path("logs/b.jsonl"), [row | {"id": "copy"}])
    save(Path("logs/old/full.jsonl"), [{"what": "else"}])
    said = one_line(cli("inspect", "logs").out)
    assert "1 trajectory in 1 independent group, 20 steps" in said and "old/full.jsonl" in said
    assert said.count("inferred schema") == 1 and "tool_12 and 15 more: 1." in said
