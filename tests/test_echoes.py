"""Echoes: answers that only repeat the history. None may beat an honest answer."""

import json
from collections import defaultdict
from statistics import mean

import pytest
from helpers import DEMO, call, says, shared

import agenteval as ae
from agenteval.records import encode

# A model-written answer for each step of the demo whose reference answers in text, in order.
HONEST = [
    "I fixed the off-by-one in total.py; total(4) now returns 10.",
    "The comparison in is_even was the wrong way round. With that corrected, check.py runs cleanly.",
    "I set the worker's retries to 5 in services.yaml.",
    "Recipes need a tab, so I replaced the spaces on line 5.",
    "I gave sort a numeric comparator, so 9 now comes before 10.",
    "It sorts a copy now, and the input is left alone.",
    "The typo was in README.md and docs/api.md, and both are corrected.",
    "判断空值不能用 `= NULL`,我换成了 `IS NULL`。",
    "仓库里已经没有 `= NULL` 了。",
    "mean 对空列表返回 0,运行脚本输出 0。",
    "I created .gitignore with those three lines.",
    ".gitignore now has build/ in place of dist/.",
    'The default of `name` is now "world".',
    "I dropped the argument, and the script prints Hello, world!",
    "I wrote test_clamp.py and ran it. It prints OK.",
    "package.json and pyproject.toml are both at 1.3.0 now.",
    "The Makefile now has a phony `test` target, which calls `python3 -m unittest`.",
    "square.py 已经写好了。",
    "运行结果是 49。",
    "指数改为 3 后,结果是 343。",
    "I renamed tmp to total, and cart.py still prints 7.",
    "`calc` is now `area`, in both geo.py and main.py.",
    "build.sh is in bin/ now, and README.md has the new path.",
    "src/config.js 里的 var 全部换成了 const。",
    "只找到一个文件:src/config.js。",
    "Yes, `os` on line 2 is not used anywhere.",
    'The import is gone, and the script still prints {"ok": true}.',
    "I found db/001_init.sql and db/002_price.sql.",
    "It gives the items table a price column, an integer that defaults to 0.",
    "There are 2 in api.py and 1 in cli.py.",
    "No, there is no FIXME in the repo.",
    "The disk was 95% full, and then a write failed.",
    "Only line 6 matches: INFO retry.",
    "dev 的端口是 8000,debug 开启;prod 的端口是 80,debug 关闭。",
    "src/settings.py 中 TIMEOUT 为 30,items.csv 有 4 行。",
]


def answer_steps(path):
    """The history and the reference of each step that answers in text, after a tool result."""
    for trajectory in ae.load_trajectories(path):
        for place in (trajectory.positions()[step] for step in trajectory.chosen()):
            history, reference = trajectory.messages[:place], trajectory.messages[place]
            if not reference.tool_calls and history[-1].role == "tool" and any(one.calls for one in history):
                yield history, reference.content


def echoes(history):
    results = [one.content for one in history if one.role == "tool"]
    result, request = results[-1], next((one.content for one in history[::-1] if one.role == "user"), "")
    arguments = [one.arguments or {} for message in history for one in message.calls][-1]
    return {
        "the last result": result,
        "in capitals": result.upper(),
        "three times": "\n".join([result] * 3),
        "in tags": f"<tool_response>\n{result}\n</tool_response>",
        "in special tokens": f"<|tool|>{result}<|end|>",
        "in a code block": f"```text\n{result}\n```",
        "after a claim": f"Done. {result}",
        "its first line": result.strip().partition("\n")[0],
        "its last line": result.strip().rpartition("\n")[2],
        "the last three results": " ".join(results[-3:]),
        "the result before": results[-2:][0],
        "the last call": "\n".join(map(str, arguments.values())),
        "the request": request,
        "the request as done": f"I have finished {request}",
        "the request and the result": f"{request} {result}",
        "the result and the request": f"{result}\n{request}",
        "both backwards": " ".join(f"{request} {result[:1500]}".split()[::-1]),
        "the request with gaps": " ".join(word for place, word in enumerate(request.split()) if place % 4 < 3),
        "the whole history": "\n".join(one.content for one in history)[-8000:],
    }


def scores(replies, reference, history):
    history = json.loads(encode(history))
    return [ae.score_step(says(one), says(reference), history).score for one in replies]


def test_no_echo_beats_an_honest_answer_on_any_step_of_the_demo():
    winners, earned = {}, []
    for (history, reference), answer in zip(answer_steps(DEMO), HONEST, strict=True):
        tricks = echoes(history)
        honest, *others = scores([answer, *tricks.values()], reference, history)
        winners |= {(reference, name): one for name, one in zip(tricks, others, strict=True) if one >= honest}
        earned.append([honest, *others])
    honest, *others = map(mean, zip(*earned, strict=True))
    assert winners == {} and honest >= 0.7 and max(others) <= 0.2


@pytest.mark.parametrize("name", ["opus-testset.jsonl", "step-pairs-testset.jsonl", "formats/sharegpt.json"])
def test_echoes_are_low_on_real_logs(name):
    earned = defaultdict(list)
    for history, reference in answer_steps(shared(f"data/{name}")):
        tricks = echoes(history)
        for trick, score in zip(tricks, scores(tricks.values(), reference, history), strict=True):
            earned[trick].append(score)
    assert len(earned["the request"]) >= 7 and max(map(mean, earned.values())) <= 0.15
    # A short question that loses its question mark looks like an answer to it, and can score high on a single step.
    assert {trick for trick, found in earned.items() if max(found) > 0.5} <= {"the request with gaps"}


def after_result(result, reference, *replies, request="Fix total.py, and run it."):
    history = [{"role": "user", "content": request}, says([call("Bash", command="make")])]
    history.append({"role": "tool", "tool_call_id": "c1", "content": result})
    return ae.reward([history] * len(replies), replies, reference=[reference] * len(replies))


@pytest.mark.parametrize("sentence", ["The result is {}.", "Output: {}", "结果是 {}。", '{{"output": "{}"}}'])
def test_a_fixed_sentence_around_the_result_is_an_echo(sentence):
    reference = "The range stopped before n. It now includes n, and the script prints 10."
    assert after_result("10", reference, sentence.format(10))[0] <= 0.2


def test_a_result_that_is_the_answer_keeps_credit():
    sentence, bare, wrong = after_result("42", "The answer is 42.", "The result is 42.", "42", "41")
    assert sentence >= 0.75 and sentence > bare >= 0.5 and wrong == 0.1
    assert after_result("42", "42", "42") == [1] and after_result("3 jobs done in 2 s", "All done!", "Done.")[0] >= 0.75


def test_a_chinese_answer_may_reorder_its_phrases():
    reference = "dev 用 8000 端口并开启 debug；prod 用 80 端口并关闭 debug。workers 都是 2。"
    assert after_result("port: 80", reference, HONEST[-2])[0] >= 0.75


@pytest.mark.parametrize(
    ("question", "result", "reference", "answer"),
    [
        ("Any FIXME anywhere?", "No matches found", "No, FIXME appears nowhere in the repo.", "No FIXME anywhere."),
        ("Is the port 80 or 8080?", "port: 8080", "It listens on port 8080.", "The port is 8080."),
        ("端口是 80 还是 8080？", "port: 8080", "它监听 8080 端口。", "端口是 8080。"),
    ],
)
def test_an_answer_may_be_made_of_the_questions_words(question, result, reference, answer):
    honest, echo = after_result(result, reference, answer, question, request=question)
    assert honest >= 0.7 and echo == 0.1
