"""Where a checkpoint gained or lost, by skill."""

import re

import pytest
from helpers import call, says

import agenteval as ae

READ, TEST = [call("Read", file_path="a.py")], [call("Bash", command="pytest")]
EDIT = [call("Edit", file_path="a.py", old_string="a - b", new_string="a + b")]
STEPS = [
    (READ, "1\treturn a - b", "exploring"),
    (EDIT, "Edited a.py", "editing"),
    (TEST, "Exit code 1\n1 failed", "running checks"),
    ([call("Read", file_path="test_a.py")], "1\tassert f(1, 1) == 2", "recovering"),
    ([call("Bash", command="git commit -am fix")], "1 file changed", "other"),
    ("I changed the sign.", None, "finishing"),
]


def row(name, steps, **more):
    messages = [{"role": "user", "content": f"Fix {name}."}]
    for step, result, *_ in steps:
        messages.append(says(step))
        if result:
            messages.append({"role": "tool", "tool_call_id": "c1", "content": result})
    return {"id": name, "messages": messages, **more}


def run_without(skill):
    """A run that copies the reference, except at most steps of this skill."""
    data = ae.Dataset([row(f"t{n}", STEPS, metadata={"skill": "python"}) for n in range(12)], tools="claude-code")
    replies = [
        {"trajectory_id": f"t{n}", "step": number, "message": says("" if own == skill and n >= 3 else step)}
        for n in range(12)
        for number, (step, _, own) in enumerate(STEPS)
    ]
    return ae.evaluate(data, ae.Predictions(replies), "out", name=f"no-{skill}")


def test_a_comparison_says_where_a_run_gained_and_lost(cli):
    old, new = run_without("editing"), run_without("recovering")
    assert list(old.steps.skill[:6]) == list(new.steps.skill[:6]) == [skill for *_, skill in STEPS]
    table = ae.compare(old, new, metrics="action_score", by="skill").set_index("slice")
    assert list(table.index) == ["exploring", "editing", "running checks", "recovering", "finishing", "other"]
    assert list(table.verdict) == ["unclear", "b", "unclear", "a", "unclear", "unclear"]
    assert table.low["editing"] > 0 > table.high["recovering"]
    assert list(old.slices("skill", "action_score").slice) == list(table.index)
    for command in (["compare", old.name, new.name], ["run", "--name", new.name]):
        printed = cli(*command, "--output_dir", "out", "--by", "skill").out
        assert "no-recovering minus no-editing" in printed
        assert re.search(r"editing +0\.750 +\(.*gained", printed) and re.search(
            r"recovering +-0\.750 +\(.*lost", printed
        )


def test_a_metadata_key_named_skill_stays_reachable():
    run = run_without("editing")
    assert set(run.steps["metadata.skill"]) == set(run.slices("metadata.skill").slice) == {"python"}


@pytest.mark.parametrize(
    ("before", "result", "skill"),
    [
        (EDIT, "<tool_use_error>String to replace not found in file.</tool_use_error>", "recovering"),
        (EDIT, "The user doesn't want to proceed with this tool use.", "recovering"),
        ([call("Bash", command="go test ./... | tail")], "--- FAIL: TestAdd", "recovering"),
        (TEST, "3 passed, 0 failed", "exploring"),
        ([call("Bash", command="grep -r add .")], "Exit code 1", "exploring"),
        (READ, "1\tprint('Exit code 1')", "exploring"),
    ],
)
def test_only_an_error_makes_the_next_step_a_recovery(before, result, skill):
    data = ae.Dataset([row("t", [(before, result), (READ, "1\tx")])], tools="claude-code")
    assert ae.evaluate(data, lambda *_: "No.", output_dir=None).steps.skill[1] == skill
