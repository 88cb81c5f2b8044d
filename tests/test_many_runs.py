"""Full folders, and sweeps that stop early."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from helpers import call, checkpoint, lines, shared, trajectory

import agenteval as ae
from agenteval.serving import training

DATA = [trajectory(f"t{n}", *[[call("Read", path="a")]] * 2) for n in range(30)]


def test_a_hundred_runs_on_the_opus_set(cli):
    source, seeded = shared("data/opus-testset.jsonl"), random.Random(0)
    steps = [(row["id"], [m for m in row["messages"] if m["role"] == "assistant"]) for row in lines(source)]
    for number in range(100):
        rate = 0.27 + 0.39 * number / 99
        rows = [
            {"trajectory_id": name, "step": step, "message": message if seeded.random() < rate else ""}
            for name, messages in steps
            for step, message in enumerate(messages)
        ]
        ae.evaluate(source, ae.Predictions(rows), "alone", name=f"run-{number}")
        shutil.copytree("alone", "out", dirs_exist_ok=True)
        shutil.rmtree(f"alone/run-{number}")
    choice = ae.recommend("out")
    values = choice.values.set_index("model").value
    assert "run-99" in (choice.best, *choice.tied) and values.max() - values[choice.tied].min() < 0.25
    printed = cli("run", "--output_dir", "out", "--name", "run-7").out
    assert len(printed.splitlines()) < 63 and "ruled out, number" in printed
    table = pd.read_csv("out/model_analysis/model_comparison.csv")
    assert len(table) == 99 and list(table.columns) == list(ae.compare("out/run-1", "out/run-2").columns)
    for rows in (table, ae.compare([ae.load_run("out", f"run-{n}") for n in range(0, 100, 8)], metrics="action_score")):
        assert list(rows.verdict == "unclear") == list((rows.low <= 0) & (rows.high >= 0))
        assert rows.verdict.nunique() > 1 and list(rows.verdict == "unclear") == list(rows.p_adjusted >= 0.05)
    Path("out/run-99/.rows.json").write_bytes(Path("out/run-0/.rows.json").read_bytes())
    assert ae.recommend("out").values.equals(choice.values)


def test_a_half_finished_run_is_named(cli):
    for name in "abc":
        ae.evaluate(DATA, lambda *_: "No.", "out", name=name)
    Path("out/b/summary.json").unlink()
    assert "interrupted, and are left out: b." in cli("compare", "--output_dir", "out").err
    assert "interrupted, and are left out: b." in Path("out/model_analysis/report.html").read_text()


def test_code_checks_decide_where_the_judge_is_uncalibrated():
    tasks = [ae.Task(str(n), f"Say {n}.", code_check=lambda attempt: attempt.output == "yes") for n in range(20)]
    for name, good in {"strong": 20, "weak": 8}.items():
        answer = lambda task, good=good: "yes" if int(task.id) < good else "no"  # noqa: E731
        ae.run_task_eval(tasks, answer, lambda *_: ae.Verdict("pass", 1, "Fine."), output_dir="out", name=name)
    choice = ae.recommend("out")
    assert (choice.best, choice.tied) == ("strong", []) and "rests on the code checks" in choice.text


def train(**steps):
    for name, (file, text) in steps.items():
        (checkpoint(Path(f"sft/checkpoint-{name[1:]}"), name.encode().ljust(8)) / file).write_text(text)


def test_a_trailing_checkpoint_is_dropped_and_can_be_finished(cli, fake_vllm):
    train(s1=("reply", "b"), s2=("reply", "a"), s3=("reply", "a"))
    done = ae.sweep(DATA, "sft", "out", early_stop=True)
    assert [run.summary["dropped"] for run in done] == ["checkpoint-3", None, None]
    assert [start["arguments"][1][-1] for start in fake_vllm.starts()] == ["3", "2", "1"]
    asked = Counter(text.split()[0] for name, text in fake_vllm.requests() if name == "checkpoint-1")
    assert set(asked.values()) == {2} and len(asked) == 6 and "saved 27% of the requests" in repr(done)
    choice = done.recommendation
    assert (list(choice.values.n), choice.dropped) == ([60, 60], ["checkpoint-1"])
    assert "Stopped early" in done.runs[0].summary["warnings"][0]
    assert ae.sweep(DATA, "sft", "out", early_stop=True).saved == done.saved and len(fake_vllm.starts()) == 3
    whole = ae.sweep(DATA, "sft", "out")
    assert not whole.runs[0].summary["dropped"] and len(fake_vllm.requests()) == 180


def test_a_watch_holds_new_checkpoints_against_the_leader(fake_vllm, monkeypatch):
    train(s1=("reply", "a"))
    waits = iter([lambda: train(s2=("reply", "b"))])

    def wait(_):
        if not (write := next(waits, None)):
            raise KeyboardInterrupt
        write()

    monkeypatch.setattr(training, "time", type("Clock", (), {"sleep": wait, "monotonic": lambda: 0}))
    done = ae.sweep(DATA, "sft", watch=True, early_stop=True)
    assert [run.summary["dropped"] for run in done] == [None, "checkpoint-1"]


@pytest.mark.parametrize("metric", [None, "call_bits_per_byte"])
def test_a_likelihood_stops_early(fake_vllm, metric):
    train(s1=("skill", "0.1"), s2=("skill", "0.9"))
    data = [trajectory(f"t{n}", [call("Read", path=f"{n}/a.py")]) for n in range(30)]
    done = ae.sweep(data, "sft", eval_type="likelihood", early_stop=True, metric=metric)
    assert [run.summary["dropped"] for run in done] == ["checkpoint-2", None] and len(fake_vllm.starts()) == 2
    assert done.saved > 0.2 and not any("same command" in text for text in done.runs[0].summary["warnings"])


def test_tasks_stop_early(cli, fake_vllm):
    train(s1=("answer", "no"), s2=("answer", "yes"))
    Path("suite.jsonl").write_text(
        "".join(json.dumps({"prompt": f"Q{n}", "must_match": ["yes"]}) + "\n" for n in range(30))
    )
    done = cli("tasks", "--suite", "suite.jsonl", "--model_dir", "sft", "--early_stop", "--output_dir", "out")
    assert done.status == 0 and "saved 40% of the requests" in done.out and len(fake_vllm.starts()) == 2
    assert ae.load_run("out", "checkpoint-2-suite")["code_pass_rate"] == 1
