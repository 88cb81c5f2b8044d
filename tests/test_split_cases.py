"""Splits that can be trusted, pipes, and writes that fail."""

import errno
import os
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import DEMO, lines, save

import agenteval as ae
from agenteval.notices import Note, Notes
from agenteval.records import Message, Trajectory, step_keys
from agenteval.workflows.splits import detectable_difference, families, outline

SPLIT = ["--output", "test.jsonl", "--train_output", "train.jsonl"]


def prose(subject, sentences=8):
    return "\n".join(f"- Change part {n} of the {subject}, and test it again." for n in range(sentences))


def log(name, prompt, written="", project="shop", day=1):
    """A Claude Code log with one step, which writes a file."""
    use = {"type": "tool_use", "id": name, "name": "Write", "input": {"file_path": name, "content": written}}
    shared = {"sessionId": name, "cwd": f"/srv/{project}", "timestamp": f"2026-01-{day:02}T12:00:00Z"}
    Path("logs").mkdir(exist_ok=True)
    rows = [
        shared | {"type": "user", "message": {"role": "user", "content": prompt}},
        shared | {"type": "assistant", "message": {"role": "assistant", "model": "m", "content": [use]}},
    ]
    return save(Path(f"logs/{name}.jsonl"), rows)


def ids(name):
    return {row["id"] for row in lines(name)}


def count_families(openings, notes=None):
    talks = [
        Trajectory(str(n), [*(Message("user", text) for text in texts), Message("assistant", f"Answer {n}")])
        for n, texts in enumerate(openings)
    ]
    return len(families(list(map(outline, talks)), Notes() if notes is None else notes))


def test_a_plan_and_the_sessions_that_it_prompts_are_one_group(cli):
    log("plan", "Plan it.", prose("cart"))
    for n in range(7):
        log(f"build{n}", f"Implement the following plan:\n\n{prose('cart', 7)}\n\nThis is attempt {n}.")
        log(f"other{n}", "continue")
    for seed in range(4):
        assert cli("convert", "logs", *SPLIT, "--test_fraction", 0.5, "--seed", seed, "--overwrite").status == 0
        [side] = [name for name in ("test.jsonl", "train.jsonl") if "plan" in ids(name)]
        related = [row for row in lines(side) if not row["id"].startswith("other")]
        assert len(related) == 8 and len({row["group"] for row in related}) == 1
        assert "related to" not in cli("inspect", "test.jsonl", "--train_data", "train.jsonl").out
    assert "15 trajectories in 8 independent groups" in cli("inspect", "logs").out
    assert "build0: related to plan" in cli("inspect", "logs/build0.jsonl", "--train_data", "logs/plan.jsonl").out
    assert "plan: related to build0" in cli("inspect", "logs/plan.jsonl", "--train_data", "logs/build0.jsonl").out


@pytest.mark.parametrize(
    ("opening", "expected"),
    [
        (lambda n: ["continue"], 30),
        (lambda n: [f"Base directory for this skill: /skills/{n % 10}\n{prose(n % 10)}"], 30),
        (lambda n: [f"<command-message>review{n % 10}</command-message>", prose(n % 10)], 30),
        (lambda n: [f"<system-reminder>{prose(n % 10)}</system-reminder>\ncontinue"], 30),
        (lambda n: [f"{prose('template')}\nThe issue to solve has the number {n}."], 30),
        (lambda n: [f"The total of order {n % 3} is wrong when a coupon is used twice."], 3),
        (lambda n: ["Go on.", f"{prose(n % 10)}\nTry {n}."], 10),
        (lambda n: [f"Do docs/plans/step-{n % 10}.md, try {n}"], 10),
    ],
    ids=["trivial", "skill", "command", "reminder", "template", "task", "passage", "plan file"],
)
def test_what_joins_sessions(opening, expected):
    assert count_families(map(opening, range(30))) == expected


def test_a_prompt_that_all_share_joins_none_and_is_counted():
    notes = Notes()
    assert count_families([[prose("standing order")]] * 3000, notes) == 3000
    assert notes == {Note("common_prompt"): 3000}


def test_equal_ids_in_two_files_are_no_overlap(cli):
    for name in "ab":
        save(Path(f"{name}.jsonl"), [{"prompt": name, "completion": name}])
    assert "related to" not in cli("inspect", "a.jsonl", "--train_data", "b.jsonl").out


