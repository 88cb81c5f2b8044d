"""A new metric and a new format, added from outside the package with one registration each."""

from pathlib import Path

import pytest
from helpers import save

import agenteval as ae
from agenteval.evaluator.registry import REGISTRY


class Brevity(ae.Scorer):
    name = "brevity"
    metrics = (ae.Metric("words", "words in a reply", higher_is_better=False),)

    def score(self, step):
        return len(step.reply.content.split())


def read_quiz(row):
    return [{"role": "user", "content": row["quiz_question"]}, {"role": "assistant", "content": row["quiz_answer"]}]


@pytest.fixture
def runs():
    ae.register_scorer(Brevity)
    ae.register_format("quiz", lambda row: "quiz_question" in row, read_quiz)
    data = save(Path("quiz.jsonl"), [{"quiz_question": f"What is {n} + 0?", "quiz_answer": f"{n}"} for n in range(20)])
    yield [
        ae.evaluate(data, lambda messages, tools, text=text: text, name=name)
        for name, text in {"short": "No idea.", "long": "I really have no idea."}.items()
    ]
    del REGISTRY["brevity"]


def test_a_registered_metric_is_in_every_view_of_a_registered_format(runs):
    short, long = runs
    assert (short["steps"]["scored"], short["brevity.words"], long.summary["brevity"]["words"]) == (20, 2, 5)
    assert "words in a reply" in repr(short)
    assert ae.compare(short, long).set_index("metric").verdict["brevity.words"] == "a"
    assert ae.recommend("results", metric="words").best == "short"
    assert "words in a reply" in Path("results/long/report.html").read_text()
    explorer = ae.explore(long)
    explorer._browser.controls["show"].value = "all"
    explorer._browser.controls["metric"].value = "brevity.words"
    assert set(explorer.selection["brevity.words"]) == {5} and "brevity" in explorer._browser.page.value