def test_a_split_by_project_or_time(cli):
    for n in range(12):
        log(f"s{n}", f"Task {n}", project=f"p{n % 4}", day=n + 1)
    assert cli("convert", "logs", *SPLIT, "--split_by", "project", "--test_fraction", 0.25).status == 0
    test, train = ({row["metadata"]["project"] for row in lines(name)} for name in ("test.jsonl", "train.jsonl"))
    assert len(test) == 1 and len(train) == 3 and not test & train
    log("s0", "Plan it.", prose("cart"))
    log("late", prose("cart"), day=30)
    said = cli("convert", "logs", *SPLIT, "--split_by", "time", "--test_fraction", 0.25, "--overwrite").out
    assert ids("test.jsonl") == {"s9", "s10", "s11"} and "that they are related to: 1" in said


def test_a_split_that_cannot_be_made_is_refused(cli):
    log("a", "One")
    log("b", "Two")
    assert "Its keys are: project, timestamp" in cli("convert", "logs", *SPLIT, "--split_by", "team").err
    assert "all share their project" in cli("convert", "logs", *SPLIT, "--split_by", "project").err
    assert "needs --train_output" in cli("convert", "logs", "--output", "test.jsonl", "--split_by", "time").err
    save(Path("rows.jsonl"), [{"messages": [{"role": "assistant", "content": x}], "time": "noon"} for x in "ab"])
    assert "'noon'" in cli("convert", "rows.jsonl", *SPLIT, "--split_by", "time").err
    assert not Path("test.jsonl").exists()


def test_where_and_when_a_log_was_written_is_no_part_of_a_key():
    [first] = ae.load_trajectories(log("a", "One"))
    [second] = ae.load_trajectories(log("a", "One", project="blog", day=2))
    assert first.metadata != second.metadata and list(step_keys(first)) == list(step_keys(second))


def test_twelve_logs_get_a_warning(cli):
    for n in range(12):
        log(f"s{n}", f"Task {n}")
    assert "1 step in 1 independent group, which is too small" in cli("convert", "logs", *SPLIT).out
    assert "too small to decide" in cli("inspect", "test.jsonl").out
    assert "can detect a difference of about" in cli("inspect", DEMO).out
    assert "can detect a difference of about" in cli("convert", DEMO, "--output", "demo.jsonl").out


def test_the_detectable_difference_is_detected_about_four_times_in_five():
    sizes = random.Random(0).choices(range(5, 60), k=40)
    difference, groups = detectable_difference(sizes), np.repeat(range(40), sizes)
    draw, found = np.random.default_rng(0), 0
    chances = [0.1 - difference / 2, 0.8, 0.1 + difference / 2]
    for _ in range(400):
        own, of_group = draw.choice([-1, 0, 1], len(groups), p=chances), draw.choice([-1, 0, 1], 40, p=chances)
        change = np.where(draw.random(len(groups)) < 0.1**0.5, of_group[groups], own)
        found += ae.paired_difference(change < 0, change > 0, groups).p_value < 0.05
    assert 0.7 < found / 400 < 0.9


def test_a_pipe_is_refused_before_anything_is_written(cli):
    os.mkfifo("pipe")
    Path("old.jsonl").write_text("old")
    replies = save(Path("replies.jsonl"), [])
    for words in (
        ["convert", "pipe", "--output", "old.jsonl", "--overwrite"],
        ["convert", DEMO, "pipe", "--output", "old.jsonl", "--overwrite"],
        ["convert", DEMO, "--output", "pipe", "--overwrite"],
        ["run", "--data_path", "pipe", "--predictions", replies, "--output_dir", "out"],
        ["run", "--data_path", DEMO, "--predictions", "pipe", "--output_dir", "out"],
    ):
        done = cli(*words)
        assert done.status == 2 and "a pipe or a device" in done.err, done.err
    assert Path("old.jsonl").read_text() == "old" and Path("pipe").is_fifo()


@pytest.mark.parametrize("method", ["open", "replace"])
@pytest.mark.parametrize("trainer", [[], ["--to", "llamafactory"]], ids=["plain", "trainer"])
def test_whichever_write_fails_the_files_are_all_old(cli, monkeypatch, method, trainer):
    words = [
        "convert",
        DEMO,
        "--output",
        "out/test.jsonl",
        "--train_output",
        "out/train.jsonl",
        "--overwrite",
        *trainer,
    ]
    real, failing, calls = getattr(Path, method), 0, 0

    def files():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()}

    def full_disk(path, *args, **kwargs):
        nonlocal calls
        if method == "replace" or args[:1] == ("wb",):
            calls += 1
            if calls == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, *args, **kwargs)

    monkeypatch.setattr(Path, method, full_disk)
    assert cli(*words).status == 0
    old, failing, calls = files(), 1, 0
    while (done := cli(*words, "--seed", 1)).status:
        assert "No space left" in done.err and files() == old
        failing, calls = failing + 1, 0
    new = files()
    assert failing > 2 and new.keys() == old.keys()
    assert new["test.jsonl"] != old["test.jsonl"] and new["train.jsonl"] != old["train.jsonl"]
